//! Holding one lease: each renewal carries the checkpoint, and none waits on delivery.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{Worker, journal::News};
use crate::{
    kinesis::Directory,
    lane::LaneKeeper,
    model::{Progress, StopReason},
    runtime::Backoff,
    store::{Lease, StoreError, Write},
};

/// A shard whose work in hand outlasts this stays where it is, rather than be read twice.
const HANDOFF_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Keeper {
    worker: Arc<Worker>,
    directory: Arc<Directory>,
    lane: LaneKeeper,
    /// As it is in the store, as far as we know.
    lease: Lease,
    /// When the last write that is known to have been applied was sent.
    renewed: Instant,
    handoff_began: Option<Instant>,
}

enum Renewal {
    Kept,
    /// Still ours, but the counter had moved: by a request, a nudge, or a write whose reply was lost.
    Outdated,
    Over,
}

impl Keeper {
    pub(super) fn new(
        worker: Arc<Worker>,
        directory: Arc<Directory>,
        lane: LaneKeeper,
        lease: Lease,
        taken: Instant,
    ) -> Self {
        Self { worker, directory, lane, lease, renewed: taken, handoff_began: None }
    }

    /// Runs until the lease is released or lost, and returns the lane.
    pub(super) async fn run(mut self) -> LaneKeeper {
        let interval = self.worker.options.interval();
        let mut backoff = Backoff::new(interval / 20, interval / 4);
        let mut outcome = Ok(Renewal::Kept);
        loop {
            match outcome {
                Ok(Renewal::Kept) => {
                    backoff.reset();
                    tokio::select! {
                        biased;
                        () = sleep_until(self.worker.next_renewal(self.renewed)) => {}
                        () = self.lane.needs_storing() => {}
                        () = self.worker.drain_over.cancelled() => {}
                    }
                }
                Ok(Renewal::Outdated) => {}
                Ok(Renewal::Over) => return self.lane,
                Err(error) if StoreError::is_transient(&error) => backoff.wait().await,
                Err(error) => {
                    self.worker.stop.fail(error.into());
                    self.lane.close(StopReason::LeaseLost);
                    return self.lane;
                }
            }
            // Boxed, since there is a keeper for each shard, and most of them are asleep.
            outcome = Box::pin(self.renew()).await;
        }
    }

    async fn renew(&mut self) -> Result<Renewal, StoreError> {
        let storable = self.lane.storable();
        let leaving = storable.is_drained || self.worker.drain_over.is_cancelled();
        if leaving {
            // For good: the write may be applied even if we never hear of it.
            self.lane.close(StopReason::Handoff);
        }
        let next = self.next_lease(storable.progress, leaving);
        let sent = Instant::now();
        if self.worker.store.replace(&next).await? == Write::Conflict {
            return self.reread(leaving).await;
        }
        if next.progress() != self.lease.progress() {
            self.lane.meter(|meter| meter.checkpoint_moved = sent);
        }
        if leaving {
            let news = match next.owner.clone() {
                _ if next.is_finished() => News::Finished,
                Some(successor) => News::HandedOver(successor),
                None => News::Released,
            };
            self.worker.journal.note(news, &next.key);
            return Ok(Renewal::Over);
        }
        // Two renewals must fit into one lease, or delivery pauses between them.
        let (took, duration) = (sent.elapsed(), self.worker.options.duration);
        if sent + took * 2 > self.worker.options.valid_until(sent) {
            self.worker.store.report_slowness(format!(
                "a renewal took {took:.1?}, which is too slow for a lease of {duration:?}. Raise --lease-duration"
            ));
        }
        self.worker.journal.tally.lock().last_renewal_took = took;
        self.renewed = sent;
        self.adopt(next);
        self.lane.renew(self.lease.checkpoint.clone(), self.worker.options.valid_until(sent));
        Ok(Renewal::Kept)
    }

    fn next_lease(&self, progress: Progress, leaving: bool) -> Lease {
        let mut next = self.lease.successor();
        (next.checkpoint, next.checkpoint_time) = (progress.checkpoint, progress.time);
        next.load = self.lane.meter(|meter| meter.load.bytes_per_second());
        next.job = Some(self.worker.options.job.text());
        if next.is_finished() {
            next.children = self.directory.listing().children(next.key.shard_id()).to_vec();
            next.requested_by = None;
        }
        if leaving {
            next.owner = next.requested_by.take();
        } else if self.handoff_began.is_some_and(|began| began.elapsed() > HANDOFF_TIMEOUT) {
            tracing::warn!(shard = %next.key, "keeping the shard: its work in hand is not acknowledged yet");
            next.requested_by = None;
        }
        next
    }

    async fn reread(&mut self, leaving: bool) -> Result<Renewal, StoreError> {
        let stored = self.worker.store.get(&self.lease.key).await?;
        let was_valid = Instant::now() < self.worker.options.valid_until(self.renewed);
        let loss = match &stored {
            Some(stored) if stored.owner == self.lease.owner => News::LostToSameId,
            Some(stored) if was_valid && stored.generation() == self.lease.generation() => {
                News::LostEarly(self.worker.options.duration)
            }
            _ => News::Lost,
        };
        if let Some(stored) = stored.filter(|stored| stored.is_same_tenure(&self.lease)) {
            self.worker.nudged.notify_one();
            self.adopt(stored);
            return Ok(Renewal::Outdated);
        }
        if !leaving {
            self.worker.journal.note(loss, &self.lease.key);
        }
        self.lane.close(StopReason::LeaseLost);
        Ok(Renewal::Over)
    }

    fn adopt(&mut self, stored: Lease) {
        let requested = stored.requested_by.is_some();
        if requested != self.handoff_began.is_some() {
            self.handoff_began = requested.then(Instant::now);
            self.lane.hand_over(requested);
        }
        self.lease = stored;
    }
}
