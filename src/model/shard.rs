use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use super::ShardId;

/// The hash keys that a shard covers.
pub type HashRange = RangeInclusive<u128>;

/// What Kinesis says of a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ShardInfo {
    pub(crate) id: ShardId,
    pub(crate) parents: Vec<ShardId>,
    pub(crate) hash_range: Option<HashRange>,
    pub(crate) closed: bool,
}

impl ShardInfo {
    pub(crate) fn parse_range(start: &str, end: &str) -> Option<HashRange> {
        Some(start.parse().ok()?..=end.parse().ok()?)
    }
}

/// A stream's shards. A parent that has expired is named by its children but not listed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    shards: BTreeMap<ShardId, ShardInfo>,
    children: BTreeMap<ShardId, Vec<ShardId>>,
    parents_first: Vec<ShardId>,
}

impl Listing {
    pub(crate) fn new(shards: impl IntoIterator<Item = ShardInfo>) -> Self {
        let mut shards: BTreeMap<_, _> = shards.into_iter().map(|shard| (shard.id.clone(), shard)).collect();
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for shard in shards.values() {
            for parent in &shard.parents {
                children.entry(parent.clone()).or_default().push(shard.id.clone());
            }
        }
        // A reshard between two pages leaves the parent looking open.
        for shard in shards.values_mut() {
            shard.closed |= children.contains_key(&shard.id);
        }
        let mut parents_first = Vec::with_capacity(shards.len());
        let mut waiting: BTreeSet<_> = shards.keys().cloned().collect();
        // Ids ascend along a lineage, so one pass does it; a cycle is left out.
        loop {
            let placed = parents_first.len();
            for shard in shards.values() {
                if !shard.parents.iter().any(|id| waiting.contains(id)) && waiting.remove(&shard.id) {
                    parents_first.push(shard.id.clone());
                }
            }
            if parents_first.len() == placed {
                break;
            }
        }
        Self { shards, children, parents_first }
    }

    pub(crate) fn get(&self, id: &ShardId) -> Option<&ShardInfo> {
        self.shards.get(id)
    }

    pub(crate) fn is_closed(&self, id: &ShardId) -> bool {
        self.get(id).is_some_and(|shard| shard.closed)
    }

    pub(crate) fn children(&self, id: &ShardId) -> &[ShardId] {
        self.children.get(id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn parents_first(&self) -> impl DoubleEndedIterator<Item = &ShardInfo> {
        self.parents_first.iter().filter_map(|id| self.get(id))
    }
}
