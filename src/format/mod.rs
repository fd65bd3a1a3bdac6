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
#[cfg(any(feature = "parquet", feature = "postgres-table"))]
mod columns;
#[cfg(feature = "postgres-table")]
pub(crate) mod copy;
mod decompress;
mod escape;
mod groups;
#[cfg(feature = "jq")]
pub(crate) mod jq;
mod json;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod saved;
mod text;

use std::borrow::Cow;

#[cfg(any(feature = "parquet", feature = "postgres-table"))]
pub use columns::{Column, ColumnType};
pub use decompress::Decompress;
pub(crate) use groups::Group;
use groups::Groups;
#[cfg(feature = "file")]
pub(crate) use groups::MOST_GROUPS;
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
    #[cfg(feature = "jq")]
    pub(crate) shape: jq::Shape,
}

/// Why a record cannot be turned into lines, or a filter or column is not valid. It never quotes the record.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(pub(crate) String);

/// The lines of some records.
#[derive(Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Whole lines. A record may give none, or many.
    pub text: Text,
    /// How many records they stand for.
    pub records: usize,
    /// The lines that belong to a group, which are not in `text`.
    #[cfg_attr(not(any(feature = "file", feature = "postgres-table")), allow(dead_code))]
    pub(crate) groups: Vec<(Group, Text)>,
}

#[cfg(any(feature = "exec", feature = "file", feature = "http", feature = "postgres-table"))]
impl Piece {
    pub(crate) fn memory(&self) -> usize {
        /// A group's place in maps, and the object that it becomes.
        const GROUP_OVERHEAD: usize = 512;
        let of_group = |(group, text): &(Group, Text)| text.memory() + 3 * group.0.len() + GROUP_OVERHEAD;
        self.text.memory() + self.groups.iter().map(of_group).sum::<usize>()
    }
}

/// Encodes the records of one shard.
#[derive(Debug)]
pub struct Encoder {
    format: Format,
    #[cfg(feature = "jq")]
    shard: ShardKey,
    lines: JsonLines,
    groups: Groups,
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
        Self {
            encoding,
            decompress,
            max_unpacked: 16 << 20,
            #[cfg(feature = "jq")]
            shape: jq::Shape::default(),
        }
    }

    /// Unpacks each record's data first.
    pub fn decompress(self, decompress: Decompress) -> Self {
        Self { decompress: Some(decompress), ..self }
    }

    /// A record that unpacks to more than this, or whose filter or row gives more, is refused.
    /// Default: 16 MiB.
    pub fn max_unpacked(self, bytes: usize) -> Self {
        Self { max_unpacked: bytes, ..self }
    }

    /// Runs a jq filter on each JSON line, with `.data` parsed where it is JSON. Each output becomes
    /// a line, so a filter with no output drops the record, and one that fails refuses it. With
    /// [`Encoding::Raw`], a string is written without its quotes.
    ///
    /// ```
    /// use kinesis_fanout::{Record, ShardKey, format::Format, store::Position};
    ///
    /// let mut encoder = Format::default().jq(".data.items[]")?.encoder(&ShardKey::new("orders", "0"));
    /// let piece = encoder.encode(&[Record::new(Position::new("17".parse()?, 0), r#"{"items":[1,2]}"#)], 100)?;
    /// assert_eq!(piece.text.to_vec(), b"1\n2\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the filter is not valid.
    #[cfg(feature = "jq")]
    pub fn jq(mut self, filter: &str) -> Result<Self, FormatError> {
        self.shape.filter = Some(jq::Filter::compile(filter)?);
        Ok(self)
    }

    /// An encoder for the records of `shard`.
    pub fn encoder(&self, shard: &ShardKey) -> Encoder {
        Encoder {
            format: self.clone(),
            #[cfg(feature = "jq")]
            shard: shard.clone(),
            lines: JsonLines::new(shard),
            groups: Groups::default(),
            makes_elements: false,
        }
    }

    #[cfg(feature = "stdout")]
    pub(crate) fn may_refuse(&self) -> bool {
        self.decompress.is_some() || !self.is_plain()
    }

    #[cfg(feature = "http")]
    pub(crate) fn gives_one_line_each(&self) -> bool {
        self.encoding != Encoding::CloudWatchLogs && self.is_plain()
    }

    #[cfg(any(feature = "http", feature = "stdout"))]
    fn is_plain(&self) -> bool {
        #[cfg(feature = "jq")]
        return self.shape.is_plain();
        #[cfg(not(feature = "jq"))]
        true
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
        Ok(Piece { text: text.finish(), records, groups: self.groups.finish() })
    }

    pub(crate) fn encode_into(
        &mut self,
        text: &mut TextBuilder,
        records: &[Record],
        limit: usize,
    ) -> Result<usize, FormatError> {
        for (index, record) in records.iter().enumerate() {
            match self.append(record, text) {
                Ok(()) if text.len() >= limit || self.groups.is_full(limit) => return Ok(index + 1),
                Ok(()) => {}
                Err(error) if index == 0 => return Err(error),
                Err(_) => return Ok(index),
            }
        }
        Ok(records.len())
    }

    /// After an error, nothing has been appended.
    fn append(&mut self, record: &Record, text: &mut TextBuilder) -> Result<(), FormatError> {
        let data = match self.format.decompress {
            Some(codec) => codec.unpack(record.data(), self.format.max_unpacked)?,
            None => record.data()[..].into(),
        };
        #[cfg(feature = "jq")]
        if !self.format.shape.is_plain() {
            return self.append_shaped(record, data, text);
        }
        self.append_plain(record, data, text)
    }

    fn ending(&self) -> u8 {
        if self.makes_elements { b',' } else { b'\n' }
    }

    fn append_plain(
        &mut self,
        record: &Record,
        data: Cow<'_, [u8]>,
        text: &mut TextBuilder,
    ) -> Result<(), FormatError> {
        let ending = self.ending();
        match self.format.encoding {
            Encoding::Json => self.lines.write(record, data, None, text),
            Encoding::Raw
                if self.makes_elements
                    && serde_json::from_slice::<&serde_json::value::RawValue>(&data).is_err() =>
            {
                return Err(FormatError("it is not JSON, and so cannot be in an array".into()));
            }
            Encoding::Raw => text.push(data),
            Encoding::CloudWatchLogs => {
                return cloudwatch::Events::parse(&self.lines, record, &data)
                    .map(|events| events.write(ending, text));
            }
        }
        text.tail.push(ending);
        Ok(())
    }
}
