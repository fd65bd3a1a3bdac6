//! The framing of `application/vnd.amazon.eventstream`.

use serde::Deserialize;

use super::{DecodeOptions, Event, EventDecoder, WireError};

pub(crate) const PRELUDE_BYTES: usize = 12;
pub(crate) const MAX_FRAME_BYTES: usize = 32 << 20;
const CHECKSUM_BYTES: usize = 4;
const BAD_FRAME: WireError = WireError::Malformed("frame");

#[derive(Debug)]
pub(crate) enum Frame {
    /// A `SubscribeToShardEvent`.
    Event(Event),
    /// An exception or error, which ends the subscription.
    Failure { code: String, message: String },
    /// The initial response, or an event type from the future.
    Other,
}

/// The lengths of a frame, which are known before any more of it is read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prelude {
    header_bytes: usize,
    payload_bytes: usize,
    /// The CRC32 of the frame so far.
    checksum: u32,
}

impl Prelude {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, WireError> {
        let ([total, headers, claimed], []) = bytes.as_chunks() else { return Err(BAD_FRAME) };
        if crc32fast::hash(&bytes[..PRELUDE_BYTES - CHECKSUM_BYTES]) != u32::from_be_bytes(*claimed) {
            return Err(WireError::Checksum);
        }
        let [total, header_bytes] = [total, headers].map(|length| u32::from_be_bytes(*length) as usize);
        if total > MAX_FRAME_BYTES {
            return Err(WireError::TooLarge(total));
        }
        let inside = total.checked_sub(PRELUDE_BYTES + CHECKSUM_BYTES).ok_or(BAD_FRAME)?;
        let payload_bytes = inside.checked_sub(header_bytes).ok_or(BAD_FRAME)?;
        Ok(Self { header_bytes, payload_bytes, checksum: crc32fast::hash(bytes) })
    }

    pub(crate) fn frame_bytes(self) -> usize {
        PRELUDE_BYTES + self.header_bytes + self.payload_bytes + CHECKSUM_BYTES
    }
}

/// Takes what follows a prelude, in pieces. Nothing comes out before the frame's checksum has held.
pub(crate) struct FrameDecoder {
    header_bytes_left: usize,
    payload_bytes_left: usize,
    headers: Vec<u8>,
    payload: EventDecoder,
    checksum: crc32fast::Hasher,
    claimed: Vec<u8>,
}

impl FrameDecoder {
    pub(crate) fn new(prelude: Prelude) -> Self {
        Self {
            header_bytes_left: prelude.header_bytes,
            payload_bytes_left: prelude.payload_bytes,
            headers: Vec::new(),
            payload: EventDecoder::new(prelude.payload_bytes),
            checksum: crc32fast::Hasher::new_with_initial(prelude.checksum),
            claimed: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, piece: &[u8]) {
        let (headers, rest) = piece.split_at(self.header_bytes_left.min(piece.len()));
        let (payload, claimed) = rest.split_at(self.payload_bytes_left.min(rest.len()));
        self.header_bytes_left -= headers.len();
        self.payload_bytes_left -= payload.len();
        self.checksum.update(&piece[..headers.len() + payload.len()]);
        self.headers.extend_from_slice(headers);
        self.payload.push(payload);
        self.claimed.extend_from_slice(claimed);
    }

    pub(crate) fn finish(self, options: &DecodeOptions) -> Result<Frame, WireError> {
        if self.claimed != self.checksum.finalize().to_be_bytes() {
            return Err(WireError::Checksum);
        }
        let headers = Headers::parse(&self.headers)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(match headers.message_type {
            b"event" if headers.event_type == b"SubscribeToShardEvent" => {
                Frame::Event(self.payload.finish(options)?)
            }
            b"event" => Frame::Other,
            b"exception" => Frame::Failure {
                code: text(headers.code),
                message: serde_json::from_slice::<Exception>(self.payload.remains())
                    .map(|exception| exception.message)
                    .unwrap_or_default(),
            },
            b"error" => Frame::Failure { code: text(headers.code), message: text(headers.message) },
            _ => return Err(WireError::Malformed("message type")),
        })
    }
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

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], WireError> {
    rest.split_off(..length).ok_or(BAD_FRAME)
}
