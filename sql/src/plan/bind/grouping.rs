//! `GROUP BY` and aggregate calls.

use std::sync::Arc;

use datafusion_common::DFSchemaRef;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::find_aggregate_exprs;
use datafusion_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use sqlparser::ast::{self, GroupByExpr, Ident, Select, SelectItem, Spanned};

use super::expression::Context;
use super::group_window::GroupWindow;
use super::grouping_sets::{MAX_SETS, indicator_value, sets_of, too_many_sets, with_modifier};
use super::query::ordinal;
use super::scope::{Named, Scope};
use super::select::{Output, alias};
use super::{Binder, Relation, all_columns, column, written_name};
use crate::error::{Error, Result};
use crate::plan::stream::UNNAMED;
use crate::syntax::names::matching;

/// A bound `GROUP BY`.
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    /// Each grouping set, as positions in `keys`.
    pub sets: Vec<Vec<usize>>,
    pub window: Option<GroupWindow>,
}

impl Grouping {
    pub fn by(keys: Vec<Expr>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys, window: None }
    }

    /// The columns that the select list can see: those of `input`, and the window's.
    pub fn schema(&self, input: &Relation) -> Result<DFSchemaRef> {
        let schema = input.plan.schema();
        let Some(window) = &self.window else { return Ok(schema.clone()) };
        Ok(Arc::new(schema.join(&window.columns)?))
    }

    pub fn applies(&self, select: &Select, outputs: &[Output]) -> Result<bool> {
        let listed =
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let aggregates = !find_aggregate_exprs(outputs.iter().map(|it| &it.value)).is_empty();
        Ok(listed || aggregates || select.having.is_some())
    }

    fn key_index(&mut self, key: Expr) -> usize {
        self.keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Binder<'_> {
    /// Binds `GROUP BY`. A group window adds its names to `input`'s scope.
    pub(super) fn grouping(
        &mut self,
        select: &Select,
        aliases: &[(&Ident, &ast::Expr)],
        input: &mut Relation,
    ) -> Result<Grouping> {
        let GroupByExpr::Expressions(items, modifiers) = &select.group_by else {
            return Err(Error::unsupported(select.select_token.0.span, "GROUP BY ALL"));
        };
        let context = Context { aliases, ..Context::of(input) };
        let mut grouping = Grouping::by(Vec::new());
        let items = with_modifier(items, modifiers)?;
        let items = items.iter().map(|item| selected(item, select, &input.scope));
        let mut items = items.collect::<Result<Vec<_>>>()?;
        grouping.window = self.take_group_window(&mut items, select, context)?;
        for item in items {
            let mut choices = Vec::new();
            for set in sets_of(item)? {
                let mut choice = Vec::new();
                for key in set {
                    choice.push(grouping.key_index(self.row_expr("GROUP BY", key, context)?));
                }
                choices.push(choice);
            }
            if grouping.sets.len() * choices.len() > MAX_SETS {
                return Err(too_many_sets(item));
            }
            let sets = grouping.sets.iter();
            grouping.sets =
                sets.flat_map(|set| choices.iter().map(|it| [&set[..], it].concat())).collect();
        }
        for name in grouping.window.iter().flat_map(|window| &window.names) {
            input.scope.columns.retain(|column| column.name != name.name || name.table.is_some());
        }
        input.scope.columns.extend(grouping.window.iter().flat_map(|window| window.names.clone()));
        Ok(grouping)
    }

    /// Groups `input`, and rewrites `outputs` to read the result.
    pub(super) fn aggregate(
        &mut self,
        input: LogicalPlan,
        grouping: &Grouping,
        outputs: &mut [Output],
    ) -> Result<LogicalPlan> {
        let (indicators, calls): (Vec<Expr>, Vec<Expr>) =
            find_aggregate_exprs(outputs.iter().map(|output| &output.value)).into_iter().partition(
                |call| matches!(call, Expr::AggregateFunction(it) if it.func.name() == "grouping"),
            );

        // Every key and argument becomes a column first, so that grouping sets can blank a key
        // while an argument that reads the same column keeps its value.
        let mut operands: Vec<Expr> = Vec::new();
        for call in &calls {
            operands.extend(
                operands_of(call)?.into_iter().filter(|it| !matches!(it, Expr::Literal(..))),
            );
        }
        operands.extend(grouping.window.iter().map(|window| window.clock.clone()));
        let mut distinct_operands = Vec::new();
        for operand in operands {
            if !distinct_operands.contains(&operand) {
                distinct_operands.push(operand);
            }
        }
        let schema = input.schema().clone();
        let computed = grouping.keys.iter().chain(&distinct_operands);
        let mut plan = self
            .project(input, computed.map(|it| Named::shown(UNNAMED, it.clone())).collect())?
            .plan;
        let (mut set_column, mut is_input) = (None, None);
        if grouping.sets.len() > 1 {
            plan = self.expand(plan, grouping, &indicators)?;
            (plan, is_input) = self.seed_totals(plan, grouping, &indicators)?;
            set_column = Some(grouping.keys.len() + distinct_operands.len());
        }
        let mut keys = all_columns(&plan);
        keys.retain(|column| Some(column) != is_input.as_ref());
        let set_keys = set_column.map(|start| keys.split_off(start)).unwrap_or_default();
        let operands: Vec<(Expr, Expr)> =
            distinct_operands.into_iter().zip(keys.split_off(grouping.keys.len())).collect();

        let mut results: Vec<(Expr, Expr)> =
            grouping.keys.iter().cloned().zip(keys.clone()).collect();
        for (index, indicator) in indicators.iter().enumerate() {
            let constant = lit(indicator_value(indicator, grouping, &grouping.sets[0])?);
            results.push((indicator.clone(), set_keys.get(index).cloned().unwrap_or(constant)));
        }
        keys.extend(set_keys);
        if let Some(window) = &grouping.window {
            plan = window.assign(plan, replace(window.clock.clone(), &operands)?)?;
            keys.extend(window.columns.columns().into_iter().map(Expr::Column));
            results.extend(window.meanings(outputs, &schema)?);
        }
        let on_columns = calls.iter().map(|call| on_columns(call, &operands, is_input.as_ref()));
        let (plan, values) = self.group(plan, keys, on_columns.collect::<Result<_>>()?)?;
        results.extend(calls.into_iter().zip(values));
        for output in outputs {
            output.value = replace(std::mem::take(&mut output.value), &results)?;
            let mut columns = output.value.column_refs().into_iter();
            if let Some(loose) = columns.find(|column| !plan.schema().has_column(column)) {
                let name = written_name(&loose.name);
                let message =
                    format!("`{name}` must be in GROUP BY or inside an aggregate function");
                return Err(Error::at(output.span, message));
            }
        }
        Ok(plan)
    }

    /// Groups by the columns `keys`, and returns the column of each call's result.
    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        keys: Vec<Expr>,
        mut calls: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let is_global = keys.is_empty();
        if is_global && calls.is_empty() {
            calls.push(self.call("count", vec![lit(1_i64)], input.schema())?);
        }
        let names: Vec<String> = calls.iter().map(|_| self.unique_name(UNNAMED)).collect();
        let calls = calls.into_iter().zip(&names).map(|(call, name)| call.alias(name)).collect();
        let mut plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?);
        if is_global && plan.all_out_ref_exprs().is_empty() {
            // Keeps the optimiser from moving a constant filter below, which would not remove the row.
            plan = LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()?;
        }
        Ok((plan, names.iter().map(|name| column(name)).collect()))
    }
}

