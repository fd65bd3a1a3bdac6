//! The decoder's own source, included so that it stays private and the SDK need not be built.

#![allow(dead_code, unused_imports)]

#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/wire/mod.rs"]
mod wire;

use md5::{Digest, Md5};

/// Returns how many records it holds.
pub fn event(json: &[u8]) -> Option<usize> {
    let options = wire::DecodeOptions { deaggregate: true, hash_range: Some(0..=u128::MAX / 2) };
    let mut contents = wire::decode_event(json, &options).ok()?.contents;
    let (totals, mut records) = (contents.totals(), Vec::new());
    while !contents.is_empty() {
        records.extend(contents.take(3));
    }
    assert_eq!(totals, (records.len(), records.iter().map(|record| record.data().len()).sum()));
    for record in &records {
        assert!(record.sequence_number().parse::<model::SequenceNumber>().is_ok());
        assert!(record.arrived_at().is_none_or(|time| jiff::Timestamp::try_from(time).is_ok()));
        assert_eq!(
            record.partition_key.map(|key| (key.end - key.start) as usize),
            record.partition_key().map(str::len)
        );
    }
    Some(records.len())
}

pub fn frame(bytes: &[u8]) {
    let sealed = [bytes, &crc32fast::hash(bytes).to_be_bytes()].concat();
    let length = sealed.first_chunk().and_then(|prelude| wire::frame_length(prelude).ok());
    assert!(length <= Some(wire::MAX_FRAME_BYTES));
    if let Ok(wire::Frame::Event(json)) = wire::parse_frame(&sealed) {
        event(json);
    }
}

pub fn kpl(message: &[u8]) {
    let aggregate = [&[0xf3, 0x89, 0x9a, 0xc2], message, &Md5::digest(message)].concat();
    let data = base64_simd::STANDARD.encode_to_string(aggregate);
    let json = format!(r#"{{"Records":[{{"SequenceNumber":"1","Data":"{data}"}}]}}"#);
    assert!(event(json.as_bytes()) >= Some(1), "a record was dropped");
}
