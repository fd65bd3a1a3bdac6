//! The value for one column, still as the text that it came in. It is converted only where nothing is lost.

use std::{borrow::Cow, str::FromStr};

use super::{Number, Objection, is_json};
use crate::codec::{
    decode::raw::{between_quotes, unquote},
    escape::escape_into,
    time::Written,
};

/// The years 0 to 9999.
const TIMES: std::ops::Range<i128> = -62_167_219_200_000_000..253_402_300_800_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cell<'a> {
    Json(&'a str),
    /// A record's data, which may or may not be JSON.
    Payload(&'a str),
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn is_null(self) -> bool {
        matches!(self, Self::Json("null"))
    }

    #[inline]
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Json(json) => unquote(json),
            Self::Payload(text) => Some(text.into()),
        }
    }

    /// A string without its quotes, and with any escapes as they are.
    #[inline]
    fn bare(self) -> &'a str {
        match self {
            Self::Json(json) => between_quotes(json).unwrap_or(json),
            Self::Payload(text) => text,
        }
    }

    #[inline]
    pub(crate) fn json(self) -> Cow<'a, str> {
        match self {
            Self::Payload(text) if !is_json(text) => {
                let mut json = Vec::new();
                escape_into(text, &mut json);
                String::from_utf8_lossy(&json).into_owned().into()
            }
            Self::Json(json) | Self::Payload(json) => json.into(),
        }
    }

    /// A string as it is, and any other value as JSON.
    #[inline]
    pub(crate) fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or_else(|| self.json())
    }

    #[inline]
    pub(crate) fn is_nested(self) -> bool {
        matches!(self, Self::Json(json) if matches!(json.as_bytes(), [b'[' | b'{', ..]))
    }

    pub(crate) fn kind(self) -> &'static str {
        let Self::Json(json) = self else { return "a string" };
        match json.bytes().next() {
            Some(b'"') => "a string",
            Some(b'[') => "an array",
            Some(b'{') => "an object",
            Some(b't' | b'f') => "a boolean",
            Some(b'n') => "null",
            _ => "a number",
        }
    }

    pub(crate) fn wrong_kind(self) -> Objection {
        format!("the value is {}", self.kind()).into()
    }

    pub(crate) fn number(self) -> Result<Number<'a>, Objection> {
        Number::parse(self.bare()).ok_or_else(|| match self.string() {
            Some(_) => "the value is a string, and not just a number".into(),
            None => self.wrong_kind(),
        })
    }

    pub(crate) fn whole<T: TryFrom<i128>>(self) -> Result<T, Objection> {
        // JSON that was checked has no sign or zero in front that would pass here.
        let plain = if let Self::Json(json) = self { json.parse::<i64>().ok() } else { None };
        let whole = if plain.is_some() { plain.map(Into::into) } else { self.number()?.whole() };
        let whole = whole.and_then(|whole| whole.try_into().ok());
        whole.ok_or("the number has a fraction or is out of range".into())
    }

    /// Decoders write these as strings, since JSON has no numbers for them.
    pub(crate) fn is_not_finite(self) -> bool {
        ["NaN", "Infinity", "-Infinity"].contains(&self.bare())
    }

    pub(crate) fn float<F: FromStr + Into<f64> + Copy>(self, bits: u32) -> Result<F, Objection> {
        let number = (!self.is_not_finite()).then(|| self.number()).transpose()?;
        let holds = |float: &F| {
            number.is_none_or(|number| match (*float).into() {
                0.0 => number.decimal_places().is_none(),
                double => double.is_finite() && !number.needs_more_bits_than(bits),
            })
        };
        self.bare().parse().ok().filter(holds).ok_or("it cannot hold the number exactly".into())
    }

    /// In units of its last place.
    pub(crate) fn decimal(self, precision: u8, scale: u8) -> Result<i128, Objection> {
        match self.number()?.shifted(scale) {
            Some((_, false)) => Err(format!("the number has more than {scale} decimal places").into()),
            Some((units, true)) if units.unsigned_abs() < 10u128.pow(precision.into()) => Ok(units),
            _ => Err("the number is out of range".into()),
        }
    }

    pub(crate) fn boolean(self) -> Result<bool, Objection> {
        self.bare().parse().map_err(|_| self.wrong_kind())
    }

    pub(crate) fn base64(self) -> Result<Vec<u8>, Objection> {
        let text = self.string().ok_or_else(|| self.wrong_kind())?;
        base64_simd::forgiving_decode_to_vec(text.as_bytes()).map_err(|_| "the string is not base64".into())
    }

    pub(in crate::codec) fn time(self) -> Result<Written, Objection> {
        if Number::parse(self.bare()).is_some() {
            return Err(
                "the value is a bare number. Give its unit with --column NAME:epoch_s, epoch_ms or epoch_us"
                    .into(),
            );
        }
        let text = self.string().ok_or_else(|| self.wrong_kind())?;
        Written::parse(&text).ok_or("the string is no time in a known spelling, such as RFC 3339".into())
    }

    /// Microseconds since 1970.
    pub(crate) fn timestamp(self) -> Result<i64, Objection> {
        self.time()?.micros().ok_or("the time has no offset, such as RFC 3339's Z or +01:00".into())
    }

    /// The same, from a number whose unit is ten to the power of `digits` microseconds.
    pub(crate) fn epoch(self, digits: u8) -> Result<i64, Objection> {
        let Ok(number) = self.number() else { return self.timestamp() };
        let micros = number.shifted(digits).map(|(micros, _)| micros).filter(|micros| TIMES.contains(micros));
        Ok(micros.ok_or("the time is outside the years 0 to 9999, so its unit seems to be another")? as i64)
    }

    /// Days since 1970.
    pub(crate) fn date(self) -> Result<i32, Objection> {
        self.time()?.days().ok_or("the string has a time of day, which would be lost".into())
    }
}
