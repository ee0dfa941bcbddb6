//! Narrows the `ROW` columns of scans to the fields that are read, so that the others are not decoded.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;

use super::exprs::position_of;
use super::{NodeId, Op, Plan};
use crate::expr::field_access;

/// How much of a value is read.
#[derive(Clone, Default)]
struct Usage {
    whole: bool,
    /// By name in lower case, since a field may be written in any.
    fields: BTreeMap<String, Usage>,
}

impl Usage {
    const WHOLE: Self = Self { whole: true, fields: BTreeMap::new() };

    fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        for (name, usage) in &other.fields {
            self.fields.entry(name.clone()).or_default().merge(usage);
        }
    }

    fn narrow(&self, data_type: &DataType) -> DataType {
        match data_type {
            DataType::Struct(fields) if !self.whole && !self.fields.is_empty() => {
                let read = fields.iter().filter_map(|field| {
                    let narrowed =
                        self.fields.get(&field.name().to_lowercase())?.narrow(field.data_type());
                    Some(Arc::new(field.as_ref().clone().with_data_type(narrowed)))
                });
                DataType::Struct(read.collect())
            }
            other => other.clone(),
        }
    }
}

/// The part of a row that `expr` is, if it is a column or a field of one.
fn part<'a>(expr: &Expr, row: &'a mut [Usage]) -> Option<&'a mut Usage> {
    match field_access(expr) {
        Some((parent, name)) => {
            Some(part(parent, row)?.fields.entry(name.to_lowercase()).or_default())
        }
        None => row.get_mut(position_of(expr)?),
    }
}

fn note_reads(expr: &Expr, row: &mut [Usage]) {
    let _ = expr.apply(|inner| {
        let Some(usage) = part(inner, row) else { return Ok(TreeNodeRecursion::Continue) };
        usage.whole = true;
        Ok(TreeNodeRecursion::Jump)
    });
}

impl Plan {
    /// Follows rows only through filters and projections; any other node takes them whole.
    pub fn narrow_rows(&mut self, roots: &[NodeId]) {
        let order = self.reachable(roots.iter().copied());
        let start = |id: &NodeId| {
            let usage = if roots.contains(id) { Usage::WHOLE } else { Usage::default() };
            (*id, vec![usage; self[*id].width()])
        };
        let mut usages: HashMap<NodeId, Vec<Usage>> = order.iter().map(start).collect();
        for id in order.iter().rev() {
            let own = usages[id].clone();
            for input in &self[*id].inputs {
                let Some(row) = usages.get_mut(input) else { continue };
                match &self[*id].op {
                    Op::Project(exprs) => {
                        for (expr, usage) in exprs.iter().zip(&own) {
                            match position_of(expr) {
                                Some(column) => row[column].merge(usage),
                                None => note_reads(expr, row),
                            }
                        }
                    }
                    Op::Filter(expr) | Op::Watermark { watermark: expr, .. } => {
                        row.iter_mut().zip(&own).for_each(|(column, usage)| column.merge(usage));
                        note_reads(expr, row);
                    }
                    _ => row.fill(Usage::WHOLE),
                }
            }
        }
        for id in order {
            let node = &self[id];
            let passed = |column: usize| self[node.inputs[0]].columns[column].data_type.clone();
            let types = node.columns.iter().enumerate().map(|(index, column)| match &node.op {
                Op::Scan { table, .. } if table.names_fields() => {
                    usages[&id][index].narrow(&column.data_type)
                }
                Op::Project(exprs) => {
                    position_of(&exprs[index]).map_or(column.data_type.clone(), passed)
                }
                Op::Filter(_) | Op::Watermark { .. } if index < self[node.inputs[0]].width() => {
                    passed(index)
                }
                _ => column.data_type.clone(),
            });
            let types: Vec<DataType> = types.collect();
            for (column, data_type) in self.nodes[id.0].columns.iter_mut().zip(types) {
                column.data_type = data_type;
            }
        }
    }
}
