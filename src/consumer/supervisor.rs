//! A consumer's life: start-up, and the shutdown in its three steps.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::{join_all, try_join_all};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::DropGuard;

use super::{Handle, Plan, advice, takeover};
use crate::{
    error::{Error, ErrorKind},
    flow::{Flow, Lane},
    kinesis::{Api, CallPool, Registration, Stream, StreamInfo},
    lease::{Coordinator, LeasedStream, StoreClient, Worker, lineage::Origin},
    observe::Observer,
    runtime::{Alarm, Tasks, unless_cancelled},
    shard::{Source, read_shard},
    store::Lease,
};

/// How far into the shutdown timeout each step may run.
const DRAIN_ENDS: f64 = 0.7;
const LEASES_END: f64 = 0.85;
const CLIENT_ENDS: f64 = 0.95;

struct Supervisor {
    plan: Plan,
    flow: Arc<Flow>,
    api: Arc<Api>,
    observer: Arc<Observer>,
    /// Every task but the supervisor's own.
    tasks: Tasks,
    shutdown_began: OnceLock<Instant>,
    _stopped: DropGuard,
}

pub(super) fn spawn(plan: Plan) -> Result<Handle, Error> {
    let options = &plan.options;
    let root = Tasks::default();
    let tasks = root.subset();
    let flow = Flow::new(options.limits, options.max_memory, options.max_records);
    let api = Api::new(&options.aws, options.api.clone(), flow.clone(), tasks.clone())?;
    let observer =
        Observer::new(options.leases.worker.clone(), flow.clone(), api.clone(), root.alarm.clone());
    let handle = Handle {
        flow: flow.clone(),
        stopped: observer.stopped.clone(),
        observer: observer.clone(),
        tasks: root.clone(),
        reap_timeout: options.shutdown_timeout.mul_f64((1.0 - CLIENT_ENDS) / 2.0),
    };
    tasks.spawn("sampler", observer.clone().keep_sampling());
    let _stopped = observer.stopped.clone().drop_guard();
    let supervisor =
        Supervisor { plan, flow, api, observer, tasks, shutdown_began: OnceLock::new(), _stopped };
    root.spawn("supervisor", supervisor.run());
    Ok(handle)
}

impl Supervisor {
    fn alarm(&self) -> &Alarm {
        &self.tasks.alarm
    }

    async fn run(self) {
        let mut registrations = Vec::new();
        match self.alarm().stop.run_until_cancelled(self.start(&mut registrations)).await {
            Some(Ok((worker, coordinator))) => tokio::select! {
                biased;
                () = self.drain(&worker) => {}
                () = coordinator.run() => {}
            },
            Some(Err(error)) => self.alarm().raise(error),
            None => {}
        }
        self.flow.stop();
        self.close_client(&registrations).await;
    }

    async fn start(
        &self,
        registrations: &mut Vec<Arc<Registration>>,
    ) -> Result<(Arc<Worker>, Coordinator), Error> {
        let (options, wake) = (&self.plan.options, Arc::new(Notify::new()));
        let open = |stream: &_| Stream::open(self.api.clone(), Clone::clone(stream), wake.clone());
        let streams = try_join_all(self.plan.streams.iter().map(open)).await?;
        options.start.unwrap_or_default().check(self.api.clock.now_at_most())?;

        let pool = Arc::new(CallPool::new(options.pool_size, self.tasks.clone()));
        let mut sources = Vec::new();
        for stream in &streams {
            let consumer = self.plan.consumer_of(&stream.info);
            let registration =
                consumer.map(|name| Registration::new(self.api.clone(), stream.info.clone(), name));
            registrations.extend(registration.clone());
            sources.push(Arc::new(Source {
                api: self.api.clone(),
                stream: stream.clone(),
                registration,
                pool: pool.clone(),
                flow: self.flow.clone(),
                options: options.read,
                started: self.api.clock.now_at_most(),
                alarm: self.alarm().clone(),
            }));
        }

        let leased = sources.iter().map(|source| self.lease(source.clone())).collect();
        for stream in streams.clone() {
            self.spawn_until_stop("discovery", async move { Err(stream.discover().await) });
        }

        let scope = self.plan.scope(streams.iter().map(|stream| &stream.info));
        let trouble = self.observer.store_trouble.clone();
        let store = StoreClient::new(options.store(), scope, options.leases.call_timeout(), trouble);
        store.prepare(None).await?;
        let rows = store.list_with_retries(None).await?;
        for source in &sources {
            let stream = &source.stream.info;
            let rows: Vec<_> = rows.iter().filter(|row| *row.key.stream() == stream.name).collect();
            if rows.iter().any(|row| row.is_of_another_stream(stream.created)) {
                return Err(StreamInfo::recreated(&stream.name));
            }
            takeover::check(source, &rows).await?;
            advice::on_start_position(options, &stream.name, !rows.is_empty());
        }
        advice::on_budget(
            options,
            streams.iter().map(|stream| stream.directory.listing().open_shards()).sum(),
        );

        let worker =
            Worker::new(options.leases.clone(), store, self.flow.clone(), self.alarm().clone(), wake);
        self.observer.attach(worker.clone(), streams);
        self.register(registrations.clone(), worker.clone());
        tracing::info!(
            "connected to Kinesis over {}, as the worker {}",
            self.api.protocol(),
            options.leases.worker
        );
        Ok((worker.clone(), Coordinator::new(worker, leased, self.api.clock.clone(), fastrand::u64(..))))
    }

