//! The whole application, as any worker sees it in the lease table.

use std::future::pending;

use kinesis_fanout::{
    Batch, CancellationToken, ConsumerBuilder, Handle,
    observe::{ShardState, WorkerSummary},
    store::Checkpoint,
};

use crate::support::{
    http::{Server, get},
    store::{Condition, TestStore},
    *,
};

/// It acknowledges records below 100, and hangs on the others.
async fn start(builder: ConsumerBuilder) -> Handle {
    let consumer = builder.start().await.unwrap();
    let handle = consumer.handle();
    let handler = async |batch: Batch| match audit::numbers(&batch).into_iter().all(|number| number < 100) {
        true => Ok(()),
        false => pending().await,
    };
    tokio::spawn(consumer.run(handler, CancellationToken::new()));
    handle
}

fn worker(handle: &Handle, id: &str) -> Option<WorkerSummary> {
    handle.snapshot().application.workers.into_iter().find(|worker| worker.id.as_str() == id)
}

async fn metric(server: &Server, series: &str) -> f64 {
    let metrics = get(format!("{}/metrics", server.url)).await.1;
    let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("kinesis_fanout_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
}

#[tokio::test]
async fn any_worker_shows_the_lag_owner_and_checkpoint_of_every_shard_and_the_age_of_that_view() {
    let (kinesis, store) = (Kinesis::new(5).await, TestStore::default());
    (0..5).for_each(|shard| kinesis.put_bulk(shard, 0..1, 10));
    let (our_link, their_link) = (store.connect(), store.connect());
    let theirs = start(their_link.worker(&kinesis, "b").max_shards(2)).await;
    let ours = start(our_link.worker(&kinesis, "a").max_shards(2)).await;
    let server = Server::serve(ours.router()).await;
    let elsewhere = || {
        let shards = ours.snapshot().shards.into_iter();
        shards.filter(|shard| shard.state == ShardState::Elsewhere).collect::<Vec<_>>()
    };
    until("their checkpoints are seen", || {
        elsewhere().iter().filter(|shard| matches!(shard.checkpoint, Checkpoint::After(_))).count() == 2
    })
    .await;
    for shard in elsewhere() {
        assert_eq!(shard.owner, Some(theirs.snapshot().worker_id));
        let index = kinesis.shards.iter().position(|id| *id == shard.shard_id).unwrap();
        kinesis.put_bulk(index, 100..101, 10);
    }
    until("they are late", || worker(&ours, "b").is_some_and(|b| (b.shards, b.late_shards) == (2, 2))).await;
    let (us, them) = (worker(&ours, "a").unwrap(), worker(&ours, "b").unwrap());
    assert!((us.shards, us.late_shards) == (2, 0) && us.lag < them.lag && them.lag > Some(millis(7000)));
    assert!(metric(&server, r#"app_lag_seconds{stream="orders"}"#).await >= them.lag.unwrap().as_secs_f64());
    assert_eq!(metric(&server, r#"app_unowned_shards{stream="orders"}"#).await, 1.0);

    their_link.set(Condition::Down);
    until("their leases run out", || {
        worker(&ours, "b").is_some_and(|b| (b.shards, b.expired_leases) == (0, 2))
    })
    .await;
    assert_eq!(metric(&server, r#"app_unowned_shards{stream="orders"}"#).await, 3.0);

    our_link.set(Condition::Down);
    until("the view is old", || ours.snapshot().application.view_age > Some(millis(2000))).await;
    assert!(metric(&server, "app_view_age_seconds").await > 2.0);
}

#[tokio::test]
async fn a_large_table_that_is_seldom_scanned_says_how_old_its_news_is_and_still_shows_a_stuck_worker() {
    let (kinesis, store) =
        (Kinesis::with(32, |rules| rules.heartbeat = millis(1000)).await, TestStore::default());
    let builder = |id| store.worker(&kinesis, id).lease_duration(millis(2500)).max_shards(16);
    let (theirs, ours) = (start(builder("b")).await, start(builder("a")).await);
    until("the view is older than a lease and than a late checkpoint", || {
        let summary = ours.snapshot().summary;
        summary.starts_with("Keeping up") && summary.contains("The other workers were last seen 1")
    })
    .await;
    let index = theirs.snapshot().shards.iter().position(|shard| shard.reading.is_some()).unwrap();
    kinesis.put_bulk(index, 100..101, 10);
    let news = format!("late with 1 shard: orders/{}", kinesis.shards[index]);
    until("a scan shows it", || ours.snapshot().summary.contains(&news)).await;
}

#[tokio::test]
async fn a_stuck_shards_checkpoint_age_goes_on_growing_after_a_restart() {
    for records_before in [0, 1] {
        let kinesis = Kinesis::with(1, |rules| rules.event_records = 1).await;
        kinesis.put_bulk(0, 0..records_before, 10);
        kinesis.put_bulk(0, 100..101, 10);
        let store = TestStore::default();
        let builder = || store.worker(&kinesis, "a").shutdown_timeout(millis(200));
        let age = |handle: &Handle| readings(handle).first().map(|reading| reading.checkpoint_age);
        let first = start(builder()).await;
        until("it has stood for 3 s", || age(&first) > Some(millis(3000))).await;
        first.shutdown();
        drop(soon(first.stopped()).await);

        let second = start(builder()).await;
        until("it is stuck again", || readings(&second).iter().any(|it| it.unacked_records == 1)).await;
        let (restarted, renewals) = (age(&second), store.leases()[0].counter + 2);
        until("the lease is renewed", || store.leases()[0].counter >= renewals).await;
        assert!(
            restarted > Some(millis(2500)) && age(&second) > restarted,
            "{restarted:?} {:?}",
            age(&second)
        );
    }
}

#[tokio::test]
async fn a_mounted_dashboard_is_served_with_and_without_the_last_slash() {
    let kinesis = Kinesis::new(1).await;
    let routes = start(kinesis.consumer()).await.router::<()>();
    let server = Server::serve(axum::Router::new().nest_service("/kinesis", routes)).await;
    for path in ["", "/", "/snapshot", "/metrics"] {
        assert_eq!(get(format!("{}/kinesis{path}", server.url)).await.0, 200, "{path}");
    }
}
