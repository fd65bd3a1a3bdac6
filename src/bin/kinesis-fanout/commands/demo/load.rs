//! The demo's producer, and the swing of its handler.

use std::{f64::consts::TAU, time::Duration};

use kinesis_fanout::{CancellationToken, sim::Simulator};
use tokio::time::{Instant, interval};

use crate::terminal::note;

pub(super) const STREAM: &str = "orders";
const RECORDS_PER_SECOND: f64 = 2000.0;
const RECORD_BYTES: usize = 256;
const KEYS: u64 = 1000;
/// One record in this many has the hot key.
const HOT_EVERY: u64 = 3;
const SWING: Duration = Duration::from_secs(16);
/// What one shard's handler gets through, on average and at the extremes.
const MEAN_SPEED: f64 = 1250.0;
const SPEED_SWING: f64 = 1150.0;

#[derive(Clone, Copy)]
pub(super) struct Load {
    began: Instant,
}

impl Load {
    pub(super) fn new() -> Self {
        Self { began: Instant::now() }
    }

    pub(super) fn handling_time(self, records: usize) -> Duration {
        let phase = self.began.elapsed().div_duration_f64(SWING) * TAU;
        Duration::from_secs_f64(records as f64 / (MEAN_SPEED + SPEED_SWING * phase.cos()))
    }

    /// Each record's data is its number. Returns how many were written.
    pub(super) async fn produce(
        self,
        kinesis: &Simulator,
        duration: Duration,
        stop: &CancellationToken,
    ) -> anyhow::Result<u64> {
        let (mut written, mut reshards) = (0, 0);
        let mut ticks = interval(Duration::from_millis(50));
        while self.began.elapsed() < duration && stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let due = (self.began.elapsed().as_secs_f64() * RECORDS_PER_SECOND) as u64;
            for number in written..due {
                let key = if number % HOT_EVERY == 0 {
                    "hot".into()
                } else {
                    format!("customer-{}", number % KEYS)
                };
                kinesis.put(STREAM, &key, format!("{number:0RECORD_BYTES$}"))?;
            }
            written = due;
            if self.began.elapsed() > (duration / 3).min(SWING) * (reshards + 1) {
                reshard(kinesis, reshards)?;
                reshards += 1;
            }
        }
        Ok(written)
    }
}

fn reshard(kinesis: &Simulator, count: u32) -> anyhow::Result<()> {
    let shards = kinesis.open_shards(STREAM)?;
    // A little further along each time, so that no range is halved for ever.
    let index = (count as usize / 2 * 3 + count as usize % 2) % (shards.len() - 1);
    if count.is_multiple_of(2) {
        let [lower, upper] = kinesis.split(STREAM, &shards[index])?;
        note(format_args!("Split {} into {lower} and {upper}.", shards[index]));
    } else {
        let child = kinesis.merge(STREAM, &shards[index], &shards[index + 1])?;
        note(format_args!("Merged {} and {} into {child}.", shards[index], shards[index + 1]));
    }
    Ok(())
}
