//! `--until`, `--shard` and `--from SEQUENCE`.

use std::time::{Duration, SystemTime};

use kinesis_fanout::sim::{Fault, Injection, Operation};
use serde_json::Value;

use crate::support::{audit::*, process::Sandbox, *};

fn text(time: SystemTime) -> String {
    format!("{:.3}", jiff::Timestamp::try_from(time).unwrap())
}

/// Lets `put` write as if it were this many minutes ago.
fn minutes_ago(kinesis: &Kinesis, minutes: u64, put: impl FnOnce()) {
    kinesis.sim.set_time(SystemTime::now() - Duration::from_secs(60 * minutes));
    put();
    kinesis.sim.set_time(SystemTime::now());
}

pub(super) async fn sequence_numbers(sandbox: &Sandbox, shard: usize) -> Vec<String> {
    let line = format!("consume orders --shard {shard} --from trim-horizon --until-caught-up");
    let number =
        |line| serde_json::from_str::<Value>(line).unwrap()["sequence_number"].as_str().unwrap().into();
    sandbox.run(&line).await.success().lines().map(number).collect()
}

#[tokio::test]
async fn until_stops_busy_quiet_and_closed_shards_at_the_time_and_the_next_run_goes_on_from_there() {
    for mode in ["efo", "polling"] {
        let kinesis = Kinesis::new(3).await;
        minutes_ago(&kinesis, 50, || kinesis.put(0..40));
        minutes_ago(&kinesis, 45, || drop(kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap()));
        minutes_ago(&kinesis, 40, || kinesis.put(40..80));
        minutes_ago(&kinesis, 20, || kinesis.put_bulk(1, 80..90, 0));
        kinesis.sim.split(STREAM, &kinesis.shards[1]).unwrap();
        let sandbox = Sandbox::new(&kinesis).with("KINESIS_FANOUT_MODE", mode);
        let first = sandbox.run("consume orders --app app --from trim-horizon --until 30m").await.success();
        assert_exactly_once(&find(first), 80);
        assert_eq!(sandbox.run("consume orders --app app --until 30m").await.success(), "");
        let rest = sandbox.run("consume orders --app app --until now").await.success();
        assert_eq!(find(rest), Vec::from_iter(80..90));
    }
}

#[tokio::test]
async fn a_time_in_the_future_is_waited_for_on_a_quiet_stream() {
    let kinesis = Kinesis::new(2).await;
    let (sandbox, end) = (Sandbox::new(&kinesis), SystemTime::now() + Duration::from_secs(3600));
    kinesis.put(0..5);
    let worker = sandbox.spawn(&format!("consume orders --from 1h --until {}", text(end)));
    sandbox.until_output(5).await;
    kinesis.put(5..10);
    sandbox.until_output(10).await;
    // The worker learns the service's time from its next call.
    kinesis.sim.set_time(end + Duration::from_secs(60));
    kinesis.sim.inject(Injection::on_event(Fault::Cut));
    worker.wait().await.success();
    assert_exactly_once(&sandbox.output(), 10);
}

#[tokio::test]
async fn only_the_named_shards_are_read_ancestors_first_and_it_ends_with_them() {
    let kinesis = Kinesis::new(2).await;
    let put = |shard, number| kinesis.sim.put_to_shard(STREAM, shard, None, data(number)).unwrap();
    put(&kinesis.shards[0], 0);
    put(&kinesis.shards[1], 100);
    let [child, _] = kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    put(&child, 101);
    let [grandchild, _] = kinesis.sim.split(STREAM, &child).unwrap();
    put(&grandchild, 1);
    let [open, _] = kinesis.sim.split(STREAM, &grandchild).unwrap();
    put(&open, 102);
    let sandbox = Sandbox::new(&kinesis);
    let line = format!("consume orders --from trim-horizon --shard {grandchild} --shard 0,");
    assert_eq!(find(sandbox.run(&line).await.success()), [0, 1]);
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 2);

    let at_latest = sandbox.run("consume orders --shard 0").await;
    assert_mentions(&at_latest.stderr, &["is closed", "--from"]);
    assert_eq!(at_latest.success(), "");
    assert_mentions(
        sandbox.run("consume orders --shard 99").await.failure(1),
        &["no shard shardId-000000000099"],
    );
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_sequence_number_is_the_first_record_whatever_lies_before_it() {
    let kinesis = Kinesis::with(2, |rules| (rules.event_records, rules.empty_pages) = (2, 1)).await;
    minutes_ago(&kinesis, 30, || kinesis.put_bulk(0, 0..1, 0));
    kinesis.put_bulk(0, 1..4, 0);
    kinesis
        .sim
        .put_to_shard(STREAM, &kinesis.shards[0], None, kpl::aggregate("key", (4..7).map(data)))
        .unwrap();
    kinesis.put_bulk(0, 7..8, 0);
    let sandbox = Sandbox::new(&kinesis);
    let numbers = sequence_numbers(&sandbox, 0).await;
    let from = async |start: &str, shard: u8| {
        sandbox.run(&format!("consume orders --shard {shard} --from {start} --until-caught-up")).await
    };
    for first in [0, 1, 3, 4, 7] {
        assert_eq!(find(from(&numbers[first], 0).await.success()), Vec::from_iter(first as u64..8));
    }
    assert_eq!(find(from(&format!("{}:2", numbers[4]), 0).await.success()), [6, 7]);
    assert_mentions(from(&numbers[0], 1).await.failure(1), &["did not come from"]);
}

#[tokio::test]
async fn a_range_that_cannot_apply_is_bad_usage() {
    let kinesis = Kinesis::new(2).await;
    let (sandbox, number) = (Sandbox::new(&kinesis), "4".repeat(56));
    for (options, complaint) in [
        ("--until 1h".into(), "--from"),
        ("--from 1h --until 2h".into(), "--from"),
        ("--from 2h --until soon".into(), "duration ago"),
        ("--from 2h --until 1h --max-shards 1".into(), "until"),
        ("--shard 0 --app app".into(), "--app"),
        ("other --shard 0".into(), "one stream"),
        (format!("--from {number}"), "--shard"),
        (format!("--from {number} --shard 0,1"), "one --shard"),
    ] {
        assert_mentions(sandbox.run(&format!("consume orders {options}")).await.failure(2), &[complaint]);
    }
}
