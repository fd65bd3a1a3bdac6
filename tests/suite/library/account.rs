//! What a real account does that a kind server does not.

use std::time::{Duration, SystemTime};

use futures::{FutureExt, StreamExt};
use kinesis_fanout::{
    ErrorKind, Mode,
    sim::{Exception, Fault, Injection, Operation},
    store::Checkpoint,
};

use crate::support::{audit::*, store::TestStore, *};

#[tokio::test]
async fn one_page_without_an_iterator_does_not_end_a_shard() {
    for splits_first in [false, true] {
        let kinesis = Kinesis::with(1, |rules| rules.event_records = 10).await;
        kinesis.put(0..20);
        kinesis.sim.inject(Injection::on_event(Fault::NoIterator));
        let split = || drop(kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap());
        splits_first.then(split);
        let mut consumer = kinesis.consumer().mode(Mode::Polling).start().await.unwrap();
        let first = read(&mut consumer, 10).await;
        (!splits_first).then(split);
        kinesis.put(20..30);
        assert_exactly_once(&[first, read(&mut consumer, 20).await].concat(), 30);
    }
}

#[tokio::test]
async fn a_shard_that_listings_leave_out_is_read_before_its_child() {
    for mode in BOTH_MODES {
        let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
        let [_, hidden] = kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
        kinesis.put(0..100);
        kinesis.sim.merge(STREAM, &hidden, &kinesis.shards[1]).unwrap();
        kinesis.put(100..200);
        kinesis.sim.hide_shards(STREAM, std::slice::from_ref(&hidden)).unwrap();
        let mut consumer = store.worker(&kinesis, "a").mode(mode).spawn().unwrap();
        let handle = consumer.handle();
        until("it is named", || {
            handle.snapshot().kinesis_error.is_some_and(|it| it.contains(hidden.as_str()))
        })
        .await;
        assert!(consumer.next().now_or_never().is_none());
        kinesis.sim.hide_shards(STREAM, &[]).unwrap();
        assert_exactly_once(&read(&mut consumer, 200).await, 200);
    }
}

#[tokio::test]
async fn an_empty_event_that_lags_by_the_whole_retention_is_no_gap() {
    for mode in BOTH_MODES {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        kinesis.put(0..5);
        catch_up(store.worker(&kinesis, "a").mode(mode)).await.unwrap();
        let before = store.leases()[0].checkpoint_time;
        let lag = Fault::EmptyWithLag(Duration::from_secs(24 * 3600));
        kinesis.sim.inject(Injection::on_event(lag).times(2));
        kinesis.sim.inject(Injection::on_event(Fault::Silence));
        let consumer = store.worker(&kinesis, "a").mode(mode).start().await.unwrap();
        until("the events have come", || kinesis.sim.pending_faults() == 0).await;
        consumer.shutdown().await.unwrap();
        assert!(store.leases()[0].checkpoint_time >= before);
        kinesis.put(5..10);
        assert_eq!(catch_up(store.worker(&kinesis, "a").mode(mode)).await.unwrap(), Vec::from_iter(5..10));
    }
}

#[tokio::test]
async fn polling_gets_across_empty_pages_although_it_is_throttled() {
    let kinesis = Kinesis::with(1, |rules| rules.empty_pages = 20).await;
    kinesis.put(0..5);
    for _ in 0..100 {
        let throttle = Fault::Exception(Exception::ProvisionedThroughputExceeded);
        kinesis.sim.inject(Injection::on_call(Operation::GetRecords, throttle).skip(7));
    }
    assert_exactly_once(&catch_up(kinesis.consumer().mode(Mode::Polling)).await.unwrap(), 5);
    assert_eq!(kinesis.sim.calls(Operation::GetShardIterator), 1);
}

#[tokio::test]
async fn a_server_without_fan_out_or_arns_points_to_polling_which_works() {
    let kinesis = Kinesis::with(2, |rules| (rules.fan_out, rules.stream_arns) = (false, false)).await;
    kinesis.put(0..10);
    assert_mentions(drain(kinesis.consumer()).await.unwrap_err(), &["--mode polling"]);
    assert_exactly_once(&catch_up(kinesis.consumer().mode(Mode::Polling)).await.unwrap(), 10);
}

#[tokio::test]
async fn consumers_that_are_being_created_are_not_a_full_quota() {
    let kinesis =
        Kinesis::with(1, |rules| (rules.creating_limit, rules.activation) = (Some(5), millis(1000))).await;
    let mut builder = kinesis.consumer().app("app");
    for name in (0..11).map(|index| format!("stream-{index}")) {
        kinesis.sim.create_stream(&name, 1).unwrap();
        builder = builder.stream(name);
    }
    catch_up(builder).await.unwrap();
    assert!(kinesis.sim.refusals(Exception::LimitExceeded) > 0);
}

#[tokio::test]
async fn a_rejection_after_successes_is_retried_visibly_and_then_ends_the_consumer() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..5);
    let mut consumer = kinesis.consumer().app("app").call_timeout(millis(1000)).start().await.unwrap();
    let (first, handle) = (read(&mut consumer, 5).await, consumer.handle());
    let deny = || {
        kinesis.sim.set_policy(Some(r#"{"Statement": []}"#.parse().unwrap()));
        kinesis.sim.inject(Injection::on_event(Fault::Cut));
    };
    deny();
    until("it is not ready", || {
        !handle.snapshot().is_ready() && handle.snapshot().summary.contains("AccessDenied")
    })
    .await;
    kinesis.sim.set_policy(None);
    kinesis.put(5..10);
    assert_exactly_once(&[first, read(&mut consumer, 5).await].concat(), 10);
    assert!(handle.snapshot().is_ready());
    deny();
    assert_eq!(soon(handle.stopped()).await.unwrap_err().kind(), ErrorKind::AccessDenied);
}

#[tokio::test]
async fn a_standby_is_ready_while_the_worker_that_cannot_read_is_not() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    let owner = store.worker(&kinesis, "a").start().await.unwrap();
    until("it has a position", || matches!(store.leases()[0].checkpoint, Checkpoint::After(_))).await;
    let standby = store.worker(&kinesis, "b").start().await.unwrap();
    kinesis.sim.set_outage(true);
    until("the owner is not ready", || !owner.handle().snapshot().is_ready()).await;
    assert!(standby.handle().snapshot().is_ready());
}

#[tokio::test]
async fn a_wrong_clock_is_corrected_for_in_either_direction() {
    let skew = Duration::from_secs(20 * 60);
    for time in [SystemTime::now() + skew, SystemTime::now() - skew] {
        let kinesis = Kinesis::with(2, |rules| rules.signature_tolerance = Some(skew / 4)).await;
        kinesis.sim.set_time(time);
        kinesis.put(0..10);
        assert_exactly_once(&catch_up(kinesis.consumer()).await.unwrap(), 10);
        assert!(kinesis.sim.refusals(Exception::InvalidSignature) > 0);
    }
}
