//! `OVER`, top-N, deduplication, `ORDER BY` and `LIMIT`.

use datafusion_expr::expr::AggregateFunctionParams;
use datafusion_expr::{
    BinaryExpr, Expr, FetchType, Limit, LogicalPlan, Operator, SkipType, Sort, SortExpr, Window,
    lit,
};

use super::{Lowering, all_positional, columns_of};
use crate::error::{Error, Result};
use crate::expr::integer_literal;
use crate::plan::stream::exprs::{at, position_of};
use crate::plan::stream::{
    Clock, Column, Keep, Node, NodeId, Op, Order, OverCall, Rank, Ranking, SortKey,
};

pub(crate) fn is_ranking(call: &Expr) -> bool {
    ranking(call).is_some()
}

fn ranking(call: &Expr) -> Option<Ranking> {
    let Expr::WindowFunction(call) = call else { return None };
    match call.fun.name() {
        "row_number" => Some(Ranking::RowNumber),
        "rank" => Some(Ranking::Rank),
        "dense_rank" => Some(Ranking::DenseRank),
        _ => None,
    }
}

impl Lowering<'_> {
    /// The calls of `window`, which share their partition and order, under the filter `conjuncts`.
    pub(super) fn over(&mut self, window: &Window, mut conjuncts: Vec<Expr>) -> Result<NodeId> {
        let (input, exprs) = self.lower_with(&window.input, &window.window_expr)?;
        let functions: Vec<_> = exprs
            .iter()
            .filter_map(|expr| {
                if let Expr::WindowFunction(function) = expr { Some(function) } else { None }
            })
            .collect();
        let params = &functions.first().ok_or_else(|| Error::bug("OVER without a call"))?.params;
        let width = self.plan[input].width();
        let added = columns_of(&window.schema).split_off(width);
        let (input, partition) = self.plan.extend(input, &params.partition_by)?;
        let (mut input, order) = self.sort_keys(input, &params.order_by)?;

        if let [call] = &exprs[..]
            && let Some(ranking) = ranking(call)
            && let Some((first, last)) = take_range(&mut conjuncts, width)
        {
            let rank = Rank {
                ranking,
                partition,
                order,
                first,
                last: Some(last),
                numbered: true,
                window_end: None,
            };
            let node = self.top(input, width, rank, added)?;
            return Ok(self.plan.filter(node, conjuncts));
        }
        let mut calls = Vec::new();
        for function in &functions {
            let params = &function.params;
            let operands = AggregateFunctionParams {
                args: params.args.clone(),
                distinct: params.distinct,
                filter: params.filter.clone(),
                order_by: Vec::new(),
                null_treatment: params.null_treatment,
            };
            let call = self.call(&mut input, function.fun.name(), &operands)?;
            calls.push(OverCall { call, frame: params.window_frame.clone() });
        }
        let waits_for_the_end =
            |over: &OverCall| over.looks_ahead() && over.frame.end_bound.is_unbounded();
        let would_never_emit = !self.plan[input].bounded && calls.iter().any(waits_for_the_end);
        let order = match self.time_order(input, &order) {
            Some((clock, false)) if !would_never_emit => Order::Time(clock),
            _ => Order::Columns(order),
        };
        let node = self.add_beside(Op::Over { partition, order, calls }, input, width, added);
        Ok(self.plan.filter(node, conjuncts))
    }

    /// The first `width` columns of the rows in `rank`'s range, and their rank.
    fn top(
        &mut self,
        input: NodeId,
        width: usize,
        mut rank: Rank,
        added: Vec<Column>,
    ) -> Result<NodeId> {
        let node = &self.plan[input];
        rank.window_end =
            node.window_among(&rank.partition).filter(|_| !node.retracts).map(|(_, end, _)| end);
        if rank.last < Some(rank.first) {
            let mut columns = node.columns[..width].to_vec();
            columns.extend(added);
            return Ok(self.values(columns, Vec::new()));
        }
        if rank.ranking != Ranking::RowNumber || rank.last != Some(rank.first) {
            return Ok(self.add_beside(Op::Rank(rank), input, width, added));
        }
        let place = lit(rank.first as i64);
        let op = match self.time_order(input, &rank.order) {
            Some((clock, backwards)) if rank.first == 1 && rank.window_end.is_none() => {
                Op::Deduplicate {
                    partition: rank.partition,
                    clock,
                    keep: if backwards { Keep::Last } else { Keep::First },
                }
            }
            _ => Op::Rank(Rank { numbered: false, ..rank }),
        };
        let node = self.plan.then(input, op);
        self.plan.compute(node, (0..width).map(at).chain([place]).collect())
    }

    /// The clock and whether it runs backwards, if rows that only arrive are ordered by time alone.
    fn time_order(&self, input: NodeId, order: &[SortKey]) -> Option<(Clock, bool)> {
        let node = &self.plan[input];
        match order {
            [key] if !node.retracts => Some((node.clock(key.column)?, key.descending)),
            _ => None,
        }
    }

    pub(super) fn sort(&mut self, sort: &Sort) -> Result<NodeId> {
        let (input, keys) = self.sorted_input(sort)?;
        let node = match (self.time_order(input, &keys[..1]), keys.len()) {
            (Some((Clock::Processing, false)), 1) => input,
            (order, _) => {
                let by_event_time = matches!(order, Some((Clock::Event(_), false)));
                if !by_event_time && !self.plan[input].bounded {
                    return Err(Error::new(
                        "these rows never end, so they can be ordered only by event time, ascending; \
                         add a LIMIT to keep the first rows in another order",
                    ));
                }
                self.plan.then(input, Op::Sort { keys, by_event_time })
            }
        };
        Ok(self.plan.select(node, 0..sort.input.schema().fields().len()))
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<NodeId> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(Error::bug("a limit that is no constant"));
        };
        if fetch == Some(0) {
            return Ok(self.values(columns_of(limit.input.schema()), Vec::new()));
        }
        let (mut node, order) = match limit.input.as_ref() {
            LogicalPlan::Sort(sort) => self.sorted_input(sort)?,
            unordered => {
                let node = self.lower(unordered)?;
                let ending = fetch
                    .and_then(|fetch| self.ending_after(node, skip as u64 + fetch as u64, false));
                (ending.unwrap_or(node), Vec::new())
            }
        };
        if skip > 0 || !self.plan[node].is_unique_on(&[]) {
            let rank = Rank {
                ranking: Ranking::RowNumber,
                partition: Vec::new(),
                order,
                first: skip as u64 + 1,
                last: fetch.map(|fetch| skip as u64 + fetch as u64),
                numbered: false,
                window_end: None,
            };
            node = self.plan.then(node, Op::Rank(rank));
        }
        Ok(self.plan.select(node, 0..limit.input.schema().fields().len()))
    }

    /// `id` on a scan that stops early, if each row of that scan gives one row of `id`. `may_fail`
    /// says whether a row can fail above `id`.
    fn ending_after(&mut self, id: NodeId, rows: u64, mut may_fail: bool) -> Option<NodeId> {
        let Node { mut op, mut inputs, mut columns, retracts, .. } = self.plan[id].clone();
        may_fail |= match &op {
            Op::Project(exprs) => exprs.iter().any(|expr| position_of(expr).is_none()),
            other => matches!(other, Op::Watermark { shown: true, .. }),
        };
        match &mut op {
            Op::Scan { table, limit: limit @ None, .. }
                if !retracts && table.connector.input().is_none() =>
            {
                if may_fail && table.connector.diverts_errors().unwrap_or(self.diverts_errors) {
                    return None;
                }
                *limit = Some(rows)
            }
            Op::Project(_) => inputs[0] = self.ending_after(inputs[0], rows, may_fail)?,
            Op::Watermark { .. } | Op::HoldTime { .. } => {
                columns.drain(..self.plan[inputs[0]].width());
                inputs[0] = self.ending_after(inputs[0], rows, may_fail)?;
            }
            _ => return None,
        }
        Some(self.plan.add(op, inputs, columns))
    }

    fn sorted_input(&mut self, sort: &Sort) -> Result<(NodeId, Vec<SortKey>)> {
        let values: Vec<Expr> = sort.expr.iter().map(|key| key.expr.clone()).collect();
        let values = all_positional(&values, sort.input.schema())?;
        let keys: Vec<SortExpr> =
            sort.expr.iter().zip(values).map(|(key, value)| key.with_expr(value)).collect();
        let input = self.lower(&sort.input)?;
        self.sort_keys(input, &keys)
    }

    fn sort_keys(&mut self, input: NodeId, keys: &[SortExpr]) -> Result<(NodeId, Vec<SortKey>)> {
        let values: Vec<Expr> = keys.iter().map(|key| key.expr.clone()).collect();
        let (input, columns) = self.plan.extend(input, &values)?;
        let keys = keys.iter().zip(columns);
        let keys = keys.map(|(key, column)| SortKey {
            column,
            descending: !key.asc,
            nulls_first: key.nulls_first,
        });
        Ok((input, keys.collect()))
    }
}

