//! Making Kinesis calls, each under a timeout and with the SDK's own retries off.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use aws_config::SdkConfig;
use aws_sdk_kinesis::{
    Client,
    config::{BehaviorVersion, StalledStreamProtectionConfig, retry::RetryConfig, timeout::TimeoutConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::{Shard, StreamStatus},
};
use parking_lot::Mutex;

use super::{Class, Fault, StreamRef, transport::Transport};
use crate::{
    clock::{ServiceClock, from_millis},
    error::{Error, ErrorKind},
    flow::Flow,
    model::{Listing, ResubscribeCause as Cause, ShardInfo, StreamName},
    runtime::{Backoff, Tasks},
};

#[derive(Clone, Debug)]
pub(crate) struct ApiOptions {
    pub(crate) call_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) extra_roots: Vec<String>,
    /// How often to try a call; `None` for ever.
    pub(crate) attempts: Option<u32>,
}

impl Default for ApiOptions {
    fn default() -> Self {
        Self {
            call_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(30),
            extra_roots: Vec::new(),
            attempts: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StreamInfo {
    pub(crate) name: StreamName,
    pub(crate) arn: String,
    pub(crate) created: SystemTime,
    pub(crate) retention: Duration,
    pub(crate) kms_key: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) clock: Arc<ServiceClock>,
    /// The failure of a call that is being retried, for the snapshot.
    pub(crate) trouble: Mutex<Option<String>>,
    pub(super) client: Client,
    pub(super) options: ApiOptions,
    has_succeeded: AtomicBool,
}

impl Api {
    /// Connections are tasks of `tasks`, and get their windows from `flow`.
    pub(crate) fn new(
        aws: &SdkConfig,
        options: ApiOptions,
        flow: Arc<Flow>,
        tasks: Tasks,
    ) -> Result<Arc<Self>, Error> {
        if aws.region().is_none() {
            let message = "no AWS region is set. Set AWS_REGION, or name a region or a profile that has one";
            return Err(Error::new(ErrorKind::Config, message));
        }
        if aws.credentials_provider().is_none() {
            let message =
                "the AWS configuration has no credentials provider. Load it with aws_config::load_defaults";
            return Err(Error::new(ErrorKind::Credentials, message));
        }
        let clock = Arc::new(ServiceClock::default());
        let config = aws_sdk_kinesis::config::Builder::from(aws)
            .behavior_version(aws.behavior_version().unwrap_or_else(BehaviorVersion::latest))
            .http_client(Transport::new(&options.extra_roots, clock.clone(), flow, tasks)?)
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        Ok(Arc::new(Self {
            clock,
            trouble: Mutex::default(),
            client: Client::from_conf(config),
            options,
            has_succeeded: AtomicBool::new(false),
        }))
    }

    /// Makes one call. The SDK's futures are large, so they live on the heap and only while needed.
    pub(super) async fn call<T, E, F>(
        &self,
        operation: &'static str,
        send: impl FnOnce() -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let limit = self.options.call_timeout;
        let reply = tokio::time::timeout(limit, Box::pin(send())).await;
        let reply = reply
            .map_err(|_| Fault::transient(operation, Cause::Silence, format!("no answer in {limit:?}")))?;
        let has_succeeded = self.has_succeeded.fetch_or(reply.is_ok(), Relaxed);
        reply.map_err(|error| {
            let mut fault = Fault::from_sdk(operation, &error);
            if has_succeeded && matches!(fault.class, Class::NoCredentials | Class::BadEndpoint) {
                fault.class = Class::Transient(Cause::Network);
            }
            fault
        })
    }

    /// Tries until the call succeeds, or fails in a way that will not clear.
    pub(super) async fn persist<T, F>(
        &self,
        about: &(dyn fmt::Display + Sync),
        attempt: impl Fn() -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut backoff = Backoff::default();
        let mut attempts = 0;
        loop {
            attempts += 1;
            match attempt().await {
                Err(fault)
                    if matches!(fault.class, Class::Transient(_))
                        && Some(attempts) != self.options.attempts =>
                {
                    tracing::warn!(stream = %about, "{fault}; retrying");
                    *self.trouble.lock() = Some(fault.to_string());
                    backoff.wait().await;
                }
                outcome => {
                    *self.trouble.lock() = None;
                    return outcome;
                }
            }
        }
    }

    /// Like [`call`](Self::call), for operations whose only limit is a rate.
    pub(super) async fn call_rated<T, E, F>(
        &self,
        operation: &'static str,
        send: impl FnOnce() -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.call(operation, send).await.map_err(|mut fault| {
            fault.class = fault.retry_cause().map_or(fault.class, Class::Transient);
            fault
        })
    }

    pub(crate) async fn describe_stream(&self, stream: &StreamRef) -> Result<StreamInfo, Error> {
        const OPERATION: &str = "DescribeStreamSummary";
        let request = match &stream.arn {
            Some(arn) => self.client.describe_stream_summary().stream_arn(arn),
            None => self.client.describe_stream_summary().stream_name(stream.name.as_str()),
        };
        let attempt = || async {
            let reply = self.call_rated(OPERATION, || request.clone().send()).await?;
            let summary = (reply.stream_description_summary)
                .filter(|summary| summary.stream_status != StreamStatus::Creating)
                .ok_or_else(|| Fault::transient(OPERATION, Cause::InUse, "the stream is not active yet"))?;
            if summary.stream_status == StreamStatus::Deleting {
                return Err(Fault::from_code(OPERATION, "ResourceNotFoundException", "it is being deleted"));
            }
            Ok(StreamInfo {
                name: stream.name.clone(),
                arn: summary.stream_arn,
                created: from_millis((summary.stream_creation_timestamp.as_secs_f64() * 1e3).round() as i64),
                retention: Duration::from_secs(3600 * summary.retention_period_hours.max(1) as u64),
                kms_key: summary.key_id,
            })
        };
        (self.persist(&stream.name, attempt).await)
            .map_err(|fault| Error::from(fault).in_stream(&stream.name))
    }

    pub(crate) async fn list_shards(&self, stream: &StreamInfo) -> Result<Listing, Error> {
        let attempt = || async {
            let mut shards = Vec::new();
            let mut request = self.client.list_shards().stream_arn(&stream.arn);
            loop {
                let page = self.call_rated("ListShards", || request.send()).await?;
                shards.extend(page.shards().iter().map(shard_info));
                let Some(token) = page.next_token else {
                    return Ok(Listing::new(shards));
                };
                // The service refuses a token that comes with the stream's name or ARN.
                request = self.client.list_shards().next_token(token);
            }
        };
        (self.persist(&stream.name, attempt).await)
            .map_err(|fault| Error::from(fault).in_stream(&stream.name))
    }
}

fn shard_info(shard: &Shard) -> ShardInfo {
    let parents = [shard.parent_shard_id(), shard.adjacent_parent_shard_id()];
    ShardInfo {
        id: shard.shard_id().into(),
        parents: parents.into_iter().flatten().map(Into::into).collect(),
        hash_range: (shard.hash_key_range())
            .and_then(|range| ShardInfo::parse_range(range.starting_hash_key(), range.ending_hash_key())),
        closed: (shard.sequence_number_range()).is_some_and(|range| range.ending_sequence_number.is_some()),
    }
}
