use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{Checkpoint, Position, Progress, SequenceNumber};

/// The sequence numbers and partition keys of one event, in one string that its records share.
pub(crate) type Labels = Arc<OnceLock<String>>;

/// A piece of [`Labels`].
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

/// One record, or one sub-record of a KPL aggregate.
///
/// A clone is cheap, but it keeps the buffers of the record's whole event alive, outside the
/// memory budget. Copy what you keep for long.
#[derive(Clone)]
pub struct Record {
    pub(crate) data: Bytes,
    pub(crate) labels: Labels,
    pub(crate) sequence_number: Span,
    pub(crate) partition_key: Option<Span>,
    pub(crate) sub_sequence_number: u32,
    pub(crate) arrival_millis: Option<u64>,
}

impl Record {
    /// The payload.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The sequence number, in decimal. The sub-records of an aggregate share one.
    pub fn sequence_number(&self) -> &str {
        self.label(self.sequence_number)
    }

    /// The index within a KPL aggregate; 0 for a plain record.
    pub fn sub_sequence_number(&self) -> u64 {
        self.sub_sequence_number.into()
    }

    /// The partition key. Streams that place records by themselves may have none.
    pub fn partition_key(&self) -> Option<&str> {
        self.partition_key.map(|span| self.label(span))
    }

    /// When Kinesis accepted the record, to the millisecond.
    pub fn arrived_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.arrival_millis?))
    }

    pub(crate) fn is_after(&self, position: &Position) -> bool {
        SequenceNumber::compare(self.sequence_number(), position.sequence_number().as_str())
            .then(self.sub_sequence_number().cmp(&position.sub_sequence_number()))
            .is_gt()
    }

    /// The progress that processing this record makes.
    pub(crate) fn progress(&self) -> Progress {
        let number = SequenceNumber::from_valid(self.sequence_number());
        Progress {
            checkpoint: Checkpoint::After(Position::new(number, self.sub_sequence_number())),
            time: self.arrived_at(),
        }
    }

    fn label(&self, span: Span) -> &str {
        self.labels
            .get()
            .and_then(|text| text.get(span.start as usize..span.end as usize))
            .unwrap_or_default()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The payload is left out so that it cannot end up in a log.
        f.debug_struct("Record")
            .field("sequence_number", &self.sequence_number())
            .field("sub_sequence_number", &self.sub_sequence_number)
            .field("partition_key", &self.partition_key())
            .field("bytes", &self.data.len())
            .finish_non_exhaustive()
    }
}
