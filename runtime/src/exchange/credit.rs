//! How much one channel may have in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Room for one batch. A window starts like this, since nothing says yet how slow the receiver is.
const MIN_BYTES: usize = 1;
/// What a window may grow to even if the budget is smaller.
const GRANTED_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 8 << 20;
/// Bounds markers, which cost no bytes, and typed batches, whose heap memory is unknown.
const MAX_ELEMENTS: usize = 128;
/// A barrier should not queue for much longer than this.
const TARGET_DELAY: Duration = Duration::from_millis(200);

/// A window of bytes that follows what the receiver drains in [`TARGET_DELAY`].
pub(crate) struct Credit {
    state: Mutex<Window>,
    released: Notify,
}

struct Window {
    in_flight: VecDeque<(usize, Instant)>,
    used: usize,
    size: usize,
    max_size: usize,
}

impl Credit {
    pub fn new(budget: usize) -> Arc<Self> {
        let max_size = budget.clamp(GRANTED_BYTES, MAX_BYTES);
        let window = Window { in_flight: VecDeque::new(), used: 0, size: MIN_BYTES, max_size };
        Arc::new(Self { state: Mutex::new(window), released: Notify::new() })
    }

    pub async fn acquire(&self, bytes: usize) {
        while !self.state.lock().try_acquire(bytes, Instant::now()) {
            self.released.notified().await;
        }
    }

    /// The oldest element in flight has been consumed.
    pub fn release(&self) {
        self.state.lock().release(Instant::now());
        self.released.notify_one();
    }
}

impl Window {
    /// The last element may overshoot, so a batch larger than the window still gets through.
    fn try_acquire(&mut self, bytes: usize, now: Instant) -> bool {
        let fits = self.in_flight.len() < MAX_ELEMENTS && (bytes == 0 || self.used < self.size);
        if fits {
            self.used += bytes;
            self.in_flight.push_back((bytes, now));
        }
        fits
    }

    fn release(&mut self, now: Instant) {
        let Some((bytes, sent)) = self.in_flight.pop_front() else { return };
        // A window that is not being used proves nothing about the receiver.
        let was_in_use = 2 * self.used >= self.size;
        self.used -= bytes;
        self.size = if now - sent < TARGET_DELAY {
            (self.size + if was_in_use { bytes } else { 0 }).min(self.max_size)
        } else {
            self.size.saturating_sub(bytes / 2).max(MIN_BYTES)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes in flight after a receiver has long taken `pace` for each 1,000 bytes.
    fn settled_backlog(pace: Duration) -> usize {
        let credit = Credit::new(usize::MAX);
        let (mut window, mut now) = (credit.state.lock(), Instant::now());
        for _ in 0..2000 {
            while window.try_acquire(1000, now) {}
            now += pace;
            window.release(now);
        }
        window.used
    }

    #[test]
    fn the_window_follows_the_receivers_pace() {
        assert!(settled_backlog(Duration::from_millis(50)) <= 8000);
        assert!(settled_backlog(Duration::from_micros(10)) >= 100_000);
    }

    #[test]
    fn a_trickle_does_not_open_the_window_for_a_flood() {
        let credit = Credit::new(usize::MAX);
        let (mut window, now) = (credit.state.lock(), Instant::now());
        for _ in 0..1000 {
            assert!(window.try_acquire(1000, now));
            window.release(now);
        }
        while window.try_acquire(1000, now) {}
        assert!(window.used <= 3000);
    }

    #[test]
    fn a_batch_larger_than_the_window_passes_alone_and_markers_follow_it() {
        let credit = Credit::new(0);
        let (mut window, now) = (credit.state.lock(), Instant::now());
        assert!(window.try_acquire(1 << 30, now));
        assert!(!window.try_acquire(1, now));
        assert!(window.try_acquire(0, now));
    }
}
