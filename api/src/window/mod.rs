//! Windows over a keyed stream.

mod columns;
mod count;
mod emit;
mod fold;
mod function;
mod kinds;
mod panes;
#[cfg(test)]
mod tests;
mod trigger;
mod triggered;

use std::marker::PhantomData;
use std::sync::Arc;

pub use count::CountWindows;
pub use emit::{Emit, EmittingWindows};
pub use kinds::{Hopping, Sessions, Tumbling, WholeInput, Windows};
use millrace_runtime::state::{Content, each_item};
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{self, LATE_PORT, WindowSpec};
use serde::{Deserialize, Serialize};
pub use trigger::{Firing, Trigger, TriggerContext, Verdict};
pub use triggered::TriggeredWindows;

use self::columns::{Buffers, Column, Folds};
use self::fold::{Aggregating, Fold, Reducing};
use self::function::TypedFunction;
use crate::{Aggregate, Data, Either, KeyedStream, SideOutput, Stored, Stream};

/// The result of one key in one window. Its event time is the window's last millisecond.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Windowed<K, V> {
    /// The key.
    pub key: K,
    /// The window's first millisecond.
    pub start: Timestamp,
    /// The first millisecond after the window.
    pub end: Timestamp,
    /// What was computed.
    pub value: V,
}

impl<K, V> Windowed<K, V> {
    /// The same key and window with another value.
    pub fn map<U>(self, map: impl FnOnce(V) -> U) -> Windowed<K, U> {
        Windowed { key: self.key, start: self.start, end: self.end, value: map(self.value) }
    }
}

/// A keyed stream that is cut into windows. Each gives one result, when the watermark reaches its
/// last millisecond or the input ends.
#[must_use = "windows do nothing until they are aggregated or reduced"]
#[derive(Clone)]
pub struct WindowedStream<K, T> {
    keyed: KeyedStream<K, T>,
    windows: Windows,
    late_rows: Option<SideOutput<T>>,
    /// Results come before a window closes, so one that never closes is of use too.
    fires_early: bool,
}

impl<T: Stored> Stream<T> {
    /// Cuts all rows into windows, under the one key `()`.
    pub fn window_all(self, windows: impl Into<Windows>) -> WindowedStream<(), T> {
        self.key_by(|_| ()).window(windows)
    }
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// Cuts each key's rows into windows.
    pub fn window(self, windows: impl Into<Windows>) -> WindowedStream<K, T> {
        WindowedStream { keyed: self, windows: windows.into(), late_rows: None, fires_early: false }
    }
}

impl<K: Stored, T: Stored> WindowedStream<K, T> {
    /// Sends each row that missed any of its windows to `side`; read it with
    /// [`Stream::side_output`] on the results. Late rows are counted either way.
    pub fn late_rows_to(self, side: &SideOutput<T>) -> Self {
        Self { late_rows: Some(side.clone()), ..self }
    }

    /// Aggregates each window. The open windows are restored by `name`.
    pub fn aggregate<A: Aggregate<T>>(
        self,
        name: &str,
        aggregate: A,
    ) -> Stream<Windowed<K, A::Output>> {
        self.fold(name, Aggregating(aggregate), false)
    }

    /// Folds each window's rows in the order in which they arrive; sessions that grow together are
    /// joined by the same function. [`Self::aggregate`] is faster wherever order does not matter.
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<Windowed<K, T>> {
        self.fold(name, Reducing(reduce), false)
    }

    /// Gives `apply` all the rows of each window, in no particular order, and emits what it returns.
    /// The rows of one key in one window must fit in memory.
    pub fn apply<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        apply: impl Fn(Windowed<K, Vec<T>>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let rows = Content::values("rows", self.keyed.stream.job.shape_of::<T>());
        let windows: Stream<Windowed<K, Vec<T>>> = self.add(
            name,
            "rows",
            rows.within(each_item::<0>),
            Box::new(Buffers::<T>::default),
            false,
        );
        windows.keeping_sides(|windows| windows.flat_map(apply))
    }

