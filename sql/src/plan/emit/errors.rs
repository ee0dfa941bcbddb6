//! Gathers the side outputs of a job's operators into `error_stream`.

use arrow::datatypes::SchemaRef;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::Outlet;
use millrace_runtime::operator::{Context, MapBatches, Operator};
use millrace_runtime::window::LATE_PORT;
use millrace_runtime::{BAD_ROWS_PORT, BadRow};

use super::Emitter;
use crate::batch::{Changes, OrEngineError};
use crate::catalog::Table;
use crate::error::{Error, Result};
use crate::ops::stateless::Diverting;
use crate::plan::stream::{NodeId, Op};
use crate::tables::{ERROR_STREAM, Rejection, bad_rows_of, error_rows};

const LATE: &str = "the row came after the watermark had passed its time";

impl Emitter<'_> {
    /// The tables that the rows of `id` come from.
    pub(super) fn tables_under(&self, id: NodeId) -> impl Iterator<Item = &Table> {
        self.plan.reachable([id]).into_iter().filter_map(|id| match &self.plan[id].op {
            Op::Scan { table, .. } => Some(&**table),
            _ => None,
        })
    }

    /// What goes wrong in such a node cannot be sent back to where it came from.
    fn follows_errors(&self, id: NodeId) -> bool {
        self.tables_under(id).any(|table| table.connector.is_error_stream())
    }

    /// Whether a row that fails in `id` goes to `error_stream`: if all of its tables say so.
    pub(super) fn diverts(&self, id: NodeId) -> bool {
        let default = self.job.config.diverts_errors;
        let wishes =
            self.tables_under(id).map(|table| table.connector.diverts_errors().unwrap_or(default));
        wishes.reduce(|a, b| a && b).unwrap_or(default) && !self.follows_errors(id)
    }

    pub(super) fn keeps_late_rows(&self, id: NodeId) -> bool {
        !self.follows_errors(id)
            && self.job.roots().into_iter().any(|root| self.follows_errors(root))
    }

    /// Adds an operator for the node `id`. Its failing rows go to `error_stream` if that
    /// [diverts](Self::diverts).
    pub(super) fn fallible<O: Operator + 'static>(
        &mut self,
        id: NodeId,
        name: &str,
        input: Outlet,
        create: impl Fn(&mut Context<'_>) -> millrace_runtime::Result<O> + Send + Sync + 'static,
    ) -> Outlet
    where
        Diverting<O>: Operator,
    {
        if !self.diverts(id) {
            return self.graph.stateless(name, [input.forward()], create);
        }
        let rows = self.graph.stateless(name, [input.forward()], move |context| {
            Ok(Diverting { operator: create(context)?, count: context.bad_rows() })
        });
        self.divert(id, rows, Rejection::Failed);
        rows
    }

    /// Takes the bad rows that leave the node `id` beside `rows`.
    pub(super) fn divert(&mut self, id: NodeId, rows: Outlet, why: Rejection) {
        self.add_errors(id, rows.side(BAD_ROWS_PORT), why, Batch::downcast);
    }

    fn add_errors(
        &mut self,
        id: NodeId,
        outlet: Outlet,
        why: Rejection,
        open: impl Fn(Batch) -> millrace_runtime::Result<Vec<BadRow>> + Copy + Send + Sync + 'static,
    ) {
        let (origin, zone) = (self.names[&id].clone(), self.job.config.zone);
        let name = format!("{origin} (errors)");
        let convert = move |batch| Ok(error_rows(why, &origin, &open(batch)?, zone)?.into());
        let rows = self
            .graph
            .stateless(&name, [outlet.forward()], move |_| Ok(MapBatches(convert.clone())));
        self.errors.push(rows);
    }

    fn add_late_rows(&mut self, id: NodeId) {
        let plan = self.plan;
        let is_timed = matches!(
            plan[id].op,
            Op::WindowGroup { .. }
                | Op::Windows { .. }
                | Op::Over { .. }
                | Op::Join(_)
                | Op::Rank(_)
                | Op::Deduplicate { .. }
                | Op::Sort { .. }
        );
        let Some(node) = self.graph.stateful_named(&self.names[&id]).filter(|_| is_timed) else {
            return;
        };
        for (port, &input) in plan[id].inputs.iter().enumerate() {
            // An operator may have added columns for its own use.
            let width = plan[input].width();
            self.add_errors(id, node.side(LATE_PORT + port), Rejection::Late, move |batch| {
                let rows = batch.downcast::<Changes>()?.rows;
                let own = Vec::from_iter(0..width.min(rows.num_columns()));
                bad_rows_of(&rows.project(&own).or_engine()?, LATE)
            });
        }
    }

    /// Adds all of the job that does not itself read `error_stream`, and then the `columns` of that.
    pub(super) fn read_errors(
        &mut self,
        name: &str,
        columns: &[usize],
        output: SchemaRef,
    ) -> Result<Outlet> {
        if !std::mem::replace(&mut self.has_all_errors, true) {
            let (plan, roots) = (self.plan, self.job.roots());
            let (after, before): (Vec<_>, Vec<_>) =
                plan.reachable(roots.clone()).into_iter().partition(|&id| self.follows_errors(id));
            if !before.iter().any(|&id| matches!(plan[id].op, Op::Scan { .. } | Op::Values { .. }))
            {
                return Err(Error::new(format!(
                    "`{ERROR_STREAM}` holds the errors of the queries that run with it, and here are \
                     none. Put them all in one EXECUTE STATEMENT SET, or write them as pumps"
                )));
            }
            let last = after.iter().flat_map(|&id| &plan[id].inputs).chain(&roots);
            for &id in last.filter(|id| before.contains(id)) {
                self.outlet(id)?;
            }
            before.into_iter().for_each(|id| self.add_late_rows(id));
            if self.errors.is_empty() {
                return Err(Error::new(format!(
                    "no row can reach `{ERROR_STREAM}`. Give a table 'on-error' = 'error-stream', or \
                     SET 'table.on-error' = 'error-stream'"
                )));
            }
        }
        let columns = columns.to_vec();
        let project = move |batch: Batch| {
            let changes: Changes = batch.downcast()?;
            let picked =
                columns.iter().map(|&column| changes.rows.column(column).clone()).collect();
            Ok(changes.with_columns(output.clone(), picked)?.into())
        };
        let inputs = self.errors.iter().map(|outlet| outlet.forward());
        Ok(self.graph.stateless(name, inputs, move |_| Ok(MapBatches(project.clone()))))
    }
}
