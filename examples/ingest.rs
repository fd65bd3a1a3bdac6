//! A service that totals orders by customer: `cargo run --example ingest -- STREAM`
//!
//! Its records look like `{"customer": "c-1", "cents": 250}`. It keeps its checkpoints in DynamoDB,
//! so several copies share the shards. It serves `/totals`, and the consumer's dashboard, metrics
//! and probes under `/kinesis`, on port 8080. The totals stand in for a database: they are lost at
//! exit, and `exactly_once.rs` shows how to keep a real one right across crashes.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, Router, extract::State, routing::get};
use kinesis_fanout::{
    Batch, BoxError, CancellationToken, Consumer, DeadLetter, FailurePolicy, Handler, StartAt,
    store::DynamoDb,
};
use serde::Deserialize;
use tokio::{net::TcpListener, sync::Mutex};

#[derive(Deserialize)]
struct Order {
    customer: String,
    cents: u32,
}

#[derive(Clone, Default)]
struct Totals(Arc<Mutex<BTreeMap<String, u64>>>);

impl Handler for Totals {
    async fn handle(&mut self, batch: Batch) -> Result<(), BoxError> {
        // All or nothing, because a batch that fails comes again, whole or in halves.
        let orders = batch.into_iter().map(|record| serde_json::from_slice(record.data()));
        let orders: Vec<Order> = orders.collect::<Result<_, _>>()?;
        let mut totals = self.0.lock().await;
        for order in orders {
            *totals.entry(order.customer).or_default() += u64::from(order.cents);
        }
        Ok(())
    }
}

async fn set_aside(letter: DeadLetter) -> Result<(), BoxError> {
    eprintln!(
        "not an order: {} in {}: {}",
        letter.record.sequence_number(),
        letter.shard.key(),
        letter.error
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let stream = std::env::args().nth(1).ok_or("usage: ingest STREAM")?;
    let listener = TcpListener::bind("127.0.0.1:8080").await?;
    let aws = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let consumer = Consumer::builder(&aws)
        .stream(stream)
        .app("order-totals")
        .checkpoints(DynamoDb::new(&aws, "order-totals"))
        .start_at(StartAt::TrimHorizon)
        .on_failure(FailurePolicy::default().attempts(1).dead_letter(set_aside))
        .spawn()?;

    let totals = Totals::default();
    let routes = Router::new()
        .route("/totals", get(async |State(totals): State<Totals>| Json(totals.0.lock().await.clone())))
        .nest_service("/kinesis", consumer.handle().router::<()>())
        .with_state(totals.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());

    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopper.cancel()) });
    Ok(consumer.run(totals, stop).await?)
}
