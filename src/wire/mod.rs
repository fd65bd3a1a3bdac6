//! Bytes in, records out. Nothing here does I/O, and no input may make it panic.

mod contents;
mod event;
mod frame;
mod json;
mod kpl;
pub(crate) mod scan;
#[cfg(test)]
mod tests;

pub(crate) use contents::Contents;
pub(crate) use event::{DecodeOptions, Event, decode_event};
pub(crate) use frame::{Checksum, Frame, MAX_FRAME_BYTES, PRELUDE_BYTES, frame_length, parse_frame};

/// Why the bytes from the service were refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WireError {
    #[error("a frame has a bad checksum")]
    Checksum,
    #[error("a frame of {0} bytes is over the limit of 32 MiB")]
    TooLarge(usize),
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// Only the place is kept: serde's own message can quote record data.
    #[error("malformed event JSON at byte {0}")]
    Json(usize),
}

impl From<serde_json::Error> for WireError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error.column())
    }
}
