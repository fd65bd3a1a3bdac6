//! The `stdout` and `null` sinks.

use std::{
    io::{self, Write},
    sync::Once,
    time::{Duration, Instant},
};

use super::{Independence, Link, Properties, Records, Sink, SinkError, Writer, torn_line::ends_in_mid_line};
use crate::format::{Encoder, Format, TextBuilder};

/// Small enough to stay in the processor's cache.
const PIECE_BYTES: usize = 128 << 10;
/// Batches grow up to this while they take no longer than a turn. Each costs a trip to another
/// thread, but a long one keeps other streams waiting for a slow reader.
const LARGEST_BATCH: usize = 1 << 20;
const TURN: Duration = Duration::from_millis(10);

/// Writes lines to the process's standard output. A record is safe once the write has returned,
/// which says nothing of what the reader does with it. Every error is fatal, a closed pipe included.
#[derive(Debug)]
pub struct Stdout {
    format: Format,
    first_open: Once,
}

/// Acknowledges records and writes nothing. Those that the format would refuse are still refused.
#[derive(Debug)]
pub struct Null(Format);

#[derive(Debug)]
pub struct LineWriter {
    link: Link,
    /// `None` if there is nothing to do.
    encoder: Option<Box<Encoder>>,
    open: fn() -> Box<dyn Write>,
}

fn one_at_a_time() -> Properties {
    Properties::default().independence(Independence::None)
}

impl Stdout {
    /// A sink that writes in `format`.
    pub fn new(format: Format) -> Self {
        Self { format, first_open: Once::new() }
    }
}

impl Sink for Stdout {
    type Writer = LineWriter;

    fn properties(&self) -> Properties {
        one_at_a_time().max_batch_bytes(PIECE_BYTES)
    }

    async fn open(&self, link: Link) -> Result<LineWriter, SinkError> {
        self.first_open.call_once(|| {
            if ends_in_mid_line("/dev/stdout".as_ref()) {
                // If this fails, so does the first record.
                drop(writeln!(io::stdout()));
            }
        });
        let encoder = Some(self.format.encoder(link.shard().key()).into());
        Ok(LineWriter { link, encoder, open: || Box::new(io::stdout().lock()) })
    }
}

impl Null {
    /// A sink that checks records against `format`.
    pub fn new(format: Format) -> Self {
        Self(format)
    }
}

impl Sink for Null {
    type Writer = LineWriter;

    fn properties(&self) -> Properties {
        one_at_a_time()
    }

    async fn open(&self, link: Link) -> Result<LineWriter, SinkError> {
        let encoder = self.0.may_refuse().then(|| self.0.encoder(link.shard().key()).into());
        Ok(LineWriter { link, encoder, open: || Box::new(io::sink()) })
    }
}

impl Writer for LineWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        let (Some(mut encoder), open) = (self.encoder.take(), self.open) else { return Ok(()) };
        let writing = tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            let outcome = write_lines(&mut encoder, &records, &mut open());
            let bytes: usize = records.iter().map(|record| record.data().len()).sum();
            (encoder, outcome, bytes as f64 * TURN.div_duration_f64(began.elapsed()))
        });
        let (encoder, outcome, bytes_in_a_turn) = writing.await.map_err(SinkError::fatal)?;
        self.encoder = Some(encoder);
        self.link.lane().flow.set_batch_bytes((bytes_in_a_turn as usize).clamp(PIECE_BYTES, LARGEST_BATCH));
        outcome
    }
}

fn write_lines(encoder: &mut Encoder, records: &Records, out: &mut dyn Write) -> Result<(), SinkError> {
    let mut done = 0;
    while done < records.len() {
        let mut text = TextBuilder::new();
        done += (encoder.encode_into(&mut text, &records[done..], PIECE_BYTES))
            .map_err(|error| SinkError::refused_at(done, error))?;
        (text.write_to(out).and_then(|()| out.flush())).map_err(|error| {
            SinkError::fatal(io::Error::new(error.kind(), format!("cannot write to stdout: {error}")))
        })?;
    }
    Ok(())
}
