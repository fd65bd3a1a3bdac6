//! The changes that AWS Database Migration Service puts into a stream.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Change, Decode, DecodeError, Docs,
    change::{Op, Version},
    json::each_value,
    raw::{Members, is_object, parse},
};

/// How the names of DMS's own control tables begin.
const CONTROL_TABLES: &str = "awsdms_";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata {
    record_type: Option<RecordType>,
    operation: Operation,
    table_name: Option<String>,
    timestamp: Option<Timestamp>,
    commit_timestamp: Option<Timestamp>,
    transaction_record_id: Option<u64>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RecordType {
    Data,
    Control,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Operation {
    Load,
    Insert,
    Update,
    Delete,
    #[serde(alias = "truncate")]
    TruncateTable,
    #[serde(other)]
    Other,
}

pub(super) struct Dms;

impl Decode for Dms {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        each_value(data, |value| push_message(value.json, docs))
    }
}

fn invalid(why: &str) -> DecodeError {
    DecodeError::invalid(format_args!("it is not a DMS change: {why}"))
}

fn push_message(json: &str, docs: &mut Docs<'_>) -> Result<(), DecodeError> {
    let (mut metadata, mut row, mut before) = (None, None, None);
    for (key, value) in parse::<Members<'_>>(json).ok_or_else(|| invalid("it is not an object"))?.0 {
        match key.get() {
            r#""metadata""# => metadata = parse::<Metadata>(value.get()),
            r#""data""# => row = Some(value),
            r#""control""# => {}
            // The task's settings choose the name of the image before.
            _ if is_object(value) && value.get() != "{}" => before = Some(value),
            _ => {}
        }
    }
    let metadata = metadata.ok_or_else(|| invalid("`metadata` is missing or wrong"))?;
    let table = metadata.table_name.as_deref();
    let op = match metadata.operation {
        _ if table.is_some_and(|table| table.starts_with(CONTROL_TABLES)) => return Ok(()),
        Operation::TruncateTable => return Err(Change::truncation()),
        _ if metadata.record_type == Some(RecordType::Control) => return Ok(()),
        Operation::Load | Operation::Insert => Op::Insert,
        Operation::Update => Op::Update,
        Operation::Delete => Op::Delete,
        Operation::Other => return Err(invalid("its operation is not known")),
    };
    let row = row.filter(|row| is_object(row)).ok_or_else(|| invalid("`data` is not an object"))?;
    let before = if op == Op::Delete { Some(row) } else { before };
    let change = Change {
        op,
        table,
        before: before.map(|row| row.get().as_bytes()),
        version: metadata.version(),
        key: None,
    };
    match before {
        Some(old_key) if op == Op::Update && is_another_key(old_key, row) => {
            docs.push_change(old_key.get(), &Change { op: Op::Delete, ..change })?;
            docs.push_change(row.get(), &Change { op: Op::Insert, before: None, ..change })
        }
        _ => docs.push_change(row.get(), &change),
    }
}

/// A message does not say which columns are the key. By default the image before has only those, so an
/// image with all the row's columns proves a new key only if they all differ.
fn is_another_key(before: &RawValue, row: &RawValue) -> bool {
    let (Some(Members(before)), Some(Members(row))) = (parse(before.get()), parse(row.get())) else {
        return false;
    };
    let row: HashMap<_, _> = row.iter().map(|(column, value)| (column.get(), value.get())).collect();
    let mut differs = before.iter().map(|(column, old)| row.get(column.get()).map(|new| *new != old.get()));
    if differs.clone().any(|differs| differs.is_none()) {
        // A key's column is never left out of the row.
        return false;
    }
    if before.len() < row.len() {
        differs.any(|it| it == Some(true))
    } else {
        differs.all(|it| it == Some(true))
    }
}

impl Metadata {
    /// Nanoseconds, whose digits below the commit time's precision order the changes that share it.
    fn version(&self) -> Option<Version> {
        if self.operation == Operation::Load {
            return Some(Version::SNAPSHOT);
        }
        let Some(committed) = self.commit_timestamp else {
            return Version::new(self.timestamp?.as_nanosecond());
        };
        let place = match self.timestamp {
            // Where commit times are whole seconds, transactions share them. DMS builds messages in order.
            Some(built) if committed.subsec_nanosecond() == 0 => {
                (built.as_microsecond() - committed.as_microsecond()).clamp(0, 999_999_999)
            }
            _ => self.transaction_record_id.unwrap_or(0).min(999) as i64,
        };
        Version::new(committed.as_nanosecond() + i128::from(place))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::codec::decode::{Decoder, testing::*};

    fn changes(message: &Value) -> Vec<Value> {
        let docs = decode(&Decoder::dms(), message.to_string().as_bytes()).unwrap();
        docs.iter().map(|(_, change)| serde_json::from_str(change.as_ref().unwrap()).unwrap()).collect()
    }

    #[test]
    fn changes_are_rows_and_control_records_are_nothing() {
        assert_fixture(&Decoder::dms(), "dms");
    }

    #[test]
    fn a_new_key_is_a_deletion_and_an_insert() {
        for (before, ops) in [
            (json!({}), &["update"][..]),
            (json!({"a": 1, "b": 2}), &["update"]),
            (json!({"a": 1, "b": 9}), &["delete", "insert"]),
            (json!({"a": 1, "b": 2, "c": 9}), &["update"]),
            (json!({"a": 1, "now_null": 9}), &["update"]),
            (json!({"a": 9, "b": 9, "c": 9}), &["delete", "insert"]),
        ] {
            let message =
                json!({"data": {"a": 1, "b": 2, "c": 3}, "old": before, "metadata": {"operation": "update"}});
            assert_eq!(changes(&message).iter().map(|change| &change["op"]).collect::<Vec<_>>(), ops);
        }
    }

    #[test]
    fn versions_follow_the_order_of_commits() {
        let versions = [
            ("load", None, "50.5", 0),
            ("update", Some("01.0"), "59.1", 7),
            ("update", Some("01.0"), "59.2", 1),
            ("update", Some("02.000001"), "58.0", 1),
            ("update", Some("02.000001"), "58.0", 5000),
            ("delete", Some("02.000002"), "57.0", 1),
        ]
        .map(|(operation, committed, built, id)| {
            let time = |seconds| format!("2026-01-02T03:04:{seconds}Z");
            let metadata = json!({"operation": operation, "commit-timestamp": committed.map(time),
                "timestamp": time(built), "transaction-record-id": id});
            changes(&json!({"data": {}, "metadata": metadata}))[0]["version"].as_i64().unwrap()
        });
        assert!(versions.is_sorted_by(|earlier, later| earlier < later), "{versions:?}");
    }

    #[test]
    fn a_truncation_and_other_records_are_refused() {
        for (data, reason) in [
            (r#"{"metadata":{"record-type":"control","operation":"truncate-table"}}"#, "truncat"),
            (r#"{"data":{},"metadata":{"record-type":"data","operation":"hunter2"}}"#, "operation"),
            (r#"{"data":"hunter2","metadata":{"operation":"insert"}}"#, "`data`"),
            (r#"{"hunter2":1}"#, "`metadata`"),
        ] {
            assert_refused(&Decoder::dms(), data, reason);
        }
    }
}
