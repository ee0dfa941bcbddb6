//! The watermark of the split that a source task is reading.

use std::cell::Cell;
use std::rc::Rc;

use super::{NO_WATERMARK, Timestamp};

const DAY: Timestamp = 24 * 60 * 60 * 1000;

/// Shared between a source task and the operator in its chain that assigns event time.
///
/// A batch comes from one split and passes down the chain before the next is read, so the task
/// winds the clock to that split's watermark beforehand and reads it back afterwards.
#[derive(Clone, Default)]
pub struct SplitClock(Rc<Hands>);

#[derive(Default)]
struct Hands {
    watermark: Cell<Timestamp>,
    latest_credible: Cell<Timestamp>,
    future_rows: Cell<u64>,
}

impl SplitClock {
    /// Notes the next row, stamped `time`, which proposes the watermark `proposed`.
    ///
    /// Returns the watermark that the row must carry: the split's, if the row is not ahead of it,
    /// and otherwise [`NO_WATERMARK`].
    #[inline]
    pub fn observe(&self, time: Timestamp, proposed: Timestamp) -> Timestamp {
        let hands = &*self.0;
        let before = hands.watermark.get();
        if time.max(proposed) > hands.latest_credible.get() {
            hands.future_rows.update(|rows| rows + 1);
        } else {
            hands.watermark.set(before.max(proposed));
        }
        if time <= before { before } else { NO_WATERMARK }
    }

    pub(crate) fn wind(&self, watermark: Timestamp, now: Timestamp) {
        self.0.watermark.set(watermark);
        self.0.latest_credible.set(now.saturating_add(DAY));
    }

    pub(crate) fn watermark(&self) -> Timestamp {
        self.0.watermark.get()
    }

    pub(crate) fn take_future_rows(&self) -> u64 {
        self.0.future_rows.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_carries_the_watermark_only_when_it_is_behind() {
        let clock = SplitClock::default();
        clock.wind(NO_WATERMARK, 1000);
        assert_eq!(clock.observe(100, 90), NO_WATERMARK);
        assert_eq!(clock.observe(91, 81), NO_WATERMARK);
        assert_eq!(clock.observe(90, 80), 90);
    }

    #[test]
    fn a_row_from_the_far_future_is_counted_and_moves_nothing() {
        let clock = SplitClock::default();
        clock.wind(5, 1000);
        assert_eq!(clock.observe(1001 + DAY, 1000), NO_WATERMARK);
        assert_eq!((clock.watermark(), clock.take_future_rows()), (5, 1));
    }
}
