//! Counts records by partition key in PostgreSQL, each exactly once however often it is killed:
//! `cargo run --example exactly_once -- STREAM postgres://USER@HOST/DATABASE`
//!
//! It needs `CREATE TABLE totals (key text PRIMARY KEY, records bigint NOT NULL)`. The sink stores
//! the shard's position in the transaction that it hands to the callback.

use kinesis_fanout::{
    BoxError, CancellationToken, Consumer, Record, StartAt,
    sink::{self, tokio_postgres::Transaction},
    store,
};

/// The order keeps two shards that share a key from waiting for each other.
const COUNT: &str = "
    INSERT INTO totals SELECT key, count(*) FROM unnest($1::text[]) AS key GROUP BY key ORDER BY key
    ON CONFLICT (key) DO UPDATE SET records = totals.records + excluded.records";

async fn count(transaction: &Transaction<'_>, records: &[Record]) -> Result<(), BoxError> {
    let keys: Vec<_> = records.iter().map(|record| record.partition_key().unwrap_or_default()).collect();
    transaction.execute(COUNT, &[&keys]).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, stream, url] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: exactly_once STREAM DATABASE_URL".into());
    };
    let totals = sink::Postgres::with_callback(url, |transaction, _shard, records| {
        Box::pin(count(transaction, records))
    })?;
    let aws = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let consumer = Consumer::builder(&aws)
        .stream(stream)
        .app("exactly-once")
        .checkpoints(store::Postgres::new(url)?)
        .worker_id("only")
        .start_at(StartAt::TrimHorizon)
        .start()
        .await?;

    let stop = CancellationToken::new();
    let on_ctrl_c = stop.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });
    Ok(consumer.deliver(totals, stop).await?)
}
