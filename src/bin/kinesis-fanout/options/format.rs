use clap::{Args, ValueEnum};
use kinesis_fanout::format::{Column, Decompress, Encoding, Format};

use super::{
    Usage,
    values::{Size, keyword, size},
};

#[derive(Debug, Args)]
#[command(next_help_heading = "Format")]
pub(super) struct FormatOptions {
    /// What is written for each record
    #[arg(long, env = "KINESIS_FANOUT_FORMAT", default_value = "json", value_parser = keyword::<FormatName>())]
    pub(super) format: FormatName,
    /// A jq filter for each JSON line, with .data parsed where it is JSON. Each output is a line
    #[arg(long, env = "KINESIS_FANOUT_JQ", value_name = "FILTER", allow_hyphen_values = true)]
    jq: Option<String>,
    /// A column of Parquet: text, integer, bigint, ubigint, double, boolean, timestamp or json; may be repeated
    #[arg(long = "column", env = "KINESIS_FANOUT_COLUMN", value_name = "NAME:TYPE", value_delimiter = ',')]
    pub(super) columns: Vec<Column>,
    /// Unpack each record's data
    #[arg(long, env = "KINESIS_FANOUT_DECOMPRESS", value_name = "CODEC", value_parser = keyword::<Codec>())]
    decompress: Option<Codec>,
    /// A record that unpacks to more than this, or whose filter gives more, is refused
    #[arg(long, env = "KINESIS_FANOUT_MAX_UNPACKED", default_value = "16MiB", value_name = "SIZE", value_parser = size)]
    max_unpacked: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum FormatName {
    /// A JSON line with the data and where it came from
    Json,
    /// The data and a newline
    Raw,
    /// A JSON line for each log event of a CloudWatch Logs subscription filter
    CloudwatchLogs,
    /// A row for each JSON line, in a file:// or s3:// sink
    Parquet,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Zlib,
    Zstd,
    /// Any of them, told by its header; other records pass as they are
    Auto,
}

impl FormatOptions {
    pub(super) fn format(&self) -> anyhow::Result<Format> {
        let format = Format::new(match self.format {
            FormatName::Json | FormatName::Parquet => Encoding::Json,
            FormatName::Raw => Encoding::Raw,
            FormatName::CloudwatchLogs => Encoding::CloudWatchLogs,
        });
        let format = format.max_unpacked(self.max_unpacked.bytes("--max-unpacked"));
        let format = match &self.jq {
            Some(filter) => format.jq(filter).map_err(|error| Usage::error(format!("--jq: {error}")))?,
            None => format,
        };
        Ok(match self.decompress {
            None | Some(Codec::None) => format,
            Some(Codec::Gzip) => format.decompress(Decompress::Gzip),
            Some(Codec::Zlib) => format.decompress(Decompress::Zlib),
            Some(Codec::Zstd) => format.decompress(Decompress::Zstd),
            Some(Codec::Auto) => format.decompress(Decompress::Auto),
        })
    }
}
