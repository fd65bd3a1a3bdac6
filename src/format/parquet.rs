//! Parquet in two steps. Each row is checked as its record comes, and kept as a JSON array that is
//! known to fit. Whole objects of those are converted when they are closed.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow_json::{ReaderBuilder, StructMode, reader::Decoder};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use jaq_json::{Map, Num, Val};
use parquet::{
    arrow::{ArrowSchemaConverter, ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, LogicalType, Repetition, Type as PhysicalType},
    errors::ParquetError,
    file::properties::WriterProperties,
    schema::types::{SchemaDescriptor, Type},
};

use super::{
    Column, ColumnType, Format, FormatError, Group, Text,
    columns::ColumnIndex,
    jq::{
        RowLayout,
        parse::is_json,
        value::{Output, kind_of, text_of, whole_number},
    },
};

/// Rows are converted a few at a time, so that they stay in the processor's cache.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column that has more distinct values than fit in here gains nothing from a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;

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

    fn write_cell(
        &self,
        column: &Column,
        value: &Val,
        is_as_read: bool,
        out: &mut Output<'_>,
    ) -> Result<(), FormatError> {
        let misfit =
            |what: &str| FormatError(format!("the column {} is {}, and {what}", column.name, column.kind));
        let mut whole = |number: &Num, least: i128, most: i128| {
            let whole = whole_number(number).filter(|whole| (least..=most).contains(whole));
            let whole = whole.ok_or_else(|| misfit("the number has a fraction or is out of range"))?;
            out.bytes.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
            Ok(())
        };
        match (column.kind, value) {
            (_, Val::Null)
            | (ColumnType::Boolean, Val::Bool(_))
            | (ColumnType::Text, Val::TStr(_) | Val::BStr(_)) => out.json(value),
            (ColumnType::Integer, Val::Num(number)) => whole(number, i32::MIN.into(), i32::MAX.into()),
            (ColumnType::Bigint, Val::Num(number)) => whole(number, i64::MIN.into(), i64::MAX.into()),
            (ColumnType::Ubigint, Val::Num(number)) => whole(number, 0, u64::MAX.into()),
            (ColumnType::Double, Val::Num(number)) if fits_a_double(number) => out.number(number),
            (ColumnType::Double, Val::Num(_)) => Err(misfit("it cannot hold the number")),
            (ColumnType::Timestamp, Val::TStr(_)) => {
                let time = text_of(value)?.and_then(|text| text.parse::<jiff::Timestamp>().ok());
                let time =
                    time.ok_or_else(|| misfit("the string is no time with an offset, as RFC 3339 has it"))?;
                out.bytes.extend_from_slice(itoa::Buffer::new().format(time.as_microsecond()).as_bytes());
                Ok(())
            }
            (ColumnType::Json, Val::TStr(text)) if is_as_read && column.name == "data" && is_json(text) => {
                out.json(value)
            }
            (ColumnType::Json, _) => out.string(&out.json_apart(value)?),
            // A filter that only selects lines has parsed their data.
            (ColumnType::Text, _) if self.is_default && column.name == "data" => {
                out.string(&out.json_apart(value)?)
            }
            _ => Err(misfit(&format!("the value is {}", kind_of(value)))),
        }
    }

    /// Converts rows that this has laid out.
    pub(crate) fn convert<W: Write + Send>(
        &self,
        rows: &Text,
        compression: Compression,
        file: W,
    ) -> io::Result<W> {
        let schema = Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()));
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(self.file_schema(&schema)?)
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(file, schema.clone(), options)?;
        let decoder =
            ReaderBuilder::new(schema).with_struct_mode(StructMode::ListOnly).with_batch_size(BATCH_ROWS);
        let (mut decoder, mut decoded) = (decoder.build_decoder().map_err(io::Error::other)?, 0);
        for chunk in rows.chunks() {
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                let is_large = decoded >= BATCH_BYTES;
                let end =
                    is_large.then(|| memchr::memchr(b'\n', rest)).flatten().map_or(rest.len(), |at| at + 1);
                let taken = decoder.decode(&rest[..end]).map_err(io::Error::other)?;
                (rest, decoded) = (&rest[taken..], decoded + taken);
                if (taken < end || is_large) && !decoder.has_partial_record() {
                    write_batch(&mut decoder, &mut writer)?;
                    decoded = 0;
                }
            }
        }
        write_batch(&mut decoder, &mut writer)?;
        Ok(writer.into_inner()?)
    }

    /// Arrow has JSON only as text, and the file should say what it is.
    fn file_schema(&self, schema: &Schema) -> Result<SchemaDescriptor, ParquetError> {
        let converted = ArrowSchemaConverter::new().convert(schema)?;
        let fields =
            converted.root_schema().get_fields().iter().zip(&self.columns).map(
                |(field, column)| match column.kind {
                    ColumnType::Json => {
                        (Type::primitive_type_builder(&column.name, PhysicalType::BYTE_ARRAY))
                            .with_logical_type(Some(LogicalType::Json))
                            .with_repetition(Repetition::OPTIONAL)
                            .build()
                            .map(Arc::new)
                    }
                    _ => Ok(field.clone()),
                },
            );
        let root = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_, _>>()?);
        Ok(SchemaDescriptor::new(root.build()?.into()))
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
        for (index, (column, value)) in self.columns.iter().zip(cells).enumerate() {
            out.bytes.push(if index == 0 { b'[' } else { b',' });
            self.write_cell(column, value.unwrap_or(&Val::Null), is_as_read, out)?;
        }
        out.bytes.push(b']');
        Ok(None)
    }
}

fn fits_a_double(number: &Num) -> bool {
    match number {
        Num::Int(_) | Num::BigInt(_) => {
            whole_number(number).is_some_and(|whole| whole as f64 as i128 == whole)
        }
        Num::Float(double) => double.is_finite(),
        Num::Dec(text) => text.parse().is_ok_and(f64::is_finite),
    }
}

fn field(column: &Column) -> Field {
    let kind = match column.kind {
        ColumnType::Text | ColumnType::Json => DataType::Utf8,
        ColumnType::Integer => DataType::Int32,
        ColumnType::Bigint => DataType::Int64,
        ColumnType::Ubigint => DataType::UInt64,
        ColumnType::Double => DataType::Float64,
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
    };
    Field::new(&column.name, kind, true)
}

fn write_batch<W: Write + Send>(decoder: &mut Decoder, writer: &mut ArrowWriter<W>) -> io::Result<()> {
    if let Some(batch) = decoder.flush().map_err(io::Error::other)? {
        writer.write(&batch)?;
    }
    if writer.memory_size() >= ROW_GROUP_BYTES {
        writer.flush()?;
    }
    Ok(())
}
