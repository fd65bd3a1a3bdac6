//! The outputs of some records, in order.

use std::{collections::HashMap, ops::Range};

use super::{Encoded, Text, TextBuilder};
use crate::codec::{FormatError, decode::DecodeError};

/// For one record, in one chunk, and in the objects that are open at once.
pub(crate) const MOST_GROUPS: usize = 1000;
const MOST_REFUSALS: usize = 1000;
const REFUSAL_OVERHEAD: usize = 512;
/// For one record.
const MOST_ITEMS: usize = 1_000_000;
const MOST_BYTES: usize = 2 << 30;
/// A group's place in maps, and the object that it becomes.
const GROUP_OVERHEAD: usize = 512;

/// What some items share.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Group {
    /// Their partition's folders, or the name that the source has for their table.
    pub(crate) place: String,
    /// For rows, one for each column of the table. A deletion has none.
    pub(crate) fills: Vec<Fill>,
    /// For rows, whether they are in COPY's binary format.
    pub(crate) is_binary: bool,
}

/// Where a column of a row gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Fill {
    Given,
    Default,
    /// From the row that its key has now.
    Kept,
}

/// One output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    /// In the chunk's text.
    end: u32,
    /// The index of its record.
    pub(crate) record: u32,
    group: u32,
    pub(crate) key: u32,
}

#[derive(Debug)]
pub(crate) struct Chunk {
    text: Text,
    pub(crate) items: Vec<Item>,
    groups: Vec<Group>,
    /// How many records it stands for. A record may have no item, or many.
    pub(crate) records: usize,
    pub(crate) extra_fields: usize,
    /// Those of its records that it has passed over, by their indices.
    pub(crate) refusals: Vec<(usize, DecodeError)>,
    /// Those that gave no item, and no error.
    pub(crate) empty_records: usize,
    /// Why the record after those has no place in it.
    pub(crate) obstacle: Option<DecodeError>,
}

impl Chunk {
    pub(crate) fn memory(&self) -> usize {
        let groups = self
            .groups
            .iter()
            .skip(1)
            .map(|group| 3 * (group.place.len() + group.fills.len()) + GROUP_OVERHEAD);
        self.text.memory()
            + size_of_val(&self.items[..])
            + groups.sum::<usize>()
            + self.refusals.len() * REFUSAL_OVERHEAD
    }

    /// Where the item begins in the text. The index may be one past the last.
    pub(crate) fn offset(&self, item: usize) -> usize {
        item.checked_sub(1).map_or(0, |previous| self.items[previous].end as usize)
    }

    /// The first item that ends beyond an offset.
    pub(crate) fn item_at(&self, offset: usize) -> usize {
        self.items.partition_point(|item| item.end as usize <= offset)
    }

    /// The first item of this record or a later one.
    pub(crate) fn first_item_from(&self, record: usize) -> usize {
        self.items.partition_point(|item| (item.record as usize) < record)
    }

    pub(crate) fn text(&self, items: Range<usize>) -> Text {
        self.text.slice(self.offset(items.start)..self.offset(items.end))
    }

    pub(crate) fn group_of(&self, item: usize) -> &Group {
        &self.groups[self.items[item].group as usize]
    }

    /// Each run of neighbours in one group.
    pub(crate) fn runs(&self, items: Range<usize>) -> impl Iterator<Item = (&Group, Text)> + Send {
        let mut end = items.start;
        self.items[items].chunk_by(|one, other| one.group == other.group).map(move |run| {
            end += run.len();
            (&self.groups[run[0].group as usize], self.text(end - run.len()..end))
        })
    }
}

pub(crate) struct ChunkBuilder {
    pub(crate) text: TextBuilder,
    items: Vec<Item>,
    groups: HashMap<Group, u32>,
    /// Comparing with it spares most items the hashing.
    last_group: (Group, u32),
    records: usize,
    extra_fields: usize,
    /// `None` if the first error ends it.
    refusals: Option<Vec<(usize, DecodeError)>>,
    empty_records: usize,
    full_at: usize,
    before_record: Mark,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    bytes: usize,
    memory: usize,
    items: usize,
    groups: usize,
    extra_fields: usize,
}

impl ChunkBuilder {
    /// It ends with the record that takes it to `full_at` bytes.
    pub(crate) fn new(full_at: usize, expected_bytes: usize) -> Self {
        let (text, before_record) = (TextBuilder::with_capacity(expected_bytes), Mark::default());
        Self {
            text,
            items: Vec::new(),
            groups: HashMap::new(),
            last_group: Default::default(),
            records: 0,
            extra_fields: 0,
            refusals: None,
            empty_records: 0,
            full_at,
            before_record,
        }
    }

