//! An object that is still in memory.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use kinesis_fanout::{Ack, StreamName};
use object_store::{PutPayload, PutPayloadMut, path::Path};
use tokio::time::Instant;

use crate::format::Codec;

pub(super) struct Draft {
    pub(super) opened: Instant,
    pub(super) unpacked_bytes: usize,
    pub(super) acks: Vec<Ack>,
    body: Option<Body>,
}

enum Body {
    Plain(Blocks),
    Gzip(GzEncoder<Blocks>),
    Zstd(zstd::Encoder<'static, Blocks>),
}

/// Blocks, since a vector that doubles would take twice its share of the budget.
struct Blocks(PutPayloadMut);

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body {
    fn new(codec: Option<Codec>) -> io::Result<Self> {
        let blocks = Blocks(PutPayloadMut::new().with_block_size(64 << 10));
        Ok(match codec {
            None => Self::Plain(blocks),
            Some(Codec::Gzip) => Self::Gzip(GzEncoder::new(blocks, Compression::fast())),
            Some(Codec::Zstd) => Self::Zstd(zstd::Encoder::new(blocks, 1)?),
        })
    }
}

impl Draft {
    pub(super) fn new() -> Self {
        Self { opened: Instant::now(), unpacked_bytes: 0, acks: Vec::new(), body: None }
    }

    pub(super) fn append(&mut self, lines: &[u8], codec: Option<Codec>) -> io::Result<()> {
        self.unpacked_bytes += lines.len();
        let body = self.body.take().map_or_else(|| Body::new(codec), Ok)?;
        match self.body.insert(body) {
            Body::Plain(blocks) => blocks.write_all(lines),
            Body::Gzip(encoder) => encoder.write_all(lines),
            Body::Zstd(encoder) => encoder.write_all(lines),
        }
    }

    pub(super) fn seal(&mut self) -> io::Result<PutPayload> {
        Ok(match self.body.take() {
            None => PutPayload::new(),
            Some(Body::Plain(blocks)) => blocks.0.freeze(),
            Some(Body::Gzip(encoder)) => encoder.finish()?.0.freeze(),
            Some(Body::Zstd(encoder)) => encoder.finish()?.0.freeze(),
        })
    }
}

/// Names sort by the time of writing, which within a shard is the order of the records.
pub(super) fn unique_path(stream: &StreamName, codec: Option<Codec>) -> Path {
    let now = jiff::Timestamp::now();
    let suffix = match codec {
        None => "",
        Some(Codec::Gzip) => ".gz",
        Some(Codec::Zstd) => ".zst",
    };
    let name = format!("{}-{:016x}.jsonl{suffix}", now.strftime("%Y%m%dT%H%M%S%.6fZ"), fastrand::u64(..));
    // Each part is escaped, so a stream named `..` stays inside the prefix.
    Path::from_iter([stream.as_str(), &now.strftime("%Y-%m-%d").to_string(), &name])
}
