//! Flink's scalar syntax, brought into a form that DataFusion's SQL planner takes.

mod interval;
mod json;
mod literal;
mod prefix;
mod rewrite;

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value,
};

pub use interval::{Interval, interval_value};
pub(super) use literal::literal_value;
pub use prefix::parse_prefix;
pub use rewrite::rewrite;

/// The name of the custom operator that stands for `IS DISTINCT FROM`.
pub(super) const IS_DISTINCT_FROM: &str = "IS DISTINCT FROM";

fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    let args =
        FunctionArgumentList { duplicate_treatment: None, args: args.collect(), clauses: vec![] };
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

fn string(text: impl ToString) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_string()))
}

fn null() -> Expr {
    Expr::value(Value::Null)
}
