//! The messages between KCL's MultiLangDaemon and a record processor: one JSON object to a line.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    clock::to_millis,
    model::{Checkpoint, Record, ShardId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(super) enum Action {
    Initialize,
    ProcessRecords,
    LeaseLost,
    ShardEnded,
    ShutdownRequested,
    Checkpoint,
    Status,
}

/// The daemon's names, which the libraries compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum CheckpointError {
    #[serde(rename = "IllegalArgumentException")]
    OutOfRange,
    #[serde(rename = "ShutdownException")]
    LeaseLost,
    #[serde(rename = "InvalidStateException")]
    NotAllowedNow,
}

/// A status, or a request for a checkpoint.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FromChild {
    pub(super) action: Action,
    pub(super) response_for: Option<String>,
    /// A string, or a bare number with more digits than any number type has.
    sequence_number: Option<Box<RawValue>>,
    pub(super) sub_sequence_number: Option<i64>,
}

impl FromChild {
    /// `None` for stray output.
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let message: Self = serde_json::Deserializer::from_slice(line).into_iter().next()?.ok()?;
        matches!(message.action, Action::Checkpoint | Action::Status).then_some(message)
    }

    pub(super) fn sequence_number(&self) -> Option<&str> {
        Some(self.sequence_number.as_ref()?.get().trim_matches('"'))
    }

    pub(super) fn reply(&self, error: Option<CheckpointError>) -> Vec<u8> {
        line(&ToChild::Checkpoint {
            sequence_number: self.sequence_number(),
            sub_sequence_number: self.sub_sequence_number,
            error,
        })
    }
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum ToChild<'a> {
    Initialize {
        shard_id: &'a ShardId,
        sequence_number: &'a str,
        sub_sequence_number: u64,
    },
    Checkpoint {
        sequence_number: Option<&'a str>,
        sub_sequence_number: Option<i64>,
        error: Option<CheckpointError>,
    },
}

fn line(message: &ToChild<'_>) -> Vec<u8> {
    // None of its fields can fail to serialise.
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

pub(super) fn initialize(shard_id: &ShardId, start: &Checkpoint) -> Vec<u8> {
    let (sequence_number, sub_sequence_number, _) = start.to_stored();
    line(&ToChild::Initialize { shard_id, sequence_number, sub_sequence_number })
}

pub(super) fn bare(action: Action) -> Vec<u8> {
    format!("{{\"action\":\"{action}\"}}\n").into()
}

/// `processRecords` is written piece by piece, so that it never has to be in memory whole.
pub(super) fn open_records(lag: Duration, out: &mut Vec<u8>) {
    out.extend(
        format!(r#"{{"action":"processRecords","millisBehindLatest":{},"records":["#, lag.as_millis())
            .bytes(),
    );
}

/// All that comes before the data's base64. Python fails on a null, so every field has a value.
pub(super) fn open_record(record: &Record, is_first: bool, out: &mut Vec<u8>) {
    let mut number = itoa::Buffer::new();
    out.extend_from_slice(&br#",{"action":"record","sequenceNumber":""#[usize::from(is_first)..]);
    out.extend_from_slice(record.sequence_number().as_bytes());
    out.extend_from_slice(br#"","subSequenceNumber":"#);
    out.extend_from_slice(number.format(record.sub_sequence_number()).as_bytes());
    out.extend_from_slice(br#","approximateArrivalTimestamp":"#);
    out.extend_from_slice(
        number.format(to_millis(record.arrived_at().unwrap_or_else(SystemTime::now))).as_bytes(),
    );
    out.extend_from_slice(br#","partitionKey":""#);
    // In ASCII, which a child reads rightly whatever its locale.
    for unit in record.partition_key().unwrap_or_default().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') if byte != b'"' && byte != b'\\' => out.push(byte),
            _ => out.extend(format!("\\u{unit:04x}").bytes()),
        }
    }
    out.extend_from_slice(br#"","data":""#);
}

pub(super) const CLOSE_RECORD: &[u8] = br#""}"#;
pub(super) const CLOSE_RECORDS: &[u8] = b"]}\n";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_libraries_send_is_understood_and_echoed() {
        let number = "49590338271490256608559692538361571095921575989136588898";
        for line in [
            format!(r#"{{"action": "checkpoint", "sequenceNumber": "{number}", "subSequenceNumber": null}}"#),
            format!(r#"{{"sequenceNumber":{number},"action":"checkpoint","error":null}} and more"#),
        ] {
            let reply = FromChild::parse(line.as_bytes()).unwrap().reply(Some(CheckpointError::LeaseLost));
            let expected = format!(
                r#"{{"action":"checkpoint","sequenceNumber":"{number}","subSequenceNumber":null,"error":"ShutdownException"}}"#
            );
            assert_eq!(reply.trim_ascii_end(), expected.as_bytes());
        }
        assert!(
            ["hello", "{}", "7", r#"{"action":"login"}"#, r#"{"action":"initialize"}"#]
                .into_iter()
                .all(|line| FromChild::parse(line.as_bytes()).is_none())
        );
    }
}
