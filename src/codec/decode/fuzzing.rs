//! The fuzz target. An input's first byte picks the decoder, and the rest is the record.

use std::sync::LazyLock;

use serde_json::value::RawValue;

use super::{
    Decode, DecodeError, Decoder, Doc, Docs,
    framing::{Definition, Framing, Schema, SchemaType},
    protobuf::compile,
};
use crate::codec::FormatError;

const MOST_BYTES: usize = 1 << 16;
const AVRO: &str = include_str!("../../../tests/fixtures/decoders/order.avsc");
const ORDER: &str = include_str!("../../../tests/fixtures/decoders/shop/order.proto");
const COMMON: &str = include_str!("../../../tests/fixtures/decoders/shop/common.proto");
const LEGACY: &str = include_str!("../../../tests/fixtures/decoders/legacy.proto");

/// A registry in which every id is one of three schemas.
struct Framed(Framing, [Schema; 3]);

impl Decode for Framed {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        let frame = self.0.split(data)?;
        frame.decode(&self.1[(frame.id.0 % 3) as usize], docs)
    }
}

fn framed(framing: Framing) -> Result<Decoder, FormatError> {
    let compile = |schema_type, text: &str, references| {
        framing.compile(Definition { schema_type, text: text.into(), references })
    };
    let avro = compile(SchemaType::Avro, AVRO, Vec::new())?;
    let protobuf = compile(SchemaType::Protobuf, ORDER, vec![("shop/common.proto".into(), COMMON.into())])?;
    Ok(Decoder::new(Framed(framing, [avro, protobuf, compile(SchemaType::Json, "{}", Vec::new())?])))
}

fn protobuf(text: &'static str, message: &str) -> Result<Decoder, FormatError> {
    let source = move |name: &str| Some(Ok(if name == "main.proto" { text } else { COMMON }.into()));
    Decoder::protobuf_message(&compile::from_source("main.proto", source)?, message)
}

/// In the order that the seeds rely on.
fn decoders() -> Result<[Decoder; 13], FormatError> {
    Ok([
        Decoder::json(),
        Decoder::csv(["id", "name", "note"])?,
        Decoder::tsv(["id", "name", "note"])?,
        Decoder::cloudwatch_logs(),
        Decoder::dynamodb(),
        Decoder::dms(),
        Decoder::debezium(),
        Decoder::avro(AVRO)?,
        Decoder::avro_container(),
        protobuf(ORDER, "shop.Order")?,
        protobuf(LEGACY, "Legacy")?,
        framed(Framing::Glue)?,
        framed(Framing::Confluent)?,
    ])
}

fn assert_one_line_of_json(json: &[u8]) {
    let is_line =
        |text: &str| serde_json::from_str::<&RawValue>(text).is_ok() && !text.contains(['\r', '\n']);
    assert!(str::from_utf8(json).is_ok_and(is_line), "{}", json.escape_ascii());
}

pub(crate) fn fuzz(data: &[u8]) {
    static DECODERS: LazyLock<[Decoder; 13]> =
        LazyLock::new(|| decoders().unwrap_or_else(|error| panic!("{error}")));
    let Some((pick, record)) = data.split_first() else { return };
    let mut each = |doc: Doc<'_>| {
        assert!(doc.json().len() <= MOST_BYTES);
        assert_one_line_of_json(doc.json());
        if let Some(change) = doc.change {
            let mut json = Vec::new();
            change.write_json(&mut json);
            assert_one_line_of_json(&json);
        }
        Ok(())
    };
    drop(DECODERS[usize::from(*pick) % DECODERS.len()].decode(record, &mut Docs::new(MOST_BYTES, &mut each)));
}
