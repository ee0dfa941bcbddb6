//! Gathers the queries of one job into one plan.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use millrace_runtime::graph::Graph;
use millrace_runtime::sink::Sink;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Span;

use super::bind::{Binder, Relation};
use super::emit::Emitter;
use super::explain::Explainer;
use super::lower::Lowering;
use super::optimize::optimize;
use super::stream::exprs::at;
use super::stream::{NodeId, Op, Plan, Pruning, SortKey};
use crate::catalog::{Catalog, Table};
use crate::config::{Config, OUTPUT_MODE, OutputMode};
use crate::custom::Functions;
use crate::error::{Error, Locate, Result};
use crate::stack::with_deep_stack;
use crate::syntax::{Insert, TableName};

/// Where one query's rows go.
#[derive(Debug)]
pub(super) struct Output {
    pub root: NodeId,
    pub schema: SchemaRef,
    /// `None` for a bare `SELECT`.
    pub table: Option<Arc<Table>>,
    span: Span,
}

pub(crate) struct JobBuilder<'a> {
    binder: Binder<'a>,
    config: &'a Config,
    plan: Plan,
    outputs: Vec<Output>,
    functions: Functions,
    keeps_time: bool,
}

impl<'a> JobBuilder<'a> {
    pub fn new(catalog: &'a Catalog, config: &'a Config) -> Self {
        Self {
            binder: Binder::new(catalog, config.zone),
            config,
            plan: Plan::default(),
            outputs: Vec::new(),
            functions: catalog.functions.clone(),
            keeps_time: false,
        }
    }

    /// For rows that go on to operators which may follow their event time.
    pub fn keeping_time(self) -> Self {
        Self { keeps_time: true, ..self }
    }

    pub fn select(&mut self, query: &Query) -> Result<()> {
        let rows = self.binder.query(query)?;
        self.add(rows, None, Span::empty())
    }

    pub fn select_all(&mut self, table: &TableName) -> Result<()> {
        let rows = self.binder.read(table)?;
        self.add(rows, None, table.name.span)
    }

    pub fn insert(&mut self, insert: &Insert) -> Result<()> {
        let span = insert.target.name.span;
        let (table, rows) = self.binder.insert(insert).at(span)?;
        self.add(rows, Some(table), span).at(span)
    }

    fn add(&mut self, rows: Relation, table: Option<Arc<Table>>, span: Span) -> Result<()> {
        let schema = Arc::new(Schema::new(rows.fields()?));
        let mut lowering = Lowering {
            plan: &mut self.plan,
            zone: self.config.zone,
            batch: self.config.batch,
            diverts_errors: self.config.diverts_errors,
        };
        let root = lowering.lower(&optimize(rows.plan)?)?;
        self.outputs.push(Output { root, schema, table, span });
        Ok(())
    }

    pub fn build(self) -> Result<Job> {
        let Self { config, plan, mut outputs, functions, keeps_time, .. } = self;
        let early_windows = matches!(config.output_mode, OutputMode::Update | OutputMode::Complete);
        let roots: Vec<NodeId> = outputs.iter().map(|output| output.root).collect();
        let (mut plan, roots) = plan
            .pruned(&roots, Pruning { early_windows, keeps_time: keeps_time && !early_windows })?;
        plan.narrow_rows(&roots);
        for (output, root) in outputs.iter_mut().zip(roots) {
            output.root =
                deliver(&mut plan, root, output.table.as_deref(), config).at(output.span)?;
        }
        let tables: Vec<&str> =
            outputs.iter().filter_map(|output| Some(&*output.table.as_ref()?.name)).collect();
        let name = if tables.is_empty() {
            "select".into()
        } else {
            format!("insert-into-{}", tables.join("-"))
        };
        Ok(Job {
            name,
            definition: config.meaning(),
            config: config.clone(),
            plan,
            outputs,
            functions,
        })
    }
}

