//! Event frames, made by the SDK's encoder, so that no mistake can be shared with the reader.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;

use super::{
    Refusal,
    messages::{Failure, Page, to_json},
};

fn encode(message_type: &'static str, kind: (&'static str, String), payload: Bytes) -> Bytes {
    let mut frame = Vec::with_capacity(payload.len() + 160);
    let headers = [
        (":message-type", message_type.into()),
        kind,
        (":content-type", "application/x-amz-json-1.1".into()),
    ];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    // It fails only past 4 GiB.
    drop(write_message_to(&Message::new_from_parts(headers.into(), payload), &mut frame));
    frame.into()
}

pub(super) fn initial_response() -> Bytes {
    encode("event", (":event-type", "initial-response".into()), "{}".into())
}

pub(super) fn event(page: &Page) -> Bytes {
    encode("event", (":event-type", "SubscribeToShardEvent".into()), to_json(page))
}

pub(super) fn exception(refusal: &Refusal) -> Bytes {
    let payload = to_json(&Failure { code: None, message: &refusal.message });
    encode("exception", (":exception-type", refusal.exception.to_string()), payload)
}

pub(super) fn cut(bytes: &Bytes) -> Bytes {
    bytes.slice(..bytes.len() / 2)
}

/// The last byte is a frame's checksum and a JSON reply's closing brace.
pub(super) fn corrupt(bytes: &Bytes) -> Bytes {
    let mut damaged = bytes.to_vec();
    damaged.last_mut().into_iter().for_each(|byte| *byte ^= 0x55);
    damaged.into()
}
