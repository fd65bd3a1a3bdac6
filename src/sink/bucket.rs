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
use aws_smithy_types::body::SdkBody;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{SinkError, body::ChunkBody};
use crate::{
    aws::{Caller, Class, DEFAULT_PATIENCE, Fault, Service},
    format::Text,
};

/// A slow link may take as long as it needs, for as long as bytes move.
const SILENCE: Duration = Duration::from_secs(30);
const NO_LIMIT: Duration = Duration::from_secs(24 * 3600);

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

fn explain(fault: Fault, place: &str) -> SinkError {
    match fault.may_clear {
        true => SinkError::unavailable(format!("cannot write {place}: {fault}")),
        false => SinkError::fatal(format!("cannot write {place}: {}", fault.with_remedy())),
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
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        let client = Mutex::new(Client::from_conf(config.build()));
        Self(Arc::new(Shared { caller, client, name: name.into(), prefix }))
    }

    /// Looks whether the bucket is there, which S3 tells even a caller who may not list it.
    ///
    /// # Errors
    ///
    /// If it is not, or S3 does not answer.
    pub async fn check(&self) -> Result<(), SinkError> {
        let Shared { name, prefix, .. } = &*self.0;
        let list = |client: Client| client.list_objects_v2().bucket(name).prefix(prefix).max_keys(1).send();
        match self.call("ListBucket", "", SILENCE, list).await {
            Err(fault) if !matches!(fault.class, Class::Denied | Class::Unsupported) => {
                Err(explain(fault, &format!("to the bucket {name}")))
            }
            _ => Ok(()),
        }
    }

    /// Creates an object whose `name` is ours alone. One that is there already is then the work of
    /// an attempt whose reply was lost.
    pub(super) async fn put(&self, name: &str, text: &Text) -> Result<(), SinkError> {
        let (key, moved) = (format!("{}{name}", self.0.prefix), Arc::new(Mutex::new(Instant::now())));
        // Object Lock demands a checksum. Given ours, the SDK sends the body as it is.
        let mut checksum = crc32fast::Hasher::new();
        text.chunks().for_each(|chunk| checksum.update(&chunk));
        let checksum = base64_simd::STANDARD.encode_to_string(checksum.finalize().to_be_bytes());
        let put = |client: Client| {
            let moved = moved.clone();
            let chunks = text.chunks().inspect(move |_| *moved.lock() = Instant::now());
            let body = ByteStream::new(SdkBody::from_body_1_x(ChunkBody { chunks, bytes_left: text.len() }));
            let request = client.put_object().bucket(&self.0.name).key(&key).if_none_match("*");
            request.checksum_crc32(&checksum).content_length(text.len() as i64).body(body).send()
        };
        let silence = async {
            loop {
                let deadline = *moved.lock() + SILENCE;
                if deadline <= Instant::now() {
                    return;
                }
                sleep_until(deadline).await;
            }
        };
        tokio::select! {
            outcome = self.call("PutObject", name.split('/').next().unwrap_or_default(), NO_LIMIT, put) => match outcome {
                Err(fault) if fault.class != Class::ConditionFailed => Err(explain(fault, name)),
                _ => Ok(()),
            },
            () = silence => Err(SinkError::unavailable(format!("cannot write {name}: nothing moved for {SILENCE:?}"))),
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
        E: aws_sdk_s3::error::ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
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
