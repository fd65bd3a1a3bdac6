//! From JSON to a row's cells.

use indexmap::IndexMap;

use super::{NULL, PRESENT, schema::Physical};
use crate::codec::{
    FormatError,
    decode::raw::unquote,
    rows::{Cell, ColumnType, Extra, Field, Names, Objection, each_element, each_field},
};

/// In one row, nulls included. Each takes tens of bytes when the file is made.
const MOST_CELLS: usize = 500_000;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A type, ready to be filled.
#[derive(Debug)]
pub(super) struct Plan {
    kind: ColumnType,
    /// An array's or a map's one, or a struct's members.
    inner: Vec<Self>,
    names: Names,
    /// A null struct has a null in each of its members.
    cells_of_null: usize,
}

impl Plan {
    pub(super) fn of(kind: &ColumnType) -> Self {
        let members = if let ColumnType::Struct(members) = kind { &members[..] } else { &[] };
        let mut inner: Vec<_> = members.iter().map(|member| Self::of(&member.kind)).collect();
        let cells_of_null = 1 + inner.iter().map(|member| member.cells_of_null).sum::<usize>();
        if let ColumnType::Array(each) | ColumnType::Map(each) = kind {
            inner.push(Self::of(each));
        }
        Self {
            kind: kind.clone(),
            inner,
            names: Names::new(members.iter().map(|member| Some(member.name()))),
            cells_of_null,
        }
    }
}

/// A value that does not fit, with the way to it from its column.
pub(super) struct Unfit {
    path: String,
    complaint: String,
}

impl Unfit {
    fn new(plan: &Plan, objection: Objection) -> Box<Self> {
        let kind = plan.kind.to_string();
        let complaint = format!("is {}, and {objection}", kind.split('<').next().unwrap_or_default());
        Box::new(Self { path: String::new(), complaint })
    }

    fn within(mut self: Box<Self>, step: impl std::fmt::Display) -> Box<Self> {
        self.path.insert_str(0, &step.to_string());
        self
    }

    pub(super) fn in_column(&self, name: &str) -> FormatError {
        FormatError(format!("the column {name}{} {}", self.path, self.complaint))
    }
}

/// The fields inside a value that have no column: as JSON in the value's shape, and how many they are.
type Left = Option<(String, usize)>;

pub(super) struct Cells<'a> {
    out: &'a mut Vec<u8>,
    row: usize,
    count: usize,
}

impl<'a> Cells<'a> {
    pub(super) fn begin_row(out: &'a mut Vec<u8>) -> Self {
        let row = out.len();
        out.extend_from_slice(&[0; 2 * LENGTH_BYTES]);
        Self { out, row, count: 0 }
    }

    pub(super) fn end_row(mut self) -> Result<(), FormatError> {
        let length = self.out.len() - self.row - LENGTH_BYTES;
        i32::try_from(length).map_err(|_| FormatError("a row of Parquet cannot hold 2 GiB".into()))?;
        self.set_length(self.row, length);
        self.set_length(self.row + LENGTH_BYTES, self.count);
        Ok(())
    }

