//! The JSON of a subscription event or a GetRecords reply, which differ by a field or two.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny, MapAccess, Visitor},
};

use crate::model::{ShardId, ShardInfo};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RawEvent<'a> {
    #[serde(borrow)]
    pub(super) records: Vec<RawRecord<'a>>,
    pub(super) continuation_sequence_number: Option<String>,
    pub(super) next_shard_iterator: Option<String>,
    pub(super) millis_behind_latest: Option<i64>,
    pub(super) child_shards: Option<Vec<RawChild>>,
}

pub(super) struct RawRecord<'a> {
    pub(super) sequence_number: RawString<'a>,
    pub(super) data: RawString<'a>,
    pub(super) partition_key: Option<RawString<'a>>,
    pub(super) approximate_arrival_timestamp: Option<f64>,
}

/// By hand, because the derived code checks each member's name for UTF-8, which is slow.
impl<'de: 'a, 'a> Deserialize<'de> for RawRecord<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = RawRecord<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a record")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let (mut sequence_number, mut data, mut partition_key, mut arrival) =
                    (None, None, None, None);
                while let Some(RawString(name)) = map.next_key()? {
                    match &*name {
                        b"SequenceNumber" => sequence_number = Some(map.next_value()?),
                        b"Data" => data = Some(map.next_value()?),
                        b"PartitionKey" => partition_key = map.next_value()?,
                        b"ApproximateArrivalTimestamp" => arrival = map.next_value()?,
                        _ => _ = map.next_value::<IgnoredAny>()?,
                    }
                }
                Ok(RawRecord {
                    sequence_number: sequence_number
                        .ok_or_else(|| A::Error::missing_field("SequenceNumber"))?,
                    data: data.ok_or_else(|| A::Error::missing_field("Data"))?,
                    partition_key,
                    approximate_arrival_timestamp: arrival,
                })
            }
        }

        deserializer.deserialize_map(Members)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RawChild {
    shard_id: ShardId,
    parent_shards: Vec<ShardId>,
    hash_key_range: Option<RawRange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawRange {
    starting_hash_key: String,
    ending_hash_key: String,
}

impl From<RawChild> for ShardInfo {
    fn from(child: RawChild) -> Self {
        Self {
            id: child.shard_id,
            parents: child.parent_shards,
            hash_range: (child.hash_key_range)
                .and_then(|range| Self::parse_range(&range.starting_hash_key, &range.ending_hash_key)),
            closed: false,
        }
    }
}

/// A JSON string as bytes, which serde_json finds with `memchr` and does not check for UTF-8.
/// It is borrowed unless it holds an escape.
pub(super) struct RawString<'a>(pub(super) Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for RawString<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AsBytes;

        impl<'de> Visitor<'de> for AsBytes {
            type Value = Cow<'de, [u8]>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(bytes.to_vec().into())
            }
        }

        deserializer.deserialize_bytes(AsBytes).map(Self)
    }
}
