//! Where records go. Each sink acknowledges only what it has safely written.

mod dead_letters;
mod destination;
mod http;
mod lines;
mod objects;
mod s3;
mod stdout;

use std::path::PathBuf;

use aws_config::SdkConfig;
use clap::Args;
use dead_letters::DeadLetters;
pub(crate) use destination::Destination;
use kinesis_fanout::{Consumer, ConsumerBuilder, Handle};
use lines::Lines;

use crate::{
    format::{Format, FormatOptions},
    options::Usage,
};

#[derive(Args)]
#[command(next_help_heading = "Sink")]
pub(crate) struct SinkOptions {
    /// stdout, null, file://DIR, s3://BUCKET/PREFIX or http(s)://…
    #[arg(long, env = "KINESIS_FANOUT_SINK", default_value = "stdout", hide_env_values = true)]
    sink: String,
    /// Append records that do not decode, or that the HTTP sink refuses, to this file, and go on
    #[arg(long, env = "KINESIS_FANOUT_DEAD_LETTER", value_name = "FILE")]
    dead_letter: Option<PathBuf>,
    #[command(flatten)]
    objects: objects::ObjectOptions,
    #[command(flatten)]
    http: http::HttpOptions,
    #[command(flatten)]
    format: FormatOptions,
}

pub(crate) enum Sink {
    Stdout(Lines),
    Null(Lines),
    Objects(objects::Objects),
    Http(http::Poster),
}

impl SinkOptions {
    pub(crate) fn destination(&self) -> anyhow::Result<Destination> {
        let destination = Destination::parse(&self.sink)?;
        let writes_objects = matches!(destination, Destination::Folder(_) | Destination::S3 { .. });
        if self.format.format == Format::Raw
            && !matches!(destination, Destination::Stdout | Destination::Null)
        {
            return Err(Usage::error("this sink writes JSON lines; --format raw is for stdout"));
        }
        if self.objects.compress.is_some() && !writes_objects {
            return Err(Usage::error(
                "--compress is for a file:// or s3:// sink; --decompress unpacks records",
            ));
        }
        Ok(destination)
    }

    /// Opens the sink, which takes its buffers out of the consumer's `budget`.
    pub(crate) fn open(
        &self,
        aws: &SdkConfig,
        endpoint: Option<&str>,
        budget: usize,
        builder: ConsumerBuilder,
    ) -> anyhow::Result<(Sink, ConsumerBuilder)> {
        let dead_letters = self.dead_letter.as_deref().map(DeadLetters::open).transpose()?;
        let lines = Lines::new(self.format, dead_letters.clone());
        let share = budget / 4;
        let lessened = builder.clone().max_memory(budget - share);
        let objects = |store| Sink::Objects(objects::Objects::new(store, self.objects, lines.clone(), share));
        Ok(match self.destination()? {
            Destination::Stdout => (Sink::Stdout(lines), builder.max_batch_bytes(stdout::PIECE_BYTES)),
            Destination::Null => (Sink::Null(lines), builder),
            Destination::Folder(path) => (objects(objects::folder(&path)?), lessened),
            Destination::S3 { bucket, prefix } => {
                (objects(s3::open(aws, endpoint, &bucket, prefix)?), lessened)
            }
            Destination::Http(url) => (
                Sink::Http(http::Poster::new(url, &self.http, self.format, share)?),
                http::configure(lessened, dead_letters),
            ),
        })
    }
}

impl Sink {
    /// Writes until the consumer ends or the sink fails, and shuts the consumer down.
    pub(crate) async fn run(self, consumer: Consumer) -> anyhow::Result<()> {
        let handle = consumer.handle();
        match self {
            Self::Stdout(lines) => finish(&handle, stdout::write(consumer, lines)).await,
            Self::Null(lines) => finish(&handle, stdout::discard(consumer, lines)).await,
            Self::Objects(objects) => finish(&handle, objects.write(consumer)).await,
            Self::Http(poster) => Ok(consumer.run(poster, Default::default()).await?),
        }
    }
}

/// What a sink that pulls batches hands back.
type Pulled = (Consumer, anyhow::Result<()>);

/// A sink that is stuck is left behind once the shutdown has timed out.
async fn finish(
    handle: &Handle,
    writing: impl Future<Output = anyhow::Result<Pulled>>,
) -> anyhow::Result<()> {
    let (consumer, written) = tokio::select! {
        biased;
        pulled = writing => pulled?,
        Err(error) = handle.stopped() => return Err(error.into()),
    };
    let stopped = consumer.shutdown().await;
    written.and(stopped.map_err(Into::into))
}
