//! Makes one operator of a projection and the filter beneath it.

use std::collections::BTreeSet;

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;
use datafusion_expr::utils::split_conjunction;
use millrace_runtime::graph::Outlet;

use super::{Emitter, compile_all, compile_one, schema};
use crate::error::Result;
use crate::ops::stateless::{Calc, Selection};
use crate::plan::stream::exprs::{at, columns_of, moved, position_of, show};
use crate::plan::stream::{Column, NodeId, Op};

impl Emitter<'_> {
    pub(super) fn calc(&mut self, id: NodeId) -> Result<Outlet> {
        let plan = self.plan;
        let node = &plan[id];
        let output = schema(&node.columns);
        let (mut projections, below) = match &node.op {
            Op::Project(exprs) => (vec![exprs.clone()], node.inputs[0]),
            Op::Expand(rows) => (rows.clone(), node.inputs[0]),
            _ => (vec![(0..node.width()).map(at).collect()], id),
        };
        let is_private = below == id || self.readers[&below] == 1;
        let picked: Option<Vec<usize>> = projections[0].iter().map(position_of).collect();
        match (&plan[below].op, picked) {
            // The join then gathers only the columns that are used.
            (Op::Join(join), Some(picked)) if is_private && projections.len() == 1 => {
                self.join(below, join, picked)
            }
            (Op::Filter(predicate), _) if is_private => {
                let input = plan[below].inputs[0];
                let (selection, kept) =
                    selection(predicate, &mut projections, &plan[input].columns)?;
                let projections = projections
                    .iter()
                    .map(|exprs| compile_all(exprs, &kept))
                    .collect::<Result<_>>()?;
                self.add_calc(id, input, Calc { selection: Some(selection), projections, output })
            }
            _ => {
                let columns = &plan[below].columns;
                let projections = projections
                    .iter()
                    .map(|exprs| compile_all(exprs, columns))
                    .collect::<Result<_>>()?;
                self.add_calc(id, below, Calc { selection: None, projections, output })
            }
        }
    }

    fn add_calc(&mut self, id: NodeId, input: NodeId, calc: Calc) -> Result<Outlet> {
        let (name, input) = (self.names[&id].clone(), self.outlet(input)?);
        Ok(self.fallible(id, &name, input, move |_| Ok(calc.clone())))
    }

    /// The first `width` of the `columns` of those `pairs` of the join `id` that meet `test`.
    pub(super) fn filter_pairs(
        &mut self,
        id: NodeId,
        pairs: Outlet,
        test: &Expr,
        columns: &[Column],
        width: usize,
    ) -> Result<Outlet> {
        let mut picks = [Vec::from_iter((0..width).map(at))];
        let (selection, kept) = selection(test, &mut picks, columns)?;
        let calc = Calc {
            selection: Some(selection),
            projections: vec![compile_all(&picks[0], &kept)?],
            output: schema(&columns[..width]),
        };
        let name = format!("{} (condition)", self.names[&id]);
        Ok(self.fallible(id, &name, pairs, move |_| Ok(calc.clone())))
    }
}

/// The selection for `predicate` and the columns that it keeps, to which `projections` are moved.
fn selection(
    predicate: &Expr,
    projections: &mut [Vec<Expr>],
    input: &[Column],
) -> Result<(Selection, Vec<Column>)> {
    // A filter that was moved below a projection computes what that projection does too.
    let is_projected = |operand: &&Expr| {
        projections
            .iter()
            .flatten()
            .any(|expr| expr.exists(|part| Ok(part == *operand)).unwrap_or_default())
    };
    let shared: Vec<Expr> =
        always_evaluated(predicate).into_iter().filter(is_projected).cloned().collect();
    let reuse = |expr: &Expr| -> Result<Expr> {
        let reused = expr.clone().transform_down(|part| {
            Ok(match shared.iter().position(|it| *it == part) {
                Some(index) => {
                    Transformed::new(at(input.len() + index), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(part),
            })
        });
        Ok(reused?.data)
    };
    let compiled = compile_all(&shared, input)?;
    let mut widened = input.to_vec();
    let names = shared.iter().map(|expr| show(expr, input));
    widened
        .extend(names.zip(&compiled).map(|(name, it)| Column::new(&name, it.data_type().clone())));

    for expr in projections.iter_mut().flatten() {
        *expr = reuse(expr)?;
    }
    let kept: BTreeSet<usize> = projections.iter().flatten().flat_map(columns_of).collect();
    let kept = Vec::from_iter(kept);
    for expr in projections.iter_mut().flatten() {
        *expr = moved(expr, |column| kept.binary_search(&column).unwrap_or(column));
    }
    let columns = kept.iter().map(|column| widened[*column].clone()).collect();
    let predicate = compile_one(&reuse(predicate)?, &widened)?;
    Ok((Selection { shared: compiled, widened: schema(&widened), predicate, kept }, columns))
}

/// The calls that `predicate` makes for every row, whatever their values.
fn always_evaluated(predicate: &Expr) -> Vec<&Expr> {
    let operands: Vec<&Expr> = match split_conjunction(predicate).first() {
        Some(Expr::BinaryExpr(test)) if !test.op.is_logic_operator() => {
            vec![&test.left, &test.right]
        }
        Some(Expr::IsNull(operand) | Expr::IsNotNull(operand)) => vec![operand],
        first => first.into_iter().copied().collect(),
    };
    operands
        .into_iter()
        .filter(|it| matches!(it, Expr::ScalarFunction(_)) && !it.is_volatile())
        .collect()
}
