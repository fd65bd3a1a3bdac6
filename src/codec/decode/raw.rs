//! Reads parts of JSON text, and leaves the values in it as they are.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::codec::plain::plain_prefix;

/// Drops serde's message, which can quote the data.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    serde_json::from_str(json).ok()
}

pub(super) fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// An object's keys, still in quotes, and its values, in order.
pub(super) struct Members<'a>(pub(super) Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;

        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(Collect)
    }
}

impl<'a> Members<'a> {
    /// Appends the object, with each value as `write` gives it from its key and value.
    pub(super) fn write<E>(
        &self,
        out: &mut Vec<u8>,
        mut write: impl FnMut(&'a RawValue, &'a RawValue, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        write_each(*b"{}", &self.0, out, |(key, value), out| {
            out.extend_from_slice(key.get().as_bytes());
            out.push(b':');
            write(key, value, out)
        })
    }
}

/// Appends `items` between brackets, with commas between them.
pub(super) fn write_each<T, E>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// A string's text. A lone surrogate, which `str` cannot hold, becomes U+FFFD as it does in jq.
pub(super) struct Text<'a>(pub(super) Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;

        impl<'de> Visitor<'de> for Lossy {
            type Value = Cow<'de, str>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(simdutf8::basic::from_utf8(bytes).map_or_else(|_| repaired(bytes).into(), Cow::Borrowed))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(simdutf8::basic::from_utf8(bytes).map_or_else(|_| repaired(bytes), str::to_owned).into())
            }
        }

        deserializer.deserialize_bytes(Lossy).map(Self)
    }
}

/// serde gives a surrogate as three bytes, of which the first is `ED`.
fn repaired(bytes: &[u8]) -> String {
    let mark = |invalid: &[u8]| if invalid.starts_with(&[0xed]) { "\u{fffd}" } else { "" };
    bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), mark(chunk.invalid())]).collect()
}

/// Patterns compare in place, where `strip_prefix` may be a call.
#[inline]
pub(in crate::codec) fn between_quotes(json: &str) -> Option<&str> {
    if let [b'"', inside @ .., b'"'] = json.as_bytes() { json.get(1..1 + inside.len()) } else { None }
}

/// The text of a JSON string, and `None` for any other value.
#[inline]
pub(in crate::codec) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inside = between_quotes(json)?;
    if plain_prefix(inside.as_bytes()) == inside.len() {
        Some(inside.into())
    } else {
        parse::<Text<'_>>(json).map(|text| text.0)
    }
}
