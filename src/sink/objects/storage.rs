//! Naming an object, compressing it, and making it durable.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use flate2::write::GzEncoder;
use tokio::task::spawn_blocking;

use crate::{format::Text, model::StreamName, sink::SinkError};

const BLOCK_BYTES: usize = 64 << 10;
/// No reader's `*.jsonl` matches a file that is still being written.
const STAGING_SUFFIX: &str = "#1";

/// How [`Objects`](super::Objects) are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// gzip, which adds `.gz`.
    Gzip,
    /// Zstandard, which adds `.zst`.
    Zstd,
}

#[derive(Clone, Debug)]
pub(in crate::sink) enum Place {
    Folder(PathBuf),
    #[cfg(feature = "s3")]
    Bucket(crate::sink::Bucket),
}

#[derive(Clone, Debug)]
pub(in crate::sink) struct Storage {
    pub(in crate::sink) place: Place,
    pub(in crate::sink) extension: &'static str,
    pub(in crate::sink) compression: Option<Compression>,
}

#[derive(Debug)]
pub(in crate::sink) struct Object {
    name: String,
    content: Text,
}

impl Storage {
    pub(super) async fn check(&self) -> Result<(), SinkError> {
        match &self.place {
            Place::Folder(folder) => fs::create_dir_all(folder).map_err(|error| {
                SinkError::fatal(format!("cannot create the sink's folder {}: {error}", folder.display()))
            }),
            #[cfg(feature = "s3")]
            Place::Bucket(bucket) => bucket.check().await,
        }
    }

    /// The lines are kept beside their compressed form until it is durable.
    pub(super) fn copies_in_memory(&self) -> usize {
        1 + usize::from(self.compression.is_some())
    }

    pub(in crate::sink) async fn prepare(
        &self,
        stream: &StreamName,
        text: Text,
    ) -> Result<Object, SinkError> {
        let name = self.unique_name(stream);
        let Some(compression) = self.compression.filter(|_| !text.is_empty()) else {
            return Ok(Object { name, content: text });
        };
        let compressed =
            spawn_blocking(move || compress(&text, compression)).await.map_err(SinkError::fatal)?;
        Ok(Object { name, content: compressed.map_err(SinkError::fatal)? })
    }

    /// Names sort by the time of writing, which within a shard is the order of the records.
    fn unique_name(&self, stream: &StreamName) -> String {
        let suffix = match self.compression {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        let now = jiff::Timestamp::now().strftime("%Y-%m-%d/%Y%m%dT%H%M%S%.6fZ");
        format!("{}/{now}-{:016x}.{}{suffix}", folder_name(stream), fastrand::u64(..), self.extension)
    }

    pub(in crate::sink) async fn put(&self, Object { name, content }: &Object) -> Result<(), SinkError> {
        match &self.place {
            _ if content.is_empty() => Ok(()),
            Place::Folder(folder) => {
                let (path, content) = (folder.join(name), content.clone());
                let written =
                    spawn_blocking(move || write_file(&path, &content)).await.map_err(SinkError::fatal)?;
                written.map_err(|error| SinkError::unavailable(format!("cannot write {name}: {error}")))
            }
            #[cfg(feature = "s3")]
            Place::Bucket(bucket) => bucket.put(name, content).await,
        }
    }
}

/// A stream may be named `..`, and one in a replayed file anything at all.
fn folder_name(stream: &StreamName) -> String {
    let is_only_dots = matches!(stream.as_str(), "." | "..");
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || (b"_-.".contains(&byte) && !is_only_dots) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    if stream.as_str().is_empty() { "%".into() } else { stream.as_str().bytes().map(escape).collect() }
}

fn write_file(path: &Path, content: &Text) -> io::Result<()> {
    let mut staging = path.as_os_str().to_owned();
    staging.push(STAGING_SUFFIX);
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let write = || {
        let mut file = BufWriter::with_capacity(BLOCK_BYTES, File::create(&staging)?);
        content.write_to(&mut file)?;
        file.into_inner()?.sync_all()?;
        fs::rename(&staging, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staging)))?;
    // The file's entry, and those of the day's and the stream's folders, which may be new.
    path.ancestors()
        .skip(1)
        .take(if cfg!(unix) { 3 } else { 0 })
        .try_for_each(|folder| File::open(folder)?.sync_all())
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

fn compress(text: &Text, compression: Compression) -> io::Result<Text> {
    let blocks = BufWriter::with_capacity(BLOCK_BYTES, Blocks(Text::default()));
    let blocks = match compression {
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(blocks, flate2::Compression::fast());
            text.write_to(&mut encoder).and_then(|()| encoder.finish())?
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(blocks, 1)?;
            text.write_to(&mut encoder).and_then(|()| encoder.finish())?
        }
    };
    Ok(blocks.into_inner().map_err(io::IntoInnerError::into_error)?.0)
}
