//! Gives rows their event time.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::time::{NO_WATERMARK, SplitClock, Timestamp};
use millrace_runtime::{Error, Result, async_trait};

use super::{Diverting, timestamps};
use crate::batch::{Changes, OrEngineError};
use crate::expr::Compiled;
use crate::ops::lateness::EventTimes;

/// Moves the split's watermark, and marks the rows that are behind it.
pub(crate) struct AssignTime {
    pub time: usize,
    pub watermark: Compiled,
    /// The output, if it has a last column with the watermark that each row met.
    pub shown_in: Option<SchemaRef>,
    pub clock: SplitClock,
    /// Whether a retraction needs no time. A tombstone has only its key.
    pub passes_retractions: bool,
}

impl AssignTime {
    fn assign(&self, mut changes: Changes) -> Result<Changes> {
        let times = EventTimes::nullable(&changes, self.time)?;
        let lacks_time =
            |row| times.is_null(row) && !(self.passes_retractions && changes.is_retraction(row));
        if changes.rows.column(self.time).null_count() > 0 && (0..changes.len()).any(lacks_time) {
            return Err(Error::Value(format!(
                "the event time `{}` of a row is NULL. Mend the row, or give such rows a time with \
                 COALESCE in a computed column",
                changes.rows.schema_ref().field(self.time).name()
            )));
        }
        let watermarks =
            RecordBatch::try_from_iter([("watermark", self.watermark.evaluate(&changes.rows)?)]);
        let watermarks = EventTimes::nullable(&Changes::inserts(watermarks.or_engine()?), 0)?;
        let mut met = Vec::new();
        let observe = |row| {
            if self.shown_in.is_some() {
                // The earliest time is behind any watermark, and so is told what that is.
                met.push(self.clock.observe(NO_WATERMARK, NO_WATERMARK));
            }
            if times.is_null(row) {
                return NO_WATERMARK;
            }
            let proposed =
                if watermarks.is_null(row) { NO_WATERMARK } else { watermarks.millis(row) };
            self.clock.observe(times.millis(row), proposed)
        };
        let carried: Vec<Timestamp> = (0..changes.len()).map(observe).collect();
        changes.carried = carried.iter().any(|it| *it != NO_WATERMARK).then(|| carried.into());
        if let Some(output) = &self.shown_in {
            let met =
                met.into_iter().map(|watermark| Some(watermark).filter(|it| *it != NO_WATERMARK));
            let mut columns = changes.rows.columns().to_vec();
            columns.push(timestamps(met.collect(), columns[self.time].data_type())?);
            changes = changes.with_columns(output.clone(), columns)?;
        }
        Ok(changes)
    }
}

#[async_trait(?Send)]
impl Operator for AssignTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        out.emit(self.assign(batch.downcast()?)?.into()).await
    }
}

#[async_trait(?Send)]
impl Operator for Diverting<AssignTime> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        self.run(batch, out, |operator, changes| Ok(vec![operator.assign(changes)?])).await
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
