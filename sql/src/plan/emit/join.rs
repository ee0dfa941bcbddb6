//! Adds joins, top-N, deduplication and sorting.

use std::sync::Arc;

use datafusion_expr::Expr;
use millrace_runtime::graph::Outlet;
use millrace_runtime::time::{Calendar, millis};

use super::{Emitter, compile_one, schema};
use crate::error::{Error, Result};
use crate::ops::join::{self, JoinKind, JoinSide, JoinSpec, Residual, add_join};
use crate::ops::rank::{
    DeduplicateSpec, MaterializeSpec, RankSpec, SortSpec, add_deduplicate, add_materialize,
    add_normalize, add_rank, add_sort,
};
use crate::plan::stream::exprs::{columns_of, moved, show};
use crate::plan::stream::{Clock, Column, Join, JoinTiming, NodeId, Op, Rank, Role};

impl Emitter<'_> {
    /// The `output` columns of the join `id`.
    pub(super) fn join(&mut self, id: NodeId, join: &Join, output: Vec<usize>) -> Result<Outlet> {
        let inputs = [0, 1].map(|side| self.plan[id].inputs[side]);
        let [left, right] = inputs.map(|input| &self.plan[input]);
        let own = |[a, b]: [usize; 2]| [a, b - left.width()];
        let timing = match join.timing {
            JoinTiming::Regular => join::JoinTiming::Regular,
            JoinTiming::Interval { clocks, lower, upper } => {
                let times =
                    event_time(clocks[0]).zip(event_time(clocks[1])).map(|times| own(times.into()));
                join::JoinTiming::Interval { times, lower, upper }
            }
            JoinTiming::Window { ends } => join::JoinTiming::Window {
                ends: own(ends),
                calendar: self.window_calendar(&left.columns[ends[0]])?,
            },
            JoinTiming::Temporal { times } => join::JoinTiming::Temporal { times: own(times) },
            JoinTiming::Lookup { awaits_right } => join::JoinTiming::Lookup { awaits_right },
            JoinTiming::Database => return self.lookup(id, join, output),
        };
        let keys = join.keys.iter().map(|key| join::JoinKey {
            columns: own([key.left, key.right]),
            null_safe: key.null_safe,
        });
        let columns = self.plan.input_columns(&inputs);
        let mut spec = JoinSpec {
            name: self.names[&id].clone(),
            kind: join.kind,
            sides: [left, right]
                .map(|side| JoinSide { schema: schema(&side.columns), retracts: side.retracts }),
            keys: keys.collect(),
            residual: join.residual.as_ref().map(|test| residual(test, &columns)).transpose()?,
            timing,
            output,
            ttl: inputs.map(|input| self.ttl(input).map(millis)),
        };
        let outlets = [self.outlet(inputs[0])?, self.outlet(inputs[1])?];
        // No other kind of join could go on without knowing whether a pair matches.
        let may_divert = join.kind == JoinKind::Inner && self.diverts(id);
        let test = join.residual.as_ref().filter(|test| may_divert && !test.is_volatile());
        let (Some(test), Some(residual)) = (test, &mut spec.residual) else {
            return Ok(add_join(&mut self.graph, outlets, spec)?);
        };
        // Where the condition fails, the pairs pass, and a filter behind the join sorts them out.
        let strict = residual.test.clone();
        residual.test = Arc::new(move |pairs| {
            strict(pairs).or_else(|_| Ok(vec![true; pairs.num_rows()].into()))
        });
        let width = spec.output.len();
        spec.output.extend(&residual.reads);
        let place = |column| spec.output.iter().position(|&it| it == column).unwrap_or(column);
        let given = Vec::from_iter(spec.output.iter().map(|&it| columns[it].clone()));
        let test = moved(test, place);
        let pairs = add_join(&mut self.graph, outlets, spec)?;
        self.filter_pairs(id, pairs, &test, &given, width)
    }

    pub(super) fn rank(&mut self, id: NodeId) -> Result<Outlet> {
        let (node, below) = (&self.plan[id], self.input(id));
        let rows = self.outlet(node.inputs[0])?;
        let (name, schema, retracts) =
            (self.names[&id].clone(), schema(&below.columns), below.retracts);
        let ttl = self.job.config.state_ttl.map(millis);
        Ok(match node.op.clone() {
            Op::Rank(Rank { ranking, partition, order, first, last, numbered, window_end }) => {
                let calendar =
                    window_end.map(|end| self.window_calendar(&below.columns[end])).transpose()?;
                let window = window_end.zip(calendar);
                let spec = RankSpec {
                    name,
                    schema,
                    retracts,
                    partition,
                    order,
                    ranking,
                    first,
                    last,
                    numbered,
                    window,
                    ttl,
                };
                add_rank(&mut self.graph, rows, spec)?
            }
            Op::Deduplicate { partition, clock, keep } => {
                let spec =
                    DeduplicateSpec { name, schema, partition, time: event_time(clock), keep, ttl };
                add_deduplicate(&mut self.graph, rows, spec)?
            }
            Op::Sort { keys, by_event_time } => add_sort(
                &mut self.graph,
                rows,
                SortSpec { name, schema, retracts, order: keys, by_event_time },
            )?,
            Op::Materialize { key } => {
                add_materialize(&mut self.graph, rows, MaterializeSpec { name, schema, key, ttl })?
            }
            Op::Normalize { key } => {
                add_normalize(&mut self.graph, rows, MaterializeSpec { name, schema, key, ttl })
            }
            _ => return Err(Error::bug("a node that ranks nothing")),
        })
    }

    /// The zone in whose local time a window's `end` is.
    fn window_calendar(&self, end: &Column) -> Result<Calendar> {
        match end.role {
            Role::WindowEnd(windowing) => Ok(self.calendar_if(windowing.zoned)),
            _ => Err(Error::bug("a window's end has lost its window")),
        }
    }
}

fn event_time(clock: Clock) -> Option<usize> {
    match clock {
        Clock::Event(column) => Some(column),
        Clock::Processing => None,
    }
}

fn residual(test: &Expr, columns: &[Column]) -> Result<Residual> {
    let compiled = compile_one(test, columns)?;
    Ok(Residual {
        reads: columns_of(test).into_iter().collect(),
        test: Arc::new(move |pairs| Ok(compiled.matches(pairs)?)),
        text: show(test, columns),
    })
}
