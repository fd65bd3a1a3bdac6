//! The side of a lane that the lease keeper sees.

use std::sync::Arc;

use tokio::time::Instant;

use super::Lane;
use crate::{
    flow::ShardNotice,
    model::{Checkpoint, Position, Progress, ResubscribeCause, StopReason},
};

/// What the store has of the lane's progress.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) checkpoint: Checkpoint,
    /// Someone is waiting for the next write, so it should not wait for its time.
    pub(super) is_wanted_now: bool,
}

impl Stored {
    pub(super) fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, is_wanted_now: false }
    }

    fn covers(&self, position: Option<&Position>) -> bool {
        self.checkpoint == Checkpoint::ShardEnd || self.checkpoint.position() >= position
    }
}

/// What the keeper may write.
#[derive(Debug)]
pub(crate) struct Storable {
    pub(crate) progress: Progress,
    /// The lease can go.
    pub(crate) is_drained: bool,
}

impl Lane {
    /// Notes a write that the store has applied.
    pub(crate) fn renew(self: &Arc<Self>, stored: Checkpoint, valid_until: Instant) {
        self.update(|state| (state.stored.checkpoint, state.tenure.valid_until) = (stored, valid_until));
    }

    /// Stops delivery for a handoff, or resumes it.
    pub(crate) fn hand_over(self: &Arc<Self>, is_wanted: bool) {
        self.update(|state| state.tenure.hand_over(is_wanted));
    }

    pub(crate) fn close(self: &Arc<Self>, reason: StopReason) {
        let (was_lost, _events) = self.update(|state| {
            let was_lost = state.tenure.is_lost();
            state.tenure.close(reason);
            (was_lost, state.discard(ResubscribeCause::Redelivery))
        });
        if reason == StopReason::LeaseLost && !was_lost {
            self.flow.announce(|| ShardNotice::LeaseLost(self.shard.clone()));
        }
    }

    /// Waits until there is a reason to write before the next renewal is due.
    pub(crate) async fn needs_storing(&self) {
        self.until(&self.keeper_needed, |state| state.is_drained() || state.stored.is_wanted_now).await;
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.state.lock().is_drained()
    }

    pub(crate) fn storable(&self) -> Storable {
        let mut state = self.state.lock();
        state.stored.is_wanted_now = false;
        let (mut progress, is_drained) = (state.ledger.acknowledged().clone(), state.is_drained());
        if is_drained && state.reader.is_at_end && state.queue.is_empty() {
            progress.checkpoint = Checkpoint::ShardEnd;
        }
        Storable { progress, is_drained }
    }

    /// Waits until the store has all that is acknowledged now. False if the lease is lost first.
    pub(crate) async fn store_now(self: &Arc<Self>) -> bool {
        let acknowledged = self.acknowledged();
        let position = acknowledged.position();
        self.update(|state| state.stored.is_wanted_now |= !state.stored.covers(position));
        self.until(&self.changed, |state| state.stored.covers(position) || state.tenure.is_lost()).await;
        self.closed_for() != Some(StopReason::LeaseLost)
    }

    /// Waits until the store has applied a write that was sent after this call, or the lane is closed.
    #[cfg(any(feature = "file", feature = "postgres"))]
    pub(crate) async fn confirm_lease(self: &Arc<Self>) {
        // The first may have been on its way already.
        for _ in 0..2 {
            let before = self.update(|state| {
                state.stored.is_wanted_now = true;
                state.tenure.valid_until
            });
            self.until(&self.changed, |state| {
                state.tenure.valid_until != before || state.tenure.closed_for().is_some()
            })
            .await;
        }
    }

    /// Whether all up to the tip has been handed out.
    pub(crate) fn is_caught_up(&self) -> bool {
        let state = self.state.lock();
        state.reader.is_at_tip && state.queue.is_empty()
    }
}
