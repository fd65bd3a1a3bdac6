//! Fleets of real processes on one stream, under load and every kind of trouble.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` set its length and its history. From ten minutes on, the
//! simulator keeps the service's own timing: five-minute subscriptions, 5 s apart.

mod application;

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kinesis_fanout::sim::{Exception, Fault, Injection, Operation};
use strum::VariantArray;
use tokio::time::{interval, sleep};

use self::application::{Application, Path, Stuck};
use crate::support::*;

#[derive(Clone, Copy, Debug, VariantArray)]
enum Trouble {
    Crash,
    Replacement,
    KinesisOutage,
    StoreOutage,
    SlowStore,
    Reshard,
    ReshardLeftOutOfListings,
    HangingShard,
    FailingShard,
    Faults,
    MoreFaults,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

struct Soak<'a> {
    kinesis: &'a Kinesis,
    applications: Vec<Application>,
    rng: fastrand::Rng,
    /// The pause between two troubles, and the measure of their length.
    pace: Duration,
}

impl Soak<'_> {
    async fn run(&mut self, length: Duration, lifetime: Duration) {
        let (began, mut troubles, mut rounds) = (Instant::now(), Vec::new(), 0);
        // Trouble ends subscriptions early, so there is none for as long as a renewal takes.
        let calm = length / 2..length / 2 + lifetime.mul_f64(1.2);
        // Even the shortest soak has each trouble once.
        while began.elapsed() < length || rounds < 2 {
            if troubles.is_empty() {
                troubles.extend(Trouble::VARIANTS);
                self.rng.shuffle(&mut troubles);
                rounds += 1;
            }
            if let Some(trouble) = troubles.pop_if(|_| !calm.contains(&began.elapsed())) {
                self.cause(trouble).await;
            }
            sleep(self.pace).await;
            join_all(self.applications.iter_mut().map(Application::take_footprint)).await;
        }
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

    async fn cause(&mut self, trouble: Trouble) {
        let sim = &self.kinesis.sim;
        let shard = self.rng.choice(sim.open_shards(STREAM).unwrap()).unwrap();
        match trouble {
            Trouble::Crash => {
                join_all(self.applications.iter_mut().map(Application::crash_a_worker)).await;
            }
            Trouble::Replacement => {
                join_all(self.applications.iter_mut().map(Application::replace_a_worker)).await;
            }
            Trouble::KinesisOutage => {
                sim.set_outage(true);
                sleep(self.pace).await;
                sim.set_outage(false);
            }
            Trouble::StoreOutage => self.lock_the_stores(self.pace * 2).await,
            Trouble::SlowStore => {
                for _ in 0..8 {
                    self.lock_the_stores(self.pace / 4).await;
                    sleep(self.pace / 32).await;
                }
            }
            Trouble::Reshard => self.kinesis.reshard(&mut self.rng),
            Trouble::ReshardLeftOutOfListings => {
                let before = sim.open_shards(STREAM).unwrap();
                self.kinesis.reshard(&mut self.rng);
                let child = sim.open_shards(STREAM).unwrap().into_iter().find(|it| !before.contains(it));
                sim.hide_shards(STREAM, &[shard, child.unwrap()]).unwrap();
                sleep(self.pace).await;
                self.kinesis.reshard(&mut self.rng);
                sleep(self.pace).await;
                sim.hide_shards(STREAM, &[]).unwrap();
            }
            Trouble::HangingShard => self.hold_up(Stuck::Hanging(shard)).await,
            Trouble::FailingShard => self.hold_up(Stuck::Failing(shard)).await,
            Trouble::Faults | Trouble::MoreFaults => (0..12).for_each(|_| sim.inject(self.fault())),
        }
    }

    async fn lock_the_stores(&self, time: Duration) {
        let _locks: Vec<_> = self.applications.iter().map(Application::lock_the_store).collect();
        sleep(time).await;
    }

    async fn hold_up(&self, stuck: Stuck) {
        self.applications.iter().for_each(|application| application.set_stuck(Some(stuck.clone())));
        sleep(self.pace * 3).await;
        self.applications.iter().for_each(|application| application.set_stuck(None));
    }
}

async fn produce(kinesis: &Kinesis, written: &Cell<u64>, per_second: u64) -> ! {
    let mut ticks = interval(millis(250));
    loop {
        ticks.tick().await;
        let end = written.get() + per_second / 4;
        kinesis.put(written.replace(end)..end);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn fleets_under_every_fault_lose_nothing_and_stay_flat() {
    let (length, seed) = (Duration::from_secs(setting("SOAK_SECONDS", 30)), setting("SOAK_SEED", 1));
    let (lifetime, spacing, pace, rate) =
        if length.as_secs() >= 600 { (300_000, 5000, 5000, 500) } else { (2000, 200, 700, 100) };
    let kinesis = Kinesis::with(6, |rules| {
        (rules.lifetime, rules.subscribe_spacing) = (millis(lifetime), millis(spacing));
        rules.heartbeat = millis(1000);
    })
    .await;
    let options = format!("--subscribe-spacing {spacing}ms --idle-timeout 3s --call-timeout 2s");
    let applications =
        join_all(Path::VARIANTS.iter().map(|path| Application::start(&kinesis, *path, &options))).await;
    let (rng, written) = (fastrand::Rng::with_seed(seed), Cell::new(0));
    let mut soak = Soak { kinesis: &kinesis, applications, rng, pace: millis(pace) };
    tokio::select! {
        () = soak.run(length, millis(lifetime)) => {}
        never = produce(&kinesis, &written, rate) => never,
    };
    kinesis.sim.clear_faults();
    let renewals = kinesis.sim.expired_subscriptions();
    println!("{} records, {renewals} renewals", written.get());
    assert!(renewals > 0, "no subscription ran its full term");
    for application in &soak.applications {
        application.audit(written.get()).await;
    }
}
