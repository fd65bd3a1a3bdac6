//! Registering the Enhanced Fan-Out consumer, and registering it again if it disappears.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use aws_sdk_kinesis::types::{Consumer, ConsumerStatus};
use tokio::{sync::Mutex, time::Instant};

use super::{
    Api, Class, Fault, StreamInfo,
    reference::{NAME_RULE, is_valid_name},
};
use crate::{
    error::{Error, ErrorKind},
    model::{ResubscribeCause, ShardId},
    runtime::Backoff,
};

const TEMPORARY_PREFIX: &str = "kinesis-fanout-tail-";

pub(crate) fn temporary_name() -> String {
    format!("{TEMPORARY_PREFIX}{:016x}", fastrand::u64(..))
}

#[derive(Clone, Debug)]
pub(crate) enum ConsumerRef {
    Name(String),
    /// Someone else's, which is never registered or removed.
    Arn(String),
}

impl ConsumerRef {
    pub(crate) fn check_name(name: &str) -> Result<(), Error> {
        let message = || format!("the application name {name:?} must have {NAME_RULE}");
        (is_valid_name(name).then_some(())).ok_or_else(|| Error::new(ErrorKind::Config, message()))
    }

    pub(crate) fn is_temporary(name: &str) -> bool {
        name.starts_with(TEMPORARY_PREFIX)
    }
}

#[derive(Debug)]
pub(crate) struct Registration {
    api: Arc<Api>,
    stream: StreamInfo,
    consumer: ConsumerRef,
    /// The ARN, and when it was last seen active.
    active: Mutex<Option<(Arc<str>, Instant)>>,
    may_have_registered: AtomicBool,
}

impl Registration {
    pub(crate) fn new(api: Arc<Api>, stream: StreamInfo, consumer: ConsumerRef) -> Arc<Self> {
        Arc::new(Self {
            api,
            stream,
            consumer,
            active: Mutex::default(),
            may_have_registered: AtomicBool::new(false),
        })
    }

    /// The ARN of the active consumer. With `doubted`, one that was last seen before then is
    /// looked up again.
    pub(crate) async fn arn(&self, doubted: Option<Instant>) -> Result<Arc<str>, Error> {
        let mut active = self.active.lock().await;
        if let Some((arn, _)) = active.as_ref().filter(|(_, seen)| Some(*seen) >= doubted) {
            return Ok(arn.clone());
        }
        let arn = self.activate().await.map_err(|error| error.in_stream(&self.stream.name))?;
        *active = Some((arn.clone(), Instant::now()));
        Ok(arn)
    }

