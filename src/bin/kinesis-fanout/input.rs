//! Files of lines, as people save them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, bail, ensure};

const BUFFER_BYTES: usize = 1 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

/// The lines that are not blank, without their endings.
pub(crate) struct LineReader {
    input: BufReader<Box<dyn Read + Send>>,
    longest: usize,
    number: usize,
}

impl LineReader {
    /// `-` is stdin. A gzip or zstd file is unpacked.
    pub(crate) fn open(path: &Path, longest: usize) -> anyhow::Result<Self> {
        let source: Box<dyn Read + Send> = match path.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?),
        };
        Self::of(source, longest).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn of(source: Box<dyn Read + Send>, longest: usize) -> io::Result<Self> {
        let mut source = BufReader::new(source);
        let head = source.fill_buf()?;
        let source: Box<dyn Read + Send> = match () {
            _ if head.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            _ if head.starts_with(ZSTD) => Box::new(zstd::Decoder::with_buffer(source)?),
            _ => Box::new(source),
        };
        Ok(Self { input: BufReader::with_capacity(BUFFER_BYTES, source), longest, number: 0 })
    }

    /// The number of the line that was read last.
    pub(crate) fn number(&self) -> usize {
        self.number
    }

    /// Whether [`next_line`](Self::next_line) would return without waiting for a slow pipe.
    pub(crate) fn has_line_at_hand(&self) -> bool {
        memchr::memchr(b'\n', self.input.buffer().trim_ascii_start()).is_some()
    }

    pub(crate) fn next_line(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            let room = self.longest + UTF_8_MARK.len() + b"\r\n".len();
            let mut input = (&mut self.input).take(room as u64);
            if input.read_until(b'\n', &mut line).context("cannot read the input")? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if self.number == 1 && is_utf_16(&line) {
                bail!(
                    "the input is in UTF-16. Save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`"
                );
            }
            // Files that were joined with `cat` have a mark in the middle too.
            if line.starts_with(UTF_8_MARK) {
                line.drain(..UTF_8_MARK.len());
            }
            line.pop_if(|last| *last == b'\n');
            line.pop_if(|last| *last == b'\r');
            ensure!(
                line.len() <= self.longest,
                "line {} is longer than {} MiB",
                self.number,
                self.longest >> 20
            );
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
        }
    }
}

fn is_utf_16(first_line: &[u8]) -> bool {
    matches!(
        first_line,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]
    )
}
