//! Actions of OpenSearch's bulk API.

use std::{borrow::Cow, io::Write};

use super::{Encode, Encoded, Output, TextBuilder};
use crate::codec::{
    Content, Edit, Format, FormatError, JsonLines, Line,
    decode::Dialect,
    escape::escape_into,
    rows::{Cell, Field, Names, Number, as_text, each_field},
};

/// A longer id would fail the whole request.
const LONGEST_ID: usize = 512;

pub(crate) struct Actions {
    /// As they were named, and ready to be found.
    key: (Vec<String>, Names),
    dialect: Dialect,
    lines: JsonLines,
    is_signed: bool,
}

impl Actions {
    pub(crate) fn new(format: &Format, is_signed: bool) -> Box<Self> {
        let key = (format.key.clone(), Names::new(format.key.iter().map(|name| Some(&**name))));
        Box::new(Self { key, dialect: format.dialect(), lines: JsonLines::default(), is_signed })
    }

    /// `None` if documents have no key.
    fn id_by_key<'a>(
        &self,
        line: &Line<'a>,
        document: &'a str,
        is_deletion: bool,
    ) -> Result<Option<Cow<'a, str>>, FormatError> {
        let (names, mut filling, mut unchanged) = (&self.key.0, self.key.1.nothing_filled(), None);
        if !names.is_empty() || self.dialect == Dialect::Debezium {
            each_field(document, |name, json| {
                filling.place((name, Cell::Json(json)));
                unchanged = unchanged.or(self.dialect.marks_as_unchanged(json).then_some(name));
            });
        }
        if let Some(name) = unchanged.filter(|_| !is_deletion && !names.is_empty()) {
            return Err(FormatError(format!(
                "Debezium sent no value for {name:.80}, and an index replaces whole documents. Set REPLICA IDENTITY FULL on the source, or drop the field with --jq"
            )));
        }
        let missing =
            |name| FormatError(format!("the document has no value for {name}, which is part of the key"));
        let present = |(name, field): (_, Option<_>)| {
            field.filter(|(_, cell): &Field<'_>| !cell.is_null()).ok_or_else(|| missing(name))
        };
        let mut fields: Vec<_> = names.iter().zip(filling.fields).map(present).collect::<Result<_, _>>()?;
        if names.is_empty() && self.dialect == Dialect::DynamoDb {
            let key = line
                .change()
                .and_then(|change| change.key)
                .ok_or_else(|| FormatError("the change has no Keys".into()))?;
            each_field(as_text(key)?, |name, json| fields.push((name, Cell::Json(json))));
            fields.sort_by_key(|(name, _)| *name);
        }
        Ok(match fields[..] {
            [] => None,
            [(_, only)] => Some(text_of_key(only)),
            _ => {
                let texts: Vec<_> = fields.into_iter().map(|(_, cell)| text_of_key(cell)).collect();
                serde_json::to_string(&texts).ok().map(Cow::from)
            }
        })
    }
}

/// `1.0` is the same key as `1`.
fn text_of_key(cell: Cell<'_>) -> Cow<'_, str> {
    cell.string().unwrap_or_else(|| match cell.json() {
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits,
        other => cell.whole::<i128>().map_or(other, |whole| whole.to_string().into()),
    })
}

impl Encode for Actions {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        edit: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        let mut whole_line = TextBuilder::default();
        let document = match (output, &line.content) {
            (Output::Json(json), _) => as_text(json)?,
            (Output::Line, Content::Doc(doc)) => doc.outline.json,
            (Output::Line, _) => {
                // Only the key is looked for in this, and larger data could be no id.
                match &line.content {
                    Content::Payload(data) if data.len() > LONGEST_ID => {
                        self.lines.write_all_but_data(line, &mut whole_line.tail)
                    }
                    _ => self.lines.write_members(line, &mut whole_line),
                }
                whole_line.tail.push(b'}');
                as_text(&whole_line.tail)?
            }
        };
        if !document.starts_with('{') {
            return Err(FormatError(format!(
                "a document must be an object, and this is {}",
                Cell::Json(document).kind()
            )));
        }
        let (id, edit) = match self.id_by_key(line, document, edit.is_deletion)? {
            Some(id) => (id, edit),
            None => {
                let (Line { shard, record, .. }, ordinal) = (line, edit.ordinal);
                let (number, index) = (record.sequence_number(), record.sub_sequence_number());
                let id = format!("{}:{}:{number}:{index}:{ordinal}", shard.stream(), shard.shard_id());
                (id.into(), Edit { is_deletion: false, version: None, ordinal })
            }
        };
        if !(1..=LONGEST_ID).contains(&id.len()) {
            return Err(FormatError(format!(
                "its key must have 1 to {LONGEST_ID} bytes, to be a document's id"
            )));
        }
        let out = &mut into.tail;
        out.extend_from_slice(if edit.is_deletion {
            br#"{"delete":{"_id":"#
        } else {
            br#"{"index":{"_id":"#
        });
        escape_into(&id, out);
        if let Some(version) = edit.version {
            let whole = Number::parse(version)
                .and_then(Number::whole)
                .filter(|whole| (0..=i64::MAX.into()).contains(whole));
            let whole = whole.ok_or_else(|| {
                FormatError(
                    "an index takes only a whole number from 0 to 2⁶³ − 1 as a version, or a time since 1970"
                        .into(),
                )
            })?;
            drop(write!(out, r#","version":{whole},"version_type":"external_gte""#));
        }
        out.extend_from_slice(b"}}\n");
        match (output, &line.content) {
            _ if edit.is_deletion => {}
            (Output::Line, Content::Payload(_)) => {
                self.lines.write_members(line, into);
                into.tail.extend_from_slice(b"}\n");
            }
            _ => {
                into.push(document.as_bytes());
                into.tail.push(b'\n');
            }
        }
        Ok(Encoded { key: crc32fast::hash(id.as_bytes()), ..Encoded::default() })
    }

    /// A body is signed in one piece.
    fn may_pack(&self) -> bool {
        !self.is_signed
    }
}
