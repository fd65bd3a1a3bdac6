//! The `file://` and `s3://` sinks: whole objects, acknowledged once they are durable.

mod draft;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use clap::Args;
use draft::Draft;
use futures::{TryStreamExt, future::OptionFuture};
use kinesis_fanout::{Batch, Consumer, StreamName};
use object_store::{Error, ObjectStore, PutMode, PutPayload, local::LocalFileSystem, path::Path};
use tokio::time::{sleep, sleep_until};

use super::{Lines, Pulled};
use crate::{
    format::Codec,
    logging::describe,
    options::values::{duration, keyword, size},
};

const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Args)]
pub(super) struct ObjectOptions {
    /// Close an object at this size before compression, or when the open ones take a quarter of --max-memory
    #[arg(long, env = "KINESIS_FANOUT_ROLL_SIZE", default_value = "32MiB", value_name = "SIZE", value_parser = |text: &str| size(text).map(|size| size.bytes("")))]
    roll_size: usize,
    /// Close an object this long after its first record
    #[arg(long, env = "KINESIS_FANOUT_ROLL_AGE", default_value = "30s", value_name = "TIME", value_parser = duration)]
    roll_age: Duration,
    /// Compress each object
    #[arg(long, env = "KINESIS_FANOUT_COMPRESS", value_name = "CODEC", value_parser = keyword::<Codec>())]
    pub(super) compress: Option<Codec>,
}

pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    options: ObjectOptions,
    lines: Lines,
    memory: usize,
    drafts: HashMap<StreamName, Draft>,
}

pub(super) fn folder(path: &std::path::Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot create the sink's folder {}", path.display()))?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)))
}

impl Objects {
    pub(super) fn new(
        store: Arc<dyn ObjectStore>,
        options: ObjectOptions,
        lines: Lines,
        memory: usize,
    ) -> Self {
        Self { store, options, lines, memory, drafts: HashMap::new() }
    }

    pub(super) async fn write(mut self, mut consumer: Consumer) -> anyhow::Result<Pulled> {
        let outcome = self.pull(&mut consumer).await;
        // Before the drafts are dropped, or their batches would be read again.
        consumer.handle().shutdown();
        Ok((consumer, outcome))
    }

    async fn pull(&mut self, consumer: &mut Consumer) -> anyhow::Result<()> {
        let handle = consumer.handle();
        loop {
            let oldest = self.drafts.values().map(|draft| draft.opened).min();
            let aged = OptionFuture::from(oldest.map(|opened| sleep_until(opened + self.options.roll_age)));
            tokio::select! {
                biased;
                Some(()) = aged => self.publish_all().await?,
                () = handle.flush_wanted() => self.publish_all().await?,
                batch = consumer.try_next() => match batch? {
                    Some(batch) => self.add(batch).await?,
                    None => return self.publish_all().await,
                },
            }
        }
    }

    async fn add(&mut self, batch: Batch) -> anyhow::Result<()> {
        let stream = batch.shard().stream().clone();
        let (mut pieces, mut piece) = (self.lines.of(&batch), Vec::new());
        while pieces.next_into(&mut piece, PIECE_BYTES.min(self.options.roll_size))? {
            let draft = self.drafts.entry(stream.clone()).or_insert_with(Draft::new);
            draft.append(&piece, self.options.compress)?;
            if draft.unpacked_bytes >= self.options.roll_size {
                self.publish(&stream).await?;
            } else if self.drafts.values().map(|draft| draft.unpacked_bytes).sum::<usize>() >= self.memory {
                self.publish_all().await?;
            }
        }
        match self.drafts.get_mut(&stream) {
            Some(draft) => draft.acks.push(batch.defer()),
            None => batch.ack(),
        }
        Ok(())
    }

    async fn publish_all(&mut self) -> anyhow::Result<()> {
        while let Some(stream) = self.drafts.keys().next().cloned() {
            self.publish(&stream).await?;
        }
        Ok(())
    }

    async fn publish(&mut self, stream: &StreamName) -> anyhow::Result<()> {
        if let Some(draft) = self.drafts.get_mut(stream) {
            let (path, payload) = (draft::unique_path(stream, self.options.compress), draft.seal()?);
            put(&*self.store, &path, payload).await?;
        }
        self.drafts.remove(stream).into_iter().flat_map(|draft| draft.acks).for_each(|ack| ack.ack());
        Ok(())
    }
}

async fn put(store: &dyn ObjectStore, path: &Path, payload: PutPayload) -> anyhow::Result<()> {
    let policy = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(5));
    for (retries, pause) in policy.with_jitter().without_max_times().build().enumerate() {
        // The name is ours alone, so all that a retry can replace is the same bytes.
        let mode = if retries == 0 { PutMode::Create } else { PutMode::Overwrite };
        match store.put_opts(path, payload.clone(), mode.into()).await {
            Ok(_) => break,
            Err(error @ (Error::Generic { .. } | Error::JoinError { .. })) => {
                tracing::warn!("cannot write {path}: {}; retrying", describe(&error));
            }
            Err(error) => bail!(
                "cannot write {path}: {}. Check that the bucket exists and allows s3:PutObject",
                describe(&error)
            ),
        }
        sleep(pause).await;
    }
    Ok(())
}
