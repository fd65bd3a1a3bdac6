//! From records to the lines that a sink writes. Nothing here does I/O.
//!
//! ```
//! use kinesis_fanout::{Record, ShardKey, format::{Encoding, Format}, store::Position};
//!
//! let mut encoder = Format::new(Encoding::Raw).encoder(&ShardKey::new("orders", "shardId-000000000000"));
//! let piece = encoder.encode(&[Record::new(Position::new("17".parse()?, 0), "hello")], 1 << 20)?;
//! assert_eq!((piece.records, piece.text.to_vec()), (1, b"hello\n".into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cloudwatch;
mod decompress;
mod escape;
mod json;
mod saved;
mod text;

pub use decompress::Decompress;
pub(crate) use json::JsonLines;
pub use saved::parse_line;
pub use text::Text;
pub(crate) use text::TextBuilder;

use crate::model::{Record, ShardKey};

/// What is written for each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// A JSON line with the data and where it came from.
    #[default]
    Json,
    /// The data and a newline.
    Raw,
    /// A JSON line for each log event of a CloudWatch Logs subscription filter. It implies gzip.
    CloudWatchLogs,
}

/// How records become lines. The default is JSON lines of the data as it is.
#[derive(Clone, Debug)]
#[must_use]
pub struct Format {
    pub(crate) encoding: Encoding,
    decompress: Option<Decompress>,
    max_unpacked: usize,
}

/// Why a record cannot be turned into lines. It never quotes the record.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(String);

/// The lines of some records.
#[derive(Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Whole lines. A record may give none, or many.
    pub text: Text,
    /// How many records they stand for.
    pub records: usize,
}

/// Encodes the records of one shard.
#[derive(Debug)]
pub struct Encoder {
    format: Format,
    lines: JsonLines,
    /// Each line is an element of a JSON array, and so ends in a comma.
    makes_elements: bool,
}

impl Default for Format {
    fn default() -> Self {
        Self::new(Encoding::default())
    }
}

impl Format {
    /// A format that unpacks nothing, unless the encoding implies it.
    pub fn new(encoding: Encoding) -> Self {
        let decompress = (encoding == Encoding::CloudWatchLogs).then_some(Decompress::Gzip);
        Self { encoding, decompress, max_unpacked: 16 << 20 }
    }

    /// Unpacks each record's data first.
    pub fn decompress(self, decompress: Decompress) -> Self {
        Self { decompress: Some(decompress), ..self }
    }

    /// A record that unpacks to more than this is refused. Default: 16 MiB.
    pub fn max_unpacked(self, bytes: usize) -> Self {
        Self { max_unpacked: bytes, ..self }
    }

    /// An encoder for the records of `shard`.
    pub fn encoder(&self, shard: &ShardKey) -> Encoder {
        Encoder { format: self.clone(), lines: JsonLines::new(shard), makes_elements: false }
    }

    #[cfg(feature = "stdout")]
    pub(crate) fn may_refuse(&self) -> bool {
        self.decompress.is_some()
    }
}

impl Encoder {
    #[cfg(feature = "http")]
    pub(crate) fn for_array(self) -> Self {
        Self { makes_elements: true, ..self }
    }

    /// Encodes records from the front until the text has reached `limit` bytes, or the next record
    /// is one that cannot be encoded.
    ///
    /// # Errors
    ///
    /// If the first record cannot be encoded.
    pub fn encode(&mut self, records: &[Record], limit: usize) -> Result<Piece, FormatError> {
        let mut text = TextBuilder::new();
        let records = self.encode_into(&mut text, records, limit)?;
        Ok(Piece { text: text.finish(), records })
    }

    pub(crate) fn encode_into(
        &mut self,
        text: &mut TextBuilder,
        records: &[Record],
        limit: usize,
    ) -> Result<usize, FormatError> {
        for (index, record) in records.iter().enumerate() {
            match self.append(record, text) {
                Ok(()) if text.len() >= limit => return Ok(index + 1),
                Ok(()) => {}
                Err(error) if index == 0 => return Err(error),
                Err(_) => return Ok(index),
            }
        }
        Ok(records.len())
    }

    /// After an error, nothing has been appended.
    fn append(&mut self, record: &Record, text: &mut TextBuilder) -> Result<(), FormatError> {
        let Format { encoding, decompress, max_unpacked } = self.format;
        let data = match decompress {
            Some(codec) => codec.unpack(record.data(), max_unpacked)?,
            None => record.data()[..].into(),
        };
        let ending = if self.makes_elements { b',' } else { b'\n' };
        match encoding {
            Encoding::Json => self.lines.write(record, data, None, text),
            Encoding::Raw
                if self.makes_elements
                    && serde_json::from_slice::<&serde_json::value::RawValue>(&data).is_err() =>
            {
                return Err(FormatError("it is not JSON, and so cannot be in an array".into()));
            }
            Encoding::Raw => text.push(data),
            Encoding::CloudWatchLogs => {
                return cloudwatch::write_events(&self.lines, record, &data, ending, text);
            }
        }
        text.tail.push(ending);
        Ok(())
    }
}
