//! One worker's rounds: scan the table, tend its rows, then take and ask for shards.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    task::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    Scan, Worker,
    balance::Damping,
    decision::FleetView,
    journal::News,
    keeper::Keeper,
    lineage::{self, Origin},
    review::Review,
    table::Table,
    watch::{Pause, Peers, Watch},
};
use crate::{
    clock::ServiceClock,
    error::Error,
    kinesis::Directory,
    lane::{Flow, Lane, LaneReader},
    meter::Load,
    model::{Application, Checkpoint, ShardContext, ShardKey, StreamTraits},
    store::{Lease, StoreError, Write},
};

const CONCURRENT_WRITES: usize = 64;
const LEASES_TO_SETTLE: u32 = 4;
const SHORTEST_ROUND: Duration = Duration::from_millis(25);
/// News of single shards waits this long for each row, or a large table would be scanned for each.
const GATHERING_PER_ROW: Duration = Duration::from_micros(100);

type StartReading = dyn Fn(LaneReader, &Lease) + Send + Sync;

/// A stream, and how to begin reading one of its shards.
pub(crate) struct LeasedStream {
    pub(crate) origin: Origin,
    pub(crate) application: Option<Arc<Application>>,
    pub(crate) traits: Arc<StreamTraits>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) start_reading: Box<StartReading>,
}

pub(crate) struct Coordinator {
    worker: Arc<Worker>,
    streams: Vec<LeasedStream>,
    /// Brings each stream once it has started, and is closed after the last.
    starting: mpsc::UnboundedReceiver<LeasedStream>,
    clock: Arc<ServiceClock>,
    rng: fastrand::Rng,
    table: Table,
    watch: Watch,
    held: Arc<Mutex<HashMap<ShardKey, Arc<Lane>>>>,
    /// See [`FleetView::claimed`].
    claimed: BTreeSet<ShardKey>,
    has_balanced: bool,
    uneven_since: Option<Instant>,
    /// How many shards we hold, and since when.
    holding: Option<(usize, Instant)>,
}

impl Coordinator {
    pub(crate) fn new(
        worker: Arc<Worker>,
        starting: mpsc::UnboundedReceiver<LeasedStream>,
        clock: Arc<ServiceClock>,
        seed: u64,
    ) -> Self {
        Self {
            worker,
            streams: Vec::new(),
            starting,
            clock,
            rng: fastrand::Rng::with_seed(seed),
            table: Table::default(),
            watch: Watch::default(),
            held: Arc::default(),
            claimed: BTreeSet::new(),
            has_balanced: false,
            uneven_since: None,
            holding: None,
        }
    }

    /// Runs until the worker is told to stop and its last lease is released.
    pub(crate) async fn run(mut self) {
        let (keepers, mut started) = mpsc::unbounded_channel();
        let (worker, held) = (self.worker.clone(), self.held.clone());
        let keep = stream::poll_fn(move |cx| started.poll_recv(cx)).for_each_concurrent(
            None,
            move |keeper: Keeper| {
                let (worker, held) = (worker.clone(), held.clone());
                async move {
                    let lane = keeper.run().await;
                    worker.flow.remove_lane(&lane);
                    held.lock().remove(lane.key());
                    worker.wake.notify_one();
                }
            },
        );
        let worker = self.worker.clone();
        let coordinate = async move {
            if let Err(error) = self.rounds(&keepers).await {
                self.worker.stop.fail(error);
            }
            self.withdraw_claims().await;
        };
        // A task's usual turn is too short for thousands of keepers. Their renewals would be late on a busy
        // thread, and each turn would poll in vain all those that it has no time for.
        tokio::join!(unconstrained(keep), coordinate);
        worker.journal.log();
    }

    async fn rounds(&mut self, keepers: &mpsc::UnboundedSender<Keeper>) -> Result<(), Error> {
        let worker = self.worker.clone();
        let (stop, interval) = (&worker.stop.token, worker.options.interval());
        self.streams.extend(stop.run_until_cancelled(self.starting.recv()).await.flatten());
        loop {
            while let Ok(stream) = self.starting.try_recv() {
                self.streams.push(stream);
                self.has_balanced = false;
            }
            let began = Instant::now();
            let Some(scan) = stop.run_until_cancelled(worker.store.list()).await else {
                return Ok(());
            };
            let outcome = match scan {
                Ok(leases) => {
                    if worker.store.refuses_writes() {
                        self.table.interrupt();
                    }
                    self.table.observe(leases, Instant::now());
                    let mut review = Review::of(&self.table, &self.streams, self.clock.now())?;
                    let rows = std::mem::take(&mut review.rows);
                    *worker.last_scan.lock() = Some(Arc::new(Scan { began, rows }));
                    self.act(review, began, keepers).await
                }
                Err(error) => Err(error),
            };
            worker.journal.log();
            let pause = match outcome {
                Ok(pause) => pause,
                Err(error) if error.is_transient() => {
                    self.table.interrupt();
                    Pause::Until(Instant::now() + interval / 4)
                }
                Err(error) => return Err(error.into()),
            };
            stop.run_until_cancelled(self.pause(pause, began)).await;
        }
    }

