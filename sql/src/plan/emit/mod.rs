//! Adds a streaming plan to the runtime's graph.

mod aggregate;
mod calc;
mod errors;
mod join;
mod lookup;
mod meaning;
mod names;
mod within;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::{Column as ColumnName, DFSchema};
use datafusion_expr::Expr;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::{MapBatches, Operator};
use millrace_runtime::sink::Sink;
use millrace_runtime::time::{Calendar, millis};
use millrace_runtime::window::Windows;

use self::names::{Names, numbered};
pub use self::within::Selected;
use super::job::Job;
use super::stream::exprs::substitute;
use super::stream::{Column, Node, NodeId, Op, Plan};
use crate::batch::Changes;
use crate::error::{Error, Result};
use crate::expr::{Compiled, compile};
use crate::ops::remember::{RememberSpec, add_remember};
use crate::ops::stateless::{AssignTime, AssignWindows, HoldTime, Limited, Repeat, Unnest, Values};
use crate::ops::upsert::{UpsertSpec, add_upserts};
use crate::tables::Rejection;
use crate::tables::Upserts;

pub(super) struct Emitter<'a> {
    job: &'a Job,
    plan: &'a Plan,
    graph: Graph,
    /// Starts the name of each node, where the graph holds other plans too.
    prefix: String,
    names: HashMap<NodeId, String>,
    aliases: Vec<(NodeId, Vec<String>)>,
    readers: HashMap<NodeId, usize>,
    outlets: HashMap<NodeId, Outlet>,
    /// Where rows of `error_stream` leave.
    errors: Vec<Outlet>,
    has_all_errors: bool,
}

impl<'a> Emitter<'a> {
    pub fn new(job: &'a Job) -> Self {
        let mut graph = Graph::new(&job.name, job.config.runtime.clone());
        graph.definition.clone_from(&job.definition);
        let Names { names, aliases } = job.operator_names();
        let readers = job.plan.readers(&job.roots());
        Self {
            job,
            plan: &job.plan,
            graph,
            prefix: String::new(),
            names,
            aliases,
            readers,
            outlets: HashMap::new(),
            errors: Vec::new(),
            has_all_errors: false,
        }
    }

    pub fn emit(mut self, display: Option<Arc<dyn Sink>>) -> Result<Graph> {
        self.add_sinks(display)?;
        self.add_aliases();
        Ok(self.graph)
    }

    /// Backwards, since `name (2)` would pass for a part of `name`.
    fn add_aliases(&mut self) {
        for (id, mut aliases) in self.aliases.drain(..).rev() {
            aliases.iter_mut().for_each(|alias| alias.insert_str(0, &self.prefix));
            self.graph.alias(&self.names[&id], &aliases);
        }
    }

    fn add_sinks(&mut self, display: Option<Arc<dyn Sink>>) -> Result<()> {
        let mut uses = HashMap::new();
        for output in &self.job.outputs {
            let (name, sink) = match &output.table {
                Some(table) => {
                    (format!("{}Insert into {}", self.prefix, table.name), table.connector.sink()?)
                }
                None => (
                    "Results".into(),
                    display.clone().ok_or_else(|| {
                        Error::new("a bare SELECT has nowhere to go here; INSERT INTO a table")
                    })?,
                ),
            };
            let rows = self.outlet(output.root)?;
            let name = numbered(name, &mut uses);
            let mut rows =
                self.renamed(&format!("{name} (columns)"), &[rows], output.schema.clone());
            if let Some(table) = &output.table
                && let Some(upserts) = table.connector.upserts()
            {
                let spec = UpsertSpec {
                    name: format!("{name} (by key)"),
                    schema: output.schema.clone(),
                    key: table.primary_key.clone(),
                    waits: upserts == Upserts::AfterCheckpoint && self.plan[output.root].retracts,
                };
                rows = add_upserts(&mut self.graph, rows, spec);
            }
            self.graph.sink(&name, rows.forward(), sink);
        }
        Ok(())
    }

    fn outlet(&mut self, id: NodeId) -> Result<Outlet> {
        if let Some(&outlet) = self.outlets.get(&id) {
            return Ok(outlet);
        }
        let outlet = self.add(id)?;
        self.outlets.insert(id, outlet);
        Ok(outlet)
    }

