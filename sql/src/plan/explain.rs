//! The streaming plan as text.

use std::collections::HashMap;
use std::fmt::Write;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, WindowFrameBound};

use super::stream::exprs::{position_of, show, show_call};
use super::stream::{
    Call, Clock, Column, GroupWindow, Join, JoinTiming, Keep, NodeId, Op, Order, Plan, Rank,
    SortKey,
};
use super::windows::show_millis;

/// Draws trees. A node that several read is drawn once with a number, and then referred to.
pub(super) struct Explainer<'a> {
    plan: &'a Plan,
    readers: HashMap<NodeId, usize>,
    numbers: HashMap<NodeId, usize>,
    pub text: String,
}

impl<'a> Explainer<'a> {
    pub fn new(plan: &'a Plan, roots: &[NodeId]) -> Self {
        Self { plan, readers: plan.readers(roots), numbers: HashMap::new(), text: String::new() }
    }

    pub fn tree(&mut self, heading: &str, root: NodeId) {
        let _ = writeln!(self.text, "{heading}");
        self.node(root, 1);
    }

    fn node(&mut self, id: NodeId, depth: usize) {
        let (node, indent) = (&self.plan[id], "  ".repeat(depth));
        if let Some(number) = self.numbers.get(&id) {
            let _ = writeln!(self.text, "{indent}see #{number}");
            return;
        }
        let mut notes = Vec::new();
        notes.extend(node.retracts.then(|| "updating".to_owned()));
        if self.readers.get(&id) > Some(&1) {
            self.numbers.insert(id, self.numbers.len() + 1);
            notes.push(format!("#{}", self.numbers.len()));
        }
        let notes =
            if notes.is_empty() { String::new() } else { format!("  [{}]", notes.join(", ")) };
        let _ = writeln!(self.text, "{indent}{}{}{notes}", kind(&node.op), details(self.plan, id));
        node.inputs.iter().for_each(|input| self.node(*input, depth + 1));
    }
}

/// The operator's name.
pub(super) fn kind(op: &Op) -> &'static str {
    match op {
        Op::Scan { .. } => "Scan",
        Op::Values { .. } => "Values",
        Op::Project(_) => "Project",
        Op::Expand(_) => "Expand",
        Op::Filter(_) => "Filter",
        Op::Lifetime(_) => "StateTtl",
        Op::Remember { .. } => "Remember",
        Op::Watermark { .. } => "Watermark",
        Op::HoldTime { .. } => "HoldTime",
        Op::Windows { .. } => "Windows",
        Op::Unnest { .. } => "Unnest",
        Op::Repeat { .. } => "Repeat",
        Op::Union => "Union",
        Op::Group { calls, .. } if calls.is_empty() => "Distinct",
        Op::Group { .. } => "GroupAggregate",
        Op::WindowGroup { .. } => "WindowAggregate",
        Op::Over { .. } => "Over",
        Op::Rank(Rank { window_end: Some(_), .. }) => "WindowTopN",
        Op::Rank(Rank { order, .. }) if order.is_empty() => "Limit",
        Op::Rank(_) => "TopN",
        Op::Deduplicate { .. } => "Deduplicate",
        Op::Sort { .. } => "Sort",
        Op::Join(join) => match join.timing {
            JoinTiming::Regular => "Join",
            JoinTiming::Interval { .. } => "IntervalJoin",
            JoinTiming::Window { .. } => "WindowJoin",
            JoinTiming::Temporal { .. } => "TemporalJoin",
            JoinTiming::Lookup { awaits_right: true } => "StaticJoin",
            JoinTiming::Lookup { .. } => "LookupJoin",
            JoinTiming::Database => "DatabaseLookup",
        },
        Op::Materialize { .. } => "Materialize",
        Op::Normalize { .. } => "Normalize",
        Op::Complete => "Complete",
    }
}

