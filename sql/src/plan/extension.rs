//! The steps of a streaming query that DataFusion's logical plan has no node for.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion_common::{DFSchema, DFSchemaRef, FunctionalDependencies};
use datafusion_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::windows::WindowShape;
use crate::catalog::Table;
use crate::error::{Position, Result};

/// What a [`Streaming`] node does. Each variant says what the node's `exprs` are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// Reads a table. No expressions.
    Scan(Arc<Table>),
    /// Makes a column the event time, and adds the watermark that each row met: the column, then
    /// the watermark. The table is no input that the optimiser can see, because rows that a filter
    /// removes must still move the watermark.
    Watermark { table: Arc<LogicalPlan> },
    /// Makes a changelog of a source's upserts and tombstones: the primary key's columns.
    Normalize,
    /// Adds each window's start, end and time: the time column, then a session's partition.
    Windows {
        shape: WindowShape,
        /// A group window's sessions are those of the `GROUP BY` keys.
        per_group: bool,
    },
    /// Adds each element and its position from 1: the collection.
    Unnest { keep_empty: bool },
    /// Marks the rows of a `STATE_TTL` hint. No expressions.
    Lifetime(Duration),
    /// Repeats each row: how often.
    Repeat,
    /// Replaces each row by several: those rows' values, one row after the other.
    Expand,
    /// `FOR SYSTEM_TIME AS OF`: the time, then the condition.
    TemporalJoin { keep_unmatched: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Streaming {
    pub step: Step,
    pub inputs: Vec<LogicalPlan>,
    pub exprs: Vec<Expr>,
    pub schema: DFSchemaRef,
    /// For faults that show only once time attributes are known.
    pub position: Option<Position>,
}

impl Streaming {
    /// A node whose rows are its inputs' columns followed by the `added` ones.
    pub fn extending(
        step: Step,
        inputs: Vec<LogicalPlan>,
        exprs: Vec<Expr>,
        added: &DFSchema,
    ) -> Result<Self> {
        let mut schema = DFSchema::empty();
        for part in inputs.iter().map(|input| input.schema().as_ref()).chain([added]) {
            schema = schema.join(part)?;
        }
        let schema = schema.with_functional_dependencies(FunctionalDependencies::empty())?;
        Ok(Self { step, inputs, exprs, schema: Arc::new(schema), position: None })
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }
}

/// DataFusion asks for an order, and accepts a partial one.
impl PartialOrd for Streaming {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Streaming {
    fn name(&self) -> &str {
        "Streaming"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let passable = match (&self.step, &self.inputs[..]) {
            (
                Step::Windows { .. } | Step::Unnest { .. } | Step::Repeat | Step::Lifetime(_),
                [input],
            ) => input.schema().fields().len(),
            _ => 0,
        };
        self.schema.fields().iter().skip(passable).map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Streaming")
    }

    fn with_exprs_and_inputs(
        &self,
        exprs: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> datafusion_common::Result<Self> {
        let Self { step, schema, position, .. } = self;
        Ok(Self { step: step.clone(), inputs, exprs, schema: schema.clone(), position: *position })
    }
}
