//! Writes that wait together share one statement, so that a slow server's delay is paid once and
//! not for each lease.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

use super::Pool;
use crate::{
    postgres::{list, placeholders},
    store::{
        StoreError, Write,
        sql::{COLUMNS, KEY_COLUMNS, Parameter},
    },
};

const KEY: &str = "app, stream, shard_id";

#[derive(Debug)]
pub(super) struct Batcher {
    /// Takes an array for each parameter, and returns the keys of the rows that it changed.
    statement: String,
    /// How many of the first [`COLUMNS`] the table lacks.
    missing: usize,
    pending: Mutex<Vec<PendingWrite>>,
}

#[derive(Debug)]
struct PendingWrite {
    parameters: Vec<Parameter>,
    reply: oneshot::Sender<Result<Write, StoreError>>,
}

type Key = Vec<Parameter>;

impl Batcher {
    pub(super) fn creations(missing: usize) -> Arc<Self> {
        let (columns, arrays) = (COLUMNS[missing..].join(", "), placeholders(COLUMNS.len() - missing));
        let statement = format!(
            "INSERT INTO kinesis_fanout_leases ({columns}) SELECT * FROM unnest({arrays})
             ON CONFLICT DO NOTHING RETURNING {KEY}"
        );
        Arc::new(Self { statement, missing, pending: Mutex::default() })
    }

    /// Rows are locked in the order of their keys, so two workers' statements cannot deadlock.
    pub(super) fn updates(missing: usize) -> Arc<Self> {
        let (columns, arrays) = (COLUMNS[missing..].join(", "), placeholders(COLUMNS.len() - missing + 1));
        let changed = &COLUMNS[missing..COLUMNS.len() - KEY_COLUMNS];
        let values = list(changed.iter(), |column| format!("{column} = wanted.{column}"));
        let statement = format!(
            "WITH wanted AS MATERIALIZED (
                SELECT given.* FROM unnest({arrays}) AS given({columns}, expected)
                JOIN kinesis_fanout_leases stored USING ({KEY}) ORDER BY {KEY} FOR UPDATE OF stored
            )
            UPDATE kinesis_fanout_leases lease SET {values} FROM wanted
            WHERE (lease.app, lease.stream, lease.shard_id, lease.counter) = (wanted.app, wanted.stream, wanted.shard_id, wanted.expected)
            RETURNING lease.app, lease.stream, lease.shard_id"
        );
        Arc::new(Self { statement, missing, pending: Mutex::default() })
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        pool: &Arc<Pool>,
        parameters: Vec<Parameter>,
    ) -> Result<Write, StoreError> {
        let (reply, outcome) = oneshot::channel();
        {
            let mut pending = self.pending.lock();
            if pending.is_empty() {
                tokio::spawn(self.clone().flush(pool.clone()));
            }
            pending.push(PendingWrite { parameters, reply });
        }
        outcome.await.map_err(StoreError::transient)?
    }

    async fn flush(self: Arc<Self>, pool: Arc<Pool>) {
        // Lets the other renewals of this tick join.
        tokio::task::yield_now().await;
        let mut writes = std::mem::take(&mut *self.pending.lock());
        while !writes.is_empty() {
            // A statement can change a row only once.
            let mut batch = BTreeMap::new();
            for write in std::mem::take(&mut writes) {
                match batch.entry(write.parameters[COLUMNS.len() - KEY_COLUMNS..COLUMNS.len()].to_vec()) {
                    Entry::Vacant(place) => _ = place.insert(write),
                    Entry::Occupied(_) => writes.push(write),
                }
            }
            self.execute(&pool, batch).await;
        }
    }

    async fn execute(&self, pool: &Arc<Pool>, mut batch: BTreeMap<Key, PendingWrite>) {
        let width = batch.values().next().map_or(0, |write| write.parameters.len());
        let arrays: Vec<_> = (self.missing..width)
            .map(|index| array(batch.values().map(|write| &write.parameters[index])))
            .collect();
        let query = async |client: &Client| {
            let typed: Vec<_> = arrays.iter().map(|(array, kind)| (&**array as _, kind.clone())).collect();
            let rows = client.query_typed(&self.statement, &typed).await?;
            let key =
                |row: &Row| (0..row.len()).map(|index| row.try_get(index).map(Parameter::Text)).collect();
            rows.iter().map(key).collect::<Result<BTreeSet<Key>, _>>()
        };
        let abandoned = join_all(batch.values_mut().map(|write| write.reply.closed()).collect::<Vec<_>>());
        let changed = tokio::select! {
            biased;
            _ = abandoned => return,
            changed = pool.with_client(query) => changed.map_err(StoreError::from),
        };
        for (key, write) in batch {
            let outcome = changed.as_ref().map(|keys| Write::applied_if(keys.contains(&key)));
            drop(write.reply.send(outcome.map_err(Clone::clone)));
        }
    }
}

fn array<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> (Box<dyn ToSql + Send + Sync>, Type) {
    let (mut texts, mut numbers) = (Vec::new(), Vec::new());
    for parameter in parameters {
        match parameter {
            Parameter::Text(text) => texts.push(text.clone()),
            Parameter::Number(number) => numbers.push(*number),
        }
    }
    match texts.is_empty() {
        true => (Box::new(numbers), Type::INT8_ARRAY),
        false => (Box::new(texts), Type::TEXT_ARRAY),
    }
}
