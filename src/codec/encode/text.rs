//! Output that can be far longer than the memory that it takes. Ten megabytes of NUL are sixty as
//! JSON, and each of a record's lines repeats its position. So what outgrows its record is kept
//! compressed, and unpacked a block at a time on its way out.

use std::{io, ops::Range};

use bytes::Bytes;

use crate::codec::escape::escape_inside;

const BLOCK: usize = 64 << 10;
/// What a record's output may have, beyond twice its data, before it is packed.
const UNPACKED_ALLOWANCE: usize = 1 << 20;
const SEGMENT_OVERHEAD: usize = 128;
/// A connection buffers a few blocks that have been unpacked.
const UNPACKING_OVERHEAD: usize = 8 * BLOCK;

/// Encoded items. A clone is cheap.
#[derive(Clone, Default)]
pub(crate) struct Text {
    /// Each with the offset at which it ends.
    segments: Vec<(usize, Segment)>,
}

#[derive(Clone)]
enum Segment {
    Plain(Bytes),
    /// A part of one block in Zstandard.
    Packed(Bytes, Range<usize>),
}

impl Segment {
    fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Packed(_, part) => part.len(),
        }
    }

    fn memory(&self) -> usize {
        let (Self::Plain(bytes) | Self::Packed(bytes, _)) = self;
        bytes.len() + SEGMENT_OVERHEAD
    }

    fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Plain(bytes) => Self::Plain(bytes.slice(range)),
            Self::Packed(bytes, part) => {
                Self::Packed(bytes.clone(), part.start + range.start..part.start + range.end)
            }
        }
    }

    fn unpack(self) -> io::Result<Bytes> {
        match self {
            Self::Plain(bytes) => Ok(bytes),
            Self::Packed(bytes, part) => Ok(Bytes::from(zstd::bulk::decompress(&bytes, BLOCK)?).slice(part)),
        }
    }
}

impl Text {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.segments.last().map_or(0, |(end, _)| *end)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn memory(&self) -> usize {
        let is_packed = self.segments.iter().any(|(_, segment)| matches!(segment, Segment::Packed(..)));
        self.segments.iter().map(|(_, segment)| segment.memory()).sum::<usize>()
            + usize::from(is_packed) * UNPACKING_OVERHEAD
    }

    /// Its bytes, in pieces. What was never packed is not cut. Only a lack of memory is an error.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = io::Result<Bytes>> + Send + Sync + use<> {
        self.segments.clone().into_iter().map(|(_, segment)| segment.unpack())
    }

    pub(crate) fn in_one_piece(&self) -> Option<&Bytes> {
        if let [(_, Segment::Plain(bytes))] = &self.segments[..] { Some(bytes) } else { None }
    }

    /// Its bytes in small pieces, so that a connection shows its progress.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = io::Result<Bytes>> + Send + Sync + use<> {
        let text = self.clone();
        (0..text.len())
            .step_by(BLOCK)
            .flat_map(move |start| text.slice(start..text.len().min(start + BLOCK)).pieces())
    }

    pub(crate) fn write_to(&self, out: &mut (impl io::Write + ?Sized)) -> io::Result<()> {
        self.pieces().try_for_each(|piece| out.write_all(&piece?))
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let mut part = Self::default();
        for (end, segment) in &self.segments[self.segments.partition_point(|(end, _)| *end <= range.start)..]
        {
            let start = end - segment.len();
            if start >= range.end {
                break;
            }
            part.push(segment.slice(range.start.saturating_sub(start)..range.end.min(*end) - start));
        }
        part
    }

    pub(crate) fn append(&mut self, other: &Self) {
        other.segments.iter().for_each(|(_, segment)| self.push(segment.clone()));
    }

    fn push(&mut self, segment: Segment) {
        if segment.len() > 0 {
            self.segments.push((self.len() + segment.len(), segment));
        }
    }
}

impl From<Bytes> for Text {
    fn from(bytes: Bytes) -> Self {
        let mut text = Self::default();
        text.push(Segment::Plain(bytes));
        text
    }
}

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Text").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct TextBuilder {
    text: Text,
    text_memory: usize,
    /// What follows the text's last segment.
    pub(crate) tail: Vec<u8>,
    /// The length from which it packs.
    packs_from: Option<usize>,
}

