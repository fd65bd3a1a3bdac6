//! A table's columns and key, and how a line fills them.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    binary::BinaryType,
    value::{CellKind, escape, hex},
};
use crate::codec::{
    Content, Edit, Format, FormatError, Line,
    decode::Dialect,
    encode::{Fill, Group},
    rows::{Cell, EXTRA, Layout, Objection, Row},
};

const NULL: &[u8] = br"\N";

#[derive(Debug, PartialEq)]
pub(crate) struct TableColumn {
    pub(crate) name: String,
    /// For an array, the kind of its elements.
    pub(crate) kind: CellKind,
    pub(crate) is_array: bool,
    pub(crate) binary: Option<BinaryType>,
    pub(crate) has_default: bool,
    pub(crate) is_required: bool,
}

/// What one of the table's rows is made from.
pub(super) struct Source<'a> {
    pub(super) line: &'a Line<'a>,
    pub(super) row: &'a Row<'a>,
    pub(super) edit: Edit<'a>,
}

/// Without a key, a row has the cells that are [given](Fill::Given). With one, it has its version and all cells.
#[derive(Debug)]
pub(crate) struct CopyRows {
    pub(crate) columns: Vec<TableColumn>,
    /// Empty if rows are only added.
    pub(crate) key: Vec<usize>,
    pub(super) layout: Layout,
    dialect: Dialect,
    extra: Option<usize>,
    /// A `data` column that takes a record's bytes, whether or not they are text.
    binary_data: Option<usize>,
    /// Once set it stays so, since each change of format takes a COPY of its own.
    needs_text: AtomicBool,
}

impl CopyRows {
    pub(crate) fn new(
        columns: Vec<TableColumn>,
        primary_key: &[String],
        format: &Format,
    ) -> Result<Self, FormatError> {
        let mut names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
        let binary_data =
            columns.iter().position(|column| column.name == "data" && column.kind == CellKind::Bytes);
        // A column beyond the table's own catches the data that is not text.
        if binary_data.is_some()
            && !names.contains(&"data_base64")
            && format.filters.transform.is_none()
            && format.decoder.is_none()
        {
            names.push("data_base64");
        }
        let layout = Layout::new(&names, format);
        let stays_empty = |column: &&TableColumn| layout.never_fills(&column.name, format);
        let unfilled =
            columns.iter().filter(|column| column.is_required && !column.has_default).find(stays_empty);
        if let Some(column) = unfilled.or(columns
            .first()
            .filter(|_| columns.iter().all(|column| column.name == EXTRA || stays_empty(&column))))
        {
            return Err(FormatError(format!(
                "a line has no field {}. To fill the columns from the record's JSON, add --decode json or --jq .data",
                column.name
            )));
        }
        let is_mirror = format.dialect().has_changes() && format.key.is_empty() && !layout.is_for_lines;
        let find = |name: &String| {
            let index = layout.names.find(name).filter(|index| *index < columns.len());
            index.ok_or_else(|| FormatError(format!("it has no column {name}, which --key names")))
        };
        let key: Vec<_> =
            (if is_mirror { primary_key } else { &format.key }).iter().map(find).collect::<Result<_, _>>()?;
        if key.is_empty() && (format.names_edits() || (is_mirror && layout.takes_data)) {
            return Err(FormatError("it has no primary key, or a deferrable one, so a change cannot find its row. Add one, or pass --key".into()));
        }
        let extra = names.iter().position(|name| *name == EXTRA);
        let needs_text = (!key.is_empty() || columns.iter().any(|column| column.binary.is_none())).into();
        Ok(Self { key, layout, dialect: format.dialect(), extra, binary_data, needs_text, columns })
    }

    pub(crate) fn keep_to_text(&self) {
        self.needs_text.store(true, Relaxed);
    }

    /// Returns a hash of the row's key.
    pub(super) fn write(
        &self,
        source: &Source<'_>,
        group: &mut Group,
        out: &mut Vec<u8>,
    ) -> Result<u32, FormatError> {
        if let Some(names) = source.row.homeless().filter(|_| self.extra.is_none()) {
            return Err(FormatError(format!(
                "the table has no column for {names}. Add columns, or one `_extra jsonb` for all the rest, or pass --drop-extra"
            )));
        }
        let (start, tries_binary) = (out.len(), !self.needs_text.load(Relaxed));
        group.is_binary = tries_binary && self.write_binary(source, &mut group.fills, out).is_some();
        if group.is_binary {
            return Ok(0);
        }
        out.truncate(start);
        let key = self.write_text(source, &mut group.fills, out)?;
        if tries_binary {
            self.keep_to_text();
        }
        Ok(key)
    }

