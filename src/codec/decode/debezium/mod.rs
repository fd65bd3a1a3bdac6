//! Debezium's change events, as its JSON converter writes them.

mod schema;

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use self::schema::Conversion;
use super::{
    Change, Decode, DecodeError, Docs,
    change::{Op, Version},
    json::each_value,
    raw::{Members, is_object, parse},
};
use crate::codec::walk::{Outline, as_text};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    op: Option<Operation>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: Option<Source<'a>>,
    ts_ms: Option<i64>,
    ddl: Option<IgnoredAny>,
    #[serde(rename = "tableChanges")]
    table_changes: Option<IgnoredAny>,
    status: Option<Status>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
enum Operation {
    #[serde(rename = "c")]
    Create,
    #[serde(rename = "r")]
    Read,
    #[serde(rename = "u")]
    Update,
    #[serde(rename = "d")]
    Delete,
    #[serde(rename = "t")]
    Truncate,
    #[serde(rename = "m")]
    Message,
}

/// The marks around a transaction.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Begin,
    End,
}

/// Connectors give the same names to members of different types.
#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Source<'a> {
    table: Option<String>,
    lsn: Option<&'a RawValue>,
    file: Option<&'a RawValue>,
    pos: Option<&'a RawValue>,
    row: Option<&'a RawValue>,
    ts_ms: Option<i64>,
    ts_us: Option<i64>,
}

pub(super) struct Debezium;

impl Decode for Debezium {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        each_value(data, |Outline { json, .. }| {
            let members = parse::<Members<'_>>(json).map(|members| members.0).unwrap_or_default();
            let member = |name| members.iter().find(|(key, _)| key.get() == name).map(|(_, it)| it.get());
            match (member(r#""schema""#), member(r#""payload""#)) {
                (schema, Some(payload)) => push_event(payload, schema, docs),
                _ => push_event(json, None, docs),
            }
        })
    }
}

fn invalid(why: &str) -> DecodeError {
    DecodeError::invalid(format_args!("it is not a Debezium change: {why}"))
}

fn push_event(json: &str, schema: Option<&str>, docs: &mut Docs<'_>) -> Result<(), DecodeError> {
    let event: Option<Event<'_>> = parse(json).ok_or_else(|| invalid("`op` or `source` is wrong"))?;
    // Null is a tombstone.
    let Some(event) = event else { return Ok(()) };
    let op = match event.op {
        Some(Operation::Create | Operation::Read) => Op::Insert,
        Some(Operation::Update) => Op::Update,
        Some(Operation::Delete) => Op::Delete,
        Some(Operation::Truncate) => return Err(Change::truncation()),
        Some(Operation::Message) => return Ok(()),
        None if event.is_control(json) => return Ok(()),
        None => return Err(invalid("it has no `op`")),
    };
    let schema: Option<Conversion<'_>> =
        parse(schema.unwrap_or("null")).ok_or_else(|| invalid("its schema is wrong"))?;
    let image = |name, image| converted(image, schema.as_ref().and_then(|schema| schema.field(name)), docs);
    let before = event.before.map(|row| image("before", row)).transpose()?;
    let after = event.after.map(|row| image("after", row)).transpose()?;
    let row = if op == Op::Delete { &before } else { &after };
    let row = row.as_deref().ok_or_else(|| invalid("it has no image of the row"))?;
    let source = event.source.unwrap_or_default();
    let is_snapshot = event.op == Some(Operation::Read);
    let version = if is_snapshot { Some(Version::SNAPSHOT) } else { source.version(event.ts_ms) };
    docs.push_change(
        as_text(row)?,
        &Change { op, table: source.table.as_deref(), before: before.as_deref(), version, key: None },
    )
}

fn converted<'a>(
    row: &'a RawValue,
    conversion: Option<&Conversion<'_>>,
    docs: &Docs<'_>,
) -> Result<Cow<'a, [u8]>, DecodeError> {
    if !is_object(row) {
        return Err(invalid("a row is not an object"));
    }
    let Some(conversion) = conversion else { return Ok(row.get().as_bytes().into()) };
    let mut out = Vec::with_capacity(row.get().len());
    conversion.write(row, docs.limit, &mut out).map(|()| out.into())
}

