use std::time::{Duration, SystemTime};

use kinesis_fanout::{
    ErrorKind, OnRetentionGap, StartAt,
    admin::Admin,
    sim::{Fault, Injection, Operation},
    store::Checkpoint,
};

use crate::support::{audit::*, store::TestStore, *};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn each_start_position_begins_where_it_says() {
    for mode in BOTH_MODES {
        let (kinesis, now) = (Kinesis::new(1).await, SystemTime::now());
        for (numbers, age) in [(0..5, 3), (5..10, 1)] {
            kinesis.sim.set_time(now - HOUR * age);
            kinesis.put(numbers);
        }
        kinesis.sim.set_time(SystemTime::now());
        for (start, expected) in
            [(StartAt::TrimHorizon, 0..10), (StartAt::Time(now - HOUR * 2), 5..10), (StartAt::Latest, 0..0)]
        {
            assert_eq!(
                catch_up(kinesis.consumer().mode(mode).start_at(start)).await.unwrap(),
                Vec::from_iter(expected)
            );
        }
    }
}

#[tokio::test]
async fn latest_skips_nothing_across_a_reconnect_even_with_a_wrong_local_clock() {
    for hours in [0, 1, 2] {
        let service_time = || SystemTime::now() - HOUR + HOUR * hours;
        let kinesis = Kinesis::new(1).await;
        kinesis.sim.set_time(service_time() - HOUR / 60);
        kinesis.put(100..105);
        kinesis.sim.set_time(service_time());
        kinesis.sim.inject(Injection::on_event(Fault::Reset).times(usize::MAX));
        let mut consumer = kinesis.consumer().start_at(StartAt::Latest).start().await.unwrap();
        kinesis.put(0..5);
        let calls = kinesis.sim.calls(Operation::SubscribeToShard);
        until("it has subscribed again", || kinesis.sim.calls(Operation::SubscribeToShard) > calls + 1).await;
        kinesis.sim.clear_faults();
        assert_exactly_once(&read(&mut consumer, 5).await, 5);
    }
}

#[tokio::test]
async fn latest_skips_nothing_across_a_crash_before_the_first_event() {
    let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
    kinesis.sim.inject(Injection::on_event(Fault::Silence).times(usize::MAX));
    drop(store.worker(&kinesis, "a").start_at(StartAt::Latest).start().await.unwrap());
    kinesis.put(0..20);
    kinesis.sim.clear_faults();
    assert_exactly_once(&catch_up(store.worker(&kinesis, "b").start_at(StartAt::Latest)).await.unwrap(), 20);
}

#[tokio::test]
async fn empty_events_move_a_start_time_on_to_a_position() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    let _consumer =
        store.worker(&kinesis, "a").start_at(StartAt::Time(SystemTime::now() - HOUR)).start().await.unwrap();
    until("a position is stored", || matches!(store.leases()[0].checkpoint, Checkpoint::After(_))).await;
}

#[tokio::test]
async fn a_shard_that_is_idle_for_longer_than_retention_raises_no_alarm() {
    for mode in BOTH_MODES {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        kinesis.put(0..1);
        for hours in [0, 20, 40, 60] {
            kinesis.sim.set_time(SystemTime::now() + HOUR * hours);
            let mut consumer = store.worker(&kinesis, "a").mode(mode).start().await.unwrap();
            read(&mut consumer, usize::from(hours == 0)).await;
            let recently = SystemTime::now() + HOUR * hours - HOUR;
            until("the checkpoint is recent", || store.leases()[0].checkpoint_time > Some(recently)).await;
            consumer.shutdown().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_checkpoint_past_retention_stops_unless_told_to_go_on() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    drain(store.worker(&kinesis, "a").max_records(5)).await.unwrap();
    kinesis.sim.set_time(SystemTime::now() + HOUR * 30 + HOUR / 2);
    kinesis.put(10..15);
    let error = catch_up(store.worker(&kinesis, "a")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RetentionGap);
    assert_mentions(error, &[kinesis.shards[0].as_str(), "so 6h", "--on-retention-gap"]);
    let going_on = store.worker(&kinesis, "a").on_retention_gap(OnRetentionGap::Continue);
    assert_eq!(catch_up(going_on).await.unwrap(), Vec::from_iter(10..15));
}

#[tokio::test]
async fn a_child_that_expires_before_its_first_checkpoint_is_a_gap_too() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.sim.set_time(SystemTime::now() - HOUR * 22);
    kinesis.put(0..5);
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(5..10);
    kinesis.sim.set_time(SystemTime::now());
    drain(store.worker(&kinesis, "a").max_records(5)).await.unwrap();
    kinesis.sim.set_time(SystemTime::now() + HOUR * 5);
    assert_eq!(catch_up(store.worker(&kinesis, "a")).await.unwrap_err().kind(), ErrorKind::RetentionGap);
}

#[tokio::test]
async fn a_stream_that_was_created_again_stops_until_it_is_reset() {
    let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
    kinesis.put(100..110);
    let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
    read(&mut consumer, 10).await;
    kinesis.sim.delete_stream(STREAM).unwrap();
    kinesis.sim.create_stream(STREAM, 1).unwrap();
    kinesis.put(0..5);
    let while_running = soon(consumer.handle().stopped()).await.unwrap_err();
    for error in [while_running, catch_up(store.worker(&kinesis, "a")).await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::StreamRecreated);
        assert_mentions(error, &["reset"]);
    }
    let admin = Admin::connect(store.worker(&kinesis, "a")).await.unwrap();
    admin.reset(admin.plan_reset(StartAt::TrimHorizon).await.unwrap()).await.unwrap();
    assert_exactly_once(&catch_up(store.worker(&kinesis, "a")).await.unwrap(), 5);
}
