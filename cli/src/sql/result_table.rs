//! What a query's changes add up to, as far as a terminal needs it.

use std::collections::{BTreeMap, VecDeque};
use std::iter::repeat_n;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use millrace_runtime::{Error, Result};
use millrace_sql::Results;
use millrace_sql::batch::{
    Changes, OrEngineError, SortKey, decode_rows, encode_rows, encode_sort_keys, record_batch,
    types_of,
};

/// The most rows that are shown.
pub const SHOWN_ROWS: usize = 1000;
/// Any row of an updating result may come into view, so all are held, up to this many bytes.
const HELD_BYTES: usize = 1 << 30;
/// What a row costs besides its own bytes.
const ENTRY_BYTES: usize = 100;

pub struct ResultTable {
    schema: SchemaRef,
    rows: Rows,
    len: usize,
}

enum Rows {
    /// Batches that hold the first and the latest [`SHOWN_ROWS`].
    Growing { first: Vec<RecordBatch>, latest: VecDeque<RecordBatch> },
    /// How often each row occurs, by its sort key and then its encoding.
    Updating { order: Vec<SortKey>, counts: BTreeMap<(Vec<u8>, Vec<u8>), isize>, bytes: usize },
}

impl ResultTable {
    pub fn new(results: &Results) -> Self {
        // Without ORDER BY, sorting by all columns keeps a row in place while its figures change.
        let columns = results.schema.fields().iter().enumerate();
        let columns = columns.filter(|(_, field)| !field.data_type().is_nested());
        let columns =
            columns.map(|(column, _)| SortKey { column, descending: false, nulls_first: false });
        let order = results.order.iter().copied().chain(columns).collect();
        let rows = match results.retracts {
            true => Rows::Updating { order, counts: BTreeMap::new(), bytes: 0 },
            false => Rows::Growing { first: Vec::new(), latest: VecDeque::new() },
        };
        Self { schema: results.schema.clone(), rows, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_growing(&self) -> bool {
        matches!(self.rows, Rows::Growing { .. })
    }

    pub fn apply(&mut self, changes: Changes) -> Result<()> {
        match &mut self.rows {
            Rows::Growing { .. } if changes.is_empty() => {}
            Rows::Growing { first, latest } => {
                if self.len < SHOWN_ROWS {
                    first.push(changes.rows.clone());
                }
                self.len += changes.len();
                latest.push_back(changes.rows);
                while latest.iter().skip(1).map(RecordBatch::num_rows).sum::<usize>() >= SHOWN_ROWS
                {
                    latest.pop_front();
                }
            }
            Rows::Updating { order, counts, bytes } => {
                let keys = encode_sort_keys(&changes.rows, order)?;
                let rows = encode_rows(changes.rows.columns(), changes.len())?;
                for (row, (key, value)) in keys.iter().zip(rows.iter()).enumerate() {
                    let (entry, size) =
                        ((key.to_vec(), value.to_vec()), key.len() + value.len() + ENTRY_BYTES);
                    // Another subtask's insertion may still be on its way, so a count can be negative.
                    let before = counts.remove(&entry).unwrap_or(0);
                    let after = before + if changes.is_retraction(row) { -1 } else { 1 };
                    self.len = self.len + after.max(0) as usize - before.max(0) as usize;
                    *bytes =
                        *bytes + size * usize::from(after != 0) - size * usize::from(before != 0);
                    if after != 0 {
                        counts.insert(entry, after);
                    }
                }
                if *bytes > HELD_BYTES {
                    return Err(Error::Invalid(
                        "the result is over 1 GiB, too large to show. Add a LIMIT, or send it to a pipe or a table".into(),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Up to `limit` rows from the top.
    pub fn first(&self, limit: usize) -> Result<RecordBatch> {
        let limit = limit.min(SHOWN_ROWS).min(self.len);
        match &self.rows {
            Rows::Growing { first, .. } => {
                Ok(concat_batches(&self.schema, first).or_engine()?.slice(0, limit))
            }
            Rows::Updating { counts, .. } => {
                let rows = counts
                    .iter()
                    .flat_map(|((_, row), &count)| repeat_n(&row[..], count.max(0) as usize));
                record_batch(
                    self.schema.clone(),
                    decode_rows(&types_of(&self.schema), rows.take(limit))?,
                    limit,
                )
            }
        }
    }

    /// Up to `limit` rows to watch: the latest of a result that only grows, and otherwise the first.
    pub fn current(&self, limit: usize) -> Result<RecordBatch> {
        let Rows::Growing { latest, .. } = &self.rows else { return self.first(limit) };
        let rows = concat_batches(&self.schema, latest).or_engine()?;
        let limit = limit.min(rows.num_rows());
        Ok(rows.slice(rows.num_rows() - limit, limit))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;

    fn rows(values: impl IntoIterator<Item = i64>) -> RecordBatch {
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as _)])
            .unwrap()
    }

    fn values(rows: Result<RecordBatch>) -> Vec<i64> {
        rows.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
    }

    #[test]
    fn an_updating_result_is_its_changes_added_up_in_order() {
        let order = vec![SortKey { column: 0, descending: true, nulls_first: false }];
        let mut table =
            ResultTable::new(&Results { schema: rows([]).schema(), retracts: true, order });
        table
            .apply(Changes::new(rows([1, 5, 7, 5, 9]), vec![false, false, true, false, false]))
            .unwrap();
        table.apply(Changes::new(rows([9, 7]), vec![true, false])).unwrap();
        assert_eq!((table.len(), values(table.current(10))), (3, vec![5, 5, 1]));
    }

    #[test]
    fn a_growing_result_keeps_its_two_ends() {
        let mut table = ResultTable::new(&Results {
            schema: rows([]).schema(),
            retracts: false,
            order: Vec::new(),
        });
        for batch in 0..50 {
            table.apply(Changes::inserts(rows(batch * 100..(batch + 1) * 100))).unwrap();
        }
        assert_eq!(values(table.first(usize::MAX)), Vec::from_iter(0..1000));
        assert_eq!(values(table.current(usize::MAX)), Vec::from_iter(4000..5000));
    }
}
