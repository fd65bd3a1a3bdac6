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
use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{Instant, sleep_until};

use super::{SinkError, body::ChunkBody, objects::place::Creation};
use crate::{
    aws::{Caller, Class, DEFAULT_PATIENCE, Fault, Service},
    format::Text,
};

/// A slow link may take as long as it needs, for as long as bytes move.
const SILENCE: Duration = Duration::from_secs(30);
const NO_LIMIT: Duration = Duration::from_secs(24 * 3600);
const COPY_TIMEOUT: Duration = Duration::from_secs(300);
const ESCAPED_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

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

fn explain(fault: Fault, action: &str) -> SinkError {
    match fault.may_clear {
        true => SinkError::unavailable(format!("cannot {action}: {fault}")),
        false => SinkError::fatal(format!("cannot {action}: {}", fault.with_remedy())),
    }
}

/// `None` if the object is there and should not be, or the other way round.
fn if_as_expected<T>(outcome: Result<T, Fault>, verb: &str, name: &str) -> Result<Option<T>, SinkError> {
    match outcome {
        Ok(reply) => Ok(Some(reply)),
        Err(fault) if fault.class == Class::ConditionFailed => Ok(None),
        Err(fault) => Err(explain(fault, &format!("{verb} {name}"))),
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
                Err(explain(fault, &format!("write to the bucket {name}")))
            }
            _ => Ok(()),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.0.prefix)
    }

    pub(super) async fn create(&self, name: &str, text: &Text) -> Result<Creation, SinkError> {
        let (key, moved) = (self.key(name), Arc::new(Mutex::new(Instant::now())));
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
            outcome = self.call("PutObject", name, NO_LIMIT, put) => {
                Ok(if_as_expected(outcome, "write", name)?.map_or(Creation::Exists, |_| Creation::Created))
            }
            () = silence => Err(SinkError::unavailable(format!("cannot write {name}: nothing moved for {SILENCE:?}"))),
        }
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Bytes>, SinkError> {
        let get = |client: Client| client.get_object().bucket(&self.0.name).key(self.key(name)).send();
        let Some(reply) = if_as_expected(self.call("GetObject", name, SILENCE, get).await, "read", name)?
        else {
            return Ok(None);
        };
        match tokio::time::timeout(SILENCE, reply.body.collect()).await {
            Ok(Ok(body)) => Ok(Some(body.into_bytes())),
            _ => Err(SinkError::unavailable(format!("cannot read {name}: the reply broke off"))),
        }
    }

    pub(super) async fn list(&self, folder: &str) -> Result<Vec<String>, SinkError> {
        let (prefix, mut names, mut token) = (self.key(&format!("{folder}/")), Vec::new(), None);
        loop {
            let list = |client: Client| {
                let request = client.list_objects_v2().bucket(&self.0.name).prefix(&prefix).delimiter("/");
                request.set_continuation_token(token.clone()).send()
            };
            let page = self.call("ListBucket", folder, SILENCE, list).await;
            let page = page.map_err(|fault| explain(fault, &format!("list {folder}")))?;
            names.extend(
                page.contents().iter().filter_map(|object| Some(object.key()?.strip_prefix(&prefix)?.into())),
            );
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    pub(super) async fn rename(&self, from: &str, to: &str) -> Result<(), SinkError> {
        let source = format!("{}/{}", self.0.name, utf8_percent_encode(&self.key(from), ESCAPED_IN_A_PATH));
        let copy = |client: Client| {
            client.copy_object().bucket(&self.0.name).key(self.key(to)).copy_source(&source).send()
        };
        // IAM has no action for a copy, and writing is known to be allowed.
        match if_as_expected(self.call("GetObject", from, COPY_TIMEOUT, copy).await, "publish", to)? {
            Some(_) => self.remove(from).await,
            None => Ok(()),
        }
    }

    pub(super) async fn remove(&self, name: &str) -> Result<(), SinkError> {
        let delete = |client: Client| client.delete_object().bucket(&self.0.name).key(self.key(name)).send();
        if_as_expected(self.call("DeleteObject", name, SILENCE, delete).await, "remove", name).map(drop)
    }

    async fn call<T, E, F>(
        &self,
        operation: &'static str,
        name: &str,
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
        self.0.caller.call(operation, name.split('/').next().unwrap_or_default(), limit, attempt).await
    }
}
