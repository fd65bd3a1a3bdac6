//! Child processes that cannot outlive us, and whose output cannot fill our memory.

use std::{
    io::{self, ErrorKind},
    process::Stdio,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, Command},
};

use super::SinkError;
use crate::model::ShardKey;

/// A longer line is taken in pieces.
const LONGEST_LINE: u64 = 16 << 10;
const QUOTED_CHARS: usize = 300;
/// The error for a script without a `#!` line, which has no `ErrorKind`.
const ENOEXEC: i32 = 8;

/// Waits for its stdin to close, which happens however we end, and then kills its process group.
const GUARDIAN: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A process group apart from ours, so that Ctrl-C reaches only us. Dropping it kills the child and
/// all that the child has started.
#[derive(Debug)]
pub(super) struct Group {
    pub(super) child: Child,
    guardian: Child,
}

impl Group {
    pub(super) fn spawn(mut command: Command) -> Result<Self, SinkError> {
        let mut guardian = Command::new("/bin/sh");
        guardian.args(["-c", GUARDIAN]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let guardian = spawn(guardian.process_group(0))?;
        let group = guardian.id().ok_or_else(|| SinkError::unavailable("/bin/sh has exited"))?;
        Ok(Self { child: spawn(command.process_group(group as i32))?, guardian })
    }

    /// Returns once all of the group has been killed.
    pub(super) async fn kill(&mut self) {
        // Waiting closes its stdin.
        drop(self.guardian.wait().await);
    }
}

fn spawn(command: &mut Command) -> Result<Child, SinkError> {
    command.spawn().map_err(|error| {
        let message = format!("cannot run {}: {error}", command.as_std().get_program().display());
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::InvalidInput => {
                SinkError::fatal(message)
            }
            _ if error.raw_os_error() == Some(ENOEXEC) => SinkError::fatal(message),
            _ => SinkError::unavailable(message),
        }
    })
}

pub(super) struct Lines<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(output: R) -> Self {
        Self(BufReader::with_capacity(4 << 10, output))
    }

    /// The next line that is not blank; `None` at the end.
    pub(super) async fn next(&mut self) -> Option<String> {
        loop {
            let mut line = Vec::new();
            let read: io::Result<usize> = (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line).await;
            read.ok().filter(|bytes| *bytes > 0)?;
            if !line.trim_ascii().is_empty() {
                // A child's text must not steer the terminal.
                return Some(String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, " "));
            }
        }
    }
}

/// Logs it to its end. Returns the start of the last line, which often says why the child failed,
/// ready to be added to a message.
pub(super) async fn log_stderr(stderr: Option<ChildStderr>, shard: ShardKey) -> String {
    let (Some(mut lines), mut last) = (stderr.map(Lines::new), String::new()) else { return String::new() };
    while let Some(line) = lines.next().await {
        tracing::warn!(%shard, "stderr: {line}");
        last = ": ".chars().chain(line.chars().take(QUOTED_CHARS)).collect();
        tokio::task::consume_budget().await;
    }
    last
}
