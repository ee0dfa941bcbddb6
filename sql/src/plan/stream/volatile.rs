//! Makes `NOW()`, `RAND()` and their kin safe on rows that can be retracted.

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, ExprSchemable};

use super::exprs::at;
use super::{Column, NodeId, Op, Plan, UNNAMED};
use crate::error::Result;

impl Plan {
    /// If `op` makes volatile calls on updating rows, moves them to a node in between that
    /// remembers their values.
    pub(super) fn steady(&mut self, op: &mut Op, inputs: &mut [NodeId]) -> Result<()> {
        let (exprs, input): (Vec<&mut Expr>, _) = match (op, inputs) {
            (Op::Project(exprs), [input]) => (exprs.iter_mut().collect(), input),
            (Op::Filter(predicate), [input]) => (vec![predicate], input),
            _ => return Ok(()),
        };
        let node = &self[*input];
        if !node.retracts {
            return Ok(());
        }
        let mut calls = Vec::new();
        for expr in exprs {
            let replaced = std::mem::take(expr).transform_down(|part| {
                if !part.is_volatile_node() {
                    return Ok(Transformed::no(part));
                }
                calls.push(part);
                Ok(Transformed::new(
                    at(node.width() + calls.len() - 1),
                    true,
                    TreeNodeRecursion::Jump,
                ))
            });
            *expr = replaced?.data;
        }
        if !calls.is_empty() {
            let schema = self.positional_schema(*input)?;
            let columns =
                calls.iter().map(|call| Ok(Column::new(UNNAMED, call.get_type(&schema)?)));
            let columns = columns.collect::<Result<_>>()?;
            let key = node.keys.first().cloned().unwrap_or_else(|| (0..node.width()).collect());
            *input = self.add(Op::Remember { key, calls }, vec![*input], columns);
        }
        Ok(())
    }
}
