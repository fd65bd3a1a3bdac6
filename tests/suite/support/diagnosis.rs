//! One row of the table of causes: a stream, its pace, and what a worker must say of it.

use std::convert::Infallible;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Kinesis, PATIENCE, http::get, millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Records keep coming on every shard.
    Busy,
    /// One record comes, on the last shard.
    Quiet,
}

impl Pace {
    pub const BOTH: [Self; 2] = [Self::Busy, Self::Quiet];

    async fn write(self, kinesis: &Kinesis) -> Infallible {
        // More than a pipe holds.
        kinesis.put_bulk(kinesis.shards.len() - 1, 0..1, 100_000);
        loop {
            sleep(millis(200)).await;
            if self == Self::Busy {
                (0..kinesis.shards.len()).for_each(|shard| kinesis.put_bulk(shard, 0..2, 2_000));
            }
        }
    }
}

/// The server holds each answer for a second.
async fn next_snapshot(url: &str) -> Value {
    serde_json::from_str(&get(format!("{url}/snapshot?wait")).await.1).unwrap()
}

pub async fn until_keeping_up(url: &str) {
    until_held(url, "a healthy start", 1, |snapshot| {
        snapshot["summary"].as_str().unwrap().starts_with("Keeping up")
    })
    .await;
}

/// Waits for `times` snapshots in a row of which `holds` is true.
pub async fn until_held(url: &str, case: &str, times: usize, holds: impl Fn(&Value) -> bool) {
    let (deadline, mut run) = (Instant::now() + PATIENCE, 0);
    while run < times {
        let snapshot = next_snapshot(url).await;
        run = if holds(&snapshot) { run + 1 } else { 0 };
        assert!(Instant::now() < deadline, "{case}: {} {}", snapshot["summary"], snapshot["findings"]);
    }
}

/// Writes at `pace` until `cause` has been named for three seconds, in a headline with `words`.
/// Kinesis is what a shard seems to wait for by default, so it must never be blamed on the way.
pub async fn assert_named(kinesis: &Kinesis, pace: Pace, url: &str, cause: &str, words: &[&str]) {
    let case = format!("{cause} {words:?} on a {pace:?} stream");
    let is_named = |snapshot: &Value| {
        let (named, summary) = (&snapshot["bottleneck"], snapshot["summary"].as_str().unwrap());
        assert!(named != "kinesis" || cause == "kinesis", "{case}: {summary}");
        assert!(named == "none" || !summary.contains("Keeping up"), "{case}: {summary}");
        named == cause && words.iter().all(|word| summary.contains(word))
    };
    tokio::select! {
        () = until_held(url, &case, 3, is_named) => {}
        never = pace.write(kinesis) => match never {},
    }
}
