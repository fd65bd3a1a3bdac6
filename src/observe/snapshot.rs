//! The snapshot's types. In JSON a duration is a number of seconds, and its name says so.

use std::{collections::BTreeMap, time::Duration};

use serde::{Serialize, Serializer};

use crate::model::{ResubscribeCause, ShardId, StreamName, WorkerId};

/// A consumer at one moment. Rates and shares are those of the last two to three seconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// This worker.
    pub worker_id: WorkerId,
    /// Where it is in its life.
    pub phase: Phase,
    /// What holds it back.
    pub bottleneck: Bottleneck,
    /// One sentence that names the bottleneck. It is for people, and its wording may change.
    pub summary: String,
    /// All shards together, since the start.
    pub throughput: Throughput,
    /// The largest lag among this worker's shards.
    #[serde(rename = "lag_seconds", serialize_with = "seconds")]
    pub lag: Duration,
    /// Records that are delivered and not acknowledged.
    pub unacked_records: usize,
    /// The byte budget.
    pub memory: MemoryUsage,
    /// The failure of a call to Kinesis that is being retried and concerns no single shard.
    pub kinesis_error: Option<String>,
    /// The lease store's failure, while it is being retried.
    pub store_error: Option<String>,
    /// The streams.
    pub streams: Vec<StreamSnapshot>,
    /// Every shard that has a lease, whoever holds it, in order.
    pub shards: Vec<ShardSnapshot>,
}

impl Snapshot {
    /// Whether the worker can do its job: it has started, its store works, and it can read at least
    /// one of the shards that it holds. A standby, which holds none, is ready.
    pub fn is_ready(&self) -> bool {
        self.obstacle().is_none()
    }

    pub(super) fn obstacle(&self) -> Option<&'static str> {
        let mut held = self.shards.iter().filter(|shard| shard.reading.is_some()).peekable();
        let is_stalled = |shard: &ShardSnapshot| match shard.state {
            ShardState::Retrying => true,
            ShardState::Subscribing => self.kinesis_error.is_some(),
            _ => false,
        };
        match self.phase {
            Phase::Running if self.store_error.is_some() => Some("the lease store is failing"),
            Phase::Running if held.peek().is_some() && held.all(is_stalled) => Some("every shard is failing"),
            Phase::Running => None,
            phase => Some(phase.into()),
        }
    }
}

/// Where a consumer is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Finding the streams, preparing the store, or waiting for its registration.
    Starting,
    /// Reading.
    Running,
    /// Shutting down.
    Stopping,
    /// Shut down.
    Stopped,
    /// Ended by an error.
    Failed,
}

/// What holds a consumer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Bottleneck {
    /// Nothing: it keeps up.
    None,
    /// Kinesis fails, or sends a backlog no faster.
    Kinesis,
    /// Shards wait for memory while the handler could do more.
    Budget,
    /// Leases cannot be renewed.
    Store,
    /// The handler or sink is slower than the stream, or failing.
    Handler,
}

/// Records and their data, into the queues and out to the handler.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Throughput {
    /// Records delivered.
    pub records: u64,
    /// Bytes of data delivered.
    pub bytes: u64,
    /// Records received from Kinesis.
    pub records_in_per_second: f64,
    /// Records delivered.
    pub records_out_per_second: f64,
    /// Bytes of data received from Kinesis.
    pub bytes_in_per_second: f64,
    /// Bytes of data delivered.
    pub bytes_out_per_second: f64,
    /// How long a batch was in hand, on average.
    #[serde(rename = "handler_seconds", serialize_with = "seconds")]
    pub handler_time: Duration,
}

/// The byte budget.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// The whole of it.
    pub limit_bytes: usize,
    /// Taken by events that are being read, queued or in hand, and by a sink's bodies and objects.
    pub buffered_bytes: usize,
    /// Set aside for HTTP/2 windows.
    pub window_bytes: usize,
    /// What is left.
    pub free_bytes: usize,
}

/// A stream of a [`Snapshot`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamSnapshot {
    /// Its name.
    pub name: StreamName,
    /// How long it keeps records.
    #[serde(rename = "retention_seconds", serialize_with = "seconds")]
    pub retention: Duration,
}

/// A shard of a [`Snapshot`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShardSnapshot {
    /// Its stream.
    pub stream: StreamName,
    /// Its id.
    pub shard_id: ShardId,
    /// What it is doing.
    pub state: ShardState,
    /// The worker that holds its lease.
    pub owner: Option<WorkerId>,
    /// The shards that it was split or merged from.
    pub parents: Vec<ShardId>,
    /// Its figures, if this worker reads it.
    pub reading: Option<Reading>,
}

/// What a shard is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ShardState {
    /// A parent is not fully acknowledged yet.
    WaitingForParent,
    /// No worker has taken it yet.
    Unowned,
    /// Another worker reads it.
    Elsewhere,
    /// A subscription is being opened.
    Subscribing,
    /// Events are taken as they come.
    Reading,
    /// It waits for the handler, for memory or for the store.
    Backpressured,
    /// Paused through the [`Handle`](crate::Handle).
    Paused,
    /// Kinesis or the handler failed, and is being tried again.
    Retrying,
    /// Nothing more is read; work in hand is being finished.
    Draining,
    /// Closed, and processed to its end.
    Finished,
}

/// The figures of a shard that this worker reads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reading {
    /// What has gone through.
    pub throughput: Throughput,
    /// How far processing is behind the shard's tip. It grows for as long as the shard is blocked.
    #[serde(rename = "lag_seconds", serialize_with = "seconds")]
    pub lag: Duration,
    /// How many events the queue may hold.
    pub queue_size: usize,
    /// How many more it has room for.
    pub queue_remaining: usize,
    /// 1 − room left / queue size, averaged over time.
    pub backpressure: f64,
    /// The memory of its events.
    pub buffered_bytes: usize,
    /// Records that are delivered and not acknowledged.
    pub unacked_records: usize,
    /// Since the stored checkpoint last moved. It moves on idle shards too.
    #[serde(rename = "checkpoint_age_seconds", serialize_with = "seconds")]
    pub checkpoint_age: Duration,
    /// What its time went on.
    pub waits: Waits,
    /// How often it had to subscribe again.
    pub resubscribes: BTreeMap<ResubscribeCause, u64>,
    /// The failure that is being retried.
    pub last_error: Option<String>,
    /// Calls of the handler that failed.
    pub handler_failures: u64,
    /// Records given to the dead-letter callback.
    pub dead_letters: u64,
    /// KPL aggregates with a bad digest or protobuf, delivered as plain records.
    pub bad_aggregates: u64,
    /// KPL sub-records outside the shard's hash range, delivered all the same.
    pub out_of_range_records: u64,
    /// Times that reading went on past records that may have expired.
    pub retention_gaps: u64,
}

/// Shares of a shard's time, each from 0 to 1.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Waits {
    /// Waiting for an event, which is all that a shard that keeps up does.
    pub kinesis: f64,
    /// Waiting for memory.
    pub budget: f64,
    /// Waiting for a credit.
    pub handler: f64,
    /// Waiting for its lease to be renewed.
    pub store: f64,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
