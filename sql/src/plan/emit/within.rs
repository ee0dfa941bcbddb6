//! Adds a plan to the graph of a compiled job.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::MapBatches;

use super::Emitter;
use crate::batch::Changes;
use crate::error::{Error, Result};
use crate::plan::Job;
use crate::tables::Input;

/// The rows of a `SELECT` within a compiled job.
#[derive(Clone, Debug)]
pub struct Selected {
    /// Where its batches of changes leave.
    pub outlet: Outlet,
    /// Their columns.
    pub schema: SchemaRef,
    /// Whether rows can be taken back.
    pub retracts: bool,
    /// Whether they come to an end.
    pub is_bounded: bool,
    /// The columns that the watermarks hold for.
    pub time_columns: Vec<usize>,
}

impl Job {
    pub(crate) fn insert_within(&self, graph: &mut Graph) -> Result<()> {
        self.emit_within(graph, |emitter| emitter.add_sinks(None))
    }

    pub(crate) fn select_within(&self, graph: &mut Graph) -> Result<Selected> {
        let [output] = &self.outputs[..] else {
            return Err(Error::bug("a job that is no SELECT"));
        };
        let outlet = self.emit_within(graph, |emitter| {
            let rows = emitter.outlet(output.root)?;
            Ok(emitter.renamed(&format!("{} (columns)", self.name), &[rows], output.schema.clone()))
        })?;
        let (root, schema) = (&self.plan[output.root], output.schema.clone());
        let (retracts, is_bounded) = (root.retracts, root.bounded);
        Ok(Selected { outlet, schema, retracts, is_bounded, time_columns: root.time_columns() })
    }

    fn emit_within<R>(
        &self,
        graph: &mut Graph,
        emit: impl FnOnce(&mut Emitter<'_>) -> Result<R>,
    ) -> Result<R> {
        graph.definition += &format!("\n{}", self.definition);
        let mut emitter = Emitter::new(self);
        emitter.prefix = format!("{}: ", self.name);
        emitter.names.values_mut().for_each(|name| name.insert_str(0, &emitter.prefix));
        std::mem::swap(&mut emitter.graph, graph);
        let emitted = emit(&mut emitter);
        emitter.add_aliases();
        *graph = emitter.graph;
        emitted
    }
}

impl Emitter<'_> {
    /// The `columns` of `input`, with its event time in the job's zone.
    pub(super) fn read_input(
        &mut self,
        name: &str,
        input: &Input,
        columns: &[usize],
        output: SchemaRef,
    ) -> Outlet {
        let (columns, time, zone) = (columns.to_vec(), input.time_column(), self.job.config.zone);
        let project = move |batch: Batch| {
            let changes: Changes = batch.downcast()?;
            let pick = |&index: &usize| -> ArrayRef {
                let column = changes.rows.column(index);
                match column.as_primitive_opt::<TimestampMillisecondType>() {
                    Some(times) if Some(index) == time => {
                        Arc::new(times.clone().with_timezone(zone.name()))
                    }
                    _ => column.clone(),
                }
            };
            let picked = columns.iter().map(pick).collect();
            Ok(changes.with_columns(output.clone(), picked)?.into())
        };
        self.graph
            .stateless(name, [input.outlet.forward()], move |_| Ok(MapBatches(project.clone())))
    }
}
