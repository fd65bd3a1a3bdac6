use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{Lease, LeaseStore, Scope, StoreError, Write, async_trait};
use crate::model::ShardKey;

type Table = BTreeMap<ShardKey, Lease>;

/// Leases in this process's memory: the default, which forgets everything at exit.
///
/// Clones share their leases, so tests can restart a consumer or run a fleet on one.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<HashMap<String, Table>>>);

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn with<T>(&self, scope: &Scope, action: impl FnOnce(&mut Table) -> T) -> Result<T, StoreError> {
        Ok(action(self.0.lock().entry(scope.app.clone()).or_default()))
    }
}

#[async_trait]
impl LeaseStore for Memory {
    async fn prepare(&self, _: &Scope) -> Result<(), StoreError> {
        Ok(())
    }

    async fn list(&self, scope: &Scope) -> Result<Vec<Lease>, StoreError> {
        let in_scope = |lease: &&Lease| scope.includes(lease.key.stream());
        self.with(scope, |table| table.values().filter(in_scope).cloned().collect())
    }

    async fn get(&self, scope: &Scope, key: &ShardKey) -> Result<Option<Lease>, StoreError> {
        self.with(scope, |table| table.get(key).cloned())
    }

    async fn create(&self, scope: &Scope, lease: &Lease) -> Result<Write, StoreError> {
        self.with(scope, |table| {
            let absent = !table.contains_key(&lease.key);
            table.entry(lease.key.clone()).or_insert_with(|| lease.clone());
            Write::applied_if(absent)
        })
    }

    async fn update(&self, scope: &Scope, lease: &Lease, expected: u64) -> Result<Write, StoreError> {
        self.with(scope, |table| {
            let stored = table.get_mut(&lease.key).filter(|stored| stored.counter == expected);
            Write::applied_if(stored.map(|stored| stored.clone_from(lease)).is_some())
        })
    }

    async fn delete(&self, scope: &Scope, key: &ShardKey, expected: u64) -> Result<Write, StoreError> {
        self.with(scope, |table| {
            let matches = table.get(key).is_some_and(|stored| stored.counter == expected);
            Write::applied_if(matches && table.remove(key).is_some())
        })
    }
}
