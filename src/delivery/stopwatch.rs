//! The time that a writer has spent waiting for memory, which says nothing of its destination.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// It runs for as long as any [`Lap`] lives.
#[derive(Default)]
pub(super) struct Stopwatch(Mutex<State>);

#[derive(Default)]
struct State {
    laps: usize,
    running_since: Option<Instant>,
    earlier: Duration,
}

pub(super) struct Lap<'a>(&'a Stopwatch);

impl Stopwatch {
    pub(super) fn start(&self) -> Lap<'_> {
        let mut state = self.0.lock();
        state.laps += 1;
        state.running_since.get_or_insert_with(Instant::now);
        Lap(self)
    }

    pub(super) fn total(&self) -> Duration {
        let state = self.0.lock();
        state.earlier + state.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        let State { laps, running_since, earlier } = &mut *self.0.0.lock();
        *laps -= 1;
        if let Some(since) = running_since.take_if(|_| *laps == 0) {
            *earlier += since.elapsed();
        }
    }
}
