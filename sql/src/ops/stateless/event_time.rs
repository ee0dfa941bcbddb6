//! Gives rows their event time.

use arrow::array::RecordBatch;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::time::{NO_WATERMARK, SplitClock, Timestamp};
use millrace_runtime::{Error, Result, async_trait};

use crate::batch::{Changes, OrEngineError};
use crate::expr::Compiled;
use crate::ops::lateness::EventTimes;

/// Moves the split's watermark, and marks the rows that are behind it.
pub(crate) struct AssignTime {
    pub time: usize,
    pub watermark: Compiled,
    pub clock: SplitClock,
}

#[async_trait(?Send)]
impl Operator for AssignTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let mut changes: Changes = batch.downcast()?;
        let times = EventTimes::nullable(&changes, self.time)?;
        if changes.rows.column(self.time).null_count() > 0 {
            return Err(Error::Value(format!(
                "the event time `{}` of a row is NULL. Mend the row, or give such rows a time with \
                 COALESCE in a computed column",
                changes.rows.schema_ref().field(self.time).name()
            )));
        }
        let watermarks =
            RecordBatch::try_from_iter([("watermark", self.watermark.evaluate(&changes.rows)?)]);
        let watermarks = EventTimes::nullable(&Changes::inserts(watermarks.or_engine()?), 0)?;
        let observe = |row| {
            let proposed =
                if watermarks.is_null(row) { NO_WATERMARK } else { watermarks.millis(row) };
            self.clock.observe(times.millis(row), proposed)
        };
        let carried: Vec<Timestamp> = (0..changes.len()).map(observe).collect();
        changes.carried = carried.iter().any(|it| *it != NO_WATERMARK).then(|| carried.into());
        out.emit(changes.into()).await
    }
}

/// Lets no watermark pass, so that nothing is late and everything closes when the input ends.
#[derive(Clone)]
pub(crate) struct HoldTime;

#[async_trait(?Send)]
impl Operator for HoldTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        out.emit(Changes { carried: None, ..batch.downcast()? }.into()).await
    }

    fn output_watermark(&self, _: Timestamp) -> Timestamp {
        NO_WATERMARK
    }

    /// Otherwise an idle input would let the watermark of some other input decide.
    fn keeps_own_time(&self) -> bool {
        true
    }
}
