//! COPY's binary format, which spares the server much work. It is made from a value's text, and only where the
//! server could read that text in no other way. So text alone says what a value means, and what is refused.

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
};

use crate::codec::rows::Number;

/// The signature, no flags and no extension.
pub(crate) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const TRAILER: &[u8] = &(-1i16).to_be_bytes();
const NULL: i32 = -1;
const JSONB_VERSION: u8 = 1;
const UUID_LENGTH: usize = 36;

const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
const EPOCH_INSTANT: Timestamp = Timestamp::constant(946_684_800, 0);

/// A `numeric` has digits to the base of 10,000.
const DIGITS_IN_A_GROUP: usize = 4;
const MOST_DIGITS: usize = 1000;
const NEGATIVE: i16 = 0x4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub(crate) enum BinaryType {
    Text,
    Jsonb,
    Boolean,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Uuid,
    Date,
    Timestamp,
    Timestamptz,
}

impl BinaryType {
    /// Appends a value with its length. `None`, and part of it, if the server has to read the text.
    pub(crate) fn write(self, text: Option<&str>, out: &mut Vec<u8>) -> Option<()> {
        out.extend(NULL.to_be_bytes());
        let (Some(text), start) = (text, out.len()) else { return Some(()) };
        let is_zero = || Number::parse(text).is_some_and(|number| number.decimal_places().is_none());
        let micros =
            |since: jiff::SignedDuration| i64::try_from(since.as_micros()).ok().map(i64::to_be_bytes);
        match self {
            Self::Text | Self::Jsonb => {
                out.extend((self == Self::Jsonb).then_some(JSONB_VERSION));
                out.extend_from_slice(
                    memchr::memchr(0, text.as_bytes()).is_none().then_some(text.as_bytes())?,
                );
            }
            Self::Boolean => out.push(text.parse::<bool>().ok()?.into()),
            Self::Int2 => out.extend(text.parse::<i16>().ok()?.to_be_bytes()),
            Self::Int4 => out.extend(text.parse::<i32>().ok()?.to_be_bytes()),
            Self::Int8 => out.extend(text.parse::<i64>().ok()?.to_be_bytes()),
            // The server refuses what is too large or too small, where Rust rounds it.
            Self::Float4 => {
                out.extend(text.parse::<f32>().ok().filter(|it| it.is_normal() || is_zero())?.to_be_bytes())
            }
            Self::Float8 => {
                out.extend(text.parse::<f64>().ok().filter(|it| it.is_normal() || is_zero())?.to_be_bytes())
            }
            Self::Numeric => numeric(Number::parse(text)?, out)?,
            Self::Uuid => {
                out.extend(uuid::Uuid::try_parse(text).ok().filter(|_| text.len() == UUID_LENGTH)?.as_bytes())
            }
            Self::Date => {
                let days = text.parse::<Date>().ok()?.duration_since(EPOCH.date()).as_hours() / 24;
                out.extend(i32::try_from(days).ok()?.to_be_bytes());
            }
            Self::Timestamp => out.extend(micros(text.parse::<DateTime>().ok()?.duration_since(EPOCH))?),
            // Without an offset, it is the session's zone that counts.
            Self::Timestamptz => {
                out.extend(micros(text.parse::<Timestamp>().ok()?.duration_since(EPOCH_INSTANT))?)
            }
        }
        let length = i32::try_from(out.len() - start).ok()?.to_be_bytes();
        out[start - length.len()..start].copy_from_slice(&length);
        Some(())
    }
}

/// The count of its groups, the first one's power of 10,000, its sign, its decimal places, and the groups.
fn numeric(number: Number<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (whole, fraction, 0) = number.parts() else { return None };
    (whole.len() + fraction.len() <= MOST_DIGITS).then_some(())?;
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| 10 * value + i16::from(digit - b'0'));
    let before = whole.as_bytes().rchunks(DIGITS_IN_A_GROUP).rev().map(value);
    let after = (fraction.as_bytes().chunks(DIGITS_IN_A_GROUP))
        .map(|digits| value(digits) * 10i16.pow((DIGITS_IN_A_GROUP - digits.len()) as u32));
    let sign = if number.is_negative() { NEGATIVE } else { 0 };
    let head = [(before.len() + after.len()) as i16, before.len() as i16 - 1, sign, fraction.len() as i16];
    out.extend(head.into_iter().chain(before).chain(after).flat_map(i16::to_be_bytes));
    Some(())
}
