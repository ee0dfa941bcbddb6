//! Prepares correlated filters for the optimiser.
//!
//! It can lift a correlation past an aggregate or a ranking only in the form `column = outer value`,
//! which becomes one more key. Other forms are brought into that one here.

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, JoinType, LogicalPlan, Operator, lit,
};

use super::grouping::replace;
use super::join::join_on;
use super::{Binder, Named, all_columns, filter};
use crate::error::Result;
use crate::plan::stream::UNNAMED;

impl Binder<'_> {
    /// `subquery`, whose outer references are columns of `outer`, with each filter beneath a
    /// grouping correlated by plain equalities.
    pub(super) fn with_plain_correlations(
        &mut self,
        subquery: LogicalPlan,
        outer: &LogicalPlan,
        is_grouped: bool,
    ) -> Result<LogicalPlan> {
        if subquery.all_out_ref_exprs().is_empty() {
            return Ok(subquery);
        }
        let groups =
            is_grouped || matches!(subquery, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
        let inputs = subquery
            .inputs()
            .into_iter()
            .map(|it| self.with_plain_correlations(it.clone(), outer, groups));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?.into_iter();
        match subquery.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data
        {
            LogicalPlan::Filter(filter) if is_grouped && filter.predicate.contains_outer() => {
                self.equate(filter, outer)
            }
            other => Ok(other),
        }
    }

    fn equate(
        &mut self,
        Filter { predicate, input, .. }: Filter,
        outer: &LogicalPlan,
    ) -> Result<LogicalPlan> {
        let mut plan = input.as_ref().clone();
        let original = all_columns(&plan);
        let (mut pairs, mut others) = (Vec::new(), Vec::new());
        for conjunct in split_conjunction_owned(predicate) {
            match inner_and_outer(&conjunct) {
                Some(pair) => pairs.push(pair),
                None => others.push(conjunct),
            }
        }
        if let Some(mut test) = conjunction(others) {
            // The rows are joined with every value that the outer columns take, and tested against that.
            let references = references(&test, outer)?;
            if !references.is_empty() {
                let (values, copies) = self.distinct_values(&references, outer)?;
                plan = join_on(plan, values, JoinType::Inner, None)?;
                let copies: Vec<(Expr, Expr)> =
                    references.into_iter().map(|(it, _)| it).zip(copies).collect();
                test = replace(test, &copies)?;
                for (reference, copy) in copies {
                    let filler = lit(ScalarValue::new_default(&copy.get_type(plan.schema())?)?);
                    let filled = |value: &Expr| {
                        self.call("coalesce", vec![value.clone(), filler.clone()], plan.schema())
                    };
                    pairs.extend([
                        (filled(&copy)?, filled(&reference)?),
                        (copy.is_null(), reference.is_null()),
                    ]);
                }
            }
            plan = filter(plan, test)?;
        }
        let (inner, outer_values): (Vec<Expr>, Vec<Expr>) = pairs.into_iter().unzip();
        plan = self.project(plan, unnamed(original.iter().cloned().chain(inner)))?.plan;
        let keys = all_columns(&plan).split_off(original.len());
        if let Some(equal) =
            conjunction(keys.into_iter().zip(outer_values).map(|(key, value)| key.eq(value)))
        {
            plan = filter(plan, equal)?;
        }
        Ok(self.project(plan, unnamed(original.into_iter()))?.plan)
    }

    /// The distinct values of the referenced columns of `outer`, under new names.
    fn distinct_values(
        &mut self,
        references: &[(Expr, Column)],
        outer: &LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let columns =
            references.iter().map(|(_, column)| Expr::Column(column.clone()).alias(UNNAMED));
        let copies = self.project(outer.clone(), unnamed(columns))?.plan;
        let keys = all_columns(&copies);
        Ok((self.group(copies, keys.clone(), Vec::new())?.0, keys))
    }
}

fn unnamed(values: impl Iterator<Item = Expr>) -> Vec<Named> {
    values.map(|value| Named::shown(UNNAMED, value)).collect()
}

/// The sides of `conjunct`, if it equates something of the subquery with something of the outer row.
fn inner_and_outer(conjunct: &Expr) -> Option<(Expr, Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = conjunct else {
        return None;
    };
    [(left, right), (right, left)].into_iter().find_map(|(inner, outer)| {
        let is_pair = !inner.contains_outer() && outer.contains_outer() && !outer.any_column_refs();
        is_pair.then(|| (*inner.clone(), *outer.clone()))
    })
}

/// The references in `test` to columns of `outer`, each with its column.
fn references(test: &Expr, outer: &LogicalPlan) -> Result<Vec<(Expr, Column)>> {
    let mut found: Vec<(Expr, Column)> = Vec::new();
    test.exists(|part| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && outer.schema().has_column(column)
            && found.iter().all(|(_, known)| known != column)
        {
            found.push((part.clone(), column.clone()));
        }
        Ok(false)
    })?;
    Ok(found)
}
