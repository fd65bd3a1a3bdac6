use std::sync::Arc;

use kinesis_fanout::{
    Ack, Batch, BoxError, CancellationToken, ConsumerBuilder, DeadLetter, Error, ErrorKind, FailurePolicy,
    Handler, ShardContext, StopReason, Unavailable,
};
use parking_lot::Mutex;
use tokio::sync::Barrier;

use crate::support::{
    audit::*,
    store::{Condition, TestStore},
    *,
};

type Log<T> = Arc<Mutex<Vec<T>>>;

fn quick() -> FailurePolicy {
    FailurePolicy::default().attempts(3).backoff(millis(1), millis(2))
}

/// Runs to the tip a handler that logs a batch's numbers if `judge` passes them.
async fn run(
    builder: ConsumerBuilder,
    judge: impl Fn(&[u64]) -> Result<(), BoxError> + Send + Sync + 'static,
) -> (Vec<u64>, Result<(), Error>) {
    let (log, judge) = (Log::default(), Arc::new(judge));
    let handled = log.clone();
    let handler = move |batch: Batch| {
        std::future::ready(judge(&numbers(&batch)).map(|()| handled.lock().extend(numbers(&batch))))
    };
    let outcome =
        soon(builder.until_caught_up(true).start().await.unwrap().run(handler, CancellationToken::new()))
            .await;
    (log.lock().clone(), outcome)
}

fn poison(numbers: &[u64]) -> Result<(), BoxError> {
    assert!(!numbers.contains(&13), "thirteen");
    if numbers.contains(&7) { Err("seven".into()) } else { Ok(()) }
}

#[tokio::test]
async fn an_error_or_a_panic_stops_the_consumer_before_the_batch() {
    for (records, good, cause) in [(0..10, 5, "seven"), (8..20, 5, "panicked: thirteen")] {
        let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
        kinesis.put(records.clone());
        let (handled, outcome) =
            run(store.worker(&kinesis, "a").max_batch_records(5).on_failure(quick()), poison).await;
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), handled.len()), (ErrorKind::Handler, good));
        assert_mentions(error, &[STREAM, kinesis.shards[0].as_str(), cause]);
        assert_eq!(catch_up(store.worker(&kinesis, "a")).await.unwrap(), Vec::from_iter(records.skip(good)));
    }
}

#[tokio::test]
async fn a_passing_failure_is_retried_and_an_unavailable_destination_without_limit() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..10);
    let outage = std::iter::repeat_with(|| Unavailable::new("down").into()).take(20);
    let errors: Mutex<Vec<BoxError>> = Mutex::new(outage.chain(["once".into(), "twice".into()]).collect());
    let (handled, outcome) =
        run(kinesis.consumer().on_failure(quick()), move |_| errors.lock().pop().map_or(Ok(()), Err)).await;
    outcome.unwrap();
    assert_exactly_once(&handled, 10);
}

#[tokio::test]
async fn dead_lettering_narrows_a_batch_to_the_records_that_fail() {
    let (kinesis, store, letters) = (Kinesis::new(1).await, TestStore::default(), Log::default());
    kinesis.put(0..100);
    let set_aside = letters.clone();
    let policy = quick().dead_letter(move |letter: DeadLetter| {
        set_aside.lock().push((find(letter.record.data())[0], letter.error.to_string()));
        async { Ok(()) }
    });
    let (handled, outcome) = run(store.worker(&kinesis, "a").on_failure(policy), poison).await;
    outcome.unwrap();
    assert_eq!(handled, Vec::from_iter((0..100).filter(|number| ![7, 13].contains(number))));
    assert_eq!(*letters.lock(), [(7, "seven".into()), (13, "panicked: thirteen".into())]);
    assert!(catch_up(store.worker(&kinesis, "a")).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_stored_stops_the_consumer() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..10);
    let policy = quick().dead_letter(async |_| Err("the queue is full".into()));
    assert_mentions(
        run(store.worker(&kinesis, "a").on_failure(policy), poison).await.1.unwrap_err(),
        &["the queue is full"],
    );
    assert!(catch_up(store.worker(&kinesis, "a")).await.unwrap().contains(&7));
}

