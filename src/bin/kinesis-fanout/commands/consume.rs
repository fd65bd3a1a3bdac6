use std::num::NonZeroU64;

use clap::{Args, builder::BoolishValueParser};
use kinesis_fanout::ConsumerBuilder;

use super::worker::{Output, WorkerOptions};
use crate::{
    options::{
        AnySink, AwsOptions, Destination, RangeOptions, ReadOptions, SinkOptions, Target, default_worker_id,
        with_sink,
    },
    signals,
};

pub(super) const EXAMPLES: &str = "\
Examples:
  kinesis-fanout consume orders
  kinesis-fanout consume orders --from 1h --until-caught-up --format raw
  kinesis-fanout consume orders --shard 3 --from 2h --until 90m
  kinesis-fanout consume orders --app archive --checkpoints dynamodb://archive --sink s3://bucket/raw --compress zstd
  kinesis-fanout consume orders --app lake --sink ./lake --exactly-once --format parquet --jq .data --column id:bigint
  kinesis-fanout consume orders --app load --sink postgres://me@db/shop --table orders --jq .data
  kinesis-fanout consume orders --app hook --sink https://example.com/in --dead-letter refused.jsonl
  kinesis-fanout consume orders --app load --sink 'exec:python3 load.py'";

#[derive(Args)]
pub(crate) struct Consume {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    range: RangeOptions,
    /// Stop at the tip of every shard
    #[arg(long, env = "KINESIS_FANOUT_UNTIL_CAUGHT_UP", value_parser = BoolishValueParser::new(), help_heading = "Reading")]
    until_caught_up: bool,
    /// Stop after exactly this many records
    #[arg(long, env = "KINESIS_FANOUT_MAX_RECORDS", value_name = "N", help_heading = "Reading")]
    max_records: Option<NonZeroU64>,
    /// Leave the Kinesis Producer Library's aggregates packed
    #[arg(long, env = "KINESIS_FANOUT_NO_DEAGGREGATE", value_parser = BoolishValueParser::new(), help_heading = "Reading")]
    no_deaggregate: bool,
    #[command(flatten)]
    sink: SinkOptions,
    #[command(flatten)]
    pub(super) worker: WorkerOptions,
}

impl Consume {
    pub(super) async fn run(self, aws: &AwsOptions) -> anyhow::Result<()> {
        let destination = self.sink.destination(self.target.app.as_deref())?;
        let stop = signals::stop_token()?;
        let Some(prepared) = stop.run_until_cancelled(self.prepare(aws, &destination)).await else {
            return Ok(());
        };
        let (sink, builder) = prepared?;
        let output = match destination {
            Destination::Stdout => Output::Stdout { has_checkpoints: self.target.app.is_some() },
            _ => Output::Elsewhere,
        };
        with_sink!(sink, sink => self.worker.run(builder, sink, stop, output).await)
    }

    async fn prepare(
        &self,
        aws: &AwsOptions,
        destination: &Destination,
    ) -> anyhow::Result<(AnySink, ConsumerBuilder)> {
        let resolved = self.target.resolve(aws).await?;
        let mut builder =
            (self.read.apply(self.worker.apply(resolved.builder.worker_id(default_worker_id()))))
                .until_caught_up(self.until_caught_up)
                .deaggregate(!self.no_deaggregate);
        builder = self.range.apply(builder);
        if let Some(records) = self.max_records {
            builder = builder.max_records(records.get());
        }
        let (sink, policy) = self
            .sink
            .open(destination, self.target.app.as_deref(), async || Ok(resolved.aws.clone()))
            .await?;
        Ok((sink, builder.on_failure(policy).key_concurrency(self.sink.key_concurrency.get())))
    }
}
