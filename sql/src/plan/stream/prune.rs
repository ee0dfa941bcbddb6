//! Rebuilds a plan with only the columns, calls and watermarks that its results depend on.
//!
//! A shared node keeps what any of its readers needs, so sharing survives.

use std::collections::{BTreeSet, HashMap};

use super::{Column, Keep, Node, NodeId, Op, Plan, Rank};
use crate::error::Result;

/// How the rebuilt plan treats time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pruning {
    /// Whether windows emit changes while they are open, where nothing waits for their close.
    pub early_windows: bool,
    /// Whether the roots' readers follow their event time.
    pub keeps_time: bool,
}

/// What a node's readers need of it.
#[derive(Clone, Default)]
struct Demand {
    columns: BTreeSet<usize>,
    /// Whether anything downstream follows time.
    time: bool,
    /// Whether a reader assigns a watermark.
    watermark: bool,
}

/// A node cut down to its demand.
struct Trimmed {
    /// `None` if the node can be left out.
    op: Option<Op>,
    /// The columns that it still adds, by their old positions.
    added: Vec<usize>,
    /// The input columns that it still needs, counting through all inputs.
    reads: Vec<usize>,
    /// Whether a watermark is assigned after it, so that it must stay in its source's task.
    feeds_watermark: bool,
}

/// Where a node and its columns are in the new plan.
struct Rebuilt {
    id: NodeId,
    positions: HashMap<usize, usize>,
}

impl Plan {
    /// The new plan, and its node for each of the `roots`.
    pub fn pruned(&self, roots: &[NodeId], pruning: Pruning) -> Result<(Self, Vec<NodeId>)> {
        let order = self.reachable(roots.iter().copied());
        let mut demands: HashMap<NodeId, Demand> = HashMap::new();
        for &root in roots {
            let demand = demands.entry(root).or_default();
            demand.columns.extend(0..self[root].width());
            demand.time = pruning.keeps_time && !self[root].time_columns().is_empty();
        }
        let mut trimmed = Vec::new();
        for &id in order.iter().rev() {
            let demand = demands.remove(&id).unwrap_or_default();
            let node = self.trim(&self[id], &demand, pruning);
            let time = match &node.op {
                Some(Op::HoldTime { .. }) => false,
                op => demand.time || op.as_ref().is_some_and(Op::follows_time),
            };
            for (input, columns) in self.per_input(&self[id], &node.reads) {
                let demand = demands.entry(input).or_default();
                demand.columns.extend(columns);
                demand.time |= time;
                demand.watermark |= matches!(node.op, Some(Op::Watermark { .. }));
            }
            trimmed.push((id, node));
        }

        let mut plan = Self::default();
        let mut rebuilt: HashMap<NodeId, Rebuilt> = HashMap::new();
        for (id, node) in trimmed.into_iter().rev() {
            let inputs = self.per_input(&self[id], &node.reads).into_iter();
            let inputs =
                inputs.map(|(input, columns)| rebuilt[&input].select(&mut plan, columns)).collect();
            rebuilt.insert(id, self.rebuild(&self[id], node, inputs, &mut plan)?);
        }
        let roots =
            roots.iter().map(|root| rebuilt[root].select(&mut plan, 0..self[*root].width()));
        let roots = roots.collect();
        Ok((plan, roots))
    }

    fn passed(&self, op: &Op, inputs: &[NodeId]) -> Vec<usize> {
        op.passed(&inputs.iter().map(|input| self[*input].width()).collect::<Vec<_>>())
    }

    fn trim(&self, node: &Node, demand: &Demand, pruning: Pruning) -> Trimmed {
        let passed = self.passed(&node.op, &node.inputs);
        let mut op = node.op.clone();
        let is_wanted = |added: usize| demand.columns.contains(&(passed.len() + added));
        let optional = drop_unwanted(&mut op, is_wanted);
        let is_idle = match &mut op {
            Op::Watermark { shown: false, .. } | Op::HoldTime { .. } => !demand.time,
            Op::Over { calls, .. } => calls.is_empty(),
            Op::WindowGroup { early, .. } => {
                *early = pruning.early_windows && !demand.time;
                false
            }
            Op::Deduplicate { keep: keep @ Keep::Last, .. } if demand.time => {
                *keep = Keep::EveryVersion;
                false
            }
            _ => false,
        };
        let mut reads: BTreeSet<usize> =
            demand.columns.iter().filter_map(|it| passed.get(*it).copied()).collect();
        if !is_idle {
            op.move_columns(&mut |column| {
                reads.insert(column);
                column
            });
        }
        let added = (0..node.width() - passed.len())
            .filter(|index| *index >= optional || is_wanted(*index));
        Trimmed {
            op: (!is_idle).then_some(op),
            added: added.map(|index| passed.len() + index).collect(),
            reads: reads.into_iter().collect(),
            feeds_watermark: demand.watermark,
        }
    }

