//! Lines as rows of tables: added with COPY or, with a key, replacing and deleting.

mod catalog;
mod copy;
pub(crate) mod name;
mod statements;
mod tables;
mod upsert;
mod versions;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use statements::Statements;
use tables::{Known, Tables};
use tokio_postgres::Client;

use super::{Postgres, TRANSACTION_BYTES, Target, failure::Outcome, transaction::Transactions, with_client};
use crate::{
    codec::{Format, Pipeline, encode::copy::CopyEncoder, rows::Column},
    delivery::{
        BoxWriter,
        chunked::{Cuts, Destination, SendError, Shape, Slice},
    },
    error::{Error, ErrorKind},
    sink::SinkError,
};

/// In one transaction. Each takes round trips, which no statement's time limit counts.
const MOST_COPIES: usize = 256;

impl Postgres {
    /// Writes a row for each line into `table`, which is `NAME` or `SCHEMA.NAME`. Each field fills the
    /// column of its name. With a [key](Format::key), or a decoder of changes, rows replace and delete others.
    /// `{table}` in the name then stands for the table that the change is from.
    ///
    /// A missing table is created with a line's fields as columns, unless the format decodes or transforms.
    ///
    /// ```
    /// use kinesis_fanout::{format::{Decoder, Format}, sink::Postgres};
    ///
    /// let changes = Format::default().decode(Decoder::debezium());
    /// let mirror = Postgres::table("postgres://me@localhost/shop", "app.{table}", changes)?;
    /// # Ok::<(), kinesis_fanout::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the URL or the name is not valid.
    pub fn table(url: &str, table: &str, format: Format) -> Result<Self, Error> {
        Self::table_with_columns(url, table, [], format)
    }

    /// The same, with the columns to create a missing table with. In one that exists, they say which
    /// columns take their time as a number, or their bytes as base64.
    ///
    /// # Errors
    ///
    /// If the URL, the name or a column is not valid.
    pub fn table_with_columns(
        url: &str,
        table: &str,
        columns: impl IntoIterator<Item = Column>,
        format: Format,
    ) -> Result<Self, Error> {
        let tables = Tables::new(table, columns.into_iter().collect(), format);
        Self::new(url, Box::new(Arc::new(tables.map_err(|why| Error::new(ErrorKind::Config, why))?)))
    }
}

impl Target for Arc<Tables> {
    fn writer(&self, transactions: Transactions) -> BoxFuture<'_, Result<BoxWriter, SinkError>> {
        Box::pin(async move {
            let pool = &transactions.pool;
            let known = with_client(pool, async |client| self.prepare(client, pool).await).await?;
            let (link, rows) = (
                transactions.link.clone(),
                Rows { tables: self.clone(), known, doubted: Arc::default(), transactions },
            );
            self.chunker.writer(link, rows.encoder(), rows).map(BoxWriter::new)
        })
    }

    fn check<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, Result<(), SinkError>> {
        Tables::check(self, client).boxed()
    }

    fn privileges(&self) -> Vec<String> {
        Tables::privileges(self)
    }
}

struct Rows {
    tables: Arc<Tables>,
    /// As this shard's chunks were made for them.
    known: Known,
    doubted: Arc<Mutex<Option<String>>>,
    transactions: Transactions,
}

impl Rows {
    fn encoder(&self) -> Box<CopyEncoder> {
        let layouts = self.known.iter().map(|(source, table)| (source.clone(), table.rows.clone()));
        CopyEncoder::new(layouts.collect(), self.doubted.clone())
    }
}

#[async_trait]
impl Destination for Rows {
    fn shape(&self) -> Shape {
        let has_key = self.known.values().any(|table| !table.rows.key.is_empty());
        Shape { copies: 1 + usize::from(has_key), ..Shape::new(TRANSACTION_BYTES, Cuts::BetweenRecords) }
    }

    fn has_keys(&self) -> bool {
        true
    }

    async fn send(&mut self, items: Slice<'_>) -> Result<(), SendError> {
        let statements =
            Statements::of(&items, &self.known, self.transactions.link.shard().traits.retention)?;
        if items.has_several_records() && statements.copies() > MOST_COPIES {
            return Err(SendError::TooLarge(format!("it takes more than {MOST_COPIES} statements")));
        }
        self.transactions.commit(items.last_position(), &statements).await.map_err(|outcome| match outcome {
            Outcome::Refused(complaint) => SinkError::unfit(complaint).into(),
            Outcome::TooSlow(complaint) => SendError::TooSlow(complaint),
            Outcome::Other(error) => error.into(),
        })
    }

    async fn look_again(&mut self) -> Result<Option<Pipeline>, SinkError> {
        let Some(source) = self.doubted.lock().clone() else { return Ok(None) };
        let found =
            with_client(&self.transactions.pool, async |client| self.tables.read(client, &source).await)
                .await?;
        *self.doubted.lock() = None;
        let Some(table) = found
            .filter(|table| self.known.get(&source).is_none_or(|old| old.rows.columns != table.rows.columns))
        else {
            return Ok(None);
        };
        self.known.insert(source, table);
        Ok(Some(Pipeline::new(
            &self.tables.chunker.format,
            self.transactions.link.shard().key(),
            self.encoder(),
        )))
    }
}
