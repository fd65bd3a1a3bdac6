use std::collections::BTreeMap;

use tokio::time::{Instant, sleep};

use super::{ATTEMPTS, Admin};
use crate::{
    error::{Error, ErrorKind},
    lease::lineage::Rows,
    model::{Checkpoint, ShardKey, StartAt},
    store::{Lease, Write},
};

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

impl Admin {
    /// Works out how to make the application start at `to`. If some lease has an owner, it watches
    /// for up to the lease duration to see whether that worker is alive.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::LeasesHeld`] if a worker is alive; or if the store fails, or `to` is in
    /// the future.
    pub async fn plan_reset(&self, to: StartAt) -> Result<ResetPlan, Error> {
        to.check(self.api.clock.now_at_most())?;
        let new = self.streams.iter().flat_map(|stream| self.rows_to_create(stream, &Rows::new(), to));
        let new: Vec<_> = new.collect();
        let mut old: BTreeMap<_, _> =
            self.leases().await?.into_iter().map(|row| (row.key.clone(), row)).collect();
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
        for Change { key, old, new } in plan.0 {
            let outcome = match (old, new) {
                (Some(old), Some(new)) => {
                    self.store.replace(&Lease { counter: old.successor().counter, ..new }).await?
                }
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
