//! Expressions of the streaming plan, which name columns by position.
//!
//! Two parts of a plan that compute the same thing are then equal, whatever a query called them.

use std::collections::BTreeSet;

use datafusion_common::Column;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::Expr;

use super::Call;
use crate::expr::describe;

/// The input's column at `index`.
pub(crate) fn at(index: usize) -> Expr {
    Expr::Column(Column::new_unqualified(index.to_string()))
}

/// Which column `expr` is, if it is just one.
pub(crate) fn position_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

/// The columns that `expr` reads.
pub(crate) fn columns_of(expr: &Expr) -> BTreeSet<usize> {
    expr.column_refs().into_iter().filter_map(|column| column.name.parse().ok()).collect()
}

/// `expr` with each column replaced by what `value` gives for its position.
pub(crate) fn substitute(expr: &Expr, mut value: impl FnMut(usize) -> Expr) -> Expr {
    let replaced = expr.clone().transform_up(|part| {
        Ok(position_of(&part).map_or(Transformed::no(part), |index| Transformed::yes(value(index))))
    });
    replaced.map_or_else(|_| expr.clone(), |replaced| replaced.data)
}

/// `expr` with each column moved to the position that `position` gives.
pub(crate) fn moved(expr: &Expr, mut position: impl FnMut(usize) -> usize) -> Expr {
    substitute(expr, |index| at(position(index)))
}

/// `expr` as SQL.
pub(crate) fn show(expr: &Expr, input: &[super::Column]) -> String {
    describe(&substitute(expr, |column| Expr::Column(Column::new_unqualified(&input[column].name))))
}

/// `call` as SQL.
pub(crate) fn show_call(call: &Call, input: &[super::Column]) -> String {
    let distinct = if call.distinct { "DISTINCT " } else { "" };
    let filter = call.filter.map(|column| format!(" FILTER (WHERE {})", input[column].name));
    let mut args: Vec<String> = call.args.iter().map(|arg| show(arg, input)).collect();
    if args.is_empty() && call.function == "count" {
        args.push("*".into());
    }
    format!(
        "{}({distinct}{}){}",
        call.function.to_uppercase(),
        args.join(", "),
        filter.unwrap_or_default()
    )
}
