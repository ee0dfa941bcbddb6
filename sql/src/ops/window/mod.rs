//! Aggregation by window, on the runtime's window operators.

mod function;
mod net;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::TimestampMillisecondArray;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::time::{Calendar, ClockStamper};
use millrace_runtime::window::{Aligned, WindowSpec, Windows, add_windows};

use self::function::{Aggregation, Times};
pub use self::rows::{SessionRowsSpec, add_session_rows};
use super::common::{type_list, types_at};
use crate::aggregate::{Call, Program, Removal};
use crate::batch::Changes;

/// Where a row's time comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// This column, which the watermark is about.
    Event(usize),
    /// The wall clock.
    Processing,
}

/// How a row's windows are found.
#[derive(Debug, Clone, Copy)]
pub enum Windowing {
    /// From its time.
    Assigned {
        /// Their shape.
        windows: Windows,
        /// The time.
        clock: Clock,
    },
    /// The row brings its window, in local time.
    Attached {
        /// The column with the start.
        start: usize,
        /// The column with the end.
        end: usize,
    },
}

/// An aggregation by key and window, of rows that are never retracted.
#[derive(Debug, Clone)]
pub struct WindowGroupSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The input's columns.
    pub input: SchemaRef,
    /// The columns to group by, besides the window.
    pub keys: Vec<usize>,
    /// What is computed for each group.
    pub calls: Vec<Call>,
    /// The windows.
    pub windowing: Windowing,
    /// The zone that they are cut in: UTC unless the time is an instant.
    pub calendar: Calendar,
    /// Whether results are emitted and updated while their window is open, not once at its close.
    pub early: bool,
    /// Whether late rows are read from the side output, so that none may be combined.
    pub keeps_late_rows: bool,
    /// The keys, the calls' results, and the window's start, end and time.
    pub output: SchemaRef,
}

/// Adds a window aggregation that reads `input`.
pub fn add_window_group(graph: &mut Graph, input: Outlet, spec: WindowGroupSpec) -> Result<Outlet> {
    let WindowGroupSpec { name, input: schema, mut keys, calls, early, output, .. } = spec;
    let program = Program::new(&schema, &calls, Removal::Never)?;
    let (key_count, width) = (keys.len(), output.fields().len());
    let (input, windows, times, calendar) = match spec.windowing {
        Windowing::Assigned { windows, clock: Clock::Event(time) } => {
            (input, windows, Times::Column(time), spec.calendar)
        }
        Windowing::Assigned { windows, clock: Clock::Processing } => {
            let stamped = add_clock(graph, &name, input, &schema);
            (stamped, windows, Times::Column(schema.fields().len()), spec.calendar)
        }
        // The bounds are keys like any other, in a window of the one instant that closes them.
        Windowing::Attached { start, end } => {
            keys.extend([start, end]);
            let times = Times::Closing { end, calendar: spec.calendar };
            (input, Windows::Aligned(Aligned::tumbling(1, 0)?), times, Calendar::UTC)
        }
    };
    let key_types = types_at(&schema, &keys);
    let when = if early { "early" } else { "final" };
    let layout = format!("({}) with {when} {}", type_list(&key_types), program.layout());
    let function = Aggregation { program, keys, key_types, times, early, output };
    let spec = WindowSpec {
        name: name.clone(),
        layout,
        windows,
        calendar,
        keeps_late_rows: spec.keeps_late_rows,
        function,
    };
    let results = add_windows(graph, input, spec)?;
    let identity = (0..key_count).chain([width - 3, width - 2]).collect();
    Ok(if early { net::add_net(graph, &name, results, identity) } else { results })
}

/// Appends the wall clock to each row, and makes it the event time.
fn add_clock(graph: &mut Graph, name: &str, input: Outlet, schema: &Schema) -> Outlet {
    let time = Field::new("", DataType::Timestamp(TimeUnit::Millisecond, None), false);
    let stamped = Arc::new(Schema::new([&schema.fields()[..], &[Arc::new(time)]].concat()));
    graph.stateful(&format!("{name} (clock)"), "the clock", [input.forward()], move |context| {
        let stamped = stamped.clone();
        Ok(ClockStamper::new(context, move |batch: Batch, now| {
            let changes: Changes = batch.downcast()?;
            let mut columns = changes.rows.columns().to_vec();
            columns.push(Arc::new(TimestampMillisecondArray::from_value(now, changes.len())));
            Ok(Changes { carried: None, ..changes.with_columns(stamped.clone(), columns)? }.into())
        }))
    })
}
