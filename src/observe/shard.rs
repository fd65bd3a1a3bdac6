//! One shard's part of a snapshot.

use std::time::Duration;

use super::{Reading, ShardSnapshot, ShardState, Throughput, Waits};
use crate::{
    clock::ServiceClock,
    flow::{Activity, Counters, LaneSample},
    lease::Row,
    model::WorkerId,
};

/// A shard that keeps up is silent for this long between two empty events.
const HEARTBEAT: Duration = Duration::from_secs(6);

pub(super) struct Window {
    pub(super) before: Counters,
    pub(super) now: Counters,
    pub(super) elapsed: Duration,
}

impl Window {
    fn count(&self, counter: fn(&Counters) -> u64) -> f64 {
        counter(&self.now).saturating_sub(counter(&self.before)) as f64
    }

    fn time(&self, counter: fn(&Counters) -> Duration) -> Duration {
        counter(&self.now).saturating_sub(counter(&self.before))
    }

    fn share(&self, counter: fn(&Counters) -> Duration) -> f64 {
        // Of the time that the shard was here, which for a new one is less than the window.
        let lived = self.time(|counters| counters.lived).max(Duration::from_millis(1));
        self.time(counter).div_duration_f64(lived).min(1.0)
    }

    pub(super) fn throughput(&self) -> Throughput {
        let rate = |counter| self.count(counter) / self.elapsed.as_secs_f64();
        Throughput {
            records: self.now.delivered_records,
            bytes: self.now.delivered_bytes,
            records_in_per_second: rate(|counters| counters.received_records),
            records_out_per_second: rate(|counters| counters.delivered_records),
            bytes_in_per_second: rate(|counters| counters.received_bytes),
            bytes_out_per_second: rate(|counters| counters.delivered_bytes),
            handler_time: self.time(|counters| counters.handling).div_f64(self.count(|c| c.batches).max(1.0)),
        }
    }
}

pub(super) fn reading(lane: &LaneSample, window: &Window, prefetch: usize, clock: &ServiceClock) -> Reading {
    let (meter, counters) = (&lane.meter, &window.now);
    Reading {
        throughput: window.throughput(),
        lag: lag(lane, clock),
        queue_size: prefetch,
        queue_remaining: prefetch.saturating_sub(lane.events),
        backpressure: window.share(|counters| counters.queue_filled),
        buffered_bytes: lane.buffered_bytes,
        unacked_records: lane.unacked,
        checkpoint_age: meter.checkpoint_moved.elapsed(),
        waits: Waits {
            kinesis: window.share(|counters| counters.on_kinesis),
            budget: window.share(|counters| counters.on_budget),
            handler: window.share(|counters| counters.on_handler),
            store: window.share(|counters| counters.on_store),
        },
        resubscribes: meter.resubscribes.clone(),
        last_error: meter.handler_error.clone().or_else(|| meter.last_error.clone()),
        handler_failures: counters.handler_failures,
        dead_letters: counters.dead_lettered,
        bad_aggregates: counters.bad_aggregates,
        out_of_range_records: counters.out_of_range,
        retention_gaps: counters.retention_gaps,
    }
}

/// The last event's figure goes stale as soon as the shard stops asking for events.
fn lag(lane: &LaneSample, clock: &ServiceClock) -> Duration {
    let meter = &lane.meter;
    let unread = match meter.activity {
        Activity::Done => Duration::ZERO,
        Activity::Reading => meter.behind + meter.last_event.elapsed().saturating_sub(HEARTBEAT),
        _ => meter.behind + meter.last_event.elapsed(),
    };
    unread.max(lane.oldest_arrival.map_or(Duration::ZERO, |arrival| clock.since(arrival)))
}

pub(super) fn of_ours(row: &Row, us: &WorkerId, lane: &LaneSample, reading: Reading) -> ShardSnapshot {
    let is_blocked = matches!(lane.meter.activity, Activity::AwaitingCredit | Activity::AwaitingBudget);
    let state = match lane.meter.activity {
        _ if reading.last_error.is_some() => ShardState::Retrying,
        _ if lane.stopping => ShardState::Draining,
        _ if lane.paused => ShardState::Paused,
        _ if is_blocked || !lane.leased => ShardState::Backpressured,
        Activity::Done => ShardState::Draining,
        Activity::Subscribing => ShardState::Subscribing,
        _ => ShardState::Reading,
    };
    ShardSnapshot { state, owner: Some(us.clone()), reading: Some(reading), ..of_others(row, us) }
}

pub(super) fn of_others(Row { lease, waits_for_parent, .. }: &Row, us: &WorkerId) -> ShardSnapshot {
    ShardSnapshot {
        stream: lease.key.stream().clone(),
        shard_id: lease.key.shard_id().clone(),
        state: match &lease.owner {
            _ if lease.is_finished() => ShardState::Finished,
            _ if *waits_for_parent => ShardState::WaitingForParent,
            Some(owner) if owner != us => ShardState::Elsewhere,
            _ => ShardState::Unowned,
        },
        owner: lease.owner.clone(),
        parents: lease.parents.clone(),
        reading: None,
    }
}
