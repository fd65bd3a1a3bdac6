//! Credits, the byte budget, fair delivery and acknowledgements.
//!
//! Each shard that is being read has a [`Lane`]. Its shard task fills it, the user's code empties
//! it, and its lease keeper stores what was acknowledged. [`Flow`] is what the lanes share.

mod batch;
mod lane;
mod lane_state;
mod ledger;
mod meter;
mod semaphore;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

pub use batch::{Ack, Batch, ShardContext};
use futures::task::AtomicWaker;
pub(crate) use lane::{Lane, LaneSample, Reading, Step};
pub(crate) use meter::{Activity, Counters, Meter};
use parking_lot::{Mutex, RwLock};
pub(crate) use semaphore::{FairSemaphore, Permit};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;
use turns::FairQueue;

use crate::model::{Progress, ShardKey, StopReason, StreamName};

/// The smallest HTTP/2 window: one default frame.
const MIN_WINDOW: usize = 16 << 10;
/// Enough for a shard's 2 MiB/s, as base64, at a round trip of 180 ms.
const MAX_WINDOW: usize = 1 << 20;
/// Windows get half of the budget.
pub(crate) const LEAST_BUDGET_PER_SHARD: usize = 2 * MIN_WINDOW;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) prefetch: usize,
    pub(crate) max_unacked: usize,
    pub(crate) batch_records: usize,
    pub(crate) batch_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { prefetch: 2, max_unacked: 100_000, batch_records: 10_000, batch_bytes: 4 << 20 }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pauses {
    pub(crate) streams: BTreeSet<StreamName>,
    pub(crate) shards: BTreeSet<ShardKey>,
}

#[derive(Debug)]
pub(crate) struct Flow {
    pub(crate) budget: Arc<FairSemaphore>,
    /// Cancelled once no more batches are to be handed out.
    pub(crate) exhausted: CancellationToken,
    /// Notified when a shard has caught up.
    pub(crate) reached_tip: Notify,
    limits: RwLock<Limits>,
    pauses: RwLock<Pauses>,
    /// How many shards share the budget.
    expected_shards: AtomicUsize,
    records_left: AtomicU64,
    lanes: Mutex<Lanes>,
    outbox: Mutex<Outbox>,
    outbox_waker: AtomicWaker,
    flush_wanted: Notify,
}

#[derive(Debug, Default)]
struct Lanes {
    open: BTreeMap<ShardKey, Arc<Lane>>,
    /// Shards that went to other workers, and may come back.
    departed: BTreeMap<ShardKey, Meter>,
    stopping: bool,
}

#[derive(Debug, Default)]
struct Outbox {
    ready: FairQueue<Arc<Lane>>,
    idle_since: Option<Instant>,
    idle: Duration,
}

