//! How long a record takes, and how much gets through over a distance.

use std::time::Duration;

use bytes::BytesMut;
use futures::{StreamExt, channel::mpsc};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    time::{Instant, interval, sleep, sleep_until},
};

use crate::{
    client::Client,
    peers::Peer,
    server::{STREAM, Server, payload},
};

fn percentile(delays: &mut [Duration], percent: usize) -> f64 {
    delays.sort();
    delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1e3
}

/// From the put to the line on stdout, one record at a time.
pub async fn of_a_live_record() {
    let mut p99 = Vec::new();
    for name in ["kinesis-fanout", "SDK loop"] {
        let server = Server::start(4, |_| {}).await;
        let mut command =
            if name == "SDK loop" { server.peer(Peer::SdkPrinting) } else { server.product("--format raw") };
        let ((client, stdout), mut delays, data) = (Client::piped(&mut command), Vec::new(), payload(1024));
        let mut lines = stdout.lines();
        for shard in server.shards.iter().cycle().take(3100) {
            let put = Instant::now();
            server.sim.put_to_shard(STREAM, shard, Some("key"), data.clone()).unwrap();
            lines.next_line().await.unwrap().unwrap();
            delays.push(put.elapsed());
            sleep(Duration::from_millis(1)).await;
        }
        client.kill().await;
        let warm = &mut delays[100..];
        p99.push(percentile(warm, 99));
        println!("- {name}: median {:.2} ms, p99 {:.2} ms", percentile(warm, 50), percentile(warm, 99));
    }
    println!("- added at p99: {:.2} ms", p99[0] - p99[1]);
}

pub async fn beside_a_backfill() {
    const SINK_BYTES_PER_SECOND: f64 = 10e6;
    let (server, data) = (Server::start(48, |_| {}).await, payload(1024));
    server.fill(500_000, |_| data.clone());
    server.sim.create_stream("live", 1).unwrap();
    let mut command = server.product("--max-memory 16MiB --format raw live");
    let ((client, stdout), began) = (Client::piped(&mut command), Instant::now());
    let (mut lines, mut ticks) = (stdout.lines(), interval(Duration::from_millis(100)));
    let (mut delays, mut bytes) = (Vec::new(), 0);
    while delays.len() < 150 {
        tokio::select! {
            biased;
            _ = ticks.tick() => server.sim.put("live", "key", began.elapsed().as_micros().to_string()).unwrap(),
            line = lines.next_line() => {
                let line = line.unwrap().unwrap();
                delays.extend(line.parse().ok().map(|put| began.elapsed() - Duration::from_micros(put)));
                bytes += line.len() + 1;
                let due = began + Duration::from_secs_f64(bytes as f64 / SINK_BYTES_PER_SECOND);
                if due > Instant::now() {
                    sleep_until(due).await;
                }
            }
        }
    }
    let (rate, peak) = (bytes as f64 / 1e6 / began.elapsed().as_secs_f64(), client.peak_mib().unwrap());
    // The first few were put while the program started, and the server encoded each shard's first event.
    let later = percentile(&mut delays[10..], 100);
    let [median, worst] = [50, 100].map(|percent| percentile(&mut delays, percent));
    println!(
        "- sink {rate:.1} MB/s, peak RSS {peak:.0} MiB; a live record took {median:.0} ms (median), {worst:.0} ms at worst, \
         and {later:.0} ms at worst after the first second"
    );
    client.kill().await;
}

async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut in_flight) = mpsc::unbounded();
    let reading = async move {
        let mut chunk = BytesMut::with_capacity(1 << 16);
        while from.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
            drop(sender.unbounded_send((Instant::now() + delay, chunk.split())));
            chunk.reserve(1 << 16);
        }
    };
    let writing = async move {
        while let Some((due, chunk)) = in_flight.next().await {
            sleep_until(due).await;
            drop(to.write_all(&chunk).await);
        }
    };
    tokio::join!(reading, writing);
}

/// An endpoint that leads to the server with a round trip of 70 ms.
async fn far_from(server: &Server) -> String {
    const ONE_WAY: Duration = Duration::from_millis(35);
    let (proxy, target) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.sim.endpoint().replace("https://", ""));
    let endpoint = format!("https://{}", proxy.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let ends = [proxy.accept().await.unwrap().0, TcpStream::connect(&target).await.unwrap()];
            let [near, far] = ends.map(|end| end.set_nodelay(true).map(|()| end.into_split()).unwrap());
            tokio::spawn(relay(near.0, far.1, ONE_WAY));
            tokio::spawn(relay(far.0, near.1, ONE_WAY));
        }
    });
    endpoint
}

/// For each of `shards`, in MB/s, leaving out the first fifth.
async fn steady_rate(server: &Server, shards: usize, options: &str) -> f64 {
    let options = format!("--format raw --endpoint-url {} {options}", far_from(server).await);
    let (client, stdout) = Client::piped(&mut server.product(&options));
    let (mut lines, mut arrivals) = (stdout.lines(), Vec::new());
    while arrivals.len() < shards * 30_000 {
        lines.next_line().await.unwrap().unwrap();
        arrivals.push(Instant::now());
    }
    let steady = &arrivals[shards * 6000..];
    let rate = (steady.len() * 1024 / shards) as f64 / 1e6 / steady[0].elapsed().as_secs_f64();
    client.kill().await;
    rate
}

/// The server sends 2 MiB/s, as AWS does. The budget decides each shard's HTTP/2 window.
pub async fn at_a_long_round_trip() {
    const SHARDS: usize = 8;
    let (server, data) =
        (Server::start(SHARDS, |rules| rules.read_rate = Some(2 << 20)).await, payload(1024));
    server.fill(SHARDS * 60_000, |_| data.clone());
    for budget_mib in [256, 8, 4] {
        let rate = steady_rate(&server, SHARDS, &format!("--max-memory {budget_mib}MiB")).await;
        println!("- {} KiB of budget per shard: {rate:.2} MB/s per shard", budget_mib * 1024 / SHARDS);
    }
}

pub async fn one_hot_shard_far_away() {
    let (server, data) = (Server::start(1000, |rules| rules.read_rate = Some(2 << 20)).await, payload(1024));
    (0..60_000).for_each(|_| server.sim.put(STREAM, "hot", data.clone()).unwrap());
    println!("- One hot shard among 1,000: {:.2} MB/s", steady_rate(&server, 1, "").await);
}
