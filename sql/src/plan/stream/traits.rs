//! What each kind of node does to time attributes, keys and retractions.

use arrow::datatypes::DataType;
use datafusion_expr::Expr;

use super::exprs::position_of;
use super::{
    Clock, Column, GroupWindow, Join, JoinKind, JoinTiming, Keep, Node, NodeId, Op, Order,
    OverCall, Plan, Rank, Ranking,
};
use crate::plan::functions::without_null_check;
use crate::plan::windows::WindowShape;
use crate::tables::Input;

/// What a column says about when its row arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The watermark is a promise about this column.
    EventTime,
    ProcessingTime,
    /// The row arrives before the watermark closes this window, unless it is late.
    WindowStart(Windowing),
    WindowEnd(Windowing),
    /// The window's last millisecond, which is an event time too.
    WindowTime(Windowing),
}

/// A set of windows in event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windowing {
    pub shape: WindowShape,
    /// Whether the event time is a `TIMESTAMP_LTZ`, so that the bounds are in the job's zone.
    pub zoned: bool,
}

impl Role {
    fn without_window(self) -> Self {
        match self {
            Self::WindowStart(_) | Self::WindowEnd(_) => Self::Plain,
            Self::WindowTime(_) => Self::EventTime,
            other => other,
        }
    }

    /// For rows that are held until their window closes, and so fall behind their own time.
    fn only_window(self) -> Self {
        if self == Self::EventTime { Self::Plain } else { self }
    }
}

pub(super) fn derive(plan: &Plan, op: Op, inputs: Vec<NodeId>, added: Vec<Column>) -> Node {
    let below: Vec<&Node> = inputs.iter().map(|input| &plan[*input]).collect();
    let available = plan.input_columns(&inputs);
    let passed = op.passed(&below.iter().map(|input| input.width()).collect::<Vec<_>>());
    let added = added.into_iter().map(|column| Column { role: Role::Plain, ..column });
    let mut node = Node {
        columns: passed.iter().map(|index| available[*index].clone()).chain(added).collect(),
        retracts: below.iter().any(|input| input.retracts),
        bounded: below.iter().all(|input| input.bounded),
        timed: matches!(op, Op::Watermark { .. } | Op::HoldTime { .. })
            || below.iter().any(|input| input.timed),
        keys: below.first().map(|input| input.keys.clone()).unwrap_or_default(),
        op: Op::Union,
        inputs,
    };
    match &op {
        Op::Scan { table, columns, limit } => {
            let time = table.connector.input().and_then(Input::time_column);
            node.timed = time.is_some();
            if let Some(time) = columns.iter().position(|&column| Some(column) == time) {
                node.columns[time].role = Role::EventTime;
            }
            node.retracts = table.connector.emits_retractions();
            node.bounded = table.connector.is_bounded() || limit.is_some();
            let key = table.primary_key.iter().map(|part| columns.iter().position(|it| it == part));
            node.keys.extend(key.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()));
        }
        Op::Values { rows, .. } => node.keys.extend((rows.len() <= 1).then(Vec::new)),
        Op::Project(exprs) => node.project(std::slice::from_ref(exprs), &available),
        Op::Expand(projections) => node.project(projections, &available),
        Op::Filter(_) | Op::Lifetime(_) => {}
        Op::Remember { key, .. } => node.shuffle(key),
        Op::Watermark { time, .. } | Op::HoldTime { time } => {
            node.change_roles(|role| if role == Role::ProcessingTime { role } else { Role::Plain });
            node.columns[*time].role = Role::EventTime;
        }
        Op::Windows { shape, time, .. } => {
            node.change_roles(Role::without_window);
            if !shape.is_aligned() {
                node.change_roles(Role::only_window);
            }
            node.add_window(*shape, below[0].clock(*time));
            node.keys.retain(|_| matches!(shape, WindowShape::Tumble { .. }));
        }
        Op::Unnest { .. } | Op::Repeat { .. } => node.keys.clear(),
        Op::Union => {
            node.keys.clear();
            for (index, column) in node.columns.iter_mut().enumerate() {
                column.role = common_role(below.iter().map(|input| input.columns[index].role));
            }
        }
        Op::Group { keys, calls } => {
            node.change_roles(|_| Role::Plain);
            node.retracts |= !calls.is_empty();
            node.keys = vec![(0..keys.len()).collect()];
        }
        Op::WindowGroup { keys, window, early, .. } => {
            node.window_group(keys.len(), *window, *early, &available)
        }
        Op::Over { partition, order, calls } => {
            node.shuffle(partition);
            node.retracts = matches!(order, Order::Columns(_));
            let falls_behind = node.retracts || calls.iter().any(OverCall::looks_ahead);
            node.change_roles(
                |role| if falls_behind { Role::Plain } else { role.without_window() },
            );
        }
        Op::Rank(rank) => node.rank(rank),
        Op::Deduplicate { partition, keep, .. } => {
            node.change_roles(Role::without_window);
            node.retracts = *keep != Keep::First;
            node.keys.push(partition.clone());
        }
        Op::Sort { .. } => node.retracts = false,
        Op::Complete => node.retracts = true,
        Op::Join(join) => node.join(join, below[0], below[1]),
        Op::Materialize { key } | Op::Normalize { key } => node.keys = vec![key.clone()],
    }
    Node { op, ..node }
}

fn common_role(roles: impl Iterator<Item = Role>) -> Role {
    let merge = |a: Role, b: Role| match (a.without_window(), b.without_window()) {
        _ if a == b => a,
        (a, b) if a == b => a,
        _ => Role::Plain,
    };
    roles.reduce(merge).unwrap_or(Role::Plain)
}

