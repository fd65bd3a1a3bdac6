//! What PostgreSQL's catalogue says of a table.

use std::{collections::BTreeSet, sync::Arc};

use tokio_postgres::{Client, Error, Row, types::Type};

use super::name::{LONGEST, TableName};
use crate::{
    codec::{
        Format, FormatError,
        decode::Dialect,
        encode::{
            Fill,
            copy::{CellKind, CopyRows, TableColumn, binary::BinaryType},
        },
        rows::{Column, ColumnType, loose},
    },
    postgres::{list, quote},
    sink::{SinkError, postgres::failure::explain},
};

pub(super) const FOR_UPSERTS: &str = "SELECT, INSERT, UPDATE, DELETE";

const LOOK: &str = "
    SELECT found IS NOT NULL, to_regclass($2) IS NOT NULL,
        coalesce(has_any_column_privilege(found, 'INSERT'), has_schema_privilege(coalesce($3, current_schema()), 'CREATE'), false),
        coalesce((SELECT relkind IN ('r', 'p', 'f') OR relhastriggers FROM pg_class WHERE oid = found), true),
        coalesce(row_security_active(found), false)
    FROM to_regclass($1) AS found";

/// Each column that can be written, with its type beneath any domains and arrays.
const COLUMNS: &str = "
    WITH RECURSIVE layer(number, depth, name, type, modifier, is_array, has_default, is_required, is_fixed) AS (
        SELECT attnum, 0, attname::text, atttypid, atttypmod, false, atthasdef OR attidentity <> '', attnotnull, attidentity = 'a'
        FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        UNION ALL
        SELECT number, depth + 1, name, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
            is_array OR typtype <> 'd', has_default OR typdefault IS NOT NULL, is_required, is_fixed
        FROM layer JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typcategory = 'A')
    SELECT DISTINCT ON (number) *, format_type(type, modifier) AS base_type, pg_get_serial_sequence($1, name) IS NOT NULL AS is_serial,
        depth = 0 AND (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = to_regclass($1)) AS may_be_binary
    FROM layer ORDER BY number, depth DESC";

/// Those that ON CONFLICT can use.
const UNIQUE_INDEXES: &str = "
    SELECT indisprimary, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey[0:indnkeyatts - 1]) ORDER BY attnum)
    FROM pg_index WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL";

const STANDING: &str = "
    SELECT format('%I.%I', nspname, relname), has_database_privilege(current_database(), 'TEMPORARY'),
        (SELECT bool_and(has_table_privilege(pg_class.oid, privilege)) FROM unnest(string_to_array($2, ', ')) AS privilege)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass($1)";

const MATCHING: &str = "
    SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname LIKE coalesce($1, current_schema()) AND relname LIKE $2 ORDER BY 1, 2 LIMIT 200";

#[derive(Debug)]
pub(super) struct Table {
    /// With its schema, and quoted where it must be.
    pub(super) name: String,
    pub(super) rows: Arc<CopyRows>,
    pub(super) stored: Vec<StoredColumn>,
    pub(super) has_versions: bool,
}

/// What an upsert must know of a column.
#[derive(Debug)]
pub(super) struct StoredColumn {
    /// Beneath any domains, whose constraints a deletion's row need not meet.
    pub(super) base_type: String,
    is_serial: bool,
    /// An identity, which no UPDATE may set.
    is_fixed: bool,
}

impl StoredColumn {
    pub(super) fn is_replaced_by(&self, fill: Fill) -> bool {
        !(self.is_fixed || (self.is_serial && fill == Fill::Default))
    }

    /// An expression whose text is the same for equal values, whatever the session's settings.
    pub(super) fn as_key(&self, name: &str) -> String {
        match self.base_type.rsplit('.').next().unwrap_or_default() {
            array if array.ends_with("[]") => name.into(),
            time if time.starts_with("timestamp") && time.ends_with("with time zone") => {
                format!("to_json({name} AT TIME ZONE 'UTC')")
            }
            time if time.starts_with("timestamp") || time == "date" => format!("to_json({name})"),
            number if number.starts_with("numeric") => format!("trim_scale({name})"),
            "citext" => format!("lower({name})"),
            "bytea" => format!("encode({name}, 'hex')"),
            _ => name.into(),
        }
    }
}

fn fatal(complaint: impl std::fmt::Display) -> SinkError {
    SinkError::fatal(format!("PostgreSQL: {complaint}"))
}

