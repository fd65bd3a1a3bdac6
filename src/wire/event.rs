//! From an event's JSON to its records.

use std::time::Duration;

use bytes::Bytes;

use super::{Contents, WireError, json::RawRecord, kpl, scan::scan};
use crate::model::{HashRange, Record, SequenceNumber, ShardInfo, SharedText, Span};

/// The last millisecond of the year 9998: later times cannot be printed.
const MAX_ARRIVAL_MILLIS: f64 = 253_370_764_799_999.0;

#[derive(Clone, Debug)]
pub(crate) struct DecodeOptions {
    pub(crate) deaggregate: bool,
    pub(crate) hash_range: Option<HashRange>,
}

#[derive(Debug, Default)]
pub(crate) struct Event {
    pub(crate) contents: Contents,
    /// The heap that `contents` keep alive.
    pub(crate) memory: usize,
    pub(crate) continuation: Option<SequenceNumber>,
    pub(crate) next_iterator: Option<String>,
    pub(crate) behind: Duration,
    pub(crate) children: Vec<ShardInfo>,
    pub(crate) bad_aggregates: u64,
    pub(crate) out_of_range: u64,
}

/// Decodes an event into three buffers (payloads, text, records), however many records it has.
pub(crate) fn decode_event(json: &[u8], options: &DecodeOptions) -> Result<Event, WireError> {
    let raw = scan(json).map_or_else(|| serde_json::from_slice(json), Ok)?;
    let (mut payloads, lengths) = decode_payloads(&raw.records)?;
    let payload_bytes = payloads.len();
    let mut digests = kpl::digests(&payloads, &lengths).into_iter();

    let text_bytes = raw.records.iter().map(RawRecord::text_bytes).sum();
    let mut text = TextWriter(Vec::with_capacity(text_bytes));
    let shared_text = SharedText::default();
    let mut event = Event {
        contents: Vec::with_capacity(raw.records.len()).into(),
        continuation: parse_continuation(raw.continuation_sequence_number.as_deref())?,
        next_iterator: raw.next_shard_iterator,
        behind: Duration::from_millis(raw.millis_behind_latest.unwrap_or(0).max(0) as u64),
        children: (raw.child_shards.into_iter().flatten().map(Into::into)).collect(),
        ..Event::default()
    };
    for (raw, length) in raw.records.iter().zip(lengths) {
        if !SequenceNumber::is_valid(&raw.sequence_number.0) {
            return Err(WireError::Malformed("sequence number"));
        }
        let record = Record {
            data: payloads.split_to(length),
            text: shared_text.clone(),
            sequence_number: text.push(&raw.sequence_number.0),
            partition_key: raw.partition_key.as_ref().map(|key| text.push(&key.0)),
            sub_sequence_number: 0,
            arrival_millis: (raw.approximate_arrival_timestamp)
                .map(|seconds| (seconds * 1e3 + 0.5).min(MAX_ARRIVAL_MILLIS) as u64),
        };
        if kpl::has_magic(&record.data) {
            kpl::add(record, digests.next(), options, &mut text, &mut event);
        } else {
            event.contents.push(record);
        }
    }
    let text = String::from_utf8(text.0).map_err(|_| WireError::Malformed("partition key"))?;
    event.memory = payload_bytes + text.capacity() + event.contents.settle();
    shared_text.get_or_init(|| text);
    Ok(event)
}

fn decode_payloads(records: &[RawRecord<'_>]) -> Result<(Bytes, Vec<usize>), WireError> {
    let encoded: usize = records.iter().map(|record| record.data.0.len()).sum();
    let mut payloads = Vec::with_capacity(encoded / 4 * 3);
    let mut lengths = Vec::with_capacity(records.len());
    for record in records {
        let start = payloads.len();
        (base64_simd::STANDARD.decode_append(&record.data.0, &mut payloads))
            .or(Err(WireError::Malformed("base64 data")))?;
        lengths.push(payloads.len() - start);
    }
    Ok((payloads.into(), lengths))
}

fn parse_continuation(text: Option<&str>) -> Result<Option<SequenceNumber>, WireError> {
    match text {
        // LocalStack sends 0 before the first record, and then refuses it as a position.
        None | Some("" | "0") => Ok(None),
        Some(text) => (text.parse().map(Some)).or(Err(WireError::Malformed("continuation number"))),
    }
}

/// Builds [`SharedText`]. Its text is checked for UTF-8 once, at the end.
pub(super) struct TextWriter(Vec<u8>);

impl TextWriter {
    pub(super) fn get(&self, span: Span) -> &[u8] {
        self.0.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    pub(super) fn push(&mut self, label: &[u8]) -> Span {
        // No overflow: each piece is copied out of one frame, at most once.
        let start = self.0.len() as u32;
        self.0.extend_from_slice(label);
        Span { start, end: self.0.len() as u32 }
    }
}