/// Adds what the output mode and the sink's key call for, or refuses rows that the sink cannot take.
fn deliver(
    plan: &mut Plan,
    mut root: NodeId,
    table: Option<&Table>,
    config: &Config,
) -> Result<NodeId> {
    if let Some(key) = table.map(|table| &table.primary_key).filter(|key| !key.is_empty())
        && plan[root].retracts
        && !plan[root].is_unique_on(key)
    {
        root = plan.then(root, Op::Materialize { key: key.clone() });
    }
    if config.output_mode == OutputMode::Complete {
        root = plan.then(root, Op::Complete);
    }
    let node = &plan[root];
    if !node.retracts {
        return Ok(root);
    }
    let cause = super::explain::kind(&plan[first_to_retract(plan, root)].op);
    if config.output_mode == OutputMode::Append || config.batch {
        if !node.bounded {
            return Err(Error::new(format!(
                "this query's rows are never final: its {cause} updates them, and its input does not \
                 end. Group by a window, or SET '{OUTPUT_MODE}' = 'update'"
            )));
        }
        return Ok(
            plan.then(root, Op::Sort { keys: final_order(plan, root), by_event_time: false })
        );
    }
    match table.filter(|table| !table.connector.takes_retractions()) {
        Some(table) => Err(Error::new(format!(
            "`{}` can only append, but this query's {cause} updates or deletes rows that it has \
             emitted. Write the changes with 'format' = 'debezium-json' or to a table that upserts \
             by its PRIMARY KEY, group or join by a window, \
             or, for input that ends, SET '{OUTPUT_MODE}' = 'append' to write only the final rows",
            table.name
        ))),
        None => Ok(root),
    }
}

fn first_to_retract(plan: &Plan, mut id: NodeId) -> NodeId {
    while let Some(&input) = plan[id].inputs.iter().find(|input| plan[**input].retracts) {
        id = input;
    }
    id
}

/// The order of the limit that `id` ends in, on `id`'s columns.
fn final_order(plan: &Plan, id: NodeId) -> Vec<SortKey> {
    match &plan[id].op {
        Op::Rank(rank) if rank.partition.is_empty() => rank.order.clone(),
        Op::Complete => final_order(plan, plan[id].inputs[0]),
        Op::Project(exprs) => {
            let shown = |key: SortKey| {
                Some(SortKey { column: exprs.iter().position(|it| *it == at(key.column))?, ..key })
            };
            final_order(plan, plan[id].inputs[0]).into_iter().map_while(shown).collect()
        }
        _ => Vec::new(),
    }
}

/// What a bare `SELECT` gives.
#[derive(Clone, Debug)]
pub struct Results {
    /// The columns.
    pub schema: SchemaRef,
    /// Whether rows can be taken back.
    pub retracts: bool,
    /// The order in which to show the rows of `ORDER BY … LIMIT`, as far as it is on their columns.
    pub order: Vec<SortKey>,
}

/// A planned job.
#[derive(Debug)]
pub struct Job {
    pub(crate) name: String,
    /// Equal for two jobs that give the same results.
    pub(crate) definition: String,
    pub(super) config: Config,
    pub(super) plan: Plan,
    pub(super) outputs: Vec<Output>,
    pub(super) functions: Functions,
}

impl Job {
    /// For a bare `SELECT`, the rows that [`Self::graph`]'s `display` will get.
    pub fn results(&self) -> Option<Results> {
        let output = self.outputs.iter().find(|output| output.table.is_none())?;
        let root = &self.plan[output.root];
        Some(Results {
            schema: output.schema.clone(),
            retracts: root.retracts,
            order: final_order(&self.plan, output.root),
        })
    }

    /// Whether the job comes to an end.
    pub fn is_bounded(&self) -> bool {
        self.outputs.iter().all(|output| self.plan[output.root].bounded)
    }

    /// Makes a bare `SELECT` over input that ends give its final rows instead of changes, unless
    /// the script has chosen an output mode.
    pub fn with_final_rows(mut self) -> Self {
        for output in self.outputs.iter_mut().filter(|output| output.table.is_none()) {
            let root = &self.plan[output.root];
            if root.retracts && root.bounded && !self.config.written.contains_key(OUTPUT_MODE) {
                let keys = final_order(&self.plan, output.root);
                output.root = self.plan.then(output.root, Op::Sort { keys, by_event_time: false });
            }
        }
        self
    }

    /// The job for the runtime. A bare `SELECT` needs a `display`, which gets batches of changes.
    pub fn graph(&self, display: Option<Arc<dyn Sink>>) -> Result<Graph> {
        with_deep_stack(|| Emitter::new(self).emit(display))
    }

    pub(crate) fn explain(&self) -> String {
        let mut explainer = Explainer::new(&self.plan, &self.roots());
        for output in &self.outputs {
            let names: Vec<&str> =
                output.schema.fields().iter().map(|field| field.name().as_str()).collect();
            let heading = match &output.table {
                Some(table) => format!("Insert into {} ({})", table.name, names.join(", ")),
                None => format!("Select {}", names.join(", ")),
            };
            explainer.tree(&heading, output.root);
        }
        explainer.text
    }

    pub(super) fn roots(&self) -> Vec<NodeId> {
        self.outputs.iter().map(|output| output.root).collect()
    }
}