    fn set_length(&mut self, at: usize, length: usize) {
        self.out[at..at + LENGTH_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
    }

    fn push_sized(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.out.extend_from_slice(bytes);
    }

    /// A column of the row, or a member of a struct.
    #[inline(always)]
    pub(super) fn member(
        &mut self,
        plan: &Plan,
        field: Option<Field<'_>>,
        extra: &mut Extra,
    ) -> Result<(), Box<Unfit>> {
        let (quoted, cell) = field.unwrap_or(("", Cell::Json("null")));
        if let Some((json, count)) = self.value(plan, cell)? {
            extra.add_within(quoted, &json, count);
        }
        Ok(())
    }

    fn value(&mut self, plan: &Plan, cell: Cell<'_>) -> Result<Left, Box<Unfit>> {
        self.count += if cell.is_null() { plan.cells_of_null } else { 1 };
        if self.count > MOST_CELLS {
            return Err(Unfit::new(plan, format!("the row has more than {MOST_CELLS} values").into()));
        }
        self.out.push(if cell.is_null() { NULL } else { PRESENT });
        let nested = match &plan.kind {
            _ if cell.is_null() => return Ok(None),
            ColumnType::Array(_) => self.array(&plan.inner[0], &cell.json())?,
            ColumnType::Map(_) => self.map(&plan.inner[0], &cell.json())?,
            ColumnType::Struct(members) => self.members(plan, &cell.json(), |index| members[index].name())?,
            kind => {
                return self
                    .scalar(kind, cell)
                    .map(|()| None)
                    .map_err(|objection| Unfit::new(plan, objection));
            }
        };
        nested.ok_or_else(|| Unfit::new(plan, cell.wrong_kind()))
    }

    /// This and the next two give `None` for JSON of another kind.
    fn array(&mut self, each: &Plan, json: &str) -> Result<Option<Left>, Box<Unfit>> {
        let (start, mut length, mut failure) = (self.out.len(), 0, None);
        let (mut left, mut elements_left, mut count) = (String::new(), 0, 0);
        self.out.extend_from_slice(&[0; LENGTH_BYTES]);
        let is_array = each_element(json, |element| {
            match failure.is_none().then(|| self.value(each, Cell::Json(element))) {
                Some(Err(unfit)) => failure = Some(unfit.within(format_args!("[{length}]"))),
                Some(Ok(Some((json, fields)))) => {
                    left.extend([&"null,".repeat(length - elements_left), &json, ","]);
                    (elements_left, count) = (length + 1, count + fields);
                }
                _ => {}
            }
            length += 1;
        });
        self.set_length(start, length);
        failure.map_or(Ok(()), Err)?;
        Ok(is_array.map(|()| left.strip_suffix(',').map(|elements| (format!("[{elements}]"), count))))
    }

    fn map(&mut self, each: &Plan, json: &str) -> Result<Option<Left>, Box<Unfit>> {
        // Of two equal keys the later counts, as in jq.
        let (mut entries, mut extra) =
            (IndexMap::<_, _, foldhash::fast::RandomState>::default(), Extra::default());
        let is_object = each_field(json, |quoted, value| {
            if entries.len() <= MOST_CELLS / 2 {
                entries.insert(unquote(quoted).unwrap_or_default(), (quoted, Cell::Json(value)));
            }
        });
        self.out.extend_from_slice(&(entries.len() as u32).to_le_bytes());
        for (key, field) in entries {
            self.count += 2;
            self.push_sized(key.as_bytes());
            // A key is the record's data, and so stays out of the reason.
            self.member(each, Some(field), &mut extra).map_err(|unfit| unfit.within("[…]"))?;
        }
        Ok(is_object.map(|()| extra.json().map(|json| (json, extra.count))))
    }

    fn members<'n>(
        &mut self,
        plan: &Plan,
        json: &str,
        name: impl Fn(usize) -> &'n str,
    ) -> Result<Option<Left>, Box<Unfit>> {
        let (mut filling, mut extra) = (plan.names.nothing_filled(), Extra::default());
        let place = |quoted, value| {
            filling.place((quoted, Cell::Json(value))).into_iter().for_each(|left| extra.add(left))
        };
        let Some(()) = each_field(json, place) else { return Ok(None) };
        for (index, (member, field)) in plan.inner.iter().zip(filling.fields).enumerate() {
            self.member(member, field, &mut extra)
                .map_err(|unfit| unfit.within(format_args!(".{}", name(index))))?;
        }
        Ok(Some(extra.json().map(|json| (json, extra.count))))
    }

    fn scalar(&mut self, kind: &ColumnType, cell: Cell<'_>) -> Result<(), Objection> {
        match kind {
            ColumnType::Boolean => self.out.push(cell.boolean()?.into()),
            ColumnType::Integer => self.out.extend_from_slice(&cell.whole::<i32>()?.to_le_bytes()),
            ColumnType::Bigint => self.out.extend_from_slice(&cell.whole::<i64>()?.to_le_bytes()),
            ColumnType::Ubigint => self.out.extend_from_slice(&cell.whole::<u64>()?.to_le_bytes()),
            ColumnType::Float => {
                self.out.extend_from_slice(&cell.float::<f32>(f32::MANTISSA_DIGITS)?.to_le_bytes())
            }
            ColumnType::Double => {
                self.out.extend_from_slice(&cell.float::<f64>(f64::MANTISSA_DIGITS)?.to_le_bytes())
            }
            ColumnType::Decimal { precision, scale } => {
                let units = cell.decimal(*precision, *scale)?;
                match Physical::of(kind) {
                    Physical::Int32 => self.out.extend_from_slice(&(units as i32).to_le_bytes()),
                    Physical::Int64 => self.out.extend_from_slice(&(units as i64).to_le_bytes()),
                    _ => self.out.extend_from_slice(&units.to_be_bytes()),
                }
            }
            ColumnType::Date => self.out.extend_from_slice(&cell.date()?.to_le_bytes()),
            ColumnType::Timestamp
            | ColumnType::EpochSeconds
            | ColumnType::EpochMillis
            | ColumnType::EpochMicros => {
                let micros =
                    kind.epoch_digits().map_or_else(|| cell.timestamp(), |digits| cell.epoch(digits))?;
                self.out.extend_from_slice(&micros.to_le_bytes());
            }
            ColumnType::Binary => self.push_sized(&cell.base64()?),
            ColumnType::Json => self.push_sized(cell.json().as_bytes()),
            ColumnType::Text if !cell.is_nested() => self.push_sized(cell.text().as_bytes()),
            ColumnType::Text | ColumnType::Array(_) | ColumnType::Map(_) | ColumnType::Struct(_) => {
                return Err(cell.wrong_kind());
            }
        }
        Ok(())
    }
}
