use std::{
    process::Stdio,
    time::{Duration, UNIX_EPOCH},
};

use kinesis_fanout::sim::{Fault, Injection, Operation};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::support::{audit::*, http::get, kpl::aggregate, process::Sandbox, *};

const ALL: &str = "consume orders --from trim-horizon --until-caught-up";

#[tokio::test]
async fn a_json_line_has_the_documented_members() {
    let kinesis = Kinesis::new(1).await;
    kinesis.sim.set_time(UNIX_EPOCH + Duration::from_secs(1_767_225_600));
    kinesis.sim.put(STREAM, "k\"ü", "a\n\"b\"\u{1}é").unwrap();
    kinesis.sim.put_to_shard(STREAM, &kinesis.shards[0], None, vec![0xff, 0]).unwrap();
    let stdout = Sandbox::new(&kinesis).run(ALL).await.success();
    let members =
        [("data", json!("a\n\"b\"\u{1}é"), json!("k\"ü")), ("data_base64", json!("/wA="), Value::Null)];
    assert_eq!(stdout.lines().count(), 2);
    for (line, (name, data, key)) in stdout.lines().zip(members) {
        let line: Value = serde_json::from_str(line).unwrap();
        let (number, time) =
            (line["sequence_number"].as_str().unwrap(), line["arrived_at"].as_str().unwrap());
        assert!(number.len() == 56 && time.len() == 24 && time.starts_with("2026-01-01T00:00:0"), "{line}");
        let expected = json!({
            "stream": STREAM, "shard_id": kinesis.shards[0], "sequence_number": number, "sub_sequence_number": 0,
            "partition_key": key, "arrived_at": time, name: data,
        });
        assert_eq!(line, expected);
    }
    assert!(kinesis.sim.consumers(STREAM).unwrap().is_empty());
}

#[tokio::test]
async fn max_records_stops_inside_an_aggregate_and_the_default_store_goes_on_there() {
    let kinesis = Kinesis::new(1).await;
    kinesis.sim.put(STREAM, "a", aggregate("key", (0..10).map(data))).unwrap();
    let sandbox =
        Sandbox::new(&kinesis).with("KINESIS_FANOUT_FORMAT", "RAW").with("KINESIS_FANOUT_APP", "app");
    assert_eq!(
        sandbox.run("consume orders --from TRIM_HORIZON --max-records 3").await.success(),
        "<0>\n<1>\n<2>\n"
    );
    assert_eq!(find(sandbox.run(ALL).await.success()), Vec::from_iter(3..10));
    assert_eq!(sandbox.run(ALL).await.success(), "");
}

#[tokio::test]
async fn either_signal_stops_it_cleanly_and_nothing_is_repeated() {
    let kinesis = Kinesis::new(2).await;
    let sandbox = Sandbox::new(&kinesis);
    for (round, signal) in [(1, Signal::SIGTERM), (2, Signal::SIGINT), (3, Signal::SIGTERM)] {
        let worker = sandbox.spawn(if round == 1 {
            "consume orders --app app --from 1h"
        } else {
            "consume orders --app app"
        });
        kinesis.put(round * 50 - 50..round * 50);
        sandbox.until_output(round * 50).await;
        worker.signal(signal);
        assert_no_warning(worker.wait().await.failure(0));
    }
    assert_exactly_once(&sandbox.output(), 150);
}

#[tokio::test]
async fn a_closed_pipe_is_a_clean_stop_and_a_full_disk_a_failure_and_neither_loses_a_record() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..10);
    let (sandbox, line) = (Sandbox::new(&kinesis), format!("{ALL} --app app"));
    let (_, closed) = std::io::pipe().unwrap();
    assert!(!sandbox.start(sandbox.command(&line).stdout(closed)).wait().await.failure(0).contains("error"));
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_mentions(
        sandbox.start(sandbox.command(&line).stdout(full)).wait().await.failure(1),
        &["stdout", "No space left"],
    );
    assert_exactly_once(&find(sandbox.run(&line).await.success()), 10);
}

#[tokio::test]
async fn a_reader_that_leaves_a_quiet_stream_stops_it() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..1);
    let sandbox = Sandbox::new(&kinesis);
    let mut tail = sandbox.start(sandbox.command("consume orders --from 1h").stdout(Stdio::piped()));
    soon(tail.child.stdout.take().unwrap().read_u8()).await.unwrap();
    tail.wait().await.success();
    assert!(kinesis.sim.consumers(STREAM).unwrap().is_empty());
}

