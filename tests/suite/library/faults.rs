use kinesis_fanout::{
    ErrorKind, Mode,
    observe::{ResubscribeCause as Cause, ShardState},
    sim::{Exception, Fault, Injection, Operation},
};

use crate::support::{audit::*, store::TestStore, *};

fn transient_faults() -> [(Fault, Cause); 8] {
    [
        (Fault::Reset, Cause::Network),
        (Fault::Corrupt, Cause::Corrupt),
        (Fault::Cut, Cause::Network),
        (Fault::Silence, Cause::Silence),
        (Fault::Bytes("<html>Bad gateway</html>".into()), Cause::Corrupt),
        (Fault::Exception(Exception::InternalFailure), Cause::Service),
        (Fault::Exception(Exception::KmsThrottling), Cause::Throttled),
        (Fault::Exception(Exception::ResourceInUse), Cause::InUse),
    ]
}

#[tokio::test]
async fn no_fault_in_mid_stream_loses_or_repeats_a_record() {
    let cases = BOTH_MODES.into_iter().flat_map(|mode| transient_faults().map(|fault| (mode, fault)));
    let runs = cases.map(async |(mode, (fault, cause))| {
        let kinesis = Kinesis::with(1, |rules| rules.event_records = 10).await;
        kinesis.put(0..50);
        kinesis.sim.inject(Injection::on_event(fault.clone()).skip(2).times(2));
        let builder = kinesis.consumer().mode(mode).idle_timeout(millis(1000)).call_timeout(millis(1000));
        let mut consumer = builder.start().await.unwrap();
        assert_exactly_once(&read(&mut consumer, 50).await, 50);
        assert_eq!(kinesis.sim.pending_faults(), 0);
        // Half a page is bad JSON, where half a frame is a cut connection.
        let cause = if (mode, &fault) == (Mode::Polling, &Fault::Cut) { Cause::Corrupt } else { cause };
        let counted = &readings(&consumer.handle())[0].resubscribes;
        assert!(counted.contains_key(&cause), "{mode:?}, {fault:?}: {counted:?}");
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn no_fault_in_a_call_is_fatal() {
    use Operation::*;
    let faults = [Fault::Reset, Fault::Silence, Fault::Cut, Fault::Exception(Exception::InternalFailure)];
    let operations = [
        DescribeStreamSummary,
        ListShards,
        DescribeStreamConsumer,
        RegisterStreamConsumer,
        SubscribeToShard,
        GetShardIterator,
    ];
    let cases = operations.into_iter().flat_map(|operation| faults.clone().map(|fault| (operation, fault)));
    let runs = cases.map(async |(operation, fault)| {
        let kinesis = Kinesis::new(1).await;
        kinesis.put(0..10);
        kinesis.sim.inject(Injection::on_call(operation, fault.clone()));
        let mode = if operation == GetShardIterator { Mode::Polling } else { Mode::EnhancedFanOut };
        let numbers = catch_up(kinesis.consumer().app("app").mode(mode).call_timeout(millis(1500))).await;
        assert_exactly_once(&numbers.unwrap_or_else(|error| panic!("{operation}, {fault:?}: {error}")), 10);
        assert_eq!(kinesis.sim.pending_faults(), 0);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn an_outage_is_visible_and_passes() {
    for mode in BOTH_MODES {
        let kinesis = Kinesis::new(2).await;
        let mut consumer = kinesis.consumer().mode(mode).start().await.unwrap();
        kinesis.put(0..50);
        let (before, handle) = (read(&mut consumer, 50).await, consumer.handle());
        kinesis.sim.set_outage(true);
        kinesis.put(50..100);
        until("both shards retry", || {
            handle.snapshot().shards.iter().all(|shard| shard.state == ShardState::Retrying)
        })
        .await;
        kinesis.sim.set_outage(false);
        assert_exactly_once(&[before, read(&mut consumer, 50).await].concat(), 100);
    }
}

#[tokio::test]
async fn renewals_keep_to_the_services_spacing() {
    let kinesis =
        Kinesis::with(2, |rules| (rules.lifetime, rules.subscribe_spacing) = (millis(100), millis(250)))
            .await;
    let (mut consumer, mut numbers) = (kinesis.consumer().start().await.unwrap(), Vec::new());
    while kinesis.sim.calls(Operation::SubscribeToShard) < 12 {
        kinesis.put(numbers.len() as u64..numbers.len() as u64 + 10);
        numbers.extend(read(&mut consumer, 10).await);
    }
    assert_exactly_once(&numbers, numbers.len() as u64);
    assert_eq!(
        [Exception::ResourceInUse, Exception::LimitExceeded].map(|refusal| kinesis.sim.refusals(refusal)),
        [0, 0]
    );
}

#[tokio::test]
async fn a_quick_restart_waits_out_the_previous_subscription() {
    let kinesis = Kinesis::with(1, |rules| rules.subscribe_spacing = millis(2000)).await;
    kinesis.put(0..5);
    for _ in 0..2 {
        assert_exactly_once(&catch_up(kinesis.consumer().app("app")).await.unwrap(), 5);
    }
    assert!(kinesis.sim.refusals(Exception::ResourceInUse) > 0);
}

#[tokio::test]
async fn a_call_that_hangs_holds_up_no_other_shard() {
    let kinesis = Kinesis::new(4).await;
    kinesis.sim.inject(
        Injection::on_call(Operation::SubscribeToShard, Fault::Silence)
            .shard(&kinesis.shards[0])
            .times(usize::MAX),
    );
    (1..4).for_each(|shard| kinesis.put_bulk(shard, 0..10, 10));
    // With one slot the others get theirs at the timeout; with two they need not wait for it.
    for (slots, timeout) in [(1, 300), (2, 3_600_000)] {
        let mut consumer = kinesis
            .consumer()
            .subscribe_pool_size(slots)
            .call_timeout(millis(timeout))
            .start()
            .await
            .unwrap();
        assert_eq!(read(&mut consumer, 30).await.len(), 30);
    }
}

#[tokio::test]
async fn no_event_crosses_shards_when_frames_are_cut() {
    let kinesis = Kinesis::with(16, |rules| rules.event_records = 5).await;
    (0..16).for_each(|shard| kinesis.put_bulk(shard, shard as u64 * 100..shard as u64 * 100 + 40, 4000));
    for fault in [Fault::Cut, Fault::Reset, Fault::Corrupt].iter().cycle().take(24) {
        kinesis.sim.inject(Injection::on_event(fault.clone()).skip(3));
    }
    let (mut consumer, mut next) = (kinesis.consumer().start().await.unwrap(), [0; 16]);
    while next != [40; 16] {
        let batch = next_batch(&mut consumer).await;
        let shard = kinesis.shards.iter().position(|id| id == batch.shard().shard_id()).unwrap();
        for number in numbers(&batch) {
            assert_eq!(number, shard as u64 * 100 + next[shard]);
            next[shard] += 1;
        }
        batch.ack();
    }
}

#[tokio::test]
async fn a_permanent_error_on_one_shard_surfaces_and_frees_every_lease() {
    let (kinesis, store) = (Kinesis::new(3).await, TestStore::default());
    kinesis
        .sim
        .inject(Injection::on_event(Fault::Exception(Exception::KmsDisabled)).shard(&kinesis.shards[1]));
    let error = drain(store.worker(&kinesis, "a")).await.unwrap_err();
    assert_eq!((error.kind(), error.shard_id()), (ErrorKind::Kms, Some(&kinesis.shards[1])));
    assert!(store.leases().iter().all(|lease| lease.owner.is_none()));
}

#[tokio::test]
async fn polling_is_paced_and_outlives_its_iterators() {
    let kinesis = Kinesis::with(1, |rules| (rules.call_rates, rules.event_records) = (true, 5)).await;
    kinesis.put(0..60);
    for exception in [Exception::ExpiredIterator, Exception::ProvisionedThroughputExceeded] {
        kinesis.sim.inject(Injection::on_event(Fault::Exception(exception)).skip(3));
    }
    assert_exactly_once(&catch_up(kinesis.consumer().mode(Mode::Polling)).await.unwrap(), 60);
    assert_eq!(kinesis.sim.refusals(Exception::ProvisionedThroughputExceeded), 0);
    assert_eq!(kinesis.sim.calls(Operation::RegisterStreamConsumer), 0);
}
