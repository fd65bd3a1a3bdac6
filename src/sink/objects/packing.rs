//! From lines to an object: its name, and its content compressed or as Parquet.

use std::{
    io::{self, BufWriter, Write},
    sync::LazyLock,
    time::Duration,
};

use bytes::Bytes;
use flate2::write::GzEncoder;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::place::escape;
#[cfg(feature = "parquet")]
use crate::format::parquet::Parquet;
use crate::{
    format::{Group, Text},
    model::StreamName,
    sink::SinkError,
};

const BLOCK_BYTES: usize = 64 << 10;
const MOST_COMPRESSORS: usize = 16;

/// A compressor's own memory is outside the budget, and the allocator keeps what each thread has
/// used. So only a few run at once, and always on the same threads.
static COMPRESSORS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let threads = (Handle::current().metrics().num_workers() + 1).min(MOST_COMPRESSORS);
    let mut builder = Builder::new_current_thread();
    builder.thread_name("compressor").max_blocking_threads(threads).thread_keep_alive(Duration::MAX).build()
});

/// How [`Objects`](super::Objects) are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// gzip, which adds `.gz`. It is not for Parquet.
    Gzip,
    /// Zstandard, which adds `.zst` unless it is inside Parquet.
    Zstd,
}

#[derive(Clone, Debug)]
pub(super) enum Container {
    JsonLines,
    Text,
    #[cfg(feature = "parquet")]
    Parquet(std::sync::Arc<Parquet>),
}

#[derive(Clone, Debug)]
pub(super) struct Packing {
    pub(super) container: Container,
    pub(super) compression: Option<Compression>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub(super) name: String,
    pub(super) content: Text,
}

/// Names sort by the time of writing, which within a shard is the order of the records.
pub(in crate::sink) fn unique_name(stream: &StreamName, partition: &Group, extension: &str) -> String {
    let now = jiff::Timestamp::now();
    let folder = if partition.0.is_empty() { &now.strftime("%Y-%m-%d").to_string() } else { &partition.0 };
    let (stream, time) = (escape(stream.as_str()), now.strftime("%Y%m%dT%H%M%S%.6fZ"));
    format!("{stream}/{folder}/{time}-{:016x}.{extension}", fastrand::u64(..))
}

impl Packing {
    pub(super) fn new(container: Container) -> Self {
        Self { container, compression: None }
    }

    fn converts(&self) -> bool {
        self.compression.is_some() || !matches!(self.container, Container::JsonLines | Container::Text)
    }

    /// The lines are kept beside their packed form until it is durable.
    pub(super) fn copies_in_memory(&self) -> usize {
        1 + usize::from(self.converts())
    }

    fn extension(&self) -> String {
        let suffix = match self.compression {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        match self.container {
            Container::JsonLines => format!("jsonl{suffix}"),
            Container::Text => format!("txt{suffix}"),
            #[cfg(feature = "parquet")]
            Container::Parquet(_) => "parquet".into(),
        }
    }

    pub(super) async fn pack(
        &self,
        stream: &StreamName,
        partitions: impl IntoIterator<Item = (Group, Text)>,
    ) -> Result<Vec<Object>, SinkError> {
        let extension = self.extension();
        let object =
            |(partition, content)| Object { name: unique_name(stream, &partition, &extension), content };
        let mut objects: Vec<_> =
            partitions.into_iter().filter(|(_, lines)| !lines.is_empty()).map(object).collect();
        if !self.converts() {
            return Ok(objects);
        }
        let compressors = COMPRESSORS.as_ref().map_err(SinkError::fatal)?;
        let packing = self.clone();
        let convert_all = move || -> io::Result<_> {
            for object in &mut objects {
                object.content = packing.convert(&object.content)?;
            }
            Ok(objects)
        };
        let converted = AbortOnDropHandle::new(compressors.spawn_blocking(convert_all));
        converted.await.map_err(SinkError::fatal)?.map_err(SinkError::fatal)
    }

    fn convert(&self, lines: &Text) -> io::Result<Text> {
        let blocks = BufWriter::with_capacity(BLOCK_BYTES, Blocks(Text::default()));
        let blocks = match (&self.container, self.compression) {
            #[cfg(feature = "parquet")]
            (Container::Parquet(parquet), compression) => {
                use parquet::basic::Compression::{SNAPPY, ZSTD};
                parquet.convert(lines, compression.map_or(SNAPPY, |_| ZSTD(Default::default())), blocks)?
            }
            (_, None) => return Ok(lines.clone()),
            (_, Some(Compression::Gzip)) => {
                let mut encoder = GzEncoder::new(blocks, flate2::Compression::fast());
                lines.write_to(&mut encoder).and_then(|()| encoder.finish())?
            }
            (_, Some(Compression::Zstd)) => {
                let mut encoder = zstd::Encoder::new(blocks, 1)?;
                lines.write_to(&mut encoder).and_then(|()| encoder.finish())?
            }
        };
        Ok(blocks.into_inner().map_err(io::IntoInnerError::into_error)?.0)
    }
}

/// Blocks, since a vector that doubles would take twice what the budget was charged.
struct Blocks(Text);

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(&Bytes::copy_from_slice(bytes).into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
