//! One shard's bounded channel, as its three users see it: the shard task, the user's code and the
//! lease keeper.

use std::{fmt, sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Activity, Batch, Flow, Meter, Permit, ShardContext,
    batch::HeldEvent,
    lane_state::{Credit, LaneState, Phase, Queued},
    ledger::DeliveryId,
};
use crate::model::{Checkpoint, Progress, Record, ShardKey, StopReason};

pub(crate) struct Lane {
    flow: Arc<Flow>,
    shard: ShardContext,
    state: Mutex<LaneState>,
    changed: Notify,
    /// Like `changed`, but quiet while batches still flow, so the keeper is not woken for each.
    stopping: Notify,
}

/// One pass of the shard task. It ends when the lane closes or a batch must be delivered again.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) from: Progress,
    pub(crate) over: CancellationToken,
}

/// What a handler's task should do next.
pub(crate) enum Step {
    Handle(Batch),
    Flush,
    Stop(StopReason),
}

/// What the lease keeper may store.
#[derive(Debug)]
pub(crate) struct Standing {
    pub(crate) progress: Progress,
    /// Nothing is in hand and nothing more will be delivered: the lease can go.
    pub(crate) drained: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct LaneSample {
    pub(crate) meter: Meter,
    pub(crate) events: usize,
    pub(crate) buffered_bytes: usize,
    pub(crate) unacked: usize,
    pub(crate) oldest_arrival: Option<SystemTime>,
    pub(crate) paused: bool,
    pub(crate) leased: bool,
    pub(crate) stopping: bool,
}

impl Lane {
    pub(super) fn new(
        flow: Arc<Flow>,
        shard: ShardContext,
        start: Progress,
        valid_until: Instant,
        meter: Meter,
    ) -> Self {
        let paused = flow.is_paused(shard.key());
        Self {
            state: Mutex::new(LaneState::new(start, valid_until, paused, meter)),
            flow,
            shard,
            changed: Notify::new(),
            stopping: Notify::new(),
        }
    }

    pub(crate) fn shard(&self) -> &ShardContext {
        &self.shard
    }

    pub(crate) fn key(&self) -> &ShardKey {
        self.shard.key()
    }

    /// Changes the state without waking anyone.
    fn touch<T>(&self, change: impl FnOnce(&mut LaneState) -> T) -> T {
        let mut state = self.state.lock();
        state.account(&self.flow.limits());
        change(&mut state)
    }

    /// Changes the state and wakes whoever that concerns. `change` must return any event that it
    /// takes out: dropping one comes back here.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut LaneState) -> T) -> T {
        let (result, offer, stopping, flush, at_tip) = self.touch(|state| {
            let result = change(state);
            let limits = self.flow.limits();
            let offer = !state.offered && state.can_deliver(&limits);
            state.offered |= offer;
            let stopping = state.stop_reason().is_some();
            (result, offer, stopping, state.wants_flush(&limits), state.at_tip)
        });
        if offer {
            self.flow.offer(self.clone());
        }
        if stopping {
            self.stopping.notify_waiters();
        }
        if flush {
            self.flow.flush_wanted.notify_one();
        }
        if at_tip {
            self.flow.reached_tip.notify_one();
        }
        self.changed.notify_waiters();
        result
    }

    async fn until(&self, signal: &Notify, holds: impl Fn(&LaneState) -> bool) {
        loop {
            let notified = signal.notified();
            if holds(&self.state.lock()) {
                return;
            }
            notified.await;
        }
    }

    /// Takes in new limits and pauses.
    pub(super) fn reconsider(self: &Arc<Self>) {
        self.update(|state| state.paused = self.flow.is_paused(self.key()));
    }

    pub(super) fn wants_flush(&self) -> bool {
        self.state.lock().wants_flush(&self.flow.limits())
    }

    pub(crate) fn meter(&self, change: impl FnOnce(&mut Meter)) {
        self.touch(|state| change(&mut state.meter));
    }