/// Replaces the largest parts of `expr` that are the first of one of the `pairs`.
pub(super) fn replace(expr: Expr, pairs: &[(Expr, Expr)]) -> Result<Expr> {
    let replaced = expr.transform_down(|part| {
        let pair =
            pairs.iter().find(|(from, _)| *from == part && !matches!(from, Expr::Literal(..)));
        Ok(match pair {
            Some((_, to)) => Transformed::new(to.clone(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    Ok(replaced?.data)
}

/// `call` with columns for its operands, and over only the rows that pass `filter`.
fn on_columns(call: &Expr, operands: &[(Expr, Expr)], filter: Option<&Expr>) -> Result<Expr> {
    let column_of = |operand| {
        let known = operands.iter().find(|(from, _)| *from == operand);
        Ok(Transformed::yes(known.map_or(operand, |(_, to)| to.clone())))
    };
    let mut call = call.clone().map_children(column_of)?.data;
    if let (Expr::AggregateFunction(call), Some(filter)) = (&mut call, filter) {
        let own = call.params.filter.take().map(|own| *own);
        call.params.filter = Some(Box::new(own.into_iter().fold(filter.clone(), Expr::and)));
    }
    Ok(call)
}

/// The arguments and filter of an aggregate call.
pub(super) fn operands_of(call: &Expr) -> Result<Vec<Expr>> {
    let Expr::AggregateFunction(call) = call else { return Ok(Vec::new()) };
    let name = call.func.name().to_uppercase();
    if !call.params.order_by.is_empty() {
        return Err(Error::new(format!("ORDER BY inside {name} is not supported")));
    }
    let operands: Vec<Expr> =
        call.params.args.iter().chain(call.params.filter.as_deref()).cloned().collect();
    for operand in &operands {
        if operand
            .exists(|it| Ok(matches!(it, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))?
        {
            return Err(Error::new(format!(
                "{name} cannot hold an aggregate or OVER; use a subquery"
            )));
        }
    }
    Ok(operands)
}

/// The select list's expression if `item` is its position or alias, or else `item`.
fn selected<'a>(item: &'a ast::Expr, select: &'a Select, input: &Scope) -> Result<&'a ast::Expr> {
    if let ast::Expr::Identifier(name) = item
        && input.resolve(std::slice::from_ref(name))?.is_none()
        && let [(_, aliased)] =
            matching(&name.value, select.projection.iter().filter_map(alias), |it| &it.0.value)[..]
    {
        return Ok(aliased);
    }
    let Some(index) = ordinal(item, select.projection.len())? else { return Ok(item) };
    let plain = |item: &'a SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    };
    let exprs: Option<Vec<_>> = select.projection[..=index].iter().map(plain).collect();
    exprs
        .map(|exprs| exprs[index])
        .ok_or_else(|| Error::unsupported(item.span(), "a position after *"))
}
