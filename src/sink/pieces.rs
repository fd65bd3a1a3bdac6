//! Encoding within the budget.

use crate::{
    format::{Encoder, Piece},
    model::Record,
    sink::{Link, Reservation, SinkError},
};

/// Cuts records into pieces of text that the budget has been charged for.
#[derive(Debug)]
pub(super) struct Pieces {
    pub(super) link: Link,
    pub(super) encoder: Encoder,
}

impl Pieces {
    /// The next piece, charged with `overhead` bytes more than it takes itself.
    #[cfg(any(feature = "exec", feature = "http", feature = "postgres-table"))]
    pub(super) async fn next(
        &mut self,
        records: &[Record],
        limit: usize,
        overhead: usize,
    ) -> Result<(Piece, Reservation), SinkError> {
        match self.try_next(records, limit, |bytes| bytes + overhead)? {
            Ok(charged) => Ok(charged),
            Err(bytes) => self.next_after_wait(records, limit, bytes).await,
        }
    }

    /// A piece's size is known only once it is made. If there is no room for it, it is dropped
    /// again before the wait, and this returns what it will need.
    pub(super) fn try_next(
        &mut self,
        records: &[Record],
        limit: usize,
        cost: impl Fn(usize) -> usize,
    ) -> Result<Result<(Piece, Reservation), usize>, SinkError> {
        let piece = self.encode(records, limit)?;
        let bytes = cost(piece.memory());
        Ok(self.link.try_reserve(bytes).map(|memory| (piece, memory)).ok_or(bytes))
    }

    pub(super) async fn next_after_wait(
        &mut self,
        records: &[Record],
        limit: usize,
        bytes: usize,
    ) -> Result<(Piece, Reservation), SinkError> {
        let memory = self.link.reserve(bytes).await?;
        Ok((self.encode(records, limit)?, memory))
    }

    fn encode(&mut self, records: &[Record], limit: usize) -> Result<Piece, SinkError> {
        self.encoder.encode(records, limit).map_err(|error| SinkError::refused_at(0, error))
    }
}
