//! What the user's code holds, and what letting go of it gives back.

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{Lane, Permit, lane_state::Delivery, ledger::DeliveryId};
use crate::model::{Record, ShardId, ShardKey, StreamName};

/// The shard that a batch came from, under one holding of its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardContext {
    key: ShardKey,
    fencing_token: u64,
}

impl ShardContext {
    pub(crate) fn new(key: ShardKey, fencing_token: u64) -> Self {
        Self { key, fencing_token }
    }

    /// The stream and the shard's id, as one key for a map.
    pub fn key(&self) -> &ShardKey {
        &self.key
    }

    /// The stream.
    pub fn stream(&self) -> &StreamName {
        self.key.stream()
    }

    /// The shard's id.
    pub fn shard_id(&self) -> &ShardId {
        self.key.shard_id()
    }

    /// A number that grows each time the shard's lease is taken. A destination that refuses a
    /// lower token than it has seen is safe from a worker that froze with a batch in hand.
    pub fn fencing_token(&self) -> u64 {
        self.fencing_token
    }
}

/// Records of one shard, in order; never none.
///
/// A batch holds one of its shard's credits and its share of the byte budget until it is gone.
/// Dropped without [`ack`](Self::ack) or [`defer`](Self::defer), it is delivered again, with all
/// that followed it in its shard. In a [`Handler`](crate::Handler), returning `Ok` is enough.
#[must_use = "a batch that is dropped without `ack` or `defer` is delivered again"]
pub struct Batch {
    ack: Ack,
    loan: Arc<Loan>,
    records: Range<usize>,
}

impl Batch {
    pub(super) fn new(lane: Arc<Lane>, delivery: Delivery) -> Self {
        Self {
            ack: Ack::new(Target::Delivery(lane, delivery.id), Outcome::Abandon),
            loan: Arc::new(Loan(delivery.event)),
            records: delivery.records,
        }
    }

    /// The records.
    pub fn records(&self) -> &[Record] {
        &self.loan.0.records[self.records.clone()]
    }

    /// Where the records came from.
    pub fn shard(&self) -> &ShardContext {
        self.loan.0.credit.lane.shard()
    }

    /// Says that the records are processed and safe. Batches may be acknowledged in any order; the
    /// checkpoint moves over those with none outstanding before them.
    pub fn ack(self) {
        self.ack.ack();
    }

    /// Frees the records and the credit now, and returns a token to acknowledge later.
    ///
    /// ```no_run
    /// # use kinesis_fanout::Batch;
    /// # fn example(batch: Batch, file: &mut std::fs::File) -> std::io::Result<()> {
    /// # use std::io::Write;
    /// for record in &batch {
    ///     file.write_all(record.data())?;
    /// }
    /// let ack = batch.defer();
    /// // More batches, and then:
    /// file.sync_all()?;
    /// ack.ack();
    /// # Ok(()) }
    /// ```
    pub fn defer(mut self) -> Ack {
        self.ack.on_drop = Outcome::Abandon;
        self.ack
    }

    /// Adds one to the shard's count of dead letters, for a record that your own code set aside. A
    /// [`FailurePolicy`](crate::FailurePolicy) counts its own.
    pub fn count_dead_letter(&self) {
        self.loan.0.credit.lane.meter(|meter| meter.counters.dead_lettered += 1);
    }

    /// A copy of some of the records for one call of a handler. What the handler does with it
    /// counts only if the attempt is then [accepted](Attempt::accept).
    pub(crate) fn attempt(&self, part: Range<usize>) -> (Self, Attempt) {
        let ack = Ack::new(Target::Nothing, Outcome::Acknowledge);
        let attempt = Attempt(ack.receipt.clone());
        let copy = Self {
            ack,
            loan: self.loan.clone(),
            records: self.records.start + part.start..self.records.start + part.end,
        };
        (copy, attempt)
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Record;
    type IntoIter = std::slice::Iter<'a, Record>;

    fn into_iter(self) -> Self::IntoIter {
        self.records().iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("shard", self.shard())
            .field("records", &self.records.len())
            .finish_non_exhaustive()
    }
}

/// The acknowledgement of a [deferred](Batch::defer) batch. Dropped unused, it makes the batch
/// come again, with all that followed it in its shard.
#[must_use = "dropping the token makes its batch come again"]
#[derive(Debug)]
pub struct Ack {
    receipt: Arc<Receipt>,
    on_drop: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Acknowledge,
    Abandon,
}

impl Ack {
    fn new(target: Target, on_drop: Outcome) -> Self {
        let receipt = Arc::new(Receipt { abandoned: AtomicBool::new(false), target: Mutex::new(target) });
        Self { receipt, on_drop }
    }

    /// Says that the batch's records are processed and safe.
    pub fn ack(mut self) {
        self.on_drop = Outcome::Acknowledge;
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        // Relaxed will do: the `Arc` orders this before the receipt's drop.
        self.receipt.abandoned.fetch_or(self.on_drop == Outcome::Abandon, Relaxed);
    }
}

/// Settles its target when the last token for it is gone.
#[derive(Debug)]
struct Receipt {
    abandoned: AtomicBool,
    target: Mutex<Target>,
}

#[derive(Debug)]
enum Target {
    Nothing,
    Delivery(Arc<Lane>, DeliveryId),
    PartOf(Arc<Receipt>),
}

impl Drop for Receipt {
    fn drop(&mut self) {
        match (self.target.get_mut(), *self.abandoned.get_mut()) {
            (Target::Delivery(lane, id), false) => lane.acknowledge(*id),
            (Target::Delivery(lane, id), true) => lane.abandon(*id),
            (Target::PartOf(whole), true) => whole.abandoned.store(true, Relaxed),
            (Target::PartOf(_), false) | (Target::Nothing, _) => {}
        }
    }
}

pub(crate) struct Attempt(Arc<Receipt>);

impl Attempt {
    /// Makes `whole` wait for any token that the handler deferred.
    pub(crate) fn accept(self, whole: &Batch) {
        *self.0.target.lock() = Target::PartOf(whole.ack.receipt.clone());
    }
}

/// An event's records, with the budget and the credit that they take.
#[derive(Debug)]
pub(super) struct HeldEvent {
    // In the order of dropping: the memory is free before anyone is told so.
    pub(super) records: Vec<Record>,
    _charge: Permit,
    credit: CreditGuard,
}

impl HeldEvent {
    pub(super) fn new(records: Vec<Record>, charge: Permit, lane: Arc<Lane>, id: u64) -> Self {
        Self { records, _charge: charge, credit: CreditGuard { lane, id } }
    }
}

#[derive(Debug)]
struct CreditGuard {
    lane: Arc<Lane>,
    id: u64,
}

impl Drop for CreditGuard {
    fn drop(&mut self) {
        self.lane.update(|state| state.credits.retain(|credit| credit.id != self.id));
    }
}

/// Marks the time that a batch is in hand.
struct Loan(Arc<HeldEvent>);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.credit.lane.update(|state| state.batches_in_hand -= 1);
    }
}
