//! The `file://` and `s3://` sinks: whole objects, whose records are safe once they are durable.

mod folder;
mod log;
pub(super) mod packing;
pub(super) mod place;
mod series;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use folder::Folder;
use log::Log;
pub use packing::Compression;
use packing::{Container, Packing};
use parking_lot::Mutex;
use place::Place;
use series::{Part, Serial, Series};
use tokio::{sync::OnceCell, time::Instant};

use super::{Independence, Link, Properties, Records, Safe, Sink, SinkError, Writer, pieces::Pieces};
#[cfg(feature = "parquet")]
use crate::format::{Column, parquet::Parquet};
#[cfg(feature = "jq")]
use crate::format::{FormatError, jq::Partition};
use crate::{
    format::{Encoding, Format, Group, Piece},
    model::{Record, StreamName},
};

const PIECE_BYTES: usize = 64 << 10;

/// Collects each stream's lines into objects named `STREAM/DATE/TIME-RANDOM.jsonl`, by the UTC time
/// of writing. An object appears whole, and its name is never used for other content.
///
/// ```
/// # #[cfg(feature = "parquet")] {
/// use kinesis_fanout::{format::Format, sink::Objects};
///
/// let lake = Objects::in_folder("lake", Format::default().jq(".data")?)
///     .parquet(["id:bigint".parse()?, "total:double".parse()?])?
///     .partition_by("day", ".arrived_at[:10]")?
///     .exactly_once();
/// # }
/// # Ok::<(), kinesis_fanout::format::FormatError>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Objects {
    place: Place,
    packing: Packing,
    is_exactly_once: bool,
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
        Self::new(Place::Folder(Folder(folder.into())), format)
    }

    /// Objects in S3.
    #[cfg(feature = "s3")]
    pub fn in_bucket(bucket: super::Bucket, format: Format) -> Self {
        Self::new(Place::Bucket(bucket), format)
    }

    fn new(place: Place, format: Format) -> Self {
        let container = if format.encoding == Encoding::Raw { Container::Text } else { Container::JsonLines };
        Self {
            place,
            packing: Packing::new(container),
            is_exactly_once: false,
            format,
            roll_size: 32 << 20,
            roll_age: Duration::from_secs(30),
            is_checked: OnceCell::new(),
            series: Mutex::default(),
        }
    }

    /// Closes the open objects once they have this size together, before compression.
    /// Default: 32 MiB.
    pub fn roll_size(self, bytes: usize) -> Self {
        Self { roll_size: bytes, ..self }
    }

    /// Closes an object this long after its first record. Default: 30 s.
    pub fn roll_age(self, age: Duration) -> Self {
        Self { roll_age: age.min(Duration::from_secs(365 * 24 * 3600)), ..self }
    }

    /// Compresses each object.
    pub fn compress(mut self, compression: Compression) -> Self {
        self.packing.compression = Some(compression);
        self
    }

    /// Puts objects in Hive's folders, `STREAM/NAME=value/`, in place of the date. The value is what
    /// the jq `filter` makes of the record's line. Each call adds a level.
    ///
    /// # Errors
    ///
    /// If the name or the filter is not valid.
    #[cfg(feature = "jq")]
    pub fn partition_by(mut self, name: &str, filter: &str) -> Result<Self, FormatError> {
        self.format.shape.partitions.push(Partition::new(name, filter)?);
        self.check_names()
    }

    /// Writes Parquet, compressed with Snappy unless Zstandard is [chosen](Self::compress). The members
    /// of each line fill the columns of their names. With no columns, a line's own members are those.
    ///
    /// # Errors
    ///
    /// If two columns have one name, or one can never be filled.
    #[cfg(feature = "parquet")]
    pub fn parquet(mut self, columns: impl IntoIterator<Item = Column>) -> Result<Self, FormatError> {
        let parquet = Arc::new(Parquet::new(columns.into_iter().collect(), &self.format)?);
        (self.format.shape.rows, self.packing.container) =
            (Some(parquet.clone() as _), Container::Parquet(parquet));
        self.check_names()
    }

    /// Readers let a folder's value replace a column of the same name, or refuse the two.
    #[cfg(feature = "jq")]
    fn check_names(self) -> Result<Self, FormatError> {
        let mut names: Vec<_> =
            self.format.shape.partitions.iter().map(|partition| &partition.name).collect();
        #[cfg(feature = "parquet")]
        if let Container::Parquet(parquet) = &self.packing.container {
            names.extend(parquet.columns.iter().map(|column| &column.name));
        }
        while let Some(name) = names.pop() {
            if names.iter().any(|other| other.eq_ignore_ascii_case(name)) {
                return Err(FormatError(format!(
                    "{name} names a partition and also a column or another partition. Readers make a column of each partition"
                )));
            }
        }
        Ok(self)
    }

    /// Makes each record's output appear once, whatever crashes. Each shard then has objects of its
    /// own, and a log of them under `_commits/`. The consumer needs an
    /// [`app`](crate::ConsumerBuilder::app).
    pub fn exactly_once(self) -> Self {
        Self { is_exactly_once: true, ..self }
    }

    /// Creates the folder, or looks whether the bucket is there. For exactly once it also writes
    /// `_commits/probe`, to try the store. No writer opens before this has succeeded once.
    ///
    /// # Errors
    ///
    /// If the place cannot be created, is not there, or ignores conditional writes.
    pub async fn check(&self) -> Result<(), SinkError> {
        #[cfg(feature = "parquet")]
        if let (Container::Parquet(_), Some(Compression::Gzip)) =
            (&self.packing.container, self.packing.compression)
        {
            return Err(SinkError::fatal(
                "Parquet is compressed with Snappy or Zstandard, and not with gzip",
            ));
        }
        let check = async || {
            self.place.check().await?;
            if self.is_exactly_once { log::probe(&self.place).await } else { Ok(()) }
        };
        self.is_checked.get_or_try_init(check).await.map(drop)
    }

    async fn series_of(&self, link: &Link) -> Result<Arc<Series>, SinkError> {
        let stream = link.shard().stream();
        let new = |log| Series::new(stream.clone(), self.place.clone(), self.packing.clone(), log);
        if self.is_exactly_once {
            return Ok(new(Some(Log::open(self.place.clone(), link).await?)));
        }
        let mut all = self.series.lock();
        let series = all.get(stream).and_then(Weak::upgrade).unwrap_or_else(|| new(None));
        all.insert(stream.clone(), Arc::downgrade(&series));
        Ok(series)
    }
}

impl Sink for Objects {
    type Writer = ObjectWriter;

    fn properties(&self) -> Properties {
        let independence = if self.is_exactly_once { Independence::Shards } else { Independence::Streams };
        Properties::default().safe(Safe::OnFlush).safe_within(self.roll_age).independence(independence)
    }

    async fn open(&self, link: Link) -> Result<ObjectWriter, SinkError> {
        self.check().await?;
        let series = self.series_of(&link).await?;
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
        while self.series.is_full(self.roll_size) {
            self.series.publish_all().await?;
        }
        let (limit, copies) = (PIECE_BYTES.min(self.roll_size), self.series.packing.copies_in_memory());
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
        let Piece { text, records: taken, groups: mut partitions } = piece;
        partitions.extend((!text.is_empty()).then(|| (Group::default(), text)));
        let (link, last) = (self.pieces.link.clone(), records[taken - 1].position());
        self.last_part = Some(self.series.add(Part { link, last, partitions, _memory: memory }));
        Ok(taken)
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
        let age = if self.series.is_full(self.roll_size) { Duration::ZERO } else { self.roll_age };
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
