//! From a column's cells to Parquet's leaves: the values, and the levels that say where each stands in its row.

use bytes::Bytes;
use parquet::{
    column::writer::{ColumnWriter, get_typed_column_writer_mut},
    data_type::{
        BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArray, FixedLenByteArrayType,
        FloatType, Int32Type, Int64Type,
    },
    errors::Result,
};

use super::{
    PRESENT,
    schema::{Physical, WIDE_DECIMAL_BYTES},
};
use crate::codec::rows::ColumnType;

/// How much room a leaf keeps from one batch to the next, in values. A struct may have many leaves.
const KEPT_ROOM: usize = 2048;

/// The cells that are left of a row. Its texts are not copied, but share the piece that holds them.
pub(super) struct Row<'a> {
    pub(super) piece: &'a Bytes,
    pub(super) rest: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    /// How many of the fields around the value are there, and how many of the lists have an element.
    definition: i16,
    /// In which of those lists, from the outside, it begins a new element. 0 begins a row.
    repetition: i16,
}

pub(super) enum Node {
    Leaf(Leaf),
    Struct(Vec<Self>),
    List(Box<List>),
}

/// An array, or with keys a map.
pub(super) struct List {
    repetition: i16,
    keys: Option<Leaf>,
    each: Node,
}

pub(super) struct Leaf {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Values,
}

enum Values {
    Boolean(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    WideDecimal(Vec<FixedLenByteArray>),
    Bytes(Vec<ByteArray>),
}

/// `Buf::try_get_*` would be a call for each value.
#[inline]
fn take_bytes<const N: usize>(from: &mut &[u8]) -> Option<[u8; N]> {
    from.split_off(..N)?.try_into().ok()
}

#[inline]
pub(super) fn take_length(from: &mut &[u8]) -> Option<usize> {
    take_bytes(from).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

#[inline]
pub(super) fn take_sized<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(from)?;
    from.split_off(..length)
}

impl Node {
    pub(super) fn new(kind: &ColumnType, lists_around: i16) -> Self {
        let list = |keys, each| {
            let repetition = lists_around + 1;
            Self::List(List { repetition, keys, each: Self::new(each, repetition) }.into())
        };
        match kind {
            ColumnType::Array(each) => list(None, each),
            ColumnType::Map(each) => list(Some(Leaf::new(Physical::Bytes)), each),
            ColumnType::Struct(members) => {
                Self::Struct(members.iter().map(|member| Self::new(&member.kind, lists_around)).collect())
            }
            _ => Self::Leaf(Leaf::new(Physical::of(kind))),
        }
    }

    /// In the order of the file's schema.
    pub(super) fn each_leaf<'a>(&'a mut self, visit: &mut impl FnMut(&'a mut Leaf)) {
        match self {
            Self::Leaf(leaf) => visit(leaf),
            Self::Struct(members) => members.iter_mut().for_each(|member| member.each_leaf(visit)),
            Self::List(list) => list.each_leaf(visit),
        }
    }

    /// Takes the first cell off a row. `None` if the row is cut short.
    #[inline(always)]
    pub(super) fn take(&mut self, row: &mut Row<'_>, mut levels: Levels) -> Option<()> {
        if *row.rest.split_off_first()? != PRESENT {
            self.push_nothing(levels);
            return Some(());
        }
        levels.definition += 1;
        match self {
            Self::Leaf(leaf) => leaf.take(row, levels),
            Self::Struct(members) => Self::take_members(members, row, levels),
            Self::List(list) => list.take(row, levels),
        }
    }

    /// Recursion needs a call, which leaves are spared.
    fn take_members(members: &mut [Self], row: &mut Row<'_>, levels: Levels) -> Option<()> {
        members.iter_mut().try_for_each(|member| member.take(row, levels))
    }

