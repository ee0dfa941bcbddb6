//! Subqueries inside expressions.
//!
//! `IN`, `ANY` and `ALL` are spelled out as `EXISTS`, nulls included, so that the optimiser turns
//! them into plain semi and anti joins.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema, ScalarValue, Span, Spans};
use datafusion_expr::expr::Exists;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, Projection, Subquery, binary_expr, lit,
};
use sqlparser::ast::{self, BinaryOperator, Query, Spanned, UnaryOperator};

use super::expression::{Context, comparable, condition};
use super::scope::Named;
use super::{Binder, Relation, all_columns, filter};
use crate::error::{Error, Locate, Result};
use crate::plan::functions::{as_given, given, only_row};
use crate::plan::stream::UNNAMED;

/// Whether some row of a subquery passes a comparison.
struct Search {
    found: Expr,
    /// All true if no row's comparison is unknown.
    certain: Vec<Expr>,
    negated: bool,
    /// The sought values that are no plain columns yet, each with the name that it will have.
    pending: Vec<Expr>,
}

impl Search {
    /// Exactly when the answer is true.
    fn holds(self) -> Expr {
        let holds = match self.negated {
            false => self.found,
            true => self.certain.into_iter().fold(!self.found, Expr::and),
        };
        self.pending.into_iter().fold(holds, |body, value| given(value, body))
    }

    fn value(self) -> Expr {
        let certain = conjunction(self.certain).unwrap_or(lit(true));
        let answer = self.found.or((!certain).and(lit(ScalarValue::Boolean(None))));
        let answer = if self.negated { !answer } else { answer };
        self.pending.into_iter().fold(answer, |body, value| given(value, body))
    }
}

impl Binder<'_> {
    /// Binds a `WHERE` or `ON`, in which an unknown answer is as good as a false one.
    pub(super) fn predicate(
        &mut self,
        clause: &str,
        expr: &ast::Expr,
        context: Context,
    ) -> Result<Expr> {
        match expr {
            ast::Expr::Nested(inner) => self.predicate(clause, inner, context),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => Ok(self
                .predicate(clause, left, context)?
                .and(self.predicate(clause, right, context)?)),
            _ => match self.search(expr, context).at_node(expr)? {
                Some(search) => Ok(search.holds()),
                None => {
                    condition(self.row_expr(clause, expr, context)?, context.schema).at_node(expr)
                }
            },
        }
    }

    /// The value of `expr`, if it is a subquery or a test of one.
    pub(super) fn subquery_expr(
        &mut self,
        expr: &ast::Expr,
        context: Context,
    ) -> Result<Option<Expr>> {
        Ok(match expr {
            ast::Expr::Subquery(query) => Some(self.scalar_subquery(query, context)?),
            ast::Expr::Exists { subquery, negated } => {
                Some(exists(self.subquery(subquery, context)?.plan, subquery, *negated))
            }
            _ => self.search(expr, context)?.map(Search::value),
        })
    }

    /// Binds `query` where it can refer to the row of `context`.
    pub(super) fn subquery(&mut self, query: &Query, context: Context) -> Result<Relation> {
        self.outer.push((context.scope.clone(), context.schema.clone()));
        let relation = self.inner_query(query);
        self.outer.pop();
        let Relation { plan, scope } = self.visible(relation?)?;
        Ok(Relation { plan: self.with_plain_correlations(plan, context.rows, false)?, scope })
    }

    fn scalar_subquery(&mut self, query: &Query, context: Context) -> Result<Expr> {
        let mut plan = self.subquery(query, context)?.plan;
        let [value] = &all_columns(&plan)[..] else {
            return Err(Error::new("a subquery that is used as a value must have one column"));
        };
        if plan.max_rows().is_none_or(|rows| rows > 1) {
            plan = self.with_plain_correlations(plan, context.rows, true)?;
            let count = self.call("count", vec![lit(1_i64)], plan.schema())?;
            let last = self.call("last_value", vec![value.clone()], plan.schema())?;
            let (grouped, results) = self.group(plan, Vec::new(), vec![count, last])?;
            plan = self.project(grouped, vec![Named::shown("value", only_row(results))])?.plan;
        }
        Ok(Expr::ScalarSubquery(as_subquery(plan, query)))
    }

    fn search(&mut self, expr: &ast::Expr, context: Context) -> Result<Option<Search>> {
        let (sought, operator, query, negated) = match expr {
            ast::Expr::InSubquery { expr, subquery, negated } => {
                (expr, Operator::Eq, subquery.as_ref(), *negated)
            }
            ast::Expr::AnyOp { left, compare_op, right, .. } => {
                (left, comparison(compare_op)?.0, quantified(right)?, false)
            }
            ast::Expr::AllOp { left, compare_op, right } => {
                (left, comparison(compare_op)?.1, quantified(right)?, true)
            }
            ast::Expr::Nested(inner) => return self.search(inner, context),
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                let search = self.search(expr, context)?;
                return Ok(search.map(|search| Search { negated: !search.negated, ..search }));
            }
            _ => return Ok(None),
        };
        let sought = match sought.as_ref() {
            ast::Expr::Tuple(parts) => parts,
            single => std::slice::from_ref(single),
        };
        let (mut references, mut pending) = (Vec::new(), Vec::new());
        for part in sought {
            let value = self.expr(part, context)?;
            if value.contains_outer() {
                return Err(Error::new(
                    "looking for an outer query's column in a further subquery is not supported",
                ));
            } else if is_plain(&value) {
                references.push(outer_references(value, context.schema)?);
            } else {
                let field =
                    Field::new(self.unique_name(UNNAMED), value.get_type(context.schema)?, true);
                pending.push(value.alias(field.name()));
                references.push(Expr::OuterReferenceColumn(
                    field.clone().into(),
                    Column::new_unqualified(field.name()),
                ));
            }
        }
        let sought = references;
        let rows = self.subquery(query, context)?.plan;
        let candidates = all_columns(&rows);
        if candidates.len() != sought.len() {
            let counts = format!("{} columns, not {}", sought.len(), candidates.len());
            return Err(Error::new(format!("this subquery must have {counts}")));
        }
        let mut tests = Vec::new();
        for (value, candidate) in sought.iter().zip(&candidates) {
            let (value, candidate) = comparable(value.clone(), candidate.clone(), rows.schema())?;
            tests.push(binary_expr(value, operator, candidate));
        }
        let test = conjunction(tests).unwrap_or(lit(true));
        let none_where = |test| Ok::<_, Error>(exists(filter(rows.clone(), test)?, query, true));
        let certain = match (&sought[..], &candidates[..]) {
            // These two need no comparison of every row with every candidate.
            ([value], [candidate]) => {
                vec![none_where(candidate.clone().is_null())?, none_where(value.clone().is_null())?]
            }
            _ => vec![none_where(test.clone().is_null())?],
        };
        Ok(Some(Search {
            found: exists(filter(rows, test)?, query, false),
            certain,
            negated,
            pending,
        }))
    }
}

