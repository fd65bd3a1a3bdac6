//! One shard's log.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::watch;

use super::{
    Exception, Refusal,
    messages::{self, Blob, HashKeyRange, SequenceNumberRange, Start, StartType, required, to_seconds},
};
use crate::model::{HashRange, ShardId};

/// The part of a sequence number that counts within its shard.
pub(super) type Offset = u64;

/// Records lie apart, so that a continuation number fits between any two.
const RECORD_STEP: Offset = 2;

#[derive(Debug)]
pub(super) struct Shard {
    pub(super) id: ShardId,
    pub(super) parents: Vec<ShardId>,
    pub(super) keys: HashRange,
    pub(super) closed_at: Option<i64>,
    /// Ticks with each record, and when the shard closes.
    pub(super) changes: watch::Sender<()>,
    /// Ties its sequence numbers to this shard of this stream.
    prefix: String,
    records: VecDeque<Stored>,
    last_offset: Offset,
}

#[derive(Debug)]
struct Stored {
    offset: Offset,
    arrival: i64,
    key: Option<Box<str>>,
    data: Bytes,
}

/// Some records, and where the next read begins.
pub(super) struct Slice {
    pub(super) records: Vec<messages::Record>,
    pub(super) bytes: usize,
    pub(super) next: Offset,
    pub(super) behind: i64,
    pub(super) is_last: bool,
}

impl Shard {
    pub(super) fn new(stream_created: i64, index: usize, parents: Vec<ShardId>, keys: HashRange) -> Self {
        Self {
            id: format!("shardId-{index:012}").into(),
            parents,
            keys,
            closed_at: None,
            changes: watch::Sender::new(()),
            prefix: format!("49{stream_created:022}{index:012}"),
            records: VecDeque::new(),
            last_offset: 0,
        }
    }

    /// 56 digits, like the service's.
    pub(super) fn sequence_number(&self, offset: Offset) -> String {
        format!("{}{offset:020}", self.prefix)
    }

    pub(super) fn append(&mut self, key: Option<&str>, data: Bytes, now: i64) -> Offset {
        self.last_offset += RECORD_STEP;
        self.records.push_back(Stored {
            offset: self.last_offset,
            arrival: now,
            key: key.map(Into::into),
            data,
        });
        self.changes.send_replace(());
        self.last_offset
    }

    pub(super) fn close(&mut self, now: i64) {
        self.closed_at = Some(now);
        self.changes.send_replace(());
    }

    pub(super) fn trim(&mut self, horizon: i64) {
        while self.records.pop_front_if(|record| record.arrival < horizon).is_some() {}
    }

    /// The lowest offset that a reader who starts there gets.
    pub(super) fn locate(&self, start: &Start, now: i64) -> Result<Offset, Refusal> {
        let invalid = |why: String| Exception::InvalidArgument.because(why);
        match start.r#type {
            StartType::TrimHorizon => Ok(0),
            StartType::Latest => Ok(self.last_offset + 1),
            StartType::AtTimestamp => {
                let time = (required(&start.timestamp, "Timestamp")? * 1e3).round() as i64;
                if time > now {
                    return Err(invalid("The timestamp is in the future".into()));
                }
                let first = self.records.get(self.records.partition_point(|record| record.arrival < time));
                Ok(first.map_or(self.last_offset + 1, |record| record.offset))
            }
            kind @ (StartType::AtSequenceNumber | StartType::AfterSequenceNumber) => {
                let number = required(&start.sequence_number, "SequenceNumber")?;
                let offset =
                    number.strip_prefix(&self.prefix).and_then(|offset| offset.parse::<Offset>().ok());
                match offset {
                    Some(offset) if offset <= self.last_offset + 1 => {
                        Ok(offset + Offset::from(kind == StartType::AfterSequenceNumber))
                    }
                    Some(_) if self.closed_at.is_some() => {
                        Err(invalid(format!("The number has reached the max possible value for {}", self.id)))
                    }
                    _ => Err(invalid(format!("The sequence number {number} did not come from {}", self.id))),
                }
            }
        }
    }

    pub(super) fn has_news(&self, from: Offset) -> bool {
        self.closed_at.is_some() || self.records.back().is_some_and(|last| last.offset >= from)
    }

    pub(super) fn read(&mut self, from: Offset, max_records: usize, max_bytes: usize, now: i64) -> Slice {
        let mut rest =
            self.records.range(self.records.partition_point(|record| record.offset < from)..).peekable();
        let mut slice = Slice { records: Vec::new(), bytes: 0, next: from, behind: 0, is_last: false };
        while let Some(record) = rest.next_if(|record| {
            slice.records.is_empty()
                || (slice.records.len() < max_records && slice.bytes + record.data.len() <= max_bytes)
        }) {
            slice.bytes += record.data.len();
            slice.next = record.offset + 1;
            slice.records.push(messages::Record {
                approximate_arrival_timestamp: to_seconds(record.arrival),
                data: Blob(record.data.clone()),
                partition_key: record.key.clone(),
                sequence_number: self.sequence_number(record.offset),
            });
        }
        slice.behind = rest.peek().map_or(0, |unread| now - unread.arrival).max(0);
        slice.is_last = rest.peek().is_none() && self.closed_at.is_some();
        if slice.records.is_empty() && !slice.is_last {
            // An idle shard's continuation number advances too.
            self.last_offset += RECORD_STEP;
            slice.next = self.last_offset + 1;
        }
        slice
    }

    pub(super) fn hash_key_range(&self) -> HashKeyRange {
        HashKeyRange {
            starting_hash_key: self.keys.start().to_string(),
            ending_hash_key: self.keys.end().to_string(),
        }
    }

    pub(super) fn describe(&self) -> messages::Shard {
        messages::Shard {
            shard_id: self.id.clone(),
            parent_shard_id: self.parents.first().cloned(),
            adjacent_parent_shard_id: self.parents.get(1).cloned(),
            hash_key_range: self.hash_key_range(),
            sequence_number_range: SequenceNumberRange {
                starting_sequence_number: self.sequence_number(0),
                ending_sequence_number: self.closed_at.map(|_| self.sequence_number(self.last_offset + 1)),
            },
        }
    }
}
