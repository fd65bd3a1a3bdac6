//! Which of KCL's two key schemes each stream of a table uses.

use super::item::{self, Item};
use crate::{
    clock::to_millis,
    model::{ShardId, StreamName},
    store::{Scope, ScopedStream},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum StreamKeys {
    /// Single-stream: the key is the shard's id.
    Bare,
    /// Multi-stream: `account:stream:epoch`, then a colon and the shard's id.
    Prefixed(String),
}

impl StreamKeys {
    pub(super) fn key(&self, shard: &ShardId) -> String {
        match self {
            Self::Bare => shard.to_string(),
            Self::Prefixed(prefix) => format!("{prefix}:{shard}"),
        }
    }

    pub(super) fn shard(&self, key: &str) -> Option<ShardId> {
        match (self, key.rsplit_once(':')) {
            (Self::Bare, None) => Some(key.into()),
            (Self::Prefixed(ours), Some((prefix, shard))) if prefix == ours => Some(shard.into()),
            _ => None,
        }
    }
}

/// Follows the leases that are there. An empty table gets the scheme that KCL would use. A stream
/// that began a table alone keeps its bare keys when others join, so no row moves under a worker.
pub(super) fn choose(scope: &Scope, leases: &[Item]) -> Result<Vec<(StreamName, StreamKeys)>, String> {
    let mut apps = leases.iter().filter_map(|lease| item::text(lease, item::APP));
    if let Some(other) = apps.find(|app| *app != scope.app()) {
        return Err(format!(
            "it belongs to the application {other}. Give each application a table of its own"
        ));
    }
    let keys: Vec<_> = leases.iter().filter_map(|lease| item::text(lease, item::KEY)).collect();
    let is_bare = |lease: &&Item| item::text(lease, item::KEY).is_some_and(|key| !key.contains(':'));
    let bare: Vec<_> = leases.iter().filter(is_bare).collect();
    let bare_stream = match (bare.iter().find_map(|lease| item::text(lease, item::STREAM)), scope.streams()) {
        (Some(name), _) => Some(name),
        (None, [stream]) if !bare.is_empty() || keys.is_empty() => Some(stream.name.as_str()),
        (None, _) if bare.is_empty() => None,
        (None, _) => {
            return Err(
                "it is in KCL's single-stream layout, which does not say for which stream. Run `consume` \
                        once with that stream alone, and then add the others"
                    .into(),
            );
        }
    };
    let keys_of = |stream: &ScopedStream| match bare_stream == Some(stream.name.as_str()) {
        true => StreamKeys::Bare,
        false => prefixed(stream, &keys),
    };
    Ok(scope.streams().iter().map(|stream| (stream.name.clone(), keys_of(stream))).collect())
}

/// A KCL application may pick any epoch, so one that is in use comes before the stream's own.
fn prefixed(stream: &ScopedStream, keys: &[&str]) -> StreamKeys {
    let stem = format!("{}:{}:", stream.account_id, stream.name);
    let own = to_millis(stream.created) / 1000;
    let in_use =
        keys.iter().filter_map(|key| key.strip_prefix(&stem)?.split_once(':')?.0.parse::<i64>().ok());
    let epoch = in_use.max_by_key(|epoch| (*epoch == own, *epoch)).unwrap_or(own.max(1));
    StreamKeys::Prefixed(format!("{stem}{epoch}"))
}
