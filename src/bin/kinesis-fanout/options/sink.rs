//! The options that `consume` and `replay` share: where records go, and what becomes of refusals.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use anyhow::Context;
use aws_config::SdkConfig;
use clap::{Args, ValueEnum, builder::BoolishValueParser};
use kinesis_fanout::{
    FailurePolicy,
    sink::{Compression, DeadLetters, Http, HttpBody, Null, Objects, Postgres, SinkError, Stdout},
};

use super::{
    Destination, S3Place, Usage,
    format::{FormatName, FormatOptions},
    values::{self, Size, duration, keyword, size},
};

/// A script that fails seldom says whether the records or the moment were at fault.
const EXEC_ATTEMPTS: u32 = 3;
const EXEC_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP_TIMEOUT: Duration = Duration::from_secs(30);
const ROLL_SIZE: usize = 32 << 20;
const ROLL_AGE: Duration = Duration::from_secs(30);
/// A bucket that is slower to answer is looked at again by the first shard.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Sink")]
pub(crate) struct SinkOptions {
    /// stdout, null, file://DIR, s3://BUCKET/PREFIX, postgres://…, http(s)://… or exec:COMMAND
    #[arg(long, env = "KINESIS_FANOUT_SINK", default_value = "stdout", hide_env_values = true)]
    pub(crate) sink: String,
    /// The table of a postgres:// sink, as NAME or SCHEMA.NAME
    #[arg(long, env = "KINESIS_FANOUT_TABLE", value_name = "NAME")]
    table: Option<String>,
    /// Write each record once to a file:// or s3:// sink, whatever crashes; needs --app
    #[arg(long, env = "KINESIS_FANOUT_EXACTLY_ONCE", value_parser = BoolishValueParser::new())]
    pub(crate) exactly_once: bool,
    /// Put objects in NAME=value folders, by a jq filter on each line; may be repeated
    #[arg(long, env = "KINESIS_FANOUT_PARTITION_BY", value_name = "NAME=FILTER")]
    partition_by: Vec<String>,
    /// Set refused records aside in this file, or under s3://BUCKET/PREFIX, and go on
    #[arg(long, env = "KINESIS_FANOUT_DEAD_LETTER", value_name = "PLACE")]
    pub(crate) dead_letter: Option<String>,
    /// How often to try records that the sink refuses. With it, HTTP 500 counts as a refusal [default: 1; 3 for exec:]
    #[arg(long, env = "KINESIS_FANOUT_MAX_ATTEMPTS", value_name = "N")]
    max_attempts: Option<NonZeroU32>,
    /// Requests or commands under way at once for one shard. Order then holds for each partition key
    #[arg(long, env = "KINESIS_FANOUT_KEY_CONCURRENCY", default_value = "1", value_name = "N")]
    pub(crate) key_concurrency: NonZeroUsize,
    /// Close an object at this size before compression, or when memory is short [default: 32MiB]
    #[arg(long, env = "KINESIS_FANOUT_ROLL_SIZE", value_name = "SIZE", value_parser = size)]
    roll_size: Option<Size>,
    /// Close an object this long after its first record [default: 30s]
    #[arg(long, env = "KINESIS_FANOUT_ROLL_AGE", value_name = "TIME", value_parser = duration)]
    roll_age: Option<Duration>,
    /// Compress each object
    #[arg(long, env = "KINESIS_FANOUT_COMPRESS", default_value = "none", value_name = "CODEC", value_parser = keyword::<Codec>())]
    compress: Codec,
    /// A header for the HTTP sink, as 'Name: value'; may be repeated
    #[arg(
        long = "header",
        env = "KINESIS_FANOUT_HEADER",
        value_name = "HEADER",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    headers: Vec<String>,
    /// What a request of the HTTP sink carries [default: lines]
    #[arg(long, env = "KINESIS_FANOUT_HTTP_BODY", value_name = "SHAPE", value_parser = keyword::<Shape>())]
    http_body: Option<Shape>,
    /// How long a request of the HTTP sink may take before it is tried again [default: 30s]
    #[arg(long, env = "KINESIS_FANOUT_HTTP_TIMEOUT", value_name = "TIME", value_parser = duration)]
    http_timeout: Option<Duration>,
    /// How long a run of the exec: sink's command may take before it is killed and tried again [default: 60s]
    #[arg(long, env = "KINESIS_FANOUT_EXEC_TIMEOUT", value_name = "TIME", value_parser = duration)]
    exec_timeout: Option<Duration>,
    #[command(flatten)]
    format: FormatOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// A batch's lines
    Lines,
    /// One JSON array of them
    Array,
    /// One line
    Single,
}

pub(crate) enum AnySink {
    Stdout(Stdout),
    Null(Null),
    Objects(Objects),
    Postgres(Postgres),
    Http(Http),
    #[cfg(unix)]
    Exec(kinesis_fanout::sink::Exec),
}

