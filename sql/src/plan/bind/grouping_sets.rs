//! `GROUPING SETS`, `ROLLUP` and `CUBE`.

use std::sync::Arc;

use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use sqlparser::ast::{self, GroupByWithModifier, Spanned};

use super::grouping::{Grouping, operands_of};
use super::query::one_empty_row;
use super::scope::Named;
use super::{Binder, all_columns, written_name};
use crate::error::{Error, Result};
use crate::expr::cast;
use crate::plan::extension::{Step, Streaming};
use crate::plan::stream::UNNAMED;

/// As many as a `CUBE` of twelve keys has.
pub(super) const MAX_SETS: usize = 4096;

impl Binder<'_> {
    /// A copy of each row for every grouping set, followed by the `indicators` and the set's number.
    pub(super) fn expand(
        &mut self,
        input: LogicalPlan,
        grouping: &Grouping,
        indicators: &[Expr],
    ) -> Result<LogicalPlan> {
        let columns = all_columns(&input);
        let mut exprs = Vec::new();
        for (number, set) in grouping.sets.iter().enumerate() {
            for (index, column) in columns.iter().enumerate() {
                let blank = index < grouping.keys.len() && !set.contains(&index);
                let null = cast(
                    lit(ScalarValue::Null),
                    &column.get_type(input.schema())?,
                    input.schema(),
                )?;
                exprs.push(if blank { null } else { column.clone() });
            }
            exprs.extend(labels(indicators, grouping, number, set)?);
        }
        let fields = input.schema().fields().iter();
        let copied = fields.map(|field| (written_name(field.name()), field.data_type().clone()));
        let numbers = std::iter::repeat_n(
            ("grouping", arrow::datatypes::DataType::Int64),
            indicators.len() + 1,
        );
        let schema = Arc::new(self.new_columns(copied.chain(numbers))?.0);
        Ok(Streaming { step: Step::Expand, inputs: vec![input], exprs, schema, position: None }
            .into_plan())
    }

    /// Adds a row for each set without keys, since a total exists even if there is no input.
    /// Returns the column that is false in those rows, if there are any.
    pub(super) fn seed_totals(
        &mut self,
        expanded: LogicalPlan,
        grouping: &Grouping,
        indicators: &[Expr],
    ) -> Result<(LogicalPlan, Option<Expr>)> {
        if grouping.window.is_some() || !grouping.sets.iter().any(Vec::is_empty) {
            return Ok((expanded, None));
        }
        let row = |mut values: Vec<Expr>, is_input: bool| {
            values.push(lit(is_input));
            values.into_iter().map(|value| Named::shown(UNNAMED, value)).collect()
        };
        let (columns, schema) = (all_columns(&expanded), expanded.schema().clone());
        let copied = &schema.fields()[..columns.len() - indicators.len() - 1];
        let mut operands = vec![self.project(expanded, row(columns, true))?];
        for (number, set) in grouping.sets.iter().enumerate().filter(|(_, set)| set.is_empty()) {
            let nulls = copied.iter().map(|it| Ok(lit(ScalarValue::try_new_null(it.data_type())?)));
            let mut values = nulls.collect::<Result<Vec<_>>>()?;
            values.extend(labels(indicators, grouping, number, set)?);
            operands.push(self.project(one_empty_row().plan, row(values, false))?);
        }
        let plan = self.union_all(operands)?.plan;
        let is_input = all_columns(&plan).pop();
        Ok((plan, is_input))
    }
}

/// The `indicators` of a set, and then its number.
fn labels(
    indicators: &[Expr],
    grouping: &Grouping,
    number: usize,
    set: &[usize],
) -> Result<Vec<Expr>> {
    let values = indicators.iter().map(|indicator| indicator_value(indicator, grouping, set));
    values.chain([Ok(number as i64)]).map(|value| value.map(lit)).collect()
}

/// `GROUPING(a, b)` in `set`: a bit for each argument, set if that key is blank.
pub(super) fn indicator_value(indicator: &Expr, grouping: &Grouping, set: &[usize]) -> Result<i64> {
    operands_of(indicator)?.iter().try_fold(0_i64, |bits, argument| {
        let key = grouping.keys.iter().position(|key| key == argument);
        let key = key.ok_or_else(|| Error::new("GROUPING takes only keys of the GROUP BY"))?;
        Ok(bits << 1 | i64::from(!set.contains(&key)))
    })
}

/// Spark's `a, b WITH ROLLUP` as `ROLLUP (a, b)`.
pub(super) fn with_modifier(
    items: &[ast::Expr],
    modifiers: &[GroupByWithModifier],
) -> Result<Vec<ast::Expr>> {
    let each_alone = || items.iter().map(|item| vec![item.clone()]).collect();
    Ok(match modifiers {
        [] => items.to_vec(),
        [GroupByWithModifier::Rollup] => vec![ast::Expr::Rollup(each_alone())],
        [GroupByWithModifier::Cube] => vec![ast::Expr::Cube(each_alone())],
        [GroupByWithModifier::GroupingSets(sets)] => vec![sets.clone()],
        [other, ..] => return Err(Error::new(format!("GROUP BY … {other} is not supported"))),
    })
}

/// The grouping sets that one item of `GROUP BY` stands for.
pub(super) fn sets_of(item: &ast::Expr) -> Result<Vec<Vec<&ast::Expr>>> {
    Ok(match item {
        ast::Expr::GroupingSets(sets) => {
            let mut all = Vec::new();
            for set in sets {
                match &set[..] {
                    [nested @ (ast::Expr::Rollup(_) | ast::Expr::Cube(_))] => {
                        all.extend(sets_of(nested)?)
                    }
                    keys => all.push(keys.iter().collect()),
                }
            }
            all
        }
        ast::Expr::Rollup(parts) => (0..=parts.len())
            .rev()
            .map(|length| parts[..length].iter().flatten().collect())
            .collect(),
        ast::Expr::Cube(parts) if parts.len() > MAX_SETS.ilog2() as usize => {
            return Err(too_many_sets(item));
        }
        ast::Expr::Cube(parts) => {
            let subset = |omitted: usize| {
                let kept = parts.iter().enumerate().filter(|(index, _)| omitted >> index & 1 == 0);
                kept.flat_map(|(_, part)| part).collect()
            };
            (0..1 << parts.len()).map(subset).collect()
        }
        ast::Expr::Tuple(keys) => vec![keys.iter().collect()],
        key => vec![vec![key]],
    })
}

pub(super) fn too_many_sets(item: &ast::Expr) -> Error {
    Error::at(item.span(), format!("more than {MAX_SETS} grouping sets"))
}
