//! From a slice's rows to the statements of one transaction.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use tokio_postgres::Transaction;

use super::{copy::Addition, tables::Known, upsert::Upsert};
use crate::{
    codec::encode::Fill,
    delivery::chunked::Slice,
    sink::{
        SinkError,
        postgres::{failure::Outcome, offsets::Offset, transaction::Work},
    },
};

pub(super) struct Statements<'a> {
    /// One COPY for each run, and not for each set of columns, keeps the rows in order.
    additions: Vec<Addition<'a>>,
    /// By round, and then by table, so that all workers take their locks in one order.
    upserts: BTreeMap<(usize, &'a str), Upsert<'a>>,
    retention: Duration,
}

impl<'a> Statements<'a> {
    pub(super) fn of(items: &'a Slice<'_>, known: &'a Known, retention: Duration) -> Result<Self, SinkError> {
        let table_of =
            |source: &str| known.get(source).ok_or_else(|| SinkError::lost("a row's table is not known"));
        let mut statements = Self { additions: Vec::new(), upserts: BTreeMap::new(), retention };
        if known.values().any(|table| table.rows.key.is_empty()) {
            for (group, rows) in items.runs() {
                let table = table_of(&group.place)?;
                statements.additions.extend(table.rows.key.is_empty().then(|| Addition {
                    table,
                    group,
                    rows,
                }));
            }
        }
        if known.values().all(|table| table.rows.key.is_empty()) {
            return Ok(statements);
        }
        // Only a key's last row in a round is written. One that keeps a value which an earlier one gave needs a later round.
        let mut last_of_key = HashMap::<(&str, u32), (usize, &[Fill])>::new();
        for piece in items.pieces() {
            let (table, fills) = (table_of(&piece.group.place)?, &piece.group.fills[..]);
            let (round, earlier) = last_of_key.entry((&table.name, piece.key)).or_insert((0, fills));
            let keeps_more =
                |(index, fill): (usize, &Fill)| *fill == Fill::Kept && earlier.get(index) != Some(fill);
            *round += usize::from(fills.iter().enumerate().any(keeps_more));
            *earlier = fills;
            if !table.rows.key.is_empty() {
                statements
                    .upserts
                    .entry((*round, &table.name))
                    .or_insert_with(|| Upsert::new(table))
                    .add(&piece)?;
            }
        }
        statements.upserts.values_mut().for_each(Upsert::finish);
        Ok(statements)
    }

    pub(super) fn copies(&self) -> usize {
        self.additions.len() + self.upserts.len()
    }
}

impl Work for Statements<'_> {
    async fn run(&self, transaction: &Transaction<'_>, _: Option<&Offset>) -> Result<(), Outcome> {
        let mut checked = HashSet::new();
        for addition in &self.additions {
            if addition.group.is_binary && checked.insert(addition.group) {
                addition.hold_types(transaction).await?;
            }
            addition.run(transaction).await?;
        }
        for upsert in self.upserts.values() {
            upsert.run(transaction, self.retention).await?;
        }
        Ok(())
    }
}
