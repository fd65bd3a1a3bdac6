use serde_json::value::RawValue;

use super::{Encode, Encoded, Output, TextBuilder};
use crate::codec::{Content, Edit, Encoding, Format, FormatError, JsonLines, Line, decode::raw::unquote};

/// What follows each item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Newline,
    /// The items are elements of a JSON array.
    Comma,
    /// Each item travels alone.
    Nothing,
}

/// JSON lines, or the bare data.
pub(crate) struct Lines {
    json: JsonLines,
    is_raw: bool,
    ending: Ending,
}

impl Lines {
    pub(crate) fn encoder(format: &Format, ending: Ending) -> Box<dyn Encode> {
        Box::new(Self { json: JsonLines::default(), is_raw: format.encoding == Encoding::Raw, ending })
    }

    fn push_raw(&self, data: &[u8], into: &mut TextBuilder) {
        into.push(data.strip_suffix(b"\n").filter(|_| self.ending == Ending::Newline).unwrap_or(data));
    }

    fn push_json(&self, json: &[u8], into: &mut TextBuilder) {
        let is_bare = self.is_raw && self.ending != Ending::Comma && json.starts_with(b"\"");
        match is_bare.then(|| unquote(str::from_utf8(json).ok()?)).flatten() {
            Some(text) => self.push_raw(text.as_bytes(), into),
            None => into.push(json),
        }
    }
}

impl Encode for Lines {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        _: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        match (output, &line.content) {
            (Output::Json(json), _) => self.push_json(json, into),
            (Output::Line, Content::Doc(doc)) if self.is_raw => self.push_json(doc.json(), into),
            (Output::Line, Content::Payload(data)) if self.is_raw => {
                if self.ending == Ending::Comma && serde_json::from_slice::<&RawValue>(data).is_err() {
                    return Err(FormatError("it is not JSON, and so cannot be in an array".into()));
                }
                self.push_raw(data, into);
            }
            (Output::Line, _) => {
                self.json.write_members(line, into);
                into.tail.push(b'}');
            }
        }
        match self.ending {
            Ending::Newline => into.tail.push(b'\n'),
            Ending::Comma => into.tail.push(b','),
            Ending::Nothing => {}
        }
        Ok(Encoded::default())
    }

    fn is_light(&self) -> bool {
        true
    }
}
