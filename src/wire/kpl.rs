//! The Kinesis Producer Library's aggregates: a magic number, a protobuf message, and its MD5.
//!
//! The message is read field by field. Decoded whole, it would take many times its own size.

use super::{
    DecodeOptions, Event,
    digest::{Digest, md5, md5_of_each},
    table::TextWriter,
};
use crate::model::{HashRange, Record, Span};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES: usize = 16;
/// Enough to fill the widest vectors.
const KEYS_AT_ONCE: usize = 48;

/// The tags of an aggregate, and those of a sub-record, which are the same.
const PARTITION_KEY: u32 = 1;
const EXPLICIT_HASH_KEY: u32 = 2;
const PAYLOAD: u32 = 3;

/// Protobuf's wire types, without the groups, which KPL never writes.
const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const LENGTH_DELIMITED: u8 = 2;
const FIXED_32: u8 = 5;

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

/// `None` if the message is malformed.
#[inline(always)]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    // Nearly every field has a key of one byte, and a number or a length of one or two.
    let (key, number, mut after) = match **rest {
        [key @ 8..0x80, low @ ..0x80, ref after @ ..] => (key, usize::from(low), after),
        [key @ 8..0x80, low, high @ ..0x80, ref after @ ..] => {
            (key, usize::from(low & 0x7f) | usize::from(high) << 7, after)
        }
        _ => return any_field(rest),
    };
    let value = match key & 7 {
        VARINT => Value::Number(number as u64),
        LENGTH_DELIMITED => Value::Bytes(after.split_off(..number)?),
        _ => return any_field(rest),
    };
    *rest = after;
    Some((u32::from(key >> 3), value))
}

#[cold]
fn any_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let varint = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
    let key = u32::try_from(varint(rest)?).ok().filter(|key| *key >= 8)?;
    let value = match key as u8 & 7 {
        VARINT => Value::Number(varint(rest)? as u64),
        LENGTH_DELIMITED => {
            let length = varint(rest)?;
            Value::Bytes(rest.split_off(..length)?)
        }
        FIXED_64 => rest.split_off(..8).map(|_| Value::Other)?,
        FIXED_32 => rest.split_off(..4).map(|_| Value::Other)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

struct SubRecord<'a> {
    partition_key: usize,
    explicit_hash_key: Option<usize>,
    data: &'a [u8],
}

/// The next sub-record of an aggregate's message.
#[inline(always)]
fn next_sub_record<'a>(message: &mut &'a [u8]) -> Option<SubRecord<'a>> {
    loop {
        if let (PAYLOAD, Value::Bytes(fields)) = next_field(message)? {
            return sub_record(fields);
        }
    }
}

#[inline(always)]
fn sub_record(mut fields: &[u8]) -> Option<SubRecord<'_>> {
    let (mut partition_key, mut explicit_hash_key, mut data) = (None, None, None);
    while !fields.is_empty() {
        match next_field(&mut fields)? {
            (PARTITION_KEY, Value::Number(index)) => partition_key = usize::try_from(index).ok(),
            (EXPLICIT_HASH_KEY, Value::Number(index)) => {
                explicit_hash_key = Some(usize::try_from(index).ok()?)
            }
            (PAYLOAD, Value::Bytes(bytes)) => data = Some(bytes),
            (PARTITION_KEY | EXPLICIT_HASH_KEY | PAYLOAD, _) => return None,
            _ => {}
        }
    }
    Some(SubRecord { partition_key: partition_key?, explicit_hash_key, data: data? })
}

/// A sound aggregate, which yields the sub-records that are left.
#[derive(Debug)]
pub(super) struct Aggregate {
    /// It has its last sub-record's number, so that a checkpoint inside it does not skip it.
    pub(super) outer: Record,
    pub(super) data_bytes_left: usize,
    keys: Vec<Span>,
    /// Where in the outer record's data the next sub-record is sought.
    offset: usize,
    next_number: u32,
}

pub(super) fn has_magic(data: &[u8]) -> bool {
    data.starts_with(&MAGIC)
}

/// The message, and the digest that it claims.
fn split(data: &[u8]) -> Option<(&[u8], &[u8; DIGEST_BYTES])> {
    data.get(MAGIC.len()..)?.split_last_chunk()
}

/// The digest of each payload that has the magic number.
fn digests(records: &[Record]) -> Vec<Digest> {
    let messages: Vec<&[u8]> = (records.iter().map(|record| &record.data[..]))
        .filter(|data| has_magic(data))
        .map(|data| split(data).map_or(data, |(message, _)| message))
        .collect();
    md5_of_each(&messages)
}

/// For each key, whether it belongs to another shard.
fn keys_outside(keys: &[Span], text: &TextWriter, range: &HashRange) -> Vec<bool> {
    let mut outside = Vec::with_capacity(keys.len());
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let hashes = md5_of_each(&keys.iter().map(|key| text.get(*key)).collect::<Vec<_>>());
        outside.extend(hashes.iter().map(|hash| !range.contains(&u128::from_be_bytes(*hash))));
    }
    outside
}

