//! The checks that every [`LeaseStore`] must pass.
//!
//! ```
//! use kinesis_fanout::store::{Memory, conformance};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! conformance::check(&Memory::new()).await;
//! # }
//! ```

use futures::{StreamExt, future::join_all, stream};

use super::{Checkpoint, Lease, LeaseStore, Position, Scope, ScopedStream, StoreError, Write};
use crate::{clock::from_millis, model::ShardKey};

const MANY: usize = 300;

/// Runs every check against `store`, which must be empty, and must be ready when `prepare`
/// returns. It leaves leases of the application `conformance` behind.
///
/// # Panics
///
/// If a check fails or the store returns an error.
pub async fn check(store: &dyn LeaseStore) {
    let streams = ["first", "second"]
        .map(|name| ScopedStream::new(name, "123456789012", from_millis(1_700_000_000_000)));
    let suite = Suite { store, scope: Scope::new("conformance", streams) };
    if let Err(error) = suite.run().await {
        panic!("the store failed: {error}");
    }
}

struct Suite<'a> {
    store: &'a dyn LeaseStore,
    scope: Scope,
}

fn blank(shard: &str) -> Lease {
    Lease::new(ShardKey::new("first", shard), Checkpoint::TrimHorizon)
}

impl Suite<'_> {
    async fn run(&self) -> Result<(), StoreError> {
        self.store.prepare(&self.scope).await?;
        assert!(self.store.exists().await?, "`exists` after `prepare`");
        assert_eq!(self.store.list(&self.scope).await?, [], "the store must start empty");
        self.every_field_is_kept_and_cleared().await?;
        self.writes_are_conditional().await?;
        self.one_of_many_racers_wins().await?;
        self.streams_are_apart_and_lists_are_whole().await?;
        self.store.prepare(&self.scope).await?;
        assert!(self.store.list(&self.scope).await?.len() > MANY, "`prepare` must keep what is stored");
        Ok(())
    }

    async fn assert_stored(&self, lease: &Lease, what: &str) -> Result<(), StoreError> {
        let stored = self.store.get(&self.scope, &lease.key).await?;
        assert_eq!(stored.as_ref(), Some(lease), "`get` after {what}");
        assert!(self.store.list(&self.scope).await?.contains(lease), "`list` after {what}");
        Ok(())
    }

    async fn every_field_is_kept_and_cleared(&self) -> Result<(), StoreError> {
        let time = from_millis(1_700_000_123_457);
        let longest = "9".repeat(129).parse().map_err(StoreError::permanent)?;
        let mut lease = Lease {
            counter: 1 << 60,
            owner: Some("worker '1'; -- \"ü\"".into()),
            fencing_token: (1 << 60) - 1,
            requested_by: Some("worker-2".into()),
            checkpoint_time: Some(time),
            stream_created: Some(from_millis(1_700_000_000_001)),
            parents: vec!["shardId-1".into(), "shardId-2".into()],
            children: vec!["shardId-4".into(), "shardId-5".into()],
            hash_range: Some(1..=u128::MAX),
            ..blank("shardId-3")
        };
        assert_eq!(self.store.create(&self.scope, &lease).await?, Write::Applied);
        self.assert_stored(&lease, "creating a full lease").await?;
        for checkpoint in [
            Checkpoint::Latest(Some(time)),
            Checkpoint::Latest(None),
            Checkpoint::Time(Some(time)),
            Checkpoint::Time(None),
            Checkpoint::After(Position::new(longest, 70_000)),
            Checkpoint::ShardEnd,
        ] {
            lease = Lease { checkpoint, ..lease.successor() };
            assert_eq!(self.store.update(&self.scope, &lease, lease.counter - 1).await?, Write::Applied);
            self.assert_stored(&lease, "changing the checkpoint").await?;
        }
        let cleared = Lease { counter: lease.counter + 1, ..blank("shardId-3") };
        assert_eq!(self.store.update(&self.scope, &cleared, lease.counter).await?, Write::Applied);
        self.assert_stored(&cleared, "clearing every field").await
    }

    async fn writes_are_conditional(&self) -> Result<(), StoreError> {
        let (store, scope) = (self.store, &self.scope);
        let lease = blank("shardId-conditional");
        let changed = lease.successor();
        assert_eq!(store.update(scope, &changed, 0).await?, Write::Conflict, "updating a missing lease");
        assert_eq!(store.delete(scope, &lease.key, 0).await?, Write::Conflict, "deleting a missing lease");
        assert_eq!(store.get(scope, &lease.key).await?, None, "a refused update must create nothing");
        assert_eq!(store.create(scope, &lease).await?, Write::Applied);
        assert_eq!(store.create(scope, &changed).await?, Write::Conflict, "creating it again");
        assert_eq!(store.update(scope, &changed, 7).await?, Write::Conflict, "updating with another counter");
        assert_eq!(
            store.delete(scope, &lease.key, 7).await?,
            Write::Conflict,
            "deleting with another counter"
        );
        self.assert_stored(&lease, "refused writes").await?;
        assert_eq!(store.delete(scope, &lease.key, 0).await?, Write::Applied);
        assert_eq!(store.get(scope, &lease.key).await?, None, "`get` after `delete`");
        Ok(())
    }

    async fn one_of_many_racers_wins(&self) -> Result<(), StoreError> {
        for counter in 0..2 {
            let racers = (0..8).map(|racer| async move {
                let lease =
                    Lease { counter, owner: Some(format!("racer-{racer}").into()), ..blank("shardId-race") };
                let outcome = match counter {
                    0 => self.store.create(&self.scope, &lease).await?,
                    _ => self.store.update(&self.scope, &lease, 0).await?,
                };
                Ok((outcome == Write::Applied).then_some(lease))
            });
            let outcomes = join_all(racers).await.into_iter().filter_map(Result::transpose);
            let winners = outcomes.collect::<Result<Vec<_>, StoreError>>()?;
            assert_eq!(winners.len(), 1, "exactly one concurrent write may win");
            self.assert_stored(&winners[0], "a race").await?;
        }
        Ok(())
    }

    async fn streams_are_apart_and_lists_are_whole(&self) -> Result<(), StoreError> {
        // The same ids as the first stream's, and over 1 MB in all, which is more than a page.
        let bulky = |index| Lease {
            owner: Some("w".repeat(1000).into()),
            requested_by: Some("r".repeat(3000).into()),
            ..Lease::new(ShardKey::new("second", format!("shardId-{index}")), Checkpoint::TrimHorizon)
        };
        let create = |index| async move { self.store.create(&self.scope, &bulky(index)).await };
        let mut writes = stream::iter(0..MANY).map(create).buffer_unordered(8);
        while let Some(outcome) = writes.next().await {
            assert_eq!(outcome?, Write::Applied, "creating a lease in a second stream");
        }
        let second_only = Scope::new(self.scope.app(), self.scope.streams[1..].iter().cloned());
        self.store.prepare(&second_only).await?;
        assert_eq!(self.store.list(&second_only).await?.len(), MANY, "`list` must return its scope, whole");
        Ok(())
    }
}
