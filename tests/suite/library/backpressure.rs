use std::num::NonZeroUsize;

use futures::{FutureExt, StreamExt};
use kinesis_fanout::{
    Ack, ShardKey,
    observe::ShardState,
    sim::{Fault, Injection, Operation},
};

use crate::support::{audit::*, store::TestStore, *};

#[tokio::test]
async fn thirty_two_shards_flow_when_a_connection_takes_five_streams() {
    let kinesis = Kinesis::with(32, |rules| rules.streams_per_connection = 5).await;
    (0..32).for_each(|shard| kinesis.put_bulk(shard, 0..3, 10));
    let mut consumer = kinesis.consumer().call_timeout(millis(3_600_000)).start().await.unwrap();
    assert_eq!(read(&mut consumer, 96).await.len(), 96);
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 32);
}

#[tokio::test]
async fn seven_unread_shards_do_not_stop_the_eighth_on_their_connection() {
    let kinesis =
        Kinesis::with(8, |rules| (rules.streams_per_connection, rules.event_bytes) = (100, 200_000)).await;
    (0..8).for_each(|shard| kinesis.put_bulk(shard, 0..80, 50_000));
    let mut consumer = kinesis.consumer().subscribe_pool_size(1).start().await.unwrap();
    let (mut held, mut eighth) = (Vec::new(), Vec::new());
    while eighth.len() < 160 {
        let batch = next_batch(&mut consumer).await;
        if *batch.shard().shard_id() != kinesis.shards[7] {
            held.push(batch);
            continue;
        }
        eighth.extend(numbers(&batch));
        batch.ack();
        if eighth.len() == 80 {
            // By now the others have filled their windows.
            kinesis.put_bulk(7, 80..160, 50_000);
        }
    }
    assert_exactly_once(&eighth, 160);
    assert!(held.len() <= 7 * 2, "two credits each");
}

#[tokio::test]
async fn a_blocked_handler_stays_within_the_budget_keeps_its_leases_and_trips_no_timeout() {
    const BUDGET: usize = 1 << 20;
    let (kinesis, store) =
        (Kinesis::with(8, |rules| rules.event_bytes = 100_000).await, TestStore::default());
    (0..8).for_each(|shard| kinesis.put_bulk(shard, shard as u64 * 100..shard as u64 * 100 + 100, 20_000));
    let builder =
        store.worker(&kinesis, "a").max_memory(BUDGET).idle_timeout(millis(2000)).lease_duration(millis(600));
    let mut consumer = builder.start().await.unwrap();
    let handle = consumer.handle();
    until("five lease periods have passed", || {
        let memory = handle.snapshot().memory;
        assert!(memory.buffered_bytes <= BUDGET && memory.window_bytes <= BUDGET * 3 / 4, "{memory:?}");
        store.leases().iter().all(|lease| lease.counter > 15)
    })
    .await;
    assert!(store.leases().iter().all(|lease| lease.fencing_token == 1), "a lease was taken again");
    let mut numbers = read(&mut consumer, 800).await;
    numbers.sort();
    assert_exactly_once(&numbers, 800);
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 8, "backpressure cancels no subscription");
}

#[tokio::test]
async fn a_10_mib_record_passes_under_an_8_mib_budget() {
    for mode in BOTH_MODES {
        let kinesis = Kinesis::new(2).await;
        kinesis.put_bulk(0, 0..1, 10 << 20);
        kinesis.put_bulk(1, 1..20, 100);
        assert_exactly_once(
            &drain(kinesis.consumer().mode(mode).max_memory(8 << 20).max_records(20)).await.unwrap(),
            20,
        );
    }
}

#[tokio::test]
async fn an_event_of_ten_thousand_records_is_cut_to_the_caps() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put_bulk(0, 0..10_000, 10);
    for (builder, size) in
        [(kinesis.consumer().max_batch_records(500), 500), (kinesis.consumer().max_batch_bytes(2500), 250)]
    {
        let batches = builder.max_records(10_000).start().await.unwrap().map(|batch| {
            let batch = batch.unwrap();
            (batch.records().len(), batch.ack()).0
        });
        assert_eq!(soon(batches.collect::<Vec<_>>()).await, vec![size; 10_000 / size]);
    }
}