/// `input` with a column for each value that `exprs` look for in a subquery.
pub(super) fn with_sought_values(
    mut input: LogicalPlan,
    exprs: &mut [Expr],
) -> Result<LogicalPlan> {
    let mut values = Vec::new();
    for expr in exprs {
        let opened = std::mem::take(expr).transform_up(|part| {
            let Some((value, body)) = as_given(&part) else { return Ok(Transformed::no(part)) };
            if !values.contains(value) {
                values.push(value.clone());
            }
            Ok(Transformed::yes(body.clone()))
        });
        *expr = opened?.data;
    }
    for value in values {
        let columns = all_columns(&input).into_iter().chain([value]).collect();
        input = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input))?);
    }
    Ok(input)
}

/// Whether `expr` can be evaluated inside a subquery, given the outer row.
fn is_plain(expr: &Expr) -> bool {
    let special = expr.exists(|part| {
        Ok(matches!(
            part,
            Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
                | Expr::ScalarSubquery(_)
                | Expr::Exists(_)
        ))
    });
    matches!(special, Ok(false))
}

/// The operator and its opposite.
fn comparison(operator: &BinaryOperator) -> Result<(Operator, Operator)> {
    Ok(match operator {
        BinaryOperator::Eq => (Operator::Eq, Operator::NotEq),
        BinaryOperator::NotEq => (Operator::NotEq, Operator::Eq),
        BinaryOperator::Lt => (Operator::Lt, Operator::GtEq),
        BinaryOperator::LtEq => (Operator::LtEq, Operator::Gt),
        BinaryOperator::Gt => (Operator::Gt, Operator::LtEq),
        BinaryOperator::GtEq => (Operator::GtEq, Operator::Lt),
        other => return Err(Error::new(format!("{other} cannot be used with ANY or ALL"))),
    })
}

fn quantified(expr: &ast::Expr) -> Result<&Query> {
    match expr {
        ast::Expr::Subquery(query) => Ok(query),
        _ => Err(Error::new("ANY and ALL take a subquery")),
    }
}

fn exists(plan: LogicalPlan, written: &Query, negated: bool) -> Expr {
    Expr::Exists(Exists::new(as_subquery(plan, written), negated))
}

pub(super) fn as_subquery(plan: LogicalPlan, written: &Query) -> Subquery {
    let outer_ref_columns = plan.all_out_ref_exprs();
    let spans = Spans(Span::try_from_sqlparser_span(written.span()).into_iter().collect());
    Subquery { subquery: Arc::new(plan), outer_ref_columns, spans }
}

/// `expr`, which reads columns of `schema`, as a subquery sees it.
pub(super) fn outer_references(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let seen = expr.transform_up(|part| match part {
        Expr::Column(column) => {
            let field = schema.qualified_field_from_column(&column)?.1.clone();
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(seen?.data)
}
