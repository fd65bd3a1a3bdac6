//! From checked rows to a Parquet file, a column at a time.

use std::{hint::black_box, io::Write};

use bytes::Bytes;
use parquet::{
    basic::{Compression, Type},
    column::writer::{ColumnWriter, get_column_writer},
    errors::{ParquetError, Result},
    file::{
        properties::WriterProperties,
        writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite},
    },
    schema::types::SchemaDescriptor,
};

use super::{
    Parquet,
    leaves::{Levels, Node, Row, take_length, take_sized},
    schema,
};
use crate::codec::encode::Text;

/// Values are handed over a few at a time, so that they stay in the processor's cache.
const BATCH_ROWS: usize = 128;
const BATCH_CELLS: usize = 64 << 10;
const CACHE_LINE: usize = 64;
/// Each page gets new buffers. The allocator reuses small ones, but returns large ones to the system.
const PAGE_BYTES: usize = 128 << 10;
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column that has more distinct values than fit in here gains nothing from a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;
/// Less for numbers, or all of a row group's ids or times would fit.
const NUMBER_DICTIONARY_BYTES: usize = 32 << 10;

#[derive(Default)]
struct RowGroup<'a> {
    batches: Vec<Batch<'a>>,
    rows: usize,
    bytes: usize,
}

struct Batch<'a> {
    rows: Vec<Row<'a>>,
    cells: usize,
}

impl Parquet {
    /// Converts rows that this has laid out.
    pub(crate) fn convert(
        &self,
        rows: &Text,
        compression: Compression,
        file: &mut (dyn Write + Send),
    ) -> Result<()> {
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let schema = SchemaDescriptor::new(schema::of(&self.columns)?);
        let numbers = schema.columns().iter().filter(|leaf| leaf.physical_type() != Type::BYTE_ARRAY);
        let properties = numbers.fold(properties, |properties, leaf| {
            properties.set_column_dictionary_page_size_limit(leaf.path().clone(), NUMBER_DICTIONARY_BYTES)
        });
        let mut file = SerializedFileWriter::new(file, schema.root_schema_ptr(), properties.build().into())?;
        let (pieces, mut group) = (rows.pieces().collect::<Result<Vec<_>, _>>()?, RowGroup::default());
        for piece in &pieces {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                group.push(Row { piece, rest: take_sized(&mut rest).ok_or_else(cut_short)? })?;
                if group.bytes >= ROW_GROUP_BYTES || group.rows >= ROW_GROUP_ROWS {
                    self.write_row_group(std::mem::take(&mut group), &mut file)?;
                }
            }
        }
        if group.rows > 0 {
            self.write_row_group(group, &mut file)?;
        }
        file.close().map(drop)
    }

    fn write_row_group(
        &self,
        mut rows: RowGroup<'_>,
        file: &mut SerializedFileWriter<impl Write + Send>,
    ) -> Result<()> {
        let (properties, leaves) = (file.properties().clone(), file.schema_descr().columns().to_vec());
        let (mut group, mut leaves) = (file.next_row_group()?, leaves.into_iter());
        for column in &self.columns {
            // A column's first leaf goes straight into the file, and any others wait for it in memory.
            let (mut node, mut waiting) = (Node::new(&column.kind, 0), Vec::new());
            node.each_leaf(&mut |_| waiting.extend(leaves.next()));
            let mut buffers = Vec::from_iter(waiting.iter().skip(1).map(|_| TrackedWrite::new(Vec::new())));
            let others = waiting.into_iter().skip(1).zip(&mut buffers).map(|(leaf, buffer)| {
                get_column_writer(leaf, properties.clone(), Box::new(SerializedPageWriter::new(buffer)))
            });
            let mut others: Vec<_> = others.collect();
            let mut first = group.next_column()?.ok_or_else(cut_short)?;
            rows.write_column(&mut node, first.untyped(), &mut others)?;
            first.close()?;
            let closed = others.into_iter().map(ColumnWriter::close).collect::<Result<Vec<_>>>()?;
            for (buffer, closed) in buffers.into_iter().zip(closed) {
                group.append_column(&Bytes::from(buffer.into_inner()?), closed)?;
            }
        }
        group.close().map(drop)
    }
}

impl<'a> RowGroup<'a> {
    fn push(&mut self, mut row: Row<'a>) -> Result<()> {
        let cells = take_length(&mut row.rest).ok_or_else(cut_short)?;
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.rest.len());
        match self.batches.last_mut().filter(|it| it.rows.len() < BATCH_ROWS && it.cells < BATCH_CELLS) {
            Some(batch) => {
                batch.rows.push(row);
                batch.cells += cells;
            }
            None => self.batches.push(Batch { rows: vec![row], cells }),
        }
        Ok(())
    }

    /// Takes the first cell off each row.
    fn write_column(
        &mut self,
        node: &mut Node,
        first: &mut ColumnWriter<'_>,
        others: &mut [ColumnWriter<'_>],
    ) -> Result<()> {
        for batch in &mut self.batches {
            batch.give_first_cells(node).ok_or_else(cut_short)?;
            let mut leaves = Vec::with_capacity(1 + others.len());
            node.each_leaf(&mut |leaf| leaves.push(leaf));
            let (leaf, rest) = leaves.split_first_mut().ok_or_else(cut_short)?;
            leaf.write_to(first)?;
            rest.iter_mut().zip(&mut *others).try_for_each(|(leaf, writer)| leaf.write_to(writer))?;
        }
        Ok(())
    }
}

impl Batch<'_> {
    fn give_first_cells(&mut self, node: &mut Node) -> Option<()> {
        // The rows are far apart. Only in a loop as short as this do the processor's waits for them overlap.
        let starts = self.rows.iter().flat_map(|row| [row.rest.first(), row.rest.get(CACHE_LINE)]);
        black_box(starts.flatten().fold(0, |all, byte| all ^ byte));
        self.rows.iter_mut().try_for_each(|row| node.take(row, Levels::default()))
    }
}

fn cut_short() -> ParquetError {
    ParquetError::EOF("a row is cut short".into())
}
