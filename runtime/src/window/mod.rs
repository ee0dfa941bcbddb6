//! Windows: assignment, slicing, session merging, lateness and firing, for any accumulators.
//!
//! A [`WindowFunction`] says how to read keys and times from its rows and how to turn
//! accumulators into results. [`add_windows`] puts two nodes around it: one ahead of the shuffle
//! that extracts keys and combines rows, and one behind it that holds the state.

mod aligned;
mod assigner;
mod blocks;
mod combiner;
mod feeder;
mod firing;
mod load;
mod partials;
mod session_column;
mod sessions;
mod sliding;

use std::sync::Arc;

pub use assigner::{Aligned, Window};
pub use combiner::Combiner;
pub use partials::{Partials, PartialsCodec};
pub use sliding::SlidingSets;

use crate::batch::{Batch, Rows};
use crate::exchange::{Codec, Keyed};
use crate::graph::{Graph, Outlet};
use crate::keys::{Key, Keys};
use crate::operator::Output;
use crate::state::{Content, Convert, Slot, Values, each_item};
use crate::time::{Calendar, NO_WATERMARK, Timestamp};
use crate::{Error, Result};

/// The side output on which late rows leave, as they came.
pub const LATE_PORT: usize = 1;

/// How long after its last millisecond a session closes. A row stamped with a session's end still
/// joins it, and is on time until the watermark has passed that end.
pub const SESSION_GRACE: i64 = 2;

/// A column of accumulators. A slot is vacant until something is added to it.
pub trait Accumulators: Values + Send {
    /// What is accumulated.
    type Rows: Rows;

    /// For each `i` in order, adds the row `picks[i]` to the accumulator `slots[i]`.
    fn add(&mut self, slots: &[Slot], rows: &Self::Rows, picks: &[u32]) -> Result<()>;

    /// For each `i` in order, merges `from`'s accumulator `picks[i]` into `slots[i]`.
    fn merge(&mut self, slots: &[Slot], from: &Self, picks: &[Slot]) -> Result<()>;

    /// Empty counts for the sets in such accumulators, if they have any.
    fn sliding_sets(&self) -> Option<Box<dyn SlidingSets<Self>>> {
        None
    }
}

/// The event times of a batch's rows.
pub struct RowTimes {
    /// Each row's time.
    pub times: Vec<Timestamp>,
    /// What [`crate::time::SplitClock::observe`] gave each row; empty if no row is behind.
    pub carried: Vec<Timestamp>,
}

impl RowTimes {
    #[inline]
    fn carried(&self, row: usize) -> Timestamp {
        self.carried.get(row).copied().unwrap_or(NO_WATERMARK)
    }
}

/// Windows that have closed, one for each result.
pub struct Closed<A> {
    /// Each one's key.
    pub keys: Keys,
    /// Each one's bounds, in the calendar's wall time.
    pub windows: Vec<Window>,
    /// Each result's event time: the last instant of its window.
    pub times: Vec<Timestamp>,
    /// Each one's accumulator, by slot.
    pub accumulators: A,
}

/// Windows that are still open, just before or just after rows are added to them.
pub struct Preview<'a, A> {
    /// Each one's key.
    pub keys: Keys,
    /// Each one's bounds, in the calendar's wall time.
    pub windows: Vec<Window>,
    /// The last instant of each one.
    pub times: Vec<Timestamp>,
    /// Each one's place in `accumulators`.
    pub slots: Vec<Slot>,
    /// To read, not to change.
    pub accumulators: &'a mut A,
    /// Whether this is how they were before.
    pub is_outdated: bool,
}

/// What a windowed aggregation computes. As a [`Codec`] it carries its input rows.
pub trait WindowFunction: Codec {
    /// The state of one key in one window or slice.
    type Accumulators: Accumulators<Rows = Self::Rows>;

    /// An empty column.
    fn accumulators(&self) -> Self::Accumulators;

    /// Whether rows may be accumulated in any grouping and merged. If so, they are combined ahead
    /// of the shuffle and overlapping windows share slices. If not, each window sees each row in
    /// arrival order, and only sessions that grow together are merged.
    fn can_combine(&self) -> bool;

    /// Each row's key.
    fn keys(&self, rows: &Self::Rows) -> Result<Keys>;

    /// An encoded key as text, for a diagnosis.
    fn show_key(&self, key: &[u8]) -> Option<String>;

    /// A row as text, for a sample of late rows.
    fn show_row(&self, rows: &Self::Rows, row: usize) -> Option<String>;

    /// Each row's time.
    fn times(&self, rows: &Self::Rows) -> Result<RowTimes>;

    /// A copy of the rows at `picks`.
    fn select(&self, rows: &Self::Rows, picks: &[u32]) -> Result<Self::Rows>;

    /// The output for closed windows.
    fn results(&self, closed: Closed<Self::Accumulators>) -> Result<Batch>;

    /// Whether [`Self::preview`] is to be called. If so, the function must not combine.
    fn wants_previews(&self) -> bool {
        false
    }

    /// The output for the open windows that a batch may change, asked before and after it does.
    fn preview(&self, _open: Preview<'_, Self::Accumulators>) -> Result<Option<Batch>> {
        Ok(None)
    }
}

