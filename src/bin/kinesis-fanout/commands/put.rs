use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use aws_sdk_kinesis::{
    Client,
    config::{IdentityCache, retry::RetryConfig, timeout::TimeoutConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::{PutRecordsRequestEntry, StreamStatus},
};
use backon::{BackoffBuilder, ExponentialBuilder};
use clap::{Args, builder::BoolishValueParser, value_parser};
use tokio::time::sleep;

use crate::{input::LineReader, logging::describe, options::AwsOptions};

pub(super) const EXAMPLES: &str = "\
Examples:
  seq 100 | kinesis-fanout put orders --create --shards 2
  kinesis-fanout put orders --file events.jsonl --partition-key customer-1";

const MAX_LINE_BYTES: usize = 10 << 20;
const CALL_RECORDS: usize = 500;
const CALL_BYTES: usize = 4 << 20;

#[derive(Args)]
pub(crate) struct Put {
    /// The stream, by name or ARN
    stream: String,
    /// Read this file; - is stdin. Each line that is not blank, of up to 10 MiB, is one record
    #[arg(long, env = "KINESIS_FANOUT_FILE", default_value = "-")]
    file: PathBuf,
    /// One key for every record [default: the line's number, which spreads them over the shards]
    #[arg(long, env = "KINESIS_FANOUT_PARTITION_KEY", value_name = "KEY")]
    partition_key: Option<String>,
    /// Create the stream if it does not exist
    #[arg(long, env = "KINESIS_FANOUT_CREATE", value_parser = BoolishValueParser::new())]
    create: bool,
    /// The shards of a stream that is created
    #[arg(long, env = "KINESIS_FANOUT_SHARDS", default_value = "1", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    shards: i32,
}

impl Put {
    pub(super) async fn run(self, aws: &AwsOptions) -> anyhow::Result<()> {
        let config =
            aws_sdk_kinesis::config::Builder::from(&aws.load(std::slice::from_ref(&self.stream)).await?)
                .identity_cache(IdentityCache::lazy().load_timeout(Duration::from_secs(60)).build())
                .retry_config(RetryConfig::standard().with_max_attempts(5))
                .timeout_config(
                    TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(30)).build(),
                );
        let client = Client::from_conf(config.build());
        if self.create {
            self.create_stream(&client).await?;
        }
        let (mut input, mut written) = (LineReader::open(&self.file, MAX_LINE_BYTES)?, 0);
        loop {
            let mut entries = Vec::new();
            // What came before a bad line is still written.
            let reading = self.read_call(&mut input, written, &mut entries);
            let count = entries.len();
            (self.send(&client, entries).await.inspect(|()| written += count).and(reading))
                .with_context(|| format!("stream {}, after {written} lines", self.stream))?;
            if count == 0 {
                tracing::info!("put {written} records into {}", self.stream);
                return Ok(());
            }
        }
    }

    fn name(&self) -> &str {
        self.stream.rsplit_once(":stream/").map_or(&*self.stream, |(_, name)| name)
    }

    fn name_and_arn(&self) -> (Option<String>, Option<String>) {
        (Some(self.name().into()), Some(self.stream.clone()).filter(|text| text.starts_with("arn:")))
    }

    async fn create_stream(&self, client: &Client) -> anyhow::Result<()> {
        let name = self.name();
        match client.create_stream().stream_name(name).shard_count(self.shards).send().await {
            Err(error) if error.code() != Some("ResourceInUseException") => {
                return Err(explain("CreateStream", &error));
            }
            _ => {}
        }
        loop {
            let reply = client.describe_stream_summary().stream_name(name).send().await;
            let summary =
                reply.map_err(|error| explain("DescribeStreamSummary", &error))?.stream_description_summary;
            if summary.is_some_and(|summary| summary.stream_status != StreamStatus::Creating) {
                return Ok(());
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Blocks for one line, and takes what else is at hand, so that a slow pipe is not held up.
    fn read_call(
        &self,
        input: &mut LineReader,
        before: usize,
        entries: &mut Vec<PutRecordsRequestEntry>,
    ) -> anyhow::Result<()> {
        let mut bytes = 0;
        while entries.is_empty()
            || (entries.len() < CALL_RECORDS && bytes < CALL_BYTES && input.has_line_at_hand())
        {
            let Some(line) = input.next_line()? else { break };
            let number = before + entries.len() + 1;
            bytes += line.len();
            let key = self.partition_key.clone().unwrap_or_else(|| number.to_string());
            entries.push(PutRecordsRequestEntry::builder().data(line.into()).partition_key(key).build()?);
        }
        Ok(())
    }

    async fn send(&self, client: &Client, mut entries: Vec<PutRecordsRequestEntry>) -> anyhow::Result<()> {
        let policy = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(1));
        let mut pauses = policy.with_jitter().without_max_times().build();
        while !entries.is_empty() {
            let (name, arn) = self.name_and_arn();
            let request = client
                .put_records()
                .set_stream_name(name)
                .set_stream_arn(arn)
                .set_records(Some(entries.clone()));
            let results = request.send().await.map_err(|error| explain("PutRecords", &error))?.records;
            ensure!(results.len() == entries.len(), "PutRecords did not answer for every record");
            let mut codes = results.iter().map(|result| result.error_code());
            entries.retain(|_| codes.next().flatten().is_some());
            match results.iter().find_map(|result| result.error_code()) {
                Some(code) if code.starts_with("KMS") && code != "KMSThrottlingException" => {
                    bail!("{code}. Check the stream's KMS key")
                }
                Some(code) => {
                    tracing::warn!("{} records were refused with {code}; retrying", entries.len());
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                None => {}
            }
        }
        Ok(())
    }
}

fn explain<E: ProvideErrorMetadata + std::error::Error + 'static>(
    operation: &str,
    error: &SdkError<E>,
) -> anyhow::Error {
    let message = error.message().unwrap_or_default().trim_end_matches('.');
    match error.code() {
        Some("ResourceNotFoundException") => {
            anyhow!("{message}. Check its name and the region, or pass --create")
        }
        Some("AccessDeniedException") => anyhow!("{message}. Allow kinesis:{operation} in the IAM policy"),
        Some(code) => anyhow!("{operation} failed: {code}: {message}"),
        None => anyhow!("{operation} failed: {}. Check the endpoint and the credentials", describe(error)),
    }
}