fn details(plan: &Plan, id: NodeId) -> String {
    let node = &plan[id];
    let input = Names(plan.input_columns(&node.inputs));
    let parts = match &node.op {
        Op::Scan { table, .. } => vec![format!(
            "{} ({})",
            table.name,
            list(&node.columns, |it| with_fields(&it.name, &it.data_type))
        )],
        Op::Values { rows, .. } => vec![format!("{} rows", rows.len())],
        Op::Project(exprs) => {
            vec![list(exprs.iter().zip(&node.columns), |(expr, column)| match input.expr(expr) {
                text if position_of(expr).is_some()
                    || text.starts_with(column.name.trim_end_matches('…')) =>
                {
                    text
                }
                text => format!("{text} AS {}", column.name),
            })]
        }
        Op::Expand(rows) => {
            vec![list(rows, |row| format!("({})", list(row, |expr| input.expr(expr))))]
        }
        Op::Lifetime(ttl) => vec![humantime::format_duration(*ttl).to_string()],
        Op::Filter(predicate) => vec![input.expr(predicate)],
        Op::Remember { calls, .. } => vec![list(calls, |call| input.expr(call))],
        Op::Watermark { time, watermark, .. } => {
            vec![format!("for {} as {}", input.columns([*time]), input.expr(watermark))]
        }
        Op::HoldTime { time: column }
        | Op::Unnest { collection: column, .. }
        | Op::Repeat { times: column } => {
            vec![input.columns([*column])]
        }
        Op::Windows { shape, time, partition } => {
            vec![
                format!("{shape} on {}", input.columns([*time])),
                input.by(partition.as_deref().unwrap_or_default()),
            ]
        }
        Op::Union | Op::Complete => Vec::new(),
        Op::Group { keys, calls } => vec![list(calls, |call| input.call(call)), input.by(keys)],
        Op::WindowGroup { keys, calls, window, .. } => {
            let window = match window {
                GroupWindow::Assigned { shape, clock } => {
                    format!("in {shape} on {}", input.clock(*clock))
                }
                GroupWindow::Attached { start, end } => {
                    format!("in ({})", input.columns([*start, *end]))
                }
            };
            vec![list(calls, |call| input.call(call)), input.by(keys), window]
        }
        Op::Over { partition, order, calls } => {
            let calls = list(calls, |over| {
                let (start, end) =
                    (frame_bound(&over.frame.start_bound), frame_bound(&over.frame.end_bound));
                format!("{} {} {start} to {end}", input.call(&over.call), over.frame.units)
            });
            let order = match order {
                Order::Time(clock) => format!("along {}", input.clock(*clock)),
                Order::Columns(keys) => input.order(keys),
            };
            vec![calls, input.by(partition), order]
        }
        Op::Rank(Rank { ranking, partition, order, first, last, .. }) => {
            let last = last.map_or("the last".into(), |last| last.to_string());
            vec![format!("{ranking:?} {first} to {last}"), input.by(partition), input.order(order)]
        }
        Op::Deduplicate { partition, clock, keep } => {
            let kept = if *keep == Keep::First { "first" } else { "last" };
            vec![format!("{kept} along {}", input.clock(*clock)), input.by(partition)]
        }
        Op::Sort { keys, .. } => vec![input.order(keys)],
        Op::Join(join) => input.join(join),
        Op::Materialize { key } | Op::Normalize { key } => vec![input.by(key)],
    };
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!(" {part}")).collect()
}

/// `ship(city, express)` for a row.
fn with_fields(name: &str, data_type: &DataType) -> String {
    match data_type {
        DataType::Struct(fields) => {
            format!("{name}({})", list(fields, |it| with_fields(it.name(), it.data_type())))
        }
        _ => name.to_owned(),
    }
}

fn frame_bound(bound: &WindowFrameBound) -> String {
    match bound {
        WindowFrameBound::Preceding(ScalarValue::DurationMillisecond(Some(millis))) => {
            format!("{} PRECEDING", show_millis(*millis))
        }
        WindowFrameBound::Following(ScalarValue::DurationMillisecond(Some(millis))) => {
            format!("{} FOLLOWING", show_millis(*millis))
        }
        other => other.to_string(),
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

struct Names(Vec<Column>);

impl Names {
    fn columns(&self, columns: impl IntoIterator<Item = usize>) -> String {
        list(columns, |column| self.0[column].name.clone())
    }

    fn expr(&self, expr: &Expr) -> String {
        show(expr, &self.0)
    }

    fn by(&self, keys: &[usize]) -> String {
        if keys.is_empty() {
            String::new()
        } else {
            format!("by {}", self.columns(keys.iter().copied()))
        }
    }

    fn order(&self, keys: &[SortKey]) -> String {
        let key =
            |key: &SortKey| self.columns([key.column]) + if key.descending { " DESC" } else { "" };
        if keys.is_empty() { String::new() } else { format!("ordered by {}", list(keys, key)) }
    }

    fn clock(&self, clock: Clock) -> String {
        match clock {
            Clock::Event(column) => self.columns([column]),
            Clock::Processing => "processing time".into(),
        }
    }

    fn call(&self, call: &Call) -> String {
        show_call(call, &self.0)
    }

    fn join(&self, join: &Join) -> Vec<String> {
        let keys = join
            .keys
            .iter()
            .map(|key| format!("{} = {}", self.columns([key.left]), self.columns([key.right])));
        let mut tests: Vec<String> =
            keys.chain(join.residual.iter().map(|it| self.expr(it))).collect();
        if let JoinTiming::Interval { clocks: [left, right], lower, upper } = join.timing {
            let (lower, upper) = (show_millis(lower), show_millis(upper));
            tests.push(format!(
                "{} - {} BETWEEN {lower} AND {upper}",
                self.clock(left),
                self.clock(right)
            ));
        }
        vec![format!("{:?}", join.kind).to_uppercase(), tests.join(" AND ")]
    }
}
