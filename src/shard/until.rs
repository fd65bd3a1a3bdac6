//! Telling when a shard has given all that arrived up to a time.

use std::time::{Duration, SystemTime};

use crate::{clock::ServiceClock, wire::Event};

/// How long after its arrival a record may still be missing from a read.
const VISIBILITY_DELAY: Duration = Duration::from_secs(1);

/// The time, as one feed stands to it.
#[derive(Clone, Copy)]
pub(super) struct Until {
    time: SystemTime,
    /// An empty event of an older feed proves nothing: it may have waited in a buffer since before
    /// the time, with records behind it.
    is_feed_later: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Reached {
    No,
    Yes,
    /// The time has passed, and it takes a new feed to tell.
    Perhaps,
}

impl Until {
    /// For a feed that is about to be opened.
    pub(super) async fn new(time: SystemTime, clock: &ServiceClock) -> Self {
        let age = clock.now().duration_since(time).ok();
        if let Some(rest) = age.and_then(|age| VISIBILITY_DELAY.checked_sub(age)) {
            tokio::time::sleep(rest).await;
        }
        Self { time, is_feed_later: age.is_some() }
    }

    /// Takes the later records out of the event.
    pub(super) fn cut(self, event: &mut Event, clock: &ServiceClock, is_closed: bool) -> Reached {
        if event.contents.cut_before(|record| record.arrived_at() > Some(self.time)) {
            return Reached::Yes;
        }
        // A closed shard is read to its end, for its children's sake.
        let is_at_tip = event.contents.is_empty() && event.behind.is_zero() && !is_closed;
        match is_at_tip {
            true if self.is_feed_later => Reached::Yes,
            true if clock.now() > self.time => Reached::Perhaps,
            _ => Reached::No,
        }
    }
}
