//! From checked rows to a Parquet file, a few columns at a time.

use std::io::Write;

use arrow_schema::{Schema, SchemaRef};
use bytes::Buf;
use parquet::{
    arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves},
    basic::Compression,
    errors::{ParquetError, Result},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::Type,
};

use super::{
    Parquet,
    arrays::{ArrayBuilder, take_sized},
    schema,
};
use crate::codec::encode::Text;

/// Values are handed over a few at a time, so that they stay in the processor's cache.
const BATCH_ROWS: usize = 128;
/// Each page gets new buffers. The allocator reuses small ones, but returns large ones to the system.
const PAGE_BYTES: usize = 128 << 10;
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column that has more distinct values than fit in here gains nothing from a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;
const BATCH_CELLS: usize = 64 << 10;

/// Each pass over the rows misses the processor's cache, but each open column has buffers.
const COLUMNS_IN_A_PASS: usize = 16;

/// The cells that are left of a row, and how many it had.
type Row<'a> = (&'a [u8], usize);

impl Parquet {
    /// Converts rows that this has laid out.
    pub(crate) fn convert<W: Write + Send>(
        &self,
        rows: &Text,
        compression: Compression,
        file: W,
    ) -> Result<W> {
        let (fields, arrow) = schema::of_columns(&self.columns)?;
        let (schema, arrow) = (
            Type::group_type_builder("schema").with_fields(fields).build()?,
            SchemaRef::new(Schema::new(arrow)),
        );
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let mut writer = SerializedFileWriter::new(file, schema.into(), properties.build().into())?;
        let (mut group, mut group_bytes, pieces) =
            (Vec::new(), 0, rows.pieces().collect::<Result<Vec<_>, _>>()?);
        for mut rest in pieces.iter().map(|piece| &piece[..]) {
            while !rest.is_empty() {
                let mut row = take_sized(&mut rest).ok_or_else(cut_short)?;
                let cells = row.try_get_u32_le().map_err(|_| cut_short())? as usize;
                group_bytes += row.len();
                group.push((row, cells));
                if group_bytes >= ROW_GROUP_BYTES || group.len() >= ROW_GROUP_ROWS {
                    write_row_group(&mut writer, &arrow, &mut group)?;
                    group_bytes = 0;
                }
            }
        }
        if !group.is_empty() {
            write_row_group(&mut writer, &arrow, &mut group)?;
        }
        writer.into_inner()
    }
}

/// Leaves `rows` empty.
fn write_row_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    schema: &SchemaRef,
    rows: &mut Vec<Row<'_>>,
) -> Result<()> {
    let factory = ArrowRowGroupWriterFactory::new(file, schema.clone());
    let mut waiting = factory.create_column_writers(file.flushed_row_groups().len())?.into_iter();
    let mut group = file.next_row_group()?;
    for fields in schema.fields().chunks(COLUMNS_IN_A_PASS) {
        let (mut writers, mut rest) = (Vec::<ArrowColumnWriter>::new(), &mut rows[..]);
        let mut arrays: Vec<_> = fields.iter().map(|field| ArrayBuilder::new(field.data_type())).collect();
        while !rest.is_empty() {
            let mut cells = 0;
            let fitting = rest.iter().take(BATCH_ROWS).take_while(|(_, more)| {
                cells += more;
                cells - more < BATCH_CELLS
            });
            let count = fitting.count();
            let (batch, mut first) = (rest.split_off_mut(..count).unwrap_or_default(), 0);
            for (field, array) in fields.iter().zip(&mut arrays) {
                batch.iter_mut().try_for_each(|(row, _)| array.take(row)).ok_or_else(cut_short)?;
                let leaves = compute_leaves(field, &array.finish()?)?;
                writers.extend(waiting.by_ref().take((first + leaves.len()).saturating_sub(writers.len())));
                writers
                    .iter_mut()
                    .skip(first)
                    .zip(&leaves)
                    .try_for_each(|(writer, leaf)| writer.write(leaf))?;
                first += leaves.len();
            }
        }
        writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(&mut group))?;
    }
    rows.clear();
    group.close().map(drop)
}

fn cut_short() -> ParquetError {
    ParquetError::EOF("a row is cut short".into())
}
