//! Turns scalar syntax into calls of built-in functions.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion_common::{DataFusionError, Result, not_impl_err};
use sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, Expr,
    GroupByExpr, LimitClause, NamedWindowExpr, OrderByKind, Query, Select, TrimWhereField,
    TypedString, UnaryOperator, Value, VisitMut, VisitorMut, WindowFrameBound, WindowSpec,
    WindowType,
};

use super::literal::fraction;
use super::{IS_DISTINCT_FROM, Interval, call, interval_value, null, string};
use crate::types::{declared_length, declared_precision};

/// Prepares the expressions in `node` for DataFusion's SQL planner. Positions in `ORDER BY` and
/// `GROUP BY`, row limits and the bounds of window frames stay as they are written.
pub fn rewrite<T: VisitMut>(node: &mut T) -> Result<()> {
    node.visit(&mut Rewriter::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Rewriter {
    /// The addresses of expressions still to be visited that the planner reads by itself.
    verbatim: HashSet<*const Expr>,
}

impl Rewriter {
    fn keep<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        let is_plain =
            |expr: &&Expr| matches!(expr, Expr::Value(_) | Expr::Interval(_) | Expr::Tuple(_));
        self.verbatim.extend(exprs.into_iter().filter(is_plain).map(std::ptr::from_ref));
    }

    fn keep_frame(&mut self, window: &WindowSpec) {
        let Some(frame) = &window.window_frame else { return };
        for bound in std::iter::once(&frame.start_bound).chain(&frame.end_bound) {
            if let WindowFrameBound::Preceding(size) | WindowFrameBound::Following(size) = bound {
                self.keep(size.as_deref());
            }
        }
    }
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|by| &by.kind) {
            self.keep(keys.iter().map(|key| &key.expr));
        }
        match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                self.keep(limit.iter().chain(offset.iter().map(|offset| &offset.value)));
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => self.keep([offset, limit]),
            None => {}
        }
        self.keep(query.fetch.iter().flat_map(|fetch| &fetch.quantity));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            self.keep(keys);
        }
        for definition in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
                self.keep_frame(window);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if self.verbatim.remove(&std::ptr::from_ref(expr)) {
            return ControlFlow::Continue(());
        }
        match lower(std::mem::replace(expr, null())) {
            Ok(lowered) => *expr = lowered,
            Err(error) => return ControlFlow::Break(error),
        }
        if let Expr::Function(function) = expr
            && let Some(WindowType::WindowSpec(window)) = &function.over
        {
            self.keep_frame(window);
        }
        ControlFlow::Continue(())
    }
}

/// Rewrites the top of `expr`; the visitor then goes on to the children of the result.
fn lower(expr: Expr) -> Result<Expr> {
    Ok(match expr {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => literal("number", digits),
            Value::UnicodeStringLiteral(text) | Value::NationalStringLiteral(text) => string(text),
            _ => Expr::Value(value),
        },
        Expr::Interval(interval) => match interval_value(&interval)? {
            Interval::Millis(millis) => literal("millis", millis),
            Interval::Months(months) => literal("months", months),
        },
        Expr::TypedString(typed) => typed_literal(typed)?,
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => Expr::Nested(expr),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => negative(*expr),
        Expr::Cast { kind, expr, data_type, format: None } => cast(kind, *expr, data_type),
        Expr::Case { operand, conditions, else_result, .. } => {
            let name = if operand.is_some() { "$switch" } else { "$case" };
            let branches = conditions.into_iter().flat_map(|when| [when.condition, when.result]);
            let otherwise = else_result.map_or_else(null, |value| *value);
            call(name, unboxed([operand]).chain(branches).chain([otherwise]))
        }
        Expr::Between { expr, negated, low, high } => {
            negate_if(negated, call("$between", [*expr, *low, *high]))
        }
        Expr::InList { expr, list, negated } => {
            negate_if(negated, call("$in", [*expr].into_iter().chain(list)))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            negate_if(negated, call("$like", unboxed([Some(expr), Some(pattern), escape_char])))
        }
        Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
            negate_if(negated, call("$ilike", unboxed([Some(expr), Some(pattern), escape_char])))
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            negate_if(negated, call("$similar", unboxed([Some(expr), Some(pattern), escape_char])))
        }
        Expr::RLike { negated, expr, pattern, .. } => {
            negate_if(negated, call("regexp", [*expr, *pattern]))
        }
        Expr::IsJson { expr, kind, unique_keys: None, negated } => {
            let kind = kind.map_or("VALUE".into(), |kind| kind.to_string());
            negate_if(negated, call("$is_json", [*expr, string(kind)]))
        }
        Expr::IsDistinctFrom(left, right) => {
            Expr::BinaryOp { left, op: BinaryOperator::Custom(IS_DISTINCT_FROM.into()), right }
        }
        Expr::IsNotDistinctFrom(left, right) => {
            Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right }
        }
        Expr::Extract { field, expr, .. } => call("extract", [string(field), *expr]),
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(to) } => round("floor", *expr, to),
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(to) } => round("ceil", *expr, to),
        Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } => match (*left, *right) {
            (Expr::Tuple(left), Expr::Tuple(right)) => {
                call("$overlaps", left.into_iter().chain(right))
            }
            _ => return not_impl_err!("OVERLAPS takes two pairs, as in (start, end)"),
        },
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            call("substring", unboxed([Some(expr), substring_from, substring_for]))
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let args = [Some(expr), Some(overlay_what), Some(overlay_from), overlay_for];
            call("overlay", unboxed(args))
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "btrim",
            };
            call(name, unboxed([Some(expr), trim_what]))
        }
        Expr::Array(array) => call("$array", array.elem),
        // DataFusion knows `(a, b) IN (SELECT …)` by this name.
        Expr::Tuple(fields) => call("struct", fields),
        Expr::CompoundFieldAccess { root, mut access_chain } => {
            quote_fields(&root, &mut access_chain);
            Expr::CompoundFieldAccess { root, access_chain }
        }
        other => other,
    })
}

