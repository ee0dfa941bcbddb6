//! What the nodes of a streaming plan do.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, WindowFrame, WindowFrameBound};

use super::exprs::moved;
pub(crate) use crate::batch::SortKey;
use crate::catalog::Table;
use crate::expr::integer_literal;
pub(crate) use crate::ops::join::JoinKind;
pub(crate) use crate::ops::rank::{Keep, Ranking};
use crate::plan::windows::WindowShape;

/// A node's output is the input columns that it [passes](Op::passed), then those that it adds.
/// Positions count through all inputs, the left one first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// Adds the table's `columns`. With a `limit`, each split ends after that many rows.
    Scan {
        table: Arc<Table>,
        columns: Vec<usize>,
        limit: Option<u64>,
    },
    /// Adds a column for each of the `types`.
    Values {
        types: Vec<DataType>,
        rows: Vec<Vec<Expr>>,
    },
    /// Passes nothing, and adds the expressions.
    Project(Vec<Expr>),
    /// One projection after the other, for each row.
    Expand(Vec<Vec<Expr>>),
    Filter(Expr),
    /// How long the join or aggregate that follows keeps these rows; zero is for ever.
    Lifetime(Duration),
    /// Adds the values of volatile calls, and gives a retraction those of the row that it takes back.
    Remember {
        key: Vec<usize>,
        calls: Vec<Expr>,
    },
    /// Makes `time` the event time. If `shown`, it adds the watermark that each row met.
    Watermark {
        time: usize,
        watermark: Expr,
        shown: bool,
    },
    /// Makes `time` the event time of bounded input that has none: time stands still until its end.
    HoldTime {
        time: usize,
    },
    /// Adds the start, end and time of each of the row's windows. Sessions are those of
    /// `partition`, or of the group that follows if there is none.
    Windows {
        shape: WindowShape,
        time: usize,
        partition: Option<Vec<usize>>,
    },
    /// Passes all but the collection, and adds an element and its place.
    Unnest {
        collection: usize,
        keep_empty: bool,
    },
    Repeat {
        times: usize,
    },
    Union,
    /// Passes the keys, and adds the calls.
    Group {
        keys: Vec<usize>,
        calls: Vec<Call>,
    },
    /// Passes the keys, and adds the calls and the window's start, end and time. An `early` one
    /// emits changes while its window is open.
    WindowGroup {
        keys: Vec<usize>,
        calls: Vec<Call>,
        window: GroupWindow,
        early: bool,
    },
    /// Adds the calls.
    Over {
        partition: Vec<usize>,
        order: Order,
        calls: Vec<OverCall>,
    },
    Rank(Rank),
    /// Keeps the first or last row of each partition by a time attribute.
    Deduplicate {
        partition: Vec<usize>,
        clock: Clock,
        keep: Keep,
    },
    Sort {
        keys: Vec<SortKey>,
        by_event_time: bool,
    },
    Join(Join),
    /// Leaves one row for each key: the newest of those that have not been retracted.
    Materialize {
        key: Vec<usize>,
    },
    /// Takes rows that replace, or retractions that delete, whatever row has their key. Retracts
    /// that row.
    Normalize {
        key: Vec<usize>,
    },
    /// Emits all current rows again whenever some have changed.
    Complete,
}

