//! A record's data, from its base64.

/// Appends it, or leaves `out` as it was.
#[inline(always)]
pub(super) fn decode(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    #[cfg(target_arch = "x86_64")]
    {
        use base64::engine::{Engine, Simd};
        use std::sync::LazyLock;

        /// From here on `base64` is the faster, by up to two fifths. Below, its fixed costs outweigh that.
        const LONG: usize = 300;
        static ENGINE: LazyLock<Simd> = LazyLock::new(|| Simd::standard(Default::default()));
        if text.len() >= LONG {
            let start = out.len();
            return ENGINE.decode_vec(text, out).inspect_err(|_| out.truncate(start)).ok();
        }
    }
    base64_simd::STANDARD.decode_append(text, out).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_decodes_and_a_wrong_byte_changes_nothing() {
        for length in 1..400 {
            let data = Vec::from_iter((0..length).map(|at| (at * 7) as u8));
            let (mut text, mut out) = (base64_simd::STANDARD.encode_to_string(&data).into_bytes(), vec![1]);
            assert_eq!((decode(&text, &mut out), &out[1..]), (Some(()), &data[..]));
            text[length] = b'\\';
            assert_eq!((decode(&text, &mut out), &out[1..]), (None, &data[..]));
        }
    }
}
