//! From lines to an object: its name, and its content compressed or as Parquet.

use std::{
    fmt,
    io::{self, Write},
    sync::Arc,
};

use bytes::Bytes;
use flate2::write::GzEncoder;

use super::place::escape;
use crate::{
    clock::wall_time,
    codec::{
        Encoding, Format,
        encode::{Encode, Ending, Group, Lines, Text},
    },
    delivery::CpuPool,
    model::StreamName,
    sink::SinkError,
};

const BLOCK_BYTES: usize = 64 << 10;

/// How [`Objects`](super::Objects) are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// gzip, which adds `.gz`. It is not for Parquet.
    Gzip,
    /// Zstandard, which adds `.zst` unless it is inside Parquet.
    Zstd,
}

/// A kind of file.
pub(super) trait Container: fmt::Debug + Send + Sync {
    fn encoder(self: Arc<Self>, format: &Format) -> Box<dyn Encode>;

    /// It fails if the file cannot have this compression.
    fn extension(&self, compression: Option<Compression>) -> Result<String, SinkError>;

    /// Whether items are a file as they stand.
    fn is_plain(&self, compression: Option<Compression>) -> bool;

    fn write(
        &self,
        items: &Text,
        compression: Option<Compression>,
        file: &mut (dyn Write + Send),
    ) -> io::Result<()>;

    fn column_names(&self) -> Vec<&str> {
        Vec::new()
    }
}

#[derive(Debug)]
pub(super) struct LineFile(pub(super) Encoding);

impl Container for LineFile {
    fn encoder(self: Arc<Self>, format: &Format) -> Box<dyn Encode> {
        Lines::encoder(format, Ending::Newline)
    }

    fn extension(&self, compression: Option<Compression>) -> Result<String, SinkError> {
        let suffix = match compression {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        Ok(format!("{}{suffix}", if self.0 == Encoding::Raw { "txt" } else { "jsonl" }))
    }

    fn is_plain(&self, compression: Option<Compression>) -> bool {
        compression.is_none()
    }

    fn write(
        &self,
        lines: &Text,
        compression: Option<Compression>,
        file: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        match compression {
            None => lines.write_to(file),
            Some(Compression::Gzip) => {
                let mut encoder = GzEncoder::new(file, flate2::Compression::fast());
                lines.write_to(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, 1)?;
                lines.write_to(&mut encoder).and_then(|()| encoder.do_finish())
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Packing {
    pub(super) container: Arc<dyn Container>,
    pub(super) compression: Option<Compression>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub(super) name: String,
    pub(super) partition: Group,
    pub(super) content: Text,
}

/// Names sort by the time of writing, which within a shard is the order of the records.
pub(in crate::sink) fn unique_name(stream: &StreamName, partition: &Group, extension: &str) -> String {
    let now = jiff::Timestamp::try_from(wall_time()).unwrap_or_default();
    let folder =
        if partition.place.is_empty() { &now.strftime("%Y-%m-%d").to_string() } else { &partition.place };
    let (stream, time) = (escape(stream.as_str()), now.strftime("%Y%m%dT%H%M%S%.6fZ"));
    format!("{stream}/{folder}/{time}-{:016x}.{extension}", fastrand::u64(..))
}

impl Packing {
    fn converts(&self) -> bool {
        !self.container.is_plain(self.compression)
    }

    /// The lines are kept beside their packed form until it is durable.
    pub(super) fn copies_in_memory(&self) -> usize {
        1 + usize::from(self.converts())
    }

    pub(super) async fn pack(
        &self,
        stream: &StreamName,
        partitions: impl IntoIterator<Item = (Group, Text)>,
        pool: &CpuPool,
    ) -> Result<Vec<Object>, SinkError> {
        let extension = self.container.extension(self.compression)?;
        let object = |(partition, content)| Object {
            name: unique_name(stream, &partition, &extension),
            partition,
            content,
        };
        let mut objects: Vec<_> =
            partitions.into_iter().filter(|(_, lines)| !lines.is_empty()).map(object).collect();
        if !self.converts() {
            return Ok(objects);
        }

        let packing = self.clone();
        let convert_all = move || -> io::Result<_> {
            for object in &mut objects {
                object.content = packing.convert(&object.content)?;
            }
            Ok(objects)
        };
        pool.run(convert_all).await.map_err(SinkError::fatal)?.map_err(SinkError::fatal)
    }

    fn convert(&self, lines: &Text) -> io::Result<Text> {
        let mut blocks = Blocks::default();
        self.container.write(lines, self.compression, &mut blocks)?;
        blocks.last.shrink_to_fit();
        blocks.end_block();
        Ok(blocks.full)
    }
}

/// Blocks, since a vector that doubles would take twice what the budget was charged.
#[derive(Default)]
struct Blocks {
    full: Text,
    last: Vec<u8>,
}

impl Blocks {
    fn end_block(&mut self) {
        self.full.append(&Bytes::from(std::mem::take(&mut self.last)).into());
    }
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.last.len() == BLOCK_BYTES {
            self.end_block();
        }
        let room = BLOCK_BYTES - self.last.len();
        self.last.reserve_exact(room);
        self.last.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
