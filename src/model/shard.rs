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
    /// Shards that are not listed, and that Kinesis has confirmed to be gone.
    pub(crate) expired: BTreeSet<ShardId>,
    /// Some hash keys have no open shard, or no child to follow a closed one.
    pub(crate) has_holes: bool,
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
        let mut listing = Self { shards, children, parents_first, ..Self::default() };
        listing.has_holes = !listing.covers_every_key();
        listing
    }

    fn covers_every_key(&self) -> bool {
        let (closed, open): (Vec<_>, Vec<_>) = self.shards.values().partition(|shard| shard.closed);
        let is_succeeded = |shard: &ShardInfo| {
            let children = self.children(&shard.id).iter().filter_map(|id| self.get(id));
            shard.hash_range.as_ref().is_none_or(|keys| covers(children, keys))
        };
        covers(open, &(0..=u128::MAX)) && closed.into_iter().all(is_succeeded)
    }

    /// Whether it is known what became of the shard: it is listed, or it has expired.
    pub(crate) fn accounts_for(&self, id: &ShardId) -> bool {
        self.shards.contains_key(id) || self.expired.contains(id)
    }

    /// Why the listing may lack a shard that still has records.
    pub(crate) fn doubt(&self) -> Option<String> {
        match self.children.keys().find(|parent| !self.accounts_for(parent)) {
            Some(parent) => {
                Some(format!("ListShards leaves out {parent}, which is not known to have expired"))
            }
            None => self.has_holes.then(|| "ListShards leaves out the shards of some hash keys".into()),
        }
    }

    /// The shards that have children, whether or not they are listed themselves.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &ShardId> {
        self.children.keys()
    }

    pub(crate) fn get(&self, id: &ShardId) -> Option<&ShardInfo> {
        self.shards.get(id)
    }

    pub(crate) fn open_shards(&self) -> usize {
        self.shards.values().filter(|shard| !shard.closed).count()
    }

    pub(crate) fn is_closed(&self, id: &ShardId) -> bool {
        self.get(id).is_some_and(|shard| shard.closed)
    }

    pub(crate) fn children(&self, id: &ShardId) -> &[ShardId] {
        self.children.get(id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn descendants(&self, id: &ShardId) -> BTreeSet<&ShardId> {
        let (mut found, mut to_visit) = (BTreeSet::new(), Vec::from_iter(self.children(id)));
        while let Some(id) = to_visit.pop() {
            if found.insert(id) {
                to_visit.extend(self.children(id));
            }
        }
        found
    }

    pub(crate) fn parents_first(&self) -> impl DoubleEndedIterator<Item = &ShardInfo> {
        self.parents_first.iter().filter_map(|id| self.get(id))
    }
}

/// A shard whose range is not known may cover anything.
fn covers<'a>(shards: impl IntoIterator<Item = &'a ShardInfo>, keys: &HashRange) -> bool {
    let ranges = shards.into_iter().map(|shard| shard.hash_range.clone().unwrap_or(0..=u128::MAX));
    let mut ranges: Vec<_> = ranges.map(RangeInclusive::into_inner).collect();
    ranges.sort_unstable();
    let mut next = *keys.start();
    for (first, last) in ranges {
        if first > next {
            return false;
        }
        if last >= *keys.end() {
            return true;
        }
        next = next.max(last + 1);
    }
    false
}
