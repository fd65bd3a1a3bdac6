//! Helpers for the decoders' tests.

use std::path::PathBuf;

use proptest::{collection::vec, prelude::*, sample::Index};
use serde_json::value::RawValue;

use super::{DecodeError, Decoder, Doc, Docs};

/// A document's JSON, and its change's.
pub(crate) type Decoded = (String, Option<String>);

/// Checks that every document is one line of JSON.
pub(crate) fn decode_within(
    most: usize,
    decoder: &Decoder,
    data: &[u8],
) -> Result<Vec<Decoded>, DecodeError> {
    let line = |json: Vec<u8>| {
        let json = String::from_utf8(json).unwrap();
        assert!(serde_json::from_str::<&RawValue>(&json).is_ok() && !json.contains(['\r', '\n']), "{json}");
        json
    };
    let mut docs = Vec::new();
    let mut each = |doc: Doc<'_>| {
        let mut change = Vec::new();
        let change = doc.change.map(|it| it.write_json(&mut change)).map(|()| line(change));
        docs.push((line(doc.json().into()), change));
        Ok(())
    };
    decoder.decode(data, &mut Docs::new(most, &mut each)).map(|()| docs)
}

pub(crate) fn decode(decoder: &Decoder, data: &[u8]) -> Result<Vec<Decoded>, DecodeError> {
    decode_within(1 << 20, decoder, data)
}

#[track_caller]
pub(crate) fn lines(decoder: &Decoder, data: impl AsRef<[u8]>) -> Vec<String> {
    decode(decoder, data.as_ref()).unwrap().into_iter().map(|(json, _)| json).collect()
}

/// The reason mentions `part`, and does not quote the record's secret.
#[track_caller]
pub(crate) fn assert_refused(decoder: &Decoder, data: impl AsRef<[u8]>, part: &str) {
    let error = decode(decoder, data.as_ref()).unwrap_err();
    let reason = error.to_string();
    assert!(reason.contains(part) && !reason.contains("hunter2"), "{part:?} is not in: {reason}");
    assert_eq!(error.missing_schema(), None);
}

#[track_caller]
pub(crate) fn assert_too_large(most: usize, decoder: &Decoder, data: &[u8]) {
    let reason = decode_within(most, decoder, data).unwrap_err().to_string();
    assert!(reason.contains("--max-unpacked"), "{reason}");
}

pub(crate) fn fixture_path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/decoders", name].iter().collect()
}

pub(crate) fn fixture_text(name: &str) -> String {
    std::fs::read_to_string(fixture_path(name)).unwrap()
}

pub(crate) fn fixture_records(name: &str) -> Vec<Vec<u8>> {
    let text = fixture_text(&format!("{name}.base64"));
    text.lines().map(|line| base64_simd::STANDARD.decode_to_vec(line).unwrap()).collect()
}

pub(crate) fn fixture_docs(name: &str) -> Vec<String> {
    fixture_text(&format!("{name}.jsonl")).lines().map(String::from).collect()
}

/// The fixture's records give exactly its documents, and still give JSON or an error once damaged.
#[track_caller]
pub(crate) fn assert_fixture(decoder: &Decoder, name: &str) {
    let records = fixture_records(name);
    let (docs, changes): (Vec<_>, Vec<_>) =
        records.iter().flat_map(|it| decode(decoder, it).unwrap()).unzip();
    assert_eq!(docs, fixture_docs(name));
    let expected =
        std::fs::read_to_string(fixture_path(&format!("{name}.changes.jsonl"))).unwrap_or_default();
    assert_eq!(changes.into_iter().flatten().collect::<Vec<_>>(), expected.lines().collect::<Vec<_>>());
    assert_survives_damage(decoder, &records);
}

pub(crate) fn assert_survives_damage(decoder: &Decoder, records: &[Vec<u8>]) {
    proptest!(crate::testing::seeded(500), |(pick: Index, edits in edits())| {
        drop(decode_within(1 << 16, decoder, &edited(pick.get::<Vec<u8>>(records), &edits)));
    });
}

/// At a place, so many bytes give way to others.
pub(crate) type Edit = (Index, usize, Vec<u8>);

pub(crate) fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let telling = proptest::sample::select(&b"\0\x01\x02\x7f\x80\xff\"\\{}[],:-.e019 \n"[..]);
    vec((any::<Index>(), 0..3_usize, vec(prop_oneof![any::<u8>(), telling], 0..3)), 1..4)
}

pub(crate) fn edited(data: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut data = data.to_vec();
    for (place, removed, added) in edits {
        let start = place.index(data.len() + 1);
        data.splice(start..data.len().min(start + removed), added.iter().copied());
    }
    data
}
