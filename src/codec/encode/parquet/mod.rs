//! Parquet in two steps. Each row is checked as its record comes, and kept as cells that are known
//! to fit. Whole objects of those are converted when they are closed.
//!
//! A row is its length, its number of cells, and a cell for each column: `NULL`, or `PRESENT` and the value.
//! Numbers are little-endian, text follows its length, and the cells of a list follow their count. In a map,
//! each has its key before it. Arrow would copy each value once more, and is slow to build.

mod cells;
mod file;
mod leaves;
mod schema;

use std::sync::Arc;

use cells::{Cells, Plan};

use super::{Encode, Encoded, Output, TextBuilder};
use crate::codec::{
    Edit, Format, FormatError, Line,
    rows::{Cell, Column, ColumnType, EXTRA, Layout, Scratch},
};

const NULL: u8 = 0;
const PRESENT: u8 = 1;

#[derive(Debug)]
pub(crate) struct Parquet {
    pub(crate) columns: Vec<Column>,
    plans: Vec<Plan>,
    layout: Layout,
    /// The columns are a line's members. Otherwise they are the user's, and the last is `_extra`.
    is_default: bool,
}

struct Rows(Arc<Parquet>, Scratch);

impl Parquet {
    pub(crate) fn new(mut columns: Vec<Column>, format: &Format) -> Result<Self, FormatError> {
        let is_default = columns.is_empty();
        if columns.extract_if(.., |column| column.name == EXTRA).any(|extra| extra.kind != ColumnType::Json) {
            return Err(FormatError(format!(
                "{EXTRA} takes the fields that have no column, and must be json"
            )));
        }
        columns.extend(if is_default {
            Column::of_lines(format)
        } else {
            vec![Column::new(EXTRA, ColumnType::Json)]
        });
        Column::check_all(&columns)?;
        let layout = Layout::new(&Vec::from_iter(columns.iter().map(Column::name)), format);
        if let Some(Column { name, .. }) =
            columns.iter().find(|column| layout.never_fills(&column.name, format))
        {
            return Err(FormatError(format!(
                "a line has no field {name}. To fill the columns from the record's JSON, add --decode json or --jq .data"
            )));
        }
        Ok(Self {
            plans: columns.iter().map(|column| Plan::of(&column.kind)).collect(),
            columns,
            layout,
            is_default,
        })
    }

    pub(crate) fn rows(self: Arc<Self>) -> Box<dyn Encode> {
        Box::new(Rows(self, Scratch::default()))
    }
}

impl Encode for Rows {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        _: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        let Self(parquet, scratch) = self;
        let Parquet { columns, plans, layout, is_default } = &**parquet;
        let mut row = layout.row(line, output, scratch)?;
        if let Some(names) = row.homeless().filter(|_| *is_default) {
            return Err(FormatError(format!("a line has no field {names}. Name the columns with --column")));
        }
        let mut cells = Cells::begin_row(&mut into.tail);
        for (index, (column, plan)) in columns.iter().zip(plans).enumerate() {
            let (text, mut field) = (std::cell::OnceCell::new(), row.fields[index]);
            if column.name == EXTRA {
                field = layout.extra_of(&row).map(|json| ("", Cell::Json(text.get_or_init(|| json))));
            }
            // A filter that only selects lines has parsed their data.
            if let (Some((_, cell @ Cell::Json(_))), true, ColumnType::Text) =
                (&mut field, *is_default, &column.kind)
                && let Cell::Json(json) = *cell
                && cell.is_nested()
            {
                *cell = Cell::Payload(json);
            }
            cells.member(plan, field, &mut row.extra).map_err(|unfit| unfit.in_column(&column.name))?;
        }
        cells.end_row()?;
        Ok(Encoded { extra_fields: row.extra.count, ..Encoded::default() })
    }

    fn adapt(&self, format: &mut Format) {
        Layout::adapt(format);
    }

    fn may_pack(&self) -> bool {
        false
    }
}
