use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    num::NonZeroU64,
    time::Duration,
};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use futures::future::OptionFuture;
use kinesis_fanout::{ConsumerBuilder, Handle, OnRetentionGap, StartAt};

use crate::{
    options::{
        AnySink, AwsOptions, Destination, FleetOptions, ReadOptions, SinkOptions, Target, Tuning, Usage,
        time::{self, start},
        values::{address, duration, keyword},
        with_sink,
    },
    pipe, report,
    serve::Listener,
    signals,
};

pub(super) const EXAMPLES: &str = "\
Examples:
  kinesis-fanout consume orders
  kinesis-fanout consume orders --from 1h --until-caught-up --format raw
  kinesis-fanout consume orders --app archive --checkpoints dynamodb://archive --sink s3://bucket/raw --compress zstd
  kinesis-fanout consume orders --app hook --sink https://example.com/in --dead-letter refused.jsonl";

/// HTTP/1.1 takes a connection for each shard.
const OPEN_FILES: u64 = 65_536;

#[derive(Args)]
pub(crate) struct Consume {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    read: ReadOptions,
    /// Where to start if there is no checkpoint: latest, trim-horizon, a time, or a duration ago [default: latest]
    #[arg(long, env = "KINESIS_FANOUT_FROM", allow_hyphen_values = true, value_name = "START", value_parser = start, help_heading = "Reading")]
    from: Option<StartAt>,
    /// Stop at the tip of every shard
    #[arg(long, env = "KINESIS_FANOUT_UNTIL_CAUGHT_UP", value_parser = BoolishValueParser::new(), help_heading = "Reading")]
    until_caught_up: bool,
    /// Stop after exactly this many records
    #[arg(long, env = "KINESIS_FANOUT_MAX_RECORDS", value_name = "N", help_heading = "Reading")]
    max_records: Option<NonZeroU64>,
    /// What to do when records may have expired unread
    #[arg(long, env = "KINESIS_FANOUT_ON_RETENTION_GAP", default_value = "stop", value_name = "POLICY", value_parser = keyword::<GapPolicy>(), help_heading = "Reading")]
    on_retention_gap: GapPolicy,
    /// Leave the Kinesis Producer Library's aggregates packed
    #[arg(long, env = "KINESIS_FANOUT_NO_DEAGGREGATE", value_parser = BoolishValueParser::new(), help_heading = "Reading")]
    no_deaggregate: bool,
    #[command(flatten)]
    sink: SinkOptions,
    /// Serve the dashboard, /metrics, /healthz, /readyz and /snapshot. A bare port means loopback
    #[arg(long, env = "KINESIS_FANOUT_LISTEN", value_name = "ADDR", value_parser = address, help_heading = "Monitoring")]
    listen: Option<SocketAddr>,
    /// Print a JSON line of statistics on stderr this often
    #[arg(long, env = "KINESIS_FANOUT_STATS", value_name = "INTERVAL", value_parser = duration, help_heading = "Monitoring")]
    stats: Option<Duration>,
    #[command(flatten)]
    fleet: FleetOptions,
    #[command(flatten)]
    pub(super) tuning: Tuning,
}

#[derive(Clone, Copy, ValueEnum)]
enum GapPolicy {
    Stop,
    Continue,
}

impl Consume {
    pub(super) async fn run(self, aws: &AwsOptions) -> anyhow::Result<()> {
        let destination = self.sink.destination()?;
        let stop = signals::stop_token()?;
        // With the old limit most streams still fit, and a failure to connect is reported.
        drop(rlimit::increase_nofile_limit(OPEN_FILES));
        let Some(prepared) = stop.run_until_cancelled(self.prepare(aws, &destination)).await else {
            return Ok(());
        };
        let (sink, builder) = prepared?;
        let listener = OptionFuture::from(self.listen.map(Listener::bind)).await.transpose()?;

        let consumer = builder.spawn().map_err(Usage::if_config)?;
        let handle = consumer.handle();
        if let Some(listener) = listener {
            tracing::info!("the dashboard is at {}", listener.serve(&handle)?);
        }
        if matches!(destination, Destination::Stdout) {
            pipe::stop_when_closed(stop.clone());
            pipe::warn_of_loss(self.target.app.is_some());
        }
        let delivering = async { with_sink!(sink, sink => consumer.deliver(sink, stop).await) };
        tokio::select! {
            outcome = delivering => outcome.map_err(Usage::if_config),
            () = self.report(handle, &destination) => Ok(()),
        }
    }

    async fn prepare(
        &self,
        aws: &AwsOptions,
        destination: &Destination,
    ) -> anyhow::Result<(AnySink, ConsumerBuilder)> {
        let resolved = self.target.resolve(aws).await?;
        let mut builder = (self.read.apply(self.fleet.apply(self.tuning.apply(resolved.builder))))
            .until_caught_up(self.until_caught_up)
            .deaggregate(!self.no_deaggregate)
            .on_retention_gap(match self.on_retention_gap {
                GapPolicy::Stop => OnRetentionGap::Stop,
                GapPolicy::Continue => OnRetentionGap::Continue,
            });
        if let Some(start) = self.from {
            time::log_choice("--from", start);
            builder = builder.start_at(start);
        }
        if let Some(records) = self.max_records {
            builder = builder.max_records(records.get());
        }
        let (sink, policy) = self.sink.open(destination, async || Ok(resolved.aws.clone())).await?;
        Ok((sink, builder.on_failure(policy).key_concurrency(self.sink.key_concurrency.get())))
    }

    /// Never returns.
    async fn report(&self, handle: Handle, destination: &Destination) {
        let records_fill_terminal = matches!(destination, Destination::Stdout) && io::stdout().is_terminal();
        match self.stats {
            Some(interval) => report::print_stats(handle, interval).await,
            None if io::stderr().is_terminal() && !records_fill_terminal => {
                report::show_progress(handle).await
            }
            None => std::future::pending().await,
        }
    }
}
