//! How far the calls look back and ahead in a partition that is ordered by time.

use millrace_runtime::time::{END_OF_TIME, Timestamp};

use super::Units;
use super::partitions::History;
use super::walk::Functions;

pub(super) struct Reach {
    /// `u64::MAX` if some frame has no end.
    rows_ahead: u64,
    millis_ahead: i64,
    /// `None` if a row can matter however long ago it came.
    millis_back: Option<i64>,
}

impl Reach {
    pub fn of(functions: &Functions) -> Self {
        let leads = functions.shifts.iter().map(|shift| shift.offset.max(0) as u64);
        let counts_rows = functions.has_ranks || !functions.shifts.is_empty();
        let mut reach = Self {
            rows_ahead: leads.max().unwrap_or(0),
            millis_ahead: 0,
            millis_back: (!counts_rows).then_some(0),
        };
        for (frame, _) in &functions.frames {
            match (frame.units, frame.end) {
                (_, None) => reach.rows_ahead = u64::MAX,
                (Units::Rows, Some(end)) => {
                    reach.rows_ahead = reach.rows_ahead.max(end.max(0) as u64)
                }
                (Units::Range, Some(end)) => reach.millis_ahead = reach.millis_ahead.max(end),
            }
            let start = frame.start.filter(|_| frame.units == Units::Range && frame.end.is_some());
            reach.millis_back =
                reach.millis_back.zip(start).map(|(back, start)| back.max(start.saturating_neg()));
        }
        reach
    }

    /// Whether a row may have to wait for later ones.
    pub fn looks_ahead(&self) -> bool {
        self.rows_ahead > 0 || self.millis_ahead > 0
    }

    /// Whether time alone frees a partition's state.
    pub fn is_bounded(&self) -> bool {
        self.millis_back.is_some()
    }

    /// Whether all that `row` looks at is there, given every row up to the time `complete`.
    #[inline]
    pub fn is_ready(&self, history: &History, row: u64, complete: Timestamp) -> bool {
        self.ready_at(history, row).is_some_and(|time| time <= complete)
            || (complete == END_OF_TIME && row < history.len())
    }

    /// The time that `row` waits for, unless it waits for more rows.
    #[inline]
    pub fn ready_at(&self, history: &History, row: u64) -> Option<Timestamp> {
        (row.saturating_add(self.rows_ahead) < history.len()).then(|| match self.millis_ahead {
            0 => Timestamp::MIN,
            ahead => history.time(row).saturating_add(ahead),
        })
    }

    /// The time after which no new row looks at the partition's rows so far, and none of those waits.
    pub fn obsolete_at(&self, history: &History) -> Option<Timestamp> {
        Some(history.last_time()?.saturating_add(self.millis_back?.max(self.millis_ahead)))
    }
}
