//! A fast way through an event's records, which are nearly all of its JSON.
//!
//! It knows one spelling: no spaces, no escapes and no unknown members. It refuses nothing itself:
//! any other record, and all that is around the records, goes to the general parser.

use serde::de::IgnoredAny;

use super::json::{RawEvent, RawRecord, RawString};

const OPENING: &[u8] = br#""Records":["#;

/// What the general parser would return, or `None` if that has to be asked.
pub(crate) fn scan(json: &[u8]) -> Option<RawEvent<'_>> {
    let (head, mut rest) = json.split_at(memchr::memmem::find(json, OPENING)? + OPENING.len());
    // Only the event's own member can be closed by this, and none in a string or an inner object.
    let is_member = matches!(head.strip_suffix(OPENING)?.last()?, b'{' | b',');
    serde_json::from_slice::<IgnoredAny>(&[head, b"]}"].concat()).ok().filter(|_| is_member)?;

    let (mut records, mut arrivals) = (Vec::new(), Arrivals::default());
    while rest.first() != Some(&b']') {
        if !records.is_empty() {
            rest = skip(b",", rest)?;
        }
        let (record, after) = usual_record(rest, &mut arrivals).or_else(|| any_record(rest))?;
        records.push(record);
        rest = after;
    }
    let envelope = [head, rest].concat();
    let event: RawEvent<'_> = serde_json::from_slice(&envelope).ok()?;
    Some(RawEvent {
        records,
        continuation_sequence_number: event.continuation_sequence_number,
        next_shard_iterator: event.next_shard_iterator,
        millis_behind_latest: event.millis_behind_latest,
        child_shards: event.child_shards,
    })
}

/// A value, and the JSON that follows it.
type Scanned<'a, T> = Option<(T, &'a [u8])>;

/// Unlike `strip_prefix`, it always compares in place, without a call.
#[inline(always)]
fn skip<'a, const N: usize>(token: &[u8; N], json: &'a [u8]) -> Option<&'a [u8]> {
    let (head, rest) = json.split_first_chunk()?;
    (head == token).then_some(rest)
}

#[cold]
fn any_record(json: &[u8]) -> Scanned<'_, RawRecord<'_>> {
    let mut records = serde_json::Deserializer::from_slice(json).into_iter();
    Some((records.next()?.ok()?, json.get(records.byte_offset()..)?))
}

#[inline]
fn usual_record<'a>(json: &'a [u8], arrivals: &mut Arrivals<'a>) -> Scanned<'a, RawRecord<'a>> {
    let (mut sequence_number, mut data, mut partition_key, mut arrival) = (None, None, None, None);
    let mut rest = skip(b"{", json)?;
    loop {
        rest = if let Some(value) = skip(br#""Data":""#, rest) {
            rest_of_string(value, &mut data)?
        } else if let Some(value) = skip(br#""SequenceNumber":""#, rest) {
            rest_of_string(value, &mut sequence_number)?
        } else if let Some(value) = skip(br#""PartitionKey":""#, rest) {
            rest_of_string(value, &mut partition_key)?
        } else if let Some(value) = skip(br#""ApproximateArrivalTimestamp":"#, rest) {
            let (seconds, after) = arrivals.read(value)?;
            arrival = Some(seconds);
            after
        } else {
            let value = skip(br#""EncryptionType":"#, rest)?;
            skip(br#""KMS""#, value).or_else(|| skip(br#""NONE""#, value))?
        };
        match rest {
            [b',', after @ ..] => rest = after,
            [b'}', after @ ..] => {
                let record = RawRecord {
                    sequence_number: RawString(sequence_number?.into()),
                    data: RawString(data?.into()),
                    partition_key: partition_key.map(|key| RawString(key.into())),
                    approximate_arrival_timestamp: arrival,
                };
                return Some((record, after));
            }
            _ => return None,
        }
    }
}

#[inline]
fn rest_of_string<'a>(json: &'a [u8], value: &mut Option<&'a [u8]>) -> Option<&'a [u8]> {
    let (text, rest) = json.split_at(memchr::memchr2(b'"', b'\\', json)?);
    *value = Some(text);
    skip(b"\"", rest)
}

/// The last time of arrival and its text, because the records of one put share it.
#[derive(Default)]
struct Arrivals<'a>(Option<(&'a [u8], f64)>);

impl<'a> Arrivals<'a> {
    #[inline]
    fn read(&mut self, json: &'a [u8]) -> Scanned<'a, f64> {
        if let Some((text, seconds)) = self.0
            && let Some(rest @ [b',' | b'}', ..]) = json.strip_prefix(text)
        {
            return Some((seconds, rest));
        }
        let (text, rest) = json.split_at(memchr::memchr2(b',', b'}', json)?);
        let seconds = serde_json::from_slice(text).ok()?;
        self.0 = Some((text, seconds));
        Some((seconds, rest))
    }
}
