//! A client process, measured from outside.

use std::time::{Duration, Instant};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tokio::{
    io::BufReader,
    process::{Child, ChildStdout, Command},
    time::timeout,
};

pub struct Client {
    child: Child,
    began: Instant,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

fn cpu_of_exited_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Client {
    pub fn start(command: &mut Command) -> Self {
        Self { child: command.spawn().unwrap(), began: Instant::now() }
    }

    pub fn piped(command: &mut Command) -> (Self, BufReader<ChildStdout>) {
        let mut client = Self::start(command.stdout(std::process::Stdio::piped()));
        let stdout = client.child.stdout.take().unwrap();
        (client, BufReader::with_capacity(1 << 16, stdout))
    }

    fn proc_file(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id()?)).ok()
    }

    /// From `/proc`, because `getrusage` counts the parent's memory at the fork.
    pub fn peak_mib(&self) -> Option<f64> {
        Some(
            self.proc_file("status")?
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()?
                / 1024.0,
        )
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.proc_file("stat").unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub async fn finish(mut self) -> Usage {
        let (before, mut peak_mib) = (cpu_of_exited_children(), 0.0);
        loop {
            peak_mib = self.peak_mib().unwrap_or(peak_mib);
            if let Ok(status) = timeout(Duration::from_millis(5), self.child.wait()).await {
                assert!(status.unwrap().success(), "a client failed");
                return Usage {
                    seconds: self.began.elapsed().as_secs_f64(),
                    cpu_seconds: cpu_of_exited_children() - before,
                    peak_mib,
                };
            }
        }
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}

/// Each command's run with the median CPU time, of seven. The commands take turns, so that a machine
/// whose speed drifts treats them alike.
pub async fn medians<const N: usize>(mut commands: [Command; N]) -> [Usage; N] {
    const ROUNDS: usize = 7;
    let mut runs = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (command, runs) in commands.iter_mut().zip(&mut runs) {
            runs.push(Client::start(command).finish().await);
        }
    }
    runs.map(|mut runs| {
        runs.sort_by(|one, other| one.cpu_seconds.total_cmp(&other.cpu_seconds));
        runs[ROUNDS / 2]
    })
}
