//! Sorting a line's fields into a table's columns, with no tree of values between.

use std::borrow::Cow;

use super::{Cell, Column, EXTRA, Extra, Field, Names, as_text, each_field, is_json, loose, names::Filling};
use crate::codec::{Content, Encoding, Format, FormatError, JsonLines, Line, encode::Output, walk::Outline};

const NAMES_IN_A_REASON: usize = 5;

/// A table's columns, and which part of a line fills them.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) names: Names,
    line_members: Vec<Column>,
    /// The table is one of lines, with their position and their data.
    pub(crate) is_for_lines: bool,
    /// `.data` is the row, and not the line.
    pub(crate) takes_data: bool,
    /// A table that keeps text was meant to keep the data.
    has_data_column: bool,
    pub(crate) drops_extra: bool,
}

/// The texts that a row borrows.
#[derive(Default)]
pub(crate) struct Scratch {
    lines: JsonLines,
    line: Vec<u8>,
    base64: String,
}

pub(crate) struct Row<'a> {
    /// By column.
    pub(crate) fields: Vec<Option<Field<'a>>>,
    pub(crate) extra: Extra,
    /// The first few of the fields that must not be dropped, and have no column.
    homeless: Vec<&'a str>,
}

impl Row<'_> {
    pub(crate) fn cell(&self, column: usize) -> Option<Cell<'_>> {
        Some(self.fields.get(column)?.as_ref()?.1)
    }

    pub(crate) fn homeless(&self) -> Option<String> {
        let names = self.homeless.iter().map(|name| &name[..name.floor_char_boundary(80)]);
        (!self.homeless.is_empty()).then(|| names.collect::<Vec<_>>().join(", "))
    }
}

impl Layout {
    pub(crate) fn new(names: &[&str], format: &Format) -> Self {
        let line_members = Column::of_lines(format);
        let is_for_lines = line_members.iter().take(4).all(|member| names.contains(&&*member.name))
            && names.contains(&"data");
        let takes_data = match &format.filters.transform {
            Some(filter) => filter.is_just_data() && format.encoding != Encoding::CloudWatchLogs,
            None => format.decoder.is_some() && !is_for_lines,
        };
        Self {
            names: Names::new(names.iter().map(|name| Some(*name).filter(|name| *name != EXTRA))),
            line_members,
            is_for_lines,
            takes_data,
            has_data_column: names.contains(&"data"),
            drops_extra: format.drops_extra,
        }
    }

    /// `--jq .data` need not run.
    pub(crate) fn adapt(format: &mut Format) {
        format
            .filters
            .transform
            .take_if(|filter| filter.is_just_data() && format.encoding != Encoding::CloudWatchLogs);
    }

    /// Whether it is known now that no row will ever fill the column.
    pub(crate) fn never_fills(&self, column: &str, format: &Format) -> bool {
        let is_member = self.line_members.iter().any(|member| loose(&member.name) == loose(column));
        format.filters.transform.is_none() && !self.takes_data && !is_member && column != EXTRA
    }

