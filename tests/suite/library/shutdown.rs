use futures::StreamExt;
use kinesis_fanout::{
    Batch, CancellationToken, ErrorKind,
    observe::{Phase, ShardState},
    sim::{Fault, Injection, Operation},
};
use tokio::runtime::Handle as Runtime;

use crate::support::{
    store::{Condition, TestStore},
    *,
};

#[tokio::test]
async fn shutdown_cancels_then_waits_for_work_in_hand_then_closes_the_client() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    let mut consumer = store.worker(&kinesis, "a").max_batch_records(4).start().await.unwrap();
    let (handle, in_hand) = (consumer.handle(), next_batch(&mut consumer).await);
    handle.shutdown();
    until("it drains", || handle.snapshot().shards[0].state == ShardState::Draining).await;
    assert!(consumer.next().await.is_none());
    assert_eq!(handle.snapshot().phase, Phase::Stopping);
    assert!(store.leases()[0].owner.is_some());
    in_hand.ack();
    soon(consumer.shutdown()).await.unwrap();
    assert!(store.leases()[0].owner.is_none());
    until("the connections are closed", || kinesis.sim.connections() == 0).await;
    assert_eq!(catch_up(store.worker(&kinesis, "b")).await.unwrap(), Vec::from_iter(4..10));
}

#[tokio::test]
async fn a_handler_that_never_returns_times_the_shutdown_out_and_loses_nothing() {
    let (kinesis, store, stop) = (Kinesis::new(1).await, TestStore::default(), CancellationToken::new());
    kinesis.put(0..5);
    let consumer = store.worker(&kinesis, "a").shutdown_timeout(millis(500)).start().await.unwrap();
    let stopper = stop.clone();
    let stuck = move |batch: Batch| {
        stopper.cancel();
        async move { (std::future::pending().await, batch).0 }
    };
    assert_eq!(soon(consumer.run(stuck, stop)).await.unwrap_err().kind(), ErrorKind::ShutdownTimeout);
    assert_eq!(catch_up(store.worker(&kinesis, "b")).await.unwrap(), Vec::from_iter(0..5));
}

#[tokio::test]
async fn a_store_that_never_answers_times_the_shutdown_out() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    let consumer = store.worker(&kinesis, "a").shutdown_timeout(millis(300)).start().await.unwrap();
    until("it holds the lease", || !readings(&consumer.handle()).is_empty()).await;
    store.set(Condition::Hanging);
    assert_mentions(soon(consumer.shutdown()).await.unwrap_err(), &["lease store"]);
}

#[tokio::test]
async fn it_stops_while_any_call_goes_unanswered() {
    use Operation::*;
    for operation in
        [DescribeStreamSummary, ListShards, DescribeStreamConsumer, RegisterStreamConsumer, SubscribeToShard]
    {
        let kinesis = Kinesis::new(1).await;
        kinesis.sim.inject(Injection::on_call(operation, Fault::Silence));
        let consumer = kinesis.consumer().call_timeout(millis(3_600_000)).spawn().unwrap();
        until("the call hangs", || kinesis.sim.pending_faults() == 0).await;
        soon(consumer.shutdown()).await.unwrap();
        assert!(kinesis.sim.consumers(STREAM).unwrap().is_empty());
    }
}

#[tokio::test]
async fn no_task_outlives_a_consumer_that_is_dropped() {
    let kinesis = Kinesis::new(8).await;
    let tasks = || Runtime::current().metrics().num_alive_tasks();
    let before = tasks();
    kinesis.put(0..100);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    let (handle, batch) = (consumer.handle(), next_batch(&mut consumer).await);
    assert!(tasks() > before);
    drop(consumer);
    until("its tasks are gone", || tasks() == before).await;
    batch.ack();
    assert_eq!(handle.snapshot().memory.buffered_bytes, 0);
}
