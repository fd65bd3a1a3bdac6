//! A semaphore whose waiters take turns.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::turns::FairQueue;
use crate::model::StreamName;

/// The byte budget, and the subscribe pool's gate.
///
/// A request for more than there is passes once nothing else is in use.
#[derive(Debug)]
pub(crate) struct FairSemaphore(Mutex<State>);

#[derive(Debug)]
struct State {
    usage: Usage,
    waiters: FairQueue<(usize, oneshot::Sender<Permit>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) limit: usize,
    /// Held by permits that were waited for.
    pub(crate) used: usize,
    /// Set aside without waiting.
    pub(crate) reserved: usize,
}

impl Usage {
    pub(crate) fn free(&self) -> usize {
        self.limit.saturating_sub(self.used + self.reserved)
    }

    fn admits(&self, amount: usize) -> bool {
        self.used == 0 || amount <= self.free()
    }
}

#[derive(Debug)]
pub(crate) struct Permit {
    semaphore: Arc<FairSemaphore>,
    used: usize,
    reserved: usize,
}

impl FairSemaphore {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            usage: Usage { limit, ..Usage::default() },
            waiters: FairQueue::default(),
        })))
    }

    pub(crate) fn usage(&self) -> Usage {
        self.0.lock().usage
    }

    pub(crate) fn set_limit(self: &Arc<Self>, limit: usize) {
        self.change(|usage| usage.limit = limit);
    }

    pub(crate) async fn acquire(self: &Arc<Self>, stream: &StreamName, amount: usize) -> Permit {
        // Declared first, so dropped after the receiver: a cancelled waiter then gives up its turn.
        let _next_turn;
        let receiver = {
            let mut state = self.0.lock();
            if state.waiters.front().is_none() && state.usage.admits(amount) {
                state.usage.used += amount;
                return self.permit(amount, 0);
            }
            let (sender, receiver) = oneshot::channel();
            state.waiters.push(stream, (amount, sender));
            _next_turn = self.permit(0, 0);
            receiver
        };
        // It may be this stream's turn already.
        self.change(|_| {});
        match receiver.await {
            Ok(permit) => permit,
            // A sender is dropped only after its receiver.
            Err(_) => std::future::pending().await,
        }
    }

    /// Sets `amount` aside at once, leaving less for the waiters.
    pub(crate) fn reserve(self: &Arc<Self>, amount: usize) -> Permit {
        self.0.lock().usage.reserved += amount;
        self.permit(0, amount)
    }

    fn permit(self: &Arc<Self>, used: usize, reserved: usize) -> Permit {
        Permit { semaphore: self.clone(), used, reserved }
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut Usage)) {
        let mut granted = Vec::new();
        let mut state = self.0.lock();
        change(&mut state.usage);
        while let Some((amount, sender)) = state.waiters.front() {
            let (amount, cancelled) = (*amount, sender.is_closed());
            if !cancelled && !state.usage.admits(amount) {
                break;
            }
            if let Some((_, sender)) = state.waiters.pop(amount).filter(|_| !cancelled) {
                state.usage.used += amount;
                granted.push((sender, self.permit(amount, 0)));
            }
        }
        drop(state);
        for (sender, permit) in granted {
            // A refused permit is dropped here, which is why the lock is released first.
            drop(sender.send(permit));
        }
    }
}

impl Permit {
    /// Corrects the amount to what turned out to be needed, even past the limit.
    pub(crate) fn resize(&mut self, amount: usize) {
        let before = std::mem::replace(&mut self.used, amount);
        (self.semaphore).change(|usage| usage.used = usage.used - before + amount);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.change(|usage| {
            usage.used -= self.used;
            usage.reserved -= self.reserved;
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_oversized_request_passes_alone_and_is_not_overtaken() {
        let (budget, stream) = (FairSemaphore::new(10), "s".into());
        let small = budget.acquire(&stream, 1).now_or_never().unwrap();
        let mut huge = Box::pin(budget.acquire(&stream, 50));
        let mut later = Box::pin(budget.acquire(&stream, 1));
        assert!((&mut huge).now_or_never().is_none());
        assert!((&mut later).now_or_never().is_none());
        drop(small);
        let huge = huge.now_or_never().unwrap();
        assert!((&mut later).now_or_never().is_none());
        drop(huge);
        assert!(later.now_or_never().is_some());
        assert_eq!(budget.usage().used, 0);
    }

    #[test]
    fn a_small_request_of_another_stream_does_not_wait_for_a_release() {
        let (budget, bulk) = (FairSemaphore::new(10), "bulk".into());
        let first = budget.acquire(&bulk, 8).now_or_never().unwrap();
        let mut waiters = [8, 8].map(|amount| Box::pin(budget.acquire(&bulk, amount)));
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop(first);
        assert!(budget.acquire(&"live".into(), 1).now_or_never().is_some());
    }

    #[test]
    fn a_cancelled_waiter_gives_up_its_turn() {
        let (budget, stream) = (FairSemaphore::new(10), "s".into());
        let _held = budget.acquire(&stream, 5).now_or_never().unwrap();
        let mut cancelled = Box::pin(budget.acquire(&stream, 8));
        let mut behind = Box::pin(budget.acquire(&stream, 2));
        assert!((&mut cancelled).now_or_never().is_none());
        assert!((&mut behind).now_or_never().is_none());
        drop(cancelled);
        assert!(behind.now_or_never().is_some());
    }

    #[test]
    fn reservations_count_and_a_raised_limit_wakes_waiters() {
        let (budget, stream) = (FairSemaphore::new(10), "s".into());
        let _window = budget.reserve(6);
        let _held = budget.acquire(&stream, 3).now_or_never().unwrap();
        let mut waiter = Box::pin(budget.acquire(&stream, 3));
        assert!((&mut waiter).now_or_never().is_none());
        budget.set_limit(12);
        assert!(waiter.now_or_never().is_some());
    }
}