fn literal(kind: &str, text: impl ToString) -> Expr {
    call("$literal", [string(kind), string(text)])
}

fn typed_literal(TypedString { data_type, value, .. }: TypedString) -> Result<Expr> {
    let kind = match data_type {
        DataType::Date => "DATE",
        DataType::Time(..) => "TIME",
        DataType::Timestamp(_, sqlparser::ast::TimezoneInfo::None) => "TIMESTAMP",
        other => return not_impl_err!("{other} {value} is not supported; use CAST"),
    };
    Ok(literal(kind, value.into_string().unwrap_or_default()))
}

fn negative(expr: Expr) -> Expr {
    match &expr {
        Expr::Value(value) if matches!(value.value, Value::Number(..)) => {
            literal("number", format!("-{value}"))
        }
        _ => call("$negate", [expr]),
    }
}

/// `$cast(value, CAST(NULL AS type)[, size])`. The size is what the Arrow type cannot hold:
/// `CHAR(n)`, `VARCHAR(n)`, or the digits of a time's fraction to keep or to show.
fn cast(kind: CastKind, value: Expr, data_type: DataType) -> Expr {
    let padded =
        matches!(data_type, DataType::Char(_) | DataType::Character(_) | DataType::Binary(_));
    let size = match (declared_length(&data_type), declared_precision(&data_type)) {
        (Some(length), _) if padded => Some(format!("CHAR {length}")),
        (Some(length), _) => Some(format!("VARCHAR {length}")),
        (_, Some(digits)) => Some(format!("FRACTION {digits}")),
        _ if data_type == DataType::String(None) => {
            written_precision(&value).map(|digits| format!("SHOWN {digits}"))
        }
        _ => None,
    };
    let name = match kind {
        CastKind::Cast | CastKind::DoubleColon => "$cast",
        CastKind::TryCast | CastKind::SafeCast => "$try_cast",
    };
    let is_null = matches!(&value, Expr::Value(value) if value.value == Value::Null);
    let target =
        Expr::Cast { kind: CastKind::Cast, expr: Box::new(null()), data_type, format: None };
    if is_null { target } else { call(name, [value, target].into_iter().chain(size.map(string))) }
}

/// The precision of a timestamp that is a literal or a cast.
fn written_precision(value: &Expr) -> Option<u64> {
    match value {
        Expr::Nested(inner) => written_precision(inner),
        Expr::Cast { data_type: DataType::Time(..), .. } => None,
        Expr::Cast { data_type, .. } => declared_precision(data_type),
        Expr::TypedString(TypedString { data_type: DataType::Timestamp(..), value, .. }) => {
            Some(fraction(&value.clone().into_string()?).len() as u64)
        }
        _ => None,
    }
}

fn round(name: &str, value: Expr, to: DateTimeField) -> Expr {
    let unit = (to != DateTimeField::NoDateTime).then(|| string(to));
    call(name, [value].into_iter().chain(unit))
}

/// DataFusion reads a field that follows a subscript or a call only if it is a string.
fn quote_fields(root: &Expr, chain: &mut [AccessExpr]) {
    let mut in_column_name = matches!(root, Expr::Identifier(_));
    for access in chain {
        match access {
            AccessExpr::Dot(Expr::Identifier(_)) if in_column_name => {}
            AccessExpr::Dot(Expr::Identifier(name)) => {
                *access = AccessExpr::Dot(string(&name.value));
            }
            _ => in_column_name = false,
        }
    }
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

fn unboxed<const N: usize>(args: [Option<Box<Expr>>; N]) -> impl Iterator<Item = Expr> {
    args.into_iter().flatten().map(|arg| *arg)
}
