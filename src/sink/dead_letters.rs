use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;

#[cfg(feature = "s3")]
use super::objects::storage::{Place, Storage};
use super::torn_line::ends_in_mid_line;
use crate::{
    delivery::DeadLetter,
    error::{BoxError, describe},
    format::{JsonLines, Text, TextBuilder},
};

/// Keeps dead letters as JSON lines: each record as it came, and an `error`.
///
/// ```no_run
/// use kinesis_fanout::{FailurePolicy, sink::DeadLetters};
///
/// let letters = DeadLetters::in_file("refused.jsonl")?;
/// let policy = FailurePolicy::default().dead_letter(move |letter| letters.clone().store(letter));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeadLetters(Arc<Mutex<Keeper>>);

#[derive(Debug)]
enum Keeper {
    File(PathBuf, Arc<File>),
    #[cfg(feature = "s3")]
    Objects(Storage),
}

impl DeadLetters {
    /// Appends to a file, which is created now if need be.
    ///
    /// # Errors
    ///
    /// If it cannot be opened.
    pub fn in_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let mut file = File::options().create(true).append(true).open(path)?;
        if ends_in_mid_line(path) {
            writeln!(file)?;
        }
        Ok(Self(Arc::new(Keeper::File(path.into(), file.into()).into())))
    }

    /// Makes an object of each letter, named as those of [`Objects`](super::Objects) are.
    #[cfg(feature = "s3")]
    pub fn in_bucket(bucket: super::Bucket) -> Self {
        let storage = Storage { place: Place::Bucket(bucket), extension: "jsonl", compression: None };
        Self(Arc::new(Keeper::Objects(storage).into()))
    }

    /// Returns once the letter is durable.
    ///
    /// # Errors
    ///
    /// If it could not be written; as [`Unavailable`](crate::Unavailable) if that may pass.
    pub async fn store(self, DeadLetter { shard, record, error }: DeadLetter) -> Result<(), BoxError> {
        // One at a time, since a letter's line is made outside the budget.
        let keeper = self.0.lock().await;
        let error = describe(&*error);
        let line = {
            let mut line = TextBuilder::new();
            JsonLines::new(shard.key()).write(&record, record.data()[..].into(), Some(&error), &mut line);
            line.tail.push(b'\n');
            line.finish()
        };
        match &*keeper {
            Keeper::File(path, file) => {
                let file = file.clone();
                (tokio::task::spawn_blocking(move || append(&file, &line)).await?).map_err(|error| {
                    format!("cannot write to the dead-letter file {}: {error}", path.display())
                })?;
            }
            #[cfg(feature = "s3")]
            Keeper::Objects(storage) => {
                match storage.put(&storage.prepare(shard.stream(), line).await?).await {
                    Err(error) if error.is_unavailable() => return Err(crate::Unavailable::new(error).into()),
                    outcome => outcome?,
                }
            }
        }
        tracing::warn!(shard = %shard.key(), "set the record {} aside: {error}", record.sequence_number());
        Ok(())
    }
}

fn append(mut file: &File, line: &Text) -> io::Result<()> {
    let before = file.metadata()?;
    // A pipe or a device has nothing to sync.
    (line.write_to(&mut file).and_then(|()| if before.is_file() { file.sync_data() } else { Ok(()) }))
        // Half a line would spoil the next one.
        .inspect_err(|_| drop(file.set_len(before.len())))
}
