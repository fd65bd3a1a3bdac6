use crate::{
    error::BoxError,
    flow::{Batch, ShardContext},
    model::StopReason,
};

/// What [`Consumer::run`](crate::Consumer::run) calls. Each shard gets a clone of its own, so its
/// fields are that shard's state. An async closure over a [`Batch`] is a handler too.
///
/// An error or a panic in any method goes to the [`FailurePolicy`](crate::FailurePolicy), and
/// never moves the checkpoint.
///
/// ```
/// use kinesis_fanout::{Batch, BoxError, Handler, StopReason};
///
/// #[derive(Clone, Default)]
/// struct Count(usize);
///
/// impl Handler for Count {
///     async fn handle(&mut self, batch: Batch) -> Result<(), BoxError> {
///         self.0 += batch.records().len();
///         Ok(())
///     }
///
///     async fn stop(&mut self, reason: StopReason) -> Result<(), BoxError> {
///         println!("{} records before {reason:?}", self.0);
///         Ok(())
///     }
/// }
/// ```
pub trait Handler: Clone + Send + 'static {
    /// Processes a batch. `Ok` acknowledges it, unless it was [deferred](Batch::defer).
    fn handle(&mut self, batch: Batch) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Called before the shard's first batch.
    fn start(&mut self, _shard: &ShardContext) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Time to acknowledge deferred batches: the flush interval has passed, the shard is at
    /// `max_unacked`, or it is about to stop and its lease still holds.
    fn flush(&mut self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Called last. The consumer waits for it, within the shutdown timeout.
    fn stop(&mut self, _reason: StopReason) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }
}

impl<F, Handling> Handler for F
where
    F: FnMut(Batch) -> Handling + Clone + Send + 'static,
    Handling: Future<Output = Result<(), BoxError>> + Send,
{
    fn handle(&mut self, batch: Batch) -> impl Future<Output = Result<(), BoxError>> + Send {
        self(batch)
    }
}
