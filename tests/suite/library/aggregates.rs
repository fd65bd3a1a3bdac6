use std::time::SystemTime;

use kinesis_fanout::{
    StartAt,
    sim::{Fault, Injection},
};

use crate::support::{audit::*, kpl::aggregate, store::TestStore, *};

#[tokio::test]
async fn a_crash_after_three_of_ten_goes_on_at_the_fourth() {
    for mode in BOTH_MODES {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        kinesis.sim.put(STREAM, "a", aggregate("key", (0..10).map(data))).unwrap();
        let mut consumer = store.worker(&kinesis, "a").mode(mode).max_batch_records(3).start().await.unwrap();
        read(&mut consumer, 3).await;
        until("the third is stored", || store.leases()[0].checkpoint.to_string().ends_with(":2")).await;
        drop(consumer);
        assert_eq!(catch_up(store.worker(&kinesis, "a").mode(mode)).await.unwrap(), Vec::from_iter(3..10));
    }
}

#[tokio::test]
async fn a_reconnect_after_an_aggregate_repeats_none_of_it() {
    let kinesis = Kinesis::with(1, |rules| rules.event_records = 1).await;
    (0..3).for_each(|index| {
        kinesis.sim.put(STREAM, "a", aggregate("key", (index * 5..index * 5 + 5).map(data))).unwrap()
    });
    kinesis.sim.inject(Injection::on_event(Fault::Cut).skip(1));
    assert_exactly_once(&catch_up(kinesis.consumer()).await.unwrap(), 15);
}

#[tokio::test]
async fn foreign_and_damaged_aggregates_are_delivered_and_counted() {
    let (kinesis, start) = (Kinesis::new(2).await, SystemTime::now() - millis(1000));
    // The key belongs to one of the two shards, and so is foreign to the other.
    for shard in &kinesis.shards {
        kinesis.sim.put_to_shard(STREAM, shard, Some("a"), aggregate("key", (0..3).map(data))).unwrap();
    }
    let mut damaged = aggregate("key", (0..3).map(data));
    damaged.pop();
    kinesis.sim.put(STREAM, "a", damaged.clone()).unwrap();
    let (mut consumer, mut records) =
        (kinesis.consumer().start_at(StartAt::Time(start)).start().await.unwrap(), Vec::new());
    while records.len() < 7 {
        let batch = next_batch(&mut consumer).await;
        records.extend_from_slice(batch.records());
        batch.ack();
    }
    assert!(records.iter().any(|record| record.data() == &damaged));
    let counts = readings(&consumer.handle())
        .iter()
        .fold((0, 0), |sum, it| (sum.0 + it.out_of_range_records, sum.1 + it.bad_aggregates));
    assert_eq!(counts, (3, 1));
}

#[tokio::test]
async fn aggregates_can_be_left_packed() {
    let (kinesis, packed) = (Kinesis::new(1).await, aggregate("key", (0..3).map(data)));
    kinesis.sim.put(STREAM, "a", packed.clone()).unwrap();
    let mut consumer = kinesis.consumer().deaggregate(false).start().await.unwrap();
    assert_eq!(next_batch(&mut consumer).await.records()[0].data(), &packed);
}
