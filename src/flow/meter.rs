//! What a shard has done so far. Rates and shares are differences of these counters.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::model::ResubscribeCause;

/// What a shard's task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Subscribing,
    Reading,
    Retrying,
    AwaitingCredit,
    AwaitingBudget,
    /// At the shard's end, or at the tip when told to stop there.
    Done,
}

/// Counters that only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    pub(crate) received_records: u64,
    pub(crate) received_bytes: u64,
    pub(crate) delivered_records: u64,
    pub(crate) delivered_bytes: u64,
    pub(crate) batches: u64,
    pub(crate) bad_aggregates: u64,
    pub(crate) out_of_range: u64,
    pub(crate) handler_failures: u64,
    pub(crate) dead_lettered: u64,
    pub(crate) retention_gaps: u64,
    /// Time that the shard was this worker's.
    pub(crate) lived: Duration,
    /// Time with a batch in hand.
    pub(crate) handling: Duration,
    /// Time, weighted by how full the queue was.
    pub(crate) queue_filled: Duration,
    pub(crate) on_kinesis: Duration,
    pub(crate) on_budget: Duration,
    pub(crate) on_handler: Duration,
    pub(crate) on_store: Duration,
}

impl Counters {
    /// Adds those of `other` that make up a throughput.
    pub(crate) fn add(&mut self, other: &Self) {
        self.received_records += other.received_records;
        self.received_bytes += other.received_bytes;
        self.delivered_records += other.delivered_records;
        self.delivered_bytes += other.delivered_bytes;
        self.batches += other.batches;
        self.handling += other.handling;
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Meter {
    pub(crate) counters: Counters,
    pub(crate) resubscribes: BTreeMap<ResubscribeCause, u64>,
    pub(crate) activity: Activity,
    /// Cleared by the next event.
    pub(crate) last_error: Option<String>,
    /// Cleared when the handler next succeeds.
    pub(crate) handler_error: Option<String>,
    /// The lag that the last event reported.
    pub(crate) behind: Duration,
    pub(crate) last_event: Instant,
    pub(crate) checkpoint_moved: Instant,
    pub(super) accounted: Instant,
}

impl Meter {
    /// Counts on from `earlier`, so that a shard that comes back keeps its totals.
    pub(super) fn new(earlier: Option<Self>) -> Self {
        let now = Instant::now();
        let (counters, resubscribes) =
            earlier.map(|meter| (meter.counters, meter.resubscribes)).unwrap_or_default();
        Self {
            counters,
            resubscribes,
            activity: Activity::Subscribing,
            last_error: None,
            handler_error: None,
            behind: Duration::ZERO,
            last_event: now,
            checkpoint_moved: now,
            accounted: now,
        }
    }
}
