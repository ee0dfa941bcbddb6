//! The streaming plan: a graph in which equal sub-plans are one node, and each node knows its time
//! attributes, its keys and whether it retracts rows.

pub(crate) mod exprs;
mod lookup;
mod nested;
mod op;
mod prune;
mod traits;
mod volatile;

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use arrow::datatypes::{DataType, Field};
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable, lit};

use self::exprs::{at, position_of, show, show_call, substitute};
pub(crate) use self::op::*;
pub(crate) use self::prune::Pruning;
pub(crate) use self::traits::{Role, Windowing};
use crate::error::Result;

/// The name of a column that the script gives none. The plan then calls it by its expression.
pub(crate) const UNNAMED: &str = "?";
/// The most characters of an expression that make a column's name.
const MAX_NAME: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Column {
    /// For people only; names need not be unique.
    pub name: String,
    pub data_type: DataType,
    pub role: Role,
}

impl Column {
    pub fn new(name: &str, data_type: DataType) -> Self {
        Self { name: name.to_owned(), data_type, role: Role::Plain }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<NodeId>,
    pub columns: Vec<Column>,
    /// Whether a row that was emitted can be taken back.
    pub retracts: bool,
    /// Whether the rows come to an end.
    pub bounded: bool,
    /// Whether any of its tables has an event time.
    pub timed: bool,
    /// Sets of columns that identify a row, and whose changes arrive in the order they were made.
    pub keys: Vec<Vec<usize>>,
}

impl Node {
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Whether this is reference data rather than a stream.
    pub fn is_static(&self) -> bool {
        self.bounded && !self.timed
    }

    /// Whether no two rows agree on all of `columns`.
    pub fn is_unique_on(&self, columns: &[usize]) -> bool {
        self.keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }

    /// The time attribute that `column` is, if it is one.
    pub fn clock(&self, column: usize) -> Option<Clock> {
        match self.columns[column].role {
            Role::EventTime | Role::WindowTime(_) => Some(Clock::Event(column)),
            Role::ProcessingTime => Some(Clock::Processing),
            _ => None,
        }
    }

    /// The columns that could be the event time of a stream of these rows.
    pub fn time_columns(&self) -> Vec<usize> {
        let is_time = |column: &usize| matches!(self.clock(*column), Some(Clock::Event(_)));
        (0..self.width()).filter(|column| !self.retracts && is_time(column)).collect()
    }