/// How rows are assigned to windows. Lengths are in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Windows {
    /// The same windows for every key.
    Aligned(Aligned),
    /// A key's rows that are at most this far apart.
    Session(i64),
    /// A key's first row opens a window of this length, and so does the first row outside it.
    Stagger(i64),
}

impl std::fmt::Display for Windows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Aligned(windows) => windows.fmt(f),
            Self::Session(gap) => write!(f, "sessions with a gap of {gap} ms"),
            Self::Stagger(length) => write!(f, "staggered windows of {length} ms"),
        }
    }
}

/// A windowed aggregation.
pub struct WindowSpec<F> {
    /// The name that its state is restored by.
    pub name: String,
    /// Describes the keys and accumulators, as for [`Graph::stateful`].
    pub layout: String,
    /// The windows.
    pub windows: Windows,
    /// The zone in whose wall time they are cut.
    pub calendar: Calendar,
    /// Set this if [`LATE_PORT`] is read: a row that was combined cannot be given back.
    pub keeps_late_rows: bool,
    /// What is computed.
    pub function: F,
}

impl<F: WindowFunction> WindowSpec<F> {
    /// `open` gives each window with its key and its place in `accumulators`.
    fn preview<'k>(
        &self,
        open: impl Iterator<Item = (Key<'k>, Window, Slot)>,
        accumulators: &mut F::Accumulators,
        is_outdated: bool,
    ) -> Result<Option<Batch>> {
        if !self.function.wants_previews() {
            return Ok(None);
        }
        let (mut keys, mut windows, mut slots) = (Keys::default(), Vec::new(), Vec::new());
        let mut seen = hashbrown::HashSet::new();
        for (key, window, slot) in open {
            if !accumulators.is_vacant(slot) && seen.insert(slot) {
                keys.push(key);
                windows.push(window);
                slots.push(slot);
            }
        }
        let times = windows.iter().map(|it| self.calendar.closing_instant(it.end)).collect();
        self.function.preview(Preview { keys, windows, times, slots, accumulators, is_outdated })
    }

    async fn emit_late(&self, rows: &F::Rows, late: &[u32], out: &mut Output) -> Result<()> {
        if late.is_empty() || !out.is_read(LATE_PORT) {
            return Ok(());
        }
        out.emit_to(LATE_PORT, Batch::new(self.function.select(rows, late)?)).await
    }
}

impl Windows {
    /// Where such windows keep `accumulators`, for [`Graph::declare`].
    pub fn holding(self, mut accumulators: Content) -> Content {
        let (tables, layer): (_, fn(Convert) -> Convert) = match self {
            Self::Aligned(_) => (["slices", "singles"], |convert| convert),
            Self::Session(_) | Self::Stagger(_) => (["sessions", "parked"], each_item::<16>),
        };
        accumulators.described.tables = tables.map(String::from).into();
        accumulators.within(layer)
    }
}

/// Adds a windowed aggregation that reads `input`.
pub fn add_windows<F: WindowFunction>(
    graph: &mut Graph,
    input: Outlet,
    spec: WindowSpec<F>,
) -> Result<Outlet> {
    if let Windows::Session(length) | Windows::Stagger(length) = spec.windows {
        assigner::check_length("a window's gap or length", length)?;
    }
    let spec = Arc::new(spec);
    let layout = format!("{} in {} of {}", spec.windows, spec.calendar.name(), spec.layout);
    let shared = spec.clone();
    let fed =
        graph.stateless(&format!("{} (keys)", spec.name), [input.forward()], move |context| {
            Ok(feeder::Feeder::new(shared.clone(), context))
        });
    let shared = spec.clone();
    let show = move |keyed: &Keyed<load::Load<F>>, row| {
        shared.function.show_key(keyed.keys.get(row).bytes)
    };
    let input = [fed.by_key(load::LoadCodec(spec.clone())).showing_keys(show)];
    let name = spec.name.clone();
    Ok(match spec.windows {
        Windows::Aligned(windows) => graph.stateful(&name, &layout, input, move |context| {
            aligned::AlignedWindows::open(spec.clone(), windows, context)
        }),
        Windows::Session(length) | Windows::Stagger(length) => {
            graph.stateful(&name, &layout, input, move |context| {
                sessions::SessionWindows::open(spec.clone(), length, context)
            })
        }
    })
}

/// Times further from 1970 than this, about 73 million years, could overflow a window's bounds.
const MAX_TIME: Timestamp = 1 << 61;

/// Refuses a time for which no window can be computed.
#[inline]
pub fn check_time(time: Timestamp) -> Result<Timestamp> {
    if (-MAX_TIME..MAX_TIME).contains(&time) {
        return Ok(time);
    }
    Err(Error::Value(format!(
        "the event time {time} is out of range. Event time is in milliseconds since 1970"
    )))
}

/// Collects row numbers by a time that mostly repeats from one row to the next.
#[derive(Default)]
struct RowsByTime {
    index: hashbrown::HashMap<Timestamp, usize>,
    groups: Vec<(Timestamp, Vec<u32>)>,
    last: usize,
}

impl RowsByTime {
    #[inline]
    fn push(&mut self, time: Timestamp, row: usize) {
        if self.groups.get(self.last).is_none_or(|(last, _)| *last != time) {
            self.last = *self.index.entry(time).or_insert_with(|| {
                self.groups.push((time, Vec::new()));
                self.groups.len() - 1
            });
        }
        self.groups[self.last].1.push(row as u32);
    }
}
