//! What one worker should take or ask for, so that shard counts even out.
//!
//! The table has no rows for workers (KCL would read them as leases), so a worker is known only by
//! the leases that it holds or has asked for.

use std::collections::BTreeMap;

use crate::model::WorkerId;

/// Who has a shard that is ready to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder<'a> {
    /// Held by us, or promised to us.
    Us,
    /// In our name, and waiting for us to pick it up.
    HandedToUs,
    /// Released or expired. If `overdue`, the others have passed it over: they may be at their caps.
    Nobody {
        overdue: bool,
    },
    Other(&'a WorkerId),
    /// On its way to this worker, so not to be asked for.
    Promised(&'a WorkerId),
}

impl Holder<'_> {
    pub(super) fn is_another(&self) -> bool {
        matches!(self, Self::Other(_) | Self::Promised(_))
    }
}

/// Indices into the holders.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Moves {
    pub(super) take: Vec<usize>,
    pub(super) request: Vec<usize>,
    /// How many shards we are likely to end up with.
    pub(super) expected: usize,
}

#[derive(Default)]
struct Peer {
    load: usize,
    available: Vec<usize>,
}

pub(super) fn plan(holders: &[Holder<'_>], cap: usize, rng: &mut fastrand::Rng) -> Moves {
    let mut load = 0;
    let (mut handed, mut free) = (Vec::new(), Vec::new());
    let mut peers = BTreeMap::<_, Peer>::new();
    for (index, holder) in holders.iter().enumerate() {
        match *holder {
            Holder::Us => load += 1,
            Holder::HandedToUs => handed.push(index),
            Holder::Nobody { overdue } => free.push((index, overdue)),
            Holder::Other(id) | Holder::Promised(id) => {
                let peer = peers.entry(id).or_default();
                peer.load += 1;
                peer.available.extend(matches!(holder, Holder::Other(_)).then_some(index));
            }
        }
    }
    let share = holders.len().div_ceil(peers.len() + 1).min(cap);

    handed.truncate(cap.saturating_sub(load));
    let mut take = handed;
    // In random order, so that workers seldom go for the same one.
    rng.shuffle(&mut free);
    for &(index, overdue) in &free {
        if load + take.len() < if overdue { cap } else { share } {
            take.push(index);
        }
    }
    load += take.len();

    // A newcomer asks for one, which shows it to the others. After that it closes half the gap in
    // each round, since they are choosing donors at the same time.
    let wanted = if load == 0 { 1 } else { share.saturating_sub(load).div_ceil(2).max(1) };
    let mut peers: Vec<_> = peers.into_values().collect();
    rng.shuffle(&mut peers);
    let mut request = Vec::new();
    while free.is_empty() && request.len() < wanted && load < cap {
        let donors = peers.iter_mut().filter(|peer| !peer.available.is_empty());
        let Some(donor) = donors.max_by_key(|peer| peer.load).filter(|donor| donor.load >= load + 2) else {
            break;
        };
        request.push(donor.available.swap_remove(rng.usize(..donor.available.len())));
        donor.load -= 1;
        load += 1;
    }
    Moves { take, request, expected: share.max(load) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets every worker act on the same view, then applies the moves. Returns how many there were.
    fn round(owners: &mut [Option<usize>], caps: &[usize], rng: &mut fastrand::Rng) -> usize {
        let ids: Vec<WorkerId> = (0..caps.len()).map(|worker| worker.to_string().into()).collect();
        let seen = owners.to_vec();
        for (worker, &cap) in caps.iter().enumerate() {
            let holder = |owner: &Option<usize>| match *owner {
                None => Holder::Nobody { overdue: true },
                Some(owner) if owner == worker => Holder::Us,
                Some(owner) => Holder::Other(&ids[owner]),
            };
            let moves = plan(&seen.iter().map(holder).collect::<Vec<_>>(), cap, rng);
            for index in moves.take.into_iter().chain(moves.request) {
                if owners[index] == seen[index] {
                    owners[index] = Some(worker);
                }
            }
        }
        owners.iter().zip(&seen).filter(|(now, before)| now != before).count()
    }

    /// The sorted loads, once a round has moved nothing.
    fn settle(owners: &mut [Option<usize>], caps: &[usize], rounds: usize) -> Vec<usize> {
        let mut rng = fastrand::Rng::with_seed(7);
        assert!((0..rounds).any(|_| round(owners, caps, &mut rng) == 0), "still moving");
        let load = |worker| owners.iter().filter(|owner| **owner == Some(worker)).count();
        let mut loads: Vec<_> = (0..caps.len()).map(load).collect();
        loads.sort();
        loads
    }

    #[test]
    fn a_sixth_worker_gets_its_part_of_40_shards_and_nothing_else_moves() {
        let before: Vec<_> = (0..40).map(|shard| Some(shard % 5)).collect();
        let mut owners = before.clone();
        assert_eq!(settle(&mut owners, &[usize::MAX; 6], 5), [6, 6, 7, 7, 7, 7]);
        assert_eq!(owners.iter().zip(&before).filter(|(now, before)| now != before).count(), 6);
    }

    #[test]
    fn what_a_capped_worker_leaves_is_shared_evenly() {
        assert_eq!(settle(&mut [None; 40], &[2, usize::MAX, usize::MAX], 20), [2, 19, 19]);
    }

    #[test]
    fn workers_beyond_the_number_of_shards_stay_idle() {
        assert_eq!(settle(&mut [None; 2], &[usize::MAX; 4], 10), [0, 0, 1, 1]);
    }
}
