use std::process::Stdio;

use kinesis_fanout::sim::{Fault, Injection, Operation};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{audit::*, process::Sandbox, *};

const CATCH_UP: &str = "consume orders --app app --from trim-horizon --until-caught-up --format raw";

#[tokio::test]
async fn the_demo_counts_what_it_wrote_and_read() {
    let finished = Sandbox::at("http://127.0.0.1:1").without("AWS_").run("demo --duration 2s").await;
    assert_mentions(&finished.stderr, &["http://127.0.0.1:", "Split", "Merged"]);
    let report = finished.success();
    let counts: Vec<u64> = report.split([' ', ',', '\n']).filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(counts[..], [written, read, 0, 0, 0] if written == read && written > 1000), "{report}");
}

#[tokio::test]
async fn simulate_put_and_consume_need_no_other_tool() {
    let server = Sandbox::at("http://127.0.0.1:1");
    let mut simulator = server.start(server.command("simulate --port 0").stdout(Stdio::piped()));
    let endpoint = soon(BufReader::new(simulator.child.stdout.take().unwrap()).lines().next_line())
        .await
        .unwrap()
        .unwrap();
    let (sandbox, text) = (Sandbox::at(&endpoint), "first\n\nwindows\r\nünï\tcode\nno newline");
    assert_mentions(sandbox.run_with_input("put orders", text).await.failure(1), &["--create"]);
    sandbox.run_with_input("put orders --create", text).await.success();
    assert_eq!(sandbox.run(CATCH_UP).await.success(), "first\nwindows\nünï\tcode\nno newline\n");
    simulator.terminate().await;
}

#[tokio::test]
async fn put_retries_partial_failures_and_refuses_a_line_that_is_too_long() {
    let kinesis = Kinesis::new(2).await;
    kinesis.sim.inject(Injection::on_call(Operation::PutRecords, Fault::PartialPut).times(3));
    let (sandbox, lines) =
        (Sandbox::new(&kinesis), (0..1200).map(|number| data(number) + "\n").collect::<String>());
    let stderr = sandbox.run_with_input("put orders", lines + &"x".repeat((10 << 20) + 1)).await.failure(1);
    assert_mentions(stderr, &["after 1200 lines", "line 1201", "10 MiB"]);
    let mut numbers = find(sandbox.run(CATCH_UP).await.success());
    numbers.sort();
    assert_exactly_once(&numbers, 1200);
}

#[tokio::test]
async fn status_shows_lineage_owners_checkpoints_and_lag() {
    let kinesis = Kinesis::new(1).await;
    let sandbox = Sandbox::new(&kinesis);
    kinesis.put(0..5);
    let worker = sandbox.spawn("consume orders --app app --from 1h --worker-id me");
    sandbox.until_output(5).await;
    assert_mentions(sandbox.run("status orders --app app").await.success(), &["OWNER", "in_progress  me"]);
    worker.terminate().await;
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    let report: Value =
        serde_json::from_str(&sandbox.run("status orders --app app --json").await.success()).unwrap();
    let [parent, child, _] = &report["shards"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(
        parent["open"] == false && parent["owner"].is_null() && parent["lag_seconds"].is_number(),
        "{parent}"
    );
    assert_eq!(parent["checkpoint"].as_str().unwrap().len(), 56);
    assert!(child["state"] == "new" && child["parents"][0] == parent["shard_id"], "{child}");
}

#[tokio::test]
async fn reset_refuses_live_workers_asks_first_rewinds_and_skips() {
    let kinesis = Kinesis::new(1).await;
    let sandbox = Sandbox::new(&kinesis).with("KINESIS_FANOUT_LEASE_DURATION", "1500ms");
    kinesis.put(0..10);
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    kinesis.put(10..20);
    let worker = sandbox.spawn("consume orders --app app --from trim-horizon --worker-id me");
    sandbox.until_output(20).await;
    let rewind = "reset orders --app app --to trim-horizon";
    assert_mentions(sandbox.run(&format!("{rewind} --yes")).await.failure(1), &["worker me", "live lease"]);
    worker.terminate().await;

    assert_mentions(sandbox.run_with_input(rewind, "n\n").await.failure(1), &["nothing was changed"]);
    assert_eq!(sandbox.run(CATCH_UP).await.success(), "");
    assert_mentions(sandbox.run_with_input(rewind, "y\n").await.success(), &["BECOMES", "trim-horizon"]);
    let worker = sandbox.spawn("consume orders --app app");
    until("it is all read again", || sandbox.output().len() == 40).await;
    worker.kill().await;

    kinesis.put(20..30);
    sandbox.run("reset orders --app app --to latest --yes").await.success();
    kinesis.put(30..31);
    assert_eq!(sandbox.run(CATCH_UP).await.success(), "<30>\n");
}

#[tokio::test]
async fn looking_at_a_store_creates_nothing() {
    let kinesis = Kinesis::new(1).await;
    store::assert_looking_creates_nothing(&Sandbox::new(&kinesis), "sqlite://new/leases.db").await;
}
