//! The JSON line, written piece by piece: this is the hottest loop of the binary.

use std::{io::Write, time::SystemTime};

use json_escape_simd::escape_into;
use kinesis_fanout::{Record, ShardContext};

pub(crate) struct JsonLines {
    /// All that comes before the sequence number.
    opening: Vec<u8>,
    /// Neighbours often arrive in the same millisecond.
    arrival: (Option<SystemTime>, Vec<u8>),
}

impl JsonLines {
    pub(crate) fn new(shard: &ShardContext) -> Self {
        let mut opening = br#"{"stream":"#.to_vec();
        escape_into(shard.stream().as_str(), &mut opening);
        opening.extend_from_slice(br#","shard_id":"#);
        escape_into(shard.shard_id().as_str(), &mut opening);
        opening.extend_from_slice(br#","sequence_number":""#);
        Self { opening, arrival: (None, b"null".into()) }
    }

    /// Opens an object with the members that identify the record.
    pub(super) fn open(&self, record: &Record, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.opening);
        out.extend_from_slice(record.sequence_number().as_bytes());
        out.extend_from_slice(br#"","sub_sequence_number":"#);
        out.extend_from_slice(itoa::Buffer::new().format(record.sub_sequence_number()).as_bytes());
    }

    pub(crate) fn write(&mut self, record: &Record, data: &[u8], error: Option<&str>, out: &mut Vec<u8>) {
        self.open(record, out);
        out.extend_from_slice(br#","partition_key":"#);
        match record.partition_key() {
            Some(key) => escape_into(key, out),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","arrived_at":"#);
        out.extend_from_slice(self.arrival_of(record));
        if let Ok(text) = simdutf8::basic::from_utf8(data) {
            write_member("data", text, out);
        } else {
            out.extend_from_slice(br#","data_base64":""#);
            base64_simd::STANDARD.encode_append(data, out);
            out.push(b'"');
        }
        if let Some(error) = error {
            write_member("error", error, out);
        }
        out.extend_from_slice(b"}\n");
    }

    fn arrival_of(&mut self, record: &Record) -> &[u8] {
        let (time, text) = &mut self.arrival;
        if *time != record.arrived_at() {
            *time = record.arrived_at();
            text.clear();
            match time.and_then(|time| jiff::Timestamp::try_from(time).ok()) {
                Some(time) => drop(write!(text, "\"{time:.3}\"")),
                None => text.extend_from_slice(b"null"),
            }
        }
        text
    }
}

pub(super) fn write_member(name: &'static str, text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    escape_into(text, out);
}