/// If `conjuncts` put an upper bound on the column `rank`: removes its bounds, and returns the
/// first and last rank that they allow.
fn take_range(conjuncts: &mut Vec<Expr>, rank: usize) -> Option<(u64, u64)> {
    let bounds: Vec<_> = conjuncts.iter().filter_map(|conjunct| bounds(conjunct, rank)).collect();
    let last = bounds.iter().filter_map(|(_, last)| *last).min()?;
    let first = bounds.iter().map(|(first, _)| *first).fold(1, i64::max);
    conjuncts.retain(|conjunct| self::bounds(conjunct, rank).is_none());
    Some((first as u64, last.max(0) as u64))
}

fn bounds(conjunct: &Expr, rank: usize) -> Option<(i64, Option<i64>)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = conjunct else { return None };
    let (op, bound) = match (position_of(left), position_of(right)) {
        (Some(column), _) if column == rank => (*op, integer_literal(right)?),
        (_, Some(column)) if column == rank => (op.swap()?, integer_literal(left)?),
        _ => return None,
    };
    match op {
        Operator::Eq => Some((bound, Some(bound))),
        Operator::LtEq => Some((1, Some(bound))),
        Operator::Lt => Some((1, Some(bound.saturating_sub(1)))),
        Operator::GtEq => Some((bound, None)),
        Operator::Gt => Some((bound.saturating_add(1), None)),
        _ => None,
    }
}
