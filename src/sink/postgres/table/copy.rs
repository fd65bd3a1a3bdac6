//! Sending rows with COPY.

use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;
use tokio_postgres::Transaction;

use super::catalog::{Table, binary_type};
use crate::{
    codec::encode::{
        Fill, Group, Text,
        copy::{TableColumn, binary},
    },
    postgres::{list, placeholders, quote},
    sink::{SinkError, postgres::failure::Outcome},
};

/// Neighbouring rows for a table without a key, which fill the same columns.
pub(super) struct Addition<'a> {
    pub(super) table: &'a Table,
    pub(super) group: &'a Group,
    pub(super) rows: Text,
}

impl Addition<'_> {
    fn columns(&self) -> impl Iterator<Item = &TableColumn> {
        let all = self.table.rows.columns.iter().zip(&self.group.fills);
        all.filter(|(_, fill)| **fill == Fill::Given).map(|(column, _)| column)
    }

    fn target(&self) -> String {
        format!("{} ({})", self.table.name, list(self.columns(), |column| quote(&column.name)))
    }

    /// The bytes of a `bigint` would pass for a `float8`, if the column had been altered. Preparing a
    /// statement tells the types, and takes the lock that keeps them until the transaction ends.
    pub(super) async fn hold_types(&self, transaction: &Transaction<'_>) -> Result<(), Outcome> {
        let values = placeholders(self.columns().count());
        let insert = format!("INSERT INTO {} OVERRIDING SYSTEM VALUE VALUES ({values})", self.target());
        let prepared = transaction.prepare(&insert).await.map_err(Outcome::of)?;
        if prepared.params().iter().map(binary_type).eq(self.columns().map(|column| column.binary)) {
            return Ok(());
        }
        self.table.rows.keep_to_text();
        Err(SinkError::lost(format!("PostgreSQL: a column of {} has a new type", self.table.name)).into())
    }

    pub(super) async fn run(&self, transaction: &Transaction<'_>) -> Result<(), Outcome> {
        if !self.group.is_binary {
            return copy_text(transaction, &self.target(), &self.rows).await;
        }
        let mut file = Text::from(Bytes::from_static(binary::HEADER));
        file.append(&self.rows);
        file.append(&Bytes::from_static(binary::TRAILER).into());
        copy(transaction, &format!("COPY {} FROM STDIN (FORMAT binary)", self.target()), &file).await
    }
}

pub(super) async fn copy_text(
    transaction: &Transaction<'_>,
    target: &str,
    rows: &Text,
) -> Result<(), Outcome> {
    copy(transaction, &format!("COPY {target} FROM STDIN"), rows).await
}

async fn copy(transaction: &Transaction<'_>, statement: &str, file: &Text) -> Result<(), Outcome> {
    let mut copy = pin!(transaction.copy_in(statement).await.map_err(Outcome::of)?);
    for block in file.blocks() {
        copy.feed(block.map_err(SinkError::lost)?).await.map_err(Outcome::of)?;
    }
    copy.finish().await.map(drop).map_err(Outcome::of)
}
