//! A shard task's place in its shard. It never moves back.

use std::time::{Duration, SystemTime};

use crate::{
    kinesis::ReadFrom,
    model::{Checkpoint, Position, Progress, SequenceNumber},
    wire::Contents,
};

#[derive(Debug)]
pub(super) struct Cursor {
    progress: Progress,
    /// Retention has passed the position, which the service may no longer accept.
    overtaken: bool,
}

impl Cursor {
    pub(super) fn new(progress: Progress) -> Self {
        Self { progress, overtaken: false }
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    /// AT the position, never after it: the rest of an aggregate may still be to come.
    pub(super) fn read_from(&self) -> ReadFrom {
        match &self.progress.checkpoint {
            _ if self.overtaken => ReadFrom::TrimHorizon,
            Checkpoint::After(position) => ReadFrom::At(position.sequence_number().clone()),
            Checkpoint::Latest(Some(time)) | Checkpoint::Time(Some(time)) => ReadFrom::Time(*time),
            _ => ReadFrom::TrimHorizon,
        }
    }

    pub(super) fn skip_to_horizon(&mut self) {
        self.overtaken = true;
        self.progress.time = None;
    }

    /// Drops the records that were seen before, and moves past the rest.
    pub(super) fn take_records(&mut self, records: &mut Contents) {
        if let Some(position) = self.progress.checkpoint.position() {
            records.skip_through(position);
        }
        if let Some(last) = records.last() {
            self.progress = last.progress();
            self.overtaken = false;
        }
    }

    /// An empty event says that nothing was missed up to `behind` before it was `sent`.
    pub(super) fn take_heartbeat(
        &mut self,
        continuation: Option<SequenceNumber>,
        sent: SystemTime,
        behind: Duration,
    ) {
        let position = continuation.map(|number| Position::new(number, 0));
        if let Some(position) = position.filter(|new| Some(new) > self.progress.checkpoint.position()) {
            self.progress.checkpoint = Checkpoint::After(position);
            self.overtaken = false;
        }
        // The service can report the whole retention as its lag while it searches a quiet shard. So a
        // lag never moves the time back, and never gives the first one.
        if self.progress.time.is_some() || behind.is_zero() {
            self.progress.time = self.progress.time.max(sent.checked_sub(behind));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::progress_at;

    #[test]
    fn a_continuation_number_never_moves_the_position_back() {
        let mut cursor = Cursor::new(progress_at(100));
        for (continuation, expected) in [(Some("99"), 100), (None, 100), (Some("1000"), 1000)] {
            cursor.take_heartbeat(
                continuation.map(|text| text.parse().unwrap()),
                SystemTime::UNIX_EPOCH,
                Duration::ZERO,
            );
            assert_eq!(cursor.progress().checkpoint, progress_at(expected).checkpoint);
        }
    }
}
