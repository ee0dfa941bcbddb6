//! Adds aggregates, `OVER` and the operator of the complete output mode.

use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use millrace_runtime::graph::Outlet;
use millrace_runtime::window::Windows;

use super::{Emitter, schema};
use crate::aggregate::{self, Function};
use crate::custom::Functions;
use crate::error::{Error, Result};
use crate::expr::integer_literal;
use crate::ops::complete::{CompleteSpec, add_complete};
use crate::ops::group::{GroupSpec, add_group};
use crate::ops::over::{self, Frame, OverSpec, Units, add_over};
use crate::ops::window::{
    self, SessionRowsSpec, WindowGroupSpec, Windowing, add_session_rows, add_window_group,
};
use crate::plan::stream::exprs::{position_of, show_call};
use crate::plan::stream::{Call, Clock, Column, GroupWindow, NodeId, Op, Order, OverCall};

impl Emitter<'_> {
    pub(super) fn aggregate(&mut self, id: NodeId) -> Result<Outlet> {
        let (node, below) = (&self.plan[id], self.input(id));
        let rows = self.outlet(node.inputs[0])?;
        let (name, input, output) =
            (self.names[&id].clone(), schema(&below.columns), schema(&node.columns));
        let (retracts, ttl) = (below.retracts, self.ttl(node.inputs[0]));
        let calls = |calls: &[Call], first: usize| -> Result<Vec<_>> {
            calls
                .iter()
                .zip(&node.columns[first..])
                .map(|(call, result)| aggregate(call, result, &below.columns, &self.job.functions))
                .collect()
        };
        Ok(match &node.op {
            Op::Group { keys, calls: own } => {
                let (keys, calls) = (keys.clone(), calls(own, keys.len())?);
                add_group(
                    &mut self.graph,
                    rows,
                    GroupSpec { name, input, retracts, keys, calls, ttl, output },
                )?
            }
            Op::WindowGroup { keys, calls: own, window, early } => {
                let (keys, calls, early) = (keys.clone(), calls(own, keys.len())?, *early);
                let windowing = match *window {
                    GroupWindow::Assigned { shape, clock } => {
                        Windowing::Assigned { windows: shape.windows()?, clock: clock.into() }
                    }
                    GroupWindow::Attached { start, end } => Windowing::Attached { start, end },
                };
                let calendar = self.calendar(&node.columns[node.width() - 1].data_type);
                let spec = WindowGroupSpec {
                    name,
                    input,
                    keys,
                    calls,
                    windowing,
                    calendar,
                    early,
                    keeps_late_rows: self.keeps_late_rows(id),
                    output,
                };
                add_window_group(&mut self.graph, rows, spec)?
            }
            Op::Over { partition, order, calls } => {
                let order = match order {
                    Order::Time(clock) => over::Order::Time((*clock).into()),
                    Order::Columns(keys) => over::Order::Columns(keys.clone()),
                };
                let calls = calls.iter().zip(&node.columns[below.width()..]);
                let calls = calls
                    .map(|(call, result)| {
                        over_call(call, result, &below.columns, &self.job.functions)
                    })
                    .collect::<Result<_>>()?;
                let spec = OverSpec {
                    name,
                    input,
                    retracts,
                    partition: partition.clone(),
                    order,
                    calls,
                    ttl,
                    output,
                };
                add_over(&mut self.graph, rows, spec)?
            }
            _ => add_complete(
                &mut self.graph,
                rows,
                CompleteSpec { name, schema: input, trigger: self.job.config.trigger },
            )?,
        })
    }

    /// Sessions as a table function whose rows are not aggregated by the same keys.
    pub(super) fn session_rows(&mut self, id: NodeId, windows: Windows) -> Result<Outlet> {
        let (node, below) = (&self.plan[id], self.input(id));
        let Op::Windows { time, partition: Some(partition), .. } = &node.op else {
            return Err(Error::new(
                "this use of a session window in GROUP BY is not supported; use the SESSION table function",
            ));
        };
        let spec = SessionRowsSpec {
            name: self.names[&id].clone(),
            input: schema(&below.columns),
            partition: partition.clone(),
            windows,
            keeps_late_rows: self.keeps_late_rows(id),
            clock: below.clock(*time).unwrap_or(Clock::Event(*time)).into(),
            calendar: self.calendar(&node.columns[*time].data_type),
            output: schema(&node.columns),
        };
        let rows = self.outlet(node.inputs[0])?;
        Ok(add_session_rows(&mut self.graph, rows, spec)?)
    }
}

