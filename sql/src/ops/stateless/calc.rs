//! Filters and projections.

use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{BadRows, Operator, Output};
use millrace_runtime::{BAD_ROWS_PORT, BadRow, Error, Result, async_trait};

use crate::batch::{Changes, OrEngineError, record_batch};
use crate::expr::Compiled;
use crate::tables::bad_rows_of;

/// Which rows a [`Calc`] keeps, and which of their columns it needs.
#[derive(Clone)]
pub(crate) struct Selection {
    /// Values that both the predicate and a projection need, computed once as further columns.
    pub shared: Vec<Compiled>,
    /// The input's columns, then the shared ones.
    pub widened: SchemaRef,
    pub predicate: Compiled,
    /// The columns that the projections read; only these are copied.
    pub kept: Vec<usize>,
}

/// Emits one batch for each of its projections.
#[derive(Clone)]
pub(crate) struct Calc {
    pub selection: Option<Selection>,
    pub projections: Vec<Vec<Compiled>>,
    pub output: SchemaRef,
}

impl Selection {
    fn apply(&self, changes: Changes) -> Result<Changes> {
        let mut columns = changes.rows.columns().to_vec();
        for shared in &self.shared {
            columns.push(shared.evaluate(&changes.rows)?);
        }
        let rows = record_batch(self.widened.clone(), columns, changes.len())?;
        let keep = self.predicate.matches(&rows)?;
        Changes { rows: rows.project(&self.kept).or_engine()?, ..changes }.filter(&keep)
    }
}

impl Calc {
    /// The result of each projection, worked out when it is asked for.
    fn results(&self, mut changes: Changes) -> Result<impl Iterator<Item = Result<Changes>>> {
        if let Some(selection) = &self.selection {
            changes = selection.apply(changes)?;
        }
        Ok(self.projections.iter().map(move |projection| {
            let columns =
                projection.iter().map(|expr| expr.evaluate(&changes.rows).map_err(Into::into));
            changes.clone().with_columns(self.output.clone(), columns.collect::<Result<_>>()?)
        }))
    }
}

#[async_trait(?Send)]
impl Operator for Calc {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        for changes in self.results(batch.downcast()?)? {
            out.emit(changes?.into()).await?;
        }
        Ok(())
    }
}

/// A [`Calc`] that sets aside the rows for which an expression fails.
pub(crate) struct DivertingCalc {
    pub calc: Calc,
    pub count: BadRows,
}

impl DivertingCalc {
    /// Expressions work on whole columns, so the rows at fault are found by halving.
    fn sift(&self, changes: Changes, good: &mut Vec<Changes>, bad: &mut Vec<BadRow>) -> Result<()> {
        match self.calc.results(changes.clone()).and_then(Iterator::collect::<Result<Vec<_>>>) {
            Ok(results) => good.extend(results),
            Err(Error::Value(_)) if changes.len() > 1 => {
                // A slice would keep the other rows' elements in its arrays and maps.
                let rows = Vec::from_iter(0..changes.len() as u32);
                for half in rows.chunks(rows.len().div_ceil(2)) {
                    self.sift(changes.take(half)?, good, bad)?;
                }
            }
            // Its addition failed too, so there is nothing to take back.
            Err(Error::Value(_)) if changes.is_retraction(0) => {}
            Err(Error::Value(cause)) => bad.extend(bad_rows_of(&changes.rows, &cause)?),
            Err(other) => return Err(other),
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for DivertingCalc {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (mut good, mut bad) = (Vec::new(), Vec::new());
        self.sift(batch.downcast()?, &mut good, &mut bad)?;
        if !bad.is_empty() && !good.is_empty() {
            good = vec![Changes::concat(&good)?];
        }
        for changes in good {
            out.emit(changes.into()).await?;
        }
        self.count.add(&bad);
        out.emit_to(BAD_ROWS_PORT, Batch::new(bad)).await
    }
}
