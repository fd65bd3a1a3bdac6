//! Bytes in, records out. Nothing here does I/O, and no input may make it panic.

mod contents;
mod digest;
mod event;
mod frame;
mod json;
mod kpl;
mod payload;
mod scan;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use contents::Contents;
pub(crate) use event::{DecodeOptions, Event, EventDecoder};
pub(crate) use frame::{Frame, FrameDecoder, MAX_FRAME_BYTES, PRELUDE_BYTES, Prelude};

/// Why the bytes from the service were refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WireError {
    #[error("a frame has a bad checksum")]
    Checksum,
    #[error("a frame of {0} bytes is over the limit of 32 MiB")]
    TooLarge(usize),
    #[error("malformed {0}")]
    Malformed(&'static str),
}

impl From<serde_json::Error> for WireError {
    /// Its message is dropped, because that can quote record data.
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed("event JSON")
    }
}