/// Evaluates `$body` with `$sink` as the sink's own type.
macro_rules! with_sink {
    ($any:expr, $sink:ident => $body:expr) => {
        match $any {
            $crate::options::AnySink::Stdout($sink) => $body,
            $crate::options::AnySink::Null($sink) => $body,
            $crate::options::AnySink::Objects($sink) => $body,
            $crate::options::AnySink::Postgres($sink) => $body,
            $crate::options::AnySink::Http($sink) => $body,
            #[cfg(unix)]
            $crate::options::AnySink::Exec($sink) => $body,
        }
    };
}
pub(crate) use with_sink;

impl AnySink {
    pub(crate) async fn check(&self, app: Option<&str>) -> Result<(), SinkError> {
        match self {
            Self::Objects(objects) => objects.check().await,
            Self::Postgres(postgres) if app.is_some() => {
                postgres.check().await.and(postgres.check_offsets().await)
            }
            Self::Postgres(postgres) => postgres.check().await,
            _ => Ok(()),
        }
    }
}

/// A variable has one on each line, and a filter may itself go on over indented lines.
fn split_partitions(text: &str) -> Vec<String> {
    let mut partitions = Vec::<String>::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        match partitions
            .last_mut()
            .filter(|_| !line.starts_with(|first: char| first.is_ascii_alphabetic()) || !line.contains('='))
        {
            Some(partition) => partition.extend(["\n", line]),
            None => partitions.push(line.into()),
        }
    }
    partitions
}

impl SinkOptions {
    /// Refuses the options that cannot apply to it.
    pub(crate) fn destination(&self, app: Option<&str>) -> anyhow::Result<Destination> {
        let destination = Destination::parse(&self.sink)?;
        let writes_objects = matches!(destination, Destination::Folder(_) | Destination::S3(_));
        let posts = matches!(destination, Destination::Http(_));
        let runs = matches!(destination, Destination::Exec(_));
        let (copies, format) = (matches!(destination, Destination::Postgres(_)), self.format.format);
        let misfits = [
            (copies && self.table.is_none(), "a postgres:// sink needs --table"),
            (!copies && self.table.is_some(), "--table is for a postgres:// sink"),
            (
                copies && format == FormatName::Raw,
                "a postgres:// sink takes rows, and --format raw gives none",
            ),
            (
                self.exactly_once && !(writes_objects || copies),
                "--exactly-once is for a file://, s3:// or postgres:// sink",
            ),
            (
                self.exactly_once && app.is_none(),
                "--exactly-once needs `consume` with --app. A tail or a replay keeps no positions, and is at least once",
            ),
            (
                !self.partition_by.is_empty() && !writes_objects,
                "--partition-by is for a file:// or s3:// sink",
            ),
            (
                format == FormatName::Parquet && !writes_objects,
                "--format parquet is for a file:// or s3:// sink",
            ),
            (
                format != FormatName::Parquet && !self.format.columns.is_empty(),
                "--column is for --format parquet",
            ),
            (
                format == FormatName::Parquet && self.compress == Codec::Gzip,
                "Parquet is compressed with Snappy, or with --compress zstd, and not with gzip",
            ),
            (
                self.compress != Codec::None && !writes_objects,
                "--compress is for a file:// or s3:// sink; --decompress unpacks records",
            ),
            (self.http_body.is_some() && !posts, "--http-body is for an http(s):// sink"),
            (
                self.max_attempts.is_some() && !(posts || runs),
                "--max-attempts is for an http(s):// or exec: sink",
            ),
            (self.exec_timeout.is_some() && !runs, "--exec-timeout is for an exec: sink"),
            (
                self.key_concurrency.get() > 1 && !(posts || runs),
                "--key-concurrency is for an http(s):// or exec: sink",
            ),
            (
                self.dead_letter.as_deref() == Some("-"),
                "--dead-letter takes a file or s3://BUCKET/PREFIX. For stderr, write /dev/stderr",
            ),
        ];
        // These were once accepted with any sink, so they are no usage error.
        let idle = [
            ("--header", !self.headers.is_empty() && !posts),
            ("--http-timeout", self.http_timeout.is_some() && !posts),
            ("--roll-size", self.roll_size.is_some() && !writes_objects),
            ("--roll-age", self.roll_age.is_some() && !writes_objects),
        ];
        for (option, _) in idle.into_iter().filter(|(_, is_idle)| *is_idle) {
            tracing::warn!("{option} has no effect with this sink");
        }
        match misfits.into_iter().find(|(is_misfit, _)| *is_misfit) {
            Some((_, complaint)) => Err(Usage::error(complaint)),
            None => Ok(destination),
        }
    }

