//! Reading event times off a batch, and setting aside the rows that came too late.

use std::collections::BTreeMap;

use arrow::array::Array;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, TimeUnit};
use millrace_runtime::operator::{Context, LateRows, Output};
use millrace_runtime::time::{Calendar, END_OF_TIME, Timestamp};
use millrace_runtime::window::LATE_PORT;
use millrace_runtime::{Error, Result};

use crate::batch::{Changes, show_row};

/// A column of timestamps of any precision.
pub struct EventTimes {
    ticks: ScalarBuffer<i64>,
    ticks_per_milli: i64,
    nulls: Option<NullBuffer>,
}

impl EventTimes {
    /// The times in `column`, some of which may be null.
    pub fn nullable(changes: &Changes, column: usize) -> Result<Self> {
        let data = changes.rows.column(column).to_data();
        let ticks_per_milli = match data.data_type() {
            DataType::Timestamp(TimeUnit::Millisecond, _) => 1,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000,
            other => return Err(Error::Internal(format!("an event time has the type {other}"))),
        };
        let ticks = ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len());
        Ok(Self { ticks, ticks_per_milli, nulls: data.nulls().cloned() })
    }

    /// The times in `column`, where a null is an error.
    pub fn of(changes: &Changes, column: usize) -> Result<Self> {
        if changes.rows.column(column).null_count() == 0 {
            return Self::nullable(changes, column);
        }
        Err(Error::Value(format!(
            "the event time `{}` is NULL in a row that must be placed in time. Filter such rows \
             out first",
            changes.rows.schema_ref().field(column).name()
        )))
    }

    /// Whether the row has no time.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The millisecond in which the row's time lies.
    #[inline]
    pub fn millis(&self, row: usize) -> Timestamp {
        match self.ticks_per_milli {
            1 => self.ticks[row],
            ticks => self.ticks[row].div_euclid(ticks),
        }
    }

    /// The row's time in full, as bytes that compare as times of any precision do.
    #[inline]
    pub fn exact(&self, row: usize) -> ExactTime {
        let nanos = i128::from(self.ticks[row]) * i128::from(1_000_000 / self.ticks_per_milli);
        (nanos ^ i128::MIN).to_be_bytes()
    }
}

/// See [`EventTimes::exact`].
pub type ExactTime = [u8; 16];

/// The rows of a batch by the end of their window.
pub type RowsByWindow = BTreeMap<Timestamp, Vec<u32>>;

/// An operator's watermark, and its count of late rows.
///
/// A row exactly at its watermark is not behind it: with `WATERMARK FOR ts AS ts`, rows that tie
/// would otherwise be lost. So only times before the watermark are complete.
pub struct Lateness {
    watermark: Timestamp,
    count: LateRows,
}

impl Lateness {
    /// Starts where the restored checkpoint was.
    pub fn new(context: &Context<'_>) -> Self {
        Self { watermark: context.restored_watermark(), count: context.late_rows() }
    }

    /// Notes the watermark, and returns the last time at which no more rows are accepted.
    pub fn advance(&mut self, watermark: Timestamp) -> Timestamp {
        self.watermark = self.watermark.max(watermark);
        if watermark == END_OF_TIME { watermark } else { self.watermark.saturating_sub(1) }
    }

    /// The watermark that a row is judged against.
    #[inline]
    pub fn watermark_of(&self, changes: &Changes, row: usize) -> Timestamp {
        changes.carried_by(row).max(self.watermark)
    }

    /// Counts the `late` rows of the input numbered `port`, and sends them to its side output.
    pub async fn report(
        &self,
        port: usize,
        changes: &Changes,
        late: &[u32],
        out: &mut Output,
    ) -> Result<()> {
        self.count.add(late.len() as u64, || show_row(&changes.rows, late[0] as usize));
        if late.is_empty() || !out.is_read(LATE_PORT + port) {
            return Ok(());
        }
        out.emit_to(LATE_PORT + port, changes.take(late)?.into()).await
    }

    /// The rows that are on time, which includes those without a time. The others are reported.
    pub async fn admit(
        &self,
        port: usize,
        changes: &Changes,
        times: &EventTimes,
        out: &mut Output,
    ) -> Result<Vec<u32>> {
        let (on_time, late): (Vec<u32>, Vec<u32>) = (0..changes.len() as u32).partition(|&row| {
            let row = row as usize;
            times.millis(row) >= self.watermark_of(changes, row) || times.is_null(row)
        });
        self.report(port, changes, &late, out).await?;
        Ok(on_time)
    }

    /// The rows whose window is open, given the column of its end in the calendar's wall time. The
    /// others are reported.
    pub async fn admit_to_windows(
        &self,
        port: usize,
        changes: &Changes,
        (end, calendar): (usize, Calendar),
        out: &mut Output,
    ) -> Result<RowsByWindow> {
        let ends = EventTimes::of(changes, end)?;
        let closed = last_closed_end(calendar, self.watermark);
        let (mut windows, mut late) = (RowsByWindow::new(), Vec::new());
        for row in 0..changes.len() {
            let closed = match changes.carried_by(row) {
                carried if carried > self.watermark => last_closed_end(calendar, carried),
                _ => closed,
            };
            match ends.millis(row) {
                end if end > closed => windows.entry(end).or_default().push(row as u32),
                _ => late.push(row as u32),
            }
        }
        self.report(port, changes, &late, out).await?;
        Ok(windows)
    }
}

/// The latest end, in wall time, of a window that `watermark` closes.
pub fn last_closed_end(calendar: Calendar, watermark: Timestamp) -> Timestamp {
    calendar.wall_watermark(watermark).saturating_add(1)
}
