use std::{fmt, sync::Arc};

use crate::model::{ShardId, ShardKey, StreamName};

/// Any error, as handlers and stores return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type SharedError = Arc<dyn std::error::Error + Send + Sync>;

/// What ended a consumer. Faults that can clear by themselves are retried and never end up here.
///
/// The message names the stream, the shard, the cause and the remedy, as far as they apply. Its
/// `source` is the error of the SDK, the store, the handler or the sink.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    stream: Option<StreamName>,
    shard_id: Option<ShardId>,
    message: String,
    source: Option<SharedError>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option is missing or invalid, the region included.
    Config,
    /// There are no credentials, or AWS rejects them.
    Credentials,
    /// IAM denies a call.
    AccessDenied,
    /// The stream does not exist, or no longer does.
    StreamNotFound,
    /// The checkpoints belong to another stream of the same name.
    StreamRecreated,
    /// The consumer given by its ARN does not exist.
    ConsumerNotFound,
    /// The stream has no room for another Enhanced Fan-Out consumer.
    ConsumerQuota,
    /// The stream's KMS key cannot be used.
    Kms,
    /// Kinesis refuses a request as invalid.
    Rejected,
    /// Kinesis or the store did not answer. Only one-off operations give up; a consumer retries.
    Unreachable,
    /// Records may have expired before they were processed.
    RetentionGap,
    /// The lease store is damaged, too new, or refuses access.
    Store,
    /// Workers hold leases that the operation would change.
    LeasesHeld,
    /// A handler failed, and its failure policy said to stop.
    Handler,
    /// Shutdown ran out of time. Nothing is lost, but records may be delivered again.
    ShutdownTimeout,
    /// A task of this library died. That is a bug.
    Internal,
    /// A sink failed in a way that needs a person, or refused a record that could not be set aside.
    Sink,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, stream: None, shard_id: None, message: message.into(), source: None }))
    }

    pub(crate) fn in_stream(mut self, stream: &StreamName) -> Self {
        Arc::make_mut(&mut self.0).stream = Some(stream.clone());
        self
    }

    pub(crate) fn in_shard(mut self, key: &ShardKey) -> Self {
        Arc::make_mut(&mut self.0).shard_id = Some(key.shard_id().clone());
        self.in_stream(key.stream())
    }

    pub(crate) fn caused_by(mut self, source: Option<SharedError>) -> Self {
        Arc::make_mut(&mut self.0).source = source;
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The stream that the error concerns.
    pub fn stream(&self) -> Option<&StreamName> {
        self.0.stream.as_ref()
    }

    /// The shard that the error concerns.
    pub fn shard_id(&self) -> Option<&ShardId> {
        self.0.shard_id.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.stream(), self.shard_id()) {
            (Some(stream), Some(shard)) => write!(f, "stream {stream}, {shard}: ")?,
            (Some(stream), None) => write!(f, "stream {stream}: ")?,
            _ => {}
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// An error on one line, with those of its causes that it does not quote already.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}

/// The text of a caught panic.
pub(crate) fn describe_panic(panic: &(dyn std::any::Any + Send)) -> String {
    let text = (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("no message"))
}
