//! A line, and its JSON, which is written piece by piece: this is the hottest loop.

use std::io::Write;

use bytes::Bytes;

use super::{
    decode::{Change, Doc, cloudwatch::LogEvent},
    encode::TextBuilder,
    escape::escape_into,
};
use crate::model::{Record, ShardKey};

/// A record, or one of its documents, with where it came from.
pub(crate) struct Line<'a> {
    pub(crate) shard: &'a ShardKey,
    pub(crate) record: &'a Record,
    pub(crate) content: Content<'a>,
}

pub(crate) enum Content<'a> {
    /// The record's data, decompressed.
    Payload(&'a Bytes),
    Doc(Doc<'a>),
    LogEvent(LogEvent<'a>),
}

impl<'a> Line<'a> {
    pub(crate) fn change(&self) -> Option<&'a Change<'a>> {
        if let Content::Doc(doc) = &self.content { doc.change } else { None }
    }
}

/// What an output does to its key, in a destination that has keys.
#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub(crate) is_deletion: bool,
    /// A JSON number.
    pub(crate) version: Option<&'a str>,
    /// Which of its record's outputs it is.
    pub(crate) ordinal: usize,
}

/// Writes the lines of one shard.
#[derive(Debug, Default)]
pub(crate) struct JsonLines {
    /// All that comes before the sequence number.
    opening: Vec<u8>,
    /// Neighbours often arrive in the same millisecond.
    arrival: (Option<u64>, Vec<u8>),
}

impl JsonLines {
    /// All of the line but its closing brace.
    pub(crate) fn write_members(&mut self, line: &Line<'_>, text: &mut TextBuilder) {
        self.write_all_but_data(line, &mut text.tail);
        match &line.content {
            Content::Payload(data) if is_ascii(data) || simdutf8::basic::from_utf8(data).is_ok() => {
                text.tail.extend_from_slice(br#","data":"#);
                text.push_string(data);
            }
            Content::Payload(data) => {
                text.tail.extend_from_slice(br#","data_base64":""#);
                text.push_base64(data);
                text.tail.push(b'"');
            }
            Content::Doc(doc) => {
                text.tail.extend_from_slice(br#","data":"#);
                text.push(doc.json());
                if let Some(change) = doc.change {
                    text.tail.extend_from_slice(br#","change":"#);
                    change.write_json(&mut text.tail);
                }
            }
            Content::LogEvent(_) => {}
        }
    }

    pub(super) fn write_all_but_data(
        &mut self,
        Line { shard, record, content }: &Line<'_>,
        out: &mut Vec<u8>,
    ) {
        if self.opening.is_empty() {
            self.opening.extend_from_slice(br#"{"stream":"#);
            escape_into(shard.stream().as_str(), &mut self.opening);
            write_member("shard_id", shard.shard_id().as_str(), &mut self.opening);
            self.opening.extend_from_slice(br#","sequence_number":""#);
        }
        out.extend_from_slice(&self.opening);
        out.extend_from_slice(record.sequence_number().as_bytes());
        out.extend_from_slice(br#"","sub_sequence_number":"#);
        out.extend_from_slice(itoa::Buffer::new().format(record.sub_sequence_number()).as_bytes());
        if let Content::LogEvent(event) = content {
            return write_event(event, out);
        }
        out.extend_from_slice(br#","partition_key":"#);
        match record.partition_key() {
            Some(key) => escape_into(key, out),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(self.arrival_of(record));
    }

    fn arrival_of(&mut self, record: &Record) -> &[u8] {
        let (millis, text) = &mut self.arrival;
        if *millis != record.arrival_millis() || text.is_empty() {
            *millis = record.arrival_millis();
            text.clear();
            text.extend_from_slice(br#","arrived_at":"#);
            match record.arrived_at().and_then(|time| jiff::Timestamp::try_from(time).ok()) {
                Some(time) => drop(write!(text, "\"{time:.3}\"")),
                None => text.extend_from_slice(b"null"),
            }
        }
        text
    }

    /// The record's line as it came from Kinesis, with the reason why it was set aside.
    pub(crate) fn dead_letter(shard: &ShardKey, record: &Record, error: &str) -> super::encode::Text {
        let mut text = TextBuilder::default();
        text.begin_record(record.data().len());
        Self::default()
            .write_members(&Line { shard, record, content: Content::Payload(record.data()) }, &mut text);
        write_member("error", error, &mut text.tail);
        text.tail.extend_from_slice(b"}\n");
        text.finish()
    }
}

/// The standard library's takes a small record's last bytes one by one.
fn is_ascii(data: &[u8]) -> bool {
    let Some(last) = data.last_chunk::<16>() else { return data.is_ascii() };
    let all = data.as_chunks().0.iter().chain([last]).fold(0, |all, piece| all | u128::from_ne_bytes(*piece));
    all & u128::from_ne_bytes([0x80; 16]) == 0
}

fn write_event(event: &LogEvent<'_>, out: &mut Vec<u8>) {
    write_member("owner", event.owner, out);
    write_member("log_group", event.log_group, out);
    write_member("log_stream", event.log_stream, out);
    write_member("id", event.id, out);
    out.extend_from_slice(br#","timestamp":"#);
    out.extend_from_slice(itoa::Buffer::new().format(event.timestamp).as_bytes());
    write_member("message", event.message, out);
    if let Some(fields) = event.extracted_fields {
        out.extend_from_slice(br#","extracted_fields":"#);
        out.extend_from_slice(fields.as_bytes());
    }
}

fn write_member(name: &'static str, text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    escape_into(text, out);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_byte_that_is_not_ascii_is_found_at_each_place_of_each_length() {
        for length in 0..70 {
            let with_high_byte =
                |place| Vec::from_iter((0..length).map(|at| if at == place { 0x80 } else { 0x7f }));
            (0..=length)
                .for_each(|place| assert_eq!(super::is_ascii(&with_high_byte(place)), place == length));
        }
    }
}