    async fn pause(&mut self, pause: Pause, round_began: Instant) {
        let Self { worker, watch, rng, table, .. } = self;
        let earliest = round_began + SHORTEST_ROUND.mul_f64(1.0 + rng.f64());
        let its_time = async {
            match pause {
                Pause::Until(time) => sleep_until(time).await,
                Pause::Watching(rows) => watch.watch(worker, rows, rng.f64()).await,
            }
        };
        let mut has_news = false;
        let news = async {
            worker.wake.notified().await;
            has_news = true;
            sleep_until(round_began + GATHERING_PER_ROW.mul_f64(table.len() as f64)).await;
        };
        // In a fixed order, so that a simulation's seed decides its run.
        tokio::select! {
            biased;
            () = news => {}
            () = its_time => {}
            () = all_reach_their_tips(&worker.flow) => {}
        }
        if has_news {
            watch.alarm();
        }
        sleep_until(earliest).await;
    }

    async fn act(
        &mut self,
        review: Review,
        scanned: Instant,
        keepers: &mpsc::UnboundedSender<Keeper>,
    ) -> Result<Pause, StoreError> {
        let worker = self.worker.clone();
        if !review.create.is_empty() {
            return self.create_rows(&review.create, scanned).await.map(|()| Pause::Until(scanned));
        }
        write_all(review.delete.iter().map(|row| worker.store.delete(row)).collect()).await?;

        let decided = FleetView {
            damping: self.damping(scanned),
            options: &worker.options,
            ready: review.ready.iter().filter_map(|key| self.table.get(key)).collect(),
            held: &self.held.lock(),
            claimed: &self.claimed,
            is_first_round: !self.has_balanced,
            // Of a large table, few of the others are looking.
            courtesy: if self.table.is_large() {
                worker.options.interval() / 2
            } else {
                worker.options.renewal_missed()
            },
            scanned,
        }
        .decide(&mut self.rng);
        let Ok(decision) = decided.map_err(|rivalry| worker.stop.fail(rivalry)) else {
            return Ok(Pause::Until(scanned));
        };
        self.uneven_since = decision.is_uneven.then(|| self.uneven_since.unwrap_or(scanned));

        worker.flow.budget.expect_shards(decision.expected_shards);
        if !review.undecided {
            self.has_balanced = true;
        }
        if !review.undecided && self.starting.is_closed() && self.starting.is_empty() {
            worker.initialised.cancel();
            let follows_children = self.streams.iter().any(|stream| stream.origin.chosen.is_empty());
            if decision.is_caught_up || (review.ready.is_empty() && !follows_children) {
                worker.flow.exhausted.cancel();
            }
        }
        let is_waiting = review.undecided
            || decision.has_rival
            || !decision.claimed.is_empty()
            || !decision.request.is_empty();
        let due = scanned + worker.options.interval() / if is_waiting { 4 } else { 1 };
        self.claimed = decision.claimed;
        let all_applied =
            self.take_all(&decision.take, keepers).await? & self.request_all(&decision.request).await?;
        if !all_applied || review.rescan {
            return Ok(Pause::Until(scanned));
        }
        let due = decision.next_expiry.unwrap_or(due).min(due);
        if !self.table.is_large() {
            return Ok(Pause::Until(due));
        }
        let peers = {
            let held = self.held.lock();
            let unheld = review.ready.iter().filter(|key| !held.contains_key(key));
            Peers::of(unheld.filter_map(|key| self.table.get(key)), &worker.options, scanned)
        };
        let is_idle = !is_waiting && decision.take.is_empty() && !decision.is_uneven;
        Ok(self.watch.after_scan(&worker, &peers, scanned, due, is_idle).await)
    }

    fn damping(&mut self, now: Instant) -> Damping {
        let (count, lease) = (self.held.lock().len(), self.worker.options.duration);
        self.holding.take_if(|(before, _)| *before != count);
        Damping {
            doubts_the_load: self.uneven_since.is_none_or(|since| now < since + lease),
            has_settled: self.holding.get_or_insert((count, now)).1 + lease * LEASES_TO_SETTLE <= now,
        }
    }

    async fn create_rows(&self, layers: &[Vec<Lease>], scanned: Instant) -> Result<(), StoreError> {
        let worker = &self.worker;
        let chunks: Vec<_> = layers.iter().flat_map(|layer| layer.chunks(CONCURRENT_WRITES)).collect();
        for rows in chunks {
            // After a long freeze, a row that we saw missing may have come and gone.
            if scanned.elapsed() > worker.options.duration * 2 || worker.stop.token.is_cancelled() {
                break;
            }
            let outcomes = write_all(rows.iter().map(|row| worker.store.create(row)).collect()).await?;
            for (row, outcome) in rows.iter().zip(outcomes) {
                if outcome == Write::Applied && !row.parents.is_empty() {
                    worker.journal.note(News::Born, &row.key);
                }
            }
        }
        Ok(())
    }

