//! Planned expressions, written as SQL again.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Expr;

use super::cast::fold_cast;
use crate::types::type_name;

/// `expr` as SQL, for `EXPLAIN` and for errors.
pub fn describe(expr: &Expr) -> String {
    match expr {
        Expr::Alias(alias) => describe(&alias.expr),
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => column.name.clone(),
        Expr::Literal(value, _) => literal(value),
        Expr::BinaryExpr(binary) => infix(&binary.left, &binary.op.to_string(), &binary.right),
        Expr::Not(inner) => format!("NOT {}", operand(inner)),
        Expr::IsNull(inner) => format!("{} IS NULL", operand(inner)),
        Expr::IsNotNull(inner) => format!("{} IS NOT NULL", operand(inner)),
        Expr::Cast(cast) => conversion("CAST", &cast.expr, cast.field.data_type()),
        Expr::ScalarFunction(function) => call(function.name(), &function.args),
        Expr::AggregateFunction(function) => {
            let params = &function.params;
            let distinct = if params.distinct { "DISTINCT " } else { "" };
            let filter = params.filter.as_deref().map(describe);
            let filter = filter.map(|filter| format!(" FILTER (WHERE {filter})"));
            let (name, args) = (function.func.name().to_uppercase(), list(&params.args));
            format!("{name}({distinct}{args}){}", filter.unwrap_or_default())
        }
        other => other.human_display().to_string(),
    }
}

fn call(name: &str, args: &[Expr]) -> String {
    let upper = name.trim_start_matches('$').to_uppercase();
    match (name, args) {
        (_, [left, right]) if is_operator(name) => infix(left, name, right),
        ("$negate", [value]) => format!("-{}", operand(value)),
        ("$cast" | "$try_cast", [value, Expr::Literal(target, _), ..]) => {
            conversion(&upper, value, &target.data_type())
        }
        ("$cast_like", [value, _]) => describe(value),
        ("$item", [whole, Expr::Literal(ScalarValue::Utf8(Some(field)), _)]) => {
            format!("{}.{field}", operand(whole))
        }
        ("$item", [whole, key]) => format!("{}[{}]", operand(whole), describe(key)),
        ("$in", [value, options @ ..]) => format!("{} IN ({})", operand(value), list(options)),
        ("$like" | "$ilike" | "$similar", [text, pattern, ..]) => infix(text, &upper, pattern),
        ("json_value" | "json_query" | "json_exists", [json, path, ..]) => {
            format!("{upper}({}, {})", describe(json), describe(path))
        }
        ("json_object" | "json_array", [_, _, items @ ..]) => format!("{upper}({})", list(items)),
        ("$array" | "$map", _) => format!("{upper}[{}]", list(args)),
        ("$case", _) => format!("CASE {}", branches(args)),
        ("$switch", [value, rest @ ..]) => format!("CASE {} {}", describe(value), branches(rest)),
        _ => format!("{upper}({})", list(args)),
    }
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first == '$' || first.is_ascii_lowercase())
}

fn conversion(keyword: &str, value: &Expr, target: &DataType) -> String {
    format!("{keyword}({} AS {})", describe(value), type_name(target))
}

fn branches(args: &[Expr]) -> String {
    let branch = |branch: &[Expr]| match branch {
        [when, then] => format!("WHEN {} THEN {} ", describe(when), describe(then)),
        otherwise => format!("ELSE {} END", list(otherwise)),
    };
    args.chunks(2).map(branch).collect()
}

fn infix(left: &Expr, operator: &str, right: &Expr) -> String {
    format!("{} {operator} {}", operand(left), operand(right))
}

/// `expr`, in brackets if it has an operator of its own.
fn operand(expr: &Expr) -> String {
    match expr {
        Expr::BinaryExpr(_) => format!("({})", describe(expr)),
        Expr::ScalarFunction(call) if is_operator(call.name()) => format!("({})", describe(expr)),
        _ => describe(expr),
    }
}

fn list(args: &[Expr]) -> String {
    args.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn literal(value: &ScalarValue) -> String {
    if value.is_null() {
        return "NULL".into();
    }
    let text = fold_cast(value, &DataType::Utf8).unwrap_or_else(|_| value.clone()).to_string();
    match value {
        ScalarValue::Utf8(_) => format!("'{}'", text.replace('\'', "''")),
        ScalarValue::DurationMillisecond(Some(millis)) => {
            format!("INTERVAL '{}' SECOND", *millis as f64 / 1e3)
        }
        ScalarValue::IntervalYearMonth(Some(months)) => format!("INTERVAL '{months}' MONTH"),
        _ if value.data_type().is_temporal() => {
            let name = type_name(&value.data_type());
            format!("{} '{text}'", name.split('(').next().unwrap_or_default())
        }
        _ => text,
    }
}
