//! The Kinesis Producer Library's aggregates: a magic number, a protobuf message, and its MD5.

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

use super::event::{DecodeOptions, Event, LabelWriter};
use crate::model::Record;

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES: usize = 16;

#[derive(Message)]
struct Aggregate {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    partition_keys: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    explicit_hash_keys: Vec<Bytes>,
    #[prost(message, repeated, tag = 3)]
    records: Vec<SubRecord>,
}

#[derive(Message)]
struct SubRecord {
    #[prost(uint64, optional, tag = 1)]
    partition_key: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    explicit_hash_key: Option<u64>,
    #[prost(bytes = "bytes", optional, tag = 3)]
    data: Option<Bytes>,
}

pub(super) fn has_magic(data: &[u8]) -> bool {
    data.starts_with(&MAGIC)
}

/// Appends the sub-records of `outer`, or `outer` itself if it is no sound aggregate.
pub(super) fn unpack(
    mut outer: Record,
    options: &DecodeOptions,
    labels: &mut LabelWriter,
    event: &mut Event,
) {
    let Some(aggregate) = Aggregate::parse(&outer.data) else {
        event.bad_aggregates += 1;
        event.records.push(outer);
        return;
    };
    if !options.deaggregate {
        // It takes its last sub-record's place, so that a checkpoint inside it does not skip it.
        outer.sub_sequence_number = aggregate.records.len() as u32 - 1;
        event.records.push(outer);
        return;
    }

    let outside = |hash: Option<u128>| {
        (options.hash_range.as_ref()).is_some_and(|range| !hash.is_some_and(|h| range.contains(&h)))
    };
    let keys: Vec<_> = (aggregate.partition_keys.iter())
        .map(|key| {
            let hash = u128::from_be_bytes(Md5::digest(key).into());
            (labels.push(key), outside(Some(hash)))
        })
        .collect();
    let explicit_outside: Vec<_> = (aggregate.explicit_hash_keys.iter())
        .map(|key| outside(str::from_utf8(key).ok().and_then(|key| key.parse().ok())))
        .collect();

    event.records.reserve(aggregate.records.len());
    for (index, sub) in (0..).zip(aggregate.records) {
        let key = lookup(&keys, sub.partition_key);
        let is_outside = lookup(&explicit_outside, sub.explicit_hash_key).or(key.map(|key| key.1));
        event.out_of_range += u64::from(is_outside == Some(true));
        event.records.push(Record {
            data: sub.data.unwrap_or_default(),
            labels: outer.labels.clone(),
            sequence_number: outer.sequence_number,
            partition_key: key.map(|key| key.0),
            sub_sequence_number: index,
            arrival_millis: outer.arrival_millis,
        });
    }
}

fn lookup<T: Copy>(table: &[T], index: Option<u64>) -> Option<T> {
    table.get(usize::try_from(index?).ok()?).copied()
}

impl Aggregate {
    /// Decoding from `Bytes` makes every field a slice of `data`.
    fn parse(data: &Bytes) -> Option<Self> {
        let (message, digest) = data.get(MAGIC.len()..)?.split_last_chunk::<DIGEST_BYTES>()?;
        if Md5::digest(message).as_slice() != digest {
            return None;
        }
        Self::decode(data.slice_ref(message)).ok().filter(Self::is_sound)
    }

    fn is_sound(&self) -> bool {
        let within = |index: u64, table: &[Bytes]| index < table.len() as u64;
        !self.records.is_empty()
            && self.partition_keys.iter().all(|key| str::from_utf8(key).is_ok())
            && self.records.iter().all(|sub| {
                sub.data.is_some()
                    && sub.partition_key.is_some_and(|i| within(i, &self.partition_keys))
                    && sub.explicit_hash_key.is_none_or(|i| within(i, &self.explicit_hash_keys))
            })
    }
}
