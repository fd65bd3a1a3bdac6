use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{ATTEMPTS, Admin};
use crate::{
    error::{Error, ErrorKind},
    kinesis::Stream,
    lease::lineage::Rows,
    model::{Checkpoint, ShardKey, StartAt},
    store::{Lease, Write},
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(90);
/// Far more than a checkpoint's time can be off.
const CLOCK_ERROR: Duration = Duration::from_secs(60);

/// What a reset would change.
#[derive(Clone, Debug)]
#[must_use = "nothing changes until the plan is given to `Admin::reset`"]
pub struct ResetPlan(Vec<Change>);

/// One shard's part in a [`ResetPlan`].
#[derive(Clone, Debug)]
pub struct Change {
    key: ShardKey,
    old: Option<Lease>,
    new: Option<Lease>,
}

impl ResetPlan {
    /// The changes, in the order that they are made.
    pub fn changes(&self) -> &[Change] {
        &self.0
    }
}

impl Change {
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
}

fn held(what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::LeasesHeld,
        format!("{what}. Stop every worker of the application, then reset again"),
    )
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

/// A shard that got no row would count as finished.
async fn await_complete_listing(stream: &Stream) -> Result<(), Error> {
    tokio::select! {
        biased;
        listing = timeout(LISTING_TIMEOUT, stream.directory.complete_listing()) => listing.map(drop).map_err(|_| {
            let doubt = stream.directory.listing().doubt().unwrap_or_default();
            Error::new(ErrorKind::Unreachable, format!("{doubt}. Try again")).in_stream(&stream.info.name)
        }),
        error = stream.discover() => Err(error),
    }
}

impl Admin {
    /// Works out how to make the application start at `to`. If some lease has an owner, it watches
    /// for up to the lease duration to see whether that worker is alive.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::LeasesHeld`] if a worker is alive; or if the store fails, `to` is in the
    /// future, or the checkpoints are those of a stream of the same name in another region.
    pub async fn plan_reset(&self, to: StartAt) -> Result<ResetPlan, Error> {
        to.check(self.api.clock.now_at_most())?;
        let (stored, mut new) = (self.leases().await?, Vec::new());
        for stream in &self.streams {
            let its_own = stored.iter().filter(|row| *row.key.stream() == stream.info.name);
            its_own.clone().try_for_each(|row| refuse_living_namesake(row, stream))?;
            await_complete_listing(stream).await?;
            let generation = its_own.map(|row| row.generation() + 1).max().unwrap_or(0);
            for mut row in self.rows_to_create(stream, &Rows::new(), to) {
                row.begin_generation(generation);
                new.push(row);
            }
        }
        let mut old: BTreeMap<_, _> = stored.into_iter().map(|row| (row.key.clone(), row)).collect();
        self.refuse_live_workers(&old).await?;
        let write = |row: Lease| Change { key: row.key.clone(), old: old.remove(&row.key), new: Some(row) };
        let mut changes: Vec<_> = new.into_iter().map(write).collect();
        changes.extend(old.into_iter().map(|(key, row)| Change { key, old: Some(row), new: None }));
        Ok(ResetPlan(changes))
    }

    async fn refuse_live_workers(&self, seen: &BTreeMap<ShardKey, Lease>) -> Result<(), Error> {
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

    /// Carries out a plan. After an error, plan and reset again before starting a worker.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::LeasesHeld`] if a lease has changed since the plan, or if the store fails.
    pub async fn reset(&self, plan: ResetPlan) -> Result<(), Error> {
        const CHANGED: &str = "a worker has changed the leases since the reset was planned";
        self.store.prepare(ATTEMPTS).await?;
        let stored = self.store.list().await?;
        let planned: BTreeMap<_, _> =
            plan.0.iter().filter_map(|change| Some((&change.key, change.old.as_ref()?))).collect();
        if stored.iter().any(|row| planned.get(&row.key) != Some(&row)) {
            return Err(held(CHANGED));
        }
        self.store.set_aside_namesakes(ATTEMPTS).await?;
        for Change { key, old, new } in plan.0 {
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
