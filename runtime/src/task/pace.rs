//! How many rows a source task reads at a time, and when.

use std::time::{Duration, Instant};

use crate::batch::BATCH_ROWS;

const FIRST_ROWS: usize = 8;
/// A barrier waits for the batch under way, so batches shrink when the chain, or the tasks that
/// it feeds on the same thread, are slower than this.
const SLOW_TURN: Duration = Duration::from_millis(100);
const THROTTLED_BATCHES_PER_SECOND: f64 = 200.0;
/// How far a throttled source may catch up after it was held back.
const MAX_BURST: Duration = Duration::from_millis(50);

pub(super) struct Pace {
    rows: usize,
    rows_per_second: Option<f64>,
    next_read: Instant,
    /// The longest that other tasks have kept the thread since the last batch.
    delay: Duration,
}

impl Pace {
    pub fn new(rows_per_second: Option<f64>) -> Self {
        Self { rows: FIRST_ROWS, rows_per_second, next_read: Instant::now(), delay: Duration::ZERO }
    }

    pub fn rows(&self) -> usize {
        let allowed = |rate: f64| (rate / THROTTLED_BATCHES_PER_SECOND).ceil() as usize;
        self.rows.min(self.rows_per_second.map_or(usize::MAX, allowed)).max(1)
    }

    /// How long the throttle forbids reading.
    pub fn wait(&self, now: Instant) -> Duration {
        self.next_read.saturating_duration_since(now)
    }

    /// The source was ready to go on, and other tasks kept the thread for `delay`.
    pub fn note_delay(&mut self, delay: Duration) {
        self.delay = self.delay.max(delay);
    }

    /// `rows` were read at `started`, and have now passed through the chain.
    pub fn record(&mut self, rows: usize, started: Instant, now: Instant) {
        let turn = std::mem::take(&mut self.delay).max(now - started);
        if turn > SLOW_TURN {
            self.rows = (self.rows / 2).max(1);
        } else if turn < SLOW_TURN / 4 {
            self.rows = (self.rows * 2).min(BATCH_ROWS);
        }
        if let Some(rate) = self.rows_per_second {
            let earliest = started.checked_sub(MAX_BURST).unwrap_or(started);
            self.next_read =
                self.next_read.max(earliest) + Duration::from_secs_f64(rows as f64 / rate);
        }
    }
}
