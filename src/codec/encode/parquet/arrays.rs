//! From cells to Arrow's arrays, of which the `parquet` crate makes the levels of nesting.

use std::{mem::replace, sync::Arc};

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, StructArray,
};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder, OffsetBufferBuilder};
use arrow_schema::{ArrowError, DataType};
use bytes::Buf;

use super::{PRESENT, schema::WIDE_DECIMAL_BYTES};

const MOST_KEPT_BYTES: usize = 128 << 10;
const MOST_KEPT_OFFSETS: usize = 1024;

pub(super) struct ArrayBuilder<'a> {
    kind: &'a DataType,
    nulls: NullBufferBuilder,
    /// Of one value, if all have the same.
    width: usize,
    values: MutableBuffer,
    offsets: OffsetBufferBuilder<i32>,
    inner: Vec<Self>,
}

pub(super) fn take_sized<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = from.split_first_chunk()?;
    let bytes;
    (bytes, *from) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(bytes)
}

impl<'a> ArrayBuilder<'a> {
    pub(super) fn new(kind: &'a DataType) -> Self {
        let (width, inner) = match kind {
            DataType::List(item) => (0, vec![Self::new(item.data_type())]),
            DataType::Struct(members) => {
                (0, members.iter().map(|member| Self::new(member.data_type())).collect())
            }
            DataType::Boolean => (1, Vec::new()),
            DataType::FixedSizeBinary(width) => (*width as usize, Vec::new()),
            _ => (kind.primitive_width().unwrap_or(0), Vec::new()),
        };
        let (nulls, offsets) = (NullBufferBuilder::new(0), OffsetBufferBuilder::new(0));
        Self { kind, nulls, width, values: MutableBuffer::new(0), offsets, inner }
    }

    /// Takes the first cell off a row. `None` if the row is cut short.
    #[inline(always)]
    pub(super) fn take(&mut self, row: &mut &[u8]) -> Option<()> {
        if *row.split_off_first()? != PRESENT {
            self.push_null();
            return Some(());
        }
        self.nulls.append_non_null();
        match self.kind {
            DataType::Binary => {
                let bytes = take_sized(row)?;
                self.values.extend_from_slice(bytes);
                self.offsets.push_length(bytes.len());
            }
            DataType::List(_) | DataType::Struct(_) => self.take_nested(row)?,
            // A width that is known here needs no call to copy.
            _ if self.width == 8 => self.values.extend_from_slice(row.split_off(..8)?),
            _ => self.values.extend_from_slice(row.split_off(..self.width)?),
        }
        Some(())
    }

    fn take_nested(&mut self, row: &mut &[u8]) -> Option<()> {
        if let DataType::Struct(_) = self.kind {
            return self.inner.iter_mut().try_for_each(|member| member.take(row));
        }
        let length = row.try_get_u32_le().ok()? as usize;
        self.offsets.push_length(length);
        (0..length).try_for_each(|_| self.inner[0].take(row))
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match self.kind {
            DataType::Binary | DataType::List(_) => self.offsets.push_length(0),
            DataType::Struct(_) => self.inner.iter_mut().for_each(Self::push_null),
            _ => self.values.extend_zeros(self.width),
        }
    }

    /// Gives the cells so far.
    pub(super) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let mut inner = self.inner.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
        // A buffer that grows is copied each time, and the next batch will be much like this one.
        let room = MutableBuffer::new((self.values.len() + self.values.len() / 8).min(MOST_KEPT_BYTES));
        let values = Buffer::from(replace(&mut self.values, room));
        let offsets =
            replace(&mut self.offsets, OffsetBufferBuilder::new(self.nulls.len().min(MOST_KEPT_OFFSETS)));
        let (offsets, nulls) = (offsets.finish(), self.nulls.finish());
        Ok(match self.kind {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets, inner.remove(0), nulls)?)
            }
            DataType::Struct(members) => Arc::new(StructArray::try_new(members.clone(), inner, nulls)?),
            DataType::Boolean => Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(values.len(), |at| values[at] != 0),
                nulls,
            )),
            DataType::Int32 => Arc::new(Int32Array::try_new(values.into(), nulls)?),
            DataType::Int64 => Arc::new(Int64Array::try_new(values.into(), nulls)?),
            DataType::Float32 => Arc::new(Float32Array::try_new(values.into(), nulls)?),
            DataType::Float64 => Arc::new(Float64Array::try_new(values.into(), nulls)?),
            DataType::FixedSizeBinary(_) => {
                Arc::new(FixedSizeBinaryArray::try_new(WIDE_DECIMAL_BYTES, values, nulls)?)
            }
            _ => Arc::new(BinaryArray::try_new(offsets, values, nulls)?),
        })
    }
}
