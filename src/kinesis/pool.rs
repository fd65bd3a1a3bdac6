//! The task pool for the calls that open a feed.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::{
    flow::{FairSemaphore, Permit},
    model::StreamName,
    runtime::Tasks,
};

/// Each call gets a task of its own, so a slow one holds up no event, and only its own slot.
#[derive(Debug)]
pub(crate) struct CallPool {
    slots: Arc<FairSemaphore>,
    tasks: Tasks,
}

#[derive(Debug)]
pub(crate) struct Slot<'a> {
    permit: Permit,
    tasks: &'a Tasks,
}

impl CallPool {
    pub(crate) fn new(size: usize, tasks: Tasks) -> Self {
        Self { slots: FairSemaphore::new(size), tasks }
    }

    pub(crate) async fn slot(&self, stream: &StreamName) -> Slot<'_> {
        Slot { permit: self.slots.acquire(stream, 1).await, tasks: &self.tasks }
    }
}

impl Slot<'_> {
    /// Dropping the returned future cancels the call.
    pub(crate) async fn run<T: Send + 'static>(self, call: impl Future<Output = T> + Send + 'static) -> T {
        let permit = self.permit;
        let task = self.tasks.spawn("subscribe", async move {
            let _permit = permit;
            call.await
        });
        match AbortOnDropHandle::new(task).await {
            Ok(Some(outcome)) => outcome,
            // The task was aborted or raised the alarm, so the caller is about to be ended too.
            _ => std::future::pending().await,
        }
    }
}
