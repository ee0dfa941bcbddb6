//! `WITH`, `VALUES`, `ORDER BY` and `LIMIT`.

use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::{
    EmptyRelation, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr, Values,
    lit,
};
use sqlparser::ast::{
    self, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr, Spanned,
};

use super::expression::{Context, arguments, function_name, positional, unify};
use super::scope::{Named, Scope};
use super::{Binder, Relation};
use crate::error::{Error, Locate, Result};
use crate::expr::cast;

/// A relation whose plan also holds the keys to order it by.
pub(super) struct Orderable {
    pub relation: Relation,
    pub keys: Vec<SortExpr>,
}

/// `OFFSET` and `LIMIT`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Slice {
    skip: usize,
    fetch: Option<usize>,
}

impl Binder<'_> {
    /// A statement's query: a plan with exactly the shown columns.
    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        let relation = self.ordered_query(query, true)?;
        self.visible(relation)
    }

    /// A query inside another, whose order matters only to its own `LIMIT`.
    pub(super) fn inner_query(&mut self, query: &Query) -> Result<Relation> {
        self.ordered_query(query, false)
    }

    fn ordered_query(&mut self, query: &Query, keep_order: bool) -> Result<Relation> {
        let enclosing = self.ctes.len();
        if let Some(with) = &query.with {
            if with.recursive {
                return Err(Error::unsupported(with.span(), "WITH RECURSIVE"));
            }
            self.ctes.extend(with.cte_tables.iter().cloned().map(Arc::new));
        }
        let relation = self.order_and_limit(query, keep_order);
        self.ctes.truncate(enclosing);
        relation
    }

    fn order_and_limit(&mut self, query: &Query, keep_order: bool) -> Result<Relation> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(Error::unsupported(query.span(), "FOR at the end of a query"));
        }
        let slice = slice(query)?;
        let order_by = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
            Some(OrderByKind::Expressions(keys)) if keep_order || slice != Slice::default() => {
                &keys[..]
            }
            _ => &[],
        };
        let Orderable { relation: Relation { mut plan, scope }, keys } = match query.body.as_ref() {
            SetExpr::Select(select) => self.select(select, order_by)?,
            body => {
                let relation = self.body(body)?;
                let columns: Vec<Named> = relation.scope.shown().cloned().collect();
                let keys =
                    order_by.iter().map(|key| self.sort_key(key, &columns, Context::of(&relation)));
                let keys = keys.collect::<Result<_>>()?;
                Orderable { relation, keys }
            }
        };
        if slice != Slice::default() && !plan.all_out_ref_exprs().is_empty() {
            return Ok(Relation { plan: self.limit_per_outer_row(plan, keys, slice)?, scope });
        }
        if !keys.is_empty() {
            plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
        }
        if slice != Slice::default() {
            plan = LogicalPlanBuilder::from(plan).limit(slice.skip, slice.fetch)?.build()?;
        }
        Ok(Relation { plan, scope })
    }

    /// The optimiser can lift a correlation past a ranking, but not past a limit.
    fn limit_per_outer_row(
        &mut self,
        plan: LogicalPlan,
        keys: Vec<SortExpr>,
        slice: Slice,
    ) -> Result<LogicalPlan> {
        let (plan, place) = self.number_rows(plan, keys)?;
        let (skip, fetch) = (slice.skip as i64, slice.fetch.map_or(i64::MAX, |fetch| fetch as i64));
        super::filter(
            plan,
            place.clone().gt(lit(skip)).and(place.lt_eq(lit(skip.saturating_add(fetch)))),
        )
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, &[])?.relation),
            SetExpr::Query(query) => self.inner_query(query),
            SetExpr::SetOperation { .. } => self.set_operation(body).at_node(body),
            SetExpr::Values(values) => self.values(values).at_node(values),
            other => Err(Error::unsupported(other.span(), format!("`{other}` as a query"))),
        }
    }

    /// A key of `ORDER BY`: the name or position of one of the `output` columns, or an expression.
    pub(super) fn sort_key(
        &mut self,
        key: &OrderByExpr,
        output: &[Named],
        context: Context,
    ) -> Result<SortExpr> {
        let by_name = match &key.expr {
            ast::Expr::Identifier(name) => {
                let mut distinct = Scope { columns: output.to_vec() };
                distinct.columns.dedup_by(|a, b| a.name == b.name && a.value == b.value);
                distinct
                    .resolve(std::slice::from_ref(name))?
                    .map(|(column, _)| column.value.clone())
            }
            other => ordinal(other, output.len())?.map(|index| output[index].value.clone()),
        };
        let value = by_name.map_or_else(|| self.expr(&key.expr, context), Ok)?;
        Ok(directed(value, key))
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let nothing = one_empty_row();
        let mut rows: Vec<Vec<Expr>> = Vec::new();
        for row in &values.rows {
            let cells = match &row.content[..] {
                [ast::Expr::Function(call)] if function_name(call) == "ROW" => {
                    positional(arguments(call))
                }
                cells => cells.iter().collect(),
            };
            if rows.first().is_some_and(|first| first.len() != cells.len()) {
                return Err(Error::at(
                    row.opening_token.0.span,
                    "the rows of VALUES differ in length",
                ));
            }
            let cells =
                cells.into_iter().map(|cell| self.row_expr("VALUES", cell, Context::of(&nothing)));
            rows.push(cells.collect::<Result<_>>()?);
        }
        let schema = nothing.plan.schema();
        let mut columns = Vec::new();
        for index in 0..rows.first().map_or(0, Vec::len) {
            let types = rows.iter().map(|row| row[index].get_type(schema));
            let data_type = unify(types.collect::<Result<Vec<_>, _>>()?)?;
            for row in &mut rows {
                row[index] = cast(std::mem::take(&mut row[index]), &data_type, schema)?;
            }
            columns.push((generated_name(index), data_type));
        }
        let (schema, references) =
            self.new_columns(columns.iter().map(|(name, data_type)| (&**name, data_type.clone())))?;
        let columns =
            columns.into_iter().zip(references).map(|((name, _), it)| Named::shown(name, it));
        let plan = LogicalPlan::Values(Values { schema: Arc::new(schema), values: rows });
        Ok(Relation { plan, scope: Scope { columns: columns.collect() } })
    }
}