    pub(crate) fn row<'a>(
        &self,
        line: &Line<'a>,
        output: Output<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<Row<'a>, FormatError> {
        let mut row = Row { fields: Vec::new(), extra: Extra::default(), homeless: Vec::new() };
        let mut filling = self.names.nothing_filled();
        let json = match (output, &line.content) {
            (Output::Json(json), _) => Some(as_text(json)?.into()),
            (Output::Line, Content::Payload(data)) if self.takes_data => {
                let text = as_text(data)?.trim_start_matches('\u{feff}');
                Some(if is_json(text) { text } else { "\"\"" }.into())
            }
            (Output::Line, Content::Doc(doc)) if self.takes_data => Some(doc.outline),
            (Output::Line, _) => None,
        };
        match json {
            Some(json) => self.sort_output(line, json, &mut filling, &mut row)?,
            None => self.sort_line(line, scratch, &mut filling, &mut row)?,
        }
        if filling.fields.iter().all(Option::is_none) {
            return Err(FormatError("none of its fields has a column".into()));
        }
        Ok(Row { fields: filling.fields, ..row })
    }

    fn sort_output<'a>(
        &self,
        line: &Line<'a>,
        output: Outline<'a>,
        filling: &mut Filling<'_, 'a>,
        row: &mut Row<'a>,
    ) -> Result<(), FormatError> {
        let mut is_line = false;
        let sorted = each_field(output, |name, value| {
            // A filter that only selects lines passes their own members on.
            is_line |=
                name == "\"sequence_number\"" && value.trim_matches('"') == line.record.sequence_number();
            if let Some((name, left)) = filling.place((name, Cell::Json(value))) {
                let is_ours = || self.line_members.iter().any(|member| member.name == name.trim_matches('"'));
                if !(is_line && is_ours() || is_position(name, left, line)) || self.would_lose_data(name) {
                    self.leave((name, left), row);
                }
            }
        });
        sorted.ok_or_else(|| {
            let kind = Cell::Json(output.json.trim_start()).kind();
            FormatError(format!("a row must be an object, and this is {kind}"))
        })
    }

    fn sort_line<'a>(
        &self,
        line: &Line<'a>,
        scratch: &'a mut Scratch,
        filling: &mut Filling<'_, 'a>,
        row: &mut Row<'a>,
    ) -> Result<(), FormatError> {
        let Scratch { lines, line: json, base64 } = scratch;
        json.clear();
        lines.write_all_but_data(line, json);
        if let Some(change) = line.change() {
            json.extend_from_slice(br#","change":"#);
            change.write_json(json);
        }
        json.push(b'}');
        each_field(as_text(json)?, |name, value| _ = filling.place((name, Cell::Json(value))));
        let data = match &line.content {
            Content::Doc(doc) => ("\"data\"", Cell::Json(doc.outline.json)),
            Content::Payload(data) => {
                as_text(data).map(|text| ("\"data\"", Cell::Payload(text))).unwrap_or_else(|_| {
                    *base64 = format!("\"{}\"", base64_simd::STANDARD.encode_to_string(data));
                    ("\"data_base64\"", Cell::Json(base64))
                })
            }
            Content::LogEvent(_) => return Ok(()),
        };
        if filling.place(data).is_some() && self.would_lose_data(data.0) {
            self.leave(data, row);
        }
        Ok(())
    }

    fn would_lose_data(&self, quoted: &str) -> bool {
        quoted == "\"data_base64\"" && self.has_data_column
    }

    fn leave<'a>(&self, field: Field<'a>, row: &mut Row<'a>) {
        row.extra.add(field);
        if (!self.drops_extra || self.would_lose_data(field.0)) && row.homeless.len() < NAMES_IN_A_REASON {
            row.homeless.push(field.0);
        }
    }

    /// What goes into `_extra`.
    pub(crate) fn extra_of(&self, row: &Row<'_>) -> Option<String> {
        (!self.drops_extra || !row.homeless.is_empty()).then(|| row.extra.json())?
    }
}

/// Whether the field only repeats where the line came from, and so needs no column.
fn is_position(quoted: &str, cell: Cell<'_>, Line { shard, record, .. }: &Line<'_>) -> bool {
    let own: Option<Cow<'_, str>> = match quoted.trim_matches('"') {
        "stream" => Some(shard.stream().as_str().into()),
        "shard_id" => Some(shard.shard_id().as_str().into()),
        "sequence_number" => Some(record.sequence_number().into()),
        "sub_sequence_number" => Some(record.sub_sequence_number().to_string().into()),
        "partition_key" => record.partition_key().map(Into::into),
        "arrived_at" => record.arrived_at().map(|time| crate::clock::format_time(time).into()),
        _ => None,
    };
    own.is_some_and(|own| own == cell.text())
}
