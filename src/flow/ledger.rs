//! Which of a shard's deliveries are acknowledged, and how far that lets the checkpoint go.

use std::collections::VecDeque;

use crate::model::Progress;

/// Names one delivery. Ids are never reused, so a late acknowledgement cannot hit a redelivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DeliveryId(u64);

#[derive(Debug)]
pub(super) struct Ledger {
    acknowledged: Progress,
    /// The first entry, if any, is unacknowledged.
    open: VecDeque<Entry>,
    next_id: DeliveryId,
    open_records: usize,
}

#[derive(Debug)]
struct Entry {
    id: DeliveryId,
    end: Progress,
    records: usize,
    acknowledged: bool,
}

impl Ledger {
    pub(super) fn new(start: Progress) -> Self {
        Self { acknowledged: start, open: VecDeque::new(), next_id: DeliveryId::default(), open_records: 0 }
    }

    /// The end of the contiguous acknowledged prefix.
    pub(super) fn acknowledged(&self) -> &Progress {
        &self.acknowledged
    }

    /// The end of all that has been delivered and not abandoned.
    pub(super) fn delivered(&self) -> &Progress {
        self.open.back().map_or(&self.acknowledged, |entry| &entry.end)
    }

    /// Records past the acknowledged prefix, which a crash would repeat.
    pub(super) fn open_records(&self) -> usize {
        self.open_records
    }

    pub(super) fn is_settled(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn deliver(&mut self, end: Progress, records: usize) -> DeliveryId {
        let id = self.next_id;
        self.next_id.0 += 1;
        self.open_records += records;
        self.open.push_back(Entry { id, end, records, acknowledged: false });
        id
    }

    /// Progress that needs no processing. It counts once all before it does.
    pub(super) fn advance(&mut self, end: Progress) {
        match self.open.back_mut() {
            Some(last) => last.end = end,
            None => self.acknowledged = end,
        }
    }

    pub(super) fn acknowledge(&mut self, id: DeliveryId) {
        if let Some(index) = self.index_of(id) {
            self.open[index].acknowledged = true;
        }
        while let Some(entry) = self.open.pop_front_if(|entry| entry.acknowledged) {
            self.open_records -= entry.records;
            self.acknowledged = entry.end;
        }
    }

    /// Forgets a delivery and all after it. Says whether it was still open.
    pub(super) fn abandon(&mut self, id: DeliveryId) -> bool {
        let Some(index) = self.index_of(id) else {
            return false;
        };
        self.open_records -= self.open.drain(index..).map(|entry| entry.records).sum::<usize>();
        true
    }

    fn index_of(&self, id: DeliveryId) -> Option<usize> {
        self.open.binary_search_by_key(&id, |entry| entry.id).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;
    use crate::testing::{progress_at, seeded};

    #[test]
    fn acks_3_1_2_store_only_the_contiguous_prefix() {
        let mut ledger = Ledger::new(progress_at(0));
        let ids = [1, 2, 3].map(|end| ledger.deliver(progress_at(end), 1));
        for (index, stored) in [(2, 0), (0, 1), (1, 3)] {
            ledger.acknowledge(ids[index]);
            assert_eq!(ledger.acknowledged(), &progress_at(stored));
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        /// The model: one flag per delivered record, cut short by an abandonment.
        #[test]
        fn any_order_of_acks_and_drops_matches_the_model(steps in vec((0..7, any::<Index>()), 0..80)) {
            let mut ledger = Ledger::new(progress_at(0));
            let mut model: Vec<(DeliveryId, bool)> = Vec::new();
            let mut tokens = Vec::new();
            for (step, pick) in steps {
                if step < 3 || tokens.is_empty() {
                    let id = ledger.deliver(progress_at(model.len() as u64 + 1), 1);
                    model.push((id, false));
                    tokens.push(id);
                } else {
                    let id = tokens.swap_remove(pick.index(tokens.len()));
                    let index = model.iter().position(|entry| entry.0 == id);
                    if step == 6 {
                        prop_assert_eq!(ledger.abandon(id), index.is_some());
                        model.truncate(index.unwrap_or(model.len()));
                    } else {
                        ledger.acknowledge(id);
                        index.into_iter().for_each(|index| model[index].1 = true);
                    }
                }
                let prefix = model.iter().take_while(|entry| entry.1).count();
                prop_assert_eq!(ledger.acknowledged(), &progress_at(prefix as u64));
                prop_assert_eq!(ledger.delivered(), &progress_at(model.len() as u64));
                prop_assert_eq!(ledger.open_records(), model.len() - prefix);
            }
        }
    }
}
