//! Peak memory against its bound, on the inputs that strain it most, with each sink blocked.

use std::{future::pending, io::Write, process::Stdio, time::Duration};

use axum::{Router, http::Method};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use tokio::{process::Command, time::sleep};

use crate::{
    destination::Destination,
    kpl,
    server::{STREAM, Server, payload, program},
    tree::Process,
};

const BUDGET_MIB: usize = 256;
/// A run ends once its peak has not grown by a MiB in this time.
const STILLNESS: Duration = Duration::from_secs(8);
/// It gets through `initialize`, and reads no further.
const HUNG_PROCESSOR: &str =
    r#"read -r _; echo '{"action":"status","responseFor":"initialize"}'; exec sleep 3600"#;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
enum Sink {
    #[strum(to_string = "stdout")]
    Stdout,
    #[strum(to_string = "file")]
    File,
    S3,
    #[strum(to_string = "HTTP")]
    Http,
    #[strum(to_string = "`exec:`")]
    Exec,
    #[strum(to_string = "`kcl`")]
    Kcl,
}

const SINKS: [Sink; 6] = [Sink::Stdout, Sink::File, Sink::S3, Sink::Http, Sink::Exec, Sink::Kcl];

struct Input {
    name: &'static str,
    shards: usize,
    record: Bytes,
    records_per_shard: usize,
    options: &'static str,
}

pub async fn ten_thousand_shards() {
    let (name, record) = ("10,000 shards of 1 KiB records", payload(1024));
    measure([Input { name, shards: 10_000, record, records_per_shard: 100, options: "" }]).await;
}

pub async fn tiny_aggregates() {
    let input = |name, bytes: usize| {
        let records = std::iter::repeat_n(payload(bytes), 1_000_000 / (bytes + 6));
        Input {
            name,
            shards: 500,
            record: kpl::aggregate("key", records).into(),
            records_per_shard: 3,
            options: "",
        }
    };
    measure([
        input("500 shards of aggregates of 20-byte records", 20),
        input("500 shards of aggregates of 1-byte records", 1),
    ])
    .await;
}

pub async fn huge_records() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&vec![0; 16_000_000]).unwrap();
    let input = |name, record: Vec<u8>, options| Input {
        name,
        shards: 32,
        record: record.into(),
        records_per_shard: 2,
        options,
    };
    measure([
        input("32 shards of 10 MiB of NUL", vec![0; 10 << 20], ""),
        input("32 shards of gzip of 16 MB of NUL", gzip.finish().unwrap(), "--decompress gzip"),
    ])
    .await;
}

async fn measure<const N: usize>(inputs: [Input; N]) {
    println!("| Peak RSS, MiB | Bound | {} |", SINKS.map(|sink| sink.to_string()).join(" | "));
    println!("|---|--:|{}", "--:|".repeat(SINKS.len()));
    for input in inputs {
        let server = Server::start(input.shards, |rules| {
            (rules.caches_events, rules.heartbeat, rules.consumer_quota) =
                (true, Duration::from_secs(5), 100);
        })
        .await;
        server.fill(input.shards * input.records_per_shard, |_| input.record.clone());
        print!("| {} | {} |", input.name, BUDGET_MIB + 96 + input.shards * 8 / 1024);
        for sink in SINKS {
            // `kcl` does not decompress, and takes two processes for each shard.
            match sink == Sink::Kcl && (!input.options.is_empty() || input.shards > 1000) {
                true => print!(" |"),
                false => print!(" {:.0} |", peak_mib(&server, sink, input.options).await),
            }
            std::io::stdout().flush().unwrap();
        }
        println!();
    }
}

async fn peak_mib(server: &Server, sink: Sink, options: &str) -> f64 {
    let hang_on_writes = async |method: Method| match method {
        Method::PUT | Method::POST => pending().await,
        _ => "<ListBucketResult></ListBucketResult>",
    };
    let destination = Destination::serve(Router::new().fallback(hang_on_writes)).await;
    let mut command = command(server, sink, &destination);
    command.args(options.split_whitespace()).args(["--log-level", "error"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (process, mut peak) = (Process(child.id().unwrap()), 0.0);
    while process.peak_mib() > peak + 1.0 || peak == 0.0 {
        peak = process.peak_mib();
        sleep(STILLNESS).await;
        assert_eq!(child.try_wait().unwrap(), None, "the client has exited");
    }
    let peak = process.peak_mib();
    child.kill().await.unwrap();
    peak
}

fn command(server: &Server, sink: Sink, destination: &Destination) -> Command {
    let mut command = server.client(program());
    command.current_dir(server.path("")).env("AWS_ENDPOINT_URL_S3", &destination.url);
    let write = |name: &str, text: &str| std::fs::write(server.path(name), text).unwrap();
    let place = match sink {
        Sink::Stdout => "stdout",
        Sink::File => {
            std::fs::create_dir(server.path("out")).unwrap();
            write(&format!("out/{STREAM}"), "a file where the sink needs a folder");
            "./out"
        }
        Sink::S3 => "s3://bucket",
        Sink::Http => &destination.url,
        Sink::Exec => "exec:exec sleep 3600",
        Sink::Kcl => {
            write("processor.sh", HUNG_PROCESSOR);
            let keys = "executableName = /bin/sh processor.sh\napplicationName = app\ninitialPositionInStream = TRIM_HORIZON";
            write("app.properties", &format!("{keys}\nstreamName = {STREAM}"));
            command.args(["kcl", "app.properties", "--checkpoints", "./leases.db"]);
            return command;
        }
    };
    command.args(["consume", STREAM, "--from", "trim-horizon", "--sink", place]);
    command
}