impl Flow {
    pub(crate) fn new(limits: Limits, max_memory: usize, max_records: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            budget: FairSemaphore::new(max_memory),
            exhausted: CancellationToken::new(),
            reached_tip: Notify::new(),
            limits: RwLock::new(limits),
            pauses: RwLock::default(),
            expected_shards: AtomicUsize::new(1),
            records_left: AtomicU64::new(max_records.unwrap_or(u64::MAX)),
            lanes: Mutex::default(),
            outbox: Mutex::default(),
            outbox_waker: AtomicWaker::new(),
            flush_wanted: Notify::new(),
        })
    }

    pub(crate) fn limits(&self) -> Limits {
        *self.limits.read()
    }

    pub(crate) fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.limits.write());
        self.wake_lanes();
    }

    pub(crate) fn set_max_memory(&self, bytes: usize) {
        self.budget.set_limit(bytes);
        self.wake_lanes();
    }

    pub(crate) fn change_pauses(&self, change: impl FnOnce(&mut Pauses)) {
        change(&mut self.pauses.write());
        self.wake_lanes();
    }

    fn is_paused(&self, key: &ShardKey) -> bool {
        let pauses = self.pauses.read();
        pauses.streams.contains(key.stream()) || pauses.shards.contains(key)
    }

    fn wake_lanes(&self) {
        self.lanes().iter().for_each(|lane| lane.reconsider());
    }

    pub(crate) fn expect_shards(&self, shards: usize) {
        self.expected_shards.store(shards.max(1), Relaxed);
    }

    /// The HTTP/2 window for a new subscription. Windows get at most half the budget. A power of
    /// two changes seldom, which lets connections be reused.
    pub(crate) fn window(&self) -> usize {
        let share = self.budget.usage().limit / 2 / self.expected_shards.load(Relaxed);
        1 << share.clamp(MIN_WINDOW, MAX_WINDOW).ilog2()
    }

    /// A full window pins about half as much again in the connection's read buffers.
    pub(crate) fn reserve_window(&self) -> Permit {
        self.budget.reserve(self.window() * 3 / 2)
    }

    /// Whether a shard that already holds events may hold `bytes` in all. Prefetching yields when
    /// memory is scarce, so that shards with a stuck handler leave room for the others.
    fn may_prefetch(&self, bytes: usize) -> bool {
        let usage = self.budget.usage();
        let room = usage.limit.saturating_sub(usage.reserved);
        bytes <= room / self.expected_shards.load(Relaxed) || usage.used + bytes <= room / 2
    }

    /// Takes up to `wanted` from the limit on records.
    fn claim_records(&self, wanted: usize) -> usize {
        let claim = |left: u64| Some(left.saturating_sub(wanted as u64));
        let left = self.records_left.fetch_update(Relaxed, Relaxed, claim).unwrap_or(0);
        if left <= wanted as u64 {
            self.exhausted.cancel();
        }
        left.min(wanted as u64) as usize
    }

    pub(crate) fn open_lane(
        self: &Arc<Self>,
        shard: ShardContext,
        start: Progress,
        valid_until: Instant,
    ) -> Arc<Lane> {
        let mut lanes = self.lanes.lock();
        let meter = Meter::new(lanes.departed.remove(shard.key()));
        let lane = Arc::new(Lane::new(self.clone(), shard, start, valid_until, meter));
        lanes.open.insert(lane.key().clone(), lane.clone());
        match lanes.stopping {
            true => lane.close(StopReason::Shutdown),
            // Even while empty, so that a handler hears of the start.
            false => self.offer(lane.clone()),
        }
        lane
    }

    pub(crate) fn remove_lane(&self, lane: &Arc<Lane>) {
        let meter = lane.sample().meter;
        let mut lanes = self.lanes.lock();
        lanes.open.remove(lane.key());
        lanes.departed.insert(lane.key().clone(), meter);
        self.outbox.lock().ready.retain(|other| !Arc::ptr_eq(other, lane));
    }

    pub(crate) fn lanes(&self) -> Vec<Arc<Lane>> {
        self.lanes.lock().open.values().cloned().collect()
    }

    /// The open lanes and the departed shards' meters, with no shard in both or neither.
    pub(crate) fn census(&self) -> (Vec<Arc<Lane>>, BTreeMap<ShardKey, Meter>) {
        let lanes = self.lanes.lock();
        (lanes.open.values().cloned().collect(), lanes.departed.clone())
    }

    /// Drops the meters of shards that will not come back, and returns them.
    pub(crate) fn forget(&self, is_over: impl Fn(&ShardKey) -> bool) -> Vec<Meter> {
        let mut lanes = self.lanes.lock();
        let over = lanes.departed.extract_if(.., |key, _| is_over(key));
        over.map(|(_, meter)| meter).collect()
    }

    /// Ends delivery and cancels every subscription. What is in hand can still be acknowledged.
    pub(crate) fn stop(&self) {
        self.exhausted.cancel();
        self.lanes.lock().stopping = true;
        for lane in self.lanes() {
            lane.close(StopReason::Shutdown);
        }
    }

    /// Lets go of the lanes, which point back here.
    pub(crate) fn dismantle(&self) {
        self.stop();
        self.lanes().iter().for_each(|lane| self.remove_lane(lane));
    }

    fn offer(&self, lane: Arc<Lane>) {
        let stream = lane.key().stream().clone();
        self.outbox.lock().ready.push(&stream, lane);
        self.outbox_waker.wake();
    }

    /// The next lane, in fair order, that is new or has something to deliver.
    pub(crate) fn poll_lane(&self, cx: &Context<'_>) -> Poll<Arc<Lane>> {
        self.outbox_waker.register(cx.waker());
        let mut outbox = self.outbox.lock();
        let Some(lane) = outbox.ready.pop(1) else {
            outbox.idle_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        };
        if let Some(since) = outbox.idle_since.take() {
            outbox.idle += since.elapsed();
        }
        Poll::Ready(lane)
    }

    pub(crate) fn poll_batch(&self, cx: &Context<'_>) -> Poll<Batch> {
        loop {
            if let Some(batch) = ready!(self.poll_lane(cx)).take_offered() {
                let bytes = batch.into_iter().map(|record| size_of_val(record) + record.data().len()).sum();
                self.outbox.lock().ready.charge(batch.shard().stream(), bytes);
                return Poll::Ready(batch);
            }
        }
    }

    /// How long the user's code has waited for work so far.
    pub(crate) fn idle_time(&self) -> Duration {
        let outbox = self.outbox.lock();
        outbox.idle + outbox.idle_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits until some shard can go on only when its deferred batches are acknowledged.
    pub(crate) async fn flush_wanted(&self) {
        loop {
            self.flush_wanted.notified().await;
            if self.lanes().iter().any(|lane| lane.wants_flush()) {
                return;
            }
        }
    }
}
