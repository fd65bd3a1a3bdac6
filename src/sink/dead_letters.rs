use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::Mutex;

#[cfg(feature = "s3")]
use super::objects::packing::unique_name;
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
    File(PathBuf, Arc<LetterFile>),
    #[cfg(feature = "s3")]
    Bucket(super::Bucket),
}

#[derive(Debug)]
struct LetterFile {
    file: File,
    /// Set if the process writes to the same file as its stdout or stderr.
    shared_with: Option<Output>,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(unix), expect(dead_code))]
enum Output {
    Stdout,
    Stderr,
}

impl DeadLetters {
    /// Appends to a file, which is created now if need be. It may be the process's stdout or stderr.
    ///
    /// # Errors
    ///
    /// If it cannot be opened.
    pub fn in_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Ok(Self(Arc::new(Keeper::File(path.into(), LetterFile::open(path)?.into()).into())))
    }

    /// Makes an object of each letter, named as those of [`Objects`](super::Objects) are.
    #[cfg(feature = "s3")]
    pub fn in_bucket(bucket: super::Bucket) -> Self {
        Self(Arc::new(Keeper::Bucket(bucket).into()))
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
                (tokio::task::spawn_blocking(move || file.append(&line)).await?).map_err(|error| {
                    format!("cannot write to the dead-letter file {}: {error}", path.display())
                })?;
            }
            #[cfg(feature = "s3")]
            Keeper::Bucket(bucket) => {
                match bucket
                    .create(&unique_name(shard.stream(), &Default::default(), "jsonl"), &line)
                    .await
                    .map(drop)
                {
                    Err(error) if error.is_unavailable() => return Err(crate::Unavailable::new(error).into()),
                    outcome => outcome?,
                }
            }
        }
        tracing::warn!(shard = %shard.key(), "set the record {} aside: {error}", record.sequence_number());
        Ok(())
    }
}

impl LetterFile {
    fn open(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        if let Some(shared) = Self::among_outputs(path) {
            return Ok(shared);
        }
        let mut file = File::options().create(true).append(true).open(path)?;
        if ends_in_mid_line(path) {
            writeln!(file)?;
        }
        Ok(Self { file, shared_with: None })
    }

    /// Opened a second time, a file has an offset of its own, and the output overwrites the letters.
    #[cfg(unix)]
    fn among_outputs(path: &Path) -> Option<Self> {
        use std::os::{fd::AsFd, unix::fs::MetadataExt};
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let wanted = identity(path.metadata().ok()?);
        let (stdout, stderr) = (io::stdout(), io::stderr());
        [(Output::Stdout, stdout.as_fd()), (Output::Stderr, stderr.as_fd())].into_iter().find_map(
            |(output, descriptor)| {
                let file = File::from(descriptor.try_clone_to_owned().ok()?);
                (identity(file.metadata().ok()?) == wanted)
                    .then_some(Self { file, shared_with: Some(output) })
            },
        )
    }

    fn append(&self, line: &Text) -> io::Result<()> {
        let before = self.file.metadata()?;
        // A pipe or a device has nothing to sync.
        let sync = |()| if before.is_file() { self.file.sync_data() } else { Ok(()) };
        // The lock keeps other lines out of the middle of a long letter.
        let write_whole = |out: &mut dyn Write| line.write_to(out).and_then(|()| out.flush());
        match self.shared_with {
            Some(Output::Stdout) => write_whole(&mut io::stdout().lock()).and_then(sync),
            Some(Output::Stderr) => write_whole(&mut io::stderr().lock()).and_then(sync),
            // Half a line would spoil the next one.
            None => write_whole(&mut &self.file)
                .and_then(sync)
                .inspect_err(|_| drop(self.file.set_len(before.len()))),
        }
    }
}
