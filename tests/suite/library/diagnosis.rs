//! Each cause but the built-in sinks, on a busy and on a quiet stream.

use std::{future::pending, time::SystemTime};

use futures::future::join_all;
use kinesis_fanout::{
    Batch, BoxError, CancellationToken, ConsumerBuilder, Handler, OnRetentionGap, Unavailable,
    observe::{Bottleneck, Severity},
    sim::{Exception, Fault, Injection},
};
use tokio::time::sleep;

use crate::support::{
    diagnosis::{Pace, assert_named, until_held, until_keeping_up},
    http::Server,
    store::{Condition, TestStore},
    *,
};

async fn accept(_: Batch) -> Result<(), BoxError> {
    Ok(())
}

async fn hang(_held: Batch) -> Result<(), BoxError> {
    pending().await
}

async fn run(builder: ConsumerBuilder, handler: impl Handler) -> Server {
    let consumer = builder.start().await.unwrap();
    let server = Server::serve(consumer.handle().router()).await;
    tokio::spawn(consumer.run(handler, CancellationToken::new()));
    server
}

/// `spoil` is called once a worker with this handler keeps up.
async fn assert_cause(
    handler: impl Handler,
    spoil: impl Fn(&Kinesis, &TestStore),
    cause: &str,
    words: &[&str],
) {
    join_all(Pace::BOTH.map(async |pace| {
        let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
        let server = run(store.worker(&kinesis, "a"), handler.clone()).await;
        until_keeping_up(&server.url).await;
        spoil(&kinesis, &store);
        assert_named(&kinesis, pace, &server.url, cause, words).await;
    }))
    .await;
}

#[tokio::test]
async fn kinesis_the_store_and_the_handler_are_each_named_and_nothing_when_all_is_well() {
    let events = |fault: Fault| {
        move |kinesis: &Kinesis, _: &TestStore| {
            kinesis.sim.inject(Injection::on_event(fault.clone()).times(usize::MAX))
        }
    };
    let store = |condition| move |_: &Kinesis, store: &TestStore| store.set(condition);
    let nothing = |_: &Kinesis, _: &TestStore| {};
    let fail = async |_: Batch| Err(Unavailable::new("the database is away").into());
    let throttling = Fault::Exception(Exception::KmsThrottling);
    tokio::join!(
        assert_cause(accept, nothing, "none", &["Keeping up"]),
        assert_cause(accept, events(throttling), "kinesis", &["failing on 2 shards", "KMSThrottling"]),
        assert_cause(accept, events(Fault::Silence), "kinesis", &["the bottleneck for 2 shards"]),
        assert_cause(accept, store(Condition::Down), "store", &["2 shards", "the test store is down"]),
        assert_cause(accept, store(Condition::Hanging), "store", &["2 shards"]),
        assert_cause(accept, store(Condition::Slow(millis(900))), "store", &["--lease-duration"]),
        assert_cause(hang, nothing, "handler", &["The handler is the bottleneck", "shardId-000000000001"]),
        assert_cause(fail, nothing, "handler", &["The handler is failing", "the database is away"]),
    );
}

#[tokio::test]
async fn batches_that_are_kept_or_dropped_without_an_acknowledgement_are_the_handlers_fault() {
    let cases = Pace::BOTH.into_iter().flat_map(|pace| [(pace, true), (pace, false)]);
    join_all(cases.map(async |(pace, keeps)| {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
        let server = Server::serve(consumer.handle().router()).await;
        until_keeping_up(&server.url).await;
        let mut kept = Vec::new();
        let take = async {
            loop {
                let batch = next_batch(&mut consumer).await;
                kept.extend(keeps.then_some(batch));
            }
        };
        tokio::select! {
            () = assert_named(&kinesis, pace, &server.url, "handler", &["The handler is the bottleneck"]) => {}
            _ = take => {}
        }
    }))
    .await;
}

#[tokio::test]
async fn the_budget_is_named_for_shards_that_would_go_on_with_more() {
    join_all(Pace::BOTH.map(async |pace| {
        let kinesis = Kinesis::with(8, |rules| rules.event_records = 1).await;
        let (records, time) = if pace == Pace::Busy { (200, 100) } else { (1, 3000) };
        (0..8).for_each(|shard| kinesis.put_bulk(shard, 0..records, 20_000));
        let slow = move |held: Batch| async move {
            sleep(millis(time)).await;
            drop(held);
            Ok(())
        };
        let server = run(kinesis.consumer().max_memory(30_000), slow).await;
        until_held(&server.url, &format!("{pace:?}"), 3, |snapshot| snapshot["bottleneck"] == "budget").await;
    }))
    .await;
}

