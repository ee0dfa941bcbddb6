//! Collects encoded rows for output.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use millrace_runtime::Result;
use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::operator::Output;
use millrace_runtime::time::{NO_WATERMARK, Timestamp};

use crate::batch::{BATCH_BYTES, Changes, Packed, decode_rows, record_batch, types_of};

/// Changes that have not been emitted yet.
pub(super) struct Lines {
    types: Vec<DataType>,
    schema: SchemaRef,
    numbered: bool,
    rows: Packed,
    ranks: Vec<i64>,
    retracted: Vec<bool>,
    /// Reaches only to the last row that carries a watermark.
    carried: Vec<Timestamp>,
}

/// The columns of `input`, and the rank if rows are `numbered`.
pub(super) fn output_schema(input: &Schema, numbered: bool) -> SchemaRef {
    let rank = numbered.then(|| Arc::new(Field::new("rank", DataType::Int64, false)));
    Arc::new(Schema::new(input.fields().iter().cloned().chain(rank).collect::<Vec<_>>()))
}

impl Lines {
    pub fn new(input: &Schema, numbered: bool) -> Self {
        let (types, schema) = (types_of(input), output_schema(input, numbered));
        let (ranks, retracted, carried) = (Vec::new(), Vec::new(), Vec::new());
        Self { types, schema, numbered, rows: Packed::default(), ranks, retracted, carried }
    }

    #[inline]
    pub fn push(&mut self, row: &[u8], rank: u64, is_retraction: bool) {
        self.rows.push(row);
        self.ranks.push(rank as i64);
        self.retracted.push(is_retraction);
    }

    /// Makes the last line carry a watermark.
    pub fn carry(&mut self, watermark: Timestamp) {
        self.carried.resize(self.rows.len().saturating_sub(1), NO_WATERMARK);
        self.carried.push(watermark);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() >= BATCH_ROWS || self.rows.byte_len() >= BATCH_BYTES
    }

    /// Emits all lines. A batch may grow to twice the usual size, so that lines which were emitted
    /// as soon as they were full stay together, and with them the two halves of each update.
    pub async fn emit(&mut self, out: &mut Output) -> Result<()> {
        for start in (0..self.rows.len()).step_by(2 * BATCH_ROWS) {
            let range = start..self.rows.len().min(start + 2 * BATCH_ROWS);
            let mut columns =
                decode_rows(&self.types, range.clone().map(|row| self.rows.get(row)))?;
            if self.numbered {
                columns.push(Arc::new(Int64Array::from(self.ranks[range.clone()].to_vec())));
            }
            let rows = record_batch(self.schema.clone(), columns, range.len())?;
            let changes = Changes::new(rows, BooleanBuffer::from(&self.retracted[range.clone()]));
            let carried = range.map(|row| self.carried.get(row).copied().unwrap_or(NO_WATERMARK));
            let carried = (start < self.carried.len()).then(|| carried.collect());
            out.emit(Changes { carried, ..changes }.into()).await?;
        }
        self.rows.clear();
        self.ranks.clear();
        self.retracted.clear();
        self.carried.clear();
        Ok(())
    }
}
