//! A fast way through an event's records, which are nearly all of its JSON.
//!
//! It knows one spelling: no spaces, no escapes and no unknown members. It refuses nothing itself:
//! any other record, and all that is around the records, goes to the general parser.

use serde::de::IgnoredAny;

use super::{json::RawRecord, table::Table};
use crate::model::SequenceNumber;

const OPENING: &[u8] = br#""Records":["#;

/// Cuts a piece of an event where one record seems to end and another to start: before the first
/// such place, from there to the last, and the rest. Only [`add_records`] shows whether they do.
pub(super) fn split(piece: &[u8]) -> Option<[&[u8]; 3]> {
    let mut starts = memchr::memchr_iter(b'{', piece).filter(|at| piece[..*at].ends_with(b"},"));
    let first = starts.next()?;
    let last = starts.next_back().unwrap_or(first);
    Some([&piece[..first], &piece[first..last], &piece[last..]])
}

/// Where the first record starts, in the beginning of an event.
pub(super) fn start_of_records(json: &[u8]) -> Option<usize> {
    let head = &json[..memchr::memmem::find(json, OPENING)? + OPENING.len()];
    // Only the event's own member can be closed by this, and none in a string or an inner object.
    serde_json::from_slice::<IgnoredAny>(&[head, b"]}"].concat()).ok()?;
    matches!(head.strip_suffix(OPENING)?.last()?, b'{' | b',').then_some(head.len())
}

/// Adds records, each with the comma after it, for as long as it can. Returns the JSON that is left.
pub(super) fn add_records<'a>(mut json: &'a [u8], table: &mut Table) -> &'a [u8] {
    let mut previous = Previous::default();
    while let Some(rest) = usual_record(json, &mut previous, table).or_else(|| any_record(json, table)) {
        json = rest;
    }
    json
}

/// Unlike `strip_prefix`, it always compares in place, without a call.
#[inline(always)]
fn skip<'a, const N: usize>(token: &[u8; N], json: &'a [u8]) -> Option<&'a [u8]> {
    let (head, rest) = json.split_first_chunk()?;
    (head == token).then_some(rest)
}

/// Taking a comma that no record follows would hide that mistake from the general parser.
#[inline(always)]
fn skip_comma(json: &[u8]) -> Option<&[u8]> {
    skip(b",", json).filter(|rest| matches!(rest, [] | [b'{', ..]))
}

#[cold]
fn any_record<'a>(json: &'a [u8], table: &mut Table) -> Option<&'a [u8]> {
    let mut records = serde_json::Deserializer::from_slice(json).into_iter::<RawRecord<'_>>();
    let record = records.next()?.ok()?;
    let rest = skip_comma(json.get(records.byte_offset()..)?)?;
    table.add_raw(&record).ok().map(|()| rest)
}

#[inline]
fn usual_record<'a>(json: &'a [u8], previous: &mut Previous<'a>, table: &mut Table) -> Option<&'a [u8]> {
    let (mut sequence_number, mut data, mut partition_key, mut arrival) = (None, None, None, None);
    let mut rest = skip(b"{", json)?;
    loop {
        rest = if let Some(value) = skip(br#""Data":""#, rest) {
            // An escape is no base64, and so is found in decoding, which only the last one gets.
            let (text, after) = value.split_at(memchr::memchr(b'"', value)?);
            data.replace(text).is_none().then_some(skip(b"\"", after)?)?
        } else if let Some(value) = skip(br#""SequenceNumber":""#, rest) {
            previous.read_sequence_number(value, &mut sequence_number)?
        } else if let Some(value) = skip(br#""PartitionKey":""#, rest) {
            let (text, after) = value.split_at(memchr::memchr2(b'"', b'\\', value)?);
            partition_key = Some(text);
            skip(b"\"", after)?
        } else if let Some(value) = skip(br#""ApproximateArrivalTimestamp":"#, rest) {
            previous.read_arrival(value, &mut arrival)?
        } else {
            let value = skip(br#""EncryptionType":"#, rest)?;
            skip(br#""KMS""#, value).or_else(|| skip(br#""NONE""#, value))?
        };
        match rest {
            [b',', after @ ..] => rest = after,
            [b'}', after @ ..] => {
                let after = skip_comma(after)?;
                return table.add(sequence_number?, data?, partition_key, arrival).ok().map(|()| after);
            }
            _ => return None,
        }
    }
}

/// What a record most likely shares with the one before it.
#[derive(Default)]
struct Previous<'a> {
    digits: usize,
    /// The time and its text, which are the same for the records of one put.
    arrival: Option<(&'a [u8], f64)>,
}

impl<'a> Previous<'a> {
    #[inline]
    fn read_sequence_number(&mut self, json: &'a [u8], number: &mut Option<&'a [u8]>) -> Option<&'a [u8]> {
        if json.get(self.digits) != Some(&b'"') {
            self.digits = memchr::memchr(b'"', json)?;
        }
        let (text, rest) = json.split_at_checked(self.digits)?;
        *number = Some(SequenceNumber::is_valid(text).then_some(text)?);
        skip(b"\"", rest)
    }

    #[inline]
    fn read_arrival(&mut self, json: &'a [u8], arrival: &mut Option<f64>) -> Option<&'a [u8]> {
        if let Some((text, seconds)) = self.arrival
            && let Some(rest @ [b',' | b'}', ..]) = json.strip_prefix(text)
        {
            *arrival = Some(seconds);
            return Some(rest);
        }
        let (text, rest) = json.split_at(memchr::memchr2(b',', b'}', json)?);
        *arrival = Some(serde_json::from_slice(text).ok()?);
        self.arrival = Some(text).zip(*arrival);
        Some(rest)
    }
}
