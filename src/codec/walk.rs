//! One level of an object or an array, whose values stay text.
//!
//! The JSON must have been checked. Checking it again at each level would cost more than all the rest of a row.

use super::{FormatError, plain::plain_prefix};

pub(crate) fn as_text(bytes: &[u8]) -> Result<&str, FormatError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| {
        FormatError("its data is not UTF-8. Unpack it with --decompress, or read it with --decode".into())
    })
}

pub(crate) fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Where a field of a compact object has its colon, and where its value ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub(crate) colon: u32,
    pub(crate) end: u32,
}

/// JSON, with what its check has noted: the marks of an object's first fields, which are not sought again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline<'a> {
    pub(crate) json: &'a str,
    pub(crate) marks: &'a [Mark],
}

impl<'a> From<&'a str> for Outline<'a> {
    fn from(json: &'a str) -> Self {
        Self { json, marks: &[] }
    }
}

/// Gives each field's name, in its quotes, and its JSON. `None` if it is not an object.
#[inline]
pub(crate) fn each_field<'a>(
    object: impl Into<Outline<'a>>,
    mut each: impl FnMut(&'a str, &'a str),
) -> Option<()> {
    let Outline { json, marks } = object.into();
    let mut cursor = Cursor { json, at: 0 };
    for mark in marks {
        let (colon, end) = (mark.colon as usize, mark.end as usize);
        each(json.get(cursor.at + 1..colon)?, json.get(colon + 1..end)?);
        cursor.at = end;
    }
    if marks.is_empty() {
        cursor.take(b'{')?;
    }
    while cursor.take(b'}').is_none() {
        cursor.take(b',');
        let name = cursor.value()?;
        cursor.take(b':')?;
        each(name, cursor.value()?);
    }
    Some(())
}

/// `None` if it is not an array.
#[inline]
pub(crate) fn each_element<'a>(json: &'a str, mut each: impl FnMut(&'a str)) -> Option<()> {
    let mut cursor = Cursor { json, at: 0 };
    cursor.take(b'[')?;
    while cursor.take(b']').is_none() {
        cursor.take(b',');
        each(cursor.value()?);
    }
    Some(())
}

struct Cursor<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// The next byte that is not spacing.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                ..=b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, token: u8) -> Option<()> {
        (self.peek()? == token).then(|| self.at += 1)
    }

    #[inline(always)]
    fn value(&mut self) -> Option<&'a str> {
        let (first, bytes, start) = (self.peek()?, self.json.as_bytes(), self.at);
        self.at = match first {
            b'"' => end_of_string(bytes, start)?,
            b'{' | b'[' => end_of_nest(bytes, start)?,
            _ => {
                let is_inside = |byte: &&u8| !matches!(byte, b',' | b']' | b'}' | ..=b' ');
                start + 1 + bytes[start + 1..].iter().take_while(is_inside).count()
            }
        };
        self.json.get(start..self.at)
    }
}

#[inline(always)]
fn end_of_string(bytes: &[u8], quote: usize) -> Option<usize> {
    let mut at = quote + 1;
    loop {
        at += plain_prefix(bytes.get(at..)?);
        match bytes.get(at)? {
            b'"' => return Some(at + 1),
            _ => at += 2,
        }
    }
}

fn end_of_nest(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match bytes.get(at)? {
            b'"' => at = end_of_string(bytes, at)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::{
        codec::decode::testing::{edited, edits},
        testing::seeded,
    };

    fn rebuilt(json: &str) -> Value {
        let (mut fields, mut elements) = (serde_json::Map::new(), Vec::new());
        each_field(json, |name, value| _ = fields.insert(serde_json::from_str(name).unwrap(), rebuilt(value)))
            .map(|()| fields.into())
            .or_else(|| {
                each_element(json, |element| elements.push(rebuilt(element))).map(|()| elements.into())
            })
            .unwrap_or_else(|| serde_json::from_str(json).unwrap())
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn it_finds_what_serde_finds_and_survives_the_rest(edits in edits()) {
            let seed = r#" { "a\\" : [ 0 ,-1.5e3,true, [ ] ], "]}\"": {"é":"a string that fills more than one block of 32 bytes \" ["},"n":null }"#;
            let json = String::from_utf8_lossy(&edited(seed.as_bytes(), &edits)).into_owned();
            match serde_json::from_str::<Value>(&json) {
                Ok(value) => prop_assert_eq!(rebuilt(&json), value),
                Err(_) => _ = (each_field(&*json, |_, _| {}), each_element(&json, |_| {})),
            }
        }
    }
}
