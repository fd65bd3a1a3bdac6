use std::time::Duration;

use axum::http::Method;
use futures::FutureExt;
use kinesis_fanout::sim::Policy;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::Barrier,
    time::{Instant, sleep_until},
};

use crate::support::{
    audit::*,
    http::{date_ahead, is_signed_ahead},
    s3::{S3, error},
    *,
};

const ALL: &str = "consume orders --app app --from trim-horizon --until-caught-up --sink s3://bucket/raw";

async fn ten_records() -> Kinesis {
    let kinesis = Kinesis::new(2).await;
    kinesis.put(0..10);
    kinesis
}

#[tokio::test]
async fn what_cannot_clear_exits_with_its_cause_and_loses_nothing() {
    let kinesis = ten_records().await;
    for (status, code, remedy) in [
        (400, "InvalidRequest", "settings"),
        (403, "AccessDenied", "kms:GenerateDataKey"),
        (400, "KMS.DisabledException", "Enable"),
    ] {
        let s3 = S3::new(move |call| error(status, code).filter(|_| call.method == Method::PUT)).await;
        let sandbox = s3.sandbox(&kinesis);
        assert_mentions(sandbox.run(ALL).await.failure(1), &[code, remedy]);
        let working = S3::new(|_| None).await;
        sandbox.with("AWS_ENDPOINT_URL_S3", &working.server.url).run(ALL).await.success();
        assert_exactly_once(&working.numbers("bucket/raw/orders/"), 10);
    }
}

#[tokio::test]
async fn a_race_a_wrong_clock_and_another_region_just_work() {
    let troubles = Mutex::new(vec![(503, "SlowDown"), (409, "ConditionalRequestConflict")]);
    let s3 = S3::new(move |call| {
        let mut refusal = match () {
            _ if !call.headers["authorization"].to_str().unwrap().contains("/eu-west-1/") => {
                error(301, "PermanentRedirect")
            }
            _ if !is_signed_ahead(&call.headers) => error(403, "RequestTimeTooSkewed"),
            _ => troubles
                .lock()
                .pop_if(|_| call.method == Method::PUT)
                .and_then(|(status, code)| error(status, code)),
        }
        .or_else(|| (call.method == Method::GET).then(|| error(403, "AccessDenied"))?)?;
        refusal.headers_mut().insert("x-amz-bucket-region", "eu-west-1".parse().unwrap());
        refusal.headers_mut().insert("date", date_ahead().parse().unwrap());
        Some(refusal)
    });
    let (s3, kinesis) = (s3.await, ten_records().await);
    assert_mentions(
        s3.sandbox(&kinesis).run(ALL).await.failure(0),
        &["ConditionalRequestConflict", "SlowDown"],
    );
    assert_exactly_once(&s3.numbers(""), 10);
}

#[tokio::test]
async fn a_missing_bucket_is_found_at_the_start_and_by_the_doctor() {
    let (s3, kinesis) = (S3::new(|_| error(404, "NoSuchBucket")).await, Kinesis::new(1).await);
    for options in ["--sink s3://bucket/raw", "--dead-letter s3://bucket/dead"] {
        let sandbox = s3.sandbox(&kinesis);
        assert_mentions(
            sandbox.run(&format!("consume orders {options}")).await.failure(1),
            &["NoSuchBucket"],
        );
        assert_mentions(sandbox.run(&format!("doctor orders {options}")).await.stdout, &["FAIL  bucket"]);
    }
}

#[tokio::test]
async fn objects_and_dead_letters_are_written_under_the_doctors_policy() {
    let kinesis = Kinesis::new(1).await;
    for record in [gzip(b"<0>"), "<1>".into(), gzip(b"<2>")] {
        kinesis.sim.put(STREAM, "key", record).unwrap();
    }
    let places = "--sink s3://bucket/raw/ --dead-letter s3://other/dead";
    let policy =
        process::Sandbox::new(&kinesis).run(&format!("doctor orders --policy {places}")).await.success();
    assert_mentions(&policy, &["kms:GenerateDataKey"]);
    let policy: Policy = policy.parse().unwrap();
    let s3 = S3::new(move |call| {
        let action = if call.method == Method::PUT { "s3:PutObject" } else { "s3:ListBucket" };
        error(403, "AccessDenied").filter(|_| !policy.allows(action, &format!("arn:aws:s3:::{}", call.path)))
    });
    let s3 = s3.await;
    s3.sandbox(&kinesis)
        .run(&format!("consume orders --from 1h --until-caught-up --decompress gzip --format raw {places}"))
        .await
        .success();
    assert_eq!((s3.numbers("bucket/raw/orders/"), s3.numbers("other/dead/orders/")), (vec![0, 2], vec![1]));
}

