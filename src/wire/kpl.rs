//! The Kinesis Producer Library's aggregates: a magic number, a protobuf message, and its MD5.
//!
//! The message is read field by field. Decoded whole, it would take many times its own size.

use md5::{Digest, Md5};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::event::{DecodeOptions, Event, TextWriter};
use crate::model::{Record, Span};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES: usize = 16;

/// The tags of an aggregate, and those of a sub-record, which are the same.
const PARTITION_KEY: u32 = 1;
const EXPLICIT_HASH_KEY: u32 = 2;
const PAYLOAD: u32 = 3;

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

/// `None` if the message is malformed.
#[inline]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Number(decode_varint(rest).ok()?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        _ => skip_field(wire_type, tag, rest, DecodeContext::default()).ok().map(|()| Value::Other)?,
    };
    Some((tag, value))
}

struct SubRecord<'a> {
    partition_key: usize,
    explicit_hash_key: Option<usize>,
    data: &'a [u8],
}

/// The next sub-record of an aggregate's message.
#[inline]
fn next_sub_record<'a>(message: &mut &'a [u8]) -> Option<SubRecord<'a>> {
    let mut fields = loop {
        if let (PAYLOAD, Value::Bytes(fields)) = next_field(message)? {
            break fields;
        }
    };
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

/// Adds `outer` to the event: as an aggregate, or as a plain record if it is no sound one.
pub(super) fn add(outer: Record, options: &DecodeOptions, text: &mut TextWriter, event: &mut Event) {
    match Aggregate::check(&outer, options, text) {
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
    fn check(outer: &Record, options: &DecodeOptions, text: &mut TextWriter) -> Option<(Self, u64)> {
        let (message, digest) = outer.data.get(MAGIC.len()..)?.split_last_chunk::<DIGEST_BYTES>()?;
        if Md5::digest(message).as_slice() != digest {
            return None;
        }
        let is_outside = |hash: Option<u128>| {
            (options.hash_range.as_ref()).is_some_and(|range| !hash.is_some_and(|hash| range.contains(&hash)))
        };
        let (mut keys, mut keys_outside, mut explicit_outside) = (Vec::new(), Vec::new(), Vec::new());
        let (mut rest, mut count) = (message, 0u32);
        while !rest.is_empty() {
            match next_field(&mut rest)? {
                (PARTITION_KEY, Value::Bytes(key)) => {
                    keys.push(text.push(str::from_utf8(key).ok()?.as_bytes()));
                    keys_outside.push(is_outside(Some(u128::from_be_bytes(Md5::digest(key).into()))));
                }
                (EXPLICIT_HASH_KEY, Value::Bytes(key)) => {
                    explicit_outside
                        .push(is_outside(str::from_utf8(key).ok().and_then(|key| key.parse().ok())));
                }
                (PAYLOAD, Value::Bytes(_)) => count += 1,
                (PARTITION_KEY | EXPLICIT_HASH_KEY | PAYLOAD, _) => return None,
                _ => {}
            }
        }

        let (mut rest, mut out_of_range, mut data_bytes_left) = (message, 0, 0);
        for _ in 0..count {
            let sub = next_sub_record(&mut rest)?;
            let by_key = keys_outside.get(sub.partition_key)?;
            out_of_range +=
                u64::from(*sub.explicit_hash_key.map_or(Some(by_key), |at| explicit_outside.get(at))?);
            data_bytes_left += sub.data.len();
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
        while u64::from(self.next_number) <= sub_sequence_number && self.next().is_some() {}
    }
}

impl Iterator for Aggregate {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let whole = &self.outer.data;
        let mut rest = whole.get(self.offset..).filter(|_| self.records_left() > 0)?;
        let sub = next_sub_record(&mut rest)?;
        let record = Record {
            data: whole.slice_ref(sub.data),
            text: self.outer.text.clone(),
            partition_key: self.keys.get(sub.partition_key).copied(),
            sub_sequence_number: self.next_number,
            ..self.outer
        };
        self.offset = whole.len() - rest.len();
        self.next_number += 1;
        self.data_bytes_left -= record.data.len();
        Some(record)
    }
}
