//! `OVER`: values for each row, from the rows around it in its partition.
//!
//! One [`walk`] slides the frames along a partition. Ordered by time it goes on where it left off,
//! and only appends ([`timed`]). In any other order it starts over when a partition changes, and
//! updates what it had emitted ([`updating`]).

mod partitions;
mod pending;
mod positions;
mod reach;
#[cfg(test)]
mod tests;
mod timed;
mod updating;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::{Error, Result};

use self::walk::Functions;
use super::common::type_list;
use super::window::Clock;
use crate::aggregate::Call;
use crate::batch::{SortKey, shuffle_by, types_of};

/// What a frame's bounds count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Units {
    /// Rows.
    Rows,
    /// The ordering column's values, or milliseconds for times and dates. Ties are in or out alike.
    Range,
}

/// The rows that an aggregate sees. Both bounds are included, and are relative to the current row:
/// negative for `PRECEDING`, and `None` for `UNBOUNDED`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// What the bounds count.
    pub units: Units,
    /// The first.
    pub start: Option<i64>,
    /// The last.
    pub end: Option<i64>,
}

/// A value to add to each row.
#[derive(Debug, Clone)]
pub enum OverCall {
    /// An aggregate of the row's frame.
    Aggregate(Call, Frame),
    /// `LAG` or `LEAD`.
    Shift {
        /// The column to read in the other row.
        value: usize,
        /// How many rows later that is; negative for `LAG`.
        offset: i64,
        /// The column to read in this row if there is no other.
        default: Option<usize>,
    },
    /// The row's place, from 1.
    RowNumber,
    /// The place of the first row that ties with it.
    Rank,
    /// Its place if ties count as one.
    DenseRank,
}

/// The order of a partition's rows. Ties keep the order of arrival.
#[derive(Debug, Clone)]
pub enum Order {
    /// Rows only arrive, and each leaves once, when all that it looks at is there. Processing time
    /// has no ties.
    Time(Clock),
    /// Any rows in any order, or with no columns all tied. Results are updated.
    Columns(Vec<SortKey>),
}

/// Calls with `OVER` that share their partition and order.
#[derive(Debug, Clone)]
pub struct OverSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The input's columns.
    pub input: SchemaRef,
    /// Whether input rows can be retracted.
    pub retracts: bool,
    /// The columns to partition by.
    pub partition: Vec<usize>,
    /// The order.
    pub order: Order,
    /// What is computed.
    pub calls: Vec<OverCall>,
    /// How long a partition's state outlives its last row, unless its frames free it themselves.
    pub ttl: Option<Duration>,
    /// The input's columns, and then the calls' results.
    pub output: SchemaRef,
}

/// Adds the operator for `spec`, which reads `input`.
pub fn add_over(graph: &mut Graph, input: Outlet, spec: OverSpec) -> Result<Outlet> {
    let functions = Arc::new(Functions::new(&spec.input, &spec.calls)?);
    let (columns, OverSpec { partition, order, .. }) = (type_list(&types_of(&spec.input)), &spec);
    let layout = format!("({columns}) by {partition:?} in {order:?} with {}", functions.layout());
    let input = [shuffle_by(graph, &spec.name, input, partition)];
    let name = spec.name.clone();
    match spec.order.clone() {
        Order::Time(_) if spec.retracts => {
            Err(Error::Internal("OVER in time order got rows that can be retracted".into()))
        }
        Order::Time(clock) => Ok(graph.stateful(&name, &layout, input, move |context| {
            timed::TimedOver::open(&spec, clock, functions.clone(), context)
        })),
        Order::Columns(order) => {
            positions::check(&spec.input, &order, &functions)?;
            Ok(graph.stateful(&name, &layout, input, move |context| {
                updating::UpdatingOver::open(&spec, &order, functions.clone(), context)
            }))
        }
    }
}
