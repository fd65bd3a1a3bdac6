//! Decoders turn a record's bytes into documents, each as one line of JSON text.

#[cfg(feature = "avro")]
mod avro;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod binary;
mod change;
pub(crate) mod cloudwatch;
#[cfg(feature = "csv")]
mod csv;
mod debezium;
mod dialect;
mod dms;
mod docs;
mod dynamodb;
mod error;
mod finite;
#[cfg(feature = "registry")]
pub(crate) mod framing;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod json;
#[cfg(feature = "protobuf")]
pub(crate) mod protobuf;
pub(super) mod raw;
mod scalar;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(feature = "avro")]
mod unpack;

use std::{fmt, sync::Arc};

use async_trait::async_trait;
pub(crate) use change::{Change, Op};
pub(crate) use dialect::Dialect;
pub(crate) use docs::Doc;
pub use docs::Docs;
pub(crate) use error::SchemaId;
pub use error::{DecodeError, FetchError};
pub(super) use json::is_number;

/// Turns a record into documents. Implement it for a format of your own, and see [`Decoder::new`].
///
/// Calls come from several threads at once, and may be repeated for a record.
pub trait Decode: Send + Sync + 'static {
    /// Pushes the documents of `data`, which is already decompressed.
    ///
    /// # Errors
    ///
    /// An error refuses the whole record, the documents pushed so far included.
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError>;
}

/// Where a decoder's schemas come from.
#[async_trait]
pub(crate) trait SchemaSource: Send + Sync {
    async fn fetch(&self, id: SchemaId) -> Result<(), FetchError>;
    async fn check(&self) -> Result<(), FetchError>;
}

/// What a stream's records hold. Clones share the schemas that were fetched.
#[derive(Clone)]
pub struct Decoder {
    kind: &'static str,
    decode: Arc<dyn Decode>,
    source: Option<Arc<dyn SchemaSource>>,
    implies_gzip: bool,
    pub(crate) dialect: Dialect,
    /// Nothing is known of its time for a record.
    pub(crate) may_be_slow: bool,
}

impl Decoder {
    /// A decoder of your own.
    pub fn new(decode: impl Decode) -> Self {
        Self { may_be_slow: true, ..Self::of("custom", decode) }
    }

    /// JSON values: one, one to a line, or run together.
    pub fn json() -> Self {
        Self::of("json", json::Json)
    }

    /// What a CloudWatch Logs subscription delivers, as a document for each log event. It implies gzip.
    pub fn cloudwatch_logs() -> Self {
        Self { implies_gzip: true, ..Self::of("cloudwatch-logs", cloudwatch::CloudWatchLogs) }
    }

    /// Changes to the items of a DynamoDB table.
    pub fn dynamodb() -> Self {
        Self::of("dynamodb", dynamodb::DynamoDb).speaking(Dialect::DynamoDb)
    }

    /// Changes to rows, from AWS Database Migration Service.
    pub fn dms() -> Self {
        Self::of("dms", dms::Dms).speaking(Dialect::Dms)
    }

    /// Changes to rows, in Debezium's JSON, with or without their schema.
    pub fn debezium() -> Self {
        Self::of("debezium", debezium::Debezium).speaking(Dialect::Debezium)
    }

    pub(crate) fn of(kind: &'static str, decode: impl Decode) -> Self {
        Self::shared(kind, Arc::new(decode), None)
    }

    pub(crate) fn shared(
        kind: &'static str,
        decode: Arc<dyn Decode>,
        source: Option<Arc<dyn SchemaSource>>,
    ) -> Self {
        Self { kind, decode, source, implies_gzip: false, dialect: Dialect::Text, may_be_slow: false }
    }

    pub(crate) fn speaking(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub(crate) fn implies_gzip(&self) -> bool {
        self.implies_gzip
    }

    pub(crate) fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        self.decode.decode(data, docs)
    }

    /// Succeeds once the registry has answered, even if it does not know `id`: decoding then says so.
    pub(crate) async fn fetch(&self, id: SchemaId) -> Result<(), FetchError> {
        match &self.source {
            Some(source) => source.fetch(id).await,
            None => Err(FetchError { reason: "the decoder has no registry".into(), is_unavailable: false }),
        }
    }

    /// Checks that the schema registry answers and lets us read, if there is one.
    ///
    /// # Errors
    ///
    /// If it cannot be reached, denies the request, or is not a registry.
    pub async fn check(&self) -> Result<(), FetchError> {
        match &self.source {
            Some(source) => source.check().await,
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decoder").field(&self.kind).finish()
    }
}

/// Editors on Windows put it first.
const BYTE_ORDER_MARK: char = '\u{feff}';

fn without_bom(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

fn as_text(data: &[u8]) -> Result<&str, DecodeError> {
    let text = simdutf8::basic::from_utf8(data);
    text.map_err(|_| DecodeError::invalid("it is not UTF-8 text; if it is compressed, use --decompress"))
}
