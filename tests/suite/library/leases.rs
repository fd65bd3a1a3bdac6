//! Stores that are slow, shared, or somebody else's.

use std::sync::Arc;

use kinesis_fanout::{
    ErrorKind, ShardKey, StartAt,
    admin::Admin,
    sim::{Exception, Fault, Injection, Operation},
    store::{Checkpoint, Lease, LeaseStore, Position, Sqlite, Write},
};
use tempfile::TempDir;

use crate::support::{
    audit::*,
    store::{APP, Condition, TestStore, scope},
    *,
};

#[test]
fn many_first_starts_on_one_sqlite_file_all_succeed() {
    for _ in 0..20 {
        let (folder, together) = (TempDir::new().unwrap(), std::sync::Barrier::new(4));
        let start = || {
            let (store, runtime) =
                (Sqlite::new(folder.path().join("leases.db")), tokio::runtime::Runtime::new().unwrap());
            together.wait();
            while let Err(error) = runtime.block_on(store.prepare(&scope())) {
                assert!(error.is_transient(), "{error}");
            }
        };
        std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(start))));
    }
}

#[tokio::test]
async fn a_start_that_fails_leaves_kcls_rows_as_they_were() {
    let foreign = Checkpoint::After(Position::new("4959".parse().unwrap(), 0));
    for (checkpoint, is_denied) in [(foreign, false), (Checkpoint::TrimHorizon, true)] {
        let (kinesis, store) = (Kinesis::new(3).await, TestStore::default());
        let row = Lease::new(ShardKey::new(STREAM, kinesis.shards[0].clone()), checkpoint);
        assert_eq!(store.create(&scope(), &row).await.unwrap(), Write::Applied);
        if is_denied {
            let denial = Fault::Exception(Exception::AccessDenied);
            kinesis.sim.inject(Injection::on_call(Operation::SubscribeToShard, denial));
        }
        drain(store.worker(&kinesis, "a")).await.unwrap_err();
        assert_eq!(store.leases(), [row]);
    }
}

#[tokio::test]
async fn a_reset_never_harms_a_stream_of_the_same_name_in_another_region() {
    let folder = TempDir::new().unwrap();
    let on_file =
        |kinesis: &Kinesis| kinesis.consumer().app(APP).checkpoints(Sqlite::new(folder.path().join("db")));
    let east = Kinesis::new(2).await;
    east.put(0..10);
    let before = catch_up(on_file(&east)).await.unwrap();

    let west = Kinesis::new(1).await;
    west.put(0..7);
    let error = catch_up(on_file(&west)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StreamRecreated);
    assert_mentions(error, &["created again", "another region"]);
    let admin = Admin::connect(on_file(&west)).await.unwrap();
    admin.reset(admin.plan_reset(StartAt::TrimHorizon).await.unwrap()).await.unwrap();
    assert_exactly_once(&catch_up(on_file(&west)).await.unwrap(), 7);

    east.put(10..20);
    assert_exactly_once(&[before, catch_up(on_file(&east)).await.unwrap()].concat(), 20);
}

#[tokio::test]
async fn four_hundred_shards_keep_flowing_on_a_slow_store() {
    let kinesis = Kinesis::with(400, |rules| rules.heartbeat = millis(5000)).await;
    let store = TestStore::default();
    let mut consumer = store.worker(&kinesis, "a").lease_duration(millis(6000)).start().await.unwrap();
    let handle = consumer.handle();
    until("it holds them all", || readings(&handle).len() == 400).await;
    store.set(Condition::Slow(millis(1200)));
    let counter = store.leases().iter().map(|lease| lease.counter).max().unwrap();
    until("every lease is renewed often", || store.leases().iter().all(|lease| lease.counter > counter + 4))
        .await;
    assert!(readings(&handle).iter().all(|reading| reading.waits.store == 0.0), "a lease lapsed");
    (0..400).for_each(|shard| kinesis.put_bulk(shard, 0..1, 10));
    assert_eq!(read(&mut consumer, 400).await.len(), 400);
}

#[tokio::test]
async fn a_store_too_slow_for_the_lease_is_named_and_not_ready() {
    let (kinesis, store) = (Kinesis::new(2).await, TestStore::default());
    let consumer = store.worker(&kinesis, "a").start().await.unwrap();
    store.set(Condition::Slow(millis(800)));
    until("it is named", || {
        let snapshot = consumer.handle().snapshot();
        !snapshot.is_ready() && snapshot.summary.contains("--lease-duration")
    })
    .await;
}

#[tokio::test]
async fn the_fencing_token_rises_through_a_reset_that_makes_rows_again() {
    let (kinesis, store) = (Kinesis::new(1).await, Arc::new(TestStore::default()));
    kinesis.put(0..5);
    let first_token = async || {
        let mut consumer = store.worker(&kinesis, "a").start().await.unwrap();
        let batch = next_batch(&mut consumer).await;
        let token = batch.shard().fencing_token();
        batch.ack();
        kinesis.sim.split(STREAM, &kinesis.shards[0]).ok();
        until("its row is gone", || {
            store.leases().iter().all(|row| *row.key.shard_id() != kinesis.shards[0])
        })
        .await;
        consumer.shutdown().await.map(|()| token).unwrap()
    };
    let before = first_token().await;
    let admin = Admin::connect(store.worker(&kinesis, "a")).await.unwrap();
    admin.reset(admin.plan_reset(StartAt::TrimHorizon).await.unwrap()).await.unwrap();
    assert!(first_token().await > before);
    assert!(
        store.leases().iter().all(|row| row.counter >> 32 == 1),
        "children take their parent's generation"
    );
}