    fn add(&mut self, id: NodeId) -> Result<Outlet> {
        let node = &self.plan[id];
        let (name, output) = (self.names[&id].clone(), schema(&node.columns));
        match &node.op {
            Op::Scan { table, columns, limit } => {
                if let Some(input) = table.connector.input() {
                    return Ok(self.read_input(&name, input, columns, output));
                }
                if table.connector.is_error_stream() {
                    return self.read_errors(&name, columns, output);
                }
                let reader =
                    table.reader(columns, node.columns.iter().map(|column| &column.data_type))?;
                let rows = match *limit {
                    Some(rows) => {
                        let layout = format!("{rows} rows of {}", table.kind());
                        self.graph.source(&name, &layout, Arc::new(Limited::new(reader, rows)))
                    }
                    None => self.graph.source(&name, table.kind(), reader),
                };
                if self.diverts(id) {
                    self.divert(id, rows, Rejection::Unreadable);
                }
                Ok(rows)
            }
            Op::Values { rows, .. } => {
                let rows = rows.iter().map(|row| compile_all(row, &[])).collect::<Result<_>>()?;
                Ok(self.graph.source(
                    &name,
                    "values",
                    Arc::new(Values { rows: Arc::new(rows), output }),
                ))
            }
            Op::Project(_) | Op::Expand(_) | Op::Filter(_) => self.calc(id),
            Op::Remember { key, calls } => {
                let (key, values) = (key.clone(), compile_all(calls, &self.input(id).columns)?);
                let spec = RememberSpec {
                    name,
                    key,
                    values,
                    output,
                    ttl: self.job.config.state_ttl.map(millis),
                };
                let input = self.outlet(node.inputs[0])?;
                Ok(add_remember(&mut self.graph, input, spec))
            }
            Op::Watermark { time, watermark, shown } => {
                let shown_in = shown.then_some(output);
                let (time, watermark) = (*time, compile_one(watermark, &node.columns)?);
                let input = self.outlet(node.inputs[0])?;
                // A row that was set aside for lack of a time must not be taken back either.
                let passes_retractions = !self.diverts(id)
                    || self.tables_under(id).any(|table| table.connector.emits_upserts());
                Ok(self.fallible(id, &name, input, move |context| {
                    Ok(AssignTime {
                        passes_retractions,
                        time,
                        watermark: watermark.clone(),
                        shown_in: shown_in.clone(),
                        clock: context.split_clock()?,
                    })
                }))
            }
            Op::HoldTime { .. } => self.chain(id, node.inputs[0], HoldTime),
            Op::Windows { shape, time, .. } => match shape.windows()? {
                Windows::Aligned(windows) => {
                    let calendar = self.calendar(&node.columns[*time].data_type);
                    self.chain(
                        id,
                        node.inputs[0],
                        AssignWindows { windows, calendar, time: *time, output },
                    )
                }
                windows => self.session_rows(id, windows),
            },
            &Op::Unnest { collection, keep_empty } => {
                self.chain(id, node.inputs[0], Unnest { collection, keep_empty, output })
            }
            &Op::Repeat { times } => self.chain(id, node.inputs[0], Repeat { times }),
            Op::Lifetime(_) => self.outlet(node.inputs[0]),
            Op::Union => {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|input| self.outlet(*input))
                    .collect::<Result<Vec<_>>>()?;
                Ok(self.renamed(&name, &inputs, output))
            }
            Op::Group { .. } | Op::WindowGroup { .. } | Op::Over { .. } | Op::Complete => {
                self.aggregate(id)
            }
            Op::Join(join) => self.join(id, join, (0..node.width()).collect()),
            Op::Rank(_)
            | Op::Deduplicate { .. }
            | Op::Sort { .. }
            | Op::Materialize { .. }
            | Op::Normalize { .. } => self.rank(id),
        }
    }

    /// Runs a copy of `operator`, named for the node `id`, in each subtask of `input`.
    fn chain<O>(&mut self, id: NodeId, input: NodeId, operator: O) -> Result<Outlet>
    where
        O: Operator + Clone + Send + Sync + 'static,
    {
        let input = self.outlet(input)?.forward();
        Ok(self.graph.stateless(&self.names[&id], [input], move |_| Ok(operator.clone())))
    }

    /// The rows of all `inputs` under the column names of `schema`.
    fn renamed(&mut self, name: &str, inputs: &[Outlet], schema: SchemaRef) -> Outlet {
        self.graph.stateless(name, inputs.iter().map(|input| input.forward()), move |_| {
            let schema = schema.clone();
            Ok(MapBatches(move |batch: millrace_runtime::batch::Batch| {
                let changes: Changes = batch.downcast()?;
                let columns = changes.rows.columns().to_vec();
                Ok(changes.with_columns(schema.clone(), columns)?.into())
            }))
        })
    }

    /// How long a join or aggregate keeps the rows of `input`: as a hint says, or else as is set.
    fn ttl(&self, input: NodeId) -> Option<Duration> {
        let node = &self.plan[input];
        match node.op {
            Op::Lifetime(ttl) => Some(ttl).filter(|ttl| !ttl.is_zero()),
            Op::Project(_) | Op::Filter(_) | Op::Expand(_) => self.ttl(node.inputs[0]),
            _ => self.job.config.state_ttl,
        }
    }

    /// The node's only input.
    fn input(&self, id: NodeId) -> &'a Node {
        &self.plan[self.plan[id].inputs[0]]
    }

    /// Windows over instants are cut in the job's zone; those over local times need none.
    fn calendar(&self, time: &DataType) -> Calendar {
        self.calendar_if(matches!(time, DataType::Timestamp(_, Some(_))))
    }

    fn calendar_if(&self, zoned: bool) -> Calendar {
        Calendar::of(if zoned { self.job.config.zone } else { chrono_tz::Tz::UTC })
    }
}

/// A repeated name gets a number, so that expressions and messages can tell the columns apart.
fn schema(columns: &[Column]) -> SchemaRef {
    let mut uses = HashMap::new();
    let fields = columns
        .iter()
        .map(|it| Field::new(numbered(it.name.clone(), &mut uses), it.data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn compile_all(exprs: &[Expr], columns: &[Column]) -> Result<Vec<Compiled>> {
    let schema = DFSchema::try_from(schema(columns))?;
    let named =
        |column: usize| Expr::Column(ColumnName::new_unqualified(schema.field(column).name()));
    exprs.iter().map(|expr| Ok(compile(&substitute(expr, named), &schema)?)).collect()
}

fn compile_one(expr: &Expr, columns: &[Column]) -> Result<Compiled> {
    Ok(compile_all(std::slice::from_ref(expr), columns)?.remove(0))
}