    async fn activate(&self) -> Result<Arc<str>, Error> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
        let mut refused_before = false;
        let mut last_report = Instant::now();
        loop {
            match (self.describe().await?, &self.consumer) {
                (Some((arn, ConsumerStatus::Active)), _) => return Ok(arn.into()),
                (Some((_, status)), _) if last_report.elapsed() > Duration::from_secs(15) => {
                    tracing::warn!(stream = %self.stream.name, "the consumer is still {status}; waiting");
                    last_report = Instant::now();
                }
                (Some(_), _) => {}
                (None, ConsumerRef::Arn(arn)) => return Err(not_found(arn)),
                (None, ConsumerRef::Name(name)) => match self.register(name).await {
                    Ok(()) => {}
                    // The same error also means that five others are being created just now.
                    Err(fault) if fault.class == Class::Limit => {
                        if !self.has_consumer_in_transition().await
                            && std::mem::replace(&mut refused_before, true)
                        {
                            return Err(quota_error(&fault));
                        }
                    }
                    Err(fault) => return Err(fault.into()),
                },
            }
            backoff.wait().await;
        }
    }

    async fn describe(&self) -> Result<Option<(String, ConsumerStatus)>, Fault> {
        let request = self.api.client.describe_stream_consumer();
        let request = match &self.consumer {
            ConsumerRef::Name(name) => request.stream_arn(&self.stream.arn).consumer_name(name),
            ConsumerRef::Arn(arn) => request.consumer_arn(arn),
        };
        let attempt = || self.api.call_rated("DescribeStreamConsumer", || request.clone().send());
        match self.api.persist(&self.stream.name, attempt).await {
            Ok(reply) => {
                Ok((reply.consumer_description).map(|found| (found.consumer_arn, found.consumer_status)))
            }
            Err(fault) if fault.class == Class::NotFound => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    async fn register(&self, name: &str) -> Result<(), Fault> {
        self.may_have_registered.store(true, Relaxed);
        tracing::debug!(stream = %self.stream.name, "registering the consumer {name}");
        let request =
            (self.api.client.register_stream_consumer()).stream_arn(&self.stream.arn).consumer_name(name);
        let attempt = || async {
            match self.api.call("RegisterStreamConsumer", || request.clone().send()).await {
                // Another worker got there first.
                Err(fault) if fault.class == Class::Transient(ResubscribeCause::InUse) => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        self.api.persist(&self.stream.name, attempt).await
    }

    async fn has_consumer_in_transition(&self) -> bool {
        let consumers = self.api.list_consumers(&self.stream).await.unwrap_or_default();
        consumers.iter().any(|consumer| consumer.consumer_status != ConsumerStatus::Active)
    }

    /// A dry run of SubscribeToShard. Says whether there was a consumer to try it with.
    pub(crate) async fn try_subscribing(&self, shard: &ShardId) -> Result<bool, Error> {
        let arn = match (self.describe().await?, &self.consumer) {
            (Some((arn, ConsumerStatus::Active)), _) => arn,
            (None, ConsumerRef::Arn(arn)) => return Err(not_found(arn)),
            _ => return Ok(false),
        };
        self.api.try_subscribing(&arn, shard).await.map(|()| true)
    }

    /// Removes the consumer if it is a temporary one.
    pub(crate) async fn remove_if_temporary(&self) -> Result<(), Error> {
        match &self.consumer {
            ConsumerRef::Name(name)
                if ConsumerRef::is_temporary(name) && self.may_have_registered.load(Relaxed) =>
            {
                self.api.deregister(&self.stream, name).await
            }
            _ => Ok(()),
        }
    }
}

fn not_found(arn: &str) -> Error {
    let message = format!("the consumer {arn} does not exist. Register it again, and use its new ARN");
    Error::new(ErrorKind::ConsumerNotFound, message)
}

fn quota_error(fault: &Fault) -> Error {
    let message = format!(
        "{fault}. The stream has no free consumer slot: remove one that is unused \
         (`kinesis-fanout doctor` lists them), or use polling mode"
    );
    Error::new(ErrorKind::ConsumerQuota, message)
}

impl Api {
    pub(crate) async fn list_consumers(&self, stream: &StreamInfo) -> Result<Vec<Consumer>, Error> {
        let attempt = || async {
            let (mut consumers, mut token) = (Vec::new(), None);
            loop {
                let request =
                    self.client.list_stream_consumers().stream_arn(&stream.arn).set_next_token(token);
                let page = self.call_rated("ListStreamConsumers", || request.send()).await?;
                consumers.extend(page.consumers.unwrap_or_default());
                token = page.next_token;
                if token.is_none() {
                    return Ok(consumers);
                }
            }
        };
        (self.persist(&stream.name, attempt).await)
            .map_err(|fault| Error::from(fault).in_stream(&stream.name))
    }

    pub(crate) async fn deregister(&self, stream: &StreamInfo, name: &str) -> Result<(), Error> {
        let request = self.client.deregister_stream_consumer().stream_arn(&stream.arn).consumer_name(name);
        let attempt = || self.call_rated("DeregisterStreamConsumer", || request.clone().send());
        match self.persist(&stream.name, attempt).await {
            Err(fault) if fault.class != Class::NotFound => Err(Error::from(fault).in_stream(&stream.name)),
            _ => Ok(()),
        }
    }
}
