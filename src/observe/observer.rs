//! Taking snapshots: the counters now, against those of a moment ago.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior};

use super::{
    MemoryUsage, Phase, ShardSnapshot, Snapshot, StreamSnapshot, bottleneck, series,
    shard::{self, Window},
};
use crate::{
    flow::{Counters, Flow, LaneSample},
    kinesis::{Api, Stream},
    lease::{Row, Worker},
    model::ShardKey,
    runtime::Lifecycle,
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 3;

pub(crate) struct Observer {
    worker: Arc<Worker>,
    flow: Arc<Flow>,
    api: Arc<Api>,
    lifecycle: Lifecycle,
    streams: Mutex<Vec<Arc<Stream>>>,
    history: Mutex<History>,
}

struct History {
    /// Oldest first, and never empty.
    samples: VecDeque<Sample>,
    /// What shards did that are gone for good, so that the totals never fall.
    forgotten: Counters,
}

struct Sample {
    at: Instant,
    shards: HashMap<ShardKey, Counters>,
    total: Counters,
    idle: Duration,
}

impl Observer {
    pub(crate) fn new(worker: Arc<Worker>, api: Arc<Api>, lifecycle: Lifecycle) -> Arc<Self> {
        let none = Counters::default();
        let first = Sample { at: Instant::now(), shards: HashMap::new(), total: none, idle: Duration::ZERO };
        Arc::new(Self {
            flow: worker.flow.clone(),
            worker,
            api,
            lifecycle,
            streams: Mutex::default(),
            history: Mutex::new(History { samples: [first].into(), forgotten: none }),
        })
    }

    pub(crate) fn add_stream(&self, stream: Arc<Stream>) {
        self.streams.lock().push(stream);
    }

    pub(super) fn phase(&self) -> Phase {
        let Lifecycle { started, stop, ended } = &self.lifecycle;
        match () {
            _ if ended.is_cancelled() && stop.error().is_some() => Phase::Failed,
            _ if ended.is_cancelled() => Phase::Stopped,
            _ if stop.token.is_cancelled() => Phase::Stopping,
            _ if started.is_cancelled() => Phase::Running,
            _ => Phase::Starting,
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.worker.last_scan.lock().as_ref().map(|scan| scan.rows.clone()).unwrap_or_default()
    }

    pub(crate) async fn keep_sampling(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let snapshot = {
                let mut history = self.history.lock();
                self.forget_finished(&mut history);
                let (snapshot, sample) = self.observe(&history);
                history.samples.push_back(sample);
                if history.samples.len() > SAMPLES_KEPT {
                    history.samples.pop_front();
                }
                snapshot
            };
            metrics::with_recorder(|recorder| series::publish(&snapshot, recorder));
        }
    }

    fn forget_finished(&self, history: &mut History) {
        let rows = self.rows();
        let unfinished = rows.iter().filter(|row| !row.lease.is_finished());
        let unfinished: HashSet<_> = unfinished.map(|row| &row.lease.key).collect();
        for meter in self.flow.forget(|key| !unfinished.contains(key)) {
            history.forgotten.add(&meter.counters);
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.observe(&self.history.lock()).0
    }

    fn observe(&self, history: &History) -> (Snapshot, Sample) {
        let (lanes, departed) = self.flow.census();
        let lanes: BTreeMap<_, LaneSample> = lanes.iter().map(|lane| (lane.key(), lane.sample())).collect();
        let open = lanes.iter().map(|(key, lane)| ((*key).clone(), lane.meter.counters));
        let shards: HashMap<_, _> =
            open.chain(departed.into_iter().map(|(key, meter)| (key, meter.counters))).collect();
        let mut total = history.forgotten;
        shards.values().for_each(|counters| total.add(counters));
        let sample = Sample { at: Instant::now(), shards, total, idle: self.flow.idle_time() };

        let before = history.samples.front().unwrap_or(&sample);
        let elapsed = (sample.at - before.at).max(Duration::from_millis(1));
        let prefetch = self.flow.limits().prefetch;
        let describe = |row: &Row| {
            let key = &row.lease.key;
            let Some(lane) = lanes.get(key) else {
                return shard::of_others(row, &self.worker.options.worker);
            };
            let before = before.shards.get(key).copied().unwrap_or_default();
            let window = Window { before, now: lane.meter.counters, elapsed };
            shard::of_ours(
                row,
                &self.worker.options.worker,
                lane,
                shard::reading(lane, &window, prefetch, &self.api.clock),
            )
        };
        let shards: Vec<ShardSnapshot> = self.rows().iter().map(describe).collect();
        let readings = shards.iter().filter_map(|shard| shard.reading.as_ref());
        let streams = self.streams.lock().clone().into_iter();
        let usage = self.flow.budget.usage();
        let mut snapshot = Snapshot {
            worker_id: self.worker.options.worker.clone(),
            phase: self.phase(),
            bottleneck: super::Bottleneck::None,
            summary: String::new(),
            throughput: Window { before: before.total, now: total, elapsed }.throughput(),
            lag: readings.clone().map(|reading| reading.lag).max().unwrap_or_default(),
            unacked_records: readings.map(|reading| reading.unacked_records).sum(),
            memory: MemoryUsage {
                limit_bytes: usage.limit,
                buffered_bytes: usage.total.used(),
                window_bytes: usage.total.windows,
                free_bytes: usage.free(),
            },
            kinesis_error: self.api.troubles.oldest(),
            store_error: self.worker.store.trouble.current(),
            streams: streams
                .map(|stream| StreamSnapshot {
                    name: stream.info.name.clone(),
                    retention: stream.retention(),
                })
                .collect(),
            shards,
        };
        let signs = bottleneck::Signs {
            handler_idle: sample.idle.saturating_sub(before.idle).div_duration_f64(elapsed),
            handler_failing: lanes
                .iter()
                .find_map(|(key, lane)| Some((*key, lane.meter.handler_error.as_deref()?))),
            error: self.lifecycle.stop.error(),
        };
        (snapshot.bottleneck, snapshot.summary) = bottleneck::name(&snapshot, &signs);
        (snapshot, sample)
    }
}
