//! Splits text into JSON values, checks them, and takes out their spacing. It does not recurse.

use std::ops::Range;

use super::{BYTE_ORDER_MARK, Decode, DecodeError, Docs, as_text};
use crate::codec::{
    plain::plain_prefix,
    walk::{Mark, Outline},
};

const SPACING: [char; 4] = [' ', '\n', '\r', '\t'];
const MOST_MARKS: usize = 48;

pub(super) struct Json;

impl Decode for Json {
    fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
        each_value(data, |value| docs.push_outline(value))
    }
}

/// Calls `each` with every value, made compact.
pub(super) fn each_value(
    data: &[u8],
    mut each: impl FnMut(Outline<'_>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let (text, marks) = (as_text(data)?, &mut [Mark::default(); MOST_MARKS]);
    let (mut rest, rewritten) = (text, &mut String::new());
    while !rest.is_empty() {
        let mut characters = rest.chars();
        if characters.next().is_some_and(|first| SPACING.contains(&first) || first == BYTE_ORDER_MARK) {
            rest = characters.as_str();
            continue;
        }
        rewritten.clear();
        let mut scanner = Scanner { text: rest, kept_from: 0, rewritten, marks, fields: 0 };
        let end = scanner.value().map_err(|Stop(at)| match at < rest.len() {
            true => DecodeError::invalid(format_args!(
                "it is not valid JSON (byte {})",
                text.len() - rest.len() + at + 1
            )),
            false => DecodeError::invalid("it is not valid JSON: it is cut short"),
        })?;
        each(scanner.outline(end))?;
        rest = &rest[end..];
    }
    Ok(())
}

/// Where the text ceases to be JSON.
struct Stop(usize);

/// Its methods take a place in the text, and return the place after what they have read.
struct Scanner<'a> {
    text: &'a str,
    /// The value so far is `rewritten`, and then the text from here. A compact value is never copied.
    kept_from: usize,
    rewritten: &'a mut String,
    marks: &'a mut [Mark; MOST_MARKS],
    /// Those of the outermost object that have ended.
    fields: usize,
}

impl Scanner<'_> {
    fn outline(&mut self, end: usize) -> Outline<'_> {
        let mut json = &self.text[self.kept_from..end];
        if !self.rewritten.is_empty() {
            self.rewritten.push_str(json);
            json = self.rewritten;
        }
        let marked = if u32::try_from(json.len()).is_ok() { self.fields.min(MOST_MARKS) } else { 0 };
        Outline { json, marks: &self.marks[..marked] }
    }

    fn replace(&mut self, old: Range<usize>, new: &str) -> usize {
        self.rewritten.push_str(&self.text[self.kept_from..old.start]);
        self.rewritten.push_str(new);
        self.kept_from = old.end;
        old.end
    }

    #[inline(always)]
    fn spacing(&mut self, at: usize) -> usize {
        match self.text.as_bytes().get(at) {
            Some(..=b' ') => self.drop_spacing(at),
            _ => at,
        }
    }

    #[inline(never)]
    fn drop_spacing(&mut self, at: usize) -> usize {
        let spaces =
            self.text.as_bytes()[at..].iter().take_while(|byte| SPACING.contains(&char::from(**byte)));
        self.replace(at..at + spaces.count(), "")
    }

    #[inline(always)]
    fn in_compact_text(&self, at: usize) -> u32 {
        (self.rewritten.len() + at - self.kept_from) as u32
    }

    fn value(&mut self) -> Result<usize, Stop> {
        // The brackets that are still to come. A flat value allocates nothing.
        let (mut closer, mut outer_closers) = (None, Vec::new());
        let (bytes, mut at, mut colon, mut wants_name) = (self.text.as_bytes(), 0, 0, false);
        loop {
            if wants_name {
                at = self.spacing(string(bytes, at)?);
                if outer_closers.is_empty() {
                    colon = self.in_compact_text(at);
                }
                at = self.spacing(token(bytes, at, b':')?);
            }
            at = match bytes.get(at) {
                Some(b'"') => string(bytes, at)?,
                Some(opener @ (b'{' | b'[')) => {
                    let inner = if *opener == b'{' { b'}' } else { b']' };
                    at = self.spacing(at + 1);
                    if bytes.get(at) != Some(&inner) {
                        outer_closers.extend(closer.replace(inner));
                        wants_name = inner == b'}';
                        continue;
                    }
                    at + 1
                }
                _ => self.word(at)?,
            };
            loop {
                let Some(next) = closer else { return Ok(at) };
                wants_name = next == b'}';
                if wants_name && outer_closers.is_empty() {
                    let mark = Mark { colon, end: self.in_compact_text(at) };
                    self.marks.get_mut(self.fields).into_iter().for_each(|place| *place = mark);
                    self.fields += 1;
                }
                at = self.spacing(at);
                if bytes.get(at) == Some(&b',') {
                    at = self.spacing(at + 1);
                    break;
                }
                (at, closer) = (token(bytes, at, next)?, outer_closers.pop());
            }
        }
    }

    #[inline(always)]
    fn word(&mut self, at: usize) -> Result<usize, Stop> {
        let word = &self.text.as_bytes()[at..];
        let (rest, is_python) = match word {
            [b't', b'r', b'u', b'e', rest @ ..]
            | [b'f', b'a', b'l', b's', b'e', rest @ ..]
            | [b'n', b'u', b'l', b'l', rest @ ..] => (Some(rest), false),
            _ => after_number(word).map_or_else(|| (after_pythons_float(word), true), |it| (Some(it), false)),
        };
        // Text such as 2026-01-02 must not be several numbers.
        let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        let end =
            self.text.len() - rest.filter(|rest| !rest.first().is_some_and(goes_on)).ok_or(Stop(at))?.len();
        Ok(if is_python { self.replace(at..end, &format!("\"{}\"", &self.text[at..end])) } else { end })
    }
}

