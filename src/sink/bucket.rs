//! An S3 bucket, called through the SDK, which knows every partition's hosts and corrects for a
//! wrong clock.

use std::{sync::Arc, time::Duration};

use aws_config::{Region, SdkConfig};
use aws_sdk_s3::{
    Client,
    config::{StalledStreamProtectionConfig, timeout::TimeoutConfig},
    error::SdkError,
    primitives::ByteStream,
};
use bytes::Bytes;
use parking_lot::Mutex;

use crate::aws::{Caller, Class, DEFAULT_PATIENCE, Fault, Service};

/// A slow link may take as long as it needs, for as long as bytes move.
const SILENCE: Duration = Duration::from_secs(30);
/// Slower than this, a link counts as silent.
const LEAST_BYTES_PER_SECOND: usize = 8 << 10;

/// A prefix in an S3 bucket.
#[derive(Clone, Debug)]
pub struct Bucket(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    caller: Caller,
    /// Replaced once S3 says that the bucket is in another region.
    client: Mutex<Client>,
    name: String,
    prefix: String,
}

/// A failed call.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct PutError {
    message: String,
    /// Whether it is worth trying again.
    pub may_clear: bool,
}

impl From<Fault> for PutError {
    fn from(fault: Fault) -> Self {
        let message = if fault.may_clear { fault.to_string() } else { fault.with_remedy() };
        Self { message, may_clear: fault.may_clear }
    }
}

impl Bucket {
    /// Objects go under `prefix`, which may be empty. The bucket may be in any region.
    pub fn new(aws: &SdkConfig, name: impl Into<String>, prefix: &str) -> Self {
        let caller = Caller::new(Service::S3, aws, DEFAULT_PATIENCE);
        let has_endpoint = aws.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let config = aws_sdk_s3::config::Builder::from(&caller.configure(aws))
            // Emulators and other stores seldom have a host name for each bucket.
            .force_path_style(has_endpoint)
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(
                StalledStreamProtectionConfig::enabled().grace_period(SILENCE).build(),
            );
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        let client = Mutex::new(Client::from_conf(config.build()));
        Self(Arc::new(Shared { caller, client, name: name.into(), prefix }))
    }

    /// Fails if the bucket does not exist. S3 says so even to a caller who may not list it.
    pub async fn check(&self) -> Result<(), PutError> {
        let Shared { name, prefix, .. } = &*self.0;
        let list = |client: Client| client.list_objects_v2().bucket(name).prefix(prefix).max_keys(1).send();
        match self.call("ListBucket", "", SILENCE, list).await {
            Err(fault) if !matches!(fault.class, Class::Denied | Class::Unsupported) => Err(fault.into()),
            _ => Ok(()),
        }
    }

    /// Creates an object whose `name` is ours alone. One that is there already is then the work of
    /// an attempt whose reply was lost.
    pub async fn put(&self, name: &str, body: Bytes) -> Result<(), PutError> {
        let key = format!("{}{name}", self.0.prefix);
        let put = |client: Client| {
            let request = client.put_object().bucket(&self.0.name).key(&key).if_none_match("*");
            request.body(ByteStream::from(body.clone())).send()
        };
        let limit = SILENCE + Duration::from_secs((body.len() / LEAST_BYTES_PER_SECOND) as u64);
        match self.call("PutObject", name.split('/').next().unwrap_or_default(), limit, put).await {
            Err(fault) if fault.class != Class::ConditionFailed => Err(fault.into()),
            _ => Ok(()),
        }
    }

    async fn call<T, E, F>(
        &self,
        operation: &'static str,
        subject: &str,
        limit: Duration,
        send: impl Fn(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: aws_sdk_s3::error::ProvideErrorMetadata + std::error::Error + 'static,
    {
        let attempt = || async {
            let client = self.0.client.lock().clone();
            let outcome = send(client.clone()).await;
            let reply = outcome.as_ref().err().and_then(SdkError::raw_response);
            let region = reply.and_then(|reply| reply.headers().get("x-amz-bucket-region"));
            match region.filter(|region| client.config().region().is_none_or(|ours| ours.as_ref() != *region))
            {
                Some(region) => {
                    let config = client.config().to_builder().region(Region::new(region.to_owned()));
                    let moved = Client::from_conf(config.build());
                    *self.0.client.lock() = moved.clone();
                    send(moved).await
                }
                None => outcome,
            }
        };
        self.0.caller.call(operation, subject, limit, attempt).await
    }
}