impl TextBuilder {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { tail: Vec::with_capacity(bytes), ..Self::default() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.text.len() + self.tail.len()
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.text_memory + self.tail.len()
    }

    #[inline]
    pub(crate) fn begin_record(&mut self, data_bytes: usize) {
        self.packs_from = Some(self.len() + 2 * data_bytes + UNPACKED_ALLOWANCE);
    }

    pub(super) fn pack_if_due(&mut self) {
        if self.tail.len() < BLOCK || self.packs_from.is_none_or(|length| self.len() < length) {
            return;
        }
        for block in std::mem::take(&mut self.tail).chunks(BLOCK) {
            self.push_segment(match zstd::bulk::compress(block, 1) {
                Ok(packed) => Segment::Packed(Bytes::copy_from_slice(&packed), 0..block.len()),
                Err(_) => Segment::Plain(Bytes::copy_from_slice(block)),
            });
        }
    }

    fn push_segment(&mut self, segment: Segment) {
        self.text_memory += segment.memory();
        self.text.push(segment);
    }

    #[inline]
    fn push_in_blocks(&mut self, data: &[u8], block: usize, convert: impl Fn(&[u8], &mut Vec<u8>)) {
        if data.len() <= block {
            return convert(data, &mut self.tail);
        }
        for part in data.chunks(block) {
            convert(part, &mut self.tail);
            self.pack_if_due();
        }
    }

    pub(crate) fn push(&mut self, data: &[u8]) {
        self.push_in_blocks(data, BLOCK, |part, out| out.extend_from_slice(part));
    }

    /// Appends UTF-8 as a JSON string.
    #[inline]
    pub(crate) fn push_string(&mut self, text: &[u8]) {
        self.tail.push(b'"');
        self.push_in_blocks(text, BLOCK, escape_inside);
        self.tail.push(b'"');
    }

    pub(crate) fn push_base64(&mut self, data: &[u8]) {
        // Whole groups of three bytes, so that only the last has padding.
        self.push_in_blocks(data, BLOCK / 4 * 3, |part, out| base64_simd::STANDARD.encode_append(part, out));
    }

    /// Copies what is plain, so that many small parts become one and let their chunk go.
    pub(crate) fn append(&mut self, other: &Text) {
        for (_, segment) in &other.segments {
            match segment {
                Segment::Plain(bytes) => self.tail.extend_from_slice(bytes),
                Segment::Packed(..) => {
                    self.cut_tail();
                    self.push_segment(segment.clone());
                }
            }
        }
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.tail.truncate(length.saturating_sub(self.text.len()));
        self.text = self.text.slice(0..length);
    }

    fn cut_tail(&mut self) {
        let mut tail = std::mem::take(&mut self.tail);
        if tail.capacity() > tail.len() + tail.len() / 4 {
            tail.shrink_to_fit();
        }
        self.push_segment(Segment::Plain(tail.into()));
    }

    pub(crate) fn finish(mut self) -> Text {
        self.cut_tail();
        self.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn bytes_of(text: &Text) -> Vec<u8> {
        text.blocks().collect::<io::Result<Vec<_>>>().unwrap().concat()
    }

    proptest! {
        #![proptest_config(seeded(8))]

        #[test]
        fn what_outgrows_its_record_is_packed_and_any_slice_reads_back(one: prop::sample::Index, other: prop::sample::Index) {
            let data = "\0é\"😀".repeat(UNPACKED_ALLOWANCE / 8);
            let mut builder = TextBuilder::default();
            builder.begin_record(0);
            builder.push_string(data.as_bytes());
            let (text, whole) = (builder.finish(), serde_json::to_vec(&data).unwrap());
            let [one, other] = [one, other].map(|at| at.index(whole.len()));
            let range = one.min(other)..one.max(other);
            prop_assert!(text.memory() < data.len() && bytes_of(&text) == whole);
            prop_assert!(bytes_of(&text.slice(range.clone())) == whole[range]);
        }
    }
}