    /// `U` is the result's type, which depends on `emits_changes`.
    fn fold<F: Fold<T>, U>(self, name: &str, fold: F, emits_changes: bool) -> Stream<U> {
        let shape = self.keyed.stream.job.shape_of::<F::Accumulator>();
        let (layout, content) = (fold.kind().to_string(), Content::values("accumulators", shape));
        let fold = Arc::new(fold);
        self.add(name, &layout, content, Box::new(move || Folds::new(fold.clone())), emits_changes)
    }

    fn add<C: Column<T>, U>(
        mut self,
        name: &str,
        layout: &str,
        content: Content,
        empty_column: Box<dyn Fn() -> C + Send + Sync>,
        emits_changes: bool,
    ) -> Stream<U> {
        let cut = self.prepare(name);
        let KeyedStream { stream, keys_of, key_shape, .. } = self.keyed;
        let added = cut.and_then(|(windows, calendar)| {
            let spec = WindowSpec {
                name: name.to_owned(),
                layout: format!("{layout} by {key_shape}"),
                windows,
                calendar,
                keeps_late_rows: self.late_rows.is_some(),
                function: TypedFunction::<K, T, C> {
                    keys_of,
                    empty_column,
                    calendar,
                    emits_changes,
                    key: PhantomData,
                },
            };
            stream.job.check(stream.job.graph(|graph| {
                let outlet = window::add_windows(graph, stream.outlet, spec)?;
                graph.declare(outlet, windows.holding(content));
                Ok(outlet)
            }))
        });
        let mut results = stream.then(added.unwrap_or(stream.outlet));
        results
            .sides
            .extend(self.late_rows.map(|side| (side.identity, results.outlet.side(LATE_PORT))));
        results
    }

    /// Sees to it that the rows have the time that the windows need.
    fn prepare(&mut self, name: &str) -> Option<(window::Windows, Calendar)> {
        let stream = &mut self.keyed.stream;
        if self.windows.uses_clock {
            *stream = stream.clone().ingestion_time(&format!("{name} (clock)"));
        }
        if !self.windows.is_whole_input() && !stream.has_time {
            stream.job.refuse(format!(
                "the windows of `{name}` need a time. Call `event_time` or `ingestion_time` on the \
                 stream, or `in_processing_time` on the windows"
            ));
        } else if self.windows.is_whole_input() && !stream.is_bounded && !self.fires_early {
            stream.job.refuse(format!(
                "`{name}` waits for the end of a stream that has none. Use windows of time"
            ));
        }
        let calendar = self.windows.zone.as_deref().map_or(Ok(Calendar::UTC), Calendar::named);
        stream.job.check(self.windows.cut()).zip(stream.job.check(calendar))
    }
}

impl<K: Stored, A: Stored, B: Stored> WindowedStream<K, Either<A, B>> {
    /// Like [`Self::apply`], with the rows of two connected streams apart. Either may have none.
    pub fn co_group<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        apply: impl Fn(Windowed<K, (Vec<A>, Vec<B>)>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.apply(name, move |window| {
            apply(window.map(|rows| {
                let (mut lefts, mut rights) = (Vec::new(), Vec::new());
                rows.into_iter().for_each(|row| match row {
                    Either::Left(row) => lefts.push(row),
                    Either::Right(row) => rights.push(row),
                });
                (lefts, rights)
            }))
        })
    }

    /// Emits what `join` makes of each pair of rows that share a key and a window.
    pub fn join<U: Data>(
        self,
        name: &str,
        join: impl Fn(&A, &B) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        let join = Arc::new(join);
        self.co_group(name, move |Windowed { value: (lefts, rights), .. }| {
            let (join, width) = (join.clone(), rights.len());
            (0..lefts.len() * width)
                .map(move |pair| join(&lefts[pair / width], &rights[pair % width]))
        })
    }
}
