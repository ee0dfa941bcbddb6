//! Sets aside the rows for which an operator fails.

use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{BadRows, Output};
use millrace_runtime::{BAD_ROWS_PORT, BadRow, Error, Result};

use crate::batch::Changes;
use crate::tables::bad_rows_of;

/// An operator whose failing rows go to `error_stream`.
pub(crate) struct Diverting<O> {
    pub operator: O,
    pub count: BadRows,
}

/// What an operator makes of some rows. It has no effect if it fails.
type Apply<O> = fn(&O, Changes) -> Result<Vec<Changes>>;

impl<O> Diverting<O> {
    pub(super) async fn run(&self, batch: Batch, out: &mut Output, apply: Apply<O>) -> Result<()> {
        let (mut good, mut bad) = (Vec::new(), Vec::new());
        self.sift(batch.downcast()?, apply, &mut good, &mut bad)?;
        if !bad.is_empty() && !good.is_empty() {
            good = vec![Changes::concat(&good)?];
        }
        for changes in good {
            out.emit(changes.into()).await?;
        }
        self.count.add(&bad);
        out.emit_to(BAD_ROWS_PORT, Batch::new(bad)).await
    }

    /// Expressions work on whole columns, so the rows at fault are found by halving.
    fn sift(
        &self,
        changes: Changes,
        apply: Apply<O>,
        good: &mut Vec<Changes>,
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        match apply(&self.operator, changes.clone()) {
            Ok(results) => good.extend(results),
            Err(Error::Value(_)) if changes.len() > 1 => {
                // A slice would keep the other rows' elements in its arrays and maps.
                let rows = Vec::from_iter(0..changes.len() as u32);
                for half in rows.chunks(rows.len().div_ceil(2)) {
                    self.sift(changes.take(half)?, apply, good, bad)?;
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
