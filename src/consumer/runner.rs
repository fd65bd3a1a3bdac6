//! Driving one handler per shard, under the failure policy.

use std::{
    collections::HashMap, future::poll_fn, ops::Range, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use futures::{FutureExt, future::OptionFuture};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout_at},
};

use super::{DeadLetter, FailurePolicy, Handler, Unavailable};
use crate::{
    error::{BoxError, Error, ErrorKind, describe, describe_panic},
    flow::{Batch, Flow, Lane, Step},
    model::{ShardKey, StopReason},
    runtime::{Alarm, Backoff, Tasks},
};

#[derive(Clone, Debug)]
pub(super) struct HandlerOptions {
    pub(super) policy: FailurePolicy,
    pub(super) flush_interval: Duration,
}

impl Default for HandlerOptions {
    fn default() -> Self {
        Self { policy: FailurePolicy::default(), flush_interval: Duration::from_secs(1) }
    }
}

/// Returns once no more batches will come, and every handler has stopped.
pub(super) async fn dispatch(handler: impl Handler, flow: &Flow, tasks: &Tasks, options: &HandlerOptions) {
    let mut running = HashMap::<ShardKey, JoinHandle<_>>::new();
    while let Some(lane) = flow.exhausted.run_until_cancelled(poll_fn(|cx| flow.poll_lane(cx))).await {
        if !lane.attach_handler() {
            continue;
        }
        running.retain(|_, task| !task.is_finished());
        // A shard that was lost and taken again may still have its old handler at work.
        let predecessor = OptionFuture::from(running.remove(lane.key()));
        let (key, alarm) = (lane.key().clone(), tasks.alarm.clone());
        let runner =
            Runner { handler: handler.clone(), lane, options: options.clone(), alarm, is_failing: false };
        running.insert(key, tasks.spawn("handler", predecessor.then(|_| runner.run())));
    }
    tasks.join().await;
}

struct Runner<H> {
    handler: H,
    lane: Arc<Lane>,
    options: HandlerOptions,
    alarm: Alarm,
    is_failing: bool,
}

#[derive(Clone)]
enum Call<'a> {
    Start,
    Handle(&'a Batch, Range<usize>),
    DeadLetter(DeadLetter),
    Flush,
    Stop(StopReason),
}

enum Failure {
    /// The attempts are used up.
    Final(BoxError),
    /// The shard stopped while the call was waiting for another try.
    Interrupted,
}

impl<H: Handler> Runner<H> {
    async fn run(mut self) {
        if self.insist(Call::Start).await {
            let reason = self.deliver().await;
            if reason != StopReason::LeaseLost {
                self.insist(Call::Flush).await;
            }
            self.insist(Call::Stop(reason)).await;
        }
        // First the tokens that it still holds, then the lease.
        drop(self.handler);
        self.lane.detach_handler();
    }

    async fn deliver(&mut self) -> StopReason {
        let mut flush_due = None;
        loop {
            let step = match flush_due {
                Some(due) if due <= Instant::now() => Step::Flush,
                Some(due) => timeout_at(due, self.lane.next_step(true)).await.unwrap_or(Step::Flush),
                None => self.lane.next_step(false).await,
            };
            match step {
                Step::Handle(batch) => {
                    flush_due.get_or_insert_with(|| Instant::now() + self.options.flush_interval);
                    self.handle(batch).await;
                    // A handler that never waits must not keep the other tasks from running.
                    tokio::task::consume_budget().await;
                }
                Step::Flush => {
                    flush_due = None;
                    self.insist(Call::Flush).await;
                }
                Step::Stop(reason) => return reason,
            }
        }
    }

