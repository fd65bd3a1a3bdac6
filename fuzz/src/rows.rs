//! A record's JSON, through jq and on into a partition's folder, Parquet and COPY.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use strum::VariantNames;

use crate::{
    encode,
    format::{
        Column, ColumnType, Format, Piece,
        copy::{CellKind, CopyRows, TableColumn},
        jq::{
            Partition,
            parse::{is_json, parse},
        },
        parquet::Parquet,
    },
    model::ShardKey,
    record,
    table_name::TableName,
};

static DATA: LazyLock<Format> = LazyLock::new(|| Format::default().jq(".data").unwrap());

pub fn check(data: &[u8]) {
    the_parser_agrees_with_serde_and_jaq(data);
    jq_changes_nothing(data);
    a_partition_is_one_folder(data);
    a_row_that_is_accepted_converts(data);
    a_copied_row_has_all_its_cells(data);
    if let Ok(name) = String::from_utf8_lossy(data).parse::<TableName>() {
        assert_eq!(name.to_string().parse(), Ok(name));
    }
}

fn piece(format: &Format, data: &[u8]) -> Option<Piece> {
    format.encoder(&ShardKey::new("stream", "shard")).encode(&[record(data)], usize::MAX).ok()
}

fn the_parser_agrees_with_serde_and_jaq(data: &[u8]) {
    if let Ok(parsed) = parse(&data.to_vec().into()) {
        let expected = is_json(data).then(|| jaq_json::read::parse_single(data).ok()).flatten();
        assert_eq!(format!("{parsed:?}"), format!("{expected:?}"));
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
        format.shape.partitions.push(Partition::new("name", ".data.text").unwrap());
        format
    });
    for (folder, _) in piece(&FORMAT, data).iter().flat_map(|piece| &piece.groups) {
        assert!(folder.0.starts_with("name=") && !folder.0.contains(['/', '\\', '\0']));
    }
}

fn a_row_that_is_accepted_converts(data: &[u8]) {
    static LAYOUT: LazyLock<Arc<Parquet>> = LazyLock::new(|| {
        let columns = ColumnType::VARIANTS.iter().map(|name| Column::new(*name, name.parse().unwrap()));
        Parquet::new(columns.collect(), &DATA).unwrap().into()
    });
    let mut format = DATA.clone();
    format.shape.rows = Some(LAYOUT.clone());
    if let Some(piece) = piece(&format, data) {
        LAYOUT.convert(&piece.text, parquet::basic::Compression::UNCOMPRESSED, Vec::new()).unwrap();
    }
}

fn a_copied_row_has_all_its_cells(data: &[u8]) {
    const COLUMNS: [(&str, CellKind); 7] = [
        ("text", CellKind::Other),
        ("integer", CellKind::Integer),
        ("bigint", CellKind::Decimal { scale: 2 }),
        ("ubigint", CellKind::Bytes),
        ("double", CellKind::Float { bits: 53 }),
        ("timestamp", CellKind::LocalTime),
        ("json", CellKind::Json),
    ];
    let column = |(name, kind): (&str, _)| TableColumn {
        name: name.into(),
        kind,
        is_array: name == "json",
        has_default: false,
        is_required: false,
    };
    let mut format = DATA.clone();
    format.shape.rows = Some(Arc::new(CopyRows::new(COLUMNS.map(column).into(), &DATA).unwrap()));
    for (_, text) in piece(&format, data).iter().flat_map(|piece| &piece.groups) {
        let row = String::from_utf8(text.to_vec()).unwrap();
        let row = row.strip_suffix('\n').unwrap();
        assert!(row.split('\t').count() == COLUMNS.len() && !row.contains(['\n', '\r', '\0']));
    }
}
