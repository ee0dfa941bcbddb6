//! The `SESSION` table function without an aggregation: each row with its session's bounds.

use std::iter::{once, repeat_n};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::MapBatches;
use millrace_runtime::time::Calendar;
use millrace_runtime::window::Windows;

use super::{Clock, WindowGroupSpec, Windowing, add_window_group};
use crate::aggregate::{Call, Function};
use crate::batch::{Changes, OrEngineError, record_batch};

/// Holds rows back until their session closes, since only then are its bounds known.
#[derive(Debug, Clone)]
pub struct SessionRowsSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The input's columns. Rows are never retracted.
    pub input: SchemaRef,
    /// The columns for each of whose values there are separate sessions.
    pub partition: Vec<usize>,
    /// Sessions or staggered windows.
    pub windows: Windows,
    /// The rows' time.
    pub clock: Clock,
    /// The zone of the bounds: UTC unless the time is an instant.
    pub calendar: Calendar,
    /// Whether late rows are read from the side output, so that none may be combined.
    pub keeps_late_rows: bool,
    /// The input's columns, and the window's start, end and time.
    pub output: SchemaRef,
}

/// Adds an aggregation that collects each session's rows in an array, and takes that apart again.
pub fn add_session_rows(graph: &mut Graph, input: Outlet, spec: SessionRowsSpec) -> Result<Outlet> {
    let SessionRowsSpec {
        name, input: schema, partition, windows, clock, calendar, output, ..
    } = spec;
    let width = schema.fields().len();
    let row = Arc::new(Field::new("item", DataType::Struct(schema.fields().clone()), true));
    let rows = Arc::new(Field::new("", DataType::List(row.clone()), true));
    let packed = Arc::new(Schema::new([&schema.fields()[..], &[row]].concat()));
    let keys = partition.iter().map(|&key| schema.fields()[key].clone());
    let sessions = keys.chain(once(rows.clone())).chain(output.fields()[width..].iter().cloned());

    let collect = Call {
        function: Function::ArrayAgg,
        args: vec![width],
        distinct: false,
        filter: None,
        ignore_nulls: None,
        result: rows.data_type().clone(),
        text: "SESSION".into(),
    };
    let spec = WindowGroupSpec {
        keeps_late_rows: spec.keeps_late_rows,
        name: name.clone(),
        input: packed.clone(),
        output: Arc::new(Schema::new(sessions.collect::<Vec<_>>())),
        keys: partition,
        calls: vec![collect],
        windowing: Windowing::Assigned { windows, clock },
        calendar,
        early: false,
    };
    let input = map(graph, &format!("{name} (pack)"), input, move |it| pack(it, &packed));
    let sessions = add_window_group(graph, input, spec)?;
    Ok(map(graph, &format!("{name} (unpack)"), sessions, move |it| unpack(it, &output)))
}

fn map(
    graph: &mut Graph,
    name: &str,
    input: Outlet,
    change: impl Fn(Changes) -> Result<Changes> + Clone + Send + Sync + 'static,
) -> Outlet {
    graph.stateless(name, [input.forward()], move |_| {
        let change = change.clone();
        Ok(MapBatches(move |batch: Batch| Ok(change(batch.downcast()?)?.into())))
    })
}

fn pack(changes: Changes, packed: &SchemaRef) -> Result<Changes> {
    let mut columns = changes.rows.columns().to_vec();
    let fields = packed.fields()[..columns.len()].into();
    let row = StructArray::try_new_with_length(fields, columns.clone(), None, changes.len());
    columns.push(Arc::new(row.or_engine()?) as ArrayRef);
    changes.with_columns(packed.clone(), columns)
}

fn unpack(sessions: Changes, output: &SchemaRef) -> Result<Changes> {
    let (rest, bounds) = sessions.rows.columns().split_at(sessions.rows.num_columns() - 3);
    let lists = rest[rest.len() - 1].as_list::<i32>();
    let owners =
        (0..).zip(lists.offsets().lengths()).flat_map(|(session, len)| repeat_n(session, len));
    let owners = UInt32Array::from_iter_values(owners);
    let mut columns = lists.values().as_struct().columns().to_vec();
    columns.extend(take_arrays(bounds, &owners, None).or_engine()?);
    Ok(Changes::inserts(record_batch(output.clone(), columns, owners.len())?))
}
