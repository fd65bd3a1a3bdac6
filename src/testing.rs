//! Helpers for the unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::model::{Checkpoint, Labels, Listing, Position, Progress, Record, ShardId, ShardInfo, Span};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x6b66), failure_persistence: None, ..Config::default() }
}

pub(crate) fn progress_at(sequence: u64) -> Progress {
    let number = sequence.to_string().parse().unwrap();
    Progress { checkpoint: Checkpoint::After(Position::new(number, 0)), time: None }
}

pub(crate) fn record_at(sequence: u64) -> Record {
    let number = sequence.to_string();
    Record {
        data: Default::default(),
        sequence_number: Span { start: 0, end: number.len() as u32 },
        labels: Labels::new(number.into()),
        partition_key: None,
        sub_sequence_number: 0,
        arrival_millis: None,
    }
}

/// A stream's shards through splits and merges, without hash keys.
pub(crate) struct History(Vec<ShardInfo>);

impl History {
    pub(crate) fn new(shards: usize) -> Self {
        let mut history = Self(Vec::new());
        (0..shards).for_each(|_| history.add(Vec::new()));
        history
    }

    fn add(&mut self, parents: Vec<ShardId>) {
        for shard in &mut self.0 {
            shard.closed |= parents.contains(&shard.id);
        }
        self.0.push(ShardInfo {
            id: format!("shardId-{:012}", self.0.len()).into(),
            parents,
            hash_range: None,
            closed: false,
        });
    }

    /// Splits the open shard at `index`.
    pub(crate) fn split(&mut self, index: usize) {
        let parents = vec![self.open()[index].clone()];
        self.add(parents.clone());
        self.add(parents);
    }

    /// Merges the open shard at `index` with the next, if there is one.
    pub(crate) fn merge(&mut self, index: usize) {
        if let Some(parents) = self.open().get(index..index + 2) {
            self.add(parents.to_vec());
        }
    }

    fn ids(&self, closed: bool) -> Vec<ShardId> {
        let matching = self.0.iter().filter(|shard| shard.closed == closed);
        matching.map(|shard| shard.id.clone()).collect()
    }

    pub(crate) fn open(&self) -> Vec<ShardId> {
        self.ids(false)
    }

    pub(crate) fn closed(&self) -> Vec<ShardId> {
        self.ids(true)
    }

    pub(crate) fn listing(&self) -> Listing {
        Listing::new(self.0.iter().cloned())
    }
}
