//! From strict JSON to jaq's values, in one pass and within limits. Strings share the text's buffer.
//!
//! jaq's own parser copies every string, and takes comments, `NaN` and any depth. serde's would not
//! keep a number as it was written.

use bytes::Bytes;
use jaq_json::{Map, Num, Val};
use serde::de::IgnoredAny;

use crate::format::FormatError;

pub(super) const MOST_DEPTH: usize = 128;
/// A parsed value can take fifty times the memory of its text.
const MOST_VALUES: usize = 250_000;
/// Parsing a number takes the square of its length.
const MOST_DIGITS: usize = 4096;

pub(crate) fn is_json(text: &[u8]) -> bool {
    simdutf8::basic::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// `None` if it is not JSON.
pub(crate) fn parse(source: &Bytes) -> Result<Option<Val>, FormatError> {
    let Ok(rest) = simdutf8::basic::from_utf8(source) else { return Ok(None) };
    let mut parser = Parser { source, rest, values: 0, excess: None };
    let value = parser.value(0).filter(|_| parser.peek().is_none());
    match parser.excess {
        Some(excess) if is_json(source) => Err(FormatError(format!("its JSON {excess}"))),
        _ => Ok(value),
    }
}

/// Its methods return `None` for what is not JSON, or is past a limit.
struct Parser<'a> {
    source: &'a Bytes,
    rest: &'a str,
    values: usize,
    excess: Option<String>,
}

impl<'a> Parser<'a> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.rest.as_bytes().first()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.rest = &self.rest[1..],
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, token: u8) -> Option<()> {
        (self.rest.as_bytes().first() == Some(&token)).then(|| self.rest = &self.rest[1..])
    }

    #[inline]
    fn take_after_space(&mut self, token: u8) -> Option<()> {
        self.peek().and_then(|_| self.take(token))
    }

    fn word(&mut self, word: &str, value: Val) -> Option<Val> {
        self.rest = self.rest.strip_prefix(word)?;
        Some(value)
    }

    #[cold]
    fn exceed<T>(&mut self, excess: String) -> Option<T> {
        self.excess = Some(excess);
        None
    }

    fn value(&mut self, depth: usize) -> Option<Val> {
        self.values += 1;
        match self.peek()? {
            _ if self.values > MOST_VALUES => self.exceed(format!("has more than {MOST_VALUES} values")),
            b'[' | b'{' if depth == MOST_DEPTH => {
                self.exceed(format!("is nested more than {MOST_DEPTH} deep"))
            }
            b'[' => self.array(depth + 1),
            b'{' => self.object(depth + 1),
            b'"' => self.string(),
            b't' => self.word("true", Val::Bool(true)),
            b'f' => self.word("false", Val::Bool(false)),
            b'n' => self.word("null", Val::Null),
            _ => self.number().map(Val::Num),
        }
    }

    fn array(&mut self, depth: usize) -> Option<Val> {
        let mut elements = Vec::new();
        self.take(b'[')?;
        while self.take_after_space(b']').is_none() {
            if !elements.is_empty() {
                self.take(b',')?;
            }
            elements.push(self.value(depth)?);
        }
        Some(Val::Arr(elements.into()))
    }

    fn object(&mut self, depth: usize) -> Option<Val> {
        // Growing a map costs more than filling it. Inner ones are too many to be given room.
        let mut members = Map::with_capacity_and_hasher(if depth == 1 { 14 } else { 0 }, Default::default());
        self.take(b'{')?;
        while self.take_after_space(b'}').is_none() {
            if !members.is_empty() {
                self.take(b',')?;
            }
            let name = self.string()?;
            self.take_after_space(b':')?;
            members.insert(name, self.value(depth)?);
        }
        Some(Val::obj(members))
    }

    fn string(&mut self) -> Option<Val> {
        self.peek().filter(|first| *first == b'"')?;
        let (bytes, mut end, mut has_escapes) = (self.rest.as_bytes(), 1, false);
        loop {
            end += memchr::memchr2(b'"', b'\\', bytes.get(end..)?)?;
            if bytes[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        let quoted;
        (quoted, self.rest) = self.rest.split_at_checked(end + 1)?;
        if has_escapes {
            return serde_json::from_str::<String>(quoted).ok().map(Val::utf8_str);
        }
        let text = &bytes[1..end];
        // A fold vectorises.
        let has_controls = text.iter().fold(false, |found, byte| found | (*byte < b' '));
        (!has_controls).then(|| Val::utf8_str(self.source.slice_ref(text)))
    }

    fn number(&mut self) -> Option<Num> {
        let start = self.rest;
        self.take(b'-');
        self.take(b'0').or_else(|| self.digits())?;
        let after_whole_part = self.rest.len();
        if self.take(b'.').is_some() {
            self.digits()?;
        }
        if self.take(b'e').or_else(|| self.take(b'E')).is_some() {
            self.take(b'-').or_else(|| self.take(b'+'));
            self.digits()?;
        }
        let text = &start[..start.len() - self.rest.len()];
        match self.rest.len() == after_whole_part {
            true => Num::from_str_radix(text, 10),
            false => Some(Num::Dec(text.to_owned().into())),
        }
    }

    fn digits(&mut self) -> Option<()> {
        let count = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        if count > MOST_DIGITS {
            return self.exceed(format!("has a number of more than {MOST_DIGITS} digits"));
        }
        self.rest = &self.rest[count..];
        (count > 0).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn json() -> impl Strategy<Value = String> {
        let string = r#""([a é😀]|\\["\\/bnt]|\\u00e9|\\ud83d\\ude00|\\ud83d){0,3}""#;
        let number = r"-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,3})?([eE][-+]?[0-9]{1,3})?";
        prop_oneof![string, number, "true|false|null"].prop_recursive(3, 16, 4, move |inner| {
            let member = (string, inner.clone()).prop_map(|(name, value)| format!(" {name}\t:\r\n{value}"));
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(|all| format!("[{} ]", all.join(","))),
                prop::collection::vec(member, 0..4).prop_map(|all| format!("{{{}}}", all.join(" ,"))),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn it_takes_what_serde_takes_and_gives_what_jaq_gives(
            json in json(),
            at: prop::sample::Index,
            cut in 0..2usize,
            slip in r#"[\[\]{}",:\\0.eE+# \n\x00-]?"#,
        ) {
            let mut text = json.into_bytes();
            let at = at.index(text.len());
            text.splice(at..at + cut, slip.bytes());
            let expected = jaq_json::read::parse_single(&text).ok().filter(|_| is_json(&text));
            prop_assert_eq!(format!("{:?}", parse(&text.into()).unwrap()), format!("{expected:?}"));
        }
    }

    #[test]
    fn each_limit_is_exact_and_is_only_for_json() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let values = |count| format!("[{}0]", "0,".repeat(count - 2));
        let digits = |count| format!("0.{}", "1".repeat(count));
        for (most, too_much) in [
            (nested(MOST_DEPTH), nested(MOST_DEPTH + 1)),
            (values(MOST_VALUES), values(MOST_VALUES + 1)),
            (digits(MOST_DIGITS), digits(MOST_DIGITS + 1)),
        ] {
            assert!(parse(&most.into()).unwrap().is_some());
            assert!(parse(&format!("{too_much}x").into()).unwrap().is_none());
            assert!(parse(&too_much.into()).is_err());
        }
    }
}