/// Adds records to the event, some of which may be aggregates.
pub(super) fn add_all(
    records: Vec<Record>,
    options: &DecodeOptions,
    text: &mut TextWriter,
    event: &mut Event,
) {
    let mut digests = digests(&records).into_iter();
    for record in records {
        match has_magic(&record.data) {
            true => add(record, digests.next(), options, text, event),
            false => event.contents.push(record),
        }
    }
}

/// Adds `outer` to the event: as an aggregate, or as a plain record if it is no sound one.
fn add(
    outer: Record,
    digest: Option<Digest>,
    options: &DecodeOptions,
    text: &mut TextWriter,
    event: &mut Event,
) {
    match digest.and_then(|digest| Aggregate::check(&outer, digest, options.hash_range.as_ref(), text)) {
        Some((aggregate, out_of_range)) if options.deaggregate => {
            event.out_of_range += out_of_range;
            event.contents.push_aggregate(aggregate);
        }
        Some((aggregate, _)) => event.contents.push(aggregate.outer),
        None => {
            event.bad_aggregates += 1;
            event.contents.push(outer);
        }
    }
}

impl Aggregate {
    /// Also counts the sub-records whose keys belong to another shard.
    fn check(
        outer: &Record,
        digest: Digest,
        range: Option<&HashRange>,
        text: &mut TextWriter,
    ) -> Option<(Self, u64)> {
        // Only the reference implementation may call an aggregate unsound.
        let (message, _) = split(&outer.data)
            .filter(|(message, claimed)| **claimed == digest || **claimed == md5(message))?;
        let (mut keys, mut explicit_outside) = (Vec::new(), Vec::new());
        let (mut last_key, mut last_explicit) = (0, None);
        let (mut rest, mut count, mut data_bytes_left) = (message, 0u32, 0);
        while !rest.is_empty() {
            match next_field(&mut rest)? {
                (PARTITION_KEY, Value::Bytes(key)) => {
                    keys.push(text.push(str::from_utf8(key).ok()?.as_bytes()))
                }
                (EXPLICIT_HASH_KEY, Value::Bytes(key)) => {
                    let hash = str::from_utf8(key).ok().and_then(|key| key.parse().ok());
                    explicit_outside
                        .push(range.is_some_and(|range| !hash.is_some_and(|hash| range.contains(&hash))));
                }
                (PAYLOAD, Value::Bytes(fields)) => {
                    let sub = sub_record(fields)?;
                    last_key = last_key.max(sub.partition_key);
                    last_explicit = last_explicit.max(sub.explicit_hash_key);
                    data_bytes_left += sub.data.len();
                    count += 1;
                }
                (PARTITION_KEY | EXPLICIT_HASH_KEY | PAYLOAD, _) => return None,
                _ => {}
            }
        }
        if last_key >= keys.len() || last_explicit >= Some(explicit_outside.len()) {
            return None;
        }

        let keys_outside = range.map(|range| keys_outside(&keys, text, range)).unwrap_or_default();
        let (mut rest, mut out_of_range) = (message, 0);
        if keys_outside.contains(&true) || explicit_outside.contains(&true) {
            while let Some(sub) = next_sub_record(&mut rest) {
                let by_key = keys_outside.get(sub.partition_key);
                out_of_range +=
                    u64::from(*sub.explicit_hash_key.map_or(by_key, |at| explicit_outside.get(at))?);
            }
        }
        let outer = Record { sub_sequence_number: count.checked_sub(1)?, ..outer.clone() };
        Some((Self { outer, data_bytes_left, keys, offset: MAGIC.len(), next_number: 0 }, out_of_range))
    }

    pub(super) fn table_bytes(&self) -> usize {
        self.keys.capacity() * size_of::<Span>()
    }

    pub(super) fn records_left(&self) -> usize {
        (self.outer.sub_sequence_number + 1 - self.next_number) as usize
    }

    pub(super) fn skip_through(&mut self, sub_sequence_number: u64) {
        let count = sub_sequence_number.saturating_add(1).saturating_sub(self.next_number.into());
        self.unpack(usize::try_from(count).unwrap_or(usize::MAX), drop);
    }

    /// Gives the next sub-records, `most` at most. Those that an iterator returned would each be moved twice.
    #[inline]
    pub(super) fn unpack(&mut self, most: usize, mut each: impl FnMut(Record)) {
        let whole = &self.outer.data;
        let mut rest = whole.get(self.offset..).unwrap_or_default();
        for _ in 0..most.min(self.records_left()) {
            let Some(sub) = next_sub_record(&mut rest) else { break };
            each(Record {
                data: whole.slice_ref(sub.data),
                text: self.outer.text.clone(),
                partition_key: self.keys.get(sub.partition_key).copied(),
                sub_sequence_number: self.next_number,
                ..self.outer
            });
            self.next_number += 1;
            self.data_bytes_left -= sub.data.len();
        }
        self.offset = whole.len() - rest.len();
    }
}