impl Node {
    fn change_roles(&mut self, change: impl Fn(Role) -> Role) {
        self.columns.iter_mut().for_each(|column| column.role = change(column.role));
    }

    /// A row and its replacement can part ways in a shuffle, unless their key decides the way.
    fn shuffle(&mut self, by: &[usize]) {
        self.keys = keys_after_shuffle(self, by);
    }

    fn project(&mut self, projections: &[Vec<Expr>], input: &[Column]) {
        let role = |expr: &Expr| match (expr, position_of(without_null_check(expr))) {
            (Expr::ScalarFunction(call), _) if call.name() == "proctime" => Role::ProcessingTime,
            (_, Some(index)) => input[index].role,
            _ => Role::Plain,
        };
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.role = common_role(projections.iter().map(|exprs| role(&exprs[index])));
        }
        let kept = |key: &Vec<usize>| {
            let [exprs] = projections else { return None };
            let find = |part| {
                exprs.iter().position(|it| position_of(without_null_check(it)) == Some(part))
            };
            key.iter().copied().map(find).collect()
        };
        self.keys = self.keys.iter().filter_map(kept).collect();
    }

    /// Gives the last three columns their roles.
    fn add_window(&mut self, shape: WindowShape, clock: Option<Clock>) {
        let [.., start, end, time] = &mut self.columns[..] else { return };
        match clock {
            Some(Clock::Event(_)) => {
                let windowing = Windowing {
                    shape,
                    zoned: matches!(time.data_type, DataType::Timestamp(_, Some(_))),
                };
                start.role = Role::WindowStart(windowing);
                end.role = Role::WindowEnd(windowing);
                time.role = Role::WindowTime(windowing);
            }
            Some(Clock::Processing) => time.role = Role::ProcessingTime,
            None => {}
        }
    }

    fn window_group(
        &mut self,
        key_count: usize,
        window: GroupWindow,
        early: bool,
        input: &[Column],
    ) {
        self.change_roles(|_| Role::Plain);
        self.retracts = early;
        self.keys = vec![(0..key_count).chain([self.width() - 3, self.width() - 2]).collect()];
        match window {
            _ if early => {}
            GroupWindow::Assigned { shape, clock } => self.add_window(shape, Some(clock)),
            GroupWindow::Attached { end, .. } => {
                if let Role::WindowEnd(windowing) = input[end].role {
                    self.add_window(windowing.shape, Some(Clock::Event(end)));
                }
            }
        }
    }

    fn rank(&mut self, rank: &Rank) {
        self.shuffle(&rank.partition);
        if rank.window_end.is_some() {
            self.change_roles(Role::only_window);
        } else {
            self.retracts |= !rank.order.is_empty();
            self.change_roles(|_| Role::Plain);
        }
        if rank.numbered {
            // Rows that swap places are retracted and inserted in an order that suits the rank alone.
            self.keys.retain(|_| !self.retracts);
        }
        if rank.ranking == Ranking::RowNumber && rank.last == Some(rank.first) {
            self.keys.push(rank.partition.clone());
        } else if rank.ranking == Ranking::RowNumber && rank.numbered {
            self.keys.push([&rank.partition[..], &[self.width() - 1]].concat());
        }
    }

    fn join(&mut self, join: &Join, left: &Node, right: &Node) {
        let pads = join.kind.pads();
        for (index, column) in self.columns.iter_mut().enumerate() {
            let side = usize::from(index >= left.width());
            column.role = match join.timing {
                JoinTiming::Interval { .. } => column.role.without_window(),
                JoinTiming::Window { .. } if !pads[side] => column.role.only_window(),
                JoinTiming::Temporal { .. } | JoinTiming::Lookup { .. } | JoinTiming::Database
                    if side == 0 =>
                {
                    column.role.without_window()
                }
                _ => Role::Plain,
            };
        }
        self.retracts = match join.timing {
            JoinTiming::Regular => {
                self.retracts || !matches!(join.kind, JoinKind::Inner | JoinKind::Semi)
            }
            _ => left.retracts,
        };

        let left_columns: Vec<usize> = join.keys.iter().map(|key| key.left).collect();
        let right_columns: Vec<usize> =
            join.keys.iter().map(|key| key.right - left.width()).collect();
        let left_keys = keys_after_shuffle(left, &left_columns);
        let right_keys = keys_after_shuffle(right, &right_columns);
        let shifted =
            |key: &Vec<usize>| key.iter().map(|part| part + left.width()).collect::<Vec<_>>();
        self.keys.clear();
        if !join.kind.shows_right() || (!pads[0] && right.is_unique_on(&right_columns)) {
            self.keys.extend(left_keys.iter().cloned());
        }
        // A right row whose join columns change in the database can meet several left rows.
        let is_steady = join.timing != JoinTiming::Database;
        if is_steady && join.kind.shows_right() && !pads[1] && left.is_unique_on(&left_columns) {
            self.keys.extend(right_keys.iter().map(shifted));
        }
        if let (JoinKind::Inner, [], [left_key, ..], [right_key, ..]) =
            (join.kind, &self.keys[..], &left_keys[..], &right_keys[..])
        {
            self.keys.push([left_key.clone(), shifted(right_key)].concat());
        }
    }
}

fn keys_after_shuffle(node: &Node, by: &[usize]) -> Vec<Vec<usize>> {
    let survives =
        |key: &&Vec<usize>| !node.retracts || by.iter().all(|column| key.contains(column));
    node.keys.iter().filter(survives).cloned().collect()
}
