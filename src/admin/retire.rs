use super::{Admin, Change, RegisteredConsumer, changes::Leases};
use crate::error::{Error, ErrorKind};

/// What retiring an application from its streams would remove.
#[derive(Clone, Debug)]
#[must_use = "nothing changes until the plan is given to `Admin::retire`"]
pub struct RetirePlan {
    consumers: Vec<RegisteredConsumer>,
    changes: Vec<Change>,
    seen: Leases,
}

impl RetirePlan {
    /// The consumers that bear the application's name.
    pub fn consumers(&self) -> &[RegisteredConsumer] {
        &self.consumers
    }

    /// The checkpoints, in the order that they are deleted.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }
}

impl Admin {
    /// Finds what the application has in the streams and the store. It looks for a live worker as
    /// [`plan_reset`](Self::plan_reset) does.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::LeasesHeld`] if a worker is alive; or if the builder names no application,
    /// Kinesis or the store fails, or the checkpoints are those of a stream in another region.
    pub async fn plan_retire(&self) -> Result<RetirePlan, Error> {
        let no_app = || Error::new(ErrorKind::Config, "there is no application to retire. Name one");
        let app = self.plan.options.app.as_ref().ok_or_else(no_app)?;
        let mut consumers = self.consumers().await?;
        consumers.retain(|consumer| consumer.name == *app);
        let seen = self.leases_to_change().await?;
        self.refuse_live_workers(&seen).await?;
        // Children first. If this is cut short, no row that is left makes an unread parent look finished.
        Ok(RetirePlan { consumers, changes: seen.values().rev().map(Change::delete).collect(), seen })
    }

    /// Deletes the checkpoints, and then deregisters the consumers. The store's tables stay. After an
    /// error, plan and retire again.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::LeasesHeld`] if a lease has changed since the plan, or if Kinesis or the store
    /// fails.
    pub async fn retire(&self, plan: RetirePlan) -> Result<(), Error> {
        self.apply(plan.changes, &plan.seen).await?;
        for consumer in &plan.consumers {
            self.remove_consumer(consumer).await?;
        }
        Ok(())
    }
}