    /// `aws` is called only if something is in S3.
    pub(crate) async fn build(
        &self,
        destination: &Destination,
        aws: &impl AsyncFn() -> anyhow::Result<SdkConfig>,
    ) -> anyhow::Result<AnySink> {
        let format = self.format.format()?;
        Ok(match destination {
            Destination::Stdout => AnySink::Stdout(Stdout::new(format)),
            Destination::Null => AnySink::Null(Null::new(format)),
            Destination::Folder(path) => self.objects(Objects::in_folder(path, format))?,
            Destination::S3(place) => self.objects(Objects::in_bucket(place.open(&aws().await?), format))?,
            Destination::Postgres(url) => AnySink::Postgres(
                Postgres::table(url, self.table.as_deref().unwrap_or_default(), format)
                    .map_err(Usage::if_config)?,
            ),
            Destination::Http(url) => self.http(Http::new(url, format).map_err(Usage::if_config)?)?,
            #[cfg(not(unix))]
            Destination::Exec(_) => return Err(Usage::error("the exec: sink needs a Unix system")),
            #[cfg(unix)]
            Destination::Exec(command) => AnySink::Exec(
                kinesis_fanout::sink::Exec::new(command, format)
                    .timeout(self.exec_timeout.unwrap_or(EXEC_TIMEOUT)),
            ),
        })
    }

    /// Builds the sink, and stops the start if it can be seen not to work.
    pub(crate) async fn open(
        &self,
        destination: &Destination,
        app: Option<&str>,
        aws: impl AsyncFn() -> anyhow::Result<SdkConfig>,
    ) -> anyhow::Result<(AnySink, FailurePolicy)> {
        let sink = self.build(destination, &aws).await?;
        fail_early(sink.check(app)).await?;
        let usual_attempts = if matches!(destination, Destination::Exec(_)) { EXEC_ATTEMPTS } else { 1 };
        let policy =
            FailurePolicy::default().attempts(self.max_attempts.map_or(usual_attempts, NonZeroU32::get));
        let Some(place) = &self.dead_letter else { return Ok((sink, policy)) };
        let letters = dead_letters(place, aws).await?;
        Ok((sink, policy.dead_letter(move |letter| letters.clone().store(letter))))
    }

    fn objects(&self, objects: Objects) -> anyhow::Result<AnySink> {
        let mut objects = (objects.roll_age(self.roll_age.unwrap_or(ROLL_AGE)))
            .roll_size(self.roll_size.map_or(ROLL_SIZE, |size| size.bytes("--roll-size")));
        if self.format.format == FormatName::Parquet {
            objects = (objects.parquet(self.format.columns.clone()))
                .map_err(|error| Usage::error(format!("--column: {error}")))?;
        }
        for partition in self.partition_by.iter().flat_map(|text| split_partitions(text)) {
            let (name, filter) = partition
                .split_once('=')
                .ok_or_else(|| Usage::error("write each --partition-by as NAME=FILTER"))?;
            objects = objects
                .partition_by(name.trim(), filter)
                .map_err(|error| Usage::error(format!("--partition-by {name}: {error}")))?;
        }
        if self.exactly_once {
            objects = objects.exactly_once();
        }
        Ok(AnySink::Objects(match self.compress {
            Codec::None => objects,
            Codec::Gzip => objects.compress(Compression::Gzip),
            Codec::Zstd => objects.compress(Compression::Zstd),
        }))
    }

    fn http(&self, mut http: Http) -> anyhow::Result<AnySink> {
        for header in self.headers.iter().filter(|header| !header.trim().is_empty()) {
            let (name, value) =
                header.split_once(':').ok_or_else(|| Usage::error("write each --header as 'Name: value'"))?;
            http = http
                .header(name.trim(), value.trim())
                .map_err(|error| Usage::error(format!("--header: {error}")))?;
        }
        let body = match self.http_body {
            None | Some(Shape::Lines) => HttpBody::Lines,
            Some(Shape::Array) => HttpBody::Array,
            Some(Shape::Single) => HttpBody::Single,
        };
        Ok(AnySink::Http(
            http.body(body)
                .timeout(self.http_timeout.unwrap_or(HTTP_TIMEOUT))
                .refuses_with_500(self.max_attempts.is_some()),
        ))
    }
}

async fn dead_letters(
    place: &str,
    aws: impl AsyncFn() -> anyhow::Result<SdkConfig>,
) -> anyhow::Result<DeadLetters> {
    if let Some(place) = S3Place::parse("--dead-letter", place)? {
        let bucket = place.open(&aws().await?);
        return fail_early(bucket.check()).await.map(|()| DeadLetters::in_bucket(bucket));
    }
    let path = place.strip_prefix("file://").map_or_else(|| values::path(place), values::url_path);
    DeadLetters::in_file(&path)
        .with_context(|| format!("cannot open the dead-letter file {}", path.display()))
}

/// What may pass is left to the driver, which retries it visibly.
async fn fail_early(check: impl Future<Output = Result<(), SinkError>>) -> anyhow::Result<()> {
    match tokio::time::timeout(CHECK_TIMEOUT, check).await {
        Ok(Err(error)) if !error.is_unavailable() => Err(error.into()),
        _ => Ok(()),
    }
}
