use clap::{Args, ValueEnum};
use kinesis_fanout::format::{Decompress, Encoding, Format};

use super::values::{Size, keyword, size};

#[derive(Debug, Args)]
#[command(next_help_heading = "Format")]
pub(super) struct FormatOptions {
    /// What is written for each record
    #[arg(long, env = "KINESIS_FANOUT_FORMAT", default_value = "json", value_parser = keyword::<FormatName>())]
    format: FormatName,
    /// Unpack each record's data
    #[arg(long, env = "KINESIS_FANOUT_DECOMPRESS", value_name = "CODEC", value_parser = keyword::<Codec>())]
    decompress: Option<Codec>,
    /// A record that unpacks to more than this is refused
    #[arg(long, env = "KINESIS_FANOUT_MAX_UNPACKED", default_value = "16MiB", value_name = "SIZE", value_parser = size)]
    max_unpacked: Size,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum FormatName {
    /// A JSON line with the data and where it came from
    Json,
    /// The data and a newline
    Raw,
    /// A JSON line for each log event of a CloudWatch Logs subscription filter
    CloudwatchLogs,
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
    pub(super) fn format(&self) -> Format {
        let format = Format::new(match self.format {
            FormatName::Json => Encoding::Json,
            FormatName::Raw => Encoding::Raw,
            FormatName::CloudwatchLogs => Encoding::CloudWatchLogs,
        });
        let format = format.max_unpacked(self.max_unpacked.bytes("--max-unpacked"));
        match self.decompress {
            None | Some(Codec::None) => format,
            Some(Codec::Gzip) => format.decompress(Decompress::Gzip),
            Some(Codec::Zlib) => format.decompress(Decompress::Zlib),
            Some(Codec::Zstd) => format.decompress(Decompress::Zstd),
            Some(Codec::Auto) => format.decompress(Decompress::Auto),
        }
    }
}
