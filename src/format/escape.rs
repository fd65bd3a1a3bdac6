//! A payload as a JSON string. Payloads are often JSON themselves, with a quote in every few bytes.
//! The general escaper stops at each; here a shuffle puts in the backslashes of eight bytes at once.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x32, u64x2, u64x4};
use json_escape_simd::escape_into;

const BLOCK: usize = 32;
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
pub(super) fn escape_payload(text: &str, out: &mut Vec<u8>) {
    let (blocks, _) = text.as_bytes().as_chunks::<BLOCK>();
    if !blocks.first().is_some_and(|block| block.iter().fold(false, |any, byte| any | (*byte == b'"'))) {
        return escape_into(text, out);
    }
    let start = out.len() + 1;
    out.resize(start + 2 * text.len(), b'"');
    let (taken, written) = dispatch!(Level::new(), simd => escape_blocks(simd, blocks, &mut out[start..]));
    // The bytes of a character that a block cuts were copied as they are.
    let boundary = text.floor_char_boundary(taken);
    let last = start + written - (taken - boundary) - 1;
    // The rest comes with an opening quote, which the last byte so far then replaces.
    let last_byte = out[last];
    out.truncate(last);
    escape_into(&text[boundary..], out);
    out[last] = last_byte;
}

/// Stops at a block with a control character. Returns how many bytes it took, and how many it wrote.
#[inline(always)]
fn escape_blocks<S: Simd>(simd: S, blocks: &[[u8; BLOCK]], out: &mut [u8]) -> (usize, usize) {
    let (mut taken, mut written) = (0, 0);
    for block in blocks {
        let bytes = u8x32::from_slice(simd, block);
        if bytes.simd_lt(b' ').any_true() {
            break;
        }
        let sets = (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')).to_bitmask() as u32;
        let room = &mut out[written..written + 2 * BLOCK];
        match sets {
            0 => bytes.store_slice(&mut room[..BLOCK]),
            _ => add_backslashes(simd, bytes, sets, room),
        }
        (taken, written) = (taken + BLOCK, written + BLOCK + sets.count_ones() as usize);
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
        escape_payload(text, &mut out);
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