    pub(crate) fn sample(&self) -> LaneSample {
        self.touch(|state| LaneSample {
            meter: state.meter.clone(),
            events: state.credits.len(),
            buffered_bytes: state.buffered_bytes(),
            unacked: state.ledger.open_records(),
            oldest_arrival: state.credits.first().and_then(|credit| credit.first_arrival),
            paused: state.paused,
            leased: state.is_leased(),
            stopping: state.phase != Phase::Open,
        })
    }
}

/// The shard task's side.
impl Lane {
    /// Starts a pass from what has been delivered; `None` once the lane is closed.
    pub(crate) fn begin_reading(&self) -> Option<Reading> {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Closed(_)) {
            return None;
        }
        state.reading = CancellationToken::new();
        Some(Reading { from: state.ledger.delivered().clone(), over: state.reading.clone() })
    }

    pub(crate) fn set_activity(&self, activity: Activity) {
        self.meter(|meter| meter.activity = activity);
    }

    /// Subscribing without the lease could take the shard from its new owner.
    pub(crate) async fn leased(&self) {
        self.until(&self.changed, LaneState::is_leased).await;
    }

    /// Waits until processing has left room for one more event, of `bytes` if they are known.
    pub(crate) async fn credit(&self, bytes: usize) {
        let has_credit = |state: &LaneState| {
            !state.paused
                && state.credits.len() < self.flow.limits().prefetch
                && (state.credits.is_empty() || self.flow.may_prefetch(state.buffered_bytes() + bytes))
        };
        if !has_credit(&self.state.lock()) {
            self.set_activity(Activity::AwaitingCredit);
            self.until(&self.changed, has_credit).await;
        }
    }

    /// Waits for a credit and for `bytes` of the budget.
    pub(crate) async fn charge(&self, bytes: usize) -> Permit {
        self.credit(bytes).await;
        self.set_activity(Activity::AwaitingBudget);
        let permit = self.flow.budget.acquire(self.key().stream(), bytes).await;
        self.set_activity(Activity::Reading);
        permit
    }

    /// Queues an event's records, of which there must be some.
    pub(crate) fn push(
        self: &Arc<Self>,
        reading: &Reading,
        records: Vec<Record>,
        charge: Permit,
        bytes: usize,
    ) {
        let payload: usize = records.iter().map(|record| record.data().len()).sum();
        self.update(|state| {
            if reading.over.is_cancelled() {
                return;
            }
            let id = state.next_credit;
            state.next_credit += 1;
            state.credits.push(Credit {
                id,
                bytes,
                first_arrival: records.first().and_then(Record::arrived_at),
            });
            state.meter.counters.received_records += records.len() as u64;
            state.meter.counters.received_bytes += payload as u64;
            state.queue.push_back(Queued {
                event: Arc::new(HeldEvent::new(records, charge, self.clone(), id)),
                next_record: 0,
                followed_by: None,
            });
        });
    }

    /// Notes progress that brought no records.
    pub(crate) fn advance(&self, reading: &Reading, progress: Progress) {
        let mut state = self.state.lock();
        if !reading.over.is_cancelled() {
            state.advance(progress);
        }
    }

    pub(crate) fn reach_end(self: &Arc<Self>, reading: &Reading) {
        self.update(|state| state.ended |= !reading.over.is_cancelled());
    }

    pub(crate) fn reach_tip(self: &Arc<Self>, reading: &Reading) {
        self.update(|state| state.at_tip |= !reading.over.is_cancelled());
    }
}

/// The side of the user's code.
impl Lane {
    fn take(self: &Arc<Self>, still_offered: bool) -> Option<Batch> {
        let delivery = self.update(|state| {
            state.offered = still_offered;
            state.deliver(&self.flow)
        });
        delivery.map(|delivery| Batch::new(self.clone(), delivery))
    }

    /// Takes a batch from a lane that came out of the outbox, and puts it back if it has more.
    pub(super) fn take_offered(self: &Arc<Self>) -> Option<Batch> {
        self.take(self.flow.exhausted.is_cancelled())
    }

