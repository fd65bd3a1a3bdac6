use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use kinesis_fanout::{Record, ShardContext};
use parking_lot::Mutex;

use crate::format::JsonLines;

/// A file of JSON lines: each record as it came, and an `error`.
#[derive(Clone)]
pub(crate) struct DeadLetters(Arc<(PathBuf, Mutex<File>)>);

impl DeadLetters {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot open the dead-letter file {}", path.display()))?;
        Ok(Self(Arc::new((path.into(), file.into()))))
    }

    /// Blocks until the line is on the disk.
    pub(super) fn append(&self, shard: &ShardContext, record: &Record, error: &str) -> anyhow::Result<()> {
        let mut line = Vec::new();
        JsonLines::new(shard).write(record, record.data(), Some(error), &mut line);
        let (path, mut file) = (&self.0.0, self.0.1.lock());
        let before = file.metadata()?;
        // A pipe or a device has nothing to sync.
        (file.write_all(&line).and_then(|()| if before.is_file() { file.sync_data() } else { Ok(()) }))
            // Half a line would spoil the next one.
            .inspect_err(|_| drop(file.set_len(before.len())))
            .with_context(|| format!("cannot write to the dead-letter file {}", path.display()))?;
        tracing::warn!(shard = %shard.key(), "set the record {} aside: {error}", record.sequence_number());
        Ok(())
    }
}