impl Event<'_> {
    /// A change of schema, a transaction's mark or a heartbeat.
    fn is_control(&self, json: &str) -> bool {
        let is_heartbeat = || {
            let is_time = |(key, _): &(&RawValue, _)| key.get().starts_with("\"ts_");
            self.ts_ms.is_some() && parse(json).is_some_and(|Members(members)| members.iter().all(is_time))
        };
        self.ddl.is_some() || self.table_changes.is_some() || self.status.is_some() || is_heartbeat()
    }
}

impl Source<'_> {
    /// The place in the database's log where we can read it, and else the time in microseconds.
    fn version(&self, processed_ms: Option<i64>) -> Option<Version> {
        let from_millis = |millis: i64| i128::from(millis) * 1000;
        let time = || self.ts_us.map(i128::from).or(self.ts_ms.or(processed_ms).map(from_millis));
        Version::new(number(self.lsn).or_else(|| self.binlog_place()).or_else(time)?)
    }

    /// MySQL's file number, 32 bits of position, and 11 bits for the row within an event.
    fn binlog_place(&self) -> Option<i128> {
        let file: u32 = self.file?.get().trim_matches('"').rsplit_once('.')?.1.parse().ok()?;
        let position = number(self.pos)?.min(u32::MAX.into());
        Some(i128::from(file) << 43 | position << 11 | number(self.row).unwrap_or(0).min(0x7ff))
    }
}

fn number(value: Option<&RawValue>) -> Option<i128> {
    value?.get().parse::<u64>().ok().map(i128::from)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::codec::decode::{Decoder, testing::*};

    fn version(source: &Value) -> i64 {
        let event = json!({"op": "u", "after": {}, "source": source}).to_string();
        let change = decode(&Decoder::debezium(), event.as_bytes()).unwrap().remove(0).1.unwrap();
        serde_json::from_str::<Value>(&change).unwrap()["version"].as_i64().unwrap()
    }

    #[test]
    fn changes_are_rows_converted_by_their_schema_and_control_records_are_nothing() {
        assert_fixture(&Decoder::debezium(), "debezium");
    }

    #[test]
    fn mysqls_versions_follow_its_log() {
        let versions = [(9, 4, 0), (9, 4, 5000), (9, 5, 0), (9, u32::MAX, 1), (10, 4, 0), (999_999, 4, 0)]
            .map(|(file, pos, row)| {
                version(&json!({"file": format!("mysql-bin.{file:06}"), "pos": pos, "row": row}))
            });
        assert!(versions.is_sorted_by(|earlier, later| earlier < later), "{versions:?}");
    }

    #[test]
    fn other_sources_are_ordered_by_time() {
        assert_eq!(version(&json!({"lsn": "00:01", "ts_ms": 5})), 5000);
        assert_eq!(version(&json!({"ts_ms": 5, "ts_us": 5001})), 5001);
    }

    #[test]
    fn a_truncation_and_other_records_are_refused() {
        for (data, reason) in [
            (r#"{"op":"t","source":{"table":"users"}}"#, "truncat"),
            (r#"{"op":"hunter2"}"#, "`op`"),
            (r#"{"name":"hunter2","ts_ms":1}"#, "no `op`"),
            (r#"{"op":"d","before":null}"#, "no image"),
            (r#"{"op":"c","after":"hunter2"}"#, "not an object"),
        ] {
            assert_refused(&Decoder::debezium(), data, reason);
        }
    }

    #[test]
    fn a_decimal_is_checked_and_limited() {
        let event = |scale: &str, value: &str| {
            let price = json!({"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale}});
            let schema = json!({"fields": [{"field": "after", "fields": [price]}]});
            json!({"schema": schema, "payload": {"op": "c", "after": {"price": value}}}).to_string()
        };
        assert_refused(&Decoder::debezium(), event("2", "hunter2"), "not base64, at .price");
        assert_refused(&Decoder::debezium(), event("2000000000", "AQ=="), "a scale beyond");
        assert_too_large(1000, &Decoder::debezium(), event("2000", "AQ==").as_bytes());
    }
}
