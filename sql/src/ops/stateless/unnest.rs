//! One row becomes several.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Int64Type, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::{Error, Result, async_trait};

use super::{in_batches, rows};
use crate::batch::{Changes, OrEngineError};

/// A row for each element of an array or entry of a map. The collection's column makes way for the
/// element and its place from 1, which come last.
#[derive(Clone)]
pub(crate) struct Unnest {
    pub collection: usize,
    /// Whether a row without elements stays, with nulls for them.
    pub keep_empty: bool,
    pub output: SchemaRef,
}

#[async_trait(?Send)]
impl Operator for Unnest {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let changes: Changes = batch.downcast()?;
        let collections = changes.rows.column(self.collection);
        let (offsets, elements): (&[i32], &dyn Array) =
            match (collections.as_list_opt::<i32>(), collections.as_map_opt()) {
                (Some(lists), _) => (lists.value_offsets(), lists.values().as_ref()),
                (_, Some(maps)) => (maps.value_offsets(), maps.entries()),
                _ => return Err(Error::Internal(format!("UNNEST of {}", collections.data_type()))),
            };
        let keep_empty = self.keep_empty;
        let pairs = rows(changes.len()).flat_map(|row| {
            let index = row as usize;
            let count =
                if collections.is_null(index) { 0 } else { offsets[index + 1] - offsets[index] };
            let padding = (count == 0 && keep_empty).then_some(None);
            (0..count).map(Some).chain(padding).map(move |place| (row, place))
        });
        for pairs in in_batches(pairs) {
            let picks: Vec<u32> = pairs.iter().map(|(row, _)| *row).collect();
            let indices: UInt32Array = pairs
                .iter()
                .map(|&(row, place)| Some((offsets[row as usize] + place?) as u32))
                .collect();
            let places: Int32Array = pairs.iter().map(|&(_, place)| Some(place? + 1)).collect();
            // Copying the collection once for each of its elements would take quadratic time.
            let mut kept: Vec<usize> = (0..changes.rows.num_columns()).collect();
            kept.remove(self.collection);
            let others =
                Changes { rows: changes.rows.project(&kept).or_engine()?, ..changes.clone() };
            let copies = others.take(&picks)?;
            let mut columns = copies.rows.columns().to_vec();
            columns.extend([take(elements, &indices, None).or_engine()?, Arc::new(places)]);
            out.emit(copies.with_columns(self.output.clone(), columns)?.into()).await?;
        }
        Ok(())
    }
}

/// Each row as many times as its column `times` says.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub times: usize,
}

#[async_trait(?Send)]
impl Operator for Repeat {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let changes: Changes = batch.downcast()?;
        let times = changes.rows.column(self.times).as_primitive_opt::<Int64Type>();
        let times = times.ok_or_else(|| Error::Internal("a count that is no BIGINT".into()))?;
        let counts = times.iter().map(|count| usize::try_from(count.unwrap_or(0)).unwrap_or(0));
        let picks = rows(changes.len())
            .zip(counts)
            .flat_map(|(row, count)| std::iter::repeat_n(row, count));
        for picks in in_batches(picks) {
            out.emit(changes.take(&picks)?.into()).await?;
        }
        Ok(())
    }
}
