//! Sparing a large table its scans.
//!
//! While nothing changes, a worker reads one row each of two peers. The workers stand in a ring by
//! their ids, and each watches the next, so whichever of them die, a survivor notices. Nothing here
//! decides that a lease has expired: it only decides when to scan.
//!
//! A worker that has news for the rest nudges them. It raises the counter of one row of each, and
//! changes nothing else. The owner's next renewal then conflicts, which makes it scan.

use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};

use super::{LeaseOptions, Worker, table::Observed};
use crate::{
    model::WorkerId,
    store::{Lease, Write},
};

/// DynamoDB charges one read for about seven rows of a scan. Up to here, scans cost no more.
pub(super) const MOST_ROWS_TO_SCAN: usize = 24;
const LEASES_BETWEEN_SCANS: u32 = 5;

/// The rows of one scan that may be read, and are not in this worker's hands.
#[derive(Default)]
pub(super) struct Peers<'a> {
    rows: BTreeMap<&'a WorkerId, Vec<&'a Observed>>,
    /// Some row has no owner, or a silent one.
    has_orphans: bool,
    /// Some row is changing hands, or its new owner has not renewed it yet.
    is_in_flux: bool,
}

impl<'a> Peers<'a> {
    pub(super) fn of(
        rows: impl Iterator<Item = &'a Observed>,
        options: &LeaseOptions,
        scanned: Instant,
    ) -> Self {
        let mut peers = Self::default();
        for row in rows {
            let unchanged = scanned.saturating_duration_since(row.changed);
            // Every worker is at its cap, or the row would have been taken by now.
            if unchanged > options.duration * 2 {
                continue;
            }
            peers.has_orphans |= row.lease.owner.is_none() || unchanged >= options.renewal_missed();
            peers.is_in_flux |= row.lease.requested_by.is_some() || row.renewed_after.is_none();
            if let Some(owner) = &row.lease.owner {
                peers.rows.entry(owner).or_default().push(row);
            }
        }
        peers
    }

    /// The next in the ring, and the one opposite, so that many notice when neighbours die together.
    fn to_watch(&self, us: &WorkerId) -> Vec<Lease> {
        let (before, after): (Vec<_>, Vec<_>) = self.rows.iter().partition(|(id, _)| **id <= us);
        let ring = [after, before].concat();
        let places = BTreeSet::from([0, ring.len() / 2]);
        places.into_iter().filter_map(|place| Some(ring.get(place)?.1.first()?.lease.clone())).collect()
    }
}

/// What a worker does until its next scan.
pub(super) enum Pause {
    Until(Instant),
    Watching(Vec<Lease>),
}

#[derive(Default)]
pub(super) struct Watch {
    /// Something has happened. After a long pause even a dead worker's rows look renewed, so it
    /// takes two scans to know what.
    is_alarmed: bool,
    second_scan: Option<Instant>,
    /// A watched row that stood still. If it has moved by the scan, its owner was only slow.
    suspect: Option<Lease>,
    /// The others have heard of the present trouble, from us or from whoever nudged us.
    others_know: bool,
    holds_shards: bool,
    to_nudge: BTreeSet<WorkerId>,
}

impl Watch {
    /// Takes in a scan that we have acted on. `due` is when a worker that only scans would do so
    /// again, and `is_idle` says that this one gave us nothing to do or to wait for.
    pub(super) async fn after_scan(
        &mut self,
        worker: &Worker,
        peers: &Peers<'_>,
        scanned: Instant,
        due: Instant,
        is_idle: bool,
    ) -> Pause {
        if worker.nudged.notified().now_or_never().is_some() {
            (self.is_alarmed, self.others_know) = (true, true);
        }
        if let Some(suspect) = self.suspect.take() {
            self.is_alarmed |= peers.rows.values().flatten().any(|row| row.lease == suspect);
        }
        self.second_scan.take_if(|time| *time <= scanned);
        if std::mem::take(&mut self.is_alarmed) {
            self.second_scan = Some(Instant::now() + worker.options.renewal_missed());
        }
        self.spread_news(worker, peers).await;

        if !is_idle || peers.has_orphans || peers.is_in_flux || !self.to_nudge.is_empty() {
            return Pause::Until(due);
        }
        if let Some(time) = self.second_scan {
            return Pause::Until(time);
        }
        self.others_know = false;
        Pause::Watching(peers.to_watch(&worker.options.worker))
    }

