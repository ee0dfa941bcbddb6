//! How much one lane may have in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Room for one batch. A window starts like this, since nothing says yet how slow the receiver is.
const MIN_BYTES: usize = 1;
const MAX_BYTES_PER_RECEIVER: usize = 8 << 20;
/// Bounds markers, which cost no bytes, and typed batches, whose heap memory is unknown.
const MAX_PARCELS: usize = 128;
/// A barrier should not queue for much longer than this.
const TARGET_DELAY: Duration = Duration::from_millis(200);

/// A window of bytes that follows what the receiver drains in [`TARGET_DELAY`].
pub(crate) struct Credit {
    state: Mutex<Window>,
    released: Notify,
}

struct Window {
    /// Each parcel's number and bytes, and when it was sent.
    in_flight: VecDeque<(u64, usize, Instant)>,
    sent: u64,
    used: usize,
    size: usize,
    max_size: usize,
}

impl Credit {
    /// For a lane to this many subtasks.
    pub fn new(budget: usize, receivers: usize) -> Arc<Self> {
        let max_size = budget.clamp(MIN_BYTES, receivers * MAX_BYTES_PER_RECEIVER);
        let window =
            Window { in_flight: VecDeque::new(), sent: 0, used: 0, size: MIN_BYTES, max_size };
        Arc::new(Self { state: Mutex::new(window), released: Notify::new() })
    }

    /// Returns the parcel's number.
    pub async fn acquire(&self, bytes: usize) -> u64 {
        loop {
            let acquired = self.state.lock().try_acquire(bytes, Instant::now());
            match acquired {
                Some(number) => return number,
                None => self.released.notified().await,
            }
        }
    }

    /// A parcel has been consumed. One for other subtasks may have overtaken an earlier one.
    pub fn release(&self, number: u64) {
        self.state.lock().release(number, Instant::now());
        self.released.notify_one();
    }

    #[cfg(test)]
    pub fn max_size(&self) -> usize {
        self.state.lock().max_size
    }
}

impl Window {
    /// The last parcel may overshoot, so a batch larger than the window still gets through.
    fn try_acquire(&mut self, bytes: usize, now: Instant) -> Option<u64> {
        let fits = self.in_flight.len() < MAX_PARCELS && (bytes == 0 || self.used < self.size);
        fits.then(|| {
            (self.used, self.sent) = (self.used + bytes, self.sent + 1);
            self.in_flight.push_back((self.sent, bytes, now));
            self.sent
        })
    }

    fn release(&mut self, number: u64, now: Instant) {
        let place = self.in_flight.iter().position(|parcel| parcel.0 == number);
        let Some((_, bytes, sent)) = place.and_then(|place| self.in_flight.remove(place)) else {
            return;
        };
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
        let credit = Credit::new(usize::MAX, 1);
        let (mut window, mut now) = (credit.state.lock(), Instant::now());
        for oldest in 1..2000 {
            while window.try_acquire(1000, now).is_some() {}
            now += pace;
            window.release(oldest, now);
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
        let credit = Credit::new(usize::MAX, 1);
        let (mut window, now) = (credit.state.lock(), Instant::now());
        for _ in 0..1000 {
            let number = window.try_acquire(1000, now).unwrap();
            window.release(number, now);
        }
        while window.try_acquire(1000, now).is_some() {}
        assert!(window.used <= 3000);
    }

    #[test]
    fn a_batch_larger_than_the_window_passes_alone_and_markers_follow_it() {
        let credit = Credit::new(0, 1);
        let (mut window, now) = (credit.state.lock(), Instant::now());
        assert_eq!([1 << 30, 1, 0].map(|it| window.try_acquire(it, now)), [Some(1), None, Some(2)]);
        window.release(2, now);
        assert_eq!(window.try_acquire(1, now), None);
    }
}
