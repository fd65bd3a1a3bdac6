//! From a record to the bytes that a sink writes.

mod cloudwatch;
mod json;

use std::{borrow::Cow, io::Read};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
pub(crate) use json::JsonLines;
use kinesis_fanout::{Record, ShardContext};

use crate::options::values::{keyword, size};

/// What zstd's usual levels need, and a bound on what a hostile record can make us allocate.
const ZSTD_WINDOW_LOG: u32 = 24;

#[derive(Clone, Copy, Debug, Args)]
#[command(next_help_heading = "Format")]
pub(crate) struct FormatOptions {
    /// What is written for each record
    #[arg(long, env = "KINESIS_FANOUT_FORMAT", default_value = "json", value_parser = keyword::<Format>())]
    pub(crate) format: Format,
    /// Unpack each record's data
    #[arg(long, env = "KINESIS_FANOUT_DECOMPRESS", value_name = "CODEC", value_parser = keyword::<Codec>())]
    decompress: Option<Codec>,
    /// A record that unpacks to more than this is a poison record
    #[arg(long, env = "KINESIS_FANOUT_MAX_UNPACKED", default_value = "16MiB", value_name = "SIZE", value_parser = |text: &str| size(text).map(|size| size.bytes("")))]
    max_unpacked: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// A JSON line with the data and where it came from
    Json,
    /// The data and a newline
    Raw,
    /// A JSON line for each log event of a CloudWatch Logs subscription filter
    CloudwatchLogs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Codec {
    Gzip,
    Zstd,
}

/// Encodes the records of one shard.
pub(crate) struct Encoder {
    options: FormatOptions,
    lines: JsonLines,
}

impl FormatOptions {
    pub(crate) fn encoder(self, shard: &ShardContext) -> Encoder {
        Encoder { options: self, lines: JsonLines::new(shard) }
    }

    /// Whether some record could fail to encode.
    pub(crate) fn decodes(self) -> bool {
        self.codec().is_some()
    }

    fn codec(self) -> Option<Codec> {
        self.decompress.or((self.format == Format::CloudwatchLogs).then_some(Codec::Gzip))
    }

    fn unpack(self, packed: &[u8]) -> anyhow::Result<Cow<'_, [u8]>> {
        let Some(codec) = self.codec() else {
            return Ok(packed.into());
        };
        let reader: Box<dyn Read> = match codec {
            Codec::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Codec::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        };
        let (mut data, limit) = (Vec::new(), self.max_unpacked);
        reader
            .take((limit as u64).saturating_add(1))
            .read_to_end(&mut data)
            .with_context(|| format!("it is not valid {codec}"))?;
        ensure!(data.len() <= limit, "it unpacks to more than --max-unpacked, {limit} bytes");
        Ok(data.into())
    }
}

impl Encoder {
    /// Appends whole lines. An error means a poison record, of which nothing was appended.
    pub(crate) fn encode(&mut self, record: &Record, out: &mut Vec<u8>) -> anyhow::Result<()> {
        let data = self.options.unpack(record.data())?;
        match self.options.format {
            Format::Json => self.lines.write(record, &data, None, out),
            Format::Raw => {
                out.extend_from_slice(&data);
                out.push(b'\n');
            }
            Format::CloudwatchLogs => {
                cloudwatch::write_events(&self.lines, record, &data, self.options.max_unpacked, out)?
            }
        }
        Ok(())
    }
}