    /// Stops at the first conflict, which means that the scan is out of date. Says if there was none.
    async fn take_all(
        &mut self,
        leases: &[Lease],
        keepers: &mpsc::UnboundedSender<Keeper>,
    ) -> Result<bool, StoreError> {
        for leases in leases.chunks(CONCURRENT_WRITES) {
            if self.worker.stop.token.is_cancelled() {
                break;
            }
            self.claimed.extend(leases.iter().map(|lease| lease.key.clone()));
            let outcomes = write_all(leases.iter().map(|lease| self.take(lease, keepers)).collect()).await;
            let held = self.held.lock();
            for lease in leases.iter().filter(|lease| held.contains_key(&lease.key)) {
                self.claimed.remove(&lease.key);
            }
            if outcomes?.contains(&Write::Conflict) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn take(
        &self,
        lease: &Lease,
        keepers: &mpsc::UnboundedSender<Keeper>,
    ) -> Result<Write, StoreError> {
        let Some(stream) = self.streams.iter().find(|stream| stream.origin.stream == *lease.key.stream())
        else {
            return Ok(Write::Conflict);
        };
        let mut taken = lease.successor();
        taken.owner = Some(self.worker.options.worker.clone());
        taken.fencing_token = taken.counter;
        (taken.requested_by, taken.job) = (None, Some(self.worker.options.job.text()));
        complete_kcl_row(&mut taken, &stream.origin, self.clock.now());
        lineage::inherit_time(&mut taken, |parent| self.table.get(parent).map(|row| &row.lease));
        let sent = Instant::now();
        if self.worker.store.replace(&taken).await? == Write::Conflict {
            return Ok(Write::Conflict);
        }
        let silent_owner = lease.owner.clone().filter(|owner| *owner != self.worker.options.worker);
        self.worker.journal.note(silent_owner.map_or(News::Took, News::TookOver), &taken.key);
        let shard = ShardContext::new(taken.key.clone(), taken.fencing_token)
            .of(stream.application.clone(), stream.traits.clone());
        let (lane, reader) =
            self.worker.flow.open_lane(shard, taken.progress(), self.worker.options.valid_until(sent));
        lane.meter(|meter| meter.load = Load::inherited(taken.load));
        self.held.lock().insert(taken.key.clone(), Arc::clone(&lane));
        (stream.start_reading)(reader, &taken);
        // The receiver lives for as long as we do.
        drop(keepers.send(Keeper::new(self.worker.clone(), stream.directory.clone(), lane, taken, sent)));
        Ok(Write::Applied)
    }

    async fn request_all(&mut self, leases: &[Lease]) -> Result<bool, StoreError> {
        self.claimed.extend(leases.iter().map(|lease| lease.key.clone()));
        let worker = &self.worker;
        let request = |lease: &Lease| {
            let mut requested = lease.successor();
            requested.requested_by = Some(worker.options.worker.clone());
            async move { worker.store.replace(&requested).await }
        };
        Ok(!write_all(leases.iter().map(request).collect()).await?.contains(&Write::Conflict))
    }

    /// A shard handed to a worker that has left would stand still until its lease expired. That is
    /// all that a failure here costs, so it is not retried.
    async fn withdraw_claims(&self) {
        let (store, us) = (&self.worker.store, &self.worker.options.worker);
        let withdraw = |key| async move {
            let Some(mut lease) = store.get(key).await?.as_ref().map(Lease::successor) else {
                return Ok(Write::Conflict);
            };
            let cleared = [&mut lease.owner, &mut lease.requested_by].map(|id| id.take_if(|id| id == us));
            match cleared {
                [None, None] => Ok(Write::Conflict),
                _ => store.replace(&lease).await,
            }
        };
        let unheld: Vec<_> = self.claimed.iter().filter(|key| !self.held.lock().contains_key(key)).collect();
        drop(write_all(unheld.into_iter().map(withdraw).collect()).await);
    }
}

/// Waits until the last of the lanes that are open now has caught up.
async fn all_reach_their_tips(flow: &Flow) {
    flow.reached_tip.notified().await;
    for lane in flow.lanes() {
        while !lane.is_caught_up() {
            flow.reached_tip.notified().await;
        }
    }
}

/// KCL stores no times, so a start that it left open is pinned when we first take the row.
fn complete_kcl_row(lease: &mut Lease, origin: &Origin, now: SystemTime) {
    lease.stream_created = Some(origin.stream_created);
    match (&mut lease.checkpoint, &origin.checkpoint) {
        (Checkpoint::Latest(pin @ None), _) => *pin = Some(now),
        (Checkpoint::Time(time @ None), Checkpoint::Time(ours)) => *time = *ours,
        _ => {}
    }
}

/// Runs the writes a few at a time. Once one has failed no more are begun, but none is abandoned.
async fn write_all<F>(writes: Vec<F>) -> Result<Vec<Write>, StoreError>
where
    F: Future<Output = Result<Write, StoreError>>,
{
    let mut writes = writes.into_iter().peekable();
    let mut outcomes = Vec::new();
    while writes.peek().is_some() {
        for outcome in futures::future::join_all(writes.by_ref().take(CONCURRENT_WRITES)).await {
            outcomes.push(outcome?);
        }
    }
    Ok(outcomes)
}
