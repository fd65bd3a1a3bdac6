//! Text as a JSON string. Payloads are often JSON themselves, with a quote in every few bytes. General
//! escapers stop at each; here a shuffle puts in the backslashes of eight bytes at once.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x32, u64x2, u64x4};

use super::plain::plain_prefix;

const BLOCK: usize = 32;
/// The most that is given to the vectors at once.
const STRETCH: usize = 32 * BLOCK;
/// The bytes that one shuffle takes. It gives up to twice as many.
const GROUP: usize = 8;

/// For each set of a group's bytes that need a backslash, where each byte of the output comes from.
/// The source is the group, followed by backslashes.
static SHUFFLES: [[u8; 2 * GROUP]; 256] = {
    let mut shuffles = [[GROUP as u8; 2 * GROUP]; 256];
    let mut index = 0;
    while index < 256 * GROUP {
        let (set, byte) = (index / GROUP, index % GROUP);
        let backslashes = (set & ((2 << byte) - 1)).count_ones() as usize;
        shuffles[set][byte + backslashes] = byte as u8;
        index += 1;
    }
    shuffles
};

/// Appends `text` with its quotes.
#[inline]
pub(crate) fn escape_into(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    match plain_prefix(text.as_bytes()) {
        // As nearly every key and name is.
        plain if plain == text.len() => out.extend_from_slice(text.as_bytes()),
        _ => escape_inside(text.as_bytes(), out),
    }
    out.push(b'"');
}

/// Without the quotes. The bytes may begin or end inside a character.
#[inline]
pub(super) fn escape_inside(mut rest: &[u8], out: &mut Vec<u8>) {
    while let Some(first) = rest.first_chunk::<BLOCK>() {
        let (stretch, start) = (&rest[..rest.len().min(STRETCH)], out.len());
        // Room is cleared only for a stretch that will use it.
        let (taken, written) = if has_controls(first) {
            (0, 0)
        } else {
            out.resize(start + 2 * stretch.len(), 0);
            dispatch!(Level::new(), simd => escape_blocks(simd, stretch, &mut out[start..]))
        };
        out.truncate(start + written);
        let end = stretch.len().min(taken + BLOCK);
        escape_bytes(&rest[taken..end], out);
        rest = &rest[end..];
    }
    escape_bytes(rest, out);
}

fn has_controls(bytes: &[u8; BLOCK]) -> bool {
    bytes.iter().fold(false, |any, byte| any | (*byte < b' '))
}

#[inline(always)]
fn escape_bytes(rest: &[u8], out: &mut Vec<u8>) {
    if !rest.is_empty() {
        escape_one_by_one(rest, out);
    }
}

fn escape_one_by_one(mut rest: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = Some(plain_prefix(rest)).filter(|at| *at < rest.len()) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte @ (8..=10 | 12 | 13) => out.extend_from_slice(&[b'\\', b"btn-fr"[usize::from(byte - 8)]]),
            byte => out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                b'0' + byte / 16,
                b"0123456789abcdef"[usize::from(byte % 16)],
            ]),
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

/// Stops at a block with a control character. Returns how many bytes it took, and how many it wrote.
#[inline(always)]
fn escape_blocks<S: Simd>(simd: S, text: &[u8], out: &mut [u8]) -> (usize, usize) {
    let (mut taken, mut written) = (0, 0);
    while taken < text.len() {
        // The last block overlaps the one before it, and writes the same again.
        let start = taken.min(text.len() - BLOCK);
        let bytes = u8x32::from_slice(simd, &text[start..start + BLOCK]);
        if bytes.simd_lt(b' ').any_true() {
            break;
        }
        let sets = (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')).to_bitmask() as u32;
        let overlap = taken - start;
        written -= overlap + (sets & ((1 << overlap) - 1)).count_ones() as usize;
        let room = &mut out[written..written + 2 * BLOCK];
        match sets {
            0 => bytes.store_slice(&mut room[..BLOCK]),
            _ => add_backslashes(simd, bytes, sets, room),
        }
        (taken, written) = (start + BLOCK, written + BLOCK + sets.count_ones() as usize);
    }
    (taken, written)
}

#[inline(always)]
fn add_backslashes<S: Simd>(simd: S, bytes: u8x32<S>, sets: u32, room: &mut [u8]) {
    let backslashes = u64x2::from_bytes(u8x16::splat(simd, b'\\'));
    let (low, high) = u64x4::from_bytes(bytes).split();
    let sources = [
        low.zip_low(backslashes),
        low.zip_high(backslashes),
        high.zip_low(backslashes),
        high.zip_high(backslashes),
    ];
    let mut end = 0;
    for (source, set) in sources.into_iter().zip(sets.to_le_bytes()) {
        let shuffle = u8x16::from_slice(simd, &SHUFFLES[usize::from(set)]);
        let escaped = simd.swizzle_dyn_within_blocks_u8x16(source.to_bytes(), shuffle);
        escaped.store_slice(&mut room[end..end + 2 * GROUP]);
        end += GROUP + set.count_ones() as usize;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn escaped_after_a_prefix(text: &str) -> String {
        let mut out = b"prefix".to_vec();
        escape_into(text, &mut out);
        String::from_utf8(out).unwrap().strip_prefix("prefix").unwrap().into()
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn it_escapes_as_serde_json_does(text in r#"(["\\a é😀]{0,70}[\x00-\x7f]?){0,4}"#) {
            prop_assert_eq!(escaped_after_a_prefix(&text), serde_json::to_string(&text).unwrap());
        }
    }

    #[test]
    fn there_is_room_for_a_text_of_nothing_but_escapes() {
        for (byte, length) in
            (0..128u8).flat_map(|byte| [1, 30, 31, 32, 33, 200].map(|length| (byte, length)))
        {
            let text = format!("\"{}", char::from(byte).to_string().repeat(length));
            assert_eq!(escaped_after_a_prefix(&text), serde_json::to_string(&text).unwrap());
        }
    }
}
