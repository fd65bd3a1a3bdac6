//! An event's records, as they are decoded into three buffers, however many there are.

use bytes::Bytes;

use super::{DecodeOptions, Event, WireError, json::RawRecord, kpl, payload};
use crate::model::{Record, SequenceNumber, SharedText, Span};

/// The last millisecond of the year 9998: later times cannot be printed.
const MAX_ARRIVAL_MILLIS: f64 = 253_370_764_799_999.0;

#[derive(Default)]
pub(super) struct Table {
    payloads: Vec<u8>,
    text: TextWriter,
    rows: Vec<Row>,
    has_aggregates: bool,
}

/// A record that cannot yet point into the buffers, which may still move.
struct Row {
    data_bytes: usize,
    sequence_number: Span,
    partition_key: Option<Span>,
    arrival_millis: Option<u64>,
}

impl Table {
    pub(super) fn add_raw(&mut self, raw: &RawRecord<'_>) -> Result<(), WireError> {
        if !SequenceNumber::is_valid(&raw.sequence_number.0) {
            return Err(WireError::Malformed("sequence number"));
        }
        let key = raw.partition_key.as_ref().map(|key| &*key.0);
        self.add(&raw.sequence_number.0, &raw.data.0, key, raw.approximate_arrival_timestamp)
    }

    /// The sequence number must be valid. An error leaves the table as it was.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        sequence_number: &[u8],
        base64: &[u8],
        partition_key: Option<&[u8]>,
        arrival_seconds: Option<f64>,
    ) -> Result<(), WireError> {
        let start = self.payloads.len();
        payload::decode(base64, &mut self.payloads).ok_or(WireError::Malformed("base64 data"))?;
        self.has_aggregates |= kpl::has_magic(&self.payloads[start..]);
        self.rows.push(Row {
            data_bytes: self.payloads.len() - start,
            sequence_number: self.text.push(sequence_number),
            partition_key: partition_key.map(|key| self.text.push(key)),
            arrival_millis: arrival_seconds
                .map(|seconds| (seconds * 1e3 + 0.5).min(MAX_ARRIVAL_MILLIS) as u64),
        });
        Ok(())
    }

    /// Makes room for `times` as much as it holds.
    pub(super) fn expect_more(&mut self, times: f64) {
        fn grow<T>(buffer: &mut Vec<T>, times: f64) {
            buffer.reserve_exact((buffer.len() as f64 * times) as usize);
        }
        grow(&mut self.payloads, times);
        grow(&mut self.text.0, times);
        grow(&mut self.rows, times);
    }

    /// An event that has nothing but these records.
    pub(super) fn into_event(self, options: &DecodeOptions) -> Result<Event, WireError> {
        let Self { mut payloads, mut text, rows, has_aggregates } = self;
        let payload_bytes = trim(&mut payloads);
        let (mut payloads, shared_text) = (Bytes::from(payloads), SharedText::default());
        let record = |row: Row| Record {
            data: payloads.split_to(row.data_bytes),
            text: shared_text.clone(),
            sequence_number: row.sequence_number,
            partition_key: row.partition_key,
            sub_sequence_number: 0,
            arrival: row.arrival_millis.map(crate::model::Arrival::at),
            error: Span::default(),
        };
        let records: Vec<Record> = rows.into_iter().map(record).collect();
        let mut event = Event::default();
        match has_aggregates {
            true => kpl::add_all(records, options, &mut text, &mut event),
            false => event.contents = records.into(),
        }
        event.memory = payload_bytes + trim(&mut text.0) + event.contents.settle();
        let text = String::from_utf8(text.0).map_err(|_| WireError::Malformed("partition key"))?;
        shared_text.get_or_init(|| text);
        Ok(event)
    }
}

/// Returns its memory. A little spare room stays, so that the allocator can use the block again for
/// the next event.
fn trim(buffer: &mut Vec<u8>) -> usize {
    if buffer.capacity() > buffer.len() + buffer.len() / 8 {
        buffer.shrink_to_fit();
    }
    buffer.capacity()
}

/// Builds [`SharedText`]. Its text is checked for UTF-8 once, at the end.
#[derive(Default)]
pub(super) struct TextWriter(Vec<u8>);

impl TextWriter {
    pub(super) fn get(&self, span: Span) -> &[u8] {
        self.0.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    #[inline]
    pub(super) fn push(&mut self, label: &[u8]) -> Span {
        // No overflow: each piece is copied out of one frame, at most once.
        let start = self.0.len() as u32;
        self.0.extend_from_slice(label);
        Span { start, end: self.0.len() as u32 }
    }
}
