//! The latest listing of a stream's shards, and the way to ask for a newer one.

use std::sync::Arc;

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::model::Listing;

#[derive(Debug)]
pub(crate) struct Directory {
    latest: watch::Sender<(Arc<Listing>, Instant)>,
    stale: Notify,
    /// Told of each new listing.
    observer: Arc<Notify>,
}

impl Directory {
    /// `asked` is when the listing was requested: it shows all that happened before then.
    pub(crate) fn new(listing: Listing, asked: Instant, observer: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            latest: watch::Sender::new((Arc::new(listing), asked)),
            stale: Notify::new(),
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
        let grew = {
            let old = self.listing();
            listing.parents_first().any(|shard| old.get(&shard.id).is_none())
        };
        self.latest.send_replace((Arc::new(listing), asked));
        if grew {
            self.observer.notify_one();
        }
    }

    pub(crate) fn request_refresh(&self) {
        self.stale.notify_one();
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
}
