use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name! {
    /// The name of a Kinesis stream, never its ARN.
    StreamName
}
name! {
    /// A shard's id within its stream, such as `shardId-000000000001`.
    ShardId
}
name! {
    /// The name under which one consumer of a fleet holds its leases.
    WorkerId
}

impl StreamName {
    pub(crate) fn shared(&self) -> Arc<str> {
        self.0.clone()
    }
}

impl ShardId {
    pub(crate) fn shared(&self) -> Arc<str> {
        self.0.clone()
    }
}

/// One shard of one stream.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardKey {
    stream: StreamName,
    shard_id: ShardId,
}

impl ShardKey {
    /// The key of `shard_id` in `stream`.
    pub fn new(stream: impl Into<StreamName>, shard_id: impl Into<ShardId>) -> Self {
        Self { stream: stream.into(), shard_id: shard_id.into() }
    }

    /// The stream.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// The shard's id.
    pub fn shard_id(&self) -> &ShardId {
        &self.shard_id
    }
}

impl fmt::Display for ShardKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stream, self.shard_id)
    }
}
