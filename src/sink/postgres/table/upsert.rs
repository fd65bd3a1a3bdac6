//! Rows with keys go into a staging table. One statement picks each key's winner, and one for each way of
//! filling the columns writes those.

use std::{collections::BTreeMap, io::Write, time::Duration};

use bytes::Bytes;
use tokio_postgres::{Transaction, types::Type};

use super::{catalog::Table, copy::copy_text, versions};
use crate::{
    codec::encode::{Fill, Text},
    delivery::chunked::Piece,
    postgres::{list, quote},
    sink::{SinkError, postgres::failure::Outcome},
};

const LINE: &str = "kinesis_fanout_line";
const VERSION: &str = "kinesis_fanout_version";

pub(super) struct Upsert<'a> {
    table: &'a Table,
    /// By line.
    fills: Vec<&'a [Fill]>,
    unfinished: Vec<u8>,
    rows: Text,
}

impl<'a> Upsert<'a> {
    pub(super) fn new(table: &'a Table) -> Self {
        Self { table, fills: Vec::new(), unfinished: Vec::new(), rows: Text::default() }
    }

    pub(super) fn add(&mut self, piece: &Piece<'a>) -> Result<(), SinkError> {
        let written = write!(self.unfinished, "{}\t", self.fills.len());
        self.fills.push(&piece.group.fills);
        written.and_then(|()| piece.text.write_to(&mut self.unfinished)).map_err(SinkError::lost)
    }

    pub(super) fn finish(&mut self) {
        self.rows = Bytes::from(std::mem::take(&mut self.unfinished).into_boxed_slice()).into();
    }

    pub(super) async fn run(
        &self,
        transaction: &Transaction<'_>,
        retention: Duration,
    ) -> Result<(), Outcome> {
        let columns = list(0..self.table.stored.len(), |index| {
            format!("{} {}", self.name(index), self.table.stored[index].base_type)
        });
        // It stays with its session, since a table for each transaction would bloat the catalogue.
        let staged = format!("pg_temp.kinesis_fanout_staged_{:08x}", crc32fast::hash(columns.as_bytes()));
        let prepare = format!(
            "CREATE TEMP TABLE IF NOT EXISTS {staged} ({LINE} int, {VERSION} numeric, {columns}) ON COMMIT DELETE ROWS; DELETE FROM {staged}"
        );
        transaction.batch_execute(&prepare).await.map_err(Outcome::of)?;
        copy_text(transaction, &staged, &self.rows).await?;

        let (key, key_text) = (
            self.key(""),
            list(self.table.rows.key.iter().copied(), |index| {
                self.table.stored[index].as_key(&self.name(index))
            }),
        );
        let latest = format!(
            "SELECT DISTINCT ON ({key}) {LINE}, {VERSION}, ROW({key_text})::text FROM {staged} ORDER BY {key}, {VERSION} DESC, {LINE} DESC"
        );
        let mut winners = BTreeMap::<&[Fill], Vec<i32>>::new();
        for line in
            versions::winners(transaction, self.table, &latest, retention).await.map_err(Outcome::of)?
        {
            if let Some(fills) = self.fills.get(line as usize) {
                winners.entry(fills).or_default().push(line);
            }
        }
        // Each has a snapshot from after the versions were locked, and so sees what the last holder wrote.
        for (fills, lines) in winners {
            transaction
                .query_typed(&self.statement(&staged, fills), &[(&lines, Type::INT4_ARRAY)])
                .await
                .map_err(Outcome::of)?;
        }
        Ok(())
    }

    fn name(&self, column: usize) -> String {
        quote(&self.table.rows.columns[column].name)
    }

    fn key(&self, prefix: &str) -> String {
        list(self.table.rows.key.iter().copied(), |index| format!("{prefix}{}", self.name(index)))
    }

    fn statement(&self, staged: &str, fills: &[Fill]) -> String {
        let (Table { name: table, rows, stored, .. }, key) = (self.table, self.key(""));
        let (staged_key, chosen) = (self.key("staged."), format!("staged.{LINE} = ANY($1)"));
        let is_same_key = format!("({}) = ({staged_key})", self.key("stored."));
        if fills.is_empty() {
            return format!(
                "DELETE FROM {table} AS stored USING {staged} AS staged WHERE {chosen} AND {is_same_key}"
            );
        }
        let filled = || (0..fills.len()).filter(|index| fills[*index] != Fill::Default);
        let source = |index: usize| {
            format!("{}.{}", if fills[index] == Fill::Kept { "stored" } else { "staged" }, self.name(index))
        };
        let join = if fills.contains(&Fill::Kept) {
            format!("LEFT JOIN {table} AS stored ON {is_same_key}")
        } else {
            String::new()
        };
        let is_replaced =
            |index: &usize| !rows.key.contains(index) && stored[*index].is_replaced_by(fills[*index]);
        let action = match list((0..fills.len()).filter(is_replaced), |index| {
            format!("{0} = excluded.{0}", self.name(index))
        }) {
            none if none.is_empty() => "NOTHING".into(),
            assignments => format!("UPDATE SET {assignments}"),
        };
        format!(
            "INSERT INTO {table} AS target ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {staged} AS staged {join} WHERE {chosen}
             ORDER BY {staged_key} ON CONFLICT ({key}) DO {action}",
            list(filled(), |index| self.name(index)),
            list(filled(), source),
        )
    }
}
