//! Typed rows and exactly once, beside DuckDB, `psql`, and the same sink without the promise.

use std::{
    env, fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use tokio::process::Command;

use crate::{
    client::{Client, Usage},
    server::Server,
};

const RECORDS: usize = 200_000;
const DISTINCT: usize = 20_000;
const ROUNDS: usize = 5;
/// Each with its type in `--column`, and in SQL.
const COLUMNS: [(&str, &str, &str); 8] = [
    ("id", "bigint", "bigint"),
    ("customer", "text", "text"),
    ("total", "double", "float8"),
    ("paid", "boolean", "boolean"),
    ("placed", "timestamp", "timestamptz"),
    ("country", "text", "text"),
    ("address", "text", "text"),
    ("note", "text", "text"),
];

/// An order's values as JSON, of about 1 KiB in all.
fn order(index: usize) -> [String; 8] {
    let mut rng = fastrand::Rng::with_seed(index as u64);
    let (id, total, second) = (rng.u64(..1 << 62), rng.u32(..100_000), rng.u8(..60));
    let mut words = |count| {
        let word = |_| std::iter::repeat_with(|| rng.lowercase()).take(7).collect::<String>();
        format!("\"{}\"", (0..count).map(word).collect::<Vec<_>>().join(" "))
    };
    [
        id.to_string(),
        words(2),
        format!("{}.{:02}", total / 100, total % 100),
        total.is_multiple_of(2).to_string(),
        format!("\"2026-01-31T12:00:{second:02}.123Z\""),
        ["\"de\"", "\"fr\"", "\"us\""][index % 3].into(),
        words(12),
        words(95),
    ]
}

fn json(index: usize) -> Bytes {
    let members: Vec<_> =
        COLUMNS.iter().zip(order(index)).map(|((name, ..), value)| format!("\"{name}\":{value}")).collect();
    format!("{{{}}}", members.join(",")).into()
}

async fn orders() -> Server {
    let server = Server::start(8, |rules| rules.caches_events = true).await;
    let distinct: Vec<_> = (0..DISTINCT).map(json).collect();
    server.fill(RECORDS, |index| distinct[index % DISTINCT].clone());
    // The first reading encodes the events.
    Client::start(&mut server.product(&format!("--sink null --max-records {RECORDS}"))).finish().await;
    server
}

/// A new application, which reads all of the records.
fn product(server: &Server, options: &str) -> Command {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let (run, consumer) = (RUNS.fetch_add(1, Relaxed), &server.consumer_arn);
    let mut command = server.product(&format!(
        "--app run-{run} --consumer-arn {consumer} --max-records {RECORDS} --log-level warn {options}"
    ));
    command.current_dir(server.path(""));
    command
}

/// The two take turns. Prints the median of each measure, and the first's against the second's.
async fn compare(names: [&str; 2], run: impl AsyncFn(usize) -> Usage) {
    let mut runs = [Vec::new(), Vec::new()];
    for which in (0..2 * ROUNDS).map(|turn| turn % 2) {
        runs[which].push(run(which).await);
    }
    let median = |runs: &[Usage], measure: fn(&Usage) -> f64| {
        let mut values: Vec<_> = runs.iter().map(measure).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    let rates = runs.each_ref().map(|runs| {
        [median(runs, |run| run.seconds), median(runs, |run| run.cpu_seconds)]
            .map(|time| RECORDS as f64 / time)
    });
    println!("| | Records a second | Records per CPU s | Peak RSS, MiB |\n|---|--:|--:|--:|");
    for ((name, [wall, cpu]), runs) in names.iter().zip(rates).zip(&runs) {
        println!("| {name} | {wall:.0} | {cpu:.0} | {:.0} |", median(runs, |run| run.peak_mib));
    }
    println!("| Ratio | {:.2} | {:.2} | |", rates[0][0] / rates[1][0], rates[0][1] / rates[1][1]);
}

pub async fn parquet() {
    let Ok(python) = env::var("TEST_PYTHON") else { return println!("Not run: it needs `benches/run.sh`.") };
    let server = orders().await;
    let lines: Vec<_> = (0..DISTINCT).flat_map(|index| [json(index), "\n".into()]).collect();
    fs::write(server.path("orders.jsonl"), lines.concat().repeat(RECORDS / DISTINCT)).unwrap();
    let ours = COLUMNS.map(|(name, kind, _)| format!("{name}:{kind}")).join(",");
    let theirs = COLUMNS.map(|(name, _, kind)| format!("{name}: '{kind}'")).join(", ");
    // Its CPU time leaves Python's start out.
    let script = format!(
        r#"import duckdb, time
began = time.process_time()
duckdb.connect(config={{"threads": 1}}).sql("COPY (FROM read_json('orders.jsonl', format = 'nd', columns = {{{theirs}}})) TO 'orders.parquet'")
open("seconds", "w").write(str(time.process_time() - began))"#
    );
    compare(["`--format parquet`", "DuckDB"], async |which| {
        if which == 0 {
            let options = format!("--sink ./lake --format parquet --jq .data --column {ours}");
            let usage = Client::start(&mut product(&server, &options)).finish().await;
            fs::remove_dir_all(server.path("lake")).unwrap();
            return usage;
        }
        let usage = Client::start(server.client(&python).args(["-c", &script]).current_dir(server.path("")))
            .finish()
            .await;
        Usage { cpu_seconds: fs::read_to_string(server.path("seconds")).unwrap().parse().unwrap(), ..usage }
    })
    .await;
}

pub async fn exactly_once() {
    let server = orders().await;
    compare(["`--exactly-once`", "Without"], async |which| {
        let usage =
            Client::start(&mut product(&server, ["--sink ./lake --exactly-once", "--sink ./lake"][which]))
                .finish()
                .await;
        fs::remove_dir_all(server.path("lake")).unwrap();
        usage
    })
    .await;
}

pub async fn postgres() {
    let Ok(url) = env::var("TEST_POSTGRES") else { return println!("Not run: it needs `benches/run.sh`.") };
    let (server, url) = (orders().await, format!("{url}/postgres"));
    let rows: String = (0..DISTINCT).map(|index| order(index).join("\t").replace('"', "") + "\n").collect();
    fs::write(server.path("orders.tsv"), rows.repeat(RECORDS / DISTINCT)).unwrap();
    let psql = async |statements: &[&str]| {
        let mut command = server.client("psql");
        command.env("PATH", env::var("PATH").unwrap()).current_dir(server.path("")).args([
            &url,
            "-qv",
            "ON_ERROR_STOP=1",
        ]);
        Client::start(command.args(statements.iter().flat_map(|statement| ["-c", statement]))).finish().await
    };
    let create = format!(
        "CREATE TABLE orders ({})",
        COLUMNS.map(|(name, _, kind)| format!("{name} {kind}")).join(", ")
    );
    compare(["`--sink postgres://…`", r"`\copy`"], async |which| {
        psql(&[&create, "CHECKPOINT"]).await;
        let usage = match which {
            0 => {
                Client::start(&mut product(&server, &format!("--sink {url} --table orders --jq .data")))
                    .finish()
                    .await
            }
            _ => psql(&[r"\copy orders FROM orders.tsv"]).await,
        };
        psql(&[
            &format!("DO 'BEGIN ASSERT (SELECT count(*) FROM orders) = {RECORDS}; END'"),
            "DROP TABLE orders",
        ])
        .await;
        usage
    })
    .await;
}

pub async fn many_partitions() {
    const VALUES: usize = 100_000;
    let server = Server::start(8, |_| {}).await;
    server.fill(VALUES, json);
    let options =
        "--sink ./lake --exactly-once --format parquet --partition-by order=.data.id --max-memory 64MiB";
    let mut command = server.product(&format!(
        "--app lake --max-records {VALUES} --log-level warn --shutdown-timeout 10m {options}"
    ));
    let Usage { seconds, peak_mib, .. } = Client::start(command.current_dir(server.path(""))).finish().await;
    let folders = fs::read_dir(server.path("lake/bench")).unwrap().count();
    println!(
        "- {folders} partitions of Parquet, exactly once, under 64 MiB: a peak RSS of {peak_mib:.0} MiB, in {seconds:.0} s"
    );
}
