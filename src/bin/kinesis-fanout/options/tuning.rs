use std::{num::NonZeroUsize, time::Duration};

use clap::{Args, value_parser};
use kinesis_fanout::ConsumerBuilder;

use super::values::{Size, duration, size};

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Tuning {
    /// The budget for events, HTTP/2 windows and what the sink makes of them
    #[arg(long, env = "KINESIS_FANOUT_MAX_MEMORY", default_value = "256MiB", value_name = "SIZE", value_parser = size)]
    max_memory: Size,
    /// Events that a shard may hold, the one in hand included
    #[arg(long, env = "KINESIS_FANOUT_PREFETCH", default_value = "2", value_name = "N")]
    prefetch: NonZeroUsize,
    /// Records of a shard that may be written and not yet safe
    #[arg(long, env = "KINESIS_FANOUT_MAX_UNACKED", default_value = "100000", value_name = "N")]
    max_unacked: NonZeroUsize,
    /// Records in a batch, and so in one HTTP request
    #[arg(long, env = "KINESIS_FANOUT_MAX_BATCH_RECORDS", default_value = "10000", value_name = "N")]
    max_batch_records: NonZeroUsize,
    /// Threads that read and decode. One uses the least CPU; add more when it is busy all the time
    #[arg(long, env = "KINESIS_FANOUT_THREADS", default_value = "1", value_name = "N", value_parser = value_parser!(u8).range(1..))]
    pub(crate) threads: u8,
    /// Silence before subscribing again
    #[arg(long, env = "KINESIS_FANOUT_IDLE_TIMEOUT", default_value = "30s", value_name = "TIME", value_parser = duration)]
    idle_timeout: Duration,
    /// How long a call to Kinesis may take before it is tried again
    #[arg(long, env = "KINESIS_FANOUT_CALL_TIMEOUT", default_value = "10s", value_name = "TIME", value_parser = duration)]
    call_timeout: Duration,
    /// How long the whole shutdown may take
    #[arg(long, env = "KINESIS_FANOUT_SHUTDOWN_TIMEOUT", default_value = "10s", value_name = "TIME", value_parser = duration)]
    shutdown_timeout: Duration,
    /// SubscribeToShard calls under way at once
    #[arg(long, env = "KINESIS_FANOUT_SUBSCRIBE_POOL_SIZE", default_value = "32", value_name = "N")]
    subscribe_pool_size: NonZeroUsize,
    /// The pause between two subscriptions to a shard. AWS demands 5s; shorten it only for an emulator
    #[arg(long, env = "KINESIS_FANOUT_SUBSCRIBE_SPACING", default_value = "5s", value_name = "TIME", value_parser = duration)]
    subscribe_spacing: Duration,
}

impl Tuning {
    pub(crate) fn apply(&self, builder: ConsumerBuilder) -> ConsumerBuilder {
        builder
            .max_memory(self.max_memory.bytes("--max-memory"))
            .prefetch(self.prefetch.get())
            .max_unacked(self.max_unacked.get())
            .max_batch_records(self.max_batch_records.get())
            .idle_timeout(self.idle_timeout)
            .call_timeout(self.call_timeout)
            .shutdown_timeout(self.shutdown_timeout)
            .subscribe_pool_size(self.subscribe_pool_size.get())
            .subscribe_spacing(self.subscribe_spacing)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Fleet")]
pub(crate) struct FleetOptions {
    /// This worker's name. A restart under the same name does not wait for its leases [default: HOST-PID]
    #[arg(long, env = "KINESIS_FANOUT_WORKER_ID", value_name = "ID")]
    worker_id: Option<String>,
    /// The most shards that this worker takes
    #[arg(long, env = "KINESIS_FANOUT_MAX_SHARDS", value_name = "N")]
    max_shards: Option<NonZeroUsize>,
    /// How long a silent worker keeps its shards; the same for the whole fleet
    #[arg(long, env = "KINESIS_FANOUT_LEASE_DURATION", default_value = "6s", value_name = "TIME", value_parser = duration)]
    lease_duration: Duration,
}

impl FleetOptions {
    pub(crate) fn apply(&self, builder: ConsumerBuilder) -> ConsumerBuilder {
        let host_and_process = || format!("{}-{}", gethostname::gethostname().display(), std::process::id());
        builder
            .worker_id(self.worker_id.clone().unwrap_or_else(host_and_process))
            .max_shards(self.max_shards.map_or(usize::MAX, NonZeroUsize::get))
            .lease_duration(self.lease_duration)
    }
}
