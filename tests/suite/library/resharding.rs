use futures::{FutureExt, StreamExt};
use kinesis_fanout::{
    StartAt,
    observe::ShardState,
    sim::Operation,
    store::{Checkpoint, LeaseStore, Position, Write},
};

use crate::support::{
    audit::*,
    store::{Condition, TestStore, scope},
    *,
};

#[tokio::test]
async fn random_reshards_before_and_during_a_run_keep_each_keys_order() {
    let cases = (0..3).flat_map(|seed| BOTH_MODES.map(|mode| (seed, mode)));
    let runs = cases.map(async |(seed, mode)| {
        let kinesis =
            Kinesis::with(3, |rules| (rules.shards_per_page, rules.announces_shard_end) = (2, seed != 0))
                .await;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut step = |index: u64| {
            kinesis.put(index * 100..index * 100 + 100);
            kinesis.reshard(&mut rng);
        };
        (0..5).for_each(&mut step);
        let (mut consumer, mut numbers) = (kinesis.consumer().mode(mode).start().await.unwrap(), Vec::new());
        for index in 5..10 {
            step(index);
            numbers.extend(read(&mut consumer, 1).await);
        }
        numbers.extend(read(&mut consumer, 1000 - numbers.len()).await);
        assert_exactly_once(&numbers, 1000);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn at_latest_children_are_read_from_their_start_and_each_shard_is_subscribed_once() {
    let kinesis = Kinesis::new(1).await;
    let mut consumer = kinesis.consumer().start_at(StartAt::Latest).start().await.unwrap();
    kinesis.put(0..50);
    let [lower, upper] = kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(50..100);
    kinesis.sim.merge(STREAM, &lower, &upper).unwrap();
    kinesis.put(100..150);
    assert_exactly_once(&read(&mut consumer, 150).await, 150);
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 4);
}

#[tokio::test]
async fn a_merged_child_waits_for_its_slow_parent_while_the_empty_one_finishes() {
    let kinesis = Kinesis::new(2).await;
    kinesis.put_bulk(0, 0..1, 10);
    let child = kinesis.sim.merge(STREAM, &kinesis.shards[0], &kinesis.shards[1]).unwrap();
    kinesis.put(1..2);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    let (handle, slow) = (consumer.handle(), next_batch(&mut consumer).await.defer());
    until("the empty parent is finished", || {
        shard(&handle, &kinesis.shards[1]).unwrap().state == ShardState::Finished
    })
    .await;
    assert_eq!(shard(&handle, &child).unwrap().state, ShardState::WaitingForParent);
    assert!(consumer.next().now_or_never().is_none());
    slow.ack();
    assert_eq!(read(&mut consumer, 1).await, [1]);
}

#[tokio::test]
async fn finished_rows_are_removed_and_their_shards_never_read_again() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    let first = catch_up(store.worker(&kinesis, "a")).await.unwrap();
    kinesis.put(10..20);
    let children = kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(20..40);
    let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
    assert_exactly_once(&[first, read(&mut consumer, 30).await].concat(), 40);
    until("only the children have rows", || {
        store.leases().iter().map(|row| row.key.shard_id()).eq(&children)
    })
    .await;
    consumer.shutdown().await.unwrap();
    assert!(catch_up(store.worker(&kinesis, "a")).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_crash_after_any_write_around_a_shards_end_loses_nothing() {
    let runs = (0..12).map(async |writes| {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
        kinesis.put(0..10);
        let mut seen = read(&mut consumer, 10).await;
        store.set(Condition::Dying(writes));
        kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
        kinesis.put(10..40);
        let reading = consumer.for_each(|batch| {
            let batch = batch.unwrap();
            seen.extend(numbers(&batch));
            batch.ack();
            async {}
        });
        tokio::select! {
            () = reading => unreachable!(),
            () = until("the store has died", || store.condition() == Condition::Dying(0)) => {}
        }
        seen.extend(catch_up(store.connect().worker(&kinesis, "a")).await.unwrap());
        assert_at_least_once(&seen, 40);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn a_position_past_a_closed_shards_last_possible_number_is_its_end() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(100..101);
    catch_up(store.worker(&kinesis, "a")).await.unwrap();
    let mut lease = store.leases().remove(0);
    let beyond = format!("{}999999", &lease.checkpoint.to_string()[..50]);
    lease.checkpoint = Checkpoint::After(Position::new(beyond.parse().unwrap(), 0));
    assert_eq!(store.update(&scope(), &lease, lease.counter).await.unwrap(), Write::Applied);
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(0..10);
    assert_exactly_once(&catch_up(store.worker(&kinesis, "a")).await.unwrap(), 10);
}
