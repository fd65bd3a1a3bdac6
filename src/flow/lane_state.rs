//! The state machine behind a lane's lock.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Activity, Flow, Limits, Meter,
    batch::HeldEvent,
    ledger::{DeliveryId, Ledger},
};
use crate::model::{Progress, StopReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Delivery waits for a handoff, which may still be called off.
    Holding,
    Closed(StopReason),
}

#[derive(Debug)]
pub(super) struct Queued {
    pub(super) event: Arc<HeldEvent>,
    pub(super) next_record: usize,
    /// Progress from empty events that came after this one.
    pub(super) followed_by: Option<Progress>,
}

/// An event that is queued or in hand. Each takes one of the `prefetch` credits.
#[derive(Debug)]
pub(super) struct Credit {
    pub(super) id: u64,
    pub(super) bytes: usize,
    pub(super) first_arrival: Option<SystemTime>,
}

#[derive(Debug)]
pub(super) struct LaneState {
    pub(super) phase: Phase,
    /// The lease is certainly ours until then.
    pub(super) valid_until: Instant,
    /// The bounded channel: the credits keep it to `prefetch` events.
    pub(super) queue: VecDeque<Queued>,
    pub(super) credits: Vec<Credit>,
    pub(super) next_credit: u64,
    pub(super) ledger: Ledger,
    /// Cancelled to make the shard task start over from what was delivered.
    pub(super) reading: CancellationToken,
    pub(super) ended: bool,
    pub(super) at_tip: bool,
    pub(super) paused: bool,
    /// The lane is in the outbox, or a handler has taken it from there.
    pub(super) offered: bool,
    pub(super) handler_attached: bool,
    pub(super) batches_in_hand: usize,
    pub(super) meter: Meter,
}

pub(super) struct Delivery {
    pub(super) id: DeliveryId,
    pub(super) event: Arc<HeldEvent>,
    pub(super) records: Range<usize>,
}

impl LaneState {
    pub(super) fn new(start: Progress, valid_until: Instant, paused: bool, meter: Meter) -> Self {
        Self {
            phase: Phase::Open,
            valid_until,
            queue: VecDeque::new(),
            credits: Vec::new(),
            next_credit: 0,
            ledger: Ledger::new(start),
            reading: CancellationToken::new(),
            ended: false,
            at_tip: false,
            paused,
            offered: true,
            handler_attached: false,
            batches_in_hand: 0,
            meter,
        }
    }

    pub(super) fn is_leased(&self) -> bool {
        Instant::now() < self.valid_until
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.credits.iter().map(|credit| credit.bytes).sum()
    }

    pub(super) fn can_deliver(&self, limits: &Limits) -> bool {
        self.phase == Phase::Open
            && !self.queue.is_empty()
            && self.ledger.open_records() < limits.max_unacked
            && self.is_leased()
    }

    /// Why no further batch will come, if none will.
    pub(super) fn stop_reason(&self) -> Option<StopReason> {
        match self.phase {
            Phase::Closed(reason) => Some(reason),
            _ if self.ended && self.queue.is_empty() => Some(StopReason::ShardEnd),
            Phase::Holding => Some(StopReason::Handoff),
            Phase::Open => None,
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.ledger.is_settled() && !self.handler_attached
    }

    pub(super) fn wants_flush(&self, limits: &Limits) -> bool {
        !self.ledger.is_settled()
            && (self.stop_reason().is_some() || self.ledger.open_records() >= limits.max_unacked)
    }

    pub(super) fn advance(&mut self, progress: Progress) {
        match self.queue.back_mut() {
            Some(last) => last.followed_by = Some(progress),
            None => self.ledger.advance(progress),
        }
    }

    /// Cuts the next batch from the head of the queue.
    pub(super) fn deliver(&mut self, flow: &Flow) -> Option<Delivery> {
        let limits = flow.limits();
        if !self.can_deliver(&limits) {
            return None;
        }
        let head = self.queue.front_mut()?;
        let rest = &head.event.records[head.next_record..];
        let room = limits.batch_records.min(limits.max_unacked - self.ledger.open_records());
        let mut bytes = 0;
        let fitting = rest.iter().take(room).take_while(|record| {
            bytes += record.data().len();
            bytes <= limits.batch_bytes
        });
        let taken = &rest[..flow.claim_records(fitting.count().max(1))];
        let id = self.ledger.deliver(taken.last()?.progress(), taken.len());

        let counters = &mut self.meter.counters;
        counters.batches += 1;
        counters.delivered_records += taken.len() as u64;
        counters.delivered_bytes += taken.iter().map(|record| record.data().len() as u64).sum::<u64>();
        self.batches_in_hand += 1;

        let records = head.next_record..head.next_record + taken.len();
        let event = head.event.clone();
        head.next_record = records.end;
        if records.end == event.records.len()
            && let Some(progress) = self.queue.pop_front().and_then(|done| done.followed_by)
        {
            self.ledger.advance(progress);
        }
        Some(Delivery { id, event, records })
    }

    /// Stops the shard task and takes out what it had queued, to be dropped outside the lock.
    pub(super) fn discard(&mut self) -> VecDeque<Queued> {
        self.reading.cancel();
        self.ended &= self.queue.is_empty();
        self.at_tip = false;
        std::mem::take(&mut self.queue)
    }

    /// Books the time since the last change under what the shard was waiting for.
    pub(super) fn account(&mut self, limits: &Limits) {
        let now = Instant::now();
        let elapsed: Duration = now - std::mem::replace(&mut self.meter.accounted, now);
        let counters = &mut self.meter.counters;
        counters.lived += elapsed;
        let filled = self.credits.len().min(limits.prefetch) as f64 / limits.prefetch as f64;
        counters.queue_filled += elapsed.mul_f64(filled);
        if self.batches_in_hand > 0 {
            counters.handling += elapsed;
        }
        *match self.meter.activity {
            _ if now >= self.valid_until => &mut counters.on_store,
            _ if self.paused => return,
            Activity::Done if self.credits.is_empty() && self.ledger.is_settled() => return,
            Activity::Subscribing | Activity::Reading | Activity::Retrying => &mut counters.on_kinesis,
            Activity::AwaitingBudget => &mut counters.on_budget,
            Activity::AwaitingCredit | Activity::Done => &mut counters.on_handler,
        } += elapsed;
    }
}