    /// Gives a lane that came out of the outbox to a handler, unless it is stopping already.
    pub(crate) fn attach_handler(self: &Arc<Self>) -> bool {
        self.update(|state| {
            state.handler_attached = state.stop_reason().is_none();
            state.offered = state.handler_attached;
            state.handler_attached
        })
    }

    pub(crate) fn detach_handler(self: &Arc<Self>) {
        self.update(|state| (state.handler_attached, state.offered) = (false, false));
    }

    /// `may_flush` is false once the handler has been asked, until it has had another batch.
    pub(crate) async fn next_step(self: &Arc<Self>, may_flush: bool) -> Step {
        loop {
            let changed = self.changed.notified();
            let limits = self.flow.limits();
            let can_deliver = {
                let state = self.state.lock();
                if let Some(reason) = state.stop_reason() {
                    return Step::Stop(reason);
                }
                if may_flush && state.wants_flush(&limits) {
                    return Step::Flush;
                }
                state.can_deliver(&limits)
            };
            if self.flow.exhausted.is_cancelled() {
                return Step::Stop(StopReason::Shutdown);
            }
            if can_deliver {
                match self.take(true) {
                    Some(batch) => return Step::Handle(batch),
                    None => continue,
                }
            }
            self.flow.exhausted.run_until_cancelled(changed).await;
        }
    }

    /// Waits out a lapse of the lease, and says whether the shard is still ours.
    pub(crate) async fn is_still_ours(&self) -> bool {
        let is_lost = |state: &LaneState| state.phase == Phase::Closed(StopReason::LeaseLost);
        self.until(&self.changed, |state| state.is_leased() || is_lost(state)).await;
        !is_lost(&self.state.lock())
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Closed(_))
    }

    pub(crate) async fn closed(&self) {
        self.until(&self.stopping, |state| matches!(state.phase, Phase::Closed(_))).await;
    }

    pub(super) fn acknowledge(self: &Arc<Self>, id: DeliveryId) {
        self.update(|state| state.ledger.acknowledge(id));
    }

    pub(super) fn abandon(self: &Arc<Self>, id: DeliveryId) {
        self.update(|state| {
            state.ledger.abandon(id).then(|| {
                state.ended = false;
                state.discard()
            })
        });
    }
}

/// The lease keeper's side.
impl Lane {
    pub(crate) fn extend_lease(self: &Arc<Self>, valid_until: Instant) {
        self.update(|state| state.valid_until = valid_until);
    }

    /// Stops delivery for a handoff, or resumes it.
    pub(crate) fn hold(self: &Arc<Self>, holding: bool) {
        self.update(|state| match state.phase {
            Phase::Closed(_) => {}
            _ if holding => state.phase = Phase::Holding,
            _ => state.phase = Phase::Open,
        });
    }

    pub(crate) fn close(self: &Arc<Self>, reason: StopReason) {
        self.update(|state| {
            if reason == StopReason::LeaseLost || !matches!(state.phase, Phase::Closed(_)) {
                state.phase = Phase::Closed(reason);
            }
            state.discard()
        });
    }

    pub(crate) async fn drained(&self) {
        let drained = |state: &LaneState| state.stop_reason().is_some() && state.is_drained();
        self.until(&self.stopping, drained).await;
    }

    pub(crate) fn standing(&self) -> Standing {
        let state = self.state.lock();
        let drained = state.stop_reason().is_some() && state.is_drained();
        let mut progress = state.ledger.acknowledged().clone();
        if drained && state.ended && state.queue.is_empty() {
            progress.checkpoint = Checkpoint::ShardEnd;
        }
        Standing { progress, drained }
    }

    /// Whether all up to the tip has been handed out.
    pub(crate) fn is_caught_up(&self) -> bool {
        let state = self.state.lock();
        state.at_tip && state.queue.is_empty()
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lane").field(self.key()).finish()
    }
}
