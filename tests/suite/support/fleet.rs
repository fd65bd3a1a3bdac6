//! What a fleet of real processes must do on any store.

use std::{cell::Cell, time::Instant};

use nix::sys::signal::Signal;
use serde::Deserialize;
use tokio::time::interval;

use super::{
    Kinesis, audit, http, millis,
    process::{Process, Sandbox},
    until_some,
};

const SHARDS: usize = 8;

#[derive(Deserialize)]
struct Snapshot {
    shards: Vec<Shard>,
}

#[derive(Deserialize)]
struct Shard {
    state: String,
}

async fn until_reading(worker: &Process, shards: usize) {
    let url = format!("{}/snapshot", worker.url().await);
    until_some(&format!("a worker reads {shards} shards"), async || {
        let snapshot: Snapshot = serde_json::from_str(&http::get(&url).await.1).unwrap();
        (snapshot.shards.iter().filter(|shard| shard.state == "reading").count() == shards).then_some(())
    })
    .await;
}

/// Not in the middle of a SQLite commit, whose lock would hold up every other worker too.
fn freeze(worker: &Process, sandbox: &Sandbox) {
    let database = rusqlite::Connection::open(sandbox.path("leases.db")).unwrap();
    loop {
        worker.signal(Signal::SIGSTOP);
        if database.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_ok() {
            return;
        }
        worker.signal(Signal::SIGCONT);
    }
}

/// Joins, SIGTERM, `kill -9` and SIGSTOP under load, with the default lease and the service's 5 s
/// rule. With `--nocapture` it prints how long each took; nothing is asserted about that.
pub async fn survives_joins_and_exits(checkpoints: &str, configure: impl FnOnce(Sandbox) -> Sandbox) {
    let kinesis = Kinesis::with(SHARDS, |rules| rules.subscribe_spacing = millis(5000)).await;
    let sandbox = configure(Sandbox::new(&kinesis).without("KINESIS_FANOUT_SUBSCRIBE_SPACING"));
    let app = format!("fleet-{}", fastrand::u32(..));
    let line =
        format!("consume orders --app {app} --checkpoints {checkpoints} --from trim-horizon --listen 0");
    let worker = |id: &str| sandbox.spawn(&format!("{line} --worker-id {id}"));
    let written = Cell::new(0);
    let produce = async {
        let mut ticks = interval(millis(50));
        loop {
            ticks.tick().await;
            kinesis.put(written.get()..written.get() + 10);
            written.set(written.get() + 10);
        }
    };
    let timed = async |what: &str, worker: &Process, shards: usize| {
        let began = Instant::now();
        until_reading(worker, shards).await;
        println!("{}: {what}: {:.2?}", checkpoints.split(':').next().unwrap(), began.elapsed());
        // Until its subscriptions are old enough to be replaced, as they nearly always are in service.
        sandbox.until_output(written.get() + 1000).await;
    };
    let events = async {
        let first = worker("first");
        timed("cold start", &first, SHARDS).await;
        let second = worker("second");
        timed("join", &second, SHARDS / 2).await;
        tokio::join!(first.terminate(), timed("SIGTERM", &second, SHARDS));
        let output = sandbox.output();
        assert_eq!(audit::distinct(&output), output.len() as u64, "a handoff repeated records");

        second.kill().await;
        let second = worker("second");
        timed("restart under the same id", &second, SHARDS).await;
        let third = worker("third");
        timed("join", &third, SHARDS / 2).await;
        second.kill().await;
        timed("kill -9", &third, SHARDS).await;

        let fourth = worker("fourth");
        timed("join", &fourth, SHARDS / 2).await;
        freeze(&third, &sandbox);
        timed("SIGSTOP", &fourth, SHARDS).await;
        third.signal(Signal::SIGCONT);
        third.until_says("lost the lease").await;
        until_reading(&fourth, SHARDS / 2).await;
        [third, fourth]
    };
    let workers = tokio::select! {
        workers = events => workers,
        never = produce => never,
    };
    sandbox.until_output(written.get()).await;
    futures::future::join_all(workers.map(Process::terminate)).await;
    audit::assert_at_least_once(&sandbox.output(), written.get());
}
