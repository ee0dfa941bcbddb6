//! Random changelogs for testing operators, and the tables that they add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::{MapBatches, Operator, Output};
use millrace_runtime::source::Source;
use millrace_runtime::testing::{Harness, Stage};
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use millrace_runtime::{Result, async_trait};
use rand::prelude::*;

use super::lateness::EventTimes;
use crate::batch::{Changes, record_batch};

/// Every value as a number, whatever its column's type.
pub type Row = Vec<Option<i64>>;

pub const KEY: usize = 0;
pub const VALUE: usize = 1;
pub const TIME: usize = 2;
pub const WINDOW_END: usize = 3;
/// The last column is the value once more, as text.
pub const WIDTH: usize = 5;

const LAG: i64 = 4;
const WINDOW: i64 = 20;
const BATCHES: usize = 6;

pub fn schema() -> SchemaRef {
    let time = DataType::Timestamp(TimeUnit::Millisecond, None);
    let types = [DataType::Int64, DataType::Int64, time.clone(), time, DataType::Utf8];
    Arc::new(Schema::new(types.map(|data_type| Field::new("", data_type, true)).to_vec()))
}

pub fn row(key: Option<i64>, value: Option<i64>, time: i64) -> Row {
    let end = (time.div_euclid(WINDOW) + 1) * WINDOW;
    vec![key, value, Some(time), Some(end), value.map(|value| value * 1001)]
}

#[derive(Clone)]
pub struct Change {
    pub row: Row,
    pub is_retraction: bool,
    /// Its split's watermark when it was read.
    pub watermark: Timestamp,
}

impl Change {
    pub fn time(&self) -> Timestamp {
        self.row[TIME].unwrap()
    }

    pub fn is_late(&self) -> bool {
        self.time() < self.watermark
    }

    pub fn misses_window(&self) -> bool {
        self.row[WINDOW_END].unwrap() - 1 <= self.watermark
    }
}

/// A list of changes for each split.
#[derive(Clone)]
pub struct Input(pub Vec<Vec<Change>>);

impl Input {
    /// Rows with a hot key, nulls, copies, and times that tie, cross zero and fall behind.
    pub fn random(random: &mut StdRng, splits: usize, len: usize, retracts: bool) -> Self {
        let split = |_| {
            let (mut live, mut changes, mut now) = (Vec::<Row>::new(), Vec::new(), -30);
            for _ in 0..len {
                if retracts && !live.is_empty() && random.random_bool(0.35) {
                    changes.push((live.swap_remove(random.random_range(0..live.len())), true));
                    continue;
                }
                now += random.random_range(0..3);
                let key = match random.random_range(0..10) {
                    0 => None,
                    1..5 => Some(0),
                    _ => Some(random.random_range(1..9)),
                };
                let value = random.random_bool(0.9).then(|| random.random_range(-6..6));
                let new = row(key, value, now - random.random_range(0..LAG + 4));
                let new = live.last().filter(|_| random.random_bool(0.1)).cloned().unwrap_or(new);
                changes.push((new.clone(), false));
                live.push(new);
            }
            changes
        };
        Self::of((0..splits).map(split).collect())
    }

    /// Each split's rows, with whether they are retracted.
    pub fn of(splits: Vec<Vec<(Row, bool)>>) -> Self {
        let split = |changes: Vec<(Row, bool)>| {
            let mut watermark = NO_WATERMARK;
            let changes = changes.into_iter().map(|(row, is_retraction)| {
                let change = Change { row, is_retraction, watermark };
                watermark = watermark.max(change.time() - LAG);
                change
            });
            changes.collect()
        };
        Self(splits.into_iter().map(split).collect())
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.0.iter().flatten()
    }

    /// The rows that the changes which `counts` picks add up to.
    pub fn table(&self, counts: impl Fn(&Change) -> bool) -> Vec<Row> {
        add_up(self.changes().filter(|it| counts(it)).map(|it| (it.row.clone(), it.is_retraction)))
    }

    pub fn count(&self, counts: impl Fn(&Change) -> bool) -> u64 {
        self.changes().filter(|change| counts(change)).count() as u64
    }

    fn source(&self, harness: &mut Harness) -> Arc<dyn Source> {
        let batches = |split: &Vec<Change>| {
            split.chunks(split.len().div_ceil(BATCHES).max(1)).map(batch).collect()
        };
        harness.source(self.0.iter().map(batches).collect())
    }
}

fn batch(changes: &[Change]) -> Changes {
    let schema = schema();
    let column = |(index, field): (usize, &Arc<Field>)| {
        let numbers: Int64Array = changes.iter().map(|change| change.row[index]).collect();
        cast(&numbers, field.data_type()).unwrap()
    };
    let columns = schema.fields().iter().enumerate().map(column).collect();
    let retracted: Vec<bool> = changes.iter().map(|change| change.is_retraction).collect();
    Changes::new(record_batch(schema, columns, changes.len()).unwrap(), retracted)
}