#[tokio::test]
async fn the_next_event_is_asked_for_only_when_a_credit_returns() {
    let kinesis = Kinesis::with(1, |rules| rules.event_records = 1).await;
    kinesis.put(0..10);
    let mut consumer = kinesis.consumer().start().await.unwrap();
    let handle = consumer.handle();
    let mut held = vec![next_batch(&mut consumer).await, next_batch(&mut consumer).await];
    for raise in [false, true] {
        until("it waits for a credit", || handle.snapshot().shards[0].state == ShardState::Backpressured)
            .await;
        assert!(consumer.next().now_or_never().is_none());
        if raise {
            handle.set_prefetch(NonZeroUsize::new(3).unwrap())
        } else {
            held.remove(0).ack()
        }
        held.push(next_batch(&mut consumer).await);
    }
    assert_eq!(held.iter().flat_map(numbers).collect::<Vec<_>>(), [1, 2, 3]);
}

#[tokio::test]
async fn max_unacked_bounds_deferred_batches_and_asks_for_a_flush() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..30);
    let mut consumer = kinesis.consumer().max_unacked(10).start().await.unwrap();
    let (handle, first) = (consumer.handle(), next_batch(&mut consumer).await.defer());
    soon(handle.flush_wanted()).await;
    assert!(consumer.next().now_or_never().is_none());
    handle.set_max_unacked(NonZeroUsize::new(15).unwrap());
    let second = next_batch(&mut consumer).await.defer();
    assert_eq!(handle.snapshot().unacked_records, 15);
    [second, first].into_iter().for_each(Ack::ack);
    assert_eq!(read(&mut consumer, 15).await, Vec::from_iter(15..30));
}

#[tokio::test]
async fn a_dropped_batch_or_token_comes_again_with_all_that_followed() {
    for defers in [false, true] {
        let kinesis = Kinesis::new(1).await;
        kinesis.put(0..9);
        let mut consumer = kinesis.consumer().max_batch_records(3).start().await.unwrap();
        next_batch(&mut consumer).await.ack();
        let dropped = next_batch(&mut consumer).await;
        next_batch(&mut consumer).await.ack();
        if defers {
            drop(dropped.defer())
        } else {
            drop(dropped)
        }
        assert_eq!(read(&mut consumer, 6).await, Vec::from_iter(3..9));
    }
}

#[tokio::test]
async fn a_paused_shard_or_stream_stands_still_through_dropped_connections_and_resumes() {
    let kinesis = Kinesis::new(2).await;
    let mut consumer = kinesis.consumer().spawn().unwrap();
    let (handle, first) = (consumer.handle(), ShardKey::new(STREAM, kinesis.shards[0].clone()));
    handle.pause_shard(&first);
    kinesis.put_bulk(0, 0..5, 10);
    kinesis.put_bulk(1, 5..10, 10);
    kinesis.sim.inject(Injection::on_event(Fault::Reset).times(3));
    assert_eq!(read(&mut consumer, 5).await, Vec::from_iter(5..10));
    handle.pause_stream(&STREAM.into());
    handle.resume_shard(&first);
    assert!(handle.snapshot().shards.iter().all(|shard| shard.state == ShardState::Paused));
    // In the time that another consumer takes to read it all, a shard that was not paused would too.
    catch_up(kinesis.consumer()).await.unwrap();
    assert!(consumer.next().now_or_never().is_none());
    assert_eq!(readings(&handle)[0].buffered_bytes, 0);
    handle.resume_stream(&STREAM.into());
    assert_eq!(read(&mut consumer, 5).await, Vec::from_iter(0..5));
}

#[tokio::test]
async fn a_live_stream_takes_turns_with_one_that_backfills() {
    let kinesis = Kinesis::with(24, |rules| rules.event_records = 1).await;
    (0..24).for_each(|shard| kinesis.put_bulk(shard, 0..20, 100));
    kinesis.sim.create_stream("live", 1).unwrap();
    let mut consumer = kinesis.consumer().stream("live").start().await.unwrap();
    let (handle, has_event) =
        (consumer.handle(), |reading: &kinesis_fanout::observe::Reading| reading.queue_remaining < 2);
    until("the backfill is queued", || readings(&handle).iter().filter(|it| has_event(it)).count() == 24)
        .await;
    kinesis.sim.put("live", "key", data(999)).unwrap();
    until("the live record is queued", || readings(&handle).iter().all(has_event)).await;
    assert!(read(&mut consumer, 2).await.contains(&999));
}