#[tokio::test]
async fn shards_are_handled_in_parallel() {
    let (kinesis, all_four) = (Kinesis::new(4).await, Arc::new(Barrier::new(4)));
    (0..4).for_each(|shard| kinesis.put_bulk(shard, 0..1, 10));
    let handler = move |_: Batch| {
        let all_four = all_four.clone();
        async move {
            all_four.wait().await;
            Ok(())
        }
    };
    soon(kinesis.consumer().max_records(4).start().await.unwrap().run(handler, CancellationToken::new()))
        .await
        .unwrap();
}

/// Acknowledges only when it is flushed, and reports each shard's count when it stops.
#[derive(Default)]
struct Bulk {
    stops: Log<(ShardContext, usize, StopReason)>,
    shard: Option<ShardContext>,
    records: usize,
    acks: Vec<Ack>,
}

impl Clone for Bulk {
    fn clone(&self) -> Self {
        Self { stops: self.stops.clone(), ..Self::default() }
    }
}

impl Handler for Bulk {
    async fn start(&mut self, shard: &ShardContext) -> Result<(), BoxError> {
        self.shard = Some(shard.clone());
        Ok(())
    }

    async fn handle(&mut self, batch: Batch) -> Result<(), BoxError> {
        self.records += batch.records().len();
        self.acks.push(batch.defer());
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), BoxError> {
        self.acks.drain(..).for_each(Ack::ack);
        Ok(())
    }

    async fn stop(&mut self, reason: StopReason) -> Result<(), BoxError> {
        self.stops.lock().push((self.shard.take().ok_or("it never started")?, self.records, reason));
        Ok(())
    }
}

#[tokio::test]
async fn a_handler_hears_of_its_shards_end_handoff_and_shutdown_in_time_to_acknowledge() {
    let (kinesis, store, bulk) = (Kinesis::new(1).await, TestStore::default(), Bulk::default());
    kinesis.put(0..10);
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(10..50);
    let consumer = store.worker(&kinesis, "a").flush_interval(millis(3_600_000)).start().await.unwrap();
    let (handle, running) =
        (consumer.handle(), tokio::spawn(consumer.run(bulk.clone(), CancellationToken::new())));
    until("all is delivered", || handle.snapshot().throughput.records == 50).await;
    let second = store.worker(&kinesis, "b").start().await.unwrap();
    until("a shard is handed over", || readings(&second.handle()).len() == 1).await;
    handle.shutdown();
    soon(running).await.unwrap().unwrap();
    second.shutdown().await.unwrap();

    let stops = bulk.stops.lock().clone();
    assert_eq!(
        stops.iter().map(|stop| stop.2).collect::<Vec<_>>(),
        [StopReason::ShardEnd, StopReason::Handoff, StopReason::Shutdown]
    );
    assert_eq!((stops[0].1, stops[1].1 + stops[2].1), (10, 40));
    assert!(catch_up(store.worker(&kinesis, "a")).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_handler_is_flushed_on_time_and_hears_that_its_lease_is_lost() {
    let (kinesis, store, bulk) = (Kinesis::new(1).await, TestStore::default(), Bulk::default());
    kinesis.put(0..10);
    let consumer = store.worker(&kinesis, "a").flush_interval(millis(50)).start().await.unwrap();
    let (handle, _running) =
        (consumer.handle(), tokio::spawn(consumer.run(bulk.clone(), CancellationToken::new())));
    until(
        "it has flushed",
        || matches!(handle.snapshot(), all if all.throughput.records == 10 && all.unacked_records == 0),
    )
    .await;
    store.set(Condition::Down);
    let _second = store.connect().worker(&kinesis, "b").start().await.unwrap();
    until("the lease is taken", || store.leases()[0].owner == Some("b".into())).await;
    store.set(Condition::Well);
    until("the handler has stopped", || !bulk.stops.lock().is_empty()).await;
    assert_eq!(bulk.stops.lock()[0].2, StopReason::LeaseLost);
}
