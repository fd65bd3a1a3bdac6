//! Naming what holds a consumer back.

use std::time::Duration;

use super::{Bottleneck, Phase, Reading, ShardState, Snapshot};
use crate::{clock::format_duration, error::Error, model::ShardKey};

/// A shard that waits on one thing for this share of its time is held back by it.
const HELD_BACK: f64 = 0.5;
/// Below this, it is the handler that keeps the memory taken, and more would not help.
const HANDLER_HAS_TIME: f64 = 0.25;
const BEHIND: Duration = Duration::from_secs(5);

/// What the snapshot does not show.
pub(super) struct Signs<'a> {
    /// The share of the time that the user's code waited for work.
    pub(super) handler_idle: f64,
    pub(super) handler_failing: Option<(&'a ShardKey, &'a str)>,
    pub(super) error: Option<Error>,
}

pub(super) fn name(snapshot: &Snapshot, signs: &Signs<'_>) -> (Bottleneck, String) {
    let calm = |sentence: &str| (Bottleneck::None, sentence.to_owned());
    if let Some(error) = &signs.error {
        return calm(&format!("Stopped by an error: {error}."));
    }
    failure(snapshot, signs).or_else(|| slowness(snapshot, signs)).unwrap_or_else(|| {
        let paused = snapshot.shards.iter().filter(|shard| shard.state == ShardState::Paused).count();
        match snapshot.phase {
            Phase::Starting => calm("Starting."),
            Phase::Running if paused > 0 => {
                calm(&format!("Keeping up, apart from what is paused ({}).", shards(paused)))
            }
            Phase::Running if ours(snapshot).next().is_none() => {
                calm("Standing by: this worker holds no shard.")
            }
            Phase::Running => calm("Keeping up: nothing is holding the stream back."),
            Phase::Stopping => calm("Shutting down."),
            Phase::Stopped | Phase::Failed => calm("Stopped."),
        }
    })
}

fn shards(count: usize) -> String {
    format!("{count} shard{}", if count == 1 { "" } else { "s" })
}

fn ours(snapshot: &Snapshot) -> impl Iterator<Item = (ShardKey, &Reading)> {
    let unpaused = snapshot.shards.iter().filter(|shard| shard.state != ShardState::Paused);
    unpaused.filter_map(|shard| {
        Some((ShardKey::new(shard.stream.clone(), shard.shard_id.clone()), shard.reading.as_ref()?))
    })
}

fn failure(snapshot: &Snapshot, signs: &Signs<'_>) -> Option<(Bottleneck, String)> {
    if let Some(error) = &snapshot.store_error {
        return Some((
            Bottleneck::Store,
            format!("The lease store is failing, which pauses delivery: {error}."),
        ));
    }
    if let Some((shard, error)) = signs.handler_failing {
        return Some((Bottleneck::Handler, format!("The handler is failing on {shard}: {error}.")));
    }
    if let Some(error) = &snapshot.kinesis_error {
        return Some((Bottleneck::Kinesis, format!("Kinesis is failing: {error}.")));
    }
    let (shard, error) =
        ours(snapshot).find_map(|(shard, reading)| Some((shard, reading.last_error.as_ref()?)))?;
    Some((Bottleneck::Kinesis, format!("Kinesis is failing on {shard}: {error}.")))
}

fn slowness(snapshot: &Snapshot, signs: &Signs<'_>) -> Option<(Bottleneck, String)> {
    let cause = |Reading { waits, lag, .. }: &Reading| match () {
        _ if waits.store >= HELD_BACK => Some(Bottleneck::Store),
        _ if waits.budget + waits.handler < HELD_BACK => (*lag >= BEHIND).then_some(Bottleneck::Kinesis),
        _ if waits.budget > waits.handler && signs.handler_idle >= HANDLER_HAS_TIME => {
            Some(Bottleneck::Budget)
        }
        _ => Some(Bottleneck::Handler),
    };
    let held_back: Vec<_> =
        ours(snapshot).filter_map(|(shard, reading)| Some((cause(reading)?, shard, reading))).collect();
    // In this order, because each can make a shard wait on those after it.
    let (bottleneck, subject) = [
        (Bottleneck::Store, "The lease store"),
        (Bottleneck::Budget, "The memory budget"),
        (Bottleneck::Handler, "The handler"),
        (Bottleneck::Kinesis, "Kinesis"),
    ]
    .into_iter()
    .find(|(candidate, _)| held_back.iter().any(|(cause, ..)| cause == candidate))?;
    let affected = held_back.iter().filter(|(cause, ..)| *cause == bottleneck);
    let (_, shard, reading) = affected.clone().max_by_key(|(.., reading)| reading.lag)?;
    let count = shards(affected.count());
    let lag = if reading.lag.as_secs() == 0 { "under 1s".into() } else { format_duration(reading.lag) };
    Some((bottleneck, format!("{subject} is the bottleneck for {count}: {shard} is {lag} behind.")))
}
