//! Changing leases while no worker runs: what a reset and a retirement share.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep};

use super::{ATTEMPTS, Admin};
use crate::{
    error::{Error, ErrorKind},
    kinesis::Stream,
    model::{Checkpoint, ShardKey},
    store::{Lease, Write},
};

/// Far more than a checkpoint's time can be off.
const CLOCK_ERROR: Duration = Duration::from_secs(60);

pub(super) type Leases = BTreeMap<ShardKey, Lease>;

/// One shard's part in a [`ResetPlan`](super::ResetPlan) or a [`RetirePlan`](super::RetirePlan).
#[derive(Clone, Debug)]
pub struct Change {
    key: ShardKey,
    old: Option<Lease>,
    new: Option<Lease>,
}

impl Change {
    pub(super) fn write(new: Lease, seen: &Leases) -> Self {
        Self { key: new.key.clone(), old: seen.get(&new.key).cloned(), new: Some(new) }
    }

    pub(super) fn delete(old: &Lease) -> Self {
        Self { key: old.key.clone(), old: Some(old.clone()), new: None }
    }

    /// The shard.
    pub fn key(&self) -> &ShardKey {
        &self.key
    }

    /// Its checkpoint now, if it has one.
    pub fn before(&self) -> Option<&Checkpoint> {
        self.old.as_ref().map(|lease| &lease.checkpoint)
    }

    /// Its checkpoint afterwards; `None` if the shard will not be read.
    pub fn after(&self) -> Option<&Checkpoint> {
        self.new.as_ref().map(|lease| &lease.checkpoint)
    }

    /// Its generation afterwards: the upper 32 bits of its fencing tokens.
    pub fn generation(&self) -> Option<u64> {
        self.new.as_ref().map(Lease::generation)
    }
}

fn held(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::LeasesHeld, format!("{what}. Stop every worker of the application, then try again"))
}

/// A stream that was younger than ours, or was read during its life, is no predecessor of it.
fn refuse_living_namesake(row: &Lease, stream: &Stream) -> Result<(), Error> {
    let ours = stream.info.created;
    let overlaps = row.stream_created > Some(ours) || row.checkpoint_time > ours.checked_add(CLOCK_ERROR);
    if row.is_of_another_stream(ours) && overlaps {
        let message = "its checkpoints are those of a stream of the same name in another region or account, \
                       and have been left as they are. Give this one an --app or --checkpoints of its own";
        return Err(Error::new(ErrorKind::StreamRecreated, message).in_stream(&stream.info.name));
    }
    Ok(())
}

impl Admin {
    pub(super) async fn leases_to_change(&self) -> Result<Leases, Error> {
        let leases = self.leases().await?;
        for stream in &self.streams {
            let mut its_own = leases.iter().filter(|row| *row.key.stream() == stream.info.name);
            its_own.try_for_each(|row| refuse_living_namesake(row, stream))?;
        }
        Ok(leases.into_iter().map(|row| (row.key.clone(), row)).collect())
    }

    pub(super) async fn refuse_live_workers(&self, seen: &Leases) -> Result<(), Error> {
        let (began, duration) = (Instant::now(), self.plan.options.leases.duration);
        while seen.values().any(|row| row.owner.is_some()) && began.elapsed() < duration {
            sleep(duration / 12).await;
            for row in self.store.list().await? {
                if let Some(owner) = row.owner.as_ref().filter(|_| seen.get(&row.key) != Some(&row)) {
                    return Err(held(format!("the worker {owner} holds a live lease")).in_shard(&row.key));
                }
            }
        }
        Ok(())
    }

    /// Makes the changes in their order, if the store still has what was `seen`.
    pub(super) async fn apply(&self, changes: Vec<Change>, seen: &Leases) -> Result<(), Error> {
        const CHANGED: &str = "a worker has changed the leases since this was planned";
        if self.leases().await?.iter().any(|row| seen.get(&row.key) != Some(row)) {
            return Err(held(CHANGED));
        }
        if changes.is_empty() {
            return Ok(());
        }
        self.store.prepare(ATTEMPTS).await?;
        self.store.set_aside_namesakes(ATTEMPTS).await?;
        for Change { key, old, new } in changes {
            let outcome = match (old, new) {
                (Some(old), Some(new)) => self.store.update(&new, old.counter).await?,
                (None, Some(new)) => self.store.create(&new).await?,
                (Some(old), None) => self.store.delete(&old).await?,
                (None, None) => Write::Applied,
            };
            if outcome == Write::Conflict {
                return Err(held(CHANGED).in_shard(&key));
            }
        }
        Ok(())
    }
}
