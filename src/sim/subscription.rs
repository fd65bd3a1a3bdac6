//! SubscribeToShard. An event is made only when the connection asks for it, so a reader's flow
//! control reaches all the way here.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, future, stream};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Exception, Fault, Refusal, consumers,
    fault::Point,
    frames,
    messages::{Input, Page, required},
    service::{CachedEvent, Service},
    shard::Offset,
};
use crate::model::ShardId;

pub(super) struct Subscription {
    service: Arc<Service>,
    connection: CancellationToken,
    stream: String,
    shard: ShardId,
    consumer_arn: String,
    /// `None` once it is over.
    next: Option<Offset>,
    changes: watch::Receiver<()>,
    replaced: CancellationToken,
    expires: Instant,
    heartbeat_due: Instant,
    rate_allows: Instant,
}

impl Subscription {
    pub(super) fn open(
        service: &Arc<Service>,
        input: &Input,
        connection: CancellationToken,
    ) -> Result<Self, Refusal> {
        let (consumer_arn, id) =
            (required(&input.consumer_arn, "ConsumerARN")?, required(&input.shard_id, "ShardId")?);
        let start = required(&input.starting_position, "StartingPosition")?;
        service.with_stream(input.stream()?, |stream, now| {
            consumers::by_arn(stream, consumer_arn)?;
            let shard = stream.shard(id, now)?;
            let (next, changes) = (shard.locate(start, now)?, shard.changes.subscribe());
            input.refuse_dry_run()?;
            Ok(Self {
                replaced: consumers::by_arn(stream, consumer_arn)?.subscribe(id, &service.rules)?,
                service: service.clone(),
                connection,
                stream: stream.name.clone(),
                shard: id.clone(),
                consumer_arn: consumer_arn.clone(),
                next: Some(next),
                changes,
                expires: Instant::now() + service.rules.lifetime,
                heartbeat_due: Instant::now(),
                rate_allows: Instant::now(),
            })
        })
    }

    pub(super) fn into_frames(self) -> impl Stream<Item = Bytes> + Send {
        let events = stream::unfold(self, async |mut subscription| {
            let frame = subscription.next_frame().await.unwrap_or_else(|refusal| {
                subscription.next = None;
                Some(frames::exception(&refusal))
            });
            Some((frame?, subscription))
        });
        stream::once(future::ready(frames::initial_response())).chain(events)
    }

    async fn next_frame(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Some(from) = self.next else { return Ok(None) };
        self.wait_for_turn(from).await?;
        if Instant::now() >= self.expires {
            self.service.state.lock().expired_subscriptions += 1;
            return Ok(None);
        }
        let (event, rules) = (self.encode(from)?, &self.service.rules);
        self.next = event.next;
        self.heartbeat_due = Instant::now() + rules.heartbeat;
        if let Some(rate) = rules.read_rate {
            // A little slack, so that the timer's coarseness does not lower the rate.
            let since = self.rate_allows.max(Instant::now() - Duration::from_millis(100));
            self.rate_allows = since + Duration::from_secs_f64(event.bytes as f64 / rate.max(1) as f64);
        }
        match self.service.fault(Point::Event, Some(&self.stream), Some(&self.shard)) {
            None | Some(Fault::PartialPut | Fault::NoIterator) => {
                Ok(Some(event.frame).filter(|frame| !frame.is_empty()))
            }
            Some(fault) => self.fail(fault, &event.frame).await.map(Some),
        }
    }

    async fn fail(&mut self, fault: Fault, frame: &Bytes) -> Result<Bytes, Refusal> {
        match fault {
            Fault::Exception(exception) => return Err(exception.because("Injected")),
            // It goes on afterwards, which tempts a reader to skip the damage.
            Fault::Corrupt => return Ok(frames::corrupt(frame)),
            Fault::Reset => self.connection.cancel(),
            _ => self.next = None,
        }
        match fault {
            Fault::Cut => Ok(frames::cut(frame)),
            Fault::Bytes(bytes) => Ok(bytes),
            Fault::EmptyWithLag(lag) => Ok(frames::event(&Page::empty(lag))),
            _ => future::pending().await,
        }
    }

    async fn wait_for_turn(&mut self, from: Offset) -> Result<(), Refusal> {
        if self.rate_allows > Instant::now() {
            sleep_until(self.rate_allows).await;
        }
        let due = self.heartbeat_due.min(self.expires);
        loop {
            let has_news = self.service.with_stream(&self.stream, |stream, now| {
                consumers::by_arn(stream, &self.consumer_arn)?;
                Ok(stream.shard(&self.shard, now)?.has_news(from))
            })?;
            if self.replaced.is_cancelled() {
                return Err(Exception::ResourceInUse.because("Another subscription has taken the shard"));
            }
            if has_news || Instant::now() >= due {
                return Ok(());
            }
            tokio::select! {
                _ = self.changes.changed() => {}
                () = self.replaced.cancelled() => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// The frame is empty where the shard's end goes unannounced.
    fn encode(&self, from: Offset) -> Result<CachedEvent, Refusal> {
        let (rules, cache) = (&self.service.rules, &self.service.event_cache);
        let key = (self.stream.clone(), self.shard.clone(), from);
        if let Some(event) = cache.lock().get(&key) {
            return Ok(event.clone());
        }
        let mut read = self.service.with_stream(&self.stream, |stream, now| {
            stream.read(&self.shard, from, rules.event_records, rules.event_bytes, now)
        })?;
        let hides_end = read.next.is_none() && !rules.announces_shard_end;
        if hides_end {
            read.page.child_shards.clear();
        }
        let frame =
            if hides_end && read.page.records.is_empty() { Bytes::new() } else { frames::event(&read.page) };
        let event = CachedEvent { frame, bytes: read.bytes, next: read.next };
        if rules.caches_events && !read.page.records.is_empty() {
            cache.lock().insert(key, event.clone());
        }
        Ok(event)
    }
}
