use std::{fmt, io};

use serde::Serialize;

use super::{Change, DecodeError, finite::Finite};
use crate::codec::{
    FormatError,
    walk::{Outline, as_text},
};

/// One of a record's documents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Doc<'a> {
    /// Valid JSON, with no line break in it. A string may hold the escape of a lone surrogate.
    pub(crate) outline: Outline<'a>,
    pub(crate) change: Option<&'a Change<'a>>,
}

impl<'a> Doc<'a> {
    pub(crate) fn json(&self) -> &'a [u8] {
        self.outline.json.as_bytes()
    }
}

/// Takes a record's documents, in order.
pub struct Docs<'a> {
    pub(super) limit: Limit,
    each: &'a mut dyn FnMut(Doc<'_>) -> Result<(), FormatError>,
}

/// `--max-unpacked`: the most bytes for one document, and for anything unpacked inside a record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit(pub(super) usize);

impl Limit {
    #[inline]
    pub(super) fn check(self, bytes: usize) -> Result<(), DecodeError> {
        if bytes <= self.0 { Ok(()) } else { Err(self.exceeded()) }
    }

    #[cold]
    pub(super) fn exceeded(self) -> DecodeError {
        DecodeError::invalid(format_args!("it decodes to more than --max-unpacked, {} bytes", self.0))
    }
}

impl<'a> Docs<'a> {
    pub(crate) fn new(
        most_bytes: usize,
        each: &'a mut dyn FnMut(Doc<'_>) -> Result<(), FormatError>,
    ) -> Self {
        Self { limit: Limit(most_bytes), each }
    }

    /// Adds a document, as `serde_json` writes it, but a float that is not finite becomes the string
    /// `"NaN"`, `"Infinity"` or `"-Infinity"`.
    ///
    /// # Errors
    ///
    /// If it is too large or cannot be JSON, or if a later stage refuses it. Return that error.
    pub fn push(&mut self, doc: &impl Serialize) -> Result<(), DecodeError> {
        let mut line = Line { json: Vec::new(), limit: self.limit };
        match serde_json::to_writer(&mut line, &Finite(doc)) {
            Ok(()) => self.push_json(&line.json),
            Err(error) if error.is_io() => Err(self.limit.exceeded()),
            Err(error) => Err(DecodeError::invalid(format_args!("a document cannot be JSON: {error}"))),
        }
    }

    pub(crate) fn push_json(&mut self, json: &[u8]) -> Result<(), DecodeError> {
        self.push_outline(as_text(json)?.into())
    }

    pub(super) fn push_outline(&mut self, outline: Outline<'_>) -> Result<(), DecodeError> {
        self.limit.check(outline.json.len())?;
        Ok((self.each)(Doc { outline, change: None })?)
    }

    pub(crate) fn push_change(&mut self, json: &str, change: &Change<'_>) -> Result<(), DecodeError> {
        self.limit.check(json.len().max(change.before.map_or(0, <[u8]>::len)))?;
        Ok((self.each)(Doc { outline: json.into(), change: Some(change) })?)
    }
}

impl fmt::Debug for Docs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Docs").field("most_bytes", &self.limit.0).finish_non_exhaustive()
    }
}

struct Line {
    json: Vec<u8>,
    limit: Limit,
}

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.limit.check(self.json.len() + bytes.len()).map_err(io::Error::other)?;
        // A `RawValue` keeps its spacing.
        self.json.extend(bytes.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;
    use crate::codec::decode::{Decode, Decoder, testing::*};

    struct Raw;

    impl Decode for Raw {
        fn decode(&self, data: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
            docs.push(&serde_json::from_slice::<&RawValue>(data).map_err(DecodeError::invalid)?)
        }
    }

    #[test]
    fn an_embedders_document_is_one_line() {
        assert_eq!(lines(&Decoder::new(Raw), "[1,\r\n\"\\n\"]"), [r#"[1,"\n"]"#]);
    }

    #[test]
    fn an_embedders_document_is_limited() {
        assert!(decode_within(5, &Decoder::new(Raw), b"[1,2]").is_ok());
        assert_too_large(4, &Decoder::new(Raw), b"[1,2]");
    }

    #[test]
    fn the_callbacks_error_stops_the_decoder() {
        let mut calls = 0;
        let mut each = |_: Doc<'_>| {
            calls += 1;
            Err(FormatError("enough".into()))
        };
        let error = Decoder::json().decode(b"1 2 3", &mut Docs::new(100, &mut each)).unwrap_err();
        assert_eq!((error.to_string().as_str(), calls), ("enough", 1));
    }
}