    fn push_nothing(&mut self, levels: Levels) {
        self.each_leaf(&mut |leaf| leaf.push_levels(levels));
    }
}

impl List {
    fn each_leaf<'a>(&'a mut self, visit: &mut impl FnMut(&'a mut Leaf)) {
        self.keys.iter_mut().for_each(&mut *visit);
        self.each.each_leaf(visit);
    }

    fn take(&mut self, row: &mut Row<'_>, levels: Levels) -> Option<()> {
        let length = take_length(&mut row.rest)?;
        let mut inside = Levels { definition: levels.definition + 1, ..levels };
        for _ in 0..length {
            self.keys.iter_mut().try_for_each(|keys| keys.take(row, inside))?;
            self.each.take(row, inside)?;
            inside.repetition = self.repetition;
        }
        if length == 0 {
            self.each_leaf(&mut |leaf| leaf.push_levels(levels));
        }
        Some(())
    }
}

impl Leaf {
    fn new(physical: Physical) -> Self {
        let values = match physical {
            Physical::Boolean => Values::Boolean(Vec::new()),
            Physical::Int32 => Values::Int32(Vec::new()),
            Physical::Int64 => Values::Int64(Vec::new()),
            Physical::Float => Values::Float(Vec::new()),
            Physical::Double => Values::Double(Vec::new()),
            Physical::WideDecimal => Values::WideDecimal(Vec::new()),
            Physical::Bytes => Values::Bytes(Vec::new()),
        };
        Self { definitions: Vec::new(), repetitions: Vec::new(), values }
    }

    fn push_levels(&mut self, levels: Levels) {
        self.definitions.push(levels.definition);
        self.repetitions.push(levels.repetition);
    }

    #[inline]
    fn take(&mut self, Row { piece, rest }: &mut Row<'_>, levels: Levels) -> Option<()> {
        self.push_levels(levels);
        let shared = |bytes| ByteArray::from(piece.slice_ref(bytes));
        match &mut self.values {
            Values::Boolean(values) => values.push(take_bytes(rest)? != [0]),
            Values::Int32(values) => values.push(i32::from_le_bytes(take_bytes(rest)?)),
            Values::Int64(values) => values.push(i64::from_le_bytes(take_bytes(rest)?)),
            Values::Float(values) => values.push(f32::from_le_bytes(take_bytes(rest)?)),
            Values::Double(values) => values.push(f64::from_le_bytes(take_bytes(rest)?)),
            Values::WideDecimal(values) => values.push(shared(rest.split_off(..WIDE_DECIMAL_BYTES)?).into()),
            Values::Bytes(values) => values.push(shared(take_sized(rest)?)),
        }
        Some(())
    }

    /// Hands over what it has so far, to the writer of a leaf of its type.
    pub(super) fn write_to(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        fn write<T: DataType>(
            values: &mut Vec<T::T>,
            [definitions, repetitions]: [&[i16]; 2],
            writer: &mut ColumnWriter<'_>,
        ) -> Result<()> {
            get_typed_column_writer_mut::<T>(writer).write_batch(
                values,
                Some(definitions),
                Some(repetitions),
            )?;
            empty(values);
            Ok(())
        }
        let levels = [&self.definitions[..], &self.repetitions];
        match &mut self.values {
            Values::Boolean(values) => write::<BoolType>(values, levels, writer),
            Values::Int32(values) => write::<Int32Type>(values, levels, writer),
            Values::Int64(values) => write::<Int64Type>(values, levels, writer),
            Values::Float(values) => write::<FloatType>(values, levels, writer),
            Values::Double(values) => write::<DoubleType>(values, levels, writer),
            Values::WideDecimal(values) => write::<FixedLenByteArrayType>(values, levels, writer),
            Values::Bytes(values) => write::<ByteArrayType>(values, levels, writer),
        }?;
        empty(&mut self.definitions);
        empty(&mut self.repetitions);
        Ok(())
    }
}

fn empty<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    buffer.shrink_to(KEPT_ROOM);
}
