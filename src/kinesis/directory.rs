//! The latest listing of a stream's shards, and the way to ask for a newer one.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::model::{Listing, ShardId};

#[derive(Debug)]
pub(crate) struct Directory {
    latest: watch::Sender<(Arc<Listing>, Instant)>,
    stale: Notify,
    /// Shards that someone expects, to be accounted for by the next listing.
    inquiries: Mutex<BTreeSet<ShardId>>,
    /// Told of each new listing.
    observer: Arc<Notify>,
}

impl Directory {
    /// `asked` is when the listing was requested: it shows all that happened before then.
    pub(crate) fn new(listing: Listing, asked: Instant, observer: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            latest: watch::Sender::new((Arc::new(listing), asked)),
            stale: Notify::new(),
            inquiries: Mutex::default(),
            observer,
        })
    }

    pub(crate) fn listing(&self) -> Arc<Listing> {
        self.dated_listing().0
    }

    pub(crate) fn dated_listing(&self) -> (Arc<Listing>, Instant) {
        self.latest.borrow().clone()
    }

    pub(crate) fn publish(&self, listing: Listing, asked: Instant) {
        let old = self.listing();
        let has_news = listing.parents_first().any(|shard| old.get(&shard.id).is_none())
            || listing.expired != old.expired;
        self.latest.send_replace((Arc::new(listing), asked));
        if has_news {
            self.observer.notify_one();
        }
    }

    pub(crate) fn request_refresh(&self) {
        self.stale.notify_one();
    }

    /// Asks for a listing that tells what became of `shard`.
    pub(crate) fn inquire(&self, shard: &ShardId) {
        self.inquiries.lock().insert(shard.clone());
        self.request_refresh();
    }

    pub(super) fn take_inquiries(&self) -> BTreeSet<ShardId> {
        std::mem::take(&mut self.inquiries.lock())
    }

    pub(crate) async fn refresh_requested(&self) {
        self.stale.notified().await;
    }

    /// Waits for a listing that was requested after now. Concurrent callers share one.
    pub(crate) async fn refresh(&self) -> Arc<Listing> {
        let now = Instant::now();
        self.request_refresh();
        // The sender is in `self`, so the wait cannot fail.
        drop(self.latest.subscribe().wait_for(|(_, asked)| *asked >= now).await);
        self.listing()
    }

    /// Waits for a listing that has the shard, or knows that it has expired.
    pub(crate) async fn await_account_of(&self, shard: &ShardId) {
        while !self.listing().accounts_for(shard) {
            self.inquire(shard);
            self.refresh().await;
        }
    }

    /// Waits for a listing that leaves nothing in doubt.
    pub(crate) async fn complete_listing(&self) -> Arc<Listing> {
        drop(self.latest.subscribe().wait_for(|(listing, _)| listing.doubt().is_none()).await);
        self.listing()
    }
}
