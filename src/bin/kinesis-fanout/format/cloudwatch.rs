//! What a CloudWatch Logs subscription filter puts into a stream.

use std::{borrow::Cow, io::Write};

use anyhow::{anyhow, bail};
use kinesis_fanout::Record;
use serde::Deserialize;

use super::json::{JsonLines, write_member};

/// Every line repeats the record's and the group's names, which could multiply a small record.
const MOST_GROWTH: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery<'a> {
    message_type: MessageType,
    owner: String,
    log_group: String,
    log_stream: String,
    #[serde(borrow)]
    log_events: Vec<LogEvent<'a>>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum MessageType {
    DataMessage,
    /// CloudWatch checking that it can reach the stream. It holds no logs.
    ControlMessage,
}

#[derive(Deserialize)]
struct LogEvent<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    timestamp: i64,
    #[serde(borrow)]
    message: Cow<'a, str>,
}

pub(super) fn write_events(
    lines: &JsonLines,
    record: &Record,
    json: &[u8],
    max_unpacked: usize,
    out: &mut Vec<u8>,
) -> anyhow::Result<()> {
    // Only the place is kept: serde's own message can quote the data.
    let delivery: Delivery<'_> = serde_json::from_slice(json).map_err(|error| {
        anyhow!("it is not a CloudWatch Logs delivery (line {}, column {})", error.line(), error.column())
    })?;
    let start = out.len();
    for event in delivery.log_events.iter().filter(|_| delivery.message_type == MessageType::DataMessage) {
        lines.open(record, out);
        write_member("owner", &delivery.owner, out);
        write_member("log_group", &delivery.log_group, out);
        write_member("log_stream", &delivery.log_stream, out);
        write_member("id", &event.id, out);
        write!(out, ",\"timestamp\":{}", event.timestamp)?;
        write_member("message", &event.message, out);
        out.extend_from_slice(b"}\n");
        if (out.len() - start) / MOST_GROWTH > max_unpacked {
            out.truncate(start);
            bail!("its lines take more than {MOST_GROWTH} times --max-unpacked");
        }
    }
    Ok(())
}
