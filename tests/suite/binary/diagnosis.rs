//! Each built-in sink, slow or failing, on a busy and on a quiet stream.

use std::{fs, future::pending, process::Stdio};

use axum::http::Method;
use futures::{FutureExt, future::join_all};
use tokio::time::sleep;

use crate::support::{
    diagnosis::{Pace, assert_named, until_held, until_keeping_up},
    http::{Server, get, status},
    process::Sandbox,
    processor,
    s3::{self, S3},
    *,
};

const SLOW: &str = "The sink is the bottleneck";
const FAILING: &str = "The sink is failing";

/// `prepare` makes the sandbox that `line` runs in. Nobody reads its stdout.
async fn assert_sink_named(line: &str, words: &[&str], prepare: impl Fn(&Kinesis) -> Sandbox) {
    join_all(Pace::BOTH.map(async |pace| {
        let kinesis = Kinesis::new(2).await;
        let sandbox = prepare(&kinesis);
        let worker = sandbox.start(sandbox.command(&format!("{line} --listen 0")).stdout(Stdio::piped()));
        let url = worker.url().await;
        until_keeping_up(&url).await;
        assert_named(&kinesis, pace, &url, "handler", words).await;
        if words.contains(&FAILING) && !line.starts_with("kcl") {
            let retrying = r#"kinesis_fanout_retrying{stream="orders",shard="shardId-000000000001"} 1"#;
            assert_mentions(get(format!("{url}/metrics")).await.1, &[retrying]);
        }
    }))
    .await;
}

fn into(sink: &str) -> String {
    format!("consume orders --from trim-horizon --sink {sink}")
}

#[tokio::test]
async fn a_slow_sink_of_any_kind_is_named_and_kinesis_is_not() {
    let hanging = Server::answering(|_, _| None).await;
    let s3 =
        S3::slow(|call| if call.method == Method::PUT { pending().boxed() } else { async { None }.boxed() });
    let s3 = s3.await;
    let (stdout, http) = (into("stdout"), into(&format!("{} --http-timeout 1h", hanging.url)));
    let (exec, objects) = (into("exec:script --exec-timeout 1h"), into("s3://bucket/a --roll-age 100ms"));
    tokio::join!(
        assert_sink_named(&stdout, &[SLOW], Sandbox::new),
        assert_sink_named(&http, &[SLOW], Sandbox::new),
        assert_sink_named(&exec, &[SLOW], |kinesis| Sandbox::new(kinesis).with_script("script", "sleep 600")),
        assert_sink_named(&objects, &[SLOW], |kinesis| s3.sandbox(kinesis)),
        assert_sink_named(processor::KCL, &[SLOW], |kinesis| {
            processor::sandbox(kinesis, "", "processRecords() { sleep 600; }")
        }),
    );
}

#[tokio::test]
async fn a_failing_sink_of_any_kind_is_named_with_its_error() {
    let unavailable = Server::answering(|_, _| status(503)).await;
    let s3 = S3::new(|call| s3::error(503, "SlowDown").filter(|_| call.method == Method::PUT)).await;
    let (http, exec) = (into(&unavailable.url), into("exec:script"));
    let (files, objects) = (into("file://out --roll-age 100ms"), into("s3://bucket/a --roll-age 100ms"));
    let obstructed = |kinesis: &Kinesis| {
        let sandbox = Sandbox::new(kinesis);
        fs::create_dir(sandbox.path("out")).unwrap();
        fs::write(sandbox.path("out/orders"), "a file where the folder belongs").unwrap();
        sandbox
    };
    tokio::join!(
        assert_sink_named(&http, &[FAILING, "503"], Sandbox::new),
        assert_sink_named(&exec, &[FAILING, "75"], |kinesis| {
            Sandbox::new(kinesis).with_script("script", "cat > /dev/null; exit 75")
        }),
        assert_sink_named(&files, &[FAILING, "cannot write orders/"], obstructed),
        assert_sink_named(&objects, &[FAILING, "SlowDown"], |kinesis| s3.sandbox(kinesis)),
        assert_sink_named(processor::KCL, &[FAILING], |kinesis| {
            processor::sandbox(kinesis, "", "processRecords() { exit 1; }")
        }),
    );
}

#[tokio::test]
async fn a_sink_is_named_when_a_long_queue_or_a_small_budget_hides_it() {
    let slow = Server::answering_later(async |_, _| {
        sleep(millis(3000)).await;
        status(200).unwrap()
    });
    let (slow, hanging) = (slow.await, Server::answering(|_, _| None).await);
    let cases =
        [(slow.url.as_str(), "--prefetch 32"), (hanging.url.as_str(), "--prefetch 1000 --max-memory 300KiB")];
    join_all(cases.map(async |(sink, options)| {
        let kinesis = Kinesis::new(1).await;
        let sandbox = Sandbox::new(&kinesis);
        let worker = sandbox.spawn(&format!("{} {options} --http-timeout 1h --listen 0", into(sink)));
        let url = worker.url().await;
        until_keeping_up(&url).await;
        assert_named(&kinesis, Pace::Busy, &url, "handler", &[SLOW]).await;
    }))
    .await;
}

#[tokio::test]
async fn dead_letters_are_not_taken_for_keeping_up() {
    let refusing = Server::answering(|_, _| status(422)).await;
    let line = format!("{} --dead-letter dead.jsonl", into(&refusing.url));
    assert_sink_named(&line, &["going to the dead letters", "422"], Sandbox::new).await;
}

#[tokio::test]
async fn a_sink_that_buffers_as_it_should_is_not_blamed() {
    let kinesis = Kinesis::new(2).await;
    kinesis.put(0..10);
    let sandbox = Sandbox::new(&kinesis);
    let worker =
        sandbox.spawn(&format!("{} --lease-duration 3s --listen 0", into("file://out --roll-age 1h")));
    let url = worker.url().await;
    until_keeping_up(&url).await;
    // A sink that does not buffer would be late after 8 s.
    until_held(&url, "the checkpoint is 10 s behind", 1, |snapshot| {
        assert_ne!(snapshot["bottleneck"], "handler", "{}", snapshot["summary"]);
        snapshot["application"]["lag_seconds"].as_f64() > Some(10.0) && snapshot["bottleneck"] == "none"
    })
    .await;
}
