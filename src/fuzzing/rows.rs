//! A record's JSON, through jq and on into a partition's folder, Parquet and COPY.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::{bytes_of, chunk, encode, record};
use crate::{
    codec::{
        Format, Partition,
        encode::{
            Ending, Lines,
            bulk::Actions,
            copy::{CellKind, CopyEncoder, CopyRows, TableColumn, binary::BinaryType},
            parquet::Parquet,
        },
        rows::{Column, Inference},
    },
    sink::postgres::table::name::TableName,
};

static DATA: LazyLock<Format> = LazyLock::new(|| Format::default().jq(".data").unwrap());

pub fn rows(data: &[u8]) {
    jq_changes_nothing(data);
    a_partition_is_one_folder(data);
    a_row_that_is_accepted_converts(data);
    a_copied_row_has_all_its_cells(data);
    a_binary_value_has_its_length(data);
    inferred_columns_take_their_sample(data);
    an_action_is_two_lines(data);
    if let Ok(columns) = Column::parse_all(&String::from_utf8_lossy(data)) {
        assert_eq!(reread(&columns), columns);
    }
    if let Ok(name) = String::from_utf8_lossy(data).parse::<TableName>() {
        assert_eq!(name.to_string().parse(), Ok(name));
    }
}

fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        // Only -0 comes back spelt another way.
        (Value::Number(one), Value::Number(other)) if one.as_f64() == Some(0.0) => {
            other.as_f64() == Some(0.0)
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys())
                && one.values().zip(other.values()).all(|(one, other)| is_same(one, other))
        }
        _ => one == other,
    }
}

fn jq_changes_nothing(data: &[u8]) {
    if let (Some(line), Ok(given)) = (encode(DATA.clone(), record(data)), serde_json::from_slice(data)) {
        assert!(is_same(&given, &serde_json::from_slice(&line).unwrap()));
    }
}

fn a_partition_is_one_folder(data: &[u8]) {
    static FORMAT: LazyLock<Format> = LazyLock::new(|| {
        let mut format = Format::default();
        format.filters.partitions.push(Partition::new("name", ".data.text").unwrap());
        format
    });
    let chunk = chunk(&FORMAT, Lines::encoder(&FORMAT, Ending::Newline), record(data));
    for (folder, _) in chunk.iter().flat_map(|chunk| chunk.runs(0..chunk.items.len())) {
        assert!(folder.place.starts_with("name=") && !folder.place.contains(['/', '\\', '\0']));
    }
}

fn a_row_that_is_accepted_converts(data: &[u8]) {
    static LAYOUT: LazyLock<Arc<Parquet>> = LazyLock::new(|| {
        let columns = "text:text,integer:int,bigint:decimal(20,2),ubigint:binary,double:double,timestamp:timestamp,json:json,\
                       date:date,epoch:epoch_ms,nested:array<struct<a:map<string,float>,b:boolean>>";
        Parquet::new(Column::parse_all(columns).unwrap(), &DATA).unwrap().into()
    });
    if let Some(chunk) = chunk(&DATA, LAYOUT.clone().rows(), record(data)) {
        LAYOUT
            .convert(&chunk.text(0..1), parquet::basic::Compression::UNCOMPRESSED, &mut Vec::new())
            .unwrap();
    }
}

fn reread(columns: &[Column]) -> Vec<Column> {
    Column::parse_all(&columns.iter().map(Column::to_string).collect::<Vec<_>>().join("\n")).unwrap()
}

fn inferred_columns_take_their_sample(data: &[u8]) {
    let mut inference = Inference::default();
    let rows: Vec<_> =
        str::from_utf8(data).unwrap_or_default().lines().filter(|row| inference.add(row)).collect();
    let Some(parquet) =
        rows.first().map(|_| Arc::new(Parquet::new(reread(&inference.columns()), &DATA).unwrap()))
    else {
        return;
    };
    for row in rows {
        let chunk = chunk(&DATA, parquet.clone().rows(), record(row.as_bytes())).unwrap();
        parquet
            .convert(&chunk.text(0..1), parquet::basic::Compression::UNCOMPRESSED, &mut Vec::new())
            .unwrap();
    }
}

fn an_action_is_two_lines(data: &[u8]) {
    let format = DATA.clone().key(["text"]);
    if let Some(chunk) = chunk(&format, Actions::new(&format, false), record(data)) {
        assert_eq!(bytes_of(&chunk).split(|byte| *byte == b'\n').count(), 3);
    }
}

fn a_binary_value_has_its_length(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for binary in <BinaryType as strum::VariantArray>::VARIANTS {
        let mut out = Vec::new();
        if binary.write(Some(&text), &mut out).is_some() {
            let (length, value) = out.split_first_chunk().unwrap();
            assert_eq!(u32::from_be_bytes(*length) as usize, value.len());
        }
    }
}

fn a_copied_row_has_all_its_cells(data: &[u8]) {
    const COLUMNS: [(&str, CellKind); 7] = [
        ("text", CellKind::Other),
        ("integer", CellKind::Integer),
        ("bigint", CellKind::Decimal { scale: Some(2) }),
        ("ubigint", CellKind::Bytes),
        ("double", CellKind::Float { bits: 53 }),
        ("timestamp", CellKind::Time { has_zone: false }),
        ("json", CellKind::Json),
    ];
    let column = |(name, kind): (&str, _)| TableColumn {
        name: name.into(),
        kind,
        is_array: name == "json",
        binary: None,
        has_default: false,
        is_required: false,
    };
    let table = Arc::new(CopyRows::new(COLUMNS.map(column).into(), &[], &DATA).unwrap());
    if let Some(chunk) =
        chunk(&DATA, CopyEncoder::new([(String::new(), table)].into(), Arc::default()), record(data))
    {
        let row = String::from_utf8(bytes_of(&chunk)).unwrap();
        let row = row.strip_suffix('\n').unwrap();
        assert!(row.split('\t').count() == COLUMNS.len() && !row.contains(['\n', '\r', '\0']));
    }
}