/// What a `SELECT` without `FROM` reads.
pub(super) fn one_empty_row() -> Relation {
    let row = EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) };
    Relation { plan: LogicalPlan::EmptyRelation(row), scope: Scope::default() }
}

/// Flink's name for the unnamed column at `index`.
pub(super) fn generated_name(index: usize) -> String {
    format!("EXPR${index}")
}

/// Nulls count as the smallest values, as in Flink and Spark.
pub(super) fn directed(value: Expr, key: &OrderByExpr) -> SortExpr {
    let ascending = key.options.sort != Some(OrderBySort::Desc);
    value.sort(ascending, key.options.nulls_first.unwrap_or(ascending))
}

/// The index that `expr` means if it is a position from 1 in a list of `length` columns.
pub(super) fn ordinal(expr: &ast::Expr, length: usize) -> Result<Option<usize>> {
    match whole_number(expr) {
        Ok(position) if (1..=length).contains(&position) => Ok(Some(position - 1)),
        Ok(position) => {
            Err(Error::at(expr.span(), format!("there is no column {position} among {length}")))
        }
        Err(_) => Ok(None),
    }
}

pub(super) fn whole_number(expr: &ast::Expr) -> Result<usize> {
    if let ast::Expr::Value(literal) = expr
        && let ast::Value::Number(digits, _) = &literal.value
        && let Ok(number) = digits.parse::<i64>()
    {
        return Ok(number as usize);
    }
    Err(Error::at(expr.span(), format!("expected a whole number, found {expr}")))
}

fn slice(query: &Query) -> Result<Slice> {
    let mut slice = Slice::default();
    if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
        slice.fetch = limit.as_ref().map(whole_number).transpose()?;
        slice.skip = offset.as_ref().map_or(Ok(0), |offset| whole_number(&offset.value))?;
    }
    if let Some(fetch) = &query.fetch {
        if fetch.percent || fetch.with_ties {
            return Err(Error::unsupported(fetch.span(), "FETCH with PERCENT or WITH TIES"));
        }
        slice.fetch = Some(fetch.quantity.as_ref().map_or(Ok(1), whole_number)?);
    }
    Ok(slice)
}
