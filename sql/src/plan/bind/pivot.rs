//! `PIVOT` and `UNPIVOT`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::utils::{conjunction, find_aggregate_exprs};
use datafusion_expr::{Expr, Operator, binary_expr, lit};
use sqlparser::ast::{self, ExprWithAlias, NullInclusion, PivotValueSource, Spanned, TableFactor};

use super::expression::{Context, comparable, path_of, unify};
use super::grouping::{Grouping, replace};
use super::scope::{Named, Scope};
use super::select::Output;
use super::{Binder, Relation};
use crate::error::{Error, Result};
use crate::expr::cast;
use crate::plan::extension::{Step, Streaming};

impl Binder<'_> {
    /// Groups by every column that the pivot does not mention, with a filtered aggregate per value.
    pub(super) fn pivot(&mut self, factor: &TableFactor) -> Result<Relation> {
        let TableFactor::Pivot {
            table,
            aggregate_functions: measures,
            value_column: axes,
            value_source: PivotValueSource::List(values),
            default_on_null: None,
            ..
        } = factor
        else {
            return Err(Error::new("PIVOT takes a list of constant values, and no default"));
        };
        let input = self.table_factor(table)?;
        let context = Context::of(&input);
        let axes = axes
            .iter()
            .map(|axis| self.row_expr("FOR", axis, context))
            .collect::<Result<Vec<_>>>()?;
        let bound =
            measures.iter().map(|it| self.expr(&it.expr, context)).collect::<Result<Vec<_>>>()?;
        let is_mentioned = |column: &Named| {
            let mut mentioned = axes.iter().chain(&bound).flat_map(Expr::column_refs);
            mentioned.any(|it| column.value.try_as_col() == Some(it))
        };
        let mut columns: Vec<Named> =
            input.scope.shown().filter(|it| !is_mentioned(it)).cloned().collect();
        let grouping = Grouping::by(columns.iter().map(|column| column.value.clone()).collect());
        for value in values {
            let test = self.is_value(&axes, &value.expr, context)?;
            for (measure, bound) in measures.iter().zip(&bound) {
                let name = match measures.len() {
                    1 => label(value),
                    _ => format!("{}_{}", label(value), label(measure)),
                };
                columns.push(Named::shown(name, filtered(bound, &test)?));
            }
        }
        let span = factor.span();
        let mut outputs: Vec<Output> =
            columns.iter().map(|it| Output { value: it.value.clone(), span }).collect();
        let plan = self.aggregate(input.plan, &grouping, &mut outputs)?;
        let columns = columns
            .into_iter()
            .zip(outputs)
            .map(|(it, output)| Named::shown(it.name, output.value));
        self.project(plan, columns.collect())
    }

    fn is_value(&mut self, axes: &[Expr], value: &ast::Expr, context: Context) -> Result<Expr> {
        let parts = match value {
            ast::Expr::Tuple(parts) => parts,
            single => std::slice::from_ref(single),
        };
        if parts.len() != axes.len() {
            return Err(Error::at(value.span(), format!("expected {} values", axes.len())));
        }
        let mut tests = Vec::new();
        for (axis, part) in axes.iter().zip(parts) {
            let (axis, part) =
                comparable(axis.clone(), self.row_expr("IN", part, context)?, context.schema)?;
            tests.push(binary_expr(axis, Operator::IsNotDistinctFrom, part));
        }
        Ok(conjunction(tests).unwrap_or(lit(true)))
    }

    /// Turns each of the listed columns into a row with its name and value.
    pub(super) fn unpivot(&mut self, factor: &TableFactor) -> Result<Relation> {
        let TableFactor::Unpivot {
            table,
            value: ast::Expr::Identifier(value),
            name,
            columns,
            null_inclusion,
            ..
        } = factor
        else {
            return Err(Error::new("UNPIVOT of several values at once is not supported"));
        };
        let input = self.table_factor(table)?;
        let turned = columns.iter().map(|it| self.row_expr("IN", &it.expr, Context::of(&input)));
        let turned = turned.collect::<Result<Vec<_>>>()?;
        let value_type =
            unify(turned.iter().map(|it| input.type_of(it)).collect::<Result<Vec<_>>>()?)?;
        let kept: Vec<&Named> =
            input.scope.shown().filter(|it| !turned.contains(&it.value)).collect();
        let mut exprs = Vec::new();
        for (column, turned) in columns.iter().zip(turned) {
            exprs.extend(kept.iter().map(|kept| kept.value.clone()));
            exprs.extend([lit(label(column)), cast(turned, &value_type, input.plan.schema())?]);
        }
        let kept = kept.iter().map(|kept| Ok((kept.name.as_str(), input.type_of(&kept.value)?)));
        let mut fields = kept.collect::<Result<Vec<_>>>()?;
        fields.extend([(name.value.as_str(), DataType::Utf8), (value.value.as_str(), value_type)]);
        let (schema, references) = self.new_columns(fields.clone())?;
        let present = references.last().cloned().map(Expr::is_not_null);
        let columns = fields.iter().zip(references).map(|((name, _), it)| Named::shown(*name, it));
        let scope = Scope { columns: columns.collect() };
        let (inputs, schema) = (vec![input.plan], Arc::new(schema));
        let plan =
            Streaming { step: Step::Expand, inputs, exprs, schema, position: None }.into_plan();
        match present.filter(|_| *null_inclusion != Some(NullInclusion::IncludeNulls)) {
            Some(present) => Relation { plan, scope }.filter(present),
            None => Ok(Relation { plan, scope }),
        }
    }
}

/// `measure` with each of its aggregates limited to the rows that pass `test`.
fn filtered(measure: &Expr, test: &Expr) -> Result<Expr> {
    let mut pairs = Vec::new();
    for call in find_aggregate_exprs([measure]) {
        let Expr::AggregateFunction(mut limited) = call.clone() else { continue };
        let own = limited.params.filter.take().map(|own| *own);
        limited.params.filter = conjunction(own.into_iter().chain([test.clone()])).map(Box::new);
        pairs.push((call, Expr::AggregateFunction(limited)));
    }
    if pairs.is_empty() {
        return Err(Error::new("PIVOT needs an aggregate function before FOR"));
    }
    replace(measure.clone(), &pairs)
}

/// The alias, or else the bare text, as Spark names the columns.
fn label(item: &ExprWithAlias) -> String {
    let name = item.alias.as_ref().or_else(|| path_of(&item.expr)?.last());
    let text = match &item.expr {
        ast::Expr::Value(literal) => literal.value.clone().into_string(),
        _ => None,
    };
    name.map(|name| name.value.clone()).or(text).unwrap_or_else(|| item.expr.to_string())
}
