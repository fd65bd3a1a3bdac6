use clap::{Args, builder::BoolishValueParser};
use kinesis_fanout::{
    Consumer, ShardId, StreamName,
    admin::{Admin, RegisteredConsumer, ShardDescription, StreamDescription},
};
use serde::Serialize;

use crate::{
    options::{AwsOptions, Usage, values::item},
    terminal::{self, or_dash, to_the_second},
};

pub(super) const EXAMPLES: &str = "\
Examples:
  kinesis-fanout streams
  kinesis-fanout streams orders --json";

#[derive(Args)]
pub(crate) struct Streams {
    /// A stream to describe, by name or ARN
    #[arg(value_name = "NAME", value_parser = item)]
    stream: Option<String>,
    /// Print a JSON object
    #[arg(long, env = "KINESIS_FANOUT_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

#[derive(Serialize)]
struct List {
    streams: Vec<StreamName>,
}

#[derive(Serialize)]
struct Report<'a> {
    name: &'a StreamName,
    arn: &'a str,
    created_at: Option<jiff::Timestamp>,
    retention_hours: u64,
    kms_key: Option<&'a str>,
    shards: Vec<ShardRow<'a>>,
    consumers: Vec<ConsumerRow<'a>>,
}

/// Hash keys are text, since most readers of JSON round such numbers.
#[derive(Serialize)]
struct ShardRow<'a> {
    shard_id: &'a ShardId,
    open: bool,
    parents: &'a [ShardId],
    starting_hash_key: Option<String>,
    ending_hash_key: Option<String>,
}

#[derive(Serialize)]
struct ConsumerRow<'a> {
    name: &'a str,
    arn: &'a str,
    temporary: bool,
}

impl Streams {
    pub(super) async fn run(self, aws: &AwsOptions) -> anyhow::Result<()> {
        let aws = aws.load(self.stream.as_slice()).await?;
        let builder = Consumer::builder(&aws);
        let Some(stream) = self.stream else {
            let streams = Admin::list_streams(builder).await?;
            if self.json {
                return Ok(terminal::print(serde_json::to_string_pretty(&List { streams })?)?);
            }
            if streams.is_empty() {
                tracing::info!("there are no streams in {}", or_dash(aws.region()));
            }
            return Ok(streams.iter().try_for_each(terminal::print)?);
        };
        let admin = Admin::connect(builder.stream(stream)).await.map_err(Usage::if_config)?;
        let consumers = admin.consumers().await?;
        for stream in admin.streams() {
            terminal::print(match self.json {
                true => serde_json::to_string_pretty(&report(&stream, &consumers))?,
                false => tables(&stream, &consumers),
            })?;
        }
        Ok(())
    }
}

fn report<'a>(stream: &'a StreamDescription, consumers: &'a [RegisteredConsumer]) -> Report<'a> {
    let shards = stream.shards.iter().map(|shard| ShardRow {
        shard_id: &shard.id,
        open: shard.is_open,
        parents: &shard.parents,
        starting_hash_key: shard.hash_range.as_ref().map(|keys| keys.start().to_string()),
        ending_hash_key: shard.hash_range.as_ref().map(|keys| keys.end().to_string()),
    });
    let consumers =
        consumers.iter().map(|it| ConsumerRow { name: &it.name, arn: &it.arn, temporary: it.is_temporary });
    Report {
        name: &stream.name,
        arn: &stream.arn,
        created_at: stream.created.try_into().ok(),
        retention_hours: stream.retention.as_secs() / 3600,
        kms_key: stream.kms_key.as_deref(),
        shards: shards.collect(),
        consumers: consumers.collect(),
    }
}

fn tables(stream: &StreamDescription, consumers: &[RegisteredConsumer]) -> String {
    let (arn, open, retention) = (&stream.arn, stream.open_shards, to_the_second(stream.retention));
    let shards = terminal::table(["SHARD", "KIND", "KEYS", "PARENTS"], stream.shards.iter().map(shard_line));
    let consumers = match consumers {
        [] => "No consumer is registered.".into(),
        _ => {
            terminal::table(["CONSUMER", "ARN"], consumers.iter().map(|it| [it.name.clone(), it.arn.clone()]))
        }
    };
    format!("{arn}: {open} open shards, with a retention of {retention}\n\n{shards}\n\n{consumers}")
}

fn shard_line(shard: &ShardDescription) -> [String; 4] {
    let share = |keys: &std::ops::RangeInclusive<u128>| {
        keys.end().saturating_sub(*keys.start()) as f64 / u128::MAX as f64
    };
    let parents = shard.parents.iter().map(ShardId::as_str).collect::<Vec<_>>().join(" ");
    [
        shard.id.to_string(),
        if shard.is_open { "open" } else { "closed" }.into(),
        or_dash(shard.hash_range.as_ref().map(|keys| format!("{:.2}%", share(keys) * 100.0))),
        or_dash(Some(parents).filter(|parents| !parents.is_empty())),
    ]
}