    fn write_binary(&self, source: &Source<'_>, fills: &mut Vec<Fill>, out: &mut Vec<u8>) -> Option<()> {
        let (start, mut count) = (out.len(), 0i16);
        out.extend(count.to_be_bytes());
        let write = |index: usize, text: Option<&str>| {
            count += 1;
            self.columns[index]
                .binary
                .and_then(|binary| binary.write(text, out))
                .ok_or("it needs text".into())
        };
        self.each_value(source, fills, write).ok()?;
        out[start..start + size_of_val(&count)].copy_from_slice(&count.to_be_bytes());
        Some(())
    }

    fn write_text(
        &self,
        source: &Source<'_>,
        fills: &mut Vec<Fill>,
        out: &mut Vec<u8>,
    ) -> Result<u32, FormatError> {
        let mut key = crc32fast::Hasher::new();
        if !self.key.is_empty() {
            out.extend([source.edit.version.map_or(NULL, str::as_bytes), b"\t"].concat());
        }
        self.each_value(source, fills, |index, text| {
            let start = out.len();
            match text {
                Some(text) => escape(text.as_bytes(), out)?,
                None => out.extend_from_slice(NULL),
            }
            out.push(b'\t');
            if self.key.contains(&index) {
                key.update(&out[start..]);
            }
            Ok(())
        })?;
        out.pop();
        out.push(b'\n');
        Ok(key.finalize())
    }

    /// Gives the index and the text, or null, of each column that the row has a cell for.
    fn each_value(
        &self,
        Source { line, row, edit }: &Source<'_>,
        fills: &mut Vec<Fill>,
        mut each: impl FnMut(usize, Option<&str>) -> Result<(), Objection>,
    ) -> Result<(), FormatError> {
        let (has_key, extra) = (!self.key.is_empty(), self.layout.extra_of(row));
        let is_deletion = has_key && edit.is_deletion;
        fills.clear();
        for (index, column) in self.columns.iter().enumerate() {
            let is_key = self.key.contains(&index);
            let cell =
                if self.extra == Some(index) { extra.as_deref().map(Cell::Json) } else { row.cell(index) };
            let fill = self.fill_of(column, cell, row, index);
            let cell = cell.filter(|cell| !cell.is_null() && fill == Fill::Given && (is_key || !is_deletion));
            let text = match (&line.content, cell) {
                (Content::Payload(data), _) if self.takes_bytes(row, index) => Ok(Some(Cow::from(hex(data)))),
                (_, None) if is_key => Err("it is part of the key, and the row has no value for it".into()),
                (_, Some(cell)) if column.is_array => {
                    column.kind.array(cell, 1).map(|text| Some(text.into()))
                }
                (_, cell) => cell.map(|cell| column.kind.scalar(cell)).transpose(),
            };
            fills.extend((!is_deletion).then_some(fill));
            if fill == Fill::Default && !has_key {
                continue;
            }
            let written = text.and_then(|text| each(index, text.as_deref()));
            written.map_err(|objection| FormatError(format!("the column {}: {objection}", column.name)))?;
        }
        Ok(())
    }

    fn takes_bytes(&self, row: &Row<'_>, index: usize) -> bool {
        self.binary_data == Some(index) && row.cell(self.columns.len()).is_some()
    }

    fn fill_of(&self, column: &TableColumn, cell: Option<Cell<'_>>, row: &Row<'_>, index: usize) -> Fill {
        match cell {
            Some(Cell::Json(json)) if !self.key.is_empty() && self.dialect.marks_as_unchanged(json) => {
                Fill::Kept
            }
            None if self.dialect.leaves_nulls_out() && !column.is_required && self.layout.takes_data => {
                Fill::Given
            }
            None if column.has_default && !self.takes_bytes(row, index) => Fill::Default,
            _ => Fill::Given,
        }
    }
}
