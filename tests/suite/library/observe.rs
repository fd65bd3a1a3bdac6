use std::num::NonZeroUsize;

use axum::Router;
use kinesis_fanout::{
    Batch, CancellationToken, Handle,
    observe::{Bottleneck, ShardState},
    sim::{Exception, Fault, Injection},
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;

use crate::support::{
    http::{Server, get},
    store::{Condition, TestStore},
    *,
};

async fn until_named(handle: &Handle, bottleneck: Bottleneck, words: &[&str]) {
    let mut last = String::new();
    until(&format!("the bottleneck is {bottleneck:?}"), || {
        let snapshot = handle.snapshot();
        if last != snapshot.summary {
            println!("{}", snapshot.summary);
        }
        last = snapshot.summary;
        snapshot.bottleneck == bottleneck && words.iter().all(|word| last.contains(word))
    })
    .await;
}

#[tokio::test]
async fn a_blocked_handler_is_named_with_its_shard_whose_lag_keeps_growing() {
    let kinesis = Kinesis::with(2, |rules| rules.event_records = 1).await;
    let mut consumer = kinesis.consumer().start().await.unwrap();
    let handle = consumer.handle();
    until_named(&handle, Bottleneck::None, &["Keeping up"]).await;
    kinesis.put_bulk(1, 0..10, 10);
    let _in_hand = next_batch(&mut consumer).await;
    until_named(&handle, Bottleneck::Handler, &["1 shard:", kinesis.shards[1].as_str()]).await;
    let lag = handle.snapshot().lag;
    until("the lag has grown", || handle.snapshot().lag > lag + millis(1000)).await;
    let [calm, blocked] = &readings(&handle)[..] else { panic!() };
    assert_eq!((blocked.queue_remaining, blocked.unacked_records, calm.queue_remaining), (0, 1, 2));
    assert!(blocked.backpressure > 0.5 && calm.backpressure == 0.0 && calm.lag < blocked.lag);
}

#[tokio::test]
async fn the_budget_is_named_until_it_is_raised() {
    let kinesis = Kinesis::with(8, |rules| rules.event_records = 1).await;
    (0..8).for_each(|shard| kinesis.put_bulk(shard, 0..100, 20_000));
    let consumer = kinesis.consumer().max_memory(30_000).start().await.unwrap();
    let handle = consumer.handle();
    let slow = async |_held: Batch| {
        sleep(millis(400)).await;
        Ok(())
    };
    tokio::spawn(consumer.run(slow, CancellationToken::new()));
    until_named(&handle, Bottleneck::Budget, &["memory budget"]).await;
    handle.set_max_memory(NonZeroUsize::new(64 << 20).unwrap());
    until_named(&handle, Bottleneck::Handler, &["8 shards"]).await;
}

#[tokio::test]
async fn kinesis_is_named_when_it_fails_and_when_it_sends_a_backlog_slowly() {
    let kinesis = Kinesis::with(1, |rules| (rules.read_rate, rules.event_records) = (Some(1000), 1)).await;
    kinesis.sim.set_time(std::time::SystemTime::now() - millis(600_000));
    kinesis.put_bulk(0, 0..1000, 100);
    kinesis.sim.set_time(std::time::SystemTime::now());
    let consumer = kinesis.consumer().start().await.unwrap();
    let handle = consumer.handle();
    tokio::spawn(consumer.run(async |_: Batch| Ok(()), CancellationToken::new()));
    until_named(&handle, Bottleneck::Kinesis, &["10m"]).await;
    kinesis.sim.inject(Injection::on_event(Fault::Exception(Exception::KmsThrottling)).times(usize::MAX));
    until_named(&handle, Bottleneck::Kinesis, &["KMSThrottlingException"]).await;
    assert_eq!(handle.snapshot().shards[0].state, ShardState::Retrying);
}

#[tokio::test]
async fn the_store_is_named_and_the_mounted_probes_follow() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    let consumer = store.worker(&kinesis, "a").start().await.unwrap();
    let handle = consumer.handle();
    let server = Server::serve(Router::new().nest("/kinesis", handle.router())).await;
    let probes = async || {
        (
            get(format!("{}/kinesis/healthz", server.url)).await.0,
            get(format!("{}/kinesis/readyz", server.url)).await.0,
        )
    };
    assert_eq!(probes().await, (200, 200));
    store.set(Condition::Down);
    until_named(&handle, Bottleneck::Store, &["the test store is down"]).await;
    assert_eq!(probes().await, (200, 503));
    store.set(Condition::Well);
    until_named(&handle, Bottleneck::None, &[]).await;
    consumer.shutdown().await.unwrap();
    assert_eq!(probes().await, (503, 503));
    let write = http::client().post(format!("{}/kinesis/snapshot", server.url)).send().await.unwrap();
    assert_eq!(write.status(), 405);
}

#[tokio::test]
async fn a_finished_shards_series_go_away_and_the_totals_stay() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..7);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    read(&mut consumer, 7).await;
    let server = Server::serve(consumer.handle().router()).await;
    let metrics = async || get(format!("{}/metrics", server.url)).await.1;
    let labels = r#"{stream="orders",shard="shardId-000000000000"}"#;
    assert_mentions(
        metrics().await,
        &[
            &format!("kinesis_fanout_records_total{labels} 7"),
            &format!("kinesis_fanout_queue_remaining{labels} 2"),
        ],
    );
    let manual = include_str!("../../../docs/monitoring.md");
    for line in metrics().await.lines().filter_map(|line| line.strip_prefix("# HELP kinesis_fanout_")) {
        assert_mentions(manual, &[&format!("`{}`", line.split(' ').next().unwrap())]);
    }
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    until_some("the series are gone", async || {
        (!metrics().await.contains("shardId-000000000000")).then_some(())
    })
    .await;
    until("the row is gone", || shard(&consumer.handle(), &kinesis.shards[0]).is_none()).await;
    assert_eq!(consumer.handle().snapshot().throughput.records, 7);
}

#[tokio::test]
async fn metrics_reach_the_facades_recorder() {
    let (kinesis, recorder) = (Kinesis::new(1).await, PrometheusBuilder::new().build_recorder());
    // The test's runtime has one thread, so this covers the consumer's tasks.
    let _installed = metrics::set_default_local_recorder(&recorder);
    kinesis.put(0..3);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    read(&mut consumer, 3).await;
    let series = r#"kinesis_fanout_records_total{stream="orders",shard="shardId-000000000000"} 3"#;
    until("they are recorded", || recorder.handle().render().contains(series)).await;
}

#[tokio::test]
async fn a_consumer_can_keep_its_metrics_from_the_facade() {
    let (kinesis, recorder) = (Kinesis::new(1).await, PrometheusBuilder::new().build_recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    kinesis.put(0..3);
    let mut consumer = kinesis.consumer().report_metrics(false).start().await.unwrap();
    read(&mut consumer, 3).await;
    // The rate falls only as samples are taken.
    let handle = consumer.handle();
    until("the records are counted", || handle.snapshot().throughput.records == 3).await;
    until("they are history", || handle.snapshot().throughput.records_out_per_second == 0.0).await;
    assert_eq!(recorder.handle().render(), "");
}
