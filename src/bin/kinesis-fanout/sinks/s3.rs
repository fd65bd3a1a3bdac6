//! An S3 bucket, with the region, endpoint and credentials that Kinesis is read with.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use aws_config::SdkConfig;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use object_store::{
    CredentialProvider, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AwsCredential},
    path::Path,
    prefix::PrefixStore,
};
use tokio::sync::Mutex;

const REFRESH_AHEAD: Duration = Duration::from_secs(300);

pub(super) fn open(
    aws: &SdkConfig,
    endpoint_option: Option<&str>,
    bucket: &str,
    prefix: Path,
) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let chain = aws.credentials_provider().context("there are no AWS credentials for the S3 sink")?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(aws.region().map_or("", AsRef::as_ref))
        .with_credentials(Arc::new(ChainCredentials { chain, cached: Mutex::default() }))
        // The sink retries, where it can be seen.
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
    let for_s3 = std::env::var("AWS_ENDPOINT_URL_S3").ok();
    if let Some(endpoint) = endpoint_option.or(for_s3.as_deref()).or(aws.endpoint_url()) {
        builder = builder.with_endpoint(endpoint).with_allow_http(true);
    }
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

#[derive(Debug)]
struct ChainCredentials {
    chain: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for ChainCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let lasts = |held: &Credentials| {
            held.expiry().is_none_or(|expiry| expiry > SystemTime::now() + REFRESH_AHEAD)
        };
        let credentials = match cached.take().filter(lasts) {
            Some(credentials) => credentials,
            None => (self.chain.provide_credentials().await)
                .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?,
        };
        let credentials = cached.insert(credentials);
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().into(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(Into::into),
        }))
    }
}