    async fn handle(&mut self, batch: Batch) {
        let whole = 0..batch.records().len();
        let mut parts = vec![whole.clone()];
        while let Some(part) = parts.pop() {
            let is_narrowing = part != whole && part.len() > 1;
            let attempts = if is_narrowing { 1 } else { self.options.policy.attempts };
            let call = Call::Handle(&batch, part.clone());
            let error = match self.retry(&call, attempts).await {
                Ok(()) => continue,
                Err(Failure::Interrupted) => return,
                Err(Failure::Final(error)) if self.options.policy.dead_letter.is_some() => error,
                Err(Failure::Final(error)) => return self.give_up(&call, error),
            };
            if part.len() > 1 {
                let middle = part.start + part.len() / 2;
                parts.extend([middle..part.end, part.start..middle]);
            } else {
                let record = batch.records()[part.start].clone();
                let letter = DeadLetter { shard: batch.shard().clone(), record, error: error.into() };
                if !self.insist(Call::DeadLetter(letter)).await {
                    return;
                }
                self.lane.meter(|meter| meter.counters.dead_lettered += 1);
            }
            if !self.lane.is_still_ours().await {
                return;
            }
        }
        batch.ack();
    }

    /// Makes a call that cannot be narrowed, and says whether it succeeded.
    async fn insist(&mut self, call: Call<'_>) -> bool {
        match self.retry(&call, self.options.policy.attempts).await {
            Ok(()) => return true,
            Err(Failure::Final(error)) => self.give_up(&call, error),
            Err(Failure::Interrupted) => {}
        }
        false
    }

    async fn retry(&mut self, call: &Call<'_>, attempts: u32) -> Result<(), Failure> {
        let (mut backoff, mut failures) = (None, 0);
        loop {
            let outcome = AssertUnwindSafe(self.call(call.clone())).catch_unwind().await;
            let Err(error) = outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic).into())) else {
                if std::mem::take(&mut self.is_failing) {
                    self.lane.meter(|meter| meter.handler_error = None);
                }
                return Ok(());
            };
            let text = describe(&*error);
            self.is_failing = true;
            self.lane.meter(|meter| {
                meter.counters.handler_failures += 1;
                meter.handler_error = Some(text.clone());
            });
            let pause = error.downcast_ref::<Unavailable>().map(|unavailable| unavailable.retry_after);
            failures += u32::from(pause.is_none());
            if pause.is_none() && failures >= attempts {
                return Err(Failure::Final(error));
            }
            tracing::warn!(shard = %self.lane.key(), "{text}; retrying");
            let (first, longest) = self.options.policy.backoff;
            let backoff = backoff.get_or_insert_with(|| Backoff::new(first, longest));
            // A last flush is worth the shutdown's time. A batch can simply be left to the next start.
            let may_be_left = matches!(call, Call::Start | Call::Handle(..) | Call::DeadLetter(_));
            tokio::select! {
                _ = async { tokio::join!(backoff.wait(), sleep(pause.unwrap_or_default())) } => {}
                () = self.lane.closed(), if may_be_left => return Err(Failure::Interrupted),
            }
            if !self.lane.is_still_ours().await {
                return Err(Failure::Interrupted);
            }
        }
    }

    async fn call(&mut self, call: Call<'_>) -> Result<(), BoxError> {
        match call {
            Call::Start => self.handler.start(self.lane.shard()).await,
            Call::Flush => self.handler.flush().await,
            Call::Stop(reason) => self.handler.stop(reason).await,
            Call::Handle(batch, part) => {
                let (copy, attempt) = batch.attempt(part);
                self.handler.handle(copy).await.map(|()| attempt.accept(batch))
            }
            Call::DeadLetter(letter) => match self.options.policy.dead_letter.clone() {
                Some(callback) => callback(letter).await,
                None => Err("no dead-letter callback is set".into()),
            },
        }
    }

    fn give_up(&self, call: &Call<'_>, error: BoxError) {
        let what = match call {
            Call::Start => "the handler failed to start".to_owned(),
            Call::Flush => "the handler failed to flush".to_owned(),
            Call::Stop(_) => "the handler failed to stop".to_owned(),
            Call::Handle(batch, part) => {
                format!(
                    "the handler failed on the batch that begins at {}",
                    batch.records()[part.start].sequence_number()
                )
            }
            Call::DeadLetter(letter) => {
                format!("the record {} could not be dead-lettered", letter.record.sequence_number())
            }
        };
        let message = format!(
            "{what}: {}. The checkpoint has not passed it: fix the cause and start again, or dead-letter the records if they are at fault",
            describe(&*error)
        );
        self.alarm.raise(Error::new(ErrorKind::Handler, message).in_shard(self.lane.key()).caused_by(error));
        self.lane.close(StopReason::Shutdown);
    }
}
