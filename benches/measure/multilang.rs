//! One Python record processor under `kcl`, under the MultiLangDaemon, and under PyPI's kcl-rs.

use std::{env, fs, time::Duration};

use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use crate::{
    server::{STREAM, Server, payload, program},
    tree::Process,
};

const RECORDS: usize = 1_000_000;
const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/counter.py");
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/localstack/kcl");
const GIVE_UP: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, strum::Display)]
enum Runner {
    #[strum(to_string = "`kinesis-fanout kcl`")]
    Product,
    #[strum(to_string = "MultiLangDaemon")]
    Daemon,
    #[strum(to_string = "kcl-rs")]
    KclRs,
}

struct Setup {
    server: Server,
    dynamodb: String,
    python: String,
    java_options: String,
}

pub async fn compare() {
    let (Ok(dynamodb), Ok(python)) = (env::var("TEST_ENDPOINT"), env::var("TEST_PYTHON")) else {
        return println!("Not run: it needs `benches/run.sh` and Java.");
    };
    let (server, data) = (Server::start(8, |rules| rules.caches_events = true).await, payload(1024));
    server.fill(RECORDS, |_| data.clone());
    // The first reading encodes the events.
    assert!(
        server.product(&format!("--sink null --max-records {RECORDS}")).status().await.unwrap().success()
    );
    let setup = Setup { java_options: server.java_options().await, server, dynamodb, python };

    println!(
        "| | First record, s | Records per CPU s, alone | With the children | Peak RSS, MiB, alone | With the children |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let mut rates = Vec::new();
    for runner in [Runner::Product, Runner::Daemon, Runner::KclRs] {
        rates.push(setup.measure(runner).await);
    }
    println!("\n- Records per CPU second of its own, against the daemon's: {:.1}", rates[0] / rates[1]);
}

impl Setup {
    /// Returns the records per CPU second of the process itself. CPU time counts from the first record
    /// on, which leaves the JVM's start out.
    async fn measure(&self, runner: Runner) -> f64 {
        let (mut command, counts) = (self.command(runner).await, self.server.path("counts"));
        fs::write(&counts, "").unwrap();
        let (began, mut child) = (Instant::now(), command.spawn().unwrap());
        let process = Process(child.id().unwrap());
        let mut cpu_at = async |records: usize| {
            let counted =
                || fs::read_to_string(&counts).unwrap().lines().flat_map(str::parse::<usize>).sum::<usize>();
            while counted() < records {
                assert!(child.try_wait().unwrap().is_none() && began.elapsed() < GIVE_UP, "{runner} failed");
                sleep(Duration::from_millis(20)).await;
            }
            (began.elapsed(), process.cpu_seconds(), process.in_all(Process::cpu_seconds))
        };
        let ((first_record, own_before, all_before), (_, own, all)) =
            (cpu_at(1).await, cpu_at(RECORDS).await);
        let [own, all] = [own - own_before, all - all_before].map(|seconds| RECORDS as f64 / seconds);
        println!(
            "| {runner} | {:.1} | {own:.0} | {all:.0} | {:.0} | {:.0} |",
            first_record.as_secs_f64(),
            process.peak_mib(),
            process.in_all(Process::peak_mib)
        );
        // The daemon's children end with their input.
        child.kill().await.unwrap();
        own
    }

    /// A new application with default settings. Its empty table exists, with the index that KCL 3 would
    /// add and LocalStack on the host cannot.
    async fn command(&self, runner: Runner) -> Command {
        let Self { server, dynamodb, python, java_options } = self;
        let app = format!("bench-{}", fastrand::u32(..));
        let mut create_table = Command::new(format!("{SCRIPTS}/run.sh"));
        create_table.args([dynamodb, dynamodb, STREAM, &app, "0"]).env("JAVA_OPTS", "-DtableOnly=true");
        assert!(create_table.status().await.unwrap().success());
        let properties = format!(
            "executableName = {python} {COUNTER}\napplicationName = {app}\nstreamName = {STREAM}\nregionName = us-east-1\n\
             AwsCredentialsProvider = EnvironmentVariableCredentialsProvider\ninitialPositionInStream = TRIM_HORIZON\n"
        );
        fs::write(server.path("app.properties"), properties).unwrap();

        let (program, arguments) = match runner {
            Runner::Product => (program(), vec!["kcl", "app.properties", "--log-level", "warn"]),
            Runner::Daemon => (
                format!("{SCRIPTS}/daemon.sh").into(),
                vec!["app.properties", server.sim.endpoint(), dynamodb],
            ),
            Runner::KclRs => (python.into(), vec![COUNTER, STREAM, &app]),
        };
        let mut command = server.client(program);
        command.args(arguments).current_dir(server.path(""));
        command.envs(
            env::vars().filter(|(name, _)| ["PATH", "HOME", "XDG_CACHE_HOME"].contains(&name.as_str())),
        );
        command
            .envs([("AWS_ENDPOINT_URL_DYNAMODB", dynamodb), ("JAVA_OPTS", java_options)])
            .env("RUST_LOG", "off");
        command
    }
}
