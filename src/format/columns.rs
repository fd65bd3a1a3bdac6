//! Columns, and finding the members that fill them.

use std::{collections::HashMap, str::FromStr, sync::Once};

use jaq_json::{Map, Val};
use strum::VariantNames;

use super::{Encoding, FormatError, jq::value::text_of};

/// A column of a Parquet file. Every column may be null.
///
/// ```
/// use kinesis_fanout::format::{Column, ColumnType};
///
/// assert_eq!("id:bigint".parse::<Column>()?, Column::new("id", ColumnType::Bigint));
/// # Ok::<(), kinesis_fanout::format::FormatError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub(crate) name: String,
    pub(crate) kind: ColumnType,
}

/// What a [`Column`] holds. A value of another type is refused, and never converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum ColumnType {
    /// A string.
    Text,
    /// A whole number of 32 bits.
    Integer,
    /// A whole number of 64 bits.
    Bigint,
    /// A whole number of 64 bits that is not negative.
    Ubigint,
    /// A floating-point number. A whole number that it cannot hold exactly is refused.
    Double,
    /// `true` or `false`.
    Boolean,
    /// A string in RFC 3339, kept in UTC to the microsecond.
    Timestamp,
    /// Any value, as JSON.
    Json,
}

impl Column {
    /// A column that the member of the same name fills.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind }
    }

    /// A column for each member of a line.
    pub(crate) fn of_lines(encoding: Encoding) -> Vec<Self> {
        use ColumnType::{Bigint, Json, Text, Timestamp};
        let position = [
            ("stream", Text),
            ("shard_id", Text),
            ("sequence_number", Text),
            ("sub_sequence_number", Bigint),
        ];
        let rest: &[_] = match encoding {
            Encoding::CloudWatchLogs => &[
                ("owner", Text),
                ("log_group", Text),
                ("log_stream", Text),
                ("id", Text),
                ("timestamp", Bigint),
                ("message", Text),
                ("extracted_fields", Json),
            ],
            _ => &[("partition_key", Text), ("arrived_at", Timestamp), ("data", Text), ("data_base64", Text)],
        };
        position.iter().chain(rest).map(|(name, kind)| Self::new(*name, *kind)).collect()
    }
}

/// `NAME:TYPE`
impl FromStr for Column {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        let parts = text.rsplit_once(':').filter(|(name, _)| !name.trim().is_empty());
        let column = parts.and_then(|(name, kind)| Some(Self::new(name.trim(), kind.trim().parse().ok()?)));
        column.ok_or_else(|| {
            FormatError(format!("write NAME:TYPE, with one of {}", ColumnType::VARIANTS.join(", ")))
        })
    }
}

#[derive(Debug)]
pub(super) struct ColumnIndex {
    names: Vec<String>,
    by_name: HashMap<Vec<u8>, usize>,
    warning: Once,
}

/// A row's values in the order of the columns, and a member that has no column.
pub(super) type Cells<'a> = (Vec<Option<&'a Val>>, Option<&'a str>);

impl ColumnIndex {
    pub(super) fn new(names: Vec<String>) -> Self {
        let by_name = names.iter().enumerate().map(|(index, name)| (name.clone().into(), index)).collect();
        Self { names, by_name, warning: Once::new() }
    }

    pub(super) fn position(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn cells<'a>(&self, members: &'a Map) -> Cells<'a> {
        let (mut cells, mut stray, mut next) = (vec![None; self.names.len()], None, 0);
        for (name, value) in members {
            let Val::TStr(bytes) = name else { continue };
            // Members mostly come in the order of the columns.
            let expected = self.names.get(next).filter(|expected| expected.as_bytes() == &bytes[..]);
            match expected.map(|_| next).or_else(|| self.position(bytes)) {
                Some(index) => (cells[index], next) = (Some(value), index + 1),
                None if stray.is_none() || bytes[..] == *b"data_base64" => {
                    stray = text_of(name).ok().flatten()
                }
                None => {}
            }
        }
        (cells, stray)
    }

    /// Leaving members out is how a table picks from a record. Leaving out binary data where text is
    /// kept would be a loss.
    pub(super) fn leave_out(&self, stray: &str) -> Result<(), FormatError> {
        if stray == "data_base64" && self.position(b"data").is_some() {
            return Err(FormatError("its data is not UTF-8, and there is no column data_base64".into()));
        }
        self.warning.call_once(|| {
            tracing::warn!(
                "members that have no column are left out, such as {:?}",
                &stray[..stray.floor_char_boundary(80)]
            )
        });
        Ok(())
    }
}