impl From<Clock> for window::Clock {
    fn from(clock: Clock) -> Self {
        match clock {
            Clock::Event(column) => Self::Event(column),
            Clock::Processing => Self::Processing,
        }
    }
}

fn aggregate(
    call: &Call,
    result: &Column,
    input: &[Column],
    custom: &Functions,
) -> Result<aggregate::Call> {
    let unsupported =
        || Error::new(format!("{} is not supported here", call.function.to_uppercase()));
    let custom = custom.aggregates.get(&call.function).map(|(_, it)| Function::Custom(it.clone()));
    let mut function = Function::named(&call.function).or(custom).ok_or_else(unsupported)?;
    if let (Function::ListAgg { separator }, Some(given)) = (&mut function, call.args.get(1)) {
        let text = given.as_literal().and_then(ScalarValue::try_as_str).flatten();
        text.ok_or_else(|| Error::new("LISTAGG's separator must be a constant string"))?
            .clone_into(separator);
    }
    Ok(aggregate::Call {
        function,
        args: call.args.iter().filter_map(position_of).collect(),
        distinct: call.distinct,
        filter: call.filter,
        ignore_nulls: call.ignore_nulls,
        result: result.data_type.clone(),
        text: show_call(call, input),
    })
}

fn over_call(
    OverCall { call, frame }: &OverCall,
    result: &Column,
    input: &[Column],
    custom: &Functions,
) -> Result<over::OverCall> {
    let name = call.function.to_uppercase();
    let direction = match name.as_str() {
        "ROW_NUMBER" => return Ok(over::OverCall::RowNumber),
        "RANK" => return Ok(over::OverCall::Rank),
        "DENSE_RANK" => return Ok(over::OverCall::DenseRank),
        "LAG" => -1,
        "LEAD" => 1,
        _ => {
            return Ok(over::OverCall::Aggregate(
                aggregate(call, result, input, custom)?,
                self::frame(frame),
            ));
        }
    };
    if call.distinct || call.filter.is_some() || call.ignore_nulls == Some(true) {
        return Err(Error::new(format!(
            "{name} with DISTINCT, FILTER or IGNORE NULLS is not supported"
        )));
    }
    let offset =
        call.args.get(1).map_or(Some(1), integer_literal).and_then(|it| it.checked_mul(direction));
    let offset = offset.ok_or_else(|| Error::new(format!("{name}'s offset must be a constant")))?;
    let column = |index: usize| call.args.get(index).and_then(|arg: &Expr| position_of(arg));
    let value = column(0).ok_or_else(|| Error::bug("a shift without a value"))?;
    Ok(over::OverCall::Shift { value, offset, default: column(2) })
}

fn frame(frame: &WindowFrame) -> Frame {
    let distance = |value: &ScalarValue| match value {
        ScalarValue::Int64(distance) | ScalarValue::DurationMillisecond(distance) => *distance,
        _ => None,
    };
    let [start, end] = [&frame.start_bound, &frame.end_bound].map(|bound| match bound {
        WindowFrameBound::Preceding(value) => distance(value).map(|distance| -distance),
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Following(value) => distance(value),
    });
    Frame {
        units: if frame.units == WindowFrameUnits::Rows { Units::Rows } else { Units::Range },
        start,
        end,
    }
}
