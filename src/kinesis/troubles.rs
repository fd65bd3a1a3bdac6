//! What is being retried or waited for just now, for the snapshot.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct Troubles {
    messages: Mutex<BTreeMap<u64, String>>,
    next_id: AtomicU64,
}

/// One task's place among the troubles, which is cleared when it is dropped.
#[derive(Debug)]
pub(super) struct Notice<'a> {
    troubles: &'a Troubles,
    id: u64,
}

impl Troubles {
    pub(crate) fn oldest(&self) -> Option<String> {
        self.messages.lock().values().next().cloned()
    }

    pub(super) fn notice(&self) -> Notice<'_> {
        Notice { troubles: self, id: self.next_id.fetch_add(1, Relaxed) }
    }
}

impl Notice<'_> {
    pub(super) fn show(&self, message: String) {
        self.troubles.messages.lock().insert(self.id, message);
    }

    pub(super) fn clear(&self) {
        self.troubles.messages.lock().remove(&self.id);
    }
}

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
