//! Counts records by partition key in SQLite, each exactly once however often it is killed:
//! `cargo run --example exactly_once -- STREAM DATABASE`
//!
//! Delivery is at least once. The effect happens once because each record's position is inserted in
//! the same transaction as its effect, and batches are acknowledged only after the commit.

use std::time::Duration;

use futures::TryStreamExt;
use kinesis_fanout::{Ack, Batch, BoxError, Consumer, StartAt, store::Sqlite};
use rusqlite::Connection;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS applied (position TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS totals (key TEXT PRIMARY KEY, records INTEGER NOT NULL);";

fn apply(database: &Connection, batch: &Batch) -> rusqlite::Result<()> {
    let mut claim = database.prepare_cached("INSERT OR IGNORE INTO applied VALUES (?)")?;
    let mut count = database
        .prepare_cached("INSERT INTO totals VALUES (?, 1) ON CONFLICT DO UPDATE SET records = records + 1")?;
    for record in batch {
        let position =
            format!("{}/{}/{}", batch.shard().key(), record.sequence_number(), record.sub_sequence_number());
        match claim.execute([&position])? {
            0 => println!("{position} had been applied before"),
            _ => _ = count.execute([record.partition_key().unwrap_or_default()])?,
        }
    }
    Ok(())
}

fn commit(database: &Connection, acks: &mut Vec<Ack>) -> rusqlite::Result<()> {
    database.execute_batch("COMMIT; BEGIN")?;
    acks.drain(..).for_each(Ack::ack);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, stream, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: exactly_once STREAM DATABASE".into());
    };
    let database = Connection::open(path)?;
    database.execute_batch(&format!("{SCHEMA} BEGIN"))?;
    let aws = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let mut consumer = Consumer::builder(&aws)
        .stream(stream)
        .app("exactly-once")
        .checkpoints(Sqlite::new(format!("{path}.checkpoints")))
        .worker_id("only")
        .start_at(StartAt::TrimHorizon)
        .start()
        .await?;

    let (handle, stopper, mut acks) = (consumer.handle(), consumer.handle(), Vec::new());
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopper.shutdown()) });
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    loop {
        tokio::select! {
            _ = ticks.tick() => commit(&database, &mut acks)?,
            () = handle.flush_wanted() => commit(&database, &mut acks)?,
            batch = consumer.try_next() => {
                let Some(batch) = batch? else { break };
                apply(&database, &batch)?;
                acks.push(batch.defer());
            }
        }
    }
    commit(&database, &mut acks)?;
    Ok(consumer.shutdown().await?)
}
