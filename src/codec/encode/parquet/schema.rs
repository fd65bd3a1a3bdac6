//! Columns as Parquet's types.

use std::sync::Arc;

use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as PhysicalType},
    errors::Result,
    schema::types::{Type, TypePtr},
};

use crate::codec::rows::{Column, ColumnType};

pub(super) const WIDE_DECIMAL_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Physical {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    WideDecimal,
    Bytes,
}

impl Physical {
    pub(super) fn of(kind: &ColumnType) -> Self {
        match kind {
            ColumnType::Boolean => Self::Boolean,
            ColumnType::Integer | ColumnType::Date | ColumnType::Decimal { precision: ..=9, .. } => {
                Self::Int32
            }
            ColumnType::Bigint
            | ColumnType::Ubigint
            | ColumnType::Timestamp
            | ColumnType::Decimal { precision: ..=18, .. } => Self::Int64,
            ColumnType::EpochSeconds | ColumnType::EpochMillis | ColumnType::EpochMicros => Self::Int64,
            ColumnType::Float => Self::Float,
            ColumnType::Double => Self::Double,
            ColumnType::Decimal { .. } => Self::WideDecimal,
            _ => Self::Bytes,
        }
    }

    fn in_file(self) -> PhysicalType {
        match self {
            Self::Boolean => PhysicalType::BOOLEAN,
            Self::Int32 => PhysicalType::INT32,
            Self::Int64 => PhysicalType::INT64,
            Self::Float => PhysicalType::FLOAT,
            Self::Double => PhysicalType::DOUBLE,
            Self::WideDecimal => PhysicalType::FIXED_LEN_BYTE_ARRAY,
            Self::Bytes => PhysicalType::BYTE_ARRAY,
        }
    }
}

pub(super) fn of(columns: &[Column]) -> Result<TypePtr> {
    Type::group_type_builder("schema").with_fields(fields(columns)?).build().map(Arc::new)
}

fn fields(columns: &[Column]) -> Result<Vec<TypePtr>> {
    columns.iter().map(|column| field(&column.name, &column.kind, Repetition::OPTIONAL)).collect()
}

fn group(
    name: &str,
    repetition: Repetition,
    logical: Option<LogicalType>,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    Type::group_type_builder(name)
        .with_repetition(repetition)
        .with_logical_type(logical)
        .with_fields(fields)
        .build()
        .map(Arc::new)
}

fn field(name: &str, kind: &ColumnType, repetition: Repetition) -> Result<TypePtr> {
    match kind {
        ColumnType::Array(each) => {
            let element = field("element", each, Repetition::OPTIONAL)?;
            let list = group("list", Repetition::REPEATED, None, vec![element])?;
            group(name, repetition, Some(LogicalType::List), vec![list])
        }
        ColumnType::Map(each) => {
            let key = field("key", &ColumnType::Text, Repetition::REQUIRED)?;
            let value = field("value", each, Repetition::OPTIONAL)?;
            let entries = group("key_value", Repetition::REPEATED, None, vec![key, value])?;
            group(name, repetition, Some(LogicalType::Map), vec![entries])
        }
        ColumnType::Struct(members) => group(name, repetition, None, fields(members)?),
        _ => leaf(name, kind, repetition),
    }
}

fn leaf(name: &str, kind: &ColumnType, repetition: Repetition) -> Result<TypePtr> {
    let physical = Physical::of(kind).in_file();
    let mut leaf = Type::primitive_type_builder(name, physical).with_repetition(repetition);
    let logical = match *kind {
        ColumnType::Text => Some(LogicalType::String),
        ColumnType::Json => Some(LogicalType::Json),
        ColumnType::Ubigint => Some(LogicalType::integer(64, false)),
        ColumnType::Date => Some(LogicalType::Date),
        ColumnType::Decimal { precision, scale } => {
            leaf = leaf.with_precision(precision.into()).with_scale(scale.into());
            Some(LogicalType::decimal(scale.into(), precision.into()))
        }
        _ if *kind == ColumnType::Timestamp || kind.epoch_digits().is_some() => {
            Some(LogicalType::timestamp(true, TimeUnit::MICROS))
        }
        _ => None,
    };
    if physical == PhysicalType::FIXED_LEN_BYTE_ARRAY {
        leaf = leaf.with_length(WIDE_DECIMAL_BYTES as i32);
    }
    leaf.with_logical_type(logical).build().map(Arc::new)
}
