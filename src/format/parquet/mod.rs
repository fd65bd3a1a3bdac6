//! Parquet in two steps. Each row is checked as its record comes, and kept as cells that are known
//! to fit. Whole objects of those are converted when they are closed.
//!
//! A row is its length and then a cell for each column: `NULL`, or `PRESENT` and the value. Numbers
//! are little-endian, and text follows its length. arrow-json would parse each value a second time.

mod file;

use jaq_json::{Map, Num, Val};

use super::{
    Column, ColumnType, Format, FormatError, Group,
    columns::ColumnIndex,
    jq::{
        RowLayout,
        parse::is_json,
        value::{Output, kind_of, text_of, whole_number},
    },
};

const NULL: u8 = 0;
const PRESENT: u8 = 1;

#[derive(Debug)]
pub(crate) struct Parquet {
    pub(crate) columns: Vec<Column>,
    index: ColumnIndex,
    /// The columns are a line's members, and not the user's choice.
    is_default: bool,
}

impl Parquet {
    pub(crate) fn new(columns: Vec<Column>, format: &Format) -> Result<Self, FormatError> {
        let (is_default, members) = (columns.is_empty(), Column::of_lines(format.encoding));
        for (index, Column { name, .. }) in columns.iter().enumerate() {
            if columns[..index].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(name)) {
                return Err(FormatError(format!("there are two columns named {name}")));
            }
            if !format.shape.has_filter() && members.iter().all(|member| member.name != *name) {
                return Err(FormatError(format!(
                    "a line has no member {name}. To fill the columns from the record's JSON, add --jq .data"
                )));
            }
        }
        let columns = if is_default { members } else { columns };
        let index = ColumnIndex::new(columns.iter().map(|column| column.name.clone()).collect());
        Ok(Self { columns, index, is_default })
    }

    fn write_value(
        &self,
        column: &Column,
        value: &Val,
        is_as_read: bool,
        out: &mut Output<'_>,
    ) -> Result<(), FormatError> {
        let misfit =
            |what: &str| FormatError(format!("the column {} is {}, and {what}", column.name, column.kind));
        let not_whole = || misfit("the number has a fraction or is out of range");
        match (column.kind, value, text_of(value)?) {
            (ColumnType::Boolean, Val::Bool(truth), _) => out.bytes.push(u8::from(*truth)),
            (ColumnType::Integer, Val::Num(number), _) => {
                out.bytes.extend(whole::<i32>(number).ok_or_else(not_whole)?.to_le_bytes());
            }
            (ColumnType::Bigint, Val::Num(number), _) => {
                out.bytes.extend(whole::<i64>(number).ok_or_else(not_whole)?.to_le_bytes());
            }
            (ColumnType::Ubigint, Val::Num(number), _) => {
                out.bytes.extend(whole::<u64>(number).ok_or_else(not_whole)?.to_le_bytes());
            }
            (ColumnType::Double, Val::Num(number), _) => {
                let double = double(number).ok_or_else(|| misfit("it cannot hold the number"))?;
                out.bytes.extend(double.to_le_bytes());
            }
            (ColumnType::Timestamp, _, Some(text)) => {
                let time = (text.parse::<jiff::Timestamp>())
                    .map_err(|_| misfit("the string is no time with an offset, as RFC 3339 has it"))?;
                out.bytes.extend(time.as_microsecond().to_le_bytes());
            }
            (ColumnType::Text, _, Some(text)) => write_text(text, out)?,
            (ColumnType::Json, _, Some(text))
                if is_as_read && column.name == "data" && is_json(text.as_bytes()) =>
            {
                write_text(text, out)?;
            }
            (ColumnType::Json, ..) => with_length(out, |out| out.json(value))?,
            // A filter that only selects lines has parsed their data.
            (ColumnType::Text, ..) if self.is_default && column.name == "data" => {
                with_length(out, |out| out.json(value))?;
            }
            _ => return Err(misfit(&format!("the value is {}", kind_of(value)))),
        }
        Ok(())
    }
}

impl RowLayout for Parquet {
    fn write(
        &self,
        members: &Map,
        is_as_read: bool,
        out: &mut Output<'_>,
    ) -> Result<Option<Group>, FormatError> {
        let (cells, stray) = self.index.cells(members);
        match stray {
            Some(_) if self.is_default => {
                return Err(FormatError(
                    "it has members that a line does not. Name the columns with --column".into(),
                ));
            }
            Some(stray) => self.index.leave_out(stray)?,
            None => {}
        }
        with_length(out, |out| {
            for (column, value) in self.columns.iter().zip(cells) {
                match value {
                    None | Some(Val::Null) => out.bytes.push(NULL),
                    Some(value) => {
                        out.bytes.push(PRESENT);
                        self.write_value(column, value, is_as_read, out)?;
                    }
                }
            }
            Ok(())
        })?;
        Ok(None)
    }
}

fn whole<T: TryFrom<i128>>(number: &Num) -> Option<T> {
    whole_number(number)?.try_into().ok()
}

/// `None` for a whole number that would be rounded.
fn double(number: &Num) -> Option<f64> {
    let double = match number {
        Num::Int(_) | Num::BigInt(_) => {
            whole_number(number).filter(|whole| *whole as f64 as i128 == *whole)? as f64
        }
        Num::Float(double) => *double,
        Num::Dec(text) => text.parse().ok()?,
    };
    double.is_finite().then_some(double)
}

fn write_text(text: &str, out: &mut Output<'_>) -> Result<(), FormatError> {
    with_length(out, |out| {
        out.bytes.extend_from_slice(text.as_bytes());
        out.check_length()
    })
}

/// Puts the length of what `write` appends before it.
fn with_length(
    out: &mut Output<'_>,
    write: impl FnOnce(&mut Output<'_>) -> Result<(), FormatError>,
) -> Result<(), FormatError> {
    const LENGTH_BYTES: usize = size_of::<i32>();
    out.bytes.extend([0; LENGTH_BYTES]);
    let start = out.bytes.len();
    write(out)?;
    let length = i32::try_from(out.bytes.len() - start)
        .map_err(|_| FormatError("a row of Parquet cannot hold 2 GiB".into()))?;
    out.bytes[start - LENGTH_BYTES..start].copy_from_slice(&length.to_le_bytes());
    Ok(())
}
