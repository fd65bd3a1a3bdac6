//! Calls to the store: bounded in number and time, with failures made visible.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use crate::{
    error::{Error, ErrorKind},
    kinesis::StreamInfo,
    model::ShardKey,
    runtime::Backoff,
    store::{Lease, LeaseStore, Scope, ScopedStream, StoreError, Write},
};

/// Enough for a store that answers in milliseconds, and sparing with its connections.
const CONCURRENT_CALLS: usize = 64;
/// A slow store gets these too, or renewals would expire while they queue.
const EXTRA_CALLS: usize = 960;
const SCAN_TIMEOUT: Duration = Duration::from_secs(10);
const PREPARE_TIMEOUT: Duration = Duration::from_secs(20);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct StoreClient {
    store: Arc<dyn LeaseStore>,
    /// It changes as streams that were slow to start join in.
    scope: Mutex<Arc<Scope>>,
    call_timeout: Duration,
    slots: Semaphore,
    extra_slots: Semaphore,
    pub(crate) trouble: StoreTrouble,
    last_write_failed: AtomicBool,
}

/// The store's latest failure, for as long as it counts as failing.
#[derive(Debug, Default)]
pub(crate) struct StoreTrouble(Mutex<Option<Trouble>>);

#[derive(Debug)]
struct Trouble {
    message: String,
    failed: Instant,
    warned: Instant,
}

impl StoreTrouble {
    pub(crate) fn current(&self) -> Option<String> {
        self.0.lock().as_ref().map(|trouble| trouble.message.clone())
    }

    fn failed(&self, error: &StoreError) {
        let (mut trouble, now) = (self.0.lock(), Instant::now());
        let recently =
            trouble.as_ref().map(|trouble| trouble.warned).filter(|warned| now - *warned < WARNING_INTERVAL);
        if recently.is_none() {
            tracing::warn!("the lease store failed: {error}; retrying");
        }
        *trouble = Some(Trouble { message: error.to_string(), failed: now, warned: recently.unwrap_or(now) });
    }

    /// One success proves little: a full or throttled store still answers reads.
    fn succeeded(&self, quiet: Duration) {
        if self.0.lock().take_if(|trouble| trouble.failed.elapsed() > quiet).is_some() {
            tracing::info!("the lease store has recovered");
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = if error.is_transient() { ErrorKind::Unreachable } else { ErrorKind::Store };
        Self::new(kind, error.to_string()).caused_by(error.source)
    }
}

impl From<&StreamInfo> for ScopedStream {
    fn from(stream: &StreamInfo) -> Self {
        let account = stream.arn.split(':').nth(4).unwrap_or_default();
        Self::new(stream.name.clone(), account, stream.created)
    }
}

impl StoreClient {
    pub(crate) fn new(store: Arc<dyn LeaseStore>, scope: Scope, call_timeout: Duration) -> Self {
        Self {
            store,
            scope: Arc::new(scope).into(),
            call_timeout,
            slots: Semaphore::new(CONCURRENT_CALLS),
            extra_slots: Semaphore::new(EXTRA_CALLS),
            trouble: StoreTrouble::default(),
            last_write_failed: false.into(),
        }
    }

    fn scope(&self) -> Arc<Scope> {
        self.scope.lock().clone()
    }

    pub(crate) fn set_scope(&self, scope: Scope) {
        *self.scope.lock() = scope.into();
    }

    async fn call<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let _slot = tokio::select! {
            biased;
            slot = self.slots.acquire() => slot,
            slot = sleep(self.call_timeout / 8).then(|()| self.extra_slots.acquire()) => slot,
        };
        let outcome = timeout(limit, call).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(StoreError::transient(format!(
                "no answer in {limit:?}. If it is slow and not down, raise --lease-duration"
            )))
        });
        match &outcome {
            Ok(_) => self.trouble.succeeded(self.call_timeout),
            Err(error) if error.is_transient() => self.trouble.failed(error),
            Err(_) => {}
        }
        outcome
    }

    /// Tries `attempts` times; without that, until it succeeds or needs a person.
    async fn with_retries<T, F>(&self, attempts: Option<u32>, call: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        let mut tried = 0;
        loop {
            tried += 1;
            match self.call(PREPARE_TIMEOUT, call()).await {
                Err(error) if error.is_transient() && Some(tried) != attempts => backoff.wait().await,
                outcome => return outcome,
            }
        }
    }

    pub(crate) async fn exists(&self, attempts: Option<u32>) -> Result<bool, StoreError> {
        self.with_retries(attempts, || self.store.exists()).await
    }

    pub(crate) async fn prepare(&self, attempts: Option<u32>) -> Result<(), StoreError> {
        let scope = self.scope();
        self.with_retries(attempts, || self.store.prepare(&scope)).await
    }

    pub(crate) async fn list_with_retries(&self, attempts: Option<u32>) -> Result<Vec<Lease>, StoreError> {
        let scope = self.scope();
        self.with_retries(attempts, || self.store.list(&scope)).await
    }

    pub(crate) async fn set_aside_namesakes(&self, attempts: Option<u32>) -> Result<(), StoreError> {
        let scope = self.scope();
        self.with_retries(attempts, || self.store.set_aside_namesakes(&scope)).await
    }

    pub(super) fn report_slowness(&self, message: String) {
        self.trouble.failed(&StoreError::transient(message));
    }

    pub(crate) async fn list(&self) -> Result<Vec<Lease>, StoreError> {
        self.call(SCAN_TIMEOUT, self.store.list(&self.scope())).await
    }

    pub(crate) async fn get(&self, key: &ShardKey) -> Result<Option<Lease>, StoreError> {
        self.call(self.call_timeout, self.store.get(&self.scope(), key)).await
    }

    pub(crate) async fn create(&self, lease: &Lease) -> Result<Write, StoreError> {
        self.call(self.call_timeout, self.store.create(&self.scope(), lease)).await
    }

    /// Writes a [successor](Lease::successor) in place of the lease that it was made from.
    pub(crate) async fn replace(&self, successor: &Lease) -> Result<Write, StoreError> {
        self.update(successor, successor.counter.saturating_sub(1)).await
    }

    pub(crate) async fn update(&self, lease: &Lease, expected: u64) -> Result<Write, StoreError> {
        let outcome = self.call(self.call_timeout, self.store.update(&self.scope(), lease, expected)).await;
        self.last_write_failed.store(outcome.is_err(), Relaxed);
        outcome
    }

    /// Whether the latest write failed, if there was one since this was last asked.
    pub(super) fn refuses_writes(&self) -> bool {
        self.last_write_failed.swap(false, Relaxed)
    }

    pub(crate) async fn delete(&self, lease: &Lease) -> Result<Write, StoreError> {
        self.call(self.call_timeout, self.store.delete(&self.scope(), &lease.key, lease.counter)).await
    }
}
