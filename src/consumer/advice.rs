//! Warnings about settings that will not do what their author probably meant.

use super::ConsumerBuilder;
use crate::{flow::LEAST_BUDGET_PER_SHARD, model::StreamName};

pub(super) fn on_start_position(options: &ConsumerBuilder, stream: &StreamName, has_checkpoints: bool) {
    if options.start.is_some() && has_checkpoints {
        tracing::warn!(
            %stream,
            "going on from the stored checkpoints, so --from (start_at) has no effect. `kinesis-fanout reset` moves them"
        );
    }
}

pub(super) fn on_budget(options: &ConsumerBuilder, open_shards: usize) {
    let shards = open_shards.min(options.leases.max_shards);
    let need = shards.saturating_mul(LEAST_BUDGET_PER_SHARD);
    if options.max_memory < need {
        tracing::warn!(
            "reading {shards} shards needs a --max-memory of at least {} KiB, and it is {} bytes. A worker \
             that holds them all will be slow, and take more than that",
            need >> 10,
            options.max_memory,
        );
    }
}
