use crate::codec::decode::is_number;

/// A JSON number, with every digit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number<'a>(&'a str);

impl<'a> Number<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        is_number(text.as_bytes()).then_some(Self(text))
    }

    pub(crate) fn as_str(self) -> &'a str {
        self.0
    }

    #[inline]
    pub(crate) fn is_negative(self) -> bool {
        matches!(self.0.as_bytes(), [b'-', ..])
    }

    /// The digits before and after the point, and the exponent.
    pub(crate) fn parts(self) -> (&'a str, &'a str, i64) {
        let split = |text: &'a str, is_mark: fn(u8) -> bool| {
            text.bytes().position(is_mark).map(|at| (&text[..at], &text[at + 1..]))
        };
        let unsigned = &self.0[usize::from(self.is_negative())..];
        let (digits, exponent) = split(unsigned, |byte| byte | 0x20 == b'e').unwrap_or((unsigned, "0"));
        let (whole, fraction) = split(digits, |byte| byte == b'.').unwrap_or((digits, ""));
        let beyond_all = |_| if exponent.starts_with('-') { i32::MIN } else { i32::MAX };
        (whole, fraction, exponent.parse().unwrap_or_else(beyond_all).into())
    }

    /// Where the last digit that is not zero stands: 2 for `1.250`, and -1 for `120`. None for zero.
    pub(crate) fn decimal_places(self) -> Option<i64> {
        let (whole, fraction, exponent) = self.parts();
        let zeros = whole.bytes().chain(fraction.bytes()).rev().position(|digit| digit != b'0')?;
        Some(fraction.len() as i64 - zeros as i64 - exponent)
    }

    /// The number times ten to the power of `places`, without what is then a fraction, and whether that was all of it.
    pub(crate) fn shifted(self, places: u8) -> Option<(i128, bool)> {
        let (whole, fraction, exponent) = self.parts();
        let (mut left, mut value, mut is_exact) =
            (whole.len() as i64 + exponent + i64::from(places), 0i128, true);
        for digit in whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0') {
            match left {
                1.. => value = value.checked_mul(10)?.checked_add(digit.into())?,
                _ => is_exact &= digit == 0,
            }
            left -= 1;
        }
        if value != 0 && left > 0 {
            value = value.checked_mul(10i128.checked_pow(left.try_into().ok()?)?)?;
        }
        Some((if self.is_negative() { -value } else { value }, is_exact))
    }

    /// The number, if it is exactly a whole one, as `2.0` and `1e3` are.
    pub(crate) fn whole(self) -> Option<i128> {
        let plain = self.0.parse::<i64>().ok().map(Into::into);
        plain.or_else(|| self.shifted(0).and_then(|(value, is_exact)| is_exact.then_some(value)))
    }

    /// Whether it is spelt out as a whole number, such as an id, that a mantissa of so many bits would round.
    pub(crate) fn needs_more_bits_than(self, bits: u32) -> bool {
        let significant =
            |whole: u128| u128::BITS.saturating_sub(whole.leading_zeros() + whole.trailing_zeros());
        self.0.len() > 7
            && self.decimal_places().is_some_and(|places| places == 0 || (places < 0 && self.parts().2 == 0))
            && self.whole().is_none_or(|whole| significant(whole.unsigned_abs()) > bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_whole_only_if_no_digit_is_lost() {
        let whole = ["2.0", "-1.5e1", "1200e-2", "0.0e-9", "100.00", "18446744073709551615"];
        assert_eq!(whole.map(|text| Number(text).whole()), [2, -15, 12, 0, 100, u64::MAX.into()].map(Some));
        for text in ["1.9", "1e-400", "2.0000000000000000001", "1e99", "1e99999999999999999999"] {
            assert_eq!(Number(text).whole(), None, "{text}");
        }
    }

    #[test]
    fn an_id_is_not_rounded_however_it_is_spelt() {
        let needs_more = |text| Number(text).needs_more_bits_than(f32::MANTISSA_DIGITS);
        assert!(["16777217", "16777217.0", "-1.6777217e7", "167772170"].into_iter().all(needs_more));
        assert!(!["16777216.0", "6.02214076e23", "0.123456789012"].into_iter().any(needs_more));
    }
}
