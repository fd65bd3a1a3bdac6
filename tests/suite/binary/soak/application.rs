//! One application's workers, and what reached its destination.

use std::{collections::HashMap, fs, io::Write, sync::Arc};

use kinesis_fanout::ShardId;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use crate::support::{
    audit::*,
    http::{Server, get, status},
    objects::numbers_in,
    process::{Process, Sandbox},
    *,
};

/// Written into the shared output after each kill.
const CRASH: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Path {
    Stdout,
    Http,
    ExactlyOnce,
    MultiLang,
}

#[derive(Clone)]
pub enum Stuck {
    Hanging(ShardId),
    Failing(ShardId),
}

/// Resident KiB, file descriptors and tasks.
type Footprint = [usize; 3];

pub struct Application {
    path: Path,
    sandbox: Sandbox,
    line: String,
    /// The first is never stopped, so that a leak would show in it.
    workers: Vec<Process>,
    footprints: Vec<Footprint>,
    kills: usize,
    stuck: watch::Sender<Option<Stuck>>,
    posted: Arc<Mutex<Vec<u64>>>,
    _destination: Server,
}

async fn destination(stuck: watch::Receiver<Option<Stuck>>, posted: Arc<Mutex<Vec<u64>>>) -> Server {
    Server::answering_later(move |_, body| {
        let (mut stuck, posted) = (stuck.clone(), posted.clone());
        async move {
            let now = stuck.borrow_and_update().clone();
            match now {
                Some(Stuck::Failing(shard)) if body.contains(shard.as_str()) => return status(503).unwrap(),
                Some(Stuck::Hanging(shard)) if body.contains(shard.as_str()) => drop(stuck.changed().await),
                _ => {}
            }
            posted.lock().extend(find(body));
            status(200).unwrap()
        }
    })
    .await
}

impl Application {
    pub async fn start(kinesis: &Kinesis, path: Path, options: &str) -> Self {
        let (stuck, posted) = (watch::Sender::new(None), Arc::<Mutex<_>>::default());
        let destination = destination(stuck.subscribe(), posted.clone()).await;
        let consume = format!("consume orders --app {path:?} --from trim-horizon");
        let (command, workers) = match path {
            Path::Stdout => (format!("{consume} --format raw"), 3),
            Path::Http => (format!("{consume} --sink {} --key-concurrency 4", destination.url), 2),
            Path::ExactlyOnce => (format!("{consume} --sink ./lake --exactly-once --roll-age 3s"), 2),
            Path::MultiLang => ("kcl app.properties".into(), 2),
        };
        // One write for each batch, so that two processors do not tear each other's records.
        let script = r#"processRecords() {
            while [ -e stuck-$shard ]; do sleep 0.2; done
            records=$(echo "$line" | grep -o '"data":"[^"]*' | cut -c9- | base64 -d)
            echo "$records" >> stdout
            checkpoint
        }"#;
        let mut application = Self {
            path,
            sandbox: processor::sandbox(kinesis, "", script),
            line: format!("{command} --checkpoints ./leases.db --listen 0 {options}"),
            workers: Vec::new(),
            footprints: Vec::new(),
            kills: 0,
            stuck,
            posted,
            _destination: destination,
        };
        for _ in 0..workers {
            application.add_worker().await;
        }
        application
    }

    async fn add_worker(&mut self) {
        let worker = self.sandbox.spawn(&self.line);
        worker.url().await;
        self.workers.push(worker);
    }

    pub async fn crash_a_worker(&mut self) {
        self.workers.remove(1).kill().await;
        self.kills += 1;
        self.sandbox.shared_stdout().write_all(format!("\n{}\n", data(CRASH)).as_bytes()).unwrap();
        self.add_worker().await;
    }

    pub async fn replace_a_worker(&mut self) {
        self.workers.remove(1).terminate().await;
        self.add_worker().await;
    }

    /// Until the connection is dropped.
    pub fn lock_the_store(&self) -> Connection {
        let locker = Connection::open(self.sandbox.path("leases.db")).unwrap();
        locker.execute_batch("BEGIN EXCLUSIVE").unwrap();
        locker
    }

    pub fn set_stuck(&self, stuck: Option<Stuck>) {
        let marker =
            |(Stuck::Hanging(shard) | Stuck::Failing(shard))| self.sandbox.path(format!("stuck-{shard}"));
        if let Some(earlier) = self.stuck.send_replace(stuck.clone()) {
            fs::remove_file(marker(earlier)).unwrap();
        }
        if let Some(stuck) = stuck {
            fs::write(marker(stuck), "").unwrap();
        }
    }

    pub async fn take_footprint(&mut self) {
        let worker = &mut self.workers[0];
        assert_eq!(worker.child.try_wait().unwrap(), None, "{:?}: {}", self.path, worker.stderr());
        let id = worker.child.id().unwrap();
        let number_after = |text: &str, label| {
            text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let metrics = get(format!("{}/metrics", worker.url().await)).await.1;
        self.footprints.push([
            number_after(&fs::read_to_string(format!("/proc/{id}/status")).unwrap(), "VmRSS:"),
            fs::read_dir(format!("/proc/{id}/fd")).unwrap().count(),
            number_after(&metrics, "\nkinesis_fanout_runtime_tasks "),
        ]);
    }

    fn delivered(&self) -> Vec<u64> {
        match self.path {
            Path::Http => self.posted.lock().clone(),
            Path::ExactlyOnce => numbers_in(&self.sandbox.path("lake")),
            Path::Stdout | Path::MultiLang => {
                self.sandbox.output().into_iter().filter(|number| *number != CRASH).collect()
            }
        }
    }

    pub async fn audit(&self, written: u64) {
        let path = self.path;
        until(&format!("{path:?} has all"), || distinct(&self.delivered()) >= written).await;
        let mut delivered = self.delivered();
        if path == Path::ExactlyOnce {
            // Each shard has files of its own, so their names give no order across a reshard.
            delivered.sort_unstable();
            assert_exactly_once(&delivered, written);
        }
        let repeated = assert_at_least_once(&delivered, written);
        if path == Path::Stdout {
            assert_repeats_follow_crashes(&self.sandbox.output());
        }

        let (earlier, later) = self.footprints.split_at(self.footprints.len() / 2);
        let [earlier, later] =
            [earlier, later].map(|half| [0, 1, 2].map(|kind| half.iter().map(|it| it[kind]).max().unwrap()));
        println!(
            "{path:?}: {} kills, {repeated} repeated; peak KiB, descriptors and tasks: {earlier:?}, then {later:?}",
            self.kills
        );
        // The number of shards varies, and each has its connections or its child's pipes.
        let slack = match path {
            Path::Stdout => [8192, 12, 24],
            Path::Http | Path::ExactlyOnce | Path::MultiLang => [8192, 40, 80],
        };
        for (kind, slack) in slack.into_iter().enumerate() {
            assert!(later[kind] <= earlier[kind] + slack, "{path:?} grew from {earlier:?} to {later:?}");
        }
    }
}

fn assert_repeats_follow_crashes(output: &[u64]) {
    let (mut crashes, mut crashes_when_seen) = (0, HashMap::new());
    for &number in output {
        crashes += usize::from(number == CRASH);
        assert!(
            crashes_when_seen.insert(number, crashes) != Some(crashes),
            "{number} came again with no crash between"
        );
    }
}
