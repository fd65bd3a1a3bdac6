//! Making one call to a service, and deciding whether a rejection is worth another.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use aws_config::{BehaviorVersion, SdkConfig, identity::IdentityCache, retry::RetryConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Class, Fault, Service, credentials::CachedCredentials, failures::Retry};
use crate::model::ResubscribeCause as Cause;

/// How long a rejection is retried. IAM and new tables take seconds to reach every server.
pub(crate) const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// Until an operation has worked for this long, its success on one shard says nothing of another:
/// a start that is going to fail should fail at once.
const SETTLING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Caller {
    service: Service,
    credentials: Option<Arc<CachedCredentials>>,
    patience: Duration,
    history: Mutex<HashMap<&'static str, History>>,
}

/// One operation's past, by subject: the stream, shard or prefix that it was called for.
#[derive(Debug, Default)]
struct History {
    first_success: Option<Instant>,
    early_successes: HashSet<String>,
    /// The first and the latest of the rejections since the last success.
    rejections: HashMap<String, (Instant, Instant)>,
}

impl Caller {
    pub(crate) fn new(service: Service, aws: &SdkConfig, patience: Duration) -> Self {
        let credentials = aws.credentials_provider().map(CachedCredentials::of);
        Self { service, credentials, patience, history: Mutex::default() }
    }

    /// `aws` as a client of this caller needs it. The SDK's own retries are off: they would be
    /// unseen, too quick for SubscribeToShard, and turn a write that was applied into a conflict.
    pub(crate) fn configure(&self, aws: &SdkConfig) -> SdkConfig {
        let mut config = (aws.to_builder())
            .behavior_version(aws.behavior_version().unwrap_or_else(BehaviorVersion::latest))
            .retry_config(RetryConfig::disabled())
            .identity_cache(IdentityCache::no_cache());
        config.set_credentials_provider(
            self.credentials
                .clone()
                .map(|cached| SharedCredentialsProvider::new(super::credentials::Provider(cached))),
        );
        config.build()
    }

    /// The wait for credentials does not count against `limit`. The SDK's futures are large, so
    /// they live on the heap and only while needed.
    pub(crate) async fn call<T, E, F>(
        &self,
        operation: &'static str,
        subject: &str,
        limit: Duration,
        send: impl FnOnce() -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let fault = |class, message| Fault::new(self.service, operation, class, message);
        let attempt = async {
            if let Some(credentials) = &self.credentials {
                credentials.get().await.map_err(|message| fault(Class::NoCredentials, message))?;
            }
            match timeout(limit, Box::pin(send())).await {
                Ok(reply) => reply.map_err(|error| Fault::from_sdk(self.service, operation, error)),
                Err(_) => Err(fault(Class::Transient(Cause::Silence), format!("no answer in {limit:?}"))),
            }
        };
        self.judge(operation, subject, attempt.await)
    }

    /// Notes an outcome, and marks a rejection that is still worth retrying.
    pub(crate) fn judge<T>(
        &self,
        operation: &'static str,
        subject: &str,
        outcome: Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut histories = self.history.lock();
        let any_success = histories.values().any(|history| history.first_success.is_some());
        let history = histories.entry(operation).or_default();
        let mut fault = match outcome {
            Ok(reply) => {
                history.note_success(subject);
                return Ok(reply);
            }
            Err(fault) => fault,
        };
        let gets_time = match fault.class.retry(self.service) {
            Retry::ForEver | Retry::Never => return Err(fault),
            Retry::ForAWhile => true,
            Retry::AfterAnySuccess => any_success,
            Retry::AfterSuccessOfTheOperation => history.has_worked(subject),
        };
        fault.may_clear = gets_time && history.note_rejection(subject, self.patience) < self.patience;
        if let (Class::BadCredentials, Some(credentials)) = (fault.class, &self.credentials) {
            credentials.note_refusal();
        }
        Err(fault)
    }
}

impl History {
    fn is_settled(&self) -> bool {
        self.first_success.is_some_and(|first| first.elapsed() >= SETTLING_TIME)
    }

    fn has_worked(&self, subject: &str) -> bool {
        self.is_settled() || self.early_successes.contains(subject)
    }

    fn note_success(&mut self, subject: &str) {
        self.first_success.get_or_insert_with(Instant::now);
        self.rejections.remove(subject);
        if !self.has_worked(subject) {
            self.early_successes.insert(subject.into());
        }
    }

    /// Returns how long the subject has been rejected without a break.
    fn note_rejection(&mut self, subject: &str, patience: Duration) -> Duration {
        let now = Instant::now();
        let (first, latest) = self.rejections.entry(subject.into()).or_insert((now, now));
        // The shard has been with another worker since.
        if now - *latest > patience.max(DEFAULT_PATIENCE) {
            *first = now;
        }
        *latest = now;
        now - *first
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn caller() -> Caller {
        Caller::new(Service::DynamoDb, &SdkConfig::builder().build(), DEFAULT_PATIENCE)
    }

    fn is_retried(caller: &Caller, operation: &'static str, subject: &str, code: &str) -> bool {
        let rejection = Err::<(), _>(Fault::from_code(operation, code, ""));
        caller.judge(operation, subject, rejection).unwrap_err().may_clear
    }

    #[tokio::test(start_paused = true)]
    async fn a_rejection_is_retried_only_where_a_success_speaks_against_it() {
        let caller = caller();
        assert!(!is_retried(&caller, "Scan", "a", "ExpiredTokenException"));
        caller.judge("Scan", "a", Ok(())).unwrap();
        assert!(is_retried(&caller, "PutItem", "a", "ExpiredTokenException"));
        assert!(is_retried(&caller, "PutItem", "a", "ResourceNotFoundException"));
        assert!(!is_retried(&caller, "PutItem", "a", "AccessDeniedException"));
        assert!(is_retried(&caller, "Scan", "a", "AccessDeniedException"));
        assert!(!is_retried(&caller, "Scan", "b", "AccessDeniedException"));
        advance(SETTLING_TIME).await;
        assert!(is_retried(&caller, "Scan", "b", "AccessDeniedException"));
    }

    #[tokio::test(start_paused = true)]
    async fn patience_ends_however_well_other_subjects_do() {
        let caller = caller();
        caller.judge("Scan", "a", Ok(())).unwrap();
        let began = Instant::now();
        while is_retried(&caller, "Scan", "a", "AccessDeniedException") {
            caller.judge("Scan", "b", Ok(())).unwrap();
            advance(Duration::from_secs(5)).await;
        }
        assert_eq!(began.elapsed(), DEFAULT_PATIENCE);
        caller.judge("Scan", "a", Ok(())).unwrap();
        assert!(is_retried(&caller, "Scan", "a", "AccessDeniedException"));
    }
}