/// It is an error if the table could not be written, or could not be created.
pub(super) async fn exists(client: &Client, table: &TableName) -> Result<bool, SinkError> {
    let (name, folded) = (table.to_string(), table.folded().to_string());
    let names = [(&name as _, Type::TEXT), (&folded as _, Type::TEXT), (&table.schema as _, Type::TEXT)];
    let row = client.query_typed_one(LOOK, &names).await.map_err(explain)?;
    let [exists, has_namesake, is_allowed, takes_rows, has_row_security] =
        [0, 1, 2, 3, 4].map(|index| row.try_get(index).unwrap_or(false));
    Err(fatal(match (exists, is_allowed) {
        (false, _) if has_namesake => format!("there is no table {name}. Did you mean {folded}?"),
        (false, false) => format!("there is no table {name}, and the user may not create it"),
        (true, false) => format!("the user needs INSERT on {name}"),
        (true, true) if !takes_rows => format!("{name} is not a table"),
        (true, true) if has_row_security => {
            format!(
                "{name} has row-level security, which rules COPY out. Write as its owner, or as a user with BYPASSRLS"
            )
        }
        (_, true) => return Ok(exists),
    }))
}

/// The table of that name, or else of that name in lower case, as other databases write theirs in capitals.
pub(super) async fn find(client: &Client, name: Option<TableName>) -> Result<Option<TableName>, SinkError> {
    for name in name.into_iter().flat_map(|name| [name.clone(), name.folded()]) {
        let row = client
            .query_typed_one("SELECT to_regclass($1) IS NOT NULL", &[(&name.to_string(), Type::TEXT)])
            .await;
        if row.and_then(|row| row.try_get(0)).map_err(explain)? && exists(client, &name).await? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

pub(super) async fn matching(client: &Client, template: &TableName) -> Result<Vec<TableName>, SinkError> {
    let (schema, table) = template.patterns();
    let rows = client
        .query_typed(MATCHING, &[(&schema, Type::TEXT), (&table, Type::TEXT)])
        .await
        .map_err(explain)?;
    let name = |row: &Row| Some(TableName { schema: row.try_get(0).ok()?, table: row.try_get(1).ok()? });
    Ok(rows.iter().filter_map(name).filter(TableName::is_the_users).collect())
}

/// Finds, before a table is created, what would be found after.
pub(super) fn check_new(columns: &[Column], format: &Format) -> Result<(), FormatError> {
    if let Some(column) = columns.iter().find(|column| column.name().len() > LONGEST) {
        return Err(FormatError(format!("the name {} has more than {LONGEST} bytes", column.name())));
    }
    let column = |column: &Column| TableColumn {
        name: column.name().into(),
        kind: CellKind::Other,
        is_array: false,
        binary: None,
        has_default: false,
        is_required: true,
    };
    CopyRows::new(columns.iter().map(column).collect(), &[], format).map(drop)
}

pub(super) async fn describe(
    client: &Client,
    table: &TableName,
    declared: &[Column],
    format: &Format,
) -> Result<Table, SinkError> {
    let name = table.to_string();
    let read = async {
        let (only_name, with_privileges) =
            ([(&name as _, Type::TEXT)], [(&name as _, Type::TEXT), (&FOR_UPSERTS as _, Type::TEXT)]);
        let (columns, indexes, standing) = futures::try_join!(
            client.query_typed(COLUMNS, &only_name),
            client.query_typed(UNIQUE_INDEXES, &only_name),
            client.query_typed_one(STANDING, &with_privileges),
        )?;
        let columns: (Vec<_>, Vec<_>) = columns
            .iter()
            .map(|row| read_column(row, declared, format.dialect()))
            .collect::<Result<_, _>>()?;
        let indexes: Vec<(bool, Vec<String>)> =
            indexes.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_, Error>>()?;
        Ok((columns, indexes, standing.try_get(0)?, [standing.try_get::<_, bool>(1)?, standing.try_get(2)?]))
    };
    let ((columns, stored), indexes, full_name, [may_stage, may_upsert]) = read.await.map_err(explain)?;
    let primary_key = indexes.iter().find(|(is_primary, _)| *is_primary).map_or(&[][..], |(_, names)| names);
    let rows = CopyRows::new(columns, primary_key, format)
        .map_err(|error| SinkError::fatal(format!("the table {name}: {error}")))?;
    let key: BTreeSet<_> = rows.key.iter().map(|index| &rows.columns[*index].name).collect();
    match () {
        _ if key.is_empty() => {}
        _ if !indexes.iter().any(|(_, names)| BTreeSet::from_iter(names) == key) => {
            let key = list(key.iter(), |name| quote(name));
            return Err(fatal(format!(
                "--key needs a unique index on just its columns. Run: CREATE UNIQUE INDEX ON {name} ({key})"
            )));
        }
        _ if !may_upsert => return Err(fatal(format!("the user needs {FOR_UPSERTS} on {name}"))),
        _ if !may_stage => {
            return Err(fatal("the user needs TEMPORARY on the database, for the staging table of upserts"));
        }
        _ => {}
    }
    let mut rows = rows;
    // The versions know a key by its text, which the order in --key must not change.
    rows.key.sort_by_key(|index| rows.columns[*index].name.clone());
    rows.key.dedup();
    Ok(Table {
        name: full_name,
        has_versions: !rows.key.is_empty() && format.has_versions(),
        rows: rows.into(),
        stored,
    })
}

pub(super) fn binary_type(of: &Type) -> Option<BinaryType> {
    Some(match *of {
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON => BinaryType::Text,
        Type::JSONB => BinaryType::Jsonb,
        Type::BOOL => BinaryType::Boolean,
        Type::INT2 => BinaryType::Int2,
        Type::INT4 => BinaryType::Int4,
        Type::INT8 => BinaryType::Int8,
        Type::FLOAT4 => BinaryType::Float4,
        Type::FLOAT8 => BinaryType::Float8,
        Type::NUMERIC => BinaryType::Numeric,
        Type::UUID => BinaryType::Uuid,
        Type::DATE => BinaryType::Date,
        Type::TIMESTAMP => BinaryType::Timestamp,
        Type::TIMESTAMPTZ => BinaryType::Timestamptz,
        _ => return None,
    })
}

fn read_column(
    row: &Row,
    declared: &[Column],
    dialect: Dialect,
) -> Result<(TableColumn, StoredColumn), Error> {
    let (name, modifier, is_array): (String, i32, bool) =
        (row.try_get("name")?, row.try_get("modifier")?, row.try_get("is_array")?);
    let declared = declared.iter().find(|column| loose(column.name()) == loose(&name)).map(|column| {
        match column.kind() {
            ColumnType::Array(each) => each,
            kind => kind,
        }
    });
    let (base, may_be_binary) = (Type::from_oid(row.try_get("type")?), row.try_get("may_be_binary")?);
    let binary = base.as_ref().filter(|_| may_be_binary).and_then(binary_type);
    let kind = match (base.unwrap_or(Type::TEXT), declared.and_then(ColumnType::epoch_digits)) {
        (Type::JSON | Type::JSONB, _) if dialect.writes_json_in_strings() => CellKind::JsonInString,
        (Type::JSON | Type::JSONB, _) => CellKind::Json,
        (Type::BYTEA, _) if dialect.writes_bytes_in_base64() || declared == Some(&ColumnType::Binary) => {
            CellKind::Base64
        }
        (Type::BYTEA, _) => CellKind::Bytes,
        (Type::INT2 | Type::INT4 | Type::INT8, _) => CellKind::Integer,
        // The scale is the lowest 11 bits, signed, after an offset of 4.
        (Type::NUMERIC, _) => {
            CellKind::Decimal { scale: (modifier >= 4).then(|| (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400) }
        }
        (Type::FLOAT4, _) => CellKind::Float { bits: f32::MANTISSA_DIGITS },
        (Type::FLOAT8, _) => CellKind::Float { bits: f64::MANTISSA_DIGITS },
        (Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::DATE, Some(digits)) => CellKind::Epoch { digits },
        (Type::TIMESTAMP, _) => CellKind::Time { has_zone: false },
        (Type::TIMESTAMPTZ, _) => CellKind::Time { has_zone: true },
        (Type::DATE, _) => CellKind::Date,
        _ => CellKind::Other,
    };
    let base_type = row.try_get::<_, String>("base_type")? + if is_array { "[]" } else { "" };
    Ok((
        TableColumn {
            name,
            kind,
            is_array,
            binary,
            has_default: row.try_get("has_default")?,
            is_required: row.try_get("is_required")?,
        },
        StoredColumn { base_type, is_serial: row.try_get("is_serial")?, is_fixed: row.try_get("is_fixed")? },
    ))
}