#[inline(always)]
fn token(bytes: &[u8], at: usize, token: u8) -> Result<usize, Stop> {
    if bytes.get(at) == Some(&token) { Ok(at + 1) } else { Err(Stop(at)) }
}

#[inline(always)]
fn string(bytes: &[u8], at: usize) -> Result<usize, Stop> {
    let mut at = token(bytes, at, b'"')?;
    loop {
        at += plain_prefix(&bytes[at..]);
        if bytes.get(at) == Some(&b'"') {
            return Ok(at + 1);
        }
        at = token(bytes, at, b'\\')?;
        at += match &bytes[at..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 1,
            [b'u', rest @ ..] if rest.get(..4).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)) => 5,
            _ => return Err(Stop(at)),
        };
    }
}

#[cold]
fn after_pythons_float(bytes: &[u8]) -> Option<&[u8]> {
    ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| bytes.strip_prefix(word.as_bytes()))
}

#[inline(always)]
fn after_number(bytes: &[u8]) -> Option<&[u8]> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let after_whole = match bytes {
        [b'-', b'0', rest @ ..] | [b'0', rest @ ..] => rest,
        [b'-', digits @ ..] | digits => after_digits(digits)?,
    };
    let after_fraction =
        if let [b'.', digits @ ..] = after_whole { after_digits(digits)? } else { after_whole };
    match after_fraction {
        [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] => after_digits(digits),
        rest => Some(rest),
    }
}

pub(in crate::codec) fn is_number(word: &[u8]) -> bool {
    after_number(word).is_some_and(<[u8]>::is_empty)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{MOST_MARKS, Outline, each_value};
    use crate::{
        codec::{
            decode::{Decoder, testing::*},
            walk::each_field,
        },
        testing::seeded,
    };

    #[test]
    fn values_come_one_to_a_line_or_run_together() {
        let text = "\u{feff}{\"a\":\"}{\"}{ \"b\" :\r\n [ 1 , { } , [ ] ] }\n\n1 \"x\"null[]\u{feff}true\n";
        let expected = [r#"{"a":"}{"}"#, r#"{"b":[1,{},[]]}"#, "1", r#""x""#, "null", "[]", "true"];
        assert_eq!(lines(&Decoder::json(), text), expected);
    }

    #[test]
    fn an_empty_record_gives_nothing() {
        for text in ["", " \r\n", "\u{feff}", "\u{feff}\r\n\u{feff}"] {
            assert!(lines(&Decoder::json(), text).is_empty());
        }
    }

    #[test]
    fn numbers_and_strings_stay_as_they_were() {
        let text = r#"[123456789012345678901234567890,0.10,-0,1E+1000,"\ud800 é \u0000 \/"]"#;
        assert_eq!(lines(&Decoder::json(), text), [text]);
    }

    #[test]
    fn pythons_words_for_floats_become_strings() {
        let expected = [r#"["Infinity","-Infinity"]"#, r#""NaN""#];
        assert_eq!(lines(&Decoder::json(), "[Infinity, -Infinity] NaN"), expected);
    }

    #[test]
    fn other_text_is_refused_by_its_place() {
        for text in
            ["2026-01-02", "01", "1.", "1e", "truefalse", "[1,]", "{\"a\"}", "[}", "\"\n\"", "1,2", "é"]
        {
            assert_refused(&Decoder::json(), text, "not valid JSON (byte ");
        }
        assert_refused(&Decoder::json(), r#"{"a":1}{"hunter2":"#, "cut short");
        assert_refused(&Decoder::json(), b"\"\xff\"", "not UTF-8");
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert_eq!(lines(&Decoder::json(), &deep), [deep]);
    }

    #[test]
    fn a_document_is_limited() {
        assert_too_large(4, &Decoder::json(), b"1 [1,2]");
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn its_marks_give_the_fields_that_a_walk_finds(edits in edits(), more in 0..2 * MOST_MARKS) {
            let start = edited(br#" { "a" : [ {"b":1} ] , "":NaN,"c\":" :{ }, "d":{"e": "," }"#, &edits);
            let data = [&start, ",\"f\": 1".repeat(more).as_bytes(), b"}"].concat();
            let fields = |outline: Outline<'_>| {
                let mut fields = Vec::new();
                each_field(outline, |name, value| fields.push([name, value].map(String::from)));
                fields
            };
            _ = each_value(&data, |value| {
                let walked = fields(value.json.into());
                assert_eq!((value.marks.len(), &fields(value)), (walked.len().min(MOST_MARKS), &walked));
                Ok(())
            });
        }

        #[test]
        fn it_agrees_with_serde_on_what_an_array_is(edits in edits()) {
            let data = edited(br#"[{"key": [0, -1.5e+3, true], "a long \"string\" \u00e9\n": {}}, null]"#, &edits);
            let data = [b"[", &data[..], b"]"].concat();
            let ours = decode(&Decoder::json(), &data).ok().filter(|docs| docs.len() == 1);
            let theirs = serde_json::from_slice::<&serde_json::value::RawValue>(&data);
            prop_assert_eq!(ours.is_some(), theirs.is_ok());
            let value = |json: &[u8]| serde_json::from_slice::<serde_json::Value>(json).ok();
            prop_assert!(ours.is_none_or(|docs| value(docs[0].0.as_bytes()) == value(&data)));
        }
    }
}
