//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator, Union, binary_expr, lit};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::expression::unify;
use super::join::join_on;
use super::scope::{Named, ROWTIME};
use super::{Binder, Relation, all_columns};
use crate::error::{Error, Result};
use crate::expr::cast;
use crate::plan::extension::{Step, Streaming};

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, body: &SetExpr) -> Result<Relation> {
        let SetExpr::SetOperation { left, op, set_quantifier, right } = body else {
            return self.body(body);
        };
        let all = match set_quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            by_name => return Err(Error::new(format!("{op} {by_name} is not supported"))),
        };
        // A chain of one kind of union is a single union of all its operands.
        let mut operands = vec![right];
        let mut first = left;
        while let SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier: same,
            right,
        } = first.as_ref()
            && (*op, same) == (SetOperator::Union, set_quantifier)
        {
            operands.push(right);
            first = left;
        }
        operands.push(first);
        let operands =
            operands.into_iter().rev().map(|operand| self.body(operand)).collect::<Result<_>>()?;
        match (op, all) {
            (SetOperator::Union, true) => self.union_all(operands),
            (SetOperator::Union, false) => {
                let union = self.union_all(operands)?;
                self.distinct(union)
            }
            (_, true) => self.by_counting(operands, *op == SetOperator::Intersect),
            (SetOperator::Intersect, false) => self.by_joining(operands, JoinType::LeftSemi),
            (_, false) => self.by_joining(operands, JoinType::LeftAnti),
        }
    }

    /// Keeps `ROWTIME` if the operands agree on its type.
    pub(super) fn union_all(&mut self, operands: Vec<Relation>) -> Result<Relation> {
        let time_type = |operand: &Relation| operand.type_of(&operand.scope.rowtime()?.value).ok();
        let first_type = operands.first().and_then(time_type);
        let timed = first_type.is_some() && operands.iter().all(|it| time_type(it) == first_type);
        let mut operands = self.aligned(operands, |_, operand| {
            let rowtime = operand.scope.rowtime().filter(|_| timed);
            rowtime.map(|time| Named::hidden(ROWTIME, time.value.clone())).into_iter().collect()
        })?;
        if operands.len() == 1 {
            return Ok(operands.remove(0));
        }
        let scope = operands.first().map(|first| first.scope.clone()).unwrap_or_default();
        let inputs = operands.into_iter().map(|operand| Arc::new(operand.plan)).collect();
        Ok(Relation { plan: LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?), scope })
    }

    pub(super) fn distinct(&mut self, relation: Relation) -> Result<Relation> {
        let Relation { plan, scope } = self.visible(relation)?;
        let keys = all_columns(&plan);
        Ok(Relation { plan: self.group(plan, keys, Vec::new())?.0, scope })
    }

    /// The operands' shown columns in common types, followed by the `extra` ones of each.
    fn aligned(
        &mut self,
        operands: Vec<Relation>,
        extra: impl Fn(usize, &Relation) -> Vec<Named>,
    ) -> Result<Vec<Relation>> {
        let fields = operands.iter().map(Relation::fields).collect::<Result<Vec<_>>>()?;
        let width = fields.first().map_or(0, Vec::len);
        if let Some(other) = fields.iter().find(|fields| fields.len() != width) {
            let message = format!("one side has {width} columns and the other {}", other.len());
            return Err(Error::new(message));
        }
        let types =
            (0..width).map(|index| unify(fields.iter().map(|it| it[index].data_type().clone())));
        let types: Vec<DataType> = types.collect::<Result<_>>()?;
        let mut aligned = Vec::new();
        for (index, operand) in operands.into_iter().enumerate() {
            let mut columns = Vec::new();
            for (column, data_type) in operand.scope.shown().zip(&types) {
                let value = cast(column.value.clone(), data_type, operand.plan.schema())?;
                columns.push(Named::shown(&column.name, value));
            }
            columns.extend(extra(index, &operand));
            aligned.push(self.project(operand.plan, columns)?);
        }
        Ok(aligned)
    }

    fn by_joining(&mut self, operands: Vec<Relation>, kind: JoinType) -> Result<Relation> {
        let Ok([left, right]) =
            <[Relation; 2]>::try_from(self.aligned(operands, |_, _| Vec::new())?)
        else {
            return Err(Error::bug("a set operation without two operands"));
        };
        let pairs = all_columns(&left.plan).into_iter().zip(all_columns(&right.plan));
        let same = conjunction(pairs.map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b)));
        let Relation { plan, scope } = self.distinct(left)?;
        Ok(Relation { plan: join_on(plan, right.plan, kind, same)?, scope })
    }

    /// Counts each row on both sides, and repeats it as often as the operation says.
    fn by_counting(&mut self, operands: Vec<Relation>, intersect: bool) -> Result<Relation> {
        let mut operands = self.aligned(operands, |side, _| {
            let weights = [side == 0, side == 1].map(|counts| lit(i64::from(counts)));
            weights.map(|weight| Named::shown("weight", weight)).to_vec()
        })?;
        let mut scope = operands.first().map(|first| first.scope.clone()).unwrap_or_default();
        let union = self.union_all(std::mem::take(&mut operands))?.plan;
        let weights = scope.columns.split_off(scope.columns.len() - 2);
        let sums = weights.into_iter().map(|it| self.call("sum", vec![it.value], union.schema()));
        let sums = sums.collect::<Result<_>>()?;
        let keys = scope.columns.iter().map(|column| column.value.clone()).collect();
        let (counted, counts) = self.group(union, keys, sums)?;
        let times: Expr = if intersect {
            self.call("least", counts, counted.schema())?
        } else {
            counts[0].clone() - counts[1].clone()
        };
        let repeat =
            Streaming::extending(Step::Repeat, vec![counted], vec![times], &DFSchema::empty())?;
        Ok(Relation { plan: repeat.into_plan(), scope })
    }
}
