//! What a CloudWatch Logs subscription filter puts into a stream.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    FormatError, TextBuilder,
    json::{JsonLines, write_member},
};
use crate::model::Record;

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
struct LogEvent<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    timestamp: i64,
    #[serde(borrow)]
    message: Cow<'a, str>,
    #[serde(borrow)]
    extracted_fields: Option<&'a RawValue>,
}

/// The lines of one delivery, which all begin alike.
#[derive(Default)]
pub(super) struct Events {
    prefix: Vec<u8>,
    /// Each ends in a newline.
    rests: Vec<u8>,
    count: usize,
}

impl Events {
    pub(super) fn write(self, ending: u8, text: &mut TextBuilder) {
        text.push_lines(self.prefix, self.rests, self.count, ending);
    }

    #[cfg(feature = "jq")]
    pub(super) fn lines(&self) -> impl Iterator<Item = Vec<u8>> {
        self.rests.split_inclusive(|byte| *byte == b'\n').map(|rest| [&self.prefix, rest].concat())
    }

    pub(super) fn parse(lines: &JsonLines, record: &Record, json: &[u8]) -> Result<Self, FormatError> {
        // Only the place is kept: serde's own message can quote the data.
        let invalid = |place: String| FormatError(format!("it is not a CloudWatch Logs delivery ({place})"));
        let delivery: Delivery<'_> = serde_json::from_slice(json)
            .map_err(|error| invalid(format!("line {}, column {}", error.line(), error.column())))?;
        if delivery.message_type == MessageType::ControlMessage {
            return Ok(Self::default());
        }
        let (mut prefix, mut rests) = (Vec::new(), Vec::new());
        lines.open(record, &mut prefix);
        write_member("owner", &delivery.owner, &mut prefix);
        write_member("log_group", &delivery.log_group, &mut prefix);
        write_member("log_stream", &delivery.log_stream, &mut prefix);
        if prefix.len() > LONGEST_NAMES {
            return Err(invalid("its names are too long".into()));
        }
        for (number, event) in (1..).zip(&delivery.log_events) {
            let event: LogEvent<'_> =
                serde_json::from_str(event.get()).map_err(|_| invalid(format!("log event {number}")))?;
            write_member("id", &event.id, &mut rests);
            rests.extend_from_slice(br#","timestamp":"#);
            rests.extend_from_slice(itoa::Buffer::new().format(event.timestamp).as_bytes());
            write_member("message", &event.message, &mut rests);
            if let Some(fields) = event.extracted_fields {
                rests.extend_from_slice(br#","extracted_fields":"#);
                // In JSON a bare line break can only be spacing.
                rests.extend(fields.get().bytes().filter(|byte| !b"\r\n".contains(byte)));
            }
            rests.extend_from_slice(b"}\n");
        }
        Ok(Self { prefix, rests, count: delivery.log_events.len() })
    }
}
