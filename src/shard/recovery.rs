//! What a shard task does between two feeds.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{
    OnRetentionGap,
    cursor::Cursor,
    task::{Ending, Method, ShardTask},
};
use crate::{
    clock::spell,
    error::{Error, ErrorKind},
    flow::{Activity, Reading},
    kinesis::{Class, Fault, ReadFrom},
    model::ResubscribeCause as Cause,
};

/// A subscription that ends after this long has simply run its five minutes.
const FULL_TERM: Duration = Duration::from_secs(290);
const UNSEEN_CLOCK_ERROR: Duration = Duration::from_secs(3);
const IN_USE_WARNING_EVERY: u32 = 8;
const ENDED: Ending = Ending::Shard { children: Vec::new() };

impl ShardTask {
    /// Finds out what an ending means. Unless the result is the shard's end or its tip, the caller
    /// opens another feed.
    pub(super) async fn recover(
        &mut self,
        ending: Ending,
        opened: Instant,
        reading: &Reading,
        cursor: &mut Cursor,
    ) -> Result<Ending, Error> {
        let (fault, was_open) = match ending {
            Ending::Shard { .. } | Ending::Tip => return Ok(ending),
            Ending::Feed => (None, true),
            Ending::Broken(fault) => (Some(fault), true),
            Ending::Refused(fault) => (Some(fault), false),
        };
        let cause = match &fault {
            None => Cause::Renewal,
            Some(fault) => match self.diagnose(fault, cursor).await? {
                Some(cause) => cause,
                None => return Ok(ENDED),
            },
        };
        self.lane.set_activity(Activity::Subscribing);

        if was_open && cause == Cause::InUse {
            // Another reader has just subscribed, and cannot be replaced any sooner.
            self.next_call = Instant::now() + self.source.options.spacing;
        }
        let ended_early = was_open && opened.elapsed() < FULL_TERM;
        if self.source.registration.is_some()
            && (ended_early || (was_open && self.is_listed_as_closed()))
            && let Some(ending) = self.probe_if_closed(reading, cursor).await?
        {
            return Ok(ending);
        }

        self.count(cause);
        if let Some(fault) = fault.filter(|_| cause != Cause::Renewal) {
            self.back_off(&fault, cause).await;
        }
        Ok(Ending::Feed)
    }

    /// Why to try again; `None` if the shard has ended.
    async fn diagnose(&mut self, fault: &Fault, cursor: &Cursor) -> Result<Option<Cause>, Error> {
        if let Some(cause) = fault.retry_cause() {
            return Ok(Some(cause));
        }
        if !matches!(fault.class, Class::NotFound | Class::Invalid) {
            return Err(fault.clone().into());
        }
        self.consumer_doubted = Some(Instant::now());
        self.source.stream.verify().await?;
        let listing = self.source.stream.directory.refresh().await;
        match listing.get(self.shard_id()) {
            None => {
                let since = cursor.progress().time.map(|time| spell(self.source.api.clock.since(time)));
                let since = since.map_or_else(String::new, |age| format!(", {age} ago"));
                self.report_gap(format!("the shard expired before it was read to its end{since}"))?;
                Ok(None)
            }
            Some(_) if fault.class == Class::NotFound => Ok(Some(Cause::NotFound)),
            Some(_) if self.starts_about_now(cursor) => Ok(Some(Cause::Service)),
            // The position is the last number that the closed shard could ever hold.
            Some(shard) if shard.closed && fault.message.contains("max possible value") => Ok(None),
            Some(_) => {
                let message = format!(
                    "{fault}. If the checkpoint is from another stream of this name, \
                     choose where to start with `kinesis-fanout reset`"
                );
                Err(Error::new(ErrorKind::Rejected, message))
            }
        }
    }

    /// A local clock that is a little fast can pin `latest` in the service's future.
    fn starts_about_now(&self, cursor: &Cursor) -> bool {
        matches!(cursor.read_from(), ReadFrom::Time(time) if self.source.api.clock.since(time) < UNSEEN_CLOCK_ERROR)
    }

    /// LocalStack ends a closed shard's subscription without a last event; polling tells the truth.
    async fn probe_if_closed(
        &mut self,
        reading: &Reading,
        cursor: &mut Cursor,
    ) -> Result<Option<Ending>, Error> {
        if !self.is_listed_as_closed() {
            // In an outage the old listing has to do.
            let _fresh = timeout(self.source.options.spacing, self.source.stream.directory.refresh()).await;
        }
        if !self.is_listed_as_closed() {
            return Ok(None);
        }
        Ok(match self.run_feed(Method::Probe, reading, cursor).await? {
            ending @ (Ending::Shard { .. } | Ending::Tip) => Some(ending),
            Ending::Feed => None,
            Ending::Refused(fault) | Ending::Broken(fault) => {
                tracing::warn!(shard = %self.lane.key(), "cannot probe the closed shard: {fault}");
                None
            }
        })
    }

    async fn back_off(&mut self, fault: &Fault, cause: Cause) {
        self.lane.meter(|meter| {
            meter.activity = Activity::Retrying;
            meter.last_error = Some(fault.to_string());
        });
        if cause == Cause::InUse {
            // Five seconds of this are part of any quick restart or handoff, so no backoff either.
            self.times_in_use += 1;
            if self.times_in_use.is_multiple_of(IN_USE_WARNING_EVERY) {
                tracing::warn!(shard = %self.lane.key(), "{fault}. Does another reader use this consumer without sharing our lease store?");
            }
            return;
        }
        tracing::warn!(shard = %self.lane.key(), "{fault}; retrying");
        if cause == Cause::Service {
            // LocalStack reports even a deleted stream as an internal error; listing finds out.
            self.source.stream.directory.request_refresh();
        }
        self.backoff.wait().await;
    }

    pub(super) async fn check_retention(&self, cursor: &mut Cursor) -> Result<(), Error> {
        let stream = &self.source.stream;
        let age = (cursor.progress().time).map_or(Duration::ZERO, |time| self.source.api.clock.since(time));
        if age > stream.retention() {
            // It may have been raised since.
            Box::pin(stream.verify()).await?;
        }
        let retention = stream.retention();
        if age > retention {
            self.report_gap(format!(
                "the checkpoint is {} old but the stream keeps {}, so {} of records may be gone",
                spell(age),
                spell(retention),
                spell(age - retention),
            ))?;
            cursor.skip_to_horizon();
        }
        Ok(())
    }

    fn report_gap(&self, finding: String) -> Result<(), Error> {
        if self.source.options.on_gap == OnRetentionGap::Stop {
            let message = format!(
                "{finding}. To accept that and read what is left, pass `--on-retention-gap continue` \
                 (OnRetentionGap::Continue)"
            );
            return Err(Error::new(ErrorKind::RetentionGap, message));
        }
        tracing::warn!(shard = %self.lane.key(), "{finding}; going on with what is left");
        self.lane.meter(|meter| meter.counters.retention_gaps += 1);
        Ok(())
    }
}
