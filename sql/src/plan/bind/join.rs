//! Joins of every spelling. Which kind of streaming join each becomes is decided later.

use std::sync::Arc;

use datafusion_common::{DFSchema, NullEquality};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, lit};
use sqlparser::ast::{
    self, Ident, JoinConstraint, JoinOperator, Spanned, TableFactor, TableVersion,
};

use super::expression::{Context, comparable};
use super::from::aliased;
use super::scope::{Named, Scope, Visibility};
use super::subquery::as_subquery;
use super::unnest::unnest_call;
use super::{Binder, Relation};
use crate::error::{Error, Locate, Position, Result};
use crate::plan::extension::{Step, Streaming};
use crate::syntax::TableName;

impl Binder<'_> {
    pub(super) fn joins(&mut self, mut left: Relation, joins: &[ast::Join]) -> Result<Relation> {
        for join in joins {
            let (kind, constraint) = match &join.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                    (JoinType::Inner, on)
                }
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
                JoinOperator::FullOuter(on) => (JoinType::Full, on),
                JoinOperator::Semi(on) | JoinOperator::LeftSemi(on) => (JoinType::LeftSemi, on),
                JoinOperator::Anti(on) | JoinOperator::LeftAnti(on) => (JoinType::LeftAnti, on),
                _ => {
                    return Err(Error::unsupported(
                        join.span(),
                        format!("`{}`", join.to_string().trim()),
                    ));
                }
            };
            left = self.join(left, &join.relation, kind, constraint).at_node(join)?;
        }
        Ok(left)
    }

    pub(super) fn join(
        &mut self,
        left: Relation,
        factor: &TableFactor,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let keeps_left = |what: &str| match kind {
            JoinType::Inner | JoinType::Left => Ok(kind == JoinType::Left),
            _ => Err(Error::new(format!("{what} takes JOIN or LEFT JOIN"))),
        };
        if let Some(call) = unnest_call(factor) {
            return self.join_unnest(left, call, keeps_left("UNNEST")?, constraint);
        }
        match factor {
            TableFactor::Table { name, alias, version: Some(version), .. } => {
                let TableVersion::ForSystemTimeAsOf(time) = version else {
                    return Err(Error::unsupported(name.span(), format!("`{version}`")));
                };
                let step =
                    Step::TemporalJoin { keep_unmatched: keeps_left("FOR SYSTEM_TIME AS OF")? };
                let position = Position::of(time.span());
                let time = self.row_expr("AS OF", time, Context::of(&left))?;
                let right = aliased(self.named_table(&TableName::new(name)?)?, alias.as_ref())?;
                let (scope, on) = self.constraint(&left, &right, kind, constraint)?;
                let (inputs, exprs) =
                    (vec![left.plan, right.plan], vec![time, on.unwrap_or(lit(true))]);
                let node = Streaming::extending(step, inputs, exprs, &DFSchema::empty())?;
                Ok(Relation { plan: Streaming { position, ..node }.into_plan(), scope })
            }
            TableFactor::Derived { lateral: true, subquery, alias, .. } => {
                keeps_left("LATERAL")?;
                let mut right =
                    aliased(self.subquery(subquery, Context::of(&left))?, alias.as_ref())?;
                if !right.plan.all_out_ref_exprs().is_empty() {
                    right.plan = LogicalPlan::Subquery(as_subquery(right.plan, subquery));
                }
                self.join_relations(left, right, kind, constraint)
            }
            _ => {
                let right = self.table_factor(factor)?;
                self.join_relations(left, right, kind, constraint)
            }
        }
    }

    fn join_relations(
        &mut self,
        left: Relation,
        right: Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let (scope, on) = self.constraint(&left, &right, kind, constraint)?;
        match (kind, on) {
            // As a filter, the condition may hold subqueries.
            (JoinType::Inner, Some(on)) => {
                Relation { plan: join_on(left.plan, right.plan, kind, None)?, scope }.filter(on)
            }
            (JoinType::LeftSemi | JoinType::LeftAnti, on) => {
                Ok(Relation { plan: join_on(left.plan, right.plan, kind, on)?, scope: left.scope })
            }
            (_, on) => Ok(Relation { plan: join_on(left.plan, right.plan, kind, on)?, scope }),
        }
    }

    /// The names after the join, and its condition.
    fn constraint(
        &mut self,
        left: &Relation,
        right: &Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<(Scope, Option<Expr>)> {
        let schema = Arc::new(left.plan.schema().join(right.plan.schema())?);
        let mut scope = Scope { columns: [&left.scope.columns[..], &right.scope.columns].concat() };
        let shared: Vec<Ident> = match constraint {
            JoinConstraint::None => return Ok((scope, None)),
            JoinConstraint::On(on) => {
                let context = Context { scope: &scope, schema: &schema, ..Context::of(left) };
                let on = self.predicate("ON", on, context)?;
                return Ok((scope, Some(on)));
            }
            JoinConstraint::Using(names) => {
                names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
            }
            JoinConstraint::Natural => {
                let on_right =
                    |name: &str| right.scope.shown().any(|it| it.name.eq_ignore_ascii_case(name));
                left.scope
                    .shown()
                    .filter(|it| on_right(&it.name))
                    .map(|it| Ident::new(&it.name))
                    .collect()
            }
        };
        let (mut merged, mut tests) = (Vec::new(), Vec::new());
        for name in &shared {
            let sides = [left.scope.column(name)?, right.scope.column(name)?];
            let (a, b) =
                comparable(sides[0].value.clone(), sides[1].value.clone(), &schema).at(name.span)?;
            tests.push(a.clone().eq(b.clone()));
            let value = match kind {
                JoinType::Right => b,
                JoinType::Full => self.call("coalesce", vec![a, b], &schema)?,
                _ => a,
            };
            merged.push(Named::shown(&sides[0].name, value));
            for column in &mut scope.columns {
                if sides
                    .iter()
                    .any(|side| (&side.name, &side.value) == (&column.name, &column.value))
                {
                    column.visibility = Visibility::Qualified;
                }
            }
        }
        scope.columns.splice(0..0, merged);
        Ok((scope, conjunction(tests)))
    }
}

pub(super) fn join_on(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    on: Option<Expr>,
) -> Result<LogicalPlan> {
    let (left, right) = (Arc::new(left), Arc::new(right));
    let (constraint, nulls) =
        (datafusion_expr::JoinConstraint::On, NullEquality::NullEqualsNothing);
    Ok(LogicalPlan::Join(Join::try_new(
        left,
        right,
        Vec::new(),
        on,
        kind,
        constraint,
        nulls,
        false,
    )?))
}
