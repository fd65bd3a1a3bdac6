//! The `file://` and `s3://` sinks: whole objects, whose records are safe once they are durable.

mod series;
pub(super) mod storage;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use series::{Part, Serial, Series};
pub use storage::Compression;
use storage::{Place, Storage};
use tokio::{sync::OnceCell, time::Instant};

use super::{Independence, Link, Properties, Records, Safe, Sink, SinkError, Writer, pieces::Pieces};
use crate::{
    format::{Encoding, Format},
    model::{Record, StreamName},
};

const PIECE_BYTES: usize = 64 << 10;

/// Collects each stream's lines into objects named `STREAM/DATE/TIME-RANDOM.jsonl`, by the UTC time
/// of writing. An object appears whole, and its name is never used for other content.
#[derive(Debug)]
#[must_use]
pub struct Objects {
    storage: Storage,
    format: Format,
    roll_size: usize,
    roll_age: Duration,
    is_checked: OnceCell<()>,
    series: Mutex<HashMap<StreamName, Weak<Series>>>,
}

#[derive(Debug)]
pub struct ObjectWriter {
    series: Arc<Series>,
    pieces: Pieces,
    roll_size: usize,
    roll_age: Duration,
    last_part: Option<Serial>,
}

impl Objects {
    /// Files under `folder`, which is created if need be.
    pub fn in_folder(folder: impl Into<PathBuf>, format: Format) -> Self {
        Self::new(Place::Folder(folder.into()), format)
    }

    /// Objects in S3.
    #[cfg(feature = "s3")]
    pub fn in_bucket(bucket: super::Bucket, format: Format) -> Self {
        Self::new(Place::Bucket(bucket), format)
    }

    fn new(place: Place, format: Format) -> Self {
        let extension = if format.encoding == Encoding::Raw { "txt" } else { "jsonl" };
        Self {
            storage: Storage { place, extension, compression: None },
            format,
            roll_size: 32 << 20,
            roll_age: Duration::from_secs(30),
            is_checked: OnceCell::new(),
            series: Mutex::default(),
        }
    }

    /// Closes an object at this size, before compression. Default: 32 MiB.
    pub fn roll_size(self, bytes: usize) -> Self {
        Self { roll_size: bytes, ..self }
    }

    /// Closes an object this long after its first record. Default: 30 s.
    pub fn roll_age(self, age: Duration) -> Self {
        Self { roll_age: age.min(Duration::from_secs(365 * 24 * 3600)), ..self }
    }

    /// Compresses each object.
    pub fn compress(mut self, compression: Compression) -> Self {
        self.storage.compression = Some(compression);
        self
    }

    /// Creates the folder, or looks whether the bucket is there. No writer opens before this has
    /// succeeded once.
    ///
    /// # Errors
    ///
    /// If it cannot be created, or is not there.
    pub async fn check(&self) -> Result<(), SinkError> {
        self.is_checked.get_or_try_init(|| self.storage.check()).await.map(drop)
    }
}

impl Sink for Objects {
    type Writer = ObjectWriter;

    fn properties(&self) -> Properties {
        Properties::default()
            .safe(Safe::OnFlush)
            .safe_within(self.roll_age)
            .independence(Independence::Streams)
    }

    async fn open(&self, link: Link) -> Result<ObjectWriter, SinkError> {
        self.check().await?;
        let (stream, mut all) = (link.shard().stream(), self.series.lock());
        let series = all
            .get(stream)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Series::new(stream.clone(), self.storage.clone()));
        all.insert(stream.clone(), Arc::downgrade(&series));
        let pieces = Pieces { encoder: self.format.encoder(link.shard().key()), link };
        Ok(ObjectWriter {
            series,
            pieces,
            roll_size: self.roll_size,
            roll_age: self.roll_age,
            last_part: None,
        })
    }
}

impl ObjectWriter {
    /// Returns how many of the records it took.
    async fn add_piece(&mut self, records: &[Record]) -> Result<usize, SinkError> {
        while self.series.open_bytes() >= self.roll_size {
            self.series.publish_all().await?;
        }
        let (limit, copies) = (PIECE_BYTES.min(self.roll_size), self.series.storage.copies_in_memory());
        let (piece, memory) =
            match self.pieces.try_next(records, limit, |bytes| bytes * copies + size_of::<Part>())? {
                Ok(charged) => charged,
                Err(bytes) => {
                    // What we would wait for may be the memory of this very object.
                    self.pieces.link.may_begin().await?;
                    self.series.publish_all().await?;
                    self.pieces.next_after_wait(records, limit, bytes).await?
                }
            };
        let (link, last) = (self.pieces.link.clone(), records[piece.records - 1].position());
        self.last_part = Some(self.series.add(Part { link, last, text: piece.text, _memory: memory }));
        Ok(piece.records)
    }
}

impl Writer for ObjectWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        let (mut done, mut outcome) = (0, Ok(()));
        while done < records.len() && outcome.is_ok() {
            outcome = self
                .add_piece(&records[done..])
                .await
                .map_err(|error| error.after(done))
                .map(|taken| done += taken);
        }
        // Even after a refusal: only a flush lets the checkpoint pass a dead letter.
        let age = if self.series.open_bytes() >= self.roll_size { Duration::ZERO } else { self.roll_age };
        self.pieces.link.flush_at(self.series.opened().unwrap_or_else(Instant::now) + age);
        outcome
    }

    async fn flush(&mut self) -> Result<(), SinkError> {
        match self.last_part {
            Some(serial) => self.series.publish_through(serial).await,
            None => Ok(()),
        }
    }
}

impl Drop for ObjectWriter {
    fn drop(&mut self) {
        self.series.withdraw(self.pieces.link.shard());
    }
}
