//! What is stuck holds up nothing else, and nothing begins without a lease or after a stop.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kinesis_fanout::sim::{Fault, Injection, Operation};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::support::{
    audit::*,
    http::{Server, status},
    process::Sandbox,
    *,
};

const HEALTHY: u64 = 1_000_000;

#[tokio::test]
async fn healthy_records_pass_shards_that_hang_or_fail_and_those_then_lose_nothing() {
    for (shards, record_bytes, budget, healthy_bytes, answer) in [
        (30, 20_000, "8MiB", 10, None),
        (30, 20_000, "8MiB", 250_000, Some(503)),
        (1, 6, "8MiB", 10 << 20, Some(503)),
    ] {
        let kinesis = Kinesis::new(shards + 1).await;
        (0..shards as u64)
            .for_each(|shard| kinesis.put_bulk(shard as usize, shard * 50..shard * 50 + 50, record_bytes));
        let (is_stuck, stuck, accepted) = (
            watch::Sender::new(true),
            Arc::new(Mutex::new(HashSet::new())),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (state, stuck_log, log) = (is_stuck.subscribe(), stuck.clone(), accepted.clone());
        let server = Server::answering_later(move |_, body| {
            let (mut state, stuck, log, numbers) =
                (state.clone(), stuck_log.clone(), log.clone(), find(&body));
            async move {
                if numbers[0] < HEALTHY && *state.borrow() {
                    stuck.lock().insert(numbers[0] / 50);
                    match answer {
                        Some(code) => return status(code).unwrap(),
                        None => drop(state.wait_for(|is_stuck| !is_stuck).await),
                    }
                }
                log.lock().extend(numbers);
                status(200).unwrap()
            }
        });
        let (server, sandbox) = (server.await, Sandbox::new(&kinesis));
        let _worker = sandbox.spawn(&format!(
            "consume orders --from 1h --format raw --max-memory {budget} --http-timeout 1h --sink {}",
            server.url
        ));
        until("each is stuck", || stuck.lock().len() == shards).await;
        for number in HEALTHY..HEALTHY + 3 {
            kinesis.put_bulk(shards, number..number + 1, healthy_bytes);
            until("the healthy record arrives", || accepted.lock().contains(&number)).await;
        }
        accepted.lock().clear();
        is_stuck.send_replace(false);
        until("all has arrived", || accepted.lock().len() >= shards * 50).await;
        accepted.lock().sort();
        assert_exactly_once(&accepted.lock(), shards as u64 * 50);
    }
}

#[tokio::test]
async fn commands_that_hang_leave_memory_for_a_healthy_shards_command() {
    // As much budget for each as 200 shards have of 64 MiB.
    let kinesis = Kinesis::new(26).await;
    (0..25).for_each(|shard| kinesis.put_bulk(shard, shard as u64 * 50..shard as u64 * 50 + 50, 20_000));
    let script =
        format!("[ $KINESIS_SHARD_ID = {} ] && exec cat; echo >> hung; exec sleep 600", kinesis.shards[25]);
    let sandbox = Sandbox::new(&kinesis).with_script("script", &script);
    let _worker =
        sandbox.spawn("consume orders --from 1h --max-memory 8MiB --exec-timeout 1h --sink exec:script");
    until("each is stuck", || sandbox.read("hung").len() == 25).await;
    kinesis.put_bulk(25, HEALTHY..HEALTHY + 3, 1000);
    sandbox.until_output(3).await;
}

#[tokio::test]
async fn a_stream_that_cannot_start_or_subscribe_holds_up_no_other() {
    for operation in [Operation::DescribeStreamSummary, Operation::ListShards, Operation::SubscribeToShard] {
        let kinesis = Kinesis::new(200).await;
        kinesis.put(0..5);
        kinesis.sim.create_stream("refunds", 1).unwrap();
        kinesis.sim.put("refunds", "key", data(5)).unwrap();
        kinesis.sim.inject(Injection::on_call(operation, Fault::Silence).stream(STREAM).times(usize::MAX));
        let (sandbox, timeout) =
            (Sandbox::new(&kinesis), if operation == Operation::SubscribeToShard { "1h" } else { "3s" });
        let worker = sandbox.spawn(&format!(
            "consume orders refunds --app app --from 1h --until-caught-up --call-timeout {timeout}"
        ));
        sandbox.until_output(1).await;
        assert_eq!(sandbox.output(), [5]);
        if operation != Operation::SubscribeToShard {
            kinesis.sim.clear_faults();
            worker.wait().await.success();
            assert_eq!(distinct(&sandbox.output()), 6);
        }
    }
}

/// Holds every request until it is told to answer, and keeps the numbers of each.
async fn holding_server() -> (Server, watch::Sender<bool>, Arc<Mutex<Vec<u64>>>) {
    let (answers, begun) = (watch::Sender::new(false), Arc::new(Mutex::new(Vec::new())));
    let (gate, log) = (answers.subscribe(), begun.clone());
    let server = Server::answering_later(move |_, body| {
        log.lock().extend(find(body));
        let mut gate = gate.clone();
        async move { gate.wait_for(|answers| *answers).await.ok().and(status(200)).unwrap() }
    });
    (server.await, answers, begun)
}

#[tokio::test]
async fn no_request_begins_after_the_signal_and_nothing_is_repeated() {
    // Under this budget most of the shards wait for memory to send with.
    let (kinesis, (server, answers, begun)) = (Kinesis::new(200).await, holding_server().await);
    (0..200).for_each(|shard| kinesis.put_bulk(shard, shard as u64 * 2..shard as u64 * 2 + 2, 10));
    let sandbox = Sandbox::new(&kinesis);
    let line = format!(
        "consume orders --app app --from 1h --max-batch-records 1 --max-memory 8MiB --sink {}",
        server.url
    );
    let worker = sandbox.spawn(&format!("{line} --listen 0"));
    let is_full = async || {
        let free = worker.snapshot().await["memory"]["free_bytes"].as_u64().unwrap();
        (free < 48 << 10 && !begun.lock().is_empty()).then_some(())
    };
    until_some("the budget is full", is_full).await;
    worker.signal(Signal::SIGTERM);
    worker.until_says("shutting down").await;
    answers.send_replace(true);
    worker.wait().await.success();
    assert!(begun.lock().len() < 200 && begun.lock().iter().all(|number| number % 2 == 0), "{begun:?}");
    sandbox.run(&format!("{line} --until-caught-up")).await.success();
    begun.lock().sort();
    assert_exactly_once(&begun.lock(), 400);
}

#[tokio::test]
async fn no_request_begins_once_the_lease_has_run_out() {
    let (kinesis, (server, answers, begun)) = (Kinesis::new(100).await, holding_server().await);
    (0..100).for_each(|shard| kinesis.put_bulk(shard, shard as u64 * 2..shard as u64 * 2 + 2, 10));
    let sandbox = Sandbox::new(&kinesis);
    let worker = sandbox.spawn(&format!(
        "consume orders --app app --checkpoints ./db --lease-duration 1500ms --from 1h --max-batch-records 1 --listen 0 --sink {}",
        server.url
    ));
    until("every shard has a request under way", || begun.lock().len() == 100).await;
    let locker = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    locker.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let all = async |holds: fn(&serde_json::Value) -> bool| {
        worker.snapshot().await["shards"]
            .as_array()
            .unwrap()
            .iter()
            .all(|shard| holds(&shard["reading"]))
            .then_some(())
    };
    until_some("the leases have lapsed", async || all(|it| it["waits"]["store"].as_f64() > Some(0.0)).await)
        .await;
    answers.send_replace(true);
    until_some("the answers are in", async || all(|it| it["unacked_records"] == 0).await).await;
    assert_eq!(begun.lock().len(), 100);
    drop(locker);
    until("the rest is sent", || begun.lock().len() == 200).await;
}

#[tokio::test]
async fn an_object_leaves_out_the_records_of_a_lease_that_is_lost() {
    let (kinesis, is_down) = (Kinesis::new(2).await, Arc::new(AtomicBool::new(true)));
    (0..2).for_each(|shard| kinesis.put_bulk(shard, shard as u64..shard as u64 + 1, 10));
    let state = is_down.clone();
    let s3 = s3::S3::new(move |call| {
        s3::error(503, "SlowDown").filter(|_| call.method == "PUT" && state.load(Relaxed))
    })
    .await;
    let sandbox = s3.sandbox(&kinesis);
    let worker = sandbox.spawn("consume orders --app app --checkpoints ./db --lease-duration 1500ms --from 1h --sink s3://b --roll-age 1s");
    worker.until_says("SlowDown").await;
    let steal =
        "UPDATE kinesis_fanout_leases SET owner = 'thief', counter = counter + 1 WHERE shard_id LIKE '%1'";
    let database = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    until("the first shard's record is written", || {
        database.execute(steal, []).unwrap();
        is_down.store(!worker.stderr().contains("lost the lease"), Relaxed);
        !s3.numbers("").is_empty()
    })
    .await;
    assert_eq!(s3.numbers(""), [0]);
}
