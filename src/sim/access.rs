//! Whether a call is let in: its signature's time, its session token, and the IAM policy.

use std::{collections::HashMap, time::Duration};

use http::HeaderMap;
use jiff::{civil::DateTime, tz::Offset};

use super::{
    Exception, Operation, Policy, Refusal, data::ShardIterator, messages::Input, service::Service,
    stream::arn_of,
};

#[derive(Default)]
pub(super) struct Access {
    pub(super) policy: Option<Policy>,
    /// By the server's clock.
    token_expiries: HashMap<String, i64>,
}

impl Access {
    pub(super) fn expire(&mut self, token: &str) {
        self.token_expiries.insert(token.into(), i64::MIN);
    }
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

pub(super) fn check(
    service: &Service,
    headers: &HeaderMap,
    operation: Operation,
    input: &Input,
) -> Result<(), Refusal> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let mut state = service.state.lock();
    let (now, access) = (state.now(), &mut state.access);
    if let Some(tolerance) = service.rules.signature_tolerance {
        check_time(header("x-amz-date").unwrap_or_default(), now, millis(tolerance))?;
    }
    if let Some(token) = header("x-amz-security-token") {
        let lifetime = service.rules.token_lifetime.map_or(i64::MAX, millis);
        if *access.token_expiries.entry(token.into()).or_insert(now.saturating_add(lifetime)) <= now {
            return Err(
                Exception::ExpiredToken.because("The security token included in the request is expired")
            );
        }
    }
    let Some(policy) = &access.policy else { return Ok(()) };
    let (action, resource) = (format!("kinesis:{operation}"), resource_of(operation, input));
    match policy.allows(&action, &resource) {
        true => Ok(()),
        false => Err(Exception::AccessDenied
            .because(format!("User is not authorized to perform: {action} on resource: {resource}"))),
    }
}

fn check_time(signed: &str, now: i64, tolerance: i64) -> Result<(), Refusal> {
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", signed).and_then(|time| Offset::UTC.to_timestamp(time));
    let complaint = match time.map(|time| time.as_millisecond() - now) {
        Err(_) => "The request has no valid X-Amz-Date",
        Ok(ahead) if ahead < -tolerance => "Signature expired",
        Ok(ahead) if ahead > tolerance => "Signature not yet current",
        Ok(_) => return Ok(()),
    };
    Err(Exception::InvalidSignature.because(format!("{complaint}: {signed}")))
}

/// A consumer that is asked for by name is authorised without the timestamp of its ARN.
fn resource_of(operation: Operation, input: &Input) -> String {
    let from_iterator = ShardIterator::of(input).map(|iterator| iterator.stream).ok();
    let from_token = input.next_token.as_deref().and_then(|token| token.split('/').next());
    let Some(stream) = input.stream().ok().or(from_iterator.as_deref()).or(from_token).map(arn_of) else {
        return "*".into();
    };
    match (&input.consumer_arn, &input.consumer_name) {
        (Some(arn), _) => arn.clone(),
        (None, Some(name)) if operation != Operation::RegisterStreamConsumer => {
            format!("{stream}/consumer/{name}")
        }
        _ => stream,
    }
}