    /// The start and end of one window among `columns`.
    pub fn window_among(&self, columns: &[usize]) -> Option<(usize, usize, Windowing)> {
        columns.iter().find_map(|&start| {
            let Role::WindowStart(windowing) = self.columns[start].role else { return None };
            let end = columns
                .iter()
                .find(|end| self.columns[**end].role == Role::WindowEnd(windowing))?;
            Some((start, *end, windowing))
        })
    }
}

/// Every node comes after its inputs.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    nodes: Vec<Node>,
    known: HashMap<(Op, Vec<NodeId>), NodeId>,
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Plan {
    /// The node that does `op`; `added` are the columns that it makes itself.
    pub fn add(&mut self, op: Op, inputs: Vec<NodeId>, mut added: Vec<Column>) -> NodeId {
        let key = (op, inputs);
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        for (index, column) in
            added.iter_mut().enumerate().filter(|(_, column)| column.name == UNNAMED)
        {
            column.name = default_name(&key.0, index, &self.input_columns(&key.1));
        }
        let id = NodeId(self.nodes.len());
        self.nodes.push(traits::derive(self, key.0.clone(), key.1.clone(), added));
        self.known.insert(key, id);
        id
    }

    /// A node that adds no columns to its one input.
    pub fn then(&mut self, input: NodeId, op: Op) -> NodeId {
        self.add(op, vec![input], Vec::new())
    }

    pub fn filter(&mut self, input: NodeId, conjuncts: Vec<Expr>) -> NodeId {
        let predicate = conjuncts.into_iter().filter(|it| *it != lit(true)).reduce(Expr::and);
        predicate.map_or(input, |predicate| self.then(input, Op::Filter(predicate)))
    }

    /// `columns` describes the `exprs`.
    pub fn project(
        &mut self,
        mut input: NodeId,
        mut exprs: Vec<Expr>,
        columns: Vec<Column>,
    ) -> NodeId {
        if let Op::Project(below) = &self[input].op
            && below.iter().all(|expr| position_of(expr).is_some())
        {
            exprs =
                exprs.iter().map(|expr| substitute(expr, |index| below[index].clone())).collect();
            input = self[input].inputs[0];
        }
        let changes_nothing = exprs.iter().map(position_of).eq((0..self[input].width()).map(Some));
        if changes_nothing { input } else { self.add(Op::Project(exprs), vec![input], columns) }
    }

    /// Just the `columns` of `input`, in that order.
    pub fn select(&mut self, input: NodeId, columns: impl IntoIterator<Item = usize>) -> NodeId {
        let described =
            columns.into_iter().map(|index| (at(index), self[input].columns[index].clone()));
        let (exprs, columns) = described.unzip();
        self.project(input, exprs, columns)
    }

    /// Projects `exprs`; a plain column keeps its name.
    pub fn compute(&mut self, input: NodeId, exprs: Vec<Expr>) -> Result<NodeId> {
        let schema = self.positional_schema(input)?;
        let columns = exprs.iter().map(|expr| match position_of(expr) {
            Some(index) => Ok(self[input].columns[index].clone()),
            None => Ok(Column::new(UNNAMED, expr.get_type(&schema)?)),
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(self.project(input, exprs, columns))
    }

    /// `input` followed by those of the `exprs` that are no columns yet, and the column of each.
    pub fn extend(&mut self, input: NodeId, exprs: &[Expr]) -> Result<(NodeId, Vec<usize>)> {
        let mut all: Vec<Expr> = (0..self[input].width()).map(at).collect();
        let mut positions = Vec::new();
        for expr in exprs {
            positions.push(all.iter().position(|known| known == expr).unwrap_or_else(|| {
                all.push(expr.clone());
                all.len() - 1
            }));
        }
        let extended =
            if all.len() == self[input].width() { input } else { self.compute(input, all)? };
        Ok((extended, positions))
    }

    /// The columns that the positions in a node's `op` refer to.
    pub fn input_columns(&self, inputs: &[NodeId]) -> Vec<Column> {
        inputs.iter().flat_map(|input| self[*input].columns.iter().cloned()).collect()
    }

    /// The nodes that `roots` need, each after its inputs.
    pub fn reachable(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut needed: HashSet<NodeId> = roots.into_iter().collect();
        let mut found = Vec::new();
        for id in (0..self.nodes.len()).rev().map(NodeId) {
            if needed.contains(&id) {
                needed.extend(&self[id].inputs);
                found.push(id);
            }
        }
        found.reverse();
        found
    }

    /// How many nodes and `roots` read each node.
    pub fn readers(&self, roots: &[NodeId]) -> HashMap<NodeId, usize> {
        let nodes = self.reachable(roots.iter().copied());
        let mut readers = HashMap::new();
        for id in nodes.iter().flat_map(|id| &self[*id].inputs).chain(roots) {
            *readers.entry(*id).or_default() += 1;
        }
        readers
    }

    fn positional_schema(&self, id: NodeId) -> Result<DFSchema> {
        let columns = self[id].columns.iter().enumerate();
        let fields =
            columns.map(|(index, it)| Field::new(index.to_string(), it.data_type.clone(), true));
        Ok(DFSchema::from_unqualified_fields(fields.collect(), HashMap::new())?)
    }
}

/// What to call the column that `op` adds at `index`.
fn default_name(op: &Op, index: usize, input: &[Column]) -> String {
    let text = match op {
        Op::Project(exprs) | Op::Remember { calls: exprs, .. } => show(&exprs[index], input),
        Op::Expand(rows) => show(&rows[0][index], input),
        Op::Group { calls, .. } | Op::WindowGroup { calls, .. } => show_call(&calls[index], input),
        Op::Over { calls, .. } => show_call(&calls[index].call, input),
        _ => "rank".into(),
    };
    match text.char_indices().nth(MAX_NAME) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}
