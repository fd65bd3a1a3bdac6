//! Reading a JSON line back into its record.

use std::time::SystemTime;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{FormatError, decode::raw::unquote};
use crate::model::{Position, Record, ShardId, ShardKey, StreamName};

#[derive(Deserialize)]
#[serde(bound = "Data: Deserialize<'de>")]
struct Line<'a, Data> {
    stream: StreamName,
    shard_id: ShardId,
    sequence_number: String,
    #[serde(default)]
    sub_sequence_number: u32,
    partition_key: Option<String>,
    arrived_at: Option<jiff::Timestamp>,
    /// A string, or the value that a filter or a decoder made of it, which may be null.
    #[serde(default, deserialize_with = "present")]
    data: Option<Data>,
    data_base64: Option<String>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn present<'a, D: serde::Deserializer<'a>, Data: Deserialize<'a>>(
    member: D,
) -> Result<Option<Data>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// The record that a line of [`Encoding::Json`](super::Encoding::Json), or a dead letter, stands for.
///
/// # Errors
///
/// If it is no such line.
pub fn parse_line(line: &[u8]) -> Result<(ShardKey, Record), FormatError> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("each line must be one JSON object, and this does not begin with {"));
    }
    // As a raw value, a string would be read twice.
    if let Ok(line) = serde_json::from_slice::<Line<'_, String>>(line) {
        return line.into_record(|text| text);
    }
    let mut line: Line<'_, &RawValue> =
        serde_json::from_slice(line).map_err(|error| invalid(&explain(&error)))?;
    line.data.take_if(|json| json.get() == "null" && line.data_base64.is_some());
    line.into_record(|json| unquote(json.get()).unwrap_or(json.get().into()).into_owned())
}

impl<Data> Line<'_, Data> {
    fn into_record(self, text_of: impl FnOnce(Data) -> String) -> Result<(ShardKey, Record), FormatError> {
        let data = match (self.data, self.data_base64) {
            (Some(data), None) => text_of(data).into_bytes(),
            (Some(_), Some(_)) => return Err(invalid("it has both data and data_base64")),
            (None, Some(encoded)) => base64_simd::STANDARD
                .decode_to_vec(encoded)
                .map_err(|_| invalid("data_base64 is not base64"))?,
            (None, None) => return Err(invalid("it has neither data nor data_base64")),
        };
        let number = self.sequence_number.parse().map_err(|_| invalid("its sequence_number is not one"))?;
        let error = self.error.and_then(|error| unquote(error.get())).unwrap_or_default();
        let mut record = Record::new(Position::new(number, self.sub_sequence_number.into()), data)
            .with_texts(self.partition_key.as_deref(), &error);
        if let Some(time) = self.arrived_at.and_then(|time| SystemTime::try_from(time).ok()) {
            record = record.with_arrival(time);
        }
        Ok((ShardKey::new(self.stream, self.shard_id), record))
    }
}

fn invalid(why: &str) -> FormatError {
    FormatError(format!("it is not a record's JSON line: {why}"))
}

/// Serde's own message quotes a value that does not fit, which may be a secret.
fn explain(error: &serde_json::Error) -> String {
    let (message, column) = (error.to_string(), error.column());
    let what = message.rsplit_once(" at line").map_or(&message[..], |(what, _)| what);
    match what.rsplit_once(", expected ") {
        _ if error.is_eof() => "it is cut short".into(),
        _ if error.is_syntax() => format!("{what} at column {column}"),
        Some((_, expected)) => format!("the value that ends at column {column} should be {expected}"),
        None if what.starts_with("missing field") || what.starts_with("duplicate field") => what.into(),
        None => format!("the value that ends at column {column} is not valid"),
    }
}