#[tokio::test]
async fn shards_that_nobody_reads_and_another_workers_stuck_ones_are_named() {
    let unowned = Pace::BOTH.map(async |pace| {
        let (kinesis, store) = (Kinesis::new(8).await, TestStore::default());
        let server = run(store.worker(&kinesis, "a").max_shards(3), accept).await;
        assert_named(&kinesis, pace, &server.url, "unowned", &["No worker is reading 5 shards"]).await;
    });
    let stuck = Pace::BOTH.map(async |pace| {
        let (kinesis, store) = (Kinesis::new(8).await, TestStore::default());
        let _stuck = run(store.worker(&kinesis, "stuck").max_shards(4), hang).await;
        let server = run(store.worker(&kinesis, "well").max_shards(4), accept).await;
        until_keeping_up(&server.url).await;
        (0..8).for_each(|shard| kinesis.put_bulk(shard, 0..1, 10));
        assert_named(&kinesis, pace, &server.url, "other_worker", &["late with 4 shards", "on stuck"]).await;
    });
    tokio::join!(join_all(unowned), join_all(stuck));
}

#[tokio::test]
async fn the_worst_comes_first_with_its_count_and_its_furthest_shard() {
    let (kinesis, store) = (Kinesis::new(6).await, TestStore::default());
    for (shard, minutes) in [(0, 90), (1, 10), (2, 50), (3, 20)] {
        kinesis.sim.set_time(SystemTime::now() - millis(minutes * 60_000));
        kinesis.put_bulk(shard, 0..1, 10);
    }
    kinesis.sim.set_time(SystemTime::now());
    let consumer = store.worker(&kinesis, "a").start().await.unwrap();
    let handle = consumer.handle();
    let hang_on_the_first_and_fail = async |batch: Batch| match batch.shard().shard_id().as_str() {
        "shardId-000000000000" => hang(batch).await,
        _ => Err(Unavailable::new("away").into()),
    };
    tokio::spawn(consumer.run(hang_on_the_first_and_fail, CancellationToken::new()));
    let expected = [
        (Severity::Failing, Bottleneck::Handler, 3, kinesis.shards[2].clone()),
        (Severity::Warning, Bottleneck::Handler, 1, kinesis.shards[0].clone()),
    ];
    until("both are found", || {
        let findings = handle.snapshot().findings.into_iter();
        let found = findings.filter_map(|it| Some((it.severity, it.bottleneck, it.shards, it.worst?)));
        found.map(|(a, b, c, worst)| (a, b, c, worst.shard_id().clone())).eq(expected.clone())
    })
    .await;
    assert_mentions(handle.snapshot().summary, &["failing on 3 shards: orders/shardId-000000000002 is 50m"]);
}

#[tokio::test]
async fn retention_gaps_bad_aggregates_and_past_failures_stay_in_view() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    drain(store.worker(&kinesis, "a").max_records(5)).await.unwrap();
    kinesis.sim.set_time(SystemTime::now() + millis(30 * 3_600_000));
    let mut damaged = kpl::aggregate("key", (0..3).map(audit::data));
    damaged.pop();
    kinesis.sim.put(STREAM, "a", damaged).unwrap();
    let consumer =
        store.worker(&kinesis, "a").on_retention_gap(OnRetentionGap::Continue).start().await.unwrap();
    let (handle, began, mut has_failed) = (consumer.handle(), SystemTime::now(), false);
    let fail_once = move |_: Batch| {
        let is_first = !std::mem::replace(&mut has_failed, true);
        async move { if is_first { Err(Unavailable::new("a hiccup").into()) } else { Ok(()) } }
    };
    tokio::spawn(consumer.run(fail_once, CancellationToken::new()));
    let snapshot = until_some("the failure has passed", async || {
        Some(handle.snapshot())
            .filter(|it| it.incidents.handler_failures == 1 && it.bottleneck == Bottleneck::None)
    })
    .await;
    assert_mentions(&snapshot.summary, &["may have expired unread on 1 shard"]);
    assert_mentions(&snapshot.findings[1].summary, &["Damaged KPL aggregates"]);
    assert_mentions(&snapshot.findings[2].summary, &["The handler failed on 1 shard", "a hiccup"]);
    assert_eq!((snapshot.incidents.retention_gaps, snapshot.incidents.bad_aggregates), (1, 1));
    let reading = snapshot.shards[0].reading.clone().unwrap();
    assert!(reading.last_error.is_none() && reading.last_failure.unwrap().at >= began);
}

#[tokio::test]
async fn a_batch_that_outlasts_the_window_shows_its_true_time() {
    let kinesis = Kinesis::with(1, |rules| rules.event_records = 1).await;
    kinesis.put_bulk(0, 0..2, 10);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    let (handle, before) = (consumer.handle(), std::time::Instant::now());
    let time = || handle.snapshot().throughput.handler_time;
    let batch = next_batch(&mut consumer).await;
    until("it has taken 6 s so far", || time() >= millis(6000)).await;
    batch.ack();
    let (took, _next) = (millis(6000)..=before.elapsed(), next_batch(&mut consumer).await);
    until("its end has left the window", || {
        assert!(took.contains(&time()) || before.elapsed() > *took.end() + millis(6000), "{:?}", time());
        before.elapsed() > *took.end() + millis(4500)
    })
    .await;
}
