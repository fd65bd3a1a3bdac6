//! Learning a stream's shards from listings that may be stale, or leave some out.
//!
//! A shard that has been listed once stays known. One that should be in a listing and is not counts
//! as expired only if Kinesis, asked about that very shard, does not find it either.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::Directory;
use crate::{
    error::Error,
    model::{Listing, ShardId, ShardInfo},
    runtime::Backoff,
};

const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const LISTING_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE_IN_DOUBT: Duration = Duration::from_secs(1);
const CONCURRENT_QUESTIONS: usize = 16;
/// Where there is nobody to ask, this long a run of listings that agree has to do.
const AGREEMENT: Duration = Duration::from_secs(30);
/// A reshard between two pages causes a moment's doubt, which is not worth a warning.
const DOUBT_WORTH_TELLING: Duration = Duration::from_secs(2);

/// Kinesis, or the lease simulation.
pub(crate) trait ShardSource: Sync {
    fn list(&self) -> impl Future<Output = Result<Vec<ShardInfo>, Error>> + Send;

    fn ask_about(&self, shard: &ShardId) -> impl Future<Output = Answer> + Send;

    /// Called after each listing, with what has been wrong with them for a while.
    fn report(&self, doubt: Option<String>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    NotFound,
    /// It was found, or the call failed in passing.
    MayExist,
    /// The policy or the server does not allow the question.
    Refused,
}

/// Keeps the directory current, until a listing fails for good.
pub(crate) async fn discover(source: &impl ShardSource, directory: &Directory) -> Error {
    let mut knowledge = Knowledge::new(&directory.listing());
    let mut backoff = Backoff::new(LISTING_PAUSE, LONGEST_PAUSE_IN_DOUBT);
    let mut doubted = directory.listing().doubt().map(|_| Instant::now());
    loop {
        if doubted.is_none() {
            backoff.reset();
            let _either = timeout(LISTING_INTERVAL, directory.refresh_requested()).await;
        }
        let (asked, inquiries) = (Instant::now(), directory.take_inquiries());
        let absent = match source.list().await {
            Ok(shards) => knowledge.take_in(shards, inquiries),
            Err(error) => return error,
        };
        let questions = absent.into_iter().map(|id| async move { (source.ask_about(&id).await, id) });
        let answers = stream::iter(questions).buffer_unordered(CONCURRENT_QUESTIONS).collect().await;
        let listing = knowledge.conclude(answers);

        let doubt = listing.doubt();
        doubted = doubt.as_ref().map(|_| doubted.unwrap_or(asked));
        source.report(doubt.filter(|_| doubted.is_some_and(|since| since.elapsed() >= DOUBT_WORTH_TELLING)));
        directory.publish(listing, asked);
        match doubted {
            Some(_) => backoff.wait().await,
            None => sleep(LISTING_PAUSE).await,
        }
    }
}

struct Knowledge {
    shards: BTreeMap<ShardId, ShardInfo>,
    expired: BTreeSet<ShardId>,
    absent_since: BTreeMap<ShardId, Instant>,
    holes_since: Option<Instant>,
}

impl Knowledge {
    fn new(first: &Listing) -> Self {
        Self {
            shards: first.parents_first().map(|shard| (shard.id.clone(), shard.clone())).collect(),
            expired: BTreeSet::new(),
            absent_since: BTreeMap::new(),
            holes_since: None,
        }
    }

    /// Returns the shards that the listing lacks, and that are not known to have expired.
    fn take_in(&mut self, shards: Vec<ShardInfo>, inquiries: BTreeSet<ShardId>) -> Vec<ShardId> {
        let listed: BTreeSet<_> = shards.iter().map(|shard| shard.id.clone()).collect();
        self.expired.retain(|id| !listed.contains(id));
        self.shards.extend(shards.into_iter().map(|shard| (shard.id.clone(), shard)));
        let expected = self.shards.values().flat_map(|shard| shard.parents.iter().chain([&shard.id]));
        let absent = (expected.chain(&inquiries).chain(self.absent_since.keys()))
            .filter(|id| !listed.contains(id) && !self.expired.contains(id))
            .map(|id| (id.clone(), self.absent_since.get(id).copied().unwrap_or_else(Instant::now)));
        self.absent_since = absent.collect();
        self.absent_since.keys().cloned().collect()
    }

    fn conclude(&mut self, answers: Vec<(Answer, ShardId)>) -> Listing {
        for (answer, id) in answers {
            // The newest shard is open, so one that is newer still has not expired.
            let is_old = self.shards.last_key_value().is_some_and(|(newest, _)| id < *newest);
            let is_long_absent = self.absent_since.get(&id).is_some_and(|since| since.elapsed() >= AGREEMENT);
            if answer == Answer::NotFound || (answer == Answer::Refused && is_old && is_long_absent) {
                self.shards.remove(&id);
                self.expired.insert(id);
            }
        }
        let mut listing = Listing::new(self.shards.values().cloned());
        listing.expired.clone_from(&self.expired);
        self.holes_since = listing.has_holes.then(|| self.holes_since.unwrap_or_else(Instant::now));
        // An emulator's hash ranges may never add up.
        listing.has_holes &= self.holes_since.is_some_and(|since| since.elapsed() < AGREEMENT * 2);
        listing
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::testing::History;

    #[tokio::test(start_paused = true)]
    async fn a_missing_parent_is_expired_only_on_evidence() {
        let mut history = History::new(1);
        history.split(0);
        let children: Vec<_> = history.listing().parents_first().skip(1).cloned().collect();
        for (answer, wait, is_expired) in [
            (Answer::NotFound, Duration::ZERO, true),
            (Answer::MayExist, AGREEMENT * 10, false),
            (Answer::Refused, AGREEMENT / 2, false),
            (Answer::Refused, AGREEMENT, true),
        ] {
            let mut knowledge = Knowledge::new(&Listing::default());
            assert_eq!(knowledge.take_in(children.clone(), BTreeSet::new()), history.closed());
            advance(wait).await;
            let listing = knowledge.conclude(vec![(answer, history.closed().remove(0))]);
            assert_eq!(listing.doubt().is_none(), is_expired, "{answer:?} after {wait:?}");
        }
    }
}
