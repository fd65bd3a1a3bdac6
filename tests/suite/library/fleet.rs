use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use kinesis_fanout::{Batch, CancellationToken, ConsumerBuilder, Handle, observe::ShardState};
use parking_lot::Mutex;

use crate::support::{
    audit::*,
    store::{Condition, TestStore},
    *,
};

async fn join(builder: ConsumerBuilder, log: &Arc<Mutex<Vec<u64>>>) -> Handle {
    let (consumer, log) = (builder.start().await.unwrap(), log.clone());
    let handle = consumer.handle();
    let handler = move |batch: Batch| {
        log.lock().extend(numbers(&batch));
        async { Ok(()) }
    };
    tokio::spawn(consumer.run(handler, CancellationToken::new()));
    handle
}

#[tokio::test]
async fn joins_exits_and_reshards_under_load_repeat_nothing_and_keep_order_across_workers() {
    let (kinesis, store, log) = (Kinesis::new(6).await, TestStore::default(), Arc::default());
    let (mut workers, mut written, mut rng) = (Vec::new(), 0, fastrand::Rng::with_seed(1));
    for (step, id) in ["a", "b", "c", "d"].into_iter().enumerate() {
        workers.push(join(store.worker(&kinesis, id).lease_duration(millis(3000)), &log).await);
        if step == 2 {
            workers.remove(0).shutdown();
        }
        kinesis.reshard(&mut rng);
        until("the shards are shared evenly", || {
            kinesis.put(written..written + 5);
            written += 5;
            let loads: Vec<_> = workers.iter().map(|worker| readings(worker).len()).collect();
            let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
            spread <= 1 && loads.iter().sum::<usize>() == kinesis.sim.open_shards(STREAM).unwrap().len()
        })
        .await;
    }
    until("all is read", || log.lock().len() as u64 >= written).await;
    assert_exactly_once(&log.lock(), written);
}

#[tokio::test]
async fn a_worker_takes_no_more_than_its_cap() {
    let (kinesis, store, log) = (Kinesis::new(8).await, TestStore::default(), Arc::default());
    let capped = join(store.worker(&kinesis, "a").max_shards(2), &log).await;
    let other = join(store.worker(&kinesis, "b"), &log).await;
    until("every shard is read", || readings(&other).len() == 6).await;
    assert_eq!(readings(&capped).len(), 2);
}

#[tokio::test]
async fn a_worker_that_is_cut_off_stops_delivering_and_cannot_move_the_checkpoint() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    let mut cut_off = store.worker(&kinesis, "a").max_batch_records(5).start().await.unwrap();
    let stale = next_batch(&mut cut_off).await;
    store.set(Condition::Down);
    let mut successor = store.connect().worker(&kinesis, "b").start().await.unwrap();
    let again = next_batch(&mut successor).await;
    assert_eq!(numbers(&again), Vec::from_iter(0..10));
    assert!(again.shard().fencing_token() > stale.shard().fencing_token());

    stale.ack();
    assert!(cut_off.next().now_or_never().is_none(), "its second batch is queued, and must stay so");
    store.set(Condition::Well);
    until("it knows", || cut_off.handle().snapshot().shards[0].state == ShardState::Elsewhere).await;
    assert_eq!(store.leases()[0].checkpoint.to_string(), "trim-horizon");
}

#[tokio::test]
async fn a_store_outage_pauses_delivery_and_passes_with_no_repeat() {
    let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
    let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
    kinesis.put(0..20);
    let (before, handle) = (read(&mut consumer, 20).await, consumer.handle());
    store.set(Condition::Down);
    until("the leases have lapsed", || readings(&handle).iter().all(|reading| reading.waits.store > 0.0))
        .await;
    kinesis.put(20..40);
    until("records are queued", || handle.snapshot().memory.buffered_bytes > 0).await;
    assert!(consumer.next().now_or_never().is_none());
    store.set(Condition::Well);
    assert_exactly_once(&[before, read(&mut consumer, 20).await].concat(), 40);
}

#[tokio::test]
async fn a_restart_under_the_same_id_does_not_wait_for_its_leases() {
    let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
    kinesis.put(0..10);
    for _ in 0..2 {
        let mut consumer =
            store.worker(&kinesis, "a").lease_duration(millis(3_600_000)).start().await.unwrap();
        assert_exactly_once(&read(&mut consumer, 10).await, 10);
    }
}

#[tokio::test]
async fn children_are_read_when_the_parents_worker_was_killed() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    let before = read(&mut store.worker(&kinesis, "a").start().await.unwrap(), 10).await;
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(10..30);
    assert_at_least_once(&[before, catch_up(store.worker(&kinesis, "b")).await.unwrap()].concat(), 30);
}