    fn lease(&self, source: Arc<Source>) -> LeasedStream {
        let tasks = self.tasks.clone();
        let (info, directory) = (&source.stream.info, source.stream.directory.clone());
        let (start, now) = (self.plan.options.start.unwrap_or_default(), self.api.clock.now());
        LeasedStream {
            origin: Origin::new(info.name.clone(), info.created, start, &directory.listing(), now),
            directory,
            start_reading: Box::new(move |lane: Arc<Lane>, lease: &Lease| {
                tasks.spawn("shard", read_shard(source.clone(), lane, lease.hash_range.clone()));
            }),
        }
    }

    fn register(&self, registrations: Vec<Arc<Registration>>, worker: Arc<Worker>) {
        let ready = self.observer.ready.clone();
        self.spawn_until_stop("registration", async move {
            try_join_all(registrations.iter().map(|registration| registration.arn(None))).await?;
            worker.initialised.cancelled().await;
            ready.cancel();
            Ok(())
        });
    }

    fn spawn_until_stop(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) {
        let alarm = self.alarm().clone();
        self.tasks.spawn(name, async move {
            if let Some(Err(error)) = unless_cancelled(&alarm.stop, task).await {
                alarm.raise(error);
            }
        });
    }

    fn deadline(&self, share: f64) -> Instant {
        *self.shutdown_began.get_or_init(Instant::now) + self.plan.options.shutdown_timeout.mul_f64(share)
    }

    fn time_out(&self, what: &str) {
        let limit: Duration = self.plan.options.shutdown_timeout;
        let message = format!("shutdown did not finish in {limit:?}: {what}");
        self.alarm().raise(Error::new(ErrorKind::ShutdownTimeout, message));
    }

    /// Runs beside the coordinator, which ends first unless time runs out.
    async fn drain(&self, worker: &Worker) {
        const REPEATS: &str = "Nothing is lost, but the next start repeats some records";
        self.alarm().stop.cancelled().await;
        tracing::info!("shutting down");
        self.flow.stop();
        sleep_until(self.deadline(DRAIN_ENDS)).await;
        if let Some(lane) = self.flow.lanes().iter().find(|lane| !lane.standing().drained) {
            self.time_out(&format!("a batch of {} was not acknowledged. {REPEATS}", lane.key()));
        }
        worker.drain_over.cancel();
        sleep_until(self.deadline(LEASES_END)).await;
        self.time_out(&format!("the lease store did not take the last checkpoints. {REPEATS}"));
    }

    async fn close_client(&self, registrations: &[Arc<Registration>]) {
        let deadline = self.deadline(CLIENT_ENDS);
        let removals = join_all(registrations.iter().map(|registration| registration.remove_if_temporary()));
        match timeout_at(deadline, removals).await {
            Ok(outcomes) => {
                outcomes.into_iter().filter_map(Result::err).for_each(|error| self.alarm().raise(error))
            }
            Err(_) => self
                .time_out("the temporary consumer is still registered. `kinesis-fanout doctor` removes it"),
        }
        self.tasks.abort();
        // Aborted tasks end at their next await, so this can hardly time out.
        drop(timeout_at(deadline, self.tasks.join()).await);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.tasks.abort();
        self.flow.dismantle();
    }
}
