//! One shard's transactions.

use std::{fmt, sync::Arc};

use tokio_postgres::{Transaction, error::SqlState};

#[cfg(feature = "postgres-table")]
use super::table::Copier;
use super::{
    Callback, connect,
    failure::{explain, explain_callback},
    in_time,
    offsets::Offset,
};
use crate::{
    model::{Position, Record},
    postgres::{Connection, Pool},
    sink::{Link, Records, SinkError, Writer},
};

/// A shard that waits for a lock should give its connection up. And the checkpoint follows the commit,
/// so that must be durable.
const SETTINGS: &str = "
    SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

pub struct PostgresWriter {
    pub(super) pool: Arc<Pool>,
    pub(super) link: Link,
    pub(super) offset: Option<Offset>,
    pub(super) work: Work,
}

pub(super) enum Work {
    Callback(Arc<Callback>),
    #[cfg(feature = "postgres-table")]
    Copy(Box<Copier>),
}

/// Commits what `fill` writes, together with the position `through`.
pub(super) async fn transact(
    mut connection: Connection,
    offset: Option<&Offset>,
    through: &Position,
    fill: impl AsyncFnOnce(&Transaction<'_>) -> Result<(), SinkError>,
) -> Result<(), SinkError> {
    let transaction = async {
        let transaction = connection.client().transaction().await.map_err(explain)?;
        transaction.batch_execute(SETTINGS).await.map_err(explain)?;
        if let Some(offset) = offset {
            offset.advance(&transaction, through).await?;
        }
        match fill(&transaction).await {
            Ok(()) => transaction.commit().await.map_err(explain),
            // It was not the records' fault if the connection is broken.
            Err(error) if error.is_refusal() => transaction.rollback().await.map_err(explain).and(Err(error)),
            Err(error) => Err(error),
        }
    };
    let outcome = in_time(transaction).await;
    if outcome.as_ref().err().is_none_or(SinkError::is_refusal) {
        connection.give_back();
    }
    outcome
}

/// COMMIT reports success for a transaction that has failed, or is over.
async fn check_still_open(
    transaction: &Transaction<'_>,
    offset: Option<&Offset>,
    through: &Position,
) -> Result<(), SinkError> {
    let is_open = match (transaction.batch_execute("SAVEPOINT still_open").await, offset) {
        (Ok(()), Some(offset)) => offset.is_at(transaction, through).await?,
        (Ok(()), None) => true,
        (Err(error), _) if error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION) => {
            return Err(SinkError::refused(
                "a statement of the callback failed, and it did not return the error",
            ));
        }
        (Err(error), _) if error.code() == Some(&SqlState::NO_ACTIVE_SQL_TRANSACTION) => false,
        (Err(error), _) => return Err(explain(error)),
    };
    is_open.then_some(()).ok_or_else(|| SinkError::fatal("the callback must not end its transaction"))
}

impl PostgresWriter {
    /// Returns how many of the records it has committed.
    async fn write_some(&mut self, records: &[Record]) -> Result<usize, SinkError> {
        let (connection, offset) = (connect(&self.pool).await?, self.offset.as_ref());
        self.link.may_begin().await?;
        let (count, through) = match &mut self.work {
            Work::Callback(callback) => {
                let Some(through) = records.last().map(Record::position) else { return Ok(0) };
                let (callback, shard) = (&**callback, self.link.shard());
                let fill = async |transaction: &Transaction<'_>| {
                    callback(transaction, shard, records).await.map_err(explain_callback)?;
                    check_still_open(transaction, offset, &through).await
                };
                transact(connection, offset, &through, fill).await?;
                (records.len(), Some(through))
            }
            #[cfg(feature = "postgres-table")]
            Work::Copy(copier) => copier.copy_some(connection, offset, records).await?,
        };
        if let (Some(offset), Some(through)) = (&mut self.offset, through) {
            offset.position = Some(through);
        }
        Ok(count)
    }
}

impl Writer for PostgresWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        // After a lost reply, the same records come to a new writer.
        let stored = self.offset.as_ref().and_then(|offset| offset.position.as_ref());
        let mut done = stored.map_or(0, |stored| records.partition_point(|record| !record.is_after(stored)));
        while done < records.len() {
            done += self.write_some(&records[done..]).await.map_err(|error| error.after(done))?;
        }
        Ok(())
    }
}

impl fmt::Debug for PostgresWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresWriter").field("offset", &self.offset).finish_non_exhaustive()
    }
}
