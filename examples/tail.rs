//! Prints a stream's new records until Ctrl-C: `cargo run --example tail -- STREAM`

use futures::TryStreamExt;
use kinesis_fanout::{BoxError, Consumer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let stream = std::env::args().nth(1).ok_or("usage: tail STREAM")?;
    let aws = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let mut consumer = Consumer::builder(&aws).stream(stream).start().await?;

    let handle = consumer.handle();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| handle.shutdown()) });
    while let Some(batch) = consumer.try_next().await? {
        for record in &batch {
            println!("{}", String::from_utf8_lossy(record.data()));
        }
        batch.ack();
    }
    Ok(consumer.shutdown().await?)
}