    /// The others must learn of a new worker to watch it, and of orphans to take their share.
    async fn spread_news(&mut self, worker: &Worker, peers: &Peers<'_>) {
        let held_shards = std::mem::replace(&mut self.holds_shards, !worker.flow.lanes().is_empty());
        if (self.holds_shards && !held_shards) || (peers.has_orphans && !self.others_know) {
            self.to_nudge = peers.rows.keys().copied().cloned().collect();
        }
        self.others_know |= peers.has_orphans;
        self.to_nudge.retain(|id| peers.rows.contains_key(id));

        // A nudge looks like a renewal, so it is only for a worker that is known to be alive.
        let is_fresh = |row: &&Observed| {
            row.renewed_after.is_some_and(|time| time.elapsed() < worker.options.interval() * 2)
        };
        let rows = self.to_nudge.iter().filter_map(|id| peers.rows.get(id));
        let nudges = rows.filter(|rows| rows.iter().all(is_fresh)).filter_map(|rows| {
            // Not the first, which is the one that is watched.
            let nudge = rows.iter().rfind(|row| row.lease.requested_by.is_none())?.lease.successor();
            Some(async move { (worker.store.replace(&nudge).await, nudge.owner) })
        });
        for (outcome, owner) in join_all(nudges.collect::<Vec<_>>()).await {
            if let (Ok(Write::Applied), Some(owner)) = (outcome, owner) {
                self.to_nudge.remove(&owner);
            }
        }
    }

    /// Says that the next scan was asked for before its time.
    pub(super) fn alarm(&mut self) {
        self.is_alarmed = true;
    }

    /// Returns when it is time to scan. `jitter`, from 0 to 1, keeps workers from doing so together.
    pub(super) async fn watch(&mut self, worker: &Worker, rows: Vec<Lease>, jitter: f64) {
        let rest = (worker.options.duration * LEASES_BETWEEN_SCANS).mul_f64(1.0 + jitter / 10.0);
        let mut sightings: FuturesUnordered<_> = rows.into_iter().map(|row| watch_row(worker, row)).collect();
        tokio::select! {
            biased;
            () = worker.nudged.notified() => (self.is_alarmed, self.others_know) = (true, true),
            Some(sighting) = sightings.next() => match sighting {
                Sighting::Still(row) => self.suspect = Some(*row),
                Sighting::Changed => self.is_alarmed = true,
            },
            () = sleep(rest) => {}
        }
    }
}

enum Sighting {
    Still(Box<Lease>),
    /// Or it could not be read.
    Changed,
}

/// Reads the row until it shows anything but timely renewals.
async fn watch_row(worker: &Worker, mut known: Lease) -> Sighting {
    let patience = worker.options.renewal_missed();
    let mut renewed = Instant::now();
    let mut next_read = renewed;
    loop {
        next_read += patience / 2;
        sleep_until(next_read).await;
        match worker.store.get(&known.key).await {
            Ok(Some(row)) if row.counter == known.counter && next_read >= renewed + patience => {
                return Sighting::Still(row.into());
            }
            Ok(Some(row)) if row.counter == known.counter => {}
            Ok(Some(row)) if row.is_same_tenure(&known) && row.requested_by.is_none() => {
                (known, renewed) = (row, Instant::now());
                next_read = renewed;
            }
            _ => return Sighting::Changed,
        }
    }
}
