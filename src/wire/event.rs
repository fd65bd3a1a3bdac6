//! From an event's JSON to its records.

use std::time::Duration;

use super::{Contents, WireError, json::RawEvent, scan, table::Table};
use crate::model::{HashRange, SequenceNumber, ShardInfo};

/// The rest of an event is much like its start, but growing a buffer again would copy it.
const SPARE_ROOM: f64 = 1.06;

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

/// Decodes an event's records as their pieces arrive, while those are still in the cache.
///
/// It cuts records out of the JSON. What remains is an event too, with at least the last record, and
/// the general parser has the last word on it.
pub(crate) struct EventDecoder {
    remains: Vec<u8>,
    scanning: Scanning,
    table: Table,
    bytes_so_far: usize,
    bytes_to_come: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scanning {
    NotYet,
    /// Where in the remains the records start.
    From(usize),
    /// It met something that it does not know, and leaves the rest to the general parser.
    Over,
}

impl EventDecoder {
    /// The length only guides the sizes of buffers.
    pub(crate) fn new(expected_bytes: usize) -> Self {
        Self {
            remains: Vec::new(),
            scanning: Scanning::NotYet,
            table: Table::default(),
            bytes_so_far: 0,
            bytes_to_come: expected_bytes,
        }
    }

    pub(crate) fn push(&mut self, piece: &[u8]) {
        self.bytes_so_far += piece.len();
        self.bytes_to_come = self.bytes_to_come.saturating_sub(piece.len());
        let Some([ending, whole, beginning]) = scan::split(piece).filter(|_| self.scanning != Scanning::Over)
        else {
            return self.remains.extend_from_slice(piece);
        };
        let is_first = self.scanning == Scanning::NotYet;
        self.remains.extend_from_slice(ending);
        self.scanning = self.take_records(whole).map_or(Scanning::Over, Scanning::From);
        if is_first {
            let (done, left) = (self.bytes_so_far - beginning.len(), self.bytes_to_come + beginning.len());
            self.table.expect_more(left as f64 / done as f64 * SPARE_ROOM);
        }
        // A large record that has been decoded must not take memory twice, which the budget does not cover.
        self.remains.shrink_to(self.remains.len() + beginning.len() + self.bytes_to_come);
        self.remains.extend_from_slice(beginning);
    }

    /// Decodes the records in the remains, and then `more`. If it took all, it says where they started.
    fn take_records(&mut self, mut more: &[u8]) -> Option<usize> {
        let start = match self.scanning {
            Scanning::From(start) => Some(start),
            _ => scan::start_of_records(&self.remains),
        };
        if let Some(start) = start {
            let left = scan::add_records(&self.remains[start..], &mut self.table).len();
            self.remains.drain(start..self.remains.len() - left);
            if left == 0 {
                more = scan::add_records(more, &mut self.table);
            }
        }
        self.remains.extend_from_slice(more);
        start.filter(|start| *start == self.remains.len())
    }

    /// The JSON, less the records that have been decoded.
    pub(super) fn remains(&self) -> &[u8] {
        &self.remains
    }

    pub(crate) fn finish(mut self, options: &DecodeOptions) -> Result<Event, WireError> {
        let raw: RawEvent<'_> = serde_json::from_slice(&self.remains)?;
        raw.records.iter().try_for_each(|record| self.table.add_raw(record))?;
        Ok(Event {
            continuation: parse_continuation(raw.continuation_sequence_number.as_deref())?,
            next_iterator: raw.next_shard_iterator,
            behind: Duration::from_millis(raw.millis_behind_latest.unwrap_or(0).max(0) as u64),
            children: (raw.child_shards.into_iter().flatten().map(Into::into)).collect(),
            ..self.table.into_event(options)?
        })
    }
}

fn parse_continuation(text: Option<&str>) -> Result<Option<SequenceNumber>, WireError> {
    match text {
        // LocalStack sends 0 before the first record, and then refuses it as a position.
        None | Some("" | "0") => Ok(None),
        Some(text) => (text.parse().map(Some)).or(Err(WireError::Malformed("continuation number"))),
    }
}
