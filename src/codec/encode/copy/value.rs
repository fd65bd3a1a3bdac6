//! One value in the text format of COPY. The server parses it by its column's type, and refuses what does
//! not fit. This steps in where the server would change a value silently, or cannot read it.

use std::borrow::Cow;

use jiff::fmt::temporal::DateTimePrinter;

use crate::codec::{
    rows::{Cell, Objection, each_element, is_json},
    time::year_and_rest,
};

/// What PostgreSQL allows an array.
const MOST_DIMENSIONS: usize = 6;
const UTC: &str = "+00";

/// How a column reads its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellKind {
    Json,
    /// A string that holds JSON stands for that.
    JsonInString,
    Bytes,
    Base64,
    Integer,
    /// `numeric`, which would round to its scale.
    Decimal {
        scale: Option<i32>,
    },
    /// With a mantissa of this many bits, which would round an id.
    Float {
        bits: u32,
    },
    Date,
    /// Without a zone it would drop an offset and keep the time.
    Time {
        has_zone: bool,
    },
    /// A time from a number, whose unit is ten to the power of `digits` microseconds.
    Epoch {
        digits: u8,
    },
    Other,
}

impl CellKind {
    pub(super) fn array(self, cell: Cell<'_>, dimension: usize) -> Result<String, Objection> {
        if dimension > MOST_DIMENSIONS {
            return Err(format!("the array has more than {MOST_DIMENSIONS} dimensions").into());
        }
        let (mut text, mut outcome) = (String::from("{"), Ok(()));
        let add = |json: &str, text: &mut String| {
            text.extend((text.len() > 1).then_some(','));
            match Cell::Json(json) {
                cell if cell.is_null() => *text += "NULL",
                cell if json.starts_with('[') && !matches!(self, Self::Json | Self::JsonInString) => {
                    *text += &self.array(cell, dimension + 1)?;
                }
                cell => {
                    text.extend(["\"", &self.scalar(cell)?.replace('\\', r"\\").replace('"', "\\\""), "\""])
                }
            }
            Ok(())
        };
        each_element(&cell.json(), |json| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| add(json, &mut text))
        })
        .ok_or("the value is not an array")?;
        outcome.map(|()| text + "}")
    }

    pub(super) fn scalar(self, cell: Cell<'_>) -> Result<Cow<'_, str>, Objection> {
        let is_infinite_time = || matches!(cell, Cell::Json(r#""infinity""# | r#""-infinity""#));
        Ok(match self {
            Self::Json => cell.json(),
            Self::JsonInString => cell.string().filter(|text| is_json(text)).unwrap_or(cell.json()),
            Self::Bytes => hex(cell.text().as_bytes()).into(),
            Self::Base64 => hex(&cell.base64()?).into(),
            Self::Integer => match cell.number()? {
                number if number.as_str().bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
                    cell.whole::<i64>()?.to_string().into()
                }
                number => number.as_str().into(),
            },
            Self::Decimal { .. } | Self::Float { .. } if cell.is_not_finite() => cell.text(),
            Self::Decimal { scale } => match (cell.number()?, scale) {
                (number, Some(scale)) if number.decimal_places() > Some(scale.into()) => {
                    return Err(format!("the number has more than {scale} decimal places").into());
                }
                (number, _) => number.as_str().into(),
            },
            Self::Float { bits } if cell.number()?.needs_more_bits_than(bits) => {
                return Err("it cannot hold the number exactly".into());
            }
            Self::Date | Self::Time { .. } | Self::Epoch { .. } if is_infinite_time() => cell.text(),
            Self::Date => timestamp(i64::from(cell.date()?) * 86_400_000_000, UTC).into(),
            Self::Epoch { digits } => timestamp(cell.epoch(digits)?, UTC).into(),
            Self::Time { has_zone } => match cell.time().map(|time| (time.micros(), time.local_micros())) {
                Ok((Some(micros), _)) => timestamp(micros, UTC).into(),
                Ok((None, local)) => timestamp(local, "").into(),
                // The server knows more spellings, and in such a column heeds their zones.
                Err(_) if has_zone && cell.string().is_some_and(|text| text.contains(':')) => cell.text(),
                Err(objection) => return Err(objection),
            },
            Self::Float { .. } | Self::Other => cell.text(),
        })
    }
}

/// PostgreSQL has no year 0.
fn timestamp(micros: i64, offset: &str) -> String {
    let (year, rest) = year_and_rest(micros);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    let mut text = String::with_capacity(40);
    _ = DateTimePrinter::new().print_datetime(&rest, &mut text);
    if year != i64::from(rest.year()) {
        text.replace_range(..4, &format!("{year:04}"));
    }
    text + offset + era
}

pub(super) fn hex(bytes: &[u8]) -> String {
    format!("\\x{:x}", bytes::Bytes::copy_from_slice(bytes))
}

pub(super) fn escape(text: &[u8], out: &mut Vec<u8>) -> Result<(), Objection> {
    // Most text has nothing to escape, and a fold vectorises.
    if !text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'\\')) {
        out.extend_from_slice(text);
        return Ok(());
    }
    for byte in text {
        match byte {
            0 => return Err("PostgreSQL cannot store a NUL in text".into()),
            b'\\' => out.extend_from_slice(br"\\"),
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            b'\t' => out.extend_from_slice(br"\t"),
            _ => out.push(*byte),
        }
    }
    Ok(())
}
