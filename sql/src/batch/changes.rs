//! The batch on every SQL edge.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{concat_batches, filter_record_batch, take_arrays};
use arrow::datatypes::SchemaRef;
use millrace_connectors::columnar::Columns;
use millrace_runtime::batch::{Batch, Rows};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use millrace_runtime::{Error, Result};

use super::{OrEngineError, record_batch};

/// Rows that are added to a table or retracted from it, in order.
///
/// An update is the retraction of the whole old row, followed by the addition of the new one.
#[derive(Debug, Clone)]
pub struct Changes {
    /// The rows.
    pub rows: RecordBatch,
    /// Which rows are retracted; `None` if none is.
    pub retracted: Option<BooleanBuffer>,
    /// What [`millrace_runtime::time::SplitClock::observe`] gave each row; `None` if no row is
    /// behind its split's watermark.
    pub carried: Option<ScalarBuffer<Timestamp>>,
}

impl Changes {
    /// The addition of all of `rows`.
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, retracted: None, carried: None }
    }

    /// `rows`, of which those marked are retracted and the others added.
    pub fn new(rows: RecordBatch, retracted: impl Into<BooleanBuffer>) -> Self {
        let retracted = Some(retracted.into()).filter(|mask| mask.count_set_bits() > 0);
        Self { rows, retracted, carried: None }
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the row is retracted.
    #[inline]
    pub fn is_retraction(&self, row: usize) -> bool {
        self.retracted.as_ref().is_some_and(|mask| mask.value(row))
    }

    /// The watermark that the row carries, or [`NO_WATERMARK`].
    #[inline]
    pub fn carried_by(&self, row: usize) -> Timestamp {
        self.carried.as_ref().map_or(NO_WATERMARK, |carried| carried[row])
    }

    /// The same changes with other values, one for each row.
    pub fn with_columns(self, schema: SchemaRef, columns: Vec<ArrayRef>) -> Result<Self> {
        Ok(Self { rows: record_batch(schema, columns, self.len())?, ..self })
    }

    /// The changes for which `keep` is true, and not null.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self.clone());
        }
        let rows = filter_record_batch(&self.rows, keep).or_engine()?;
        if self.retracted.is_none() && self.carried.is_none() {
            return Ok(Self::inserts(rows));
        }
        let kept = keep.values().set_indices_u32().filter(|&row| keep.is_valid(row as usize));
        Ok(self.beside(rows, &kept.collect::<Vec<_>>()))
    }

    /// The changes at `picks`, in that order.
    pub fn take(&self, picks: &[u32]) -> Result<Self> {
        let indices = UInt32Array::from(picks.to_vec());
        let columns = take_arrays(self.rows.columns(), &indices, None).or_engine()?;
        Ok(self.beside(record_batch(self.rows.schema(), columns, picks.len())?, picks))
    }

    /// `rows`, each with the kind and the carried watermark of the change at its place in `picks`.
    pub fn beside(&self, rows: RecordBatch, picks: &[u32]) -> Self {
        let retracted = self.retracted.as_ref().map(|mask| {
            BooleanBuffer::collect_bool(picks.len(), |index| mask.value(picks[index] as usize))
        });
        let carried = self.carried.as_ref();
        let carried = carried.map(|times| picks.iter().map(|&row| times[row as usize]).collect());
        Self { rows, retracted, carried }
    }

    /// `len` changes from `offset` on, without a copy.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            rows: self.rows.slice(offset, len),
            retracted: self.retracted.as_ref().map(|mask| mask.slice(offset, len)),
            carried: self.carried.as_ref().map(|times| times.slice(offset, len)),
        }
    }

    /// One or more batches of the same columns, end to end.
    pub fn concat(parts: &[Self]) -> Result<Self> {
        let schema = match parts {
            [] => return Err(Error::Internal("no batches to concatenate".into())),
            [only] => return Ok(only.clone()),
            [first, ..] => Arc::clone(first.rows.schema_ref()),
        };
        let rows = concat_batches(&schema, parts.iter().map(|part| &part.rows)).or_engine()?;
        let each_row = || parts.iter().flat_map(|part| (0..part.len()).map(move |row| (part, row)));
        let retracted = (parts.iter().any(|part| part.retracted.is_some()))
            .then(|| each_row().map(|(part, row)| part.is_retraction(row)).collect());
        let carried = (parts.iter().any(|part| part.carried.is_some()))
            .then(|| each_row().map(|(part, row)| part.carried_by(row)).collect());
        Ok(Self { rows, retracted, carried })
    }
}

impl Rows for Changes {
    fn row_count(&self) -> usize {
        self.len()
    }

    /// Counts only a slice's own part, since columns and batches share their buffers.
    fn byte_size(&self) -> usize {
        let size = |column: &ArrayRef| {
            column.to_data().get_slice_memory_size().unwrap_or(column.get_buffer_memory_size())
        };
        let carried = self.carried.as_ref().map_or(0, |times| times.inner().len());
        self.rows.columns().iter().map(size).sum::<usize>() + carried + self.len() / 8
    }

    fn duplicate(&self) -> Option<Batch> {
        Some(Batch::new(self.clone()))
    }
}

impl From<Changes> for Batch {
    fn from(changes: Changes) -> Self {
        Batch::new(changes)
    }
}

impl From<Columns> for Changes {
    fn from(Columns { rows, retractions }: Columns) -> Self {
        match retractions {
            Some(retractions) => Self::new(rows, retractions),
            None => Self::inserts(rows),
        }
    }
}

impl From<Changes> for Columns {
    fn from(changes: Changes) -> Self {
        Self { rows: changes.rows, retractions: changes.retracted }
    }
}
