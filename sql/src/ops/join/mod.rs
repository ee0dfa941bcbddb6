//! Joins. Both inputs are shuffled by their keys, and rows are stored encoded.
//!
//! `shape` knows which columns go where, and `probe` matches a batch against stored rows. The
//! operators differ in when rows meet and for how long they are kept: see [`JoinTiming`].

mod backlog;
mod interval;
mod lookup;
mod piles;
mod probe;
mod regular;
mod shape;
mod spec;
mod stored;
mod temporal;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use arrow::array::TimestampMillisecondArray;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::time::ClockStamper;
use millrace_runtime::{Error, Result};

use self::shape::Shape;
pub use self::spec::{JoinKey, JoinKind, JoinSide, JoinSpec, JoinTiming, PairTest, Residual};
use crate::batch::{Changes, shuffle_by};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const SIDE_NAMES: [&str; 2] = ["left", "right"];

/// Adds a join of two inputs. Late rows leave on the side outputs 1 and 2, as they came.
pub fn add_join(graph: &mut Graph, mut inputs: [Outlet; 2], spec: JoinSpec) -> Result<Outlet> {
    check(&spec)?;
    let shape = Arc::new(Shape::new(spec));
    let (name, timing, layout) = (shape.spec.name.clone(), shape.spec.timing, shape.layout());
    let side_name = |side: usize| format!("{name}, {}", SIDE_NAMES[side]);
    match timing {
        JoinTiming::Interval { times: None, .. } => {
            inputs = [LEFT, RIGHT].map(|side| stamp(graph, &side_name(side), inputs[side]));
        }
        JoinTiming::Lookup { awaits_right: true } => {
            let (name, input) = (format!("{name} (awaited)"), inputs[RIGHT].forward());
            inputs[RIGHT] = graph.stateless(&name, [input], |_| Ok(lookup::HoldsTime));
        }
        _ => {}
    }
    let [left, right] = [LEFT, RIGHT]
        .map(|side| shuffle_by(graph, &side_name(side), inputs[side], &shape.key_columns(side)));
    Ok(match timing {
        JoinTiming::Regular => graph.stateful(&name, &layout, [left, right], move |context| {
            regular::RegularJoin::open(shape.clone(), context)
        }),
        JoinTiming::Interval { times, lower, upper } => {
            let times = times.unwrap_or([LEFT, RIGHT].map(|side| shape.width(side)));
            graph.stateful(&name, &layout, [left, right], move |context| {
                interval::IntervalJoin::open(shape.clone(), times, [lower, upper], context)
            })
        }
        JoinTiming::Window { ends, calendar } => {
            graph.stateful(&name, &layout, [left, right], move |context| {
                window::WindowJoin::open(shape.clone(), ends, calendar, context)
            })
        }
        JoinTiming::Temporal { times } => {
            graph.stateful(&name, &layout, [left, right], move |context| {
                temporal::TemporalJoin::open(shape.clone(), times, context)
            })
        }
        JoinTiming::Lookup { awaits_right } => {
            let right = if awaits_right { right } else { right.untimed() };
            graph.stateful(&name, &layout, [left, right], move |context| {
                lookup::LookupJoin::open(shape.clone(), awaits_right, context)
            })
        }
    })
}

fn check(spec: &JoinSpec) -> Result<()> {
    let only_appends = spec.sides.iter().all(|side| !side.retracts);
    let (is_supported, supported) = match spec.timing {
        JoinTiming::Regular => return Ok(()),
        JoinTiming::Interval { lower, upper, .. } => (
            only_appends && spec.kind.shows_pairs() && lower <= upper,
            "an interval join is an inner or outer join of rows that are never updated",
        ),
        JoinTiming::Window { .. } => {
            (only_appends, "a window join takes rows that are never updated")
        }
        JoinTiming::Temporal { .. } => (
            matches!(spec.kind, JoinKind::Inner | JoinKind::Left),
            "FOR SYSTEM_TIME AS OF goes with JOIN or LEFT JOIN",
        ),
        JoinTiming::Lookup { .. } => {
            (!spec.kind.keeps(RIGHT), "a lookup cannot be a RIGHT JOIN or a FULL JOIN")
        }
    };
    if is_supported { Ok(()) } else { Err(Error::Invalid(supported.into())) }
}

/// Adds the time of arrival as a last column, and makes it the event time.
fn stamp(graph: &mut Graph, name: &str, input: Outlet) -> Outlet {
    graph.stateful(&format!("{name} (clock)"), "clock", [input.forward()], |context| {
        Ok(ClockStamper::new(context, |batch: Batch, now| {
            let changes: Changes = batch.downcast()?;
            let (schema, mut columns, len) = changes.rows.clone().into_parts();
            let time = Field::new("", DataType::Timestamp(TimeUnit::Millisecond, None), false);
            let fields: Vec<_> = schema.fields().iter().cloned().chain([Arc::new(time)]).collect();
            columns.push(Arc::new(TimestampMillisecondArray::from_value(now, len)));
            let stamped = changes.with_columns(Arc::new(Schema::new(fields)), columns)?;
            Ok(Changes { carried: None, ..stamped }.into())
        }))
    })
}
