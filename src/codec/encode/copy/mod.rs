//! Rows for PostgreSQL's COPY.

pub(crate) mod binary;
mod table;
mod value;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
pub(crate) use table::{CopyRows, TableColumn};
pub(crate) use value::CellKind;

use super::{Encode, Encoded, Group, Output, TextBuilder};
use crate::codec::{
    Edit, Format, FormatError, Line,
    rows::{Layout, Scratch},
};

/// A row's [`Group`] has the source's name for its table, and how it fills that table's columns.
#[derive(Default)]
pub(crate) struct CopyEncoder {
    /// By the source's name, which is empty where all rows go to one table.
    tables: BTreeMap<String, Arc<CopyRows>>,
    /// The table that the last refused row was meant for.
    doubted: Arc<Mutex<Option<String>>>,
    scratch: Scratch,
    group: Group,
}

impl CopyEncoder {
    pub(crate) fn new(
        tables: BTreeMap<String, Arc<CopyRows>>,
        doubted: Arc<Mutex<Option<String>>>,
    ) -> Box<Self> {
        Box::new(Self { tables, doubted, ..Self::default() })
    }
}

impl Encode for CopyEncoder {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        edit: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        let Self { tables, doubted, scratch, group } = self;
        let source = match line.change().and_then(|change| change.table) {
            _ if tables.contains_key("") => "",
            name => name
                .filter(|name| !name.is_empty())
                .ok_or_else(|| FormatError("its change names no table".into()))?,
        };
        let written = tables
            .get(source)
            .ok_or_else(|| FormatError(format!("there is no table for its source's {source:.80?}")))
            .and_then(|table| {
                let row = table.layout.row(line, output, scratch)?;
                let key = table.write(&table::Source { line, row: &row, edit }, group, &mut into.tail)?;
                Ok((key, row.extra.count))
            });
        let (key, extra_fields) = written.inspect_err(|_| *doubted.lock() = Some(source.into()))?;
        source.clone_into(&mut group.place);
        Ok(Encoded { group: Some(group), key, extra_fields })
    }

    fn adapt(&self, format: &mut Format) {
        Layout::adapt(format);
    }

    /// Rows with a key are sent one by one, and in another order.
    fn may_pack(&self) -> bool {
        self.tables.values().all(|table| table.key.is_empty())
    }
}
