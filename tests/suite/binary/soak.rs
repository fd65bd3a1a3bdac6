//! A fleet of real processes under load and every kind of trouble.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` set its length and its history. From ten minutes on, the
//! simulator keeps the service's own timing: five-minute subscriptions, 5 s apart.

use std::{
    cell::Cell,
    collections::HashMap,
    fs,
    io::Write,
    time::{Duration, Instant},
};

use kinesis_fanout::sim::{Exception, Fault, Injection, Operation};
use rusqlite::Connection;
use tokio::time::{interval, sleep};

use crate::support::{
    audit::*,
    http::get,
    process::{Process, Sandbox},
    *,
};

/// Written into the shared output after each kill.
const CRASH: u64 = u64::MAX;
const RECORDS_PER_TICK: u64 = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

struct Soak<'a> {
    kinesis: &'a Kinesis,
    sandbox: Sandbox,
    rng: fastrand::Rng,
    line: String,
    /// The first is never stopped, so that a leak would show in it.
    workers: Vec<Process>,
    /// The pause between two troubles.
    pace: Duration,
}

impl Soak<'_> {
    /// Returns the first worker's footprint over time.
    async fn run(&mut self, length: Duration, lifetime: Duration) -> Vec<[usize; 3]> {
        for _ in 0..3 {
            self.add_worker().await;
        }
        self.sandbox.until_output(1).await;
        let (began, mut footprints, mut kinds) = (Instant::now(), Vec::new(), Vec::new());
        // Trouble ends subscriptions early, so there is none for as long as a renewal takes.
        let calm = length / 2..length / 2 + lifetime.mul_f64(1.2);
        while began.elapsed() < length {
            if kinds.is_empty() {
                kinds.extend(0..10);
                self.rng.shuffle(&mut kinds);
            }
            if let Some(kind) = kinds.pop_if(|_| !calm.contains(&began.elapsed())) {
                self.trouble(kind).await;
            }
            sleep(self.pace).await;
            footprints.push(self.footprint().await);
        }
        footprints
    }

    fn fault(&mut self) -> Injection {
        use Operation::*;
        let throttles = [
            Exception::InternalFailure,
            Exception::KmsThrottling,
            Exception::ResourceInUse,
            Exception::LimitExceeded,
        ];
        let faults =
            [Fault::Reset, Fault::Cut, Fault::Corrupt, Fault::Silence, Fault::Bytes("nonsense".into())];
        let fault = self.rng.choice([&faults[..], &throttles.map(Fault::Exception)].concat()).unwrap();
        match self.rng.choice([None, None, Some(SubscribeToShard), Some(ListShards)]).unwrap() {
            Some(operation) => Injection::on_call(operation, fault),
            None => Injection::on_event(fault),
        }
    }

    async fn trouble(&mut self, kind: usize) {
        let victim = self.rng.usize(1..self.workers.len());
        match kind {
            0 => {
                self.workers.remove(victim).kill().await;
                self.sandbox.shared_stdout().write_all(format!("\n{}\n", data(CRASH)).as_bytes()).unwrap();
                self.add_worker().await;
            }
            1 => {
                self.workers.remove(victim).terminate().await;
                self.add_worker().await;
            }
            2 => {
                self.kinesis.sim.set_outage(true);
                sleep(self.pace).await;
                self.kinesis.sim.set_outage(false);
            }
            3 => {
                let locker = Connection::open(self.sandbox.path("leases.db")).unwrap();
                locker.execute_batch("BEGIN EXCLUSIVE").unwrap();
                sleep(self.pace * 2).await;
            }
            4 | 5 => self.kinesis.reshard(&mut self.rng),
            _ => (0..3).for_each(|_| {
                let injection = self.fault();
                self.kinesis.sim.inject(injection);
            }),
        }
    }

    async fn add_worker(&mut self) {
        let worker = self.sandbox.spawn(&self.line);
        worker.url().await;
        self.workers.push(worker);
    }

    /// Resident KiB, file descriptors and tasks.
    async fn footprint(&self) -> [usize; 3] {
        let (worker, id) = (&self.workers[0], self.workers[0].child.id().unwrap());
        let number_after = |text: &str, label| {
            text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        [
            number_after(&fs::read_to_string(format!("/proc/{id}/status")).unwrap(), "VmRSS:"),
            fs::read_dir(format!("/proc/{id}/fd")).unwrap().count(),
            number_after(
                &get(format!("{}/metrics", worker.url().await)).await.1,
                "\nkinesis_fanout_runtime_tasks ",
            ),
        ]
    }
}

fn assert_repeats_follow_crashes(output: &[u64]) {
    let (mut crashes, mut crashes_when_seen) = (0, HashMap::new());
    for &number in output {
        crashes += usize::from(number == CRASH);
        assert!(
            crashes_when_seen.insert(number, crashes) != Some(crashes),
            "{number} came again with no crash between"
        );
    }
}

async fn produce(kinesis: &Kinesis, written: &Cell<u64>) -> ! {
    let mut ticks = interval(millis(50));
    loop {
        ticks.tick().await;
        kinesis.put(written.get()..written.get() + RECORDS_PER_TICK);
        written.set(written.get() + RECORDS_PER_TICK);
    }
}

#[tokio::test]
async fn a_fleet_under_every_fault_loses_nothing_and_stays_flat() {
    let (length, seed) = (Duration::from_secs(setting("SOAK_SECONDS", 25)), setting("SOAK_SEED", 1));
    let (lifetime, spacing, pace) =
        if length.as_secs() >= 600 { (300_000, 5000, 5000) } else { (2000, 200, 700) };
    let kinesis = Kinesis::with(6, |rules| {
        (rules.lifetime, rules.subscribe_spacing) = (millis(lifetime), millis(spacing))
    })
    .await;
    let line = format!(
        "consume orders --app app --checkpoints sqlite://leases.db --from trim-horizon --format raw --listen 0 \
         --subscribe-spacing {spacing}ms --idle-timeout 3s --call-timeout 2s"
    );
    let (sandbox, rng) = (Sandbox::new(&kinesis), fastrand::Rng::with_seed(seed));
    let mut soak = Soak { kinesis: &kinesis, sandbox, rng, line, workers: Vec::new(), pace: millis(pace) };
    let written = Cell::new(0);
    let footprints = tokio::select! {
        footprints = soak.run(length, millis(lifetime)) => footprints,
        never = produce(&kinesis, &written) => never,
    };
    kinesis.sim.clear_faults();
    assert!(kinesis.sim.expired_subscriptions() > 0, "no subscription ran its full term");
    let is_record = |number: &u64| *number != CRASH;
    let records = || soak.sandbox.output().into_iter().filter(is_record).collect::<Vec<_>>();
    until("all is read", || distinct(&records()) >= written.get()).await;
    let repeated = assert_at_least_once(&records(), written.get());
    assert_repeats_follow_crashes(&soak.sandbox.output());

    let (earlier, later) = footprints.split_at(footprints.len() / 2);
    let [earlier, later] =
        [earlier, later].map(|half| [0, 1, 2].map(|kind| half.iter().map(|it| it[kind]).max().unwrap()));
    let crashes = soak.sandbox.output().len() - records().len();
    let renewals = kinesis.sim.expired_subscriptions();
    println!("{} records, {renewals} renewals, {crashes} kills, {repeated} repeated", written.get());
    println!("peak KiB, descriptors and tasks: {earlier:?} in the first half, {later:?} in the second");
    for (kind, slack) in [8192, 12, 24].into_iter().enumerate() {
        assert!(later[kind] <= earlier[kind] + slack, "it grew from {earlier:?} to {later:?}");
    }
}
