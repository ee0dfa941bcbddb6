//! Finds a join's keys, and the bound in time that lets it forget rows.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::NullEquality;
use datafusion_expr::utils::{
    conjunction, split_binary, split_conjunction, split_conjunction_owned,
};
use datafusion_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, binary_expr, lit};

use super::{Lowering, all_positional, positional};
use crate::error::{Error, Result};
use crate::expr::time_offset;
use crate::plan::stream::exprs::{at, columns_of, moved, position_of};
use crate::plan::stream::{Clock, Column, Join, JoinKey, JoinKind, JoinTiming, NodeId, Op, Role};

/// A join's inputs with its key expressions computed, and the rest of its condition.
#[derive(Clone)]
struct Sides {
    inputs: [NodeId; 2],
    /// The inputs' widths without the computed keys.
    widths: [usize; 2],
    keys: Vec<JoinKey>,
    residual: Vec<Expr>,
}

/// What a comparison of two time attributes says about the left one minus the right one.
struct Bound {
    clocks: [Clock; 2],
    lower: Option<i64>,
    upper: Option<i64>,
    /// Whether the bounds say all that the comparison does.
    exact: bool,
}

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &datafusion_expr::Join) -> Result<NodeId> {
        let equals = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let equalities = join.on.iter().map(|(a, b)| binary_expr(a.clone(), equals, b.clone()));
        let condition = conjunction(equalities.chain(join.filter.clone())).unwrap_or(lit(true));
        let sides = self.sides(&join.left, &join.right, &condition)?;
        Ok(match join.join_type {
            _ if join.null_aware => return Err(Error::bug("a null-aware join")),
            JoinType::Inner => self.timed_join(JoinKind::Inner, sides),
            JoinType::Left => self.timed_join(JoinKind::Left, sides),
            JoinType::Right => self.timed_join(JoinKind::Right, sides),
            JoinType::Full => self.timed_join(JoinKind::Full, sides),
            JoinType::LeftSemi => self.existence_join(JoinKind::Semi, sides),
            JoinType::LeftAnti => self.existence_join(JoinKind::Anti, sides),
            JoinType::LeftMark => {
                let mut halves = Vec::new();
                for (kind, mark) in [(JoinKind::Semi, true), (JoinKind::Anti, false)] {
                    let rows = self.existence_join(kind, sides.clone());
                    let marked = (0..sides.widths[0]).map(at).chain([lit(mark)]).collect();
                    let columns =
                        [&self.plan[rows].columns[..], &[Column::new("exists", DataType::Boolean)]]
                            .concat();
                    halves.push(self.plan.project(rows, marked, columns));
                }
                self.plan.add(Op::Union, halves, Vec::new())
            }
            other => return Err(Error::bug(format!("a {other} join"))),
        })
    }

    /// `exprs` are the time after `AS OF`, and the condition.
    pub(super) fn temporal_join(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        exprs: &[Expr],
        keep_unmatched: bool,
    ) -> Result<NodeId> {
        let sides = self.sides(left, right, &exprs[1])?;
        let time = all_positional(&exprs[..1], left.schema())?.remove(0);
        let [probe, versions] = sides.inputs.map(|input| &self.plan[input]);
        let is_now = matches!(&time, Expr::ScalarFunction(call) if call.name() == "proctime");
        let clock = position_of(&time).and_then(|column| probe.clock(column));
        let timing = match clock.or(is_now.then_some(Clock::Processing)) {
            None => {
                return Err(Error::new(
                    "AS OF takes a time attribute of the left table: a column with a WATERMARK, or PROCTIME()",
                ));
            }
            Some(Clock::Processing) => match self.plan.looked_up(sides.inputs[1]) {
                Some(table) => table
                    .key(self.plan, &sides.keys, probe.width())
                    .map(|_| JoinTiming::Database)?,
                None => JoinTiming::Lookup { awaits_right: versions.is_static() },
            },
            Some(Clock::Event(time)) => {
                let version = (0..versions.width())
                    .find(|it| matches!(versions.clock(*it), Some(Clock::Event(_))));
                let version = version.ok_or_else(|| {
                    Error::new("a table has versions only if it has a WATERMARK; join it AS OF PROCTIME(), or without AS OF")
                })?;
                let is_zoned = |data_type| matches!(data_type, &DataType::Timestamp(_, Some(_)));
                if is_zoned(&probe.columns[time].data_type)
                    != is_zoned(&versions.columns[version].data_type)
                {
                    return Err(Error::new(
                        "the event times of both tables must be TIMESTAMP, or both TIMESTAMP_LTZ",
                    ));
                }
                // The join keeps one line of versions for each of its keys.
                let joined: Vec<usize> =
                    sides.keys.iter().map(|key| key.right - probe.width()).collect();
                if joined.is_empty()
                    || !(versions.keys.is_empty() || versions.is_unique_on(&joined))
                {
                    return Err(Error::new(
                        "ON must compare the whole primary key of the versioned table for equality",
                    ));
                }
                return Ok(self.versioned_join(sides, [time, version], keep_unmatched));
            }
        };
        Ok(self.add_join(
            if keep_unmatched { JoinKind::Left } else { JoinKind::Inner },
            sides,
            timing,
        ))
    }

    /// An equality beyond the table's key tests the current version; it does not choose another.
    fn versioned_join(
        &mut self,
        mut sides: Sides,
        [time, version]: [usize; 2],
        keep_unmatched: bool,
    ) -> NodeId {
        let start = self.plan[sides.inputs[0]].width();
        let is_joined = |column: &usize| sides.keys.iter().any(|key| key.right == start + column);
        let table_key =
            self.plan[sides.inputs[1]].keys.iter().find(|key| key.iter().all(is_joined));
        if let Some(table_key) = table_key {
            for extra in sides.keys.extract_if(.., |key| !table_key.contains(&(key.right - start)))
            {
                let equals =
                    if extra.null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq };
                sides.residual.push(binary_expr(at(extra.left), equals, at(extra.right)));
            }
        }
        let kind = if keep_unmatched { JoinKind::Left } else { JoinKind::Inner };
        self.add_join(kind, sides, JoinTiming::Temporal { times: [time, start + version] })
    }

    fn sides(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        condition: &Expr,
    ) -> Result<Sides> {
        let inputs = [self.lower(left)?, self.lower(right)?];
        let widths = inputs.map(|input| self.plan[input].width());
        let condition = positional(condition, &left.schema().join(right.schema())?)?;
        let (mut left_keys, mut right_keys, mut null_safe, mut residual) =
            (vec![], vec![], vec![], vec![]);
        for conjunct in split_conjunction_owned(condition).into_iter().flat_map(with_common_factors)
        {
            match across(&conjunct, widths[0]) {
                Some((a, op @ (Operator::Eq | Operator::IsNotDistinctFrom), b))
                    if !conjunct.is_volatile() =>
                {
                    left_keys.push(a.clone());
                    right_keys.push(moved(b, |column| column - widths[0]));
                    null_safe.push(op == Operator::IsNotDistinctFrom);
                }
                _ if conjunct == lit(true) => {}
                _ => residual.push(conjunct),
            }
        }
        let (left, left_keys) = self.plan.extend(inputs[0], &left_keys)?;
        let (right, right_keys) = self.plan.extend(inputs[1], &right_keys)?;
        let start = self.plan[left].width();
        let shifted = |column| if column < widths[0] { column } else { column - widths[0] + start };
        let keys = left_keys.into_iter().zip(right_keys).zip(null_safe);
        Ok(Sides {
            inputs: [left, right],
            widths,
            keys: keys
                .map(|((left, right), null_safe)| JoinKey { left, right: start + right, null_safe })
                .collect(),
            residual: residual.iter().map(|conjunct| moved(conjunct, shifted)).collect(),
        })
    }

    /// Without keys, every right row would meet every left one; only the distinct ones need to.
    fn existence_join(&mut self, kind: JoinKind, mut sides: Sides) -> NodeId {
        if !sides.keys.is_empty() {
            return self.timed_join(kind, sides);
        }
        let start = self.plan[sides.inputs[0]].width();
        let mut read: Vec<usize> =
            sides.residual.iter().flat_map(columns_of).filter(|it| *it >= start).collect();
        read.sort_unstable();
        read.dedup();
        // A constant key, since a group without keys has a row even when its input has none.
        let right = sides.inputs[1];
        let exprs = read.iter().map(|column| at(column - start)).chain([lit(true)]).collect();
        let mut columns: Vec<_> =
            read.iter().map(|column| self.plan[right].columns[column - start].clone()).collect();
        columns.push(Column::new("exists", DataType::Boolean));
        let narrow = self.plan.project(right, exprs, columns);
        sides.inputs[1] = self
            .plan
            .then(narrow, Op::Group { keys: (0..=read.len()).collect(), calls: Vec::new() });
        let narrowed = |column| read.binary_search(&column).map_or(column, |index| start + index);
        sides.residual = sides.residual.iter().map(|conjunct| moved(conjunct, narrowed)).collect();
        self.timed_join(kind, sides)
    }

    fn timed_join(&mut self, kind: JoinKind, mut sides: Sides) -> NodeId {
        let only_appends = sides.inputs.iter().all(|input| !self.plan[*input].retracts);
        let timing = only_appends
            .then(|| self.window_timing(&sides).or_else(|| self.interval_timing(kind, &mut sides)));
        if let Some(timing) = timing.flatten() {
            return self.add_join(kind, sides, timing);
        }
        // A static table is read first. The stream then needs no state, and keeps its time.
        let against_static = JoinTiming::Lookup { awaits_right: true };
        match (sides.inputs.map(|input| self.plan[input].is_static()), kind) {
            ([false, true], JoinKind::Inner | JoinKind::Left | JoinKind::Semi | JoinKind::Anti) => {
                self.add_join(kind, sides, against_static)
            }
            ([true, false], JoinKind::Inner | JoinKind::Right) => {
                let [left, right] = sides.widths;
                let kind = if kind == JoinKind::Right { JoinKind::Left } else { kind };
                let mirrored = self.mirrored(sides);
                let node = self.add_join(kind, mirrored, against_static);
                self.plan.select(node, (right..right + left).chain(0..right))
            }
            _ => self.add_join(kind, sides, JoinTiming::Regular),
        }
    }

    fn mirrored(&self, sides: Sides) -> Sides {
        let Sides { inputs: [left, right], widths, keys, residual } = sides;
        let (left_width, right_width) = (self.plan[left].width(), self.plan[right].width());
        let swap = |column: usize| column.checked_sub(left_width).unwrap_or(column + right_width);
        let keys = keys.into_iter().map(|key| JoinKey {
            left: swap(key.right),
            right: swap(key.left),
            ..key
        });
        let residual = residual.iter().map(|conjunct| moved(conjunct, swap)).collect();
        Sides {
            inputs: [right, left],
            widths: [widths[1], widths[0]],
            keys: keys.collect(),
            residual,
        }
    }

    fn add_join(&mut self, kind: JoinKind, sides: Sides, timing: JoinTiming) -> NodeId {
        let Sides { inputs, widths, keys, residual } = sides;
        let start = self.plan[inputs[0]].width();
        let join = Join { kind, keys, residual: conjunction(residual), timing };
        let node = self.plan.add(Op::Join(join), inputs.to_vec(), Vec::new());
        let right_width = if kind.shows_right() { widths[1] } else { 0 };
        self.plan.select(node, (0..widths[0]).chain(start..start + right_width))
    }

    fn window_timing(&self, sides: &Sides) -> Option<JoinTiming> {
        let columns = self.plan.input_columns(&sides.inputs);
        let joins = |role: Role| {
            sides
                .keys
                .iter()
                .find(|key| [key.left, key.right].map(|it| columns[it].role) == [role; 2])
        };
        sides.keys.iter().find_map(|key| {
            let Role::WindowEnd(windowing) = columns[key.left].role else { return None };
            joins(Role::WindowStart(windowing))?;
            joins(Role::WindowEnd(windowing))
                .map(|end| JoinTiming::Window { ends: [end.left, end.right] })
        })
    }

    fn interval_timing(&self, kind: JoinKind, sides: &mut Sides) -> Option<JoinTiming> {
        let equalities: Vec<Expr> =
            sides.keys.iter().map(|key| at(key.left).eq(at(key.right))).collect();
        let bounds: Vec<Bound> = sides
            .residual
            .iter()
            .chain(&equalities)
            .filter_map(|it| self.bound(sides.inputs, it))
            .collect();
        let (clocks, lower, upper) = bounds.iter().find_map(|Bound { clocks, .. }| {
            let same = || bounds.iter().filter(|bound| bound.clocks == *clocks);
            Some((
                *clocks,
                same().filter_map(|it| it.lower).max()?,
                same().filter_map(|it| it.upper).min()?,
            ))
        })?;
        if !kind.shows_right() || lower > upper {
            return None;
        }
        let inputs = sides.inputs;
        sides.residual.retain(|conjunct| {
            !self.bound(inputs, conjunct).is_some_and(|it| it.exact && it.clocks == clocks)
        });
        Some(JoinTiming::Interval { clocks, lower, upper })
    }

    fn bound(&self, inputs: [NodeId; 2], conjunct: &Expr) -> Option<Bound> {
        let [left, right] = inputs.map(|input| &self.plan[input]);
        let (a, op, b) = across(conjunct, left.width())?;
        let ((a, left_offset), (b, right_offset)) = (time_offset(a), time_offset(b));
        let (a, b) = (position_of(a)?, position_of(b)?);
        let clocks = match (left.clock(a)?, right.clock(b - left.width())?) {
            (Clock::Event(_), Clock::Event(_)) => [Clock::Event(a), Clock::Event(b)],
            (Clock::Processing, Clock::Processing) => [Clock::Processing; 2],
            _ => return None,
        };
        // Finer times are cut to milliseconds, which makes a strict bound a loose one.
        let exact =
            matches!(left.columns[a].data_type, DataType::Timestamp(TimeUnit::Millisecond, _));
        let (difference, strict) = (right_offset.checked_sub(left_offset)?, i64::from(exact));
        let (lower, upper) = match op {
            Operator::Eq => (Some(difference), Some(difference)),
            Operator::GtEq => (Some(difference), None),
            Operator::Gt => (difference.checked_add(strict), None),
            Operator::LtEq => (None, Some(difference)),
            Operator::Lt => (None, difference.checked_sub(strict)),
            _ => return None,
        };
        Some(Bound { clocks, lower, upper, exact })
    }
}

/// `conjunct` as a comparison of something from the left with something from the right.
fn across(conjunct: &Expr, left_width: usize) -> Option<(&Expr, Operator, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = conjunct else { return None };
    let is_left = |expr: &Expr| {
        let columns = columns_of(expr);
        let sides = [columns.first()?, columns.last()?].map(|column| *column < left_width);
        (sides[0] == sides[1]).then_some(sides[0])
    };
    match (is_left(left)?, is_left(right)?) {
        (true, false) => Some((left, *op, right)),
        (false, true) => Some((right, op.swap()?, left)),
        _ => None,
    }
}

/// `conjunct`, after the tests that every branch of it makes: `(k AND a) OR (k AND b)` implies `k`,
/// which may be a key.
fn with_common_factors(conjunct: Expr) -> Vec<Expr> {
    let branches = split_binary(&conjunct, Operator::Or);
    let mut implied: Vec<Expr> = Vec::new();
    if let [first, others @ ..] = &branches[..]
        && !others.is_empty()
    {
        let is_common =
            |test: &&Expr| others.iter().all(|other| split_conjunction(other).contains(test));
        implied.extend(split_conjunction(first).into_iter().filter(is_common).cloned());
    }
    implied.push(conjunct);
    implied
}
