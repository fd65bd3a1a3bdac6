//! What a consumer shows while it cannot read.

use kinesis_fanout::{
    ErrorKind,
    sim::{Fault, Injection},
    store::Checkpoint,
};

use crate::support::{audit::*, store::TestStore, *};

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
