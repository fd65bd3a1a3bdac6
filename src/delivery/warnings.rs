//! When a destination goes down, every shard fails at once. The log needs only a few of them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::ShardKey;

const PERIOD: Duration = Duration::from_secs(5);
const LINES_IN_A_PERIOD: usize = 10;

/// When the current period began, and how many failures it has had.
#[derive(Default)]
pub(super) struct Warnings(Mutex<Option<(Instant, usize)>>);

impl Warnings {
    pub(super) fn retrying(&self, shard: &ShardKey, failure: &str) {
        let mut period = self.0.lock();
        if let Some((_, failures)) = period.take_if(|(began, _)| began.elapsed() > PERIOD)
            && failures > LINES_IN_A_PERIOD
        {
            tracing::warn!("{} more failures were retried", failures - LINES_IN_A_PERIOD);
        }
        let (_, failures) = period.get_or_insert_with(|| (Instant::now(), 0));
        *failures += 1;
        if *failures <= LINES_IN_A_PERIOD {
            tracing::warn!(%shard, "{failure}; retrying");
        }
    }
}
