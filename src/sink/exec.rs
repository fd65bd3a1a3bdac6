use std::{
    io::{self, Read},
    os::fd::OwnedFd,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use tokio::{io::AsyncWriteExt, net::unix::pipe, process::Command, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Link, Properties, Records, Sink, SinkError, Writer,
    pieces::Pieces,
    process::{Group, cannot_make_pipe, log_stderr},
};
use crate::format::{Format, Text};

const BATCH_BYTES: usize = 1 << 20;
/// One run's input ends with the line that takes it past this.
const INPUT_BYTES: usize = 4 << 20;
/// A pipe. Charging it is also what limits the commands that run at once.
const PROCESS_BYTES: usize = 64 << 10;
/// `EX_TEMPFAIL` of sysexits.h.
const TRY_AGAIN: i32 = 75;
/// Something that has left the process group may keep stderr open.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs a command through `sh -c` for each batch, with the lines on its stdin.
///
/// | The command | Counts as |
/// |---|---|
/// | Reads all of its input and exits with 0 | Safe |
/// | Exits with 75, or runs past the time limit | Unavailable |
/// | Exits with 126 or 127: the shell cannot run it | Fatal |
/// | Anything else | Refused |
///
/// `KINESIS_STREAM`, `KINESIS_SHARD_ID` and `KINESIS_FENCING_TOKEN` are in its environment. Its
/// stdout is ours, and its stderr is logged. What it leaves running is killed.
#[derive(Clone)]
#[must_use]
pub struct Exec {
    command: Arc<str>,
    format: Format,
    timeout: Duration,
}

#[derive(Debug)]
pub struct ExecWriter {
    sink: Exec,
    pieces: Pieces,
}

impl Exec {
    /// A sink that gives `command` lines in `format`.
    pub fn new(command: &str, format: Format) -> Self {
        Self { command: command.into(), format, timeout: Duration::from_secs(60) }
    }

    /// How long one run may take before it is killed and tried again. Default: 60 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl Sink for Exec {
    type Writer = ExecWriter;

    fn properties(&self) -> Properties {
        Properties::default().max_batch_bytes(BATCH_BYTES)
    }

    async fn open(&self, link: Link) -> Result<ExecWriter, SinkError> {
        Ok(ExecWriter {
            sink: self.clone(),
            pieces: Pieces { encoder: self.format.encoder(link.shard().key()), link },
        })
    }
}

impl Writer for ExecWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        let mut done = 0;
        while done < records.len() {
            let next = self.pieces.next(&records[done..], INPUT_BYTES, PROCESS_BYTES).await;
            let (piece, _memory) = next.map_err(|error| error.after(done))?;
            if !piece.text.is_empty() {
                self.run(&piece.text).await.map_err(|error| error.after(done))?;
            }
            done += piece.records;
        }
        Ok(())
    }
}

impl ExecWriter {
    async fn run(&self, input: &Text) -> Result<(), SinkError> {
        let shard = self.pieces.link.shard();
        // We keep the reading end too, to see afterwards whether anything is left in it.
        let (mut leftovers, stdin, feeder) = pipes().map_err(cannot_make_pipe)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &self.sink.command]).stdin(stdin).stderr(Stdio::piped());
        command
            .env("KINESIS_STREAM", shard.stream().as_str())
            .env("KINESIS_SHARD_ID", shard.shard_id().as_str());
        command.env("KINESIS_FENCING_TOKEN", shard.fencing_token().to_string());
        let mut group = Group::spawn(command)?;
        let stderr =
            AbortOnDropHandle::new(tokio::spawn(log_stderr(group.child.stderr.take(), shard.key().clone())));

        let outcome = timeout(self.sink.timeout, feed_until_exit(&mut group, feeder, input)).await;
        group.kill().await;
        let last_words =
            timeout(LAST_WORDS_TIMEOUT, stderr).await.ok().and_then(Result::ok).unwrap_or_default();
        let Ok(outcome) = outcome else {
            return Err(SinkError::unavailable(format!(
                "the command took longer than {:?}{last_words}",
                self.sink.timeout
            )));
        };
        let (status, was_fed) = outcome.map_err(SinkError::unavailable)?;
        let complaint = format!("the command ended with {status}{last_words}");
        match status.code() {
            Some(0) if was_fed && matches!(leftovers.read(&mut [0]), Ok(0)) => Ok(()),
            Some(0) => {
                Err(SinkError::refused("the command exited with 0 before it had read all of its input"))
            }
            Some(TRY_AGAIN) => Err(SinkError::unavailable(complaint)),
            Some(126 | 127) => Err(SinkError::fatal(complaint)),
            _ => Err(SinkError::refused(complaint)),
        }
    }
}

fn pipes() -> io::Result<(io::PipeReader, io::PipeReader, pipe::Sender)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader.try_clone()?, reader, pipe::Sender::from_owned_fd(OwnedFd::from(writer))?))
}

/// Also says whether all of the input went into the pipe.
async fn feed_until_exit(
    group: &mut Group,
    mut feeder: pipe::Sender,
    input: &Text,
) -> io::Result<(ExitStatus, bool)> {
    let feed = async move {
        for chunk in input.chunks() {
            feeder.write_all(&chunk).await?;
        }
        io::Result::Ok(())
    };
    tokio::select! {
        biased;
        fed = feed => Ok((group.child.wait().await?, fed.is_ok())),
        status = group.child.wait() => Ok((status?, false)),
    }
}

impl std::fmt::Debug for Exec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A command line may hold a secret.
        f.debug_struct("Exec").finish_non_exhaustive()
    }
}
