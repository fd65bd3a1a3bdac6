//! Encoding for the sinks that pull batches, with poison records set aside or stopping them.

use anyhow::bail;
use kinesis_fanout::{Batch, Record};

use super::DeadLetters;
use crate::{
    format::{Encoder, FormatOptions},
    logging::describe,
};

#[derive(Clone)]
pub(crate) struct Lines {
    pub(super) format: FormatOptions,
    dead_letters: Option<DeadLetters>,
}

/// A batch that is encoded a piece at a time, so that its output never has to fit in memory.
pub(super) struct Pieces<'a> {
    batch: &'a Batch,
    rest: std::slice::Iter<'a, Record>,
    encoder: Encoder,
    dead_letters: Option<DeadLetters>,
}

impl Lines {
    pub(super) fn new(format: FormatOptions, dead_letters: Option<DeadLetters>) -> Self {
        Self { format, dead_letters }
    }

    pub(super) fn of<'a>(&self, batch: &'a Batch) -> Pieces<'a> {
        let encoder = self.format.encoder(batch.shard());
        Pieces { batch, rest: batch.into_iter(), encoder, dead_letters: self.dead_letters.clone() }
    }
}

impl Pieces<'_> {
    /// Replaces `piece` with about `size` bytes of whole lines. Says whether there were any.
    pub(super) fn next_into(&mut self, piece: &mut Vec<u8>, size: usize) -> anyhow::Result<bool> {
        piece.clear();
        while piece.len() < size.max(1)
            && let Some(record) = self.rest.next()
        {
            if let Err(error) = self.encoder.encode(record, piece) {
                self.set_aside(record, &describe(error.as_ref()))?;
            }
        }
        Ok(!piece.is_empty())
    }

    fn set_aside(&self, record: &Record, error: &str) -> anyhow::Result<()> {
        let shard = self.batch.shard();
        let Some(dead_letters) = &self.dead_letters else {
            bail!(
                "stream {}, {}: the record {} does not decode: {error}. The checkpoint has not passed it; \
                 --dead-letter FILE sets such records aside",
                shard.stream(),
                shard.shard_id(),
                record.sequence_number(),
            );
        };
        dead_letters.append(shard, record, error)?;
        self.batch.count_dead_letter();
        Ok(())
    }
}