    pub(crate) fn passing_over_refusals(self, passes: bool) -> Self {
        Self { refusals: passes.then(Vec::new), ..self }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.text.len() + size_of_val(&self.items[..]) >= self.full_at || self.groups.len() >= MOST_GROUPS
    }

    /// With the size of its data, outputs that outgrow that are packed.
    #[inline]
    pub(crate) fn begin_record(&mut self, data_bytes: Option<usize>) {
        let (bytes, memory) = (self.text.len(), self.text.memory());
        self.before_record = Mark {
            bytes,
            memory,
            items: self.items.len(),
            groups: self.groups.len(),
            extra_fields: self.extra_fields,
        };
        data_bytes.inspect(|bytes| self.text.begin_record(*bytes));
    }

    pub(crate) fn end_record(&mut self) {
        self.records += 1;
        self.empty_records += usize::from(self.items.len() == self.before_record.items);
    }

    /// One item is bounded by its record. The record's items together may take `most_memory`.
    #[inline]
    pub(crate) fn end_item(&mut self, item: Encoded<'_>, most_memory: usize) -> Result<(), FormatError> {
        let (before, next) = (self.before_record, self.groups.len() as u32 + 1);
        if let Some(group) = item.group.filter(|group| **group != self.last_group.0) {
            let number = self
                .groups
                .get(group)
                .copied()
                .unwrap_or_else(|| *self.groups.entry(group.clone()).or_insert(next));
            self.last_group = (group.clone(), number);
        }
        let (group, key) = (item.group.map_or(0, |_| self.last_group.1), item.key);
        self.items.push(Item { end: self.text.len() as u32, record: self.records as u32, group, key });
        self.extra_fields += item.extra_fields;
        if self.items.len() == before.items + 1 && self.text.len() <= MOST_BYTES {
            return Ok(());
        }
        self.check_growth(most_memory)
    }

    fn check_growth(&mut self, most_memory: usize) -> Result<(), FormatError> {
        let before = self.before_record;
        self.text.pack_if_due();
        if self.items.len() - before.items > MOST_ITEMS {
            return Err(FormatError(format!("it gives more than {MOST_ITEMS} lines")));
        }
        if self.groups.len() - before.groups > MOST_GROUPS {
            return Err(FormatError(format!("its lines fall into more than {MOST_GROUPS} partitions")));
        }
        if self.text.memory().saturating_sub(before.memory) > most_memory || self.text.len() > MOST_BYTES {
            return Err(FormatError(format!("its lines take more than --max-unpacked, {most_memory} bytes")));
        }
        Ok(())
    }

    /// Takes back what the last record gave, and returns its error unless the chunk can go on. A misfit ends it
    /// unless it is just like the first record, about which the destination has been asked. So does one that follows
    /// an item, so that misfits in a row are counted from what was really written.
    pub(crate) fn refuse_record(&mut self, error: DecodeError) -> Result<(), DecodeError> {
        let before = self.before_record;
        self.text.truncate(before.bytes);
        self.items.truncate(before.items);
        self.groups.retain(|_, number| *number as usize <= before.groups);
        (self.last_group, self.extra_fields) = (Default::default(), before.extra_fields);
        let first = self.refusals.iter().flatten().next();
        let is_judged = || {
            self.items.is_empty()
                && first.map_or(self.records == 0, |(_, first)| first.to_string() == error.to_string())
        };
        let can_pass = error.missing_schema().is_none() && (!error.is_misfit() || is_judged());
        let Some(refusals) =
            self.refusals.as_mut().filter(|refusals| can_pass && refusals.len() < MOST_REFUSALS)
        else {
            return Err(error);
        };
        refusals.push((self.records, error));
        self.records += 1;
        Ok(())
    }

    pub(crate) fn finish_before(self, obstacle: DecodeError) -> Chunk {
        Chunk { obstacle: Some(obstacle), ..self.finish() }
    }

    pub(crate) fn finish(mut self) -> Chunk {
        let mut groups = vec![Group::default(); self.groups.len() + 1];
        self.groups.into_iter().for_each(|(group, number)| groups[number as usize] = group);
        self.items.shrink_to_fit();
        Chunk {
            text: self.text.finish(),
            items: self.items,
            groups,
            records: self.records,
            extra_fields: self.extra_fields,
            refusals: self.refusals.unwrap_or_default(),
            empty_records: self.empty_records,
            obstacle: None,
        }
    }
}
