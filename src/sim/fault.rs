//! The ways in which a call fails: by the rules, or on cue.

use std::time::Duration;

use bytes::Bytes;

use crate::model::ShardId;

/// A call of the Kinesis API that the simulator serves.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::EnumString,
    strum::Display,
    strum::VariantArray,
)]
#[non_exhaustive]
#[expect(missing_docs, reason = "these are the API's own names")]
pub enum Operation {
    CreateStream,
    DeleteStream,
    ListStreams,
    DescribeStreamSummary,
    ListShards,
    SplitShard,
    MergeShards,
    RegisterStreamConsumer,
    DescribeStreamConsumer,
    DeregisterStreamConsumer,
    ListStreamConsumers,
    PutRecord,
    PutRecords,
    GetShardIterator,
    GetRecords,
    SubscribeToShard,
}

impl Operation {
    pub(super) fn is_fan_out(self) -> bool {
        use Operation::*;
        matches!(
            self,
            RegisterStreamConsumer
                | DescribeStreamConsumer
                | DeregisterStreamConsumer
                | ListStreamConsumers
                | SubscribeToShard
        )
    }
}

/// An exception of the Kinesis API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(suffix = "Exception")]
#[non_exhaustive]
#[expect(missing_docs, reason = "these are the API's own names")]
pub enum Exception {
    AccessDenied,
    DryRunOperation,
    ExpiredIterator,
    InternalFailure,
    InvalidArgument,
    #[strum(serialize = "KMSDisabled")]
    KmsDisabled,
    #[strum(serialize = "KMSThrottling")]
    KmsThrottling,
    LimitExceeded,
    ProvisionedThroughputExceeded,
    ResourceInUse,
    ResourceNotFound,
    Serialization,
    UnknownOperation,
    UnrecognizedClient,
    ExpiredToken,
    InvalidSignature,
}

impl Exception {
    pub(super) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { exception: self, message: message.into() }
    }
}

/// The simulator's answer to a call that it does not carry out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{exception}: {message}")]
#[non_exhaustive]
pub struct Refusal {
    /// Its class.
    pub exception: Exception,
    /// Its text.
    pub message: String,
}

/// What goes wrong with a call or an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// An exception comes in its place.
    Exception(Exception),
    /// The connection is dropped, with every other stream on it.
    Reset,
    /// Half of it is sent, and the body ends.
    Cut,
    /// A byte of it is damaged.
    Corrupt,
    /// Nothing more is sent, and the connection stays open.
    Silence,
    /// These bytes come in its place, and the body ends.
    Bytes(Bytes),
    /// Every second record of a PutRecords call is throttled.
    PartialPut,
    /// A page of GetRecords lacks its next iterator, although the shard has not ended.
    NoIterator,
    /// An empty event that reports this lag comes in its place. A subscription then ends.
    EmptyWithLag(Duration),
}

/// A fault, and when it strikes. By default that is once, at the next chance.
#[derive(Clone, Debug)]
#[must_use = "it has no effect until it is given to `Simulator::inject`"]
pub struct Injection {
    fault: Fault,
    point: Point,
    stream: Option<String>,
    shard: Option<ShardId>,
    skip: usize,
    times: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Point {
    Call(Operation),
    Event,
}

impl Injection {
    /// Strikes a call.
    pub fn on_call(operation: Operation, fault: Fault) -> Self {
        Self { point: Point::Call(operation), ..Self::on_event(fault) }
    }

    /// Strikes an event of a subscription, or a page of GetRecords, even an empty one.
    pub fn on_event(fault: Fault) -> Self {
        Self { fault, point: Point::Event, stream: None, shard: None, skip: 0, times: 1 }
    }

    /// Strikes only where this stream is concerned.
    pub fn stream(self, name: &str) -> Self {
        Self { stream: Some(name.into()), ..self }
    }

    /// Strikes only where this shard is concerned.
    pub fn shard(self, shard: &ShardId) -> Self {
        Self { shard: Some(shard.clone()), ..self }
    }

    /// Lets this many chances pass first.
    pub fn skip(self, chances: usize) -> Self {
        Self { skip: chances, ..self }
    }

    /// Strikes this often, and at least once; `usize::MAX` until it is cleared.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }
}

pub(super) fn next_fault(
    injections: &mut Vec<Injection>,
    point: Point,
    stream: Option<&str>,
    shard: Option<&ShardId>,
) -> Option<Fault> {
    let applies = |it: &Injection| {
        it.point == point
            && it.stream.as_deref().is_none_or(|only| Some(only) == stream)
            && it.shard.as_ref().is_none_or(|only| Some(only) == shard)
    };
    let index = injections.iter().position(applies)?;
    let injection = &mut injections[index];
    if injection.skip > 0 {
        injection.skip -= 1;
        return None;
    }
    if injection.times <= 1 {
        return Some(injections.remove(index).fault);
    }
    injection.times -= 1;
    Some(injection.fault.clone())
}
