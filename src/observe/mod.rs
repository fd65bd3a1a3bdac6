//! What a consumer is doing, and where its backpressure is.
//!
//! One [`Snapshot`] feeds the dashboard, the statistics and the metrics. Each second the metrics
//! also go to whichever recorder is installed for the [`metrics`] facade.

mod bottleneck;
mod observer;
mod series;
#[cfg(feature = "server")]
mod server;
mod shard;
mod snapshot;

pub(crate) use observer::Observer;
#[cfg(feature = "server")]
pub(crate) use server::router;
pub use snapshot::{
    Bottleneck, MemoryUsage, Phase, Reading, ShardSnapshot, ShardState, Snapshot, StreamSnapshot, Throughput,
    Waits,
};

pub use crate::model::ResubscribeCause;
