//! Filters and projections.

use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::{Result, async_trait};

use super::Diverting;
use crate::batch::{Changes, OrEngineError, record_batch};
use crate::expr::Compiled;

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

#[async_trait(?Send)]
impl Operator for Diverting<Calc> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        self.run(batch, out, |calc, changes| calc.results(changes)?.collect()).await
    }
}
