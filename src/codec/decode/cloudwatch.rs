//! What a CloudWatch Logs subscription filter puts into a stream.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Decode, DecodeError, Docs,
    raw::{Text, parse},
    scalar::write_integer,
    without_bom,
};
use crate::codec::{FormatError, escape::escape_into};

/// CloudWatch allows 512 characters each, and every line repeats them.
const LONGEST_NAMES: usize = 8 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery<'a> {
    message_type: MessageType,
    owner: String,
    log_group: String,
    log_stream: String,
    #[serde(borrow)]
    log_events: Vec<&'a RawValue>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum MessageType {
    DataMessage,
    /// CloudWatch checking that it can reach the stream. It holds no logs.
    ControlMessage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(borrow)]
    id: Text<'a>,
    timestamp: i64,
    #[serde(borrow)]
    message: Text<'a>,
    #[serde(borrow)]
    extracted_fields: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LogEvent<'a> {
    pub(crate) owner: &'a str,
    pub(crate) log_group: &'a str,
    pub(crate) log_stream: &'a str,
    pub(crate) id: &'a str,
    pub(crate) timestamp: i64,
    pub(crate) message: &'a str,
    /// One line of JSON.
    pub(crate) extracted_fields: Option<&'a str>,
}

/// Calls `each` with every event of an unpacked delivery.
pub(crate) fn each_event(
    json: &[u8],
    each: &mut dyn FnMut(LogEvent<'_>) -> Result<(), FormatError>,
) -> Result<(), FormatError> {
    // Only the place is kept: serde's own message can quote the data.
    let invalid = |place: String| FormatError(format!("it is not a CloudWatch Logs delivery ({place})"));
    let json = simdutf8::basic::from_utf8(json).map_err(|_| invalid("it is not UTF-8".into()))?;
    let delivery: Delivery<'_> = serde_json::from_str(without_bom(json))
        .map_err(|error| invalid(format!("line {}, column {}", error.line(), error.column())))?;
    let Delivery { message_type, owner, log_group, log_stream, log_events } = &delivery;
    if *message_type == MessageType::ControlMessage {
        return Ok(());
    }
    if owner.len() + log_group.len() + log_stream.len() > LONGEST_NAMES {
        return Err(invalid("its names are too long".into()));
    }
    let mut fields = String::new();
    for (number, entry) in (1_usize..).zip(log_events) {
        let entry: Entry<'_> = parse(entry.get()).ok_or_else(|| invalid(format!("log event {number}")))?;
        fields.clear();
        if let Some(extracted) = entry.extracted_fields {
            // In JSON a bare line break can only be spacing.
            fields.extend(extracted.get().split(['\r', '\n']));
        }
        each(LogEvent {
            owner,
            log_group,
            log_stream,
            id: &entry.id.0,
            timestamp: entry.timestamp,
            message: &entry.message.0,
            extracted_fields: entry.extracted_fields.map(|_| &fields[..]),
        })?;
    }
    Ok(())
}

pub(super) struct CloudWatchLogs;

impl Decode for CloudWatchLogs {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        let mut out = Vec::new();
        Ok(each_event(data, &mut |event| {
            out.clear();
            for (key, text) in [
                (r#"{"owner":"#, event.owner),
                (r#","log_group":"#, event.log_group),
                (r#","log_stream":"#, event.log_stream),
                (r#","id":"#, event.id),
            ] {
                out.extend_from_slice(key.as_bytes());
                escape_into(text, &mut out);
            }
            out.extend_from_slice(br#","timestamp":"#);
            write_integer(event.timestamp, &mut out);
            out.extend_from_slice(br#","message":"#);
            escape_into(event.message, &mut out);
            if let Some(fields) = event.extracted_fields {
                out.extend_from_slice(br#","extracted_fields":"#);
                out.extend_from_slice(fields.as_bytes());
            }
            out.push(b'}');
            docs.push_json(&out).map_err(|error| FormatError(error.to_string()))
        })?)
    }
}

#[cfg(test)]
mod tests {
    use crate::codec::decode::{Decoder, testing::*};

    fn delivery(group: &str, event: &str) -> String {
        format!(
            r#"{{"messageType":"DATA_MESSAGE","owner":"1","logGroup":"{group}","logStream":"s","logEvents":[{event}]}}"#
        )
    }

    #[test]
    fn each_event_is_a_document() {
        assert_fixture(&Decoder::cloudwatch_logs(), "cloudwatch-logs");
    }

    #[test]
    fn a_message_cut_inside_a_character_is_kept() {
        let data = delivery("g", r#"{"id":"1","timestamp":2,"message":"a\ud83d b"}"#);
        assert!(lines(&Decoder::cloudwatch_logs(), data)[0].ends_with("\"message\":\"a\u{fffd} b\"}"));
    }

    #[test]
    fn other_records_are_refused_by_their_place() {
        for (data, reason) in [
            (r#"{"messageType":"hunter2"}"#.into(), "not a CloudWatch Logs delivery (line 1, column 24)"),
            (delivery("g", r#"{"id":"1","timestamp":"hunter2"}"#), "(log event 1)"),
            (delivery(&"g".repeat(9000), ""), "its names are too long"),
        ] {
            assert_refused(&Decoder::cloudwatch_logs(), data, reason);
        }
    }

    #[test]
    fn only_this_decoder_implies_gzip() {
        assert!(Decoder::cloudwatch_logs().implies_gzip() && !Decoder::json().implies_gzip());
    }
}
