//! Memory and time as shards and backlogs grow.

use std::time::Duration;

use tokio::{io::AsyncBufReadExt, time::sleep};

use crate::{
    client::{Client, Usage, medians},
    server::{STREAM, Server, payload, program},
};

pub async fn blocked_stdout() {
    const RECORDS: usize = 1_000_000;
    let server = Server::start(64, |_| {}).await;
    server.fill(RECORDS, |number| format!("{number:01000}").into());
    let (client, stdout) =
        Client::piped(&mut server.product("--max-memory 64MiB --format raw --until-caught-up"));
    sleep(Duration::from_secs(10)).await;
    let while_blocked = client.peak_mib().unwrap();
    let count = async {
        let (mut lines, mut times_seen) = (stdout.lines(), vec![0; RECORDS]);
        while let Some(line) = lines.next_line().await.unwrap() {
            times_seen[line[990..].parse::<usize>().unwrap()] += 1;
        }
        times_seen.iter().filter(|times| **times == 1).count()
    };
    let (once, Usage { peak_mib, .. }) = tokio::join!(count, client.finish());
    println!(
        "- peak RSS {while_blocked:.0} MiB while blocked, {peak_mib:.0} MiB in all; {once} of {RECORDS} records came once"
    );
}

pub async fn a_thousand_shards() {
    for heartbeat in [1, 5].map(Duration::from_secs) {
        let (server, data) = (Server::start(1000, |rules| rules.heartbeat = heartbeat).await, payload(1024));
        server.fill(10_000, |_| data.clone());
        for (store, options) in [("no checkpoints", ""), ("SQLite", "--app app")] {
            let Usage { seconds, peak_mib, .. } =
                Client::start(&mut server.product(&format!("--max-records 10000 {options}"))).finish().await;
            let client = Client::start(&mut server.product(options));
            sleep(Duration::from_secs(5)).await;
            let before = client.cpu_seconds();
            sleep(Duration::from_secs(10)).await;
            let percent = (client.cpu_seconds() - before) * 10.0;
            println!(
                "- {store}: read in {seconds:.2} s, peak RSS {peak_mib:.0} MiB; idle, with an empty event every {heartbeat:?}: {percent:.1}% of a core"
            );
            client.kill().await;
        }
    }
}

pub async fn ten_times_the_work() {
    println!("| Shards | Backlog, MB | Seconds | CPU seconds | Peak RSS, MiB |\n|--:|--:|--:|--:|--:|");
    for (shards, records) in [(50, 100_000), (500, 100_000), (50, 1_000_000), (500, 1_000_000)] {
        let (server, data) = (Server::start(shards, |rules| rules.caches_events = true).await, payload(1000));
        server.fill(records, |_| data.clone());
        let mut command = server.product(&format!("--max-memory 64MiB --sink null --max-records {records}"));
        Client::start(&mut command).finish().await;
        let [Usage { seconds, cpu_seconds, peak_mib }] = medians([command]).await;
        println!("| {shards} | {} | {seconds:.2} | {cpu_seconds:.2} | {peak_mib:.0} |", records / 1000);
    }
}

/// The same work for each shard: ten records of 1 KiB.
pub async fn ten_times_the_shards() {
    println!(
        "| Checkpoints | 1,000 shards, CPU s | 10,000 shards, CPU s | Ratio | With ten times the budget | Ratio |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let start = async |shards: usize| {
        let server = Server::start(shards, |rules| rules.heartbeat = Duration::from_secs(5)).await;
        let data = payload(1024);
        server.fill(10 * shards, |_| data.clone());
        server
    };
    let (few, many) = (start(1000).await, start(10_000).await);
    for (store, options) in [("None", ""), ("SQLite", "--app app --checkpoints ./leases.db")] {
        let commands = [(&few, 256), (&many, 256), (&many, 2560)].map(|(server, budget_mib)| {
            // Each run has a store of its own, and all the open files that it wants.
            let mut command = server.client("/bin/sh");
            command.args(["-c", r#"mkdir $$ && cd $$ && exec "$@""#, "sh"]).arg(program());
            command.args(["consume", STREAM, "--from", "trim-horizon", "--sink", "null", "--max-records"]);
            command.arg((10 * server.shards.len()).to_string()).args(options.split_whitespace());
            command.arg(format!("--max-memory={budget_mib}MiB")).current_dir(server.path(""));
            command
        });
        let [few, many, roomy] = medians(commands).await.map(|usage| usage.cpu_seconds);
        println!("| {store} | {few:.2} | {many:.2} | {:.1} | {roomy:.2} | {:.1} |", many / few, roomy / few);
    }
}
