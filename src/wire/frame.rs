//! The framing of `application/vnd.amazon.eventstream`.

use serde::Deserialize;

use super::WireError;

pub(crate) const PRELUDE_BYTES: usize = 12;
pub(crate) const MAX_FRAME_BYTES: usize = 32 << 20;
const CHECKSUM_BYTES: usize = 4;
const BAD_FRAME: WireError = WireError::Malformed("frame");

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    /// The JSON of a `SubscribeToShardEvent`.
    Event(&'a [u8]),
    /// An exception or error, which ends the subscription.
    Failure { code: String, message: String },
    /// The initial response, or an event type from the future.
    Other,
}

/// The length of the whole frame, known before any more of it is buffered.
pub(crate) fn frame_length(prelude: &[u8; PRELUDE_BYTES]) -> Result<usize, WireError> {
    let lengths = Checksum::default().verify(prelude)?;
    let total = read_u32(lengths)?;
    if total > MAX_FRAME_BYTES {
        return Err(WireError::TooLarge(total));
    }
    if total < PRELUDE_BYTES + CHECKSUM_BYTES {
        return Err(BAD_FRAME);
    }
    Ok(total)
}

/// The CRC32 of a frame, which can be taken while it arrives and its bytes are still in the cache.
#[derive(Default)]
pub(crate) struct Checksum {
    hasher: crc32fast::Hasher,
    summed: usize,
}

impl Checksum {
    /// Adds what is new in the frame so far, short of the bytes that may turn out to be its checksum.
    pub(crate) fn catch_up(&mut self, so_far: &[u8]) {
        let new = so_far.get(self.summed..so_far.len().saturating_sub(CHECKSUM_BYTES)).unwrap_or_default();
        self.hasher.update(new);
        self.summed += new.len();
    }

    /// Strips the trailing CRC32 after checking it.
    fn verify(mut self, whole: &[u8]) -> Result<&[u8], WireError> {
        let (body, checksum) = whole.split_last_chunk().ok_or(BAD_FRAME)?;
        self.catch_up(whole);
        (self.hasher.finalize() == u32::from_be_bytes(*checksum)).then_some(body).ok_or(WireError::Checksum)
    }
}

/// Checks and takes apart one whole frame, prelude included.
pub(crate) fn parse_frame(frame: &[u8], checksum: Checksum) -> Result<Frame<'_>, WireError> {
    let mut rest = checksum.verify(frame)?;
    let prelude = take(&mut rest, PRELUDE_BYTES)?;
    let headers = Headers::parse(take(&mut rest, read_u32(&prelude[4..])?)?)?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(match headers.message_type {
        b"event" if headers.event_type == b"SubscribeToShardEvent" => Frame::Event(rest),
        b"event" => Frame::Other,
        b"exception" => Frame::Failure {
            code: text(headers.code),
            message: serde_json::from_slice::<Exception>(rest)
                .map(|exception| exception.message)
                .unwrap_or_default(),
        },
        b"error" => Frame::Failure { code: text(headers.code), message: text(headers.message) },
        _ => return Err(WireError::Malformed("message type")),
    })
}

#[derive(Deserialize)]
struct Exception {
    #[serde(alias = "Message")]
    message: String,
}

#[derive(Default)]
struct Headers<'a> {
    message_type: &'a [u8],
    event_type: &'a [u8],
    code: &'a [u8],
    message: &'a [u8],
}

impl<'a> Headers<'a> {
    fn parse(mut rest: &'a [u8]) -> Result<Self, WireError> {
        let mut headers = Self::default();
        while !rest.is_empty() {
            let name_length = take(&mut rest, 1)?[0];
            let name = take(&mut rest, name_length.into())?;
            let value_length = match take(&mut rest, 1)?[0] {
                0 | 1 => 0,
                2 => 1,
                3 => 2,
                4 => 4,
                5 | 8 => 8,
                9 => 16,
                6 | 7 => {
                    let length = take(&mut rest, 2)?;
                    u16::from_be_bytes([length[0], length[1]]).into()
                }
                _ => return Err(WireError::Malformed("header type")),
            };
            let value = take(&mut rest, value_length)?;
            match name {
                b":message-type" => headers.message_type = value,
                b":event-type" => headers.event_type = value,
                b":exception-type" | b":error-code" => headers.code = value,
                b":error-message" => headers.message = value,
                _ => {}
            }
        }
        Ok(headers)
    }
}

fn read_u32(bytes: &[u8]) -> Result<usize, WireError> {
    Ok(u32::from_be_bytes(*bytes.first_chunk().ok_or(BAD_FRAME)?) as usize)
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], WireError> {
    rest.split_off(..length).ok_or(BAD_FRAME)
}
