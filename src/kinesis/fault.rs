//! Sorting failures into those that clear by themselves and those that need a person.

use std::{error::Error as _, fmt, io};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use tokio_rustls::rustls;

use crate::{
    error::{Error, ErrorKind, describe},
    model::ResubscribeCause as Cause,
    wire::WireError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Transient(Cause),
    /// The stream, the consumer or the shard: the caller must find out which.
    NotFound,
    /// A quota or a rate: only registration can tell them apart, and all else retries.
    Limit,
    Invalid,
    /// The answer to a dry run that would have succeeded.
    DryRun,
    Denied,
    Kms,
    BadCredentials,
    /// Fatal at first. Once a call has succeeded, a provider that fails is expected to recover.
    NoCredentials,
    /// Fatal at first, likewise.
    BadEndpoint,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) class: Class,
    pub(crate) operation: &'static str,
    pub(crate) message: String,
}

impl Fault {
    pub(crate) fn transient(operation: &'static str, cause: Cause, message: impl fmt::Display) -> Self {
        Self { class: Class::Transient(cause), operation, message: message.to_string() }
    }

    pub(super) fn corrupt(operation: &'static str, error: WireError) -> Self {
        Self::transient(operation, Cause::Corrupt, error)
    }

    pub(super) fn from_code(operation: &'static str, code: &str, message: &str) -> Self {
        Self { class: classify(code, message), operation, message: format!("{code}: {message}") }
    }

    pub(super) fn from_sdk<E>(operation: &'static str, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        if let Some(code) = error.code() {
            return Self::from_code(operation, code, error.message().unwrap_or_default());
        }
        let mut message = error.source().map_or_else(|| error.to_string(), describe);
        let mut causes = std::iter::successors(error.source(), |&error| error.source());
        let class = if let Some(response) = error.raw_response() {
            let status = response.status().as_u16();
            let is_kinesis =
                response.headers().get("content-type").is_some_and(|kind| kind.contains("x-amz-json"));
            message = format!(
                "the reply is {} (HTTP {status})",
                if is_kinesis { "damaged" } else { "not from Kinesis" }
            );
            match status {
                408 | 429 | 500.. => Class::Transient(Cause::Service),
                _ if is_kinesis => Class::Transient(Cause::Corrupt),
                _ => Class::BadEndpoint,
            }
        } else if let Some(cause) = causes.clone().find_map(|cause| cause.downcast_ref::<CredentialsError>())
        {
            message = match cause {
                CredentialsError::CredentialsNotLoaded(_) => "no AWS credentials were found".into(),
                _ => describe(cause).replace('\n', " "),
            };
            Class::NoCredentials
        } else if causes.any(is_tls_refusal) || !is_network(error) {
            Class::BadEndpoint
        } else {
            Class::Transient(Cause::Network)
        };
        Self { class, operation, message }
    }

    /// Why to try again, or `None` if trying again would not help.
    pub(crate) fn retry_cause(&self) -> Option<Cause> {
        match self.class {
            Class::Transient(cause) => Some(cause),
            Class::Limit => Some(Cause::Throttled),
            _ => None,
        }
    }
}

fn is_network<E>(error: &SdkError<E>) -> bool {
    matches!(error, SdkError::DispatchFailure(failure) if failure.is_io() || failure.is_timeout())
}

fn is_tls_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
    (error.downcast_ref::<io::Error>())
        .and_then(|error| error.get_ref())
        .is_some_and(|inner| inner.is::<rustls::Error>())
}

fn classify(code: &str, message: &str) -> Class {
    match code {
        "ResourceNotFoundException" => Class::NotFound,
        "ResourceInUseException" => Class::Transient(Cause::InUse),
        "LimitExceededException" if !message.contains("Rate exceeded") => Class::Limit,
        "LimitExceededException"
        | "ProvisionedThroughputExceededException"
        | "ThrottlingException"
        | "KMSThrottlingException" => Class::Transient(Cause::Throttled),
        "ExpiredIteratorException" | "ExpiredNextTokenException" => Class::Transient(Cause::Renewal),
        "InvalidArgumentException" | "ValidationException" => Class::Invalid,
        "DryRunOperationException" => Class::DryRun,
        "AccessDeniedException" | "AccessDenied" => Class::Denied,
        "UnrecognizedClientException"
        | "InvalidClientTokenId"
        | "InvalidSignatureException"
        | "IncompleteSignatureException"
        | "MissingAuthenticationTokenException" => Class::BadCredentials,
        "ExpiredTokenException" | "ExpiredToken" => Class::NoCredentials,
        _ if code.starts_with("KMS") => Class::Kms,
        _ => Class::Transient(Cause::Service),
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.operation, self.message.trim_end_matches(['.', ' ', ':']))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let allow = format!("Allow kinesis:{} in the IAM policy", fault.operation);
        let (kind, remedy) = match fault.class {
            Class::NotFound => (
                ErrorKind::StreamNotFound,
                "The stream does not exist: check its name, the region and the account",
            ),
            Class::Invalid | Class::DryRun => {
                (ErrorKind::Rejected, "Check the stream's name and the start position")
            }
            Class::Denied => (ErrorKind::AccessDenied, allow.as_str()),
            Class::Kms => (ErrorKind::Kms, "Enable the stream's KMS key and allow kms:Decrypt on it"),
            Class::BadCredentials => {
                (ErrorKind::Credentials, "Check the AWS credentials, and this machine's clock")
            }
            Class::NoCredentials => (
                ErrorKind::Credentials,
                "Provide AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or log in to a profile",
            ),
            Class::BadEndpoint => (
                ErrorKind::Config,
                "Check the region and the endpoint URL; SSL_CERT_FILE names a private certificate authority",
            ),
            Class::Transient(_) | Class::Limit => {
                (ErrorKind::Unreachable, "Check the endpoint and the network, and try again")
            }
        };
        Self::new(kind, format!("{fault}. {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kms_throttling_clears_without_a_person() {
        assert_eq!(classify("KMSThrottlingException", ""), Class::Transient(Cause::Throttled));
        for code in [
            "KMSDisabledException",
            "KMSInvalidStateException",
            "KMSAccessDeniedException",
            "KMSNotFoundException",
            "KMSOptInRequired",
        ] {
            assert_eq!(classify(code, ""), Class::Kms);
        }
    }

    #[test]
    fn unknown_codes_are_retried() {
        assert_eq!(classify("BrandNewException", ""), Class::Transient(Cause::Service));
    }
}
