//! The hooks through which DataFusion's SQL planner builds Flink's expressions.

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{
    Column, DFSchema, DataFusionError, Diagnostic, Result, ScalarValue, TableReference,
    plan_datafusion_err, plan_err,
};
use datafusion_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr,
    RawWindowExpr,
};
use datafusion_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, lit};
use sqlparser::ast::BinaryOperator;

use super::builtin::{Builtin, literal_of, operator};
use super::cast::{cast, fold_cast};
use super::describe;
use super::functions::comparison_type;
use super::syntax::{IS_DISTINCT_FROM, literal_value};
use crate::types::{DAY_TIME, YEAR_MONTH};

const MAX_REPEATED_TERMS: usize = 2_000;

#[derive(Debug)]
pub(super) struct FlinkPlanner;

impl ExprPlanner for FlinkPlanner {
    fn plan_binary_op(
        &self,
        RawBinaryExpr { op, left, right }: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let comparison = match &op {
            BinaryOperator::And | BinaryOperator::Or => {
                let (left, right) = (condition(left, schema)?, condition(right, schema)?);
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
            BinaryOperator::Custom(name) if name == IS_DISTINCT_FROM => Operator::IsDistinctFrom,
            other => {
                let function = operator(&other.to_string())?;
                return checked(function, vec![left, right], schema).map(PlannerResult::Planned);
            }
        };
        compare(left, comparison, right, schema).map(PlannerResult::Planned)
    }

    fn plan_field_access(
        &self,
        RawFieldAccessExpr { field_access, expr }: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match field_access {
            GetFieldAccess::NamedStructField { name } => lit(name),
            GetFieldAccess::ListIndex { key } => *key,
            GetFieldAccess::ListRange { .. } => {
                return plan_err!("[from:to] is not supported; use ARRAY_SLICE");
            }
        };
        checked(operator("$item")?, vec![expr, key], schema).map(PlannerResult::Planned)
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::from((qualifier, field)));
        for name in nested_names {
            expr = operator("$item")?.call(vec![expr, lit(name)]);
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_scalar(
        &self,
        RawScalarExpr { func, mut args }: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let Some(function) = Builtin::of(&func) else {
            return Ok(PlannerResult::Original(RawScalarExpr { func, args }));
        };
        // A cast's target arrives as `CAST(NULL AS type)`.
        if let ("$cast" | "$try_cast", [_, target, ..]) = (func.name(), args.as_mut_slice()) {
            *target = lit(ScalarValue::try_new_null(&target.get_type(schema)?)?);
        }
        if matches!(func.name(), "$between" | "$overlaps") {
            check_repeatable(&args)?;
        }
        let planned = match (func.name(), args.as_slice()) {
            ("$literal", [Expr::Literal(kind, _), Expr::Literal(text, _)]) => {
                lit(literal_value(&kind.to_string(), &text.to_string())?)
            }
            ("$between", [value, low, high]) => {
                let from_low = compare(value.clone(), Operator::GtEq, low.clone(), schema)?;
                from_low.and(compare(value.clone(), Operator::LtEq, high.clone(), schema)?)
            }
            ("$overlaps", [first, first_end, second, second_end]) => {
                let (first, first_end) = period(first, first_end, schema)?;
                let (second, second_end) = period(second, second_end, schema)?;
                let starts_in_time = compare(first, Operator::LtEq, second_end, schema)?;
                starts_in_time.and(compare(second, Operator::LtEq, first_end, schema)?)
            }
            _ => checked(function.clone(), args, schema)?,
        };
        Ok(PlannerResult::Planned(planned))
    }

    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let args = count_rows(raw.func.name(), raw.args)?;
        Ok(PlannerResult::Planned(Expr::AggregateFunction(AggregateFunction::new_udf(
            raw.func,
            args,
            raw.distinct,
            raw.filter,
            raw.order_by,
            raw.null_treatment,
        ))))
    }

    fn plan_window(&self, raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let mut args = count_rows(raw.func_def.name(), raw.args)?;
        if let ("lag" | "lead", [value, _, default]) = (raw.func_def.name(), args.as_mut_slice()) {
            *default = operator("$cast_like")?.call(vec![default.clone(), value.clone()]);
        }
        let params = WindowFunctionParams {
            args,
            partition_by: raw.partition_by,
            order_by: raw.order_by,
            window_frame: raw.window_frame,
            filter: raw.filter,
            null_treatment: raw.null_treatment,
            distinct: raw.distinct,
        };
        Ok(PlannerResult::Planned(WindowFunction { fun: raw.func_def, params }.into()))
    }
}

/// Turns `COUNT(*)` into `COUNT(1)`.
#[expect(deprecated, reason = "DataFusion still plans `*` in a call as a wildcard")]
fn count_rows(name: &str, args: Vec<Expr>) -> Result<Vec<Expr>> {
    match args.as_slice() {
        [] | [Expr::Wildcard { .. }] if name == "count" => Ok(vec![lit(1)]),
        [Expr::Wildcard { .. }] => plan_err!("{} does not take *", name.to_uppercase()),
        _ => Ok(args),
    }
}

/// The types of `args`, or `None` if one names an unknown column, which DataFusion then reports
/// with its position.
fn types_of(args: &[Expr], schema: &DFSchema) -> Option<Vec<DataType>> {
    args.iter().map(|arg| arg.get_type(schema).ok()).collect()
}

/// A call of `function`, which is refused now if it does not take `args`.
fn checked(function: Builtin, args: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
    let literals = args.iter().map(literal_of).collect();
    let binding = types_of(&args, schema).map(|types| function.bind(types, literals));
    let call = function.call(args);
    match binding {
        Some(Err(failure)) => Err(refusal(&call, &failure.0)),
        _ => Ok(call),
    }
}

/// A comparison whose sides have one type, so that a join can use them as keys.
fn compare(left: Expr, op: Operator, right: Expr, schema: &DFSchema) -> Result<Expr> {
    let sides = [left, right];
    let types = types_of(&sides, schema);
    let [left, right] = sides;
    let Some([left_type, right_type]) = types.as_deref() else {
        return Ok(binary_expr(left, op, right));
    };
    let Some(common) = comparison_type(left_type, right_type) else {
        return checked(operator(&op.to_string())?, vec![left, right], schema);
    };
    let side = |expr: Expr| match expr.as_literal().map(|value| fold_cast(value, &common)) {
        Some(Err(failure)) => Err(refusal(&expr, &failure.0)),
        _ => cast(expr, &common, schema),
    };
    Ok(binary_expr(side(left)?, op, side(right)?))
}

/// Operands that are written out more than once would otherwise double with each level of nesting.
fn check_repeatable(operands: &[Expr]) -> Result<()> {
    let mut terms = 0;
    for operand in operands {
        operand.apply(|_| {
            terms += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if terms > MAX_REPEATED_TERMS {
        return plan_err!(
            "the operands of BETWEEN or OVERLAPS have more than {MAX_REPEATED_TERMS} terms; \
             compute them in a subquery"
        );
    }
    Ok(())
}

/// The earlier and the later end of `(start, end)` or `(start, interval)`.
fn period(start: &Expr, end: &Expr, schema: &DFSchema) -> Result<(Expr, Expr)> {
    let mut ends = vec![start.clone(), end.clone()];
    if [DAY_TIME, YEAR_MONTH].contains(&end.get_type(schema)?) {
        ends[1] = checked(operator("+")?, ends.clone(), schema)?;
    }
    Ok((
        checked(operator("least")?, ends.clone(), schema)?,
        checked(operator("greatest")?, ends, schema)?,
    ))
}

fn condition(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    // A long chain of conditions is not typed again at each link.
    if matches!(expr, Expr::BinaryExpr(_)) {
        return Ok(expr);
    }
    match expr.get_type(schema) {
        Ok(DataType::Null) => cast(expr, &DataType::Boolean, schema),
        Ok(DataType::Boolean) | Err(_) => Ok(expr),
        Ok(_) => Err(refusal(&expr, "AND and OR take conditions of type BOOLEAN")),
    }
}

/// An error about `expr` that points at its first column.
pub(super) fn refusal(expr: &Expr, cause: &str) -> DataFusionError {
    let mut span = None;
    let _ = expr.apply(|node| {
        span = node.spans().and_then(|spans| spans.first());
        Ok(if span.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    let message = format!("cannot compute {}: {cause}", describe(expr));
    plan_datafusion_err!("{message}").with_diagnostic(Diagnostic::new_error(message, span))
}
