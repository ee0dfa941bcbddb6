//! The right side of a lookup join, which is not run but asked.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::Expr;

use super::exprs::{at, position_of, substitute};
use super::{JoinKey, NodeId, Op, Plan};
use crate::catalog::Table;
use crate::error::{Error, Result};

/// A table that answers lookups, under projections and filters.
pub(crate) struct LookedUp {
    pub table: Arc<Table>,
    /// The node that scans it, to whose columns the expressions refer.
    pub scan: NodeId,
    /// Which of the table's columns those are.
    pub columns: Vec<usize>,
    pub filters: Vec<Expr>,
    pub values: Vec<Expr>,
}

impl Plan {
    /// `id` as such a table, if it is one.
    pub fn looked_up(&self, id: NodeId) -> Option<LookedUp> {
        let node = &self[id];
        if let Op::Scan { table, columns, limit: None } = &node.op {
            return table.connector.answers_lookups().then(|| LookedUp {
                table: table.clone(),
                scan: id,
                columns: columns.clone(),
                filters: Vec::new(),
                values: (0..columns.len()).map(at).collect(),
            });
        }
        let mut below = self.looked_up(*node.inputs.first()?)?;
        let on_scan = |expr| substitute(expr, |column| below.values[column].clone());
        match &node.op {
            Op::Project(exprs) => below.values = exprs.iter().map(on_scan).collect(),
            Op::Filter(predicate) => below.filters.push(on_scan(predicate)),
            Op::Watermark { shown: false, .. } | Op::Lifetime(_) => {}
            _ => return None,
        }
        Some(below)
    }
}

impl LookedUp {
    /// Those of a join's `keys` that the database can answer: each one's left column, and its
    /// column of the table.
    pub fn key(
        &self,
        plan: &Plan,
        keys: &[JoinKey],
        left_width: usize,
    ) -> Result<Vec<(usize, usize)>> {
        let mut key: Vec<(usize, usize)> = Vec::new();
        for part in keys.iter().filter(|part| !part.null_safe) {
            let column = match &self.values[part.right - left_width] {
                Expr::ScalarFunction(call) if call.name() == "$cast" => {
                    let column = call.args.first().and_then(position_of);
                    let to = call.args.get(1).and_then(Expr::as_literal).map(|it| it.data_type());
                    let from = |column: usize| &plan[self.scan].columns[column].data_type;
                    // A database compares these as they are, with the same outcome.
                    column.filter(|&column| to.is_some_and(|to| widens(from(column), &to)))
                }
                value => position_of(value),
            };
            if let Some(column) = column.map(|column| self.columns[column])
                && key.iter().all(|(_, known)| *known != column)
            {
                key.push((part.left, column));
            }
        }
        if key.is_empty() {
            return Err(Error::new(format!(
                "rows of `{}` are looked up, so ON must have `=` between one of its columns and a \
                 value from the left. Without FOR SYSTEM_TIME AS OF, the table is read once instead",
                self.table.name
            )));
        }
        Ok(key)
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) => from <= to,
        (DataType::Timestamp(from, a), DataType::Timestamp(to, b)) => from <= to && a == b,
        _ => from.is_integer() && to.is_numeric(),
    }
}