#[tokio::test]
async fn a_refused_prefix_holds_up_no_other_stream_and_shows_in_the_snapshot() {
    let kinesis = Kinesis::new(20).await;
    (0..20).for_each(|shard| kinesis.put_bulk(shard, 0..20, 100_000));
    kinesis.sim.create_stream("live", 1).unwrap();
    let s3 = S3::new(|call| error(503, "SlowDown").filter(|_| call.path.contains("/orders/"))).await;
    let sandbox = s3.sandbox(&kinesis);
    let worker = sandbox.spawn(
        "consume orders live --from 1h --sink s3://bucket/raw --roll-age 100ms --max-memory 16MiB --listen 0",
    );
    worker.until_says("SlowDown").await;
    for number in 0..5 {
        kinesis.sim.put("live", "key", format!("{}{}", data(number), ".".repeat(2 << 20))).unwrap();
        until("it is written", || s3.numbers("bucket/raw/live/").contains(&number)).await;
    }
    assert_mentions(&worker.snapshot().await["summary"], &["SlowDown"]);
}

#[tokio::test]
async fn at_a_stop_fifty_streams_flush_side_by_side() {
    let (kinesis, all_fifty) = (Kinesis::new(1).await, std::sync::Arc::new(Barrier::new(50)));
    let streams: Vec<_> = (0..50).map(|number| format!("stream-{number}")).collect();
    for (number, stream) in (0..).zip(&streams) {
        kinesis.sim.create_stream(stream, 1).unwrap();
        kinesis.sim.put(stream, "key", data(number)).unwrap();
    }
    let s3 = S3::slow(move |call| {
        let barrier = (call.method == Method::PUT).then(|| all_fifty.clone());
        async { barrier?.wait().map(|_| None).await }.boxed()
    });
    let s3 = s3.await;
    let sandbox = s3.sandbox(&kinesis);
    let worker = sandbox.spawn(&format!(
        "consume {} --app app --from 1h --sink s3://bucket --roll-age 1h --listen 0",
        streams.join(",")
    ));
    until_some("all is read", async || (worker.snapshot().await["unacked_records"] == 50).then_some(()))
        .await;
    worker.terminate().await;
    assert_eq!(distinct(&s3.numbers("")), 50);
}

/// The link carries 1 MB a second, so the object takes longer than the time-out for silence.
#[tokio::test]
async fn a_slow_link_is_given_all_the_time_that_it_needs() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put_bulk(0, 0..33, 1_000_000);
    let s3 = S3::new(|_| None).await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(1 << 16).and_then(|()| socket.bind(([127, 0, 0, 1], 0).into())).unwrap();
    let (link, target) = (socket.listen(8).unwrap(), s3.server.url.replace("http://", ""));
    let sandbox =
        s3.sandbox(&kinesis).with("AWS_ENDPOINT_URL_S3", &format!("http://{}", link.local_addr().unwrap()));
    tokio::spawn(async move {
        loop {
            let (mut from, mut back) = link.accept().await.unwrap().0.into_split();
            let (mut replies, mut to) = TcpStream::connect(&target).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut back).await });
            tokio::spawn(async move {
                let (mut chunk, mut due) = (vec![0; 1 << 16], Instant::now());
                while let Ok(count @ 1..) = from.read(&mut chunk).await {
                    // By the clock, so that a busy machine does not slow it further.
                    due = due.max(Instant::now() - millis(500)) + Duration::from_micros(count as u64);
                    tokio::join!(to.write_all(&chunk[..count]), sleep_until(due)).0.ok();
                }
            });
        }
    });
    assert_no_warning(sandbox.spawn(ALL).wait().await.failure(0));
    assert_exactly_once(&s3.numbers(""), 33);
    assert_eq!(s3.objects.lock().len(), 1);
}
