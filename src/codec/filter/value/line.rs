//! A record's line, as a filter's input.

use std::cell::RefCell;

use bytes::Bytes;

use super::{
    Number, Object, Text, Value,
    parse::{Dialect, parse},
};
use crate::codec::{
    FormatError,
    decode::raw::unquote,
    filter::limits::{self, Held, MOST_DIGITS},
    walk::{Outline, each_field},
};

#[derive(Clone, Copy)]
pub(crate) enum Member<'a> {
    Null,
    Text(&'a str),
    Number(i64),
    /// Valid JSON text.
    Json(&'a str),
    /// A valid JSON object, of which only the fields with these names are needed.
    Fields(Outline<'a>, &'a [String]),
    /// Data that no decoder has read: JSON if it is one value, else text, else `data_base64`.
    Payload(&'a Bytes),
}

impl Value {
    pub(crate) fn line<'a>(
        members: impl IntoIterator<Item = (&'static str, Member<'a>)>,
    ) -> Result<Self, FormatError> {
        limits::guarded(|| {
            let members = members.into_iter();
            let mut line = Object::with_room(members.size_hint().0);
            for (mut name, member) in members {
                let value = match member {
                    Member::Null => Self::Null,
                    Member::Text(text) => text.into(),
                    Member::Number(whole) => whole.into(),
                    Member::Json(json) => parse(&json.into(), Dialect::Record)
                        .ok_or_else(|| FormatError(format!("its `{name}` is not JSON")))?,
                    Member::Fields(json, names) => Self::fields_of(json, names),
                    Member::Payload(data) => match text_of(data) {
                        Some(text) => parse(&text, Dialect::Record).unwrap_or(Self::String(text)),
                        None => {
                            (name, line.has_binary_data) = ("data_base64", true);
                            Self::base64(data)
                        }
                    },
                };
                line.insert(shared_name(name), value);
            }
            Ok(line.into())
        })
    }

    fn fields_of(json: Outline<'_>, names: &[String]) -> Self {
        let mut object = Object::with_room(names.len());
        each_field(json, |quoted, value| {
            if let Some(name) = names.iter().find(|name| is_named(quoted, name)) {
                object.insert(Text::from(&**name), parse(&value.into(), Dialect::Record).unwrap_or_default());
            }
        });
        object.into()
    }

    /// Of a part of a record's checked JSON.
    pub(in crate::codec::filter) fn of_json(json: &str) -> Option<Self> {
        match json.as_bytes() {
            [b'0'..=b'9' | b'-', rest @ ..] if rest.len() < MOST_DIGITS => {
                Some(Number::from_json(json).into())
            }
            b"null" => Some(Self::Null),
            _ => parse(&json.into(), Dialect::Record),
        }
    }

    pub(in crate::codec::filter) fn base64(bytes: &[u8]) -> Self {
        drop(Held::new(base64_simd::STANDARD.encoded_length(bytes.len())));
        base64_simd::STANDARD.encode_to_string(bytes).into()
    }
}

#[inline(always)]
pub(in crate::codec::filter) fn is_named(quoted: &str, name: &str) -> bool {
    // The first byte rules out most names.
    let first = name.bytes().next().unwrap_or(b'"');
    quoted.as_bytes().get(1).is_some_and(|byte| [first, b'\\'].contains(byte))
        && unquote(quoted).is_some_and(|text| text == name)
}

/// Every line has the same few names.
fn shared_name(name: &'static str) -> Text {
    thread_local! {
        static NAMES: RefCell<Vec<Text>> = const { RefCell::new(Vec::new()) };
    }
    NAMES.with_borrow_mut(|names| {
        names.iter().find(|known| &***known == name).cloned().unwrap_or_else(|| {
            let new = Text::from(name);
            names.push(new.clone());
            new
        })
    })
}

fn text_of(bytes: &[u8]) -> Option<Text> {
    simdutf8::basic::from_utf8(bytes).ok().map(Text::from)
}

/// An ordinary error would let `//` or `try` drop the record without a word.
#[cold]
pub(super) fn refuse_binary_data() -> ! {
    limits::refuse(
        "the filter reads `.data`, but the data is not UTF-8: pass --decompress or --decode, or read \
         `.data_base64`",
    )
}
