//! The `stdout` and `null` sinks.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    sync::{Arc, Once},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::Instant};

use super::{
    Independence, Link, Properties, Records, Safe, Sink, SinkError, Writer,
    files::{self, ends_in_mid_line},
};
use crate::{
    codec::{
        Format,
        encode::{Ending, Lines},
    },
    delivery::chunked::{Chunked, Chunker, Cuts, Destination, SendError, Shape, Slice},
};

const STDOUT: &str = "/dev/stdout";
/// Small enough to stay in the processor's cache. Each costs a trip to another thread.
const CHUNK_BYTES: usize = 512 << 10;
/// Batches grow from the one to the other while they take no longer than a turn. A long one keeps
/// other streams waiting for a slow reader.
const SMALLEST_BATCH: usize = 128 << 10;
const LARGEST_BATCH: usize = 1 << 20;
const TURN: Duration = Duration::from_millis(10);
const SYNC_INTERVAL: Duration = Duration::from_millis(100);

/// Writes lines to the process's standard output. In a file, a record is safe once it is synced.
/// Elsewhere it is once the write has returned, which says nothing of what the reader does with it.
/// Every error is fatal, a closed pipe included.
#[derive(Debug)]
pub struct Stdout {
    chunker: Chunker,
    file: Option<Arc<SyncedFile>>,
    first_open: Once,
}

/// Acknowledges records and writes nothing. Those that the format would refuse are still refused.
#[derive(Debug)]
pub struct Null(Chunker);

/// Stdout, where it is a file. One sync answers for every shard that had written before it began.
#[derive(Debug)]
struct SyncedFile {
    file: File,
    /// Linux reports a failure only once, and a later sync would vouch for what was lost.
    last_began: Mutex<Result<Option<Instant>, io::ErrorKind>>,
}

impl SyncedFile {
    fn sync_what_was_written(&self, at: Instant) -> io::Result<()> {
        let (mut last_began, now) = (self.last_began.lock(), Instant::now());
        if (*last_began)? <= Some(at) {
            self.file.sync_data().inspect_err(|error| *last_began = Err(error.kind()))?;
            *last_began = Ok(Some(now));
        }
        Ok(())
    }
}

impl Stdout {
    /// A sink that writes in `format`.
    pub fn new(format: Format) -> Self {
        let file =
            files::own_output(STDOUT.as_ref()).filter(|_| Path::new(STDOUT).is_file()).map(|(_, file)| file);
        let file = file.map(|file| SyncedFile { file, last_began: Mutex::new(Ok(None)) }.into());
        Self { chunker: Chunker::new(format), file, first_open: Once::new() }
    }
}

impl Sink for Stdout {
    type Writer = Chunked;

    fn properties(&self) -> Properties {
        let safe = if self.file.is_some() { Safe::OnFlush } else { Safe::OnWrite };
        Properties::default().independence(Independence::None).safe(safe).safe_within(SYNC_INTERVAL)
    }

    async fn open(&self, link: Link) -> Result<Chunked, SinkError> {
        self.first_open.call_once(|| {
            link.lane().flow.set_turn_bytes(SMALLEST_BATCH);
            if ends_in_mid_line(STDOUT.as_ref()) {
                // If this fails, so does the first record.
                drop(writeln!(io::stdout()));
            }
        });
        let output = Output { link: link.clone(), file: self.file.clone(), written: None, flush_due: None };
        self.chunker.writer(link, Lines::encoder(&self.chunker.format, Ending::Newline), output)
    }
}

struct Output {
    link: Link,
    file: Option<Arc<SyncedFile>>,
    written: Option<Instant>,
    flush_due: Option<Instant>,
}

async fn in_background(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<(), SinkError> {
    let outcome = spawn_blocking(work).await.map_err(SinkError::fatal)?;
    outcome.map_err(|error| {
        SinkError::fatal(io::Error::new(error.kind(), format!("cannot write to stdout: {error}")))
    })
}

#[async_trait]
impl Destination for Output {
    fn shape(&self) -> Shape {
        Shape::new(CHUNK_BYTES, Cuts::Anywhere)
    }

    async fn send(&mut self, items: Slice<'_>) -> Result<(), SendError> {
        let (text, flow) = (items.text(), self.link.lane().flow.clone());
        in_background(move || {
            let (began, mut out) = (Instant::now(), io::stdout().lock());
            text.write_to(&mut out).and_then(|()| out.flush())?;
            let in_a_turn = text.len() as f64 * TURN.div_duration_f64(began.elapsed());
            flow.set_turn_bytes((in_a_turn as usize).clamp(SMALLEST_BATCH, LARGEST_BATCH));
            Ok(())
        })
        .await?;
        self.written = Some(Instant::now());
        Ok(())
    }

    fn flush_due(&mut self) -> Option<Instant> {
        self.file.as_ref().map(|_| *self.flush_due.get_or_insert_with(|| Instant::now() + SYNC_INTERVAL))
    }

    async fn flush(&mut self) -> Result<(), SinkError> {
        self.flush_due = None;
        // A tail has no checkpoint that could pass what a crash of the machine takes with it.
        if let (Some(file), Some(written), Some(_)) =
            (self.file.clone(), self.written, &self.link.shard().application)
        {
            in_background(move || file.sync_what_was_written(written)).await?;
        }
        Ok(())
    }
}

impl Null {
    /// A sink that checks records against `format`.
    pub fn new(format: Format) -> Self {
        Self(Chunker::new(format))
    }

    fn has_work(&self) -> bool {
        !self.0.format.is_plain() || self.0.format.limit.is_some()
    }
}

#[derive(Debug)]
pub struct NullWriter(Option<Chunked>);

struct Nowhere;

impl Sink for Null {
    type Writer = NullWriter;

    fn properties(&self) -> Properties {
        Properties::default().independence(if self.has_work() {
            Independence::Shards
        } else {
            Independence::None
        })
    }

    async fn open(&self, link: Link) -> Result<NullWriter, SinkError> {
        let writer = || self.0.writer(link, Lines::encoder(&self.0.format, Ending::Newline), Nowhere);
        self.has_work().then(writer).transpose().map(NullWriter)
    }
}

impl Writer for NullWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        match &mut self.0 {
            Some(writer) => Box::pin(writer.write(records)).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Destination for Nowhere {
    fn shape(&self) -> Shape {
        Shape::new(CHUNK_BYTES, Cuts::Anywhere)
    }

    async fn send(&mut self, _: Slice<'_>) -> Result<(), SendError> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_that_has_failed_never_succeeds() {
        let mut synced =
            SyncedFile { file: File::open("/dev/null").unwrap(), last_began: Mutex::new(Ok(None)) };
        synced.sync_what_was_written(Instant::now()).unwrap_err();
        synced.file = tempfile::tempfile().unwrap();
        synced.sync_what_was_written(Instant::now()).unwrap_err();
    }
}