/// The sorted rows that changes add up to. None may retract a row that is not there.
pub fn add_up(changes: impl IntoIterator<Item = (Row, bool)>) -> Vec<Row> {
    let mut copies = BTreeMap::<Row, usize>::new();
    for (row, is_retraction) in changes {
        let count = copies.entry(row.clone()).or_default();
        assert!(*count > 0 || !is_retraction, "{row:?} is retracted, but was not there");
        *count = if is_retraction { *count - 1 } else { *count + 1 };
    }
    copies.into_iter().flat_map(|(row, count)| std::iter::repeat_n(row, count)).collect()
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

/// What a job emitted.
pub struct Outcome {
    /// Each subtask's in order.
    pub changes: Vec<(Row, bool)>,
    pub late_rows: u64,
}

impl Outcome {
    pub fn table(&self) -> Vec<Row> {
        add_up(self.changes.clone())
    }

    pub fn only_appends(&self) -> bool {
        self.changes.iter().all(|(_, is_retraction)| !is_retraction)
    }
}

/// Straight through in one subtask or in several, or across checkpoints, rescales and spills.
pub fn stages(seed: u64) -> Vec<Stage> {
    match seed % 3 {
        0 => vec![Stage::new(2).until(2), Stage::new(3).until(4).spilling(), Stage::new(1)],
        1 => vec![Stage::new(1).until(3), Stage::new(2).spilling()],
        _ => vec![Stage::new(1 + seed as usize % 2)],
    }
}

/// Runs what `build` adds to `inputs`, whose `TIME` is their event time.
pub fn run<const N: usize>(
    stages: &[Stage],
    inputs: [&Input; N],
    build: impl Fn(&mut Graph, [Outlet; N]) -> Result<Outlet>,
) -> Outcome {
    let mut harness = Harness::default();
    let sources = inputs.map(|input| input.source(&mut harness));
    let committed = harness.run(stages, |graph| {
        let outlets = std::array::from_fn(|index| {
            let source = graph.source(&format!("input {index}"), "", sources[index].clone());
            with_event_time(graph, source)
        });
        build(graph, outlets)
    });
    let committed = committed.unwrap();
    let late_rows = committed.late_rows();
    let changes = committed.rows::<Changes>().unwrap().iter().flat_map(read).collect();
    Outcome { changes, late_rows }
}

fn with_event_time(graph: &mut Graph, source: Outlet) -> Outlet {
    graph.stateless("event time", [source.forward()], |context| {
        let clock = context.split_clock()?;
        Ok(MapBatches(move |batch: Batch| {
            let changes: Changes = batch.downcast()?;
            let times = EventTimes::of(&changes, TIME)?;
            let times = (0..changes.len()).map(|row| times.millis(row));
            let carried = Some(times.map(|time| clock.observe(time, time - LAG)).collect());
            Ok(Changes { carried, ..changes }.into())
        }))
    })
}

fn read(changes: &Changes) -> Vec<(Row, bool)> {
    let numbers = |column: &ArrayRef| cast(column, &DataType::Int64).unwrap();
    let columns: Vec<_> = changes.rows.columns().iter().map(numbers).collect();
    let mut columns: Vec<_> =
        columns.iter().map(|it| it.as_primitive::<Int64Type>().iter()).collect();
    let mut next_row = || columns.iter_mut().map(|column| column.next().unwrap()).collect();
    (0..changes.len()).map(|row| (next_row(), changes.is_retraction(row))).collect()
}

/// Fails the job if a time in one of `columns` is at or before the watermark, without the row
/// carrying one.
pub fn expect_on_time(graph: &mut Graph, input: Outlet, columns: &[usize]) -> Outlet {
    let columns = columns.to_vec();
    graph.stateless("on time", [input.forward()], move |_| {
        Ok(OnTime { columns: columns.clone(), watermark: NO_WATERMARK })
    })
}

struct OnTime {
    columns: Vec<usize>,
    watermark: Timestamp,
}

#[async_trait(?Send)]
impl Operator for OnTime {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let changes: Changes = batch.downcast()?;
        for (index, (row, is_retraction)) in read(&changes).into_iter().enumerate() {
            let is_excused = is_retraction || changes.carried_by(index) >= self.watermark;
            let mut times = self.columns.iter().filter_map(|&column| row[column]);
            assert!(is_excused || times.all(|time| time > self.watermark), "{row:?} is behind");
        }
        out.emit(changes.into()).await
    }

    async fn advance(&mut self, watermark: Timestamp, _: &mut Output) -> Result<()> {
        self.watermark = watermark;
        Ok(())
    }
}
