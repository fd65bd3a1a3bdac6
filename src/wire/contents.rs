//! An event's records. Aggregates stay packed until their turn, because a megabyte of tiny
//! sub-records unpacks to ten times that.

use std::collections::VecDeque;

use super::kpl::Aggregate;
use crate::model::{Position, Record};

#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// The records before the first aggregate, which is usually all of them.
    plain: Vec<Record>,
    packed: VecDeque<Item>,
}

#[derive(Debug)]
enum Item {
    Record(Record),
    Aggregate(Aggregate),
}

impl Item {
    /// An aggregate stands at the position of its last record.
    fn record(&self) -> &Record {
        match self {
            Self::Record(record) => record,
            Self::Aggregate(aggregate) => &aggregate.outer,
        }
    }
}

impl From<Vec<Record>> for Contents {
    fn from(plain: Vec<Record>) -> Self {
        Self { plain, packed: VecDeque::new() }
    }
}

impl Contents {
    pub(super) fn push(&mut self, record: Record) {
        match self.packed.is_empty() {
            true => self.plain.push(record),
            false => self.packed.push_back(Item::Record(record)),
        }
    }

    pub(super) fn push_aggregate(&mut self, aggregate: Aggregate) {
        self.packed.push_back(Item::Aggregate(aggregate));
    }

    /// Gives up spare room, and returns the memory that it takes besides the data and the text.
    pub(super) fn settle(&mut self) -> usize {
        self.plain.shrink_to_fit();
        self.packed.shrink_to_fit();
        let tables: usize = self.aggregates().map(Aggregate::table_bytes).sum();
        size_of_val(self.plain.as_slice()) + self.packed.len() * size_of::<Item>() + tables
    }

    fn aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        self.packed.iter().filter_map(|item| match item {
            Item::Aggregate(aggregate) => Some(aggregate),
            Item::Record(_) => None,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.packed.is_empty()
    }

    /// Whether the next [`take`](Self::take) has to make new records.
    pub(crate) fn next_is_packed(&self) -> bool {
        self.plain.is_empty() && !self.packed.is_empty()
    }

    /// How many records are still to be unpacked.
    pub(crate) fn packed_records(&self) -> usize {
        self.packed.len() + self.aggregates().map(|aggregate| aggregate.records_left() - 1).sum::<usize>()
    }

    /// As Kinesis counts them, where an aggregate is one.
    pub(crate) fn outer_records(&self) -> usize {
        self.plain.len() + self.packed.len()
    }

    /// The number of records, and the bytes of their data.
    pub(crate) fn totals(&self) -> (usize, usize) {
        let packed = self.packed.iter().map(|item| match item {
            Item::Record(record) => record.data().len(),
            Item::Aggregate(aggregate) => aggregate.data_bytes_left,
        });
        let bytes = self.plain.iter().map(|record| record.data().len()).chain(packed).sum();
        (self.plain.len() + self.packed_records(), bytes)
    }

    /// Good for its position and its time, as is [`last`](Self::last). It may be a whole aggregate.
    pub(crate) fn first(&self) -> Option<&Record> {
        self.plain.first().or_else(|| self.packed.front().map(Item::record))
    }

    pub(crate) fn last(&self) -> Option<&Record> {
        self.packed.back().map(Item::record).or(self.plain.last())
    }

    /// Drops the records up to and including `position`.
    pub(crate) fn skip_through(&mut self, position: &Position) {
        let seen = self.plain.iter().take_while(|record| !record.is_after(position)).count();
        self.plain.drain(..seen);
        if !self.plain.is_empty() {
            return;
        }
        while self.packed.pop_front_if(|item| !item.record().is_after(position)).is_some() {}
        if let Some(Item::Aggregate(aggregate)) = self.packed.front_mut()
            && aggregate.outer.sequence_number() == position.sequence_number().as_str()
        {
            aggregate.skip_through(position.sub_sequence_number());
        }
    }

    /// Drops the first record that `is_beyond`, and all after it. Says whether there was one.
    pub(crate) fn cut_before(&mut self, is_beyond: impl Fn(&Record) -> bool) -> bool {
        if let Some(first) = self.plain.iter().position(&is_beyond) {
            self.plain.truncate(first);
            self.packed.clear();
            return true;
        }
        let first = self.packed.iter().position(|item| is_beyond(item.record()));
        first.map(|first| self.packed.truncate(first)).is_some()
    }

    /// The next records: all the plain ones at the front, or else at most `most` that it unpacks.
    pub(crate) fn take(&mut self, most: usize) -> Vec<Record> {
        if !self.next_is_packed() {
            return std::mem::take(&mut self.plain);
        }
        let mut records = Vec::with_capacity(most.min(self.packed_records()));
        while records.len() < most
            && let Some(item) = self.packed.pop_front()
        {
            match item {
                Item::Record(record) => records.push(record),
                Item::Aggregate(mut aggregate) => {
                    aggregate.unpack(most - records.len(), |record| records.push(record));
                    if aggregate.records_left() > 0 {
                        self.packed.push_front(Item::Aggregate(aggregate));
                    }
                }
            }
        }
        records
    }
}
