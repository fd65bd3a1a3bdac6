//! How much of a JSON string stands for itself.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x32, u64x2};

const HALF: usize = SHORT / 2;
const SHORT: usize = 16;
const BLOCK: usize = 32;

/// How many bytes come before a quote, a backslash or a control character.
#[inline(always)]
pub(super) fn plain_prefix(bytes: &[u8]) -> usize {
    // Most strings are short. The vectors that every processor has need no call.
    match bytes.first_chunk().and_then(special_in_short) {
        Some(at) => at,
        None => by_blocks(bytes),
    }
}

fn by_blocks(bytes: &[u8]) -> usize {
    if let Some(last) = bytes.last_chunk::<BLOCK>() {
        return dispatch!(Level::new(), simd => {
            search(bytes, last, #[inline(always)] |block| first_special(u8x32::from_slice(simd, block)))
        });
    }
    if let Some(last) = bytes.last_chunk() {
        return search(bytes, last, special_in_short);
    }
    let (Some(first), Some(last)) = (bytes.first_chunk::<HALF>(), bytes.last_chunk::<HALF>()) else {
        return bytes.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count();
    };
    let halves = [u64::from_ne_bytes(*first), u64::from_ne_bytes(*last)];
    match dispatch!(Level::baseline(), simd => first_special(u64x2::from_slice(simd, &halves).to_bytes())) {
        Some(at @ ..HALF) => at,
        found => bytes.len() + found.unwrap_or(SHORT) - SHORT,
    }
}

/// The last piece overlaps the one before it.
#[inline(always)]
fn search<const N: usize>(bytes: &[u8], last: &[u8; N], find: impl Fn(&[u8; N]) -> Option<usize>) -> usize {
    for (index, piece) in bytes.as_chunks().0.iter().enumerate() {
        if let Some(at) = find(piece) {
            return N * index + at;
        }
    }
    bytes.len() - N + find(last).unwrap_or(N)
}

#[inline(always)]
fn special_in_short(piece: &[u8; SHORT]) -> Option<usize> {
    dispatch!(Level::baseline(), simd => first_special(u8x16::from_slice(simd, piece)))
}

#[inline(always)]
fn first_special<S: Simd>(bytes: impl SimdInt<S, Element = u8>) -> Option<usize> {
    let found = (bytes.simd_lt(b' ') | bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')).to_bitmask();
    (found != 0).then(|| found.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_each_byte_at_each_place_of_each_length() {
        for (length, byte) in (0..70).flat_map(|length| (0..=255u8).map(move |byte| (length, byte))) {
            let is_special = byte < b' ' || byte == b'"' || byte == b'\\';
            for place in 0..length {
                let mut bytes = vec![b'a'; length];
                bytes[place] = byte;
                assert_eq!(plain_prefix(&bytes), if is_special { place } else { length }, "{bytes:?}");
            }
        }
    }
}
