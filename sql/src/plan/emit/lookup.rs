//! Adds a join that looks its right rows up in a database.

use datafusion_expr::utils::conjunction;
use datafusion_expr::{Operator, binary_expr, lit};
use millrace_runtime::graph::Outlet;
use millrace_runtime::time::millis;

use super::{Emitter, compile_all, compile_one, schema};
use crate::error::{Error, Result};
use crate::ops::lookup::{LookupSpec, add_lookup};
use crate::plan::stream::exprs::at;
use crate::plan::stream::{Join, JoinKind, NodeId};

impl Emitter<'_> {
    /// The `output` columns of the join `id`. Its right input is never added to the graph.
    pub(super) fn lookup(&mut self, id: NodeId, join: &Join, output: Vec<usize>) -> Result<Outlet> {
        let (inputs, lost) = (&self.plan[id].inputs, || Error::bug("a lookup has lost its table"));
        let (left, right) =
            (&self.plan[inputs[0]], self.plan.looked_up(inputs[1]).ok_or_else(lost)?);
        let (key, table_key): (Vec<_>, Vec<_>) =
            right.key(self.plan, &join.keys, left.width())?.into_iter().unzip();
        // The database's idea of equality may be wider, so the keys are compared again.
        let equalities = join.keys.iter().map(|key| {
            let equals = if key.null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq };
            binary_expr(at(key.left), equals, at(key.right))
        });
        let condition = conjunction(equalities.chain(join.residual.clone())).unwrap_or(lit(true));
        let (pairs, scanned) = (self.plan.input_columns(inputs), &self.plan[right.scan].columns);
        let spec = LookupSpec {
            name: self.names[&id].clone(),
            finders: right.table.connector.finders(&table_key, &right.columns).ok_or_else(lost)?,
            key,
            filter: conjunction(right.filters).map(|it| compile_one(&it, scanned)).transpose()?,
            values: compile_all(&right.values, scanned)?,
            condition: compile_one(&condition, &pairs)?,
            pairs: schema(&pairs),
            output,
            keeps_unmatched: join.kind == JoinKind::Left,
            retracts: left.retracts,
            ttl: self.ttl(inputs[0]).map(millis),
        };
        let input = self.outlet(inputs[0])?;
        Ok(add_lookup(&mut self.graph, input, spec))
    }
}
