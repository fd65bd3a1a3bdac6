//! From records to outputs: decode, filter, encode. Nothing here does I/O. [`Pipeline`] is the way in.

pub(crate) mod decode;
mod decompress;
pub(crate) mod encode;
pub(crate) mod escape;
#[cfg(feature = "jq")]
pub(crate) mod filter;
#[cfg_attr(not(feature = "jq"), path = "no_filters.rs")]
mod filters;
mod format;
mod line;
#[cfg(feature = "jq")]
mod partition;
mod pipeline;
mod plain;
#[cfg(feature = "rows")]
pub(crate) mod rows;
mod saved;
#[cfg(feature = "jq")]
mod time;
mod walk;

pub use decompress::Decompress;
pub use format::{Encoding, Format};
pub(crate) use line::{Content, Edit, JsonLines, Line};
#[cfg(feature = "jq")]
pub(crate) use partition::Partition;
pub(crate) use pipeline::Pipeline;
pub use saved::parse_line;

/// Why a record gives no output, or a filter or column is not valid. It never quotes the record.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(pub(crate) String);
