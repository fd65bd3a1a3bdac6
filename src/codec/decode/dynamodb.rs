//! The changes that DynamoDB puts into a Kinesis stream.

use base64_simd::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Change, Decode, DecodeError, Docs,
    change::{Op, Version},
    json::{each_value, is_number},
    raw::{Members, Text, parse, write_each},
};
use crate::codec::walk::{Outline, as_text};

/// DynamoDB itself allows 32 levels.
const DEEPEST: usize = 40;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    event_name: EventName,
    table_name: Option<String>,
    #[serde(borrow)]
    dynamodb: Images<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventName {
    Insert,
    Modify,
    Remove,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Images<'a> {
    approximate_creation_date_time: Option<u64>,
    approximate_creation_date_time_precision: Option<Precision>,
    #[serde(borrow)]
    keys: Option<&'a RawValue>,
    #[serde(borrow)]
    new_image: Option<&'a RawValue>,
    #[serde(borrow)]
    old_image: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Precision {
    Millisecond,
    Microsecond,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE", bound(deserialize = "'de: 'a"))]
enum Attribute<'a> {
    S(&'a RawValue),
    N(&'a RawValue),
    B(Text<'a>),
    Bool(bool),
    Null(serde::de::IgnoredAny),
    M(&'a RawValue),
    L(Vec<&'a RawValue>),
    Ss(Vec<&'a RawValue>),
    Ns(Vec<&'a RawValue>),
    Bs(Vec<Text<'a>>),
}

pub(super) struct DynamoDb;

impl Decode for DynamoDb {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        each_value(data, |Outline { json, .. }| {
            let event: Event<'_> =
                parse(json).ok_or_else(|| invalid("`eventName` or `dynamodb` is missing or wrong"))?;
            let images = &event.dynamodb;
            let before = images.old_image.map(plain_item).transpose()?;
            let (op, image) = match event.event_name {
                EventName::Insert => (Op::Insert, images.new_image),
                EventName::Modify => (Op::Update, images.new_image),
                EventName::Remove => (Op::Delete, images.old_image.or(images.keys)),
            };
            let row = plain_item(image.ok_or_else(|| invalid("it has no image of the item"))?)?;
            let (table, key) = (event.table_name.as_deref(), images.keys.map(plain_item).transpose()?);
            docs.push_change(
                as_text(&row)?,
                &Change {
                    op,
                    table,
                    before: before.as_deref(),
                    version: images.version(),
                    key: key.as_deref(),
                },
            )
        })
    }
}

impl Images<'_> {
    /// In microseconds, since a stream can hold both precisions.
    fn version(&self) -> Option<Version> {
        let micros = match self.approximate_creation_date_time_precision {
            Some(Precision::Microsecond) => 1,
            Some(Precision::Millisecond) | None => 1000,
        };
        Version::new(i128::from(self.approximate_creation_date_time?) * micros)
    }
}

fn invalid(why: &str) -> DecodeError {
    DecodeError::invalid(format_args!("it is not a DynamoDB change: {why}"))
}

fn plain_item(image: &RawValue) -> Result<Vec<u8>, DecodeError> {
    let mut out = Vec::with_capacity(image.get().len());
    write_map(image, 0, &mut out).map(|()| out)
}

fn write_map(map: &RawValue, depth: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let members: Members<'_> =
        parse(map.get()).ok_or_else(|| invalid("an item or a map is not an object"))?;
    members.write(out, |_, value, out| write_attribute(value, depth, out))
}

fn write_attribute(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    if depth > DEEPEST {
        return Err(invalid(&format!("it is nested more than {DEEPEST} deep")));
    }
    match parse(value.get()).ok_or_else(|| invalid("an attribute has no known type"))? {
        Attribute::S(text) => write_string(text, out)?,
        Attribute::N(number) => write_number(number, out)?,
        Attribute::B(text) => write_binary(text, out)?,
        Attribute::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Attribute::Null(_) => out.extend_from_slice(b"null"),
        Attribute::M(map) => write_map(map, depth + 1, out)?,
        Attribute::L(list) => {
            write_each(*b"[]", list, out, |item, out| write_attribute(item, depth + 1, out))?
        }
        Attribute::Ss(set) => write_each(*b"[]", set, out, write_string)?,
        Attribute::Ns(set) => write_each(*b"[]", set, out, write_number)?,
        Attribute::Bs(set) => write_each(*b"[]", set, out, write_binary)?,
    }
    Ok(())
}

fn write_string(text: &RawValue, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    if !text.get().starts_with('"') {
        return Err(invalid("an attribute of type S is not a string"));
    }
    out.extend_from_slice(text.get().as_bytes());
    Ok(())
}

fn write_number(number: &RawValue, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let text = number.get().trim_matches('"');
    if is_number(text.as_bytes()) {
        out.extend_from_slice(text.as_bytes());
    } else {
        let number = respelled(text).ok_or_else(|| invalid("an attribute of type N is not a number"))?;
        out.extend_from_slice(number.as_bytes());
    }
    Ok(())
}

/// DynamoDB takes spellings that JSON lacks: `+1`, `007`, `.5` and `5.`.
fn respelled(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() + fraction.len() == 0 || whole.starts_with('-') {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{whole}{point}{fraction}{exponent}")).filter(|number| is_number(number.as_bytes()))
}

/// On the way to Kinesis, bytes are put into base64 twice. Emulators do it once.
fn write_binary(Text(text): Text<'_>, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let inner = BASE64.decode_to_vec(&*text).map_err(|_| invalid("an attribute of type B is not base64"))?;
    out.push(b'"');
    out.extend_from_slice(if BASE64.check(&inner).is_ok() { &inner } else { text.as_bytes() });
    out.push(b'"');
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::codec::decode::{Decoder, testing::*};

    fn insert(attribute: &str) -> String {
        format!(r#"{{"eventName":"INSERT","dynamodb":{{"NewImage":{{"a":{attribute}}}}}}}"#)
    }

    #[test]
    fn items_lose_their_wrappers_and_versions_are_microseconds() {
        assert_fixture(&Decoder::dynamodb(), "dynamodb");
    }

    #[test]
    fn a_number_is_spelled_as_json() {
        let data = insert(r#"{"NS":["+1","-007",".5","5.","00.10E+3",12]}"#);
        assert_eq!(lines(&Decoder::dynamodb(), data), [r#"{"a":[1,-7,0.5,5,0.10E+3,12]}"#]);
    }

    #[test]
    fn bytes_come_out_in_base64_once() {
        let data = insert(r#"{"BS":["QVA4PQ==","AP8="]}"#);
        assert_eq!(lines(&Decoder::dynamodb(), data), [r#"{"a":["AP8=","AP8="]}"#]);
    }

    #[test]
    fn a_wrong_attribute_is_refused() {
        let deep = r#"{"L":["#.repeat(1000) + &"]}".repeat(1000);
        for (attribute, reason) in [
            (r#"{"N":"hunter2"}"#, "not a number"),
            (r#"{"N":"."}"#, "not a number"),
            (r#"{"N":"+-1"}"#, "not a number"),
            (r#"{"S":1}"#, "not a string"),
            (r#"{"B":"hunter2"}"#, "not base64"),
            (r#"{"hunter2":1}"#, "no known type"),
            (r#"{"S":"a","N":"1"}"#, "no known type"),
            (&deep, "nested more than 40"),
        ] {
            assert_refused(&Decoder::dynamodb(), insert(attribute), reason);
        }
    }

    #[test]
    fn an_update_without_its_new_image_is_refused() {
        let data = r#"{"eventName":"MODIFY","dynamodb":{"Keys":{"id":{"N":"1"}}}}"#;
        assert_refused(&Decoder::dynamodb(), data, "no image");
    }
}
