//! Which of KCL's two key schemes a table uses.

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

/// Follows the leases that are there. An empty table gets the scheme that KCL would use.
pub(super) fn choose(scope: &Scope, leases: &[Item]) -> Result<Vec<(StreamName, StreamKeys)>, String> {
    let mut apps = leases.iter().filter_map(|lease| item::text(lease, item::APP));
    if let Some(other) = apps.find(|app| *app != scope.app()) {
        return Err(format!(
            "it belongs to the application {other}. Give each application a table of its own"
        ));
    }
    let keys: Vec<_> = leases.iter().filter_map(|lease| item::text(lease, item::KEY)).collect();
    let has_bare_keys = keys.iter().any(|key| !key.contains(':'));
    match scope.streams() {
        [stream] if has_bare_keys || keys.is_empty() => {
            let mut names = leases.iter().filter_map(|lease| item::text(lease, item::STREAM));
            match names.find(|name| *name != stream.name.as_str()) {
                Some(other) => {
                    Err(format!("it holds the single stream {other}. Use another table for {}", stream.name))
                }
                None => Ok(vec![(stream.name.clone(), StreamKeys::Bare)]),
            }
        }
        _ if has_bare_keys => {
            Err("it is in KCL's single-stream layout. Use a new table to read several streams".into())
        }
        streams => Ok(streams.iter().map(|stream| (stream.name.clone(), prefixed(stream, &keys))).collect()),
    }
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