/// An aggregate or window function, on columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub function: String,
    /// Each is a column or a literal.
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<usize>,
    /// `IGNORE NULLS` or `RESPECT NULLS`, if either was written.
    pub ignore_nulls: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OverCall {
    pub call: Call,
    pub frame: WindowFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Clock {
    Event(usize),
    Processing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GroupWindow {
    /// The node finds each row's windows.
    Assigned { shape: WindowShape, clock: Clock },
    /// The rows bring their window.
    Attached { start: usize, end: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    Time(Clock),
    Columns(Vec<SortKey>),
}

/// Keeps the rows ranked from `first` to `last`, and adds the rank if it is `numbered`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rank {
    pub ranking: Ranking,
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub first: u64,
    pub last: Option<u64>,
    pub numbered: bool,
    /// The end of the window that each partition lies in, at whose close it is emitted.
    pub window_end: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JoinKey {
    pub left: usize,
    pub right: usize,
    pub null_safe: bool,
}

/// How long a join must keep rows. Each pair of columns is the left one and the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum JoinTiming {
    Regular,
    /// Left time minus right time lies between the bounds, in milliseconds and inclusive.
    Interval {
        clocks: [Clock; 2],
        lower: i64,
        upper: i64,
    },
    Window {
        ends: [usize; 2],
    },
    /// Each left row meets the right row's version at its own time.
    Temporal {
        times: [usize; 2],
    },
    /// Each left row meets the right rows that are current when it arrives, or, if it
    /// `awaits_right`, those at the end of the right input.
    Lookup {
        awaits_right: bool,
    },
    /// Each left row meets the rows that a database has for its key when it arrives.
    Database,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    pub residual: Option<Expr>,
    pub timing: JoinTiming,
}

impl OverCall {
    /// Whether a row's value depends on later rows, for which it must wait.
    pub fn looks_ahead(&self) -> bool {
        match (self.call.function.as_str(), self.call.args.get(1).and_then(integer_literal)) {
            ("lead", offset) => offset.is_none_or(|offset| offset > 0),
            ("lag", offset) => offset.is_some_and(|offset| offset < 0),
            _ => matches!(self.frame.end_bound, WindowFrameBound::Following(_)),
        }
    }
}

impl JoinKind {
    /// Whether the left and the right side can be padded with nulls.
    pub(crate) fn pads(self) -> [bool; 2] {
        [matches!(self, Self::Right | Self::Full), matches!(self, Self::Left | Self::Full)]
    }

    pub(crate) fn shows_right(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}

impl Op {
    /// The input columns with which the output starts, given each input's width.
    pub fn passed(&self, widths: &[usize]) -> Vec<usize> {
        let count = match self {
            Self::Group { keys, .. } | Self::WindowGroup { keys, .. } => return keys.clone(),
            Self::Unnest { collection, .. } => {
                return (0..widths[0]).filter(|it| it != collection).collect();
            }
            Self::Project(_) | Self::Expand(_) => 0,
            Self::Join(join) if join.kind.shows_right() => widths.iter().sum(),
            _ => widths.first().copied().unwrap_or_default(),
        };
        (0..count).collect()
    }

    /// Whether the node acts when the watermark or the wall clock moves, or on the order of arrival.
    pub fn follows_time(&self) -> bool {
        match self {
            Self::WindowGroup { .. } | Self::Deduplicate { .. } => true,
            Self::Windows { shape, .. } => !shape.is_aligned(),
            Self::Over { order, .. } => matches!(order, Order::Time(_)),
            Self::Rank(rank) => rank.window_end.is_some(),
            Self::Sort { by_event_time, .. } => *by_event_time,
            Self::Join(join) => !matches!(
                join.timing,
                JoinTiming::Regular
                    | JoinTiming::Database
                    | JoinTiming::Lookup { awaits_right: true }
            ),
            _ => false,
        }
    }

    /// Replaces each column that the node reads by what `position` gives for it.
    pub fn move_columns(&mut self, position: &mut dyn FnMut(usize) -> usize) {
        let mut mover = Mover(position);
        match self {
            Self::Scan { .. }
            | Self::Values { .. }
            | Self::Union
            | Self::Complete
            | Self::Lifetime(_) => {}
            Self::Project(exprs) => mover.exprs(exprs),
            Self::Expand(projections) => mover.exprs(projections.iter_mut().flatten()),
            Self::Filter(predicate) => mover.exprs([predicate]),
            Self::Remember { key, calls } => {
                mover.columns(key);
                mover.exprs(calls);
            }
            Self::Watermark { time, watermark, .. } => {
                mover.columns([time]);
                mover.exprs([watermark]);
            }
            Self::HoldTime { time: column }
            | Self::Unnest { collection: column, .. }
            | Self::Repeat { times: column } => mover.columns([column]),
            Self::Windows { time, partition, .. } => {
                mover.columns(partition.iter_mut().flatten().chain([time]));
            }
            Self::Group { keys, calls } => {
                mover.columns(keys);
                mover.calls(calls);
            }
            Self::WindowGroup { keys, calls, window, .. } => {
                mover.columns(keys);
                mover.calls(calls);
                match window {
                    GroupWindow::Assigned { clock, .. } => mover.clocks([clock]),
                    GroupWindow::Attached { start, end } => mover.columns([start, end]),
                }
            }
            Self::Over { partition, order, calls } => {
                mover.columns(partition);
                mover.calls(calls.iter_mut().map(|over| &mut over.call));
                match order {
                    Order::Time(clock) => mover.clocks([clock]),
                    Order::Columns(keys) => mover.sort_keys(keys),
                }
            }
            Self::Rank(Rank { partition, order, window_end, .. }) => {
                mover.columns(partition.iter_mut().chain(window_end));
                mover.sort_keys(order);
            }
            Self::Deduplicate { partition, clock, .. } => {
                mover.columns(partition);
                mover.clocks([clock]);
            }
            Self::Sort { keys, .. } => mover.sort_keys(keys),
            Self::Join(Join { keys, residual, timing, .. }) => {
                mover.columns(keys.iter_mut().flat_map(|key| [&mut key.left, &mut key.right]));
                mover.exprs(residual);
                match timing {
                    JoinTiming::Regular | JoinTiming::Lookup { .. } | JoinTiming::Database => {}
                    JoinTiming::Interval { clocks, .. } => mover.clocks(clocks),
                    JoinTiming::Window { ends: pair } | JoinTiming::Temporal { times: pair } => {
                        mover.columns(pair);
                    }
                }
            }
            Self::Materialize { key } | Self::Normalize { key } => mover.columns(key),
        }
    }
}

struct Mover<'a>(&'a mut dyn FnMut(usize) -> usize);

impl Mover<'_> {
    fn columns<'c>(&mut self, columns: impl IntoIterator<Item = &'c mut usize>) {
        columns.into_iter().for_each(|column| *column = self.0(*column));
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) {
        exprs.into_iter().for_each(|expr| *expr = moved(expr, &mut self.0));
    }

    fn calls<'c>(&mut self, calls: impl IntoIterator<Item = &'c mut Call>) {
        for call in calls {
            self.exprs(&mut call.args);
            self.columns(&mut call.filter);
        }
    }

    fn clocks<'c>(&mut self, clocks: impl IntoIterator<Item = &'c mut Clock>) {
        for clock in clocks {
            if let Clock::Event(column) = clock {
                self.columns([column]);
            }
        }
    }

    fn sort_keys(&mut self, keys: &mut [SortKey]) {
        self.columns(keys.iter_mut().map(|key| &mut key.column));
    }
}
