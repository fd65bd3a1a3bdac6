//! Helpers for the unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::model::{Checkpoint, HashRange, Listing, Position, Progress, Record, ShardId, ShardInfo};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x6b66), failure_persistence: None, ..Config::default() }
}

pub(crate) fn progress_at(sequence: u64) -> Progress {
    let number = sequence.to_string().parse().unwrap();
    Progress { checkpoint: Checkpoint::After(Position::new(number, 0)), time: None }
}

pub(crate) fn record_at(sequence: u64) -> Record {
    Record::new(Position::new(sequence.to_string().parse().unwrap(), 0), "")
}

/// A stream's shards through splits and merges.
pub(crate) struct History(Vec<ShardInfo>);

impl History {
    pub(crate) fn new(shards: usize) -> Self {
        let (mut history, count) = (Self(Vec::new()), shards as u128);
        let width = u128::MAX / count;
        for index in 0..count {
            let last = if index + 1 == count { u128::MAX } else { width * (index + 1) - 1 };
            history.add(Vec::new(), width * index..=last);
        }
        history
    }

    fn add(&mut self, parents: Vec<ShardId>, keys: HashRange) {
        for shard in &mut self.0 {
            shard.closed |= parents.contains(&shard.id);
        }
        let id = format!("shardId-{:012}", self.0.len()).into();
        self.0.push(ShardInfo { id, parents, hash_range: Some(keys), closed: false });
    }

    /// The first key, the last key and the id of each open shard, in that order.
    fn ranges(&self) -> Vec<(u128, u128, ShardId)> {
        let open = self.0.iter().filter(|shard| !shard.closed);
        let keys = |shard: &ShardInfo| shard.hash_range.clone().unwrap().into_inner();
        let mut ranges: Vec<_> = open.map(|shard| (keys(shard).0, keys(shard).1, shard.id.clone())).collect();
        ranges.sort();
        ranges
    }

    /// Splits the open shard at `index`.
    pub(crate) fn split(&mut self, index: usize) {
        let (first, last, id) = self.ranges().swap_remove(index);
        self.add(vec![id.clone()], first..=first.midpoint(last));
        self.add(vec![id], first.midpoint(last) + 1..=last);
    }

    /// Merges the open shard at `index` with its neighbour, if there is one.
    pub(crate) fn merge(&mut self, index: usize) {
        if let Some([(first, _, lower), (_, last, upper)]) = self.ranges().get(index..index + 2) {
            self.add(vec![lower.clone(), upper.clone()], *first..=*last);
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