    /// Each input of `node` with its own share of `reads`.
    fn per_input(&self, node: &Node, reads: &[usize]) -> Vec<(NodeId, Vec<usize>)> {
        let mut start = 0;
        let shares = node.inputs.iter().map(|&input| {
            let own = start..start + self[input].width();
            if node.op != Op::Union {
                start = own.end;
            }
            (input, reads.iter().filter(|it| own.contains(it)).map(|it| it - own.start).collect())
        });
        shares.collect()
    }

    /// Adds the trimmed `node` to `plan`, on `inputs` that have exactly the columns it reads.
    fn rebuild(
        &self,
        old: &Node,
        node: Trimmed,
        mut inputs: Vec<NodeId>,
        plan: &mut Self,
    ) -> Result<Rebuilt> {
        let narrowed = |column: usize| node.reads.binary_search(&column).ok();
        let columns: Vec<Column> =
            node.added.iter().map(|index| old.columns[*index].clone()).collect();
        let (id, passed) = match node.op {
            None => (inputs[0], (0..node.reads.len()).collect()),
            Some(mut op) => {
                op.move_columns(&mut |column| narrowed(column).unwrap_or(column));
                if !node.feeds_watermark {
                    plan.steady(&mut op, &mut inputs)?;
                }
                let passed = plan.passed(&op, &inputs);
                match op {
                    Op::Project(exprs) => (plan.project(inputs[0], exprs, columns), passed),
                    op => (plan.add(op, inputs, columns), passed),
                }
            }
        };
        let old_passed = self.passed(&old.op, &old.inputs).into_iter().enumerate();
        let kept = old_passed.filter_map(|(position, column)| {
            Some((position, passed.iter().position(|it| Some(*it) == narrowed(column))?))
        });
        let added = node.added.iter().copied().zip(passed.len()..);
        Ok(Rebuilt { id, positions: kept.chain(added).collect() })
    }
}

impl Rebuilt {
    fn select(&self, plan: &mut Plan, columns: impl IntoIterator<Item = usize>) -> NodeId {
        plan.select(self.id, columns.into_iter().map(|column| self.positions[&column]))
    }
}

/// Removes from `op` the added columns that are not wanted. Returns how many of its added columns,
/// from the first, it could do without.
fn drop_unwanted(op: &mut Op, is_wanted: impl Fn(usize) -> bool + Copy) -> usize {
    fn keep<T>(items: &mut Vec<T>, is_wanted: impl Fn(usize) -> bool) -> usize {
        let (count, mut indices) = (items.len(), 0..);
        items.retain(|_| indices.next().is_some_and(&is_wanted));
        count
    }
    match op {
        Op::Scan { columns, .. } => keep(columns, is_wanted),
        Op::Project(exprs) => keep(exprs, is_wanted),
        Op::Expand(rows) => rows.iter_mut().fold(0, |_, row| keep(row, is_wanted)),
        Op::Values { types, rows } => {
            rows.iter_mut().for_each(|row| _ = keep(row, is_wanted));
            keep(types, is_wanted)
        }
        // With neither keys nor calls, a group could not tell that it has a row to emit.
        Op::Group { keys, calls } if keys.is_empty() && !(0..calls.len()).any(is_wanted) => 0,
        Op::Group { calls, .. } | Op::WindowGroup { calls, .. } => keep(calls, is_wanted),
        Op::Over { calls, .. } => keep(calls, is_wanted),
        Op::Rank(Rank { numbered: adds @ true, .. }) | Op::Watermark { shown: adds @ true, .. } => {
            *adds = is_wanted(0);
            1
        }
        _ => 0,
    }
}