#[tokio::test]
async fn with_stdout_blocked_shutdown_times_out_and_a_second_signal_exits_at_once() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put_bulk(0, 0..100, 10_000);
    let sandbox = Sandbox::new(&kinesis);
    for (timeout, complaint) in [("300ms", "shutdown did not finish"), ("1h", "second signal")] {
        let line = format!("{ALL} --app app --shutdown-timeout {timeout}");
        let mut worker = sandbox.start(sandbox.command(&line).stdout(Stdio::piped()));
        soon(worker.child.stdout.as_mut().unwrap().read_u8()).await.unwrap();
        worker.signal(Signal::SIGTERM);
        if timeout == "1h" {
            until("a later signal counts", || {
                worker.signal(Signal::SIGINT);
                worker.stderr().contains(complaint)
            })
            .await;
        }
        assert_mentions(worker.wait().await.failure(1), &[complaint]);
    }
}

#[tokio::test]
async fn it_serves_its_probes_and_stops_while_it_is_still_starting() {
    let kinesis = Kinesis::new(1).await;
    kinesis
        .sim
        .inject(Injection::on_call(Operation::DescribeStreamSummary, Fault::Silence).times(usize::MAX));
    let sandbox = Sandbox::new(&kinesis);
    let worker = sandbox.spawn("consume orders --listen 0");
    let url = worker.url().await;
    assert!(url.starts_with("http://127.0.0.1:"));
    assert_eq!(
        (get(format!("{url}/healthz")).await.0, get(format!("{url}/readyz")).await),
        (200, (503, "starting\n".into()))
    );
    worker.terminate().await;
}

#[tokio::test]
async fn statistics_and_json_logs_are_one_object_a_line() {
    let kinesis = Kinesis::new(2).await;
    kinesis.put(0..25);
    kinesis.sim.inject(Injection::on_event(Fault::Reset));
    let sandbox = Sandbox::new(&kinesis);
    let worker = sandbox.spawn("consume orders --from 1h --sink null --stats 50ms --log-format json");
    worker.until_says(r#""records":25,"#).await;
    worker.signal(Signal::SIGTERM);
    let lines: Vec<Value> =
        worker.wait().await.failure(0).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["level"] == "WARN"));
    let stats = lines.iter().rfind(|line| line["records"] == 25).unwrap();
    for name in [
        "records_in_per_second",
        "records_difference_per_second",
        "lag_seconds",
        "buffer_free_bytes",
        "handler_seconds",
    ] {
        assert!(stats[name].is_number(), "{name} in {stats}");
    }
    assert!(sandbox.output().is_empty());
}

#[tokio::test]
async fn it_goes_through_the_proxy_that_the_environment_names() {
    let (kinesis, proxy) =
        (Kinesis::new(1).await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    kinesis.put(0..5);
    let sandbox =
        Sandbox::new(&kinesis).with("HTTPS_PROXY", &format!("http://{}", proxy.local_addr().unwrap()));
    let target = kinesis.sim.endpoint().trim_start_matches("https://");
    let mut tunnels = 0;
    let tunnelling = async {
        loop {
            let (mut client, mut head) = (proxy.accept().await.unwrap().0, Vec::new());
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await.unwrap());
            }
            assert!(head.starts_with(format!("CONNECT {target} ").as_bytes()));
            let mut server = tokio::net::TcpStream::connect(target).await.unwrap();
            tokio::io::AsyncWriteExt::write_all(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
            tunnels += 1;
        }
    };
    tokio::select! {
        finished = sandbox.run(ALL) => assert_exactly_once(&find(finished.success()), 5),
        never = tunnelling => never,
    }
    assert!(tunnels > 0);
}

#[tokio::test]
async fn a_second_worker_with_the_same_id_is_pointed_out() {
    let kinesis = Kinesis::new(1).await;
    let (sandbox, line) = (Sandbox::new(&kinesis), "consume orders --app app --from 1h --worker-id me");
    kinesis.put(0..5);
    let first = sandbox.spawn(line);
    sandbox.until_output(5).await;
    let _second = sandbox.spawn(line);
    first.until_says("a worker with the same id").await;
}

#[tokio::test]
async fn a_line_that_a_full_disk_cut_short_is_ended_before_the_repeat() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..1);
    let sandbox = Sandbox::new(&kinesis);
    std::fs::write(sandbox.path("stdout"), "<0").unwrap();
    for _ in 0..2 {
        sandbox.spawn(&format!("{ALL} --format raw")).wait().await.success();
    }
    assert_eq!(std::fs::read_to_string(sandbox.path("stdout")).unwrap(), "<0\n<0>\n<0>\n");
}

#[tokio::test]
async fn checkpoints_with_a_pipe_are_warned_of() {
    let kinesis = Kinesis::new(1).await;
    let (sandbox, line) = (Sandbox::new(&kinesis), "consume orders --until-caught-up");
    assert_mentions(sandbox.run(&format!("{line} --app app")).await.failure(0), &["are lost", "exec:"]);
    assert_no_warning(sandbox.run(line).await.failure(0));
}
