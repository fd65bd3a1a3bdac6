//! What this worker has seen of the leases, and since when, on its own monotonic clock.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{lineage::Rows, watch::MOST_ROWS_TO_SCAN};
use crate::{
    model::{ShardKey, StreamName},
    store::Lease,
};

#[derive(Debug)]
pub(super) struct Observed {
    pub(super) lease: Lease,
    /// False in the scan that found it. A scan is no snapshot: it may show a row and miss the
    /// parent's, which was created just before.
    pub(super) seen_twice: bool,
    /// When the owner's last write was first seen.
    pub(super) changed: Instant,
    /// Its owner has been seen to write.
    pub(super) owner_has_renewed: bool,
    /// Its present owner's last renewal came after this, if one has been seen.
    pub(super) renewed_after: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Table {
    rows: BTreeMap<ShardKey, Observed>,
    interrupted: bool,
    last_scan: Option<Instant>,
}

impl Table {
    /// `now` is when the scan returned, which is after every write that it shows.
    pub(super) fn observe(&mut self, leases: Vec<Lease>, now: Instant) {
        let interrupted = std::mem::take(&mut self.interrupted);
        let last_scan = self.last_scan.replace(now);
        let rows = leases.into_iter().map(|lease| {
            let before = self.rows.get(&lease.key);
            let renewed = before.is_some_and(|before| is_heartbeat(&before.lease, &lease));
            let observed = Observed {
                seen_twice: before.is_some(),
                renewed_after: (before.filter(|before| before.lease.is_same_tenure(&lease)))
                    .and_then(|before| if renewed { last_scan } else { before.renewed_after }),
                changed: before.filter(|_| !renewed && !interrupted).map_or(now, |before| before.changed),
                owner_has_renewed: renewed || before.is_some_and(|before| before.owner_has_renewed),
                lease,
            };
            (observed.lease.key.clone(), observed)
        });
        self.rows = rows.collect();
    }

    /// After an outage every lease gets its full time again: its owner could not renew either.
    pub(super) fn interrupt(&mut self) {
        self.interrupted = true;
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it is cheaper to watch than to scan.
    pub(super) fn is_large(&self) -> bool {
        self.rows.len() > MOST_ROWS_TO_SCAN
    }

    pub(super) fn get(&self, key: &ShardKey) -> Option<&Observed> {
        self.rows.get(key)
    }

    pub(super) fn of_stream<'a>(
        &'a self,
        stream: &StreamName,
    ) -> impl Iterator<Item = &'a Observed> + Clone + use<'a> {
        let stream = stream.clone();
        let from = self.rows.range(ShardKey::new(stream.clone(), "")..);
        from.take_while(move |(key, _)| *key.stream() == stream).map(|(_, observed)| observed)
    }

    pub(super) fn rows_of(&self, stream: &StreamName) -> Rows<'_> {
        self.of_stream(stream).map(|observed| (observed.lease.key.shard_id(), &observed.lease)).collect()
    }
}

/// A request for a shard moves the counter too, but must not make a dead owner look alive.
fn is_heartbeat(before: &Lease, after: &Lease) -> bool {
    let only_requested = after.counter == before.counter.saturating_add(1)
        && before.requested_by.is_none()
        && after.requested_by.is_some();
    after.counter != before.counter && !only_requested
}
