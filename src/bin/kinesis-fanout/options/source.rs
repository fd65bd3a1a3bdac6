use aws_config::SdkConfig;
use clap::{Args, ValueEnum};
use kinesis_fanout::{Consumer, ConsumerBuilder, Mode, OnRetentionGap};

use super::{
    AwsOptions, Checkpoints, Usage,
    values::{item, keyword},
};

/// The streams, and the application that reads them.
#[derive(Args)]
pub(crate) struct Target {
    /// Streams, by name or ARN
    #[arg(required = true, value_name = "STREAM", env = "KINESIS_FANOUT_STREAMS", value_delimiter = ',', value_parser = item)]
    streams: Vec<String>,
    /// Names the Enhanced Fan-Out consumer and the checkpoints. Without it, `consume` is a tail that
    /// stores nothing and removes its consumer at exit
    #[arg(long, env = "KINESIS_FANOUT_APP", value_name = "NAME")]
    pub(crate) app: Option<String>,
    /// sqlite://PATH, dynamodb://TABLE or postgres://… [default: SQLite in your state folder]
    #[arg(long, env = "KINESIS_FANOUT_CHECKPOINTS", value_name = "URL", hide_env_values = true)]
    checkpoints: Option<String>,
}

pub(crate) struct Resolved {
    pub(crate) aws: SdkConfig,
    pub(crate) checkpoints: Option<Checkpoints>,
    pub(crate) builder: ConsumerBuilder,
}

impl Target {
    /// A list that is written `a, b` reaches us as `a,` and `b`.
    pub(crate) fn streams(&self) -> Vec<String> {
        self.streams.iter().filter(|stream| !stream.is_empty()).cloned().collect()
    }

    pub(crate) async fn resolve(&self, aws: &AwsOptions) -> anyhow::Result<Resolved> {
        let given = self.checkpoints.as_deref().map(Checkpoints::parse).transpose()?;
        if given.is_some() && self.app.is_none() {
            return Err(Usage::error("--checkpoints needs --app, which names them"));
        }
        let aws = aws.load(&self.streams()).await?;
        let builder = self.streams().iter().fold(Consumer::builder(&aws), ConsumerBuilder::stream);
        let Some(app) = &self.app else {
            return Ok(Resolved { aws, checkpoints: None, builder });
        };
        let checkpoints = given.map_or_else(|| Checkpoints::in_state_folder(&aws), Ok)?;
        let builder = builder.app(app).checkpoints(checkpoints.open(&aws));
        Ok(Resolved { aws, checkpoints: Some(checkpoints), builder })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct ReadOptions {
    /// How records are fetched
    #[arg(long, env = "KINESIS_FANOUT_MODE", default_value = "efo", value_parser = keyword::<ReadMode>())]
    pub(crate) mode: ReadMode,
    /// Use a consumer that someone else registered; once for each stream
    #[arg(
        long = "consumer-arn",
        env = "KINESIS_FANOUT_CONSUMER_ARN",
        value_name = "ARN",
        value_delimiter = ',',
        value_parser = item
    )]
    pub(crate) consumer_arns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum ReadMode {
    Efo,
    Polling,
}

impl ReadOptions {
    pub(crate) fn apply(&self, builder: ConsumerBuilder) -> ConsumerBuilder {
        self.consumer_arns.iter().fold(builder, ConsumerBuilder::consumer_arn).mode(match self.mode {
            ReadMode::Efo => Mode::EnhancedFanOut,
            ReadMode::Polling => Mode::Polling,
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct GapOptions {
    /// What to do when records may have expired unread
    #[arg(long, env = "KINESIS_FANOUT_ON_RETENTION_GAP", default_value = "stop", value_name = "POLICY", value_parser = keyword::<GapPolicy>())]
    on_retention_gap: GapPolicy,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum GapPolicy {
    Stop,
    Continue,
}

impl GapOptions {
    pub(crate) fn apply(&self, builder: ConsumerBuilder) -> ConsumerBuilder {
        builder.on_retention_gap(match self.on_retention_gap {
            GapPolicy::Stop => OnRetentionGap::Stop,
            GapPolicy::Continue => OnRetentionGap::Continue,
        })
    }
}
