//! One stream's objects. Its shards add parts to the open one, and whichever of them needs it
//! published does so, inside its own call, so that the driver sees the time and the failures.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::storage::{Object, Storage};
use crate::{
    flow::ShardContext,
    format::Text,
    model::{Position, StreamName},
    sink::{Link, Reservation, SinkError},
};

/// Every shard of the stream retries the same object, and one attempt can answer for many.
const FAILURE_STANDS_FOR: Duration = Duration::from_millis(250);

/// Numbers parts in the order that they were added.
pub(super) type Serial = u64;

#[derive(Debug)]
pub(super) struct Part {
    pub(super) link: Link,
    pub(super) last: Position,
    pub(super) text: Text,
    pub(super) _memory: Reservation,
}

#[derive(Debug)]
pub(super) struct Series {
    pub(super) storage: Storage,
    stream: StreamName,
    pending: Mutex<Pending>,
    /// Objects are published one at a time, so that their names sort as their records do.
    publisher: tokio::sync::Mutex<Publisher>,
}

/// The parts that are not durable yet. Those after the sealed object's make up the open one.
#[derive(Debug, Default)]
struct Pending {
    parts: BTreeMap<Serial, Part>,
    last_serial: Serial,
    open_bytes: usize,
    opened: Option<Instant>,
}

#[derive(Debug, Default)]
struct Publisher {
    /// The last part of the sealed object.
    sealed_through: Option<Serial>,
    /// The object as it was last tried, and the number of its parts.
    tried: Option<(Object, usize)>,
    failure: Option<(Instant, String)>,
}

impl Series {
    pub(super) fn new(stream: StreamName, storage: Storage) -> Arc<Self> {
        Arc::new(Self { storage, stream, pending: Mutex::default(), publisher: Default::default() })
    }

    pub(super) fn open_bytes(&self) -> usize {
        self.pending.lock().open_bytes
    }

    pub(super) fn opened(&self) -> Option<Instant> {
        self.pending.lock().opened
    }

    pub(super) fn add(&self, part: Part) -> Serial {
        let pending = &mut *self.pending.lock();
        pending.last_serial += 1;
        pending.open_bytes += part.text.len();
        pending.opened.get_or_insert_with(Instant::now);
        pending.parts.insert(pending.last_serial, part);
        pending.last_serial
    }

    /// Drops the parts of a shard that is no longer ours to write.
    pub(super) fn withdraw(&self, shard: &ShardContext) {
        self.pending.lock().parts.retain(|_, part| part.link.shard() != shard);
    }

    pub(super) async fn publish_all(&self) -> Result<(), SinkError> {
        let last = self.pending.lock().last_serial;
        self.publish_through(last).await
    }

    pub(super) async fn publish_through(&self, serial: Serial) -> Result<(), SinkError> {
        let is_pending = || {
            let pending = self.pending.lock();
            pending.parts.range(..=serial).next().is_some()
                || (serial == pending.last_serial && pending.open_bytes > 0)
        };
        if !is_pending() {
            return Ok(());
        }
        let (asked, mut publisher) = (Instant::now(), self.publisher.lock().await);
        while is_pending() {
            if let Some((_, failure)) =
                publisher.failure.as_ref().filter(|(at, _)| asked < *at + FAILURE_STANDS_FOR)
            {
                return Err(SinkError::unavailable(failure.clone()));
            }
            let outcome = self.publish_one(&mut publisher).await;
            let failure = outcome.as_ref().err().filter(|error| error.is_unavailable());
            publisher.failure = failure.map(|error| (Instant::now(), error.to_string()));
            outcome?;
        }
        Ok(())
    }

    async fn publish_one(&self, publisher: &mut Publisher) -> Result<(), SinkError> {
        let through = *publisher.sealed_through.get_or_insert_with(|| {
            let mut pending = self.pending.lock();
            (pending.open_bytes, pending.opened) = (0, None);
            pending.last_serial
        });
        // Compressing takes time, in which another lease may lapse.
        let object = loop {
            let (text, parts) = self.text_under_lease(through).await;
            match &publisher.tried {
                Some((object, tried_parts)) if *tried_parts == parts => break object,
                _ => publisher.tried = Some((self.storage.prepare(&self.stream, text).await?, parts)),
            }
        };
        self.storage.put(object).await?;

        *publisher = Publisher::default();
        let published: Vec<_> = self.pending.lock().parts.extract_if(..=through, |_, _| true).collect();
        published.into_iter().for_each(|(_, part)| part.link.safe(part.last));
        Ok(())
    }

    /// Waits out lapsed leases, and leaves out the parts of those that are lost.
    async fn text_under_lease(&self, through: Serial) -> (Text, usize) {
        loop {
            let lapsed = {
                let pending = self.pending.lock();
                let parts = pending.parts.range(..=through).map(|(_, part)| part);
                match parts.clone().find(|part| !part.link.lane().is_leased()) {
                    Some(part) => part.link.clone(),
                    None => {
                        let mut text = Text::default();
                        parts.clone().for_each(|part| text.append(&part.text));
                        return (text, parts.count());
                    }
                }
            };
            if !lapsed.lane().is_still_ours().await {
                self.withdraw(lapsed.shard());
            }
        }
    }
}
