//! Windows over a keyed stream.

mod function;
mod kinds;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

pub use kinds::{Hopping, Sessions, Tumbling, WholeInput, Windows};
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{self, LATE_PORT, WindowSpec};
use serde::{Deserialize, Serialize};

use self::function::{Aggregating, Fold, Reducing, TypedFunction};
use crate::error::EngineResult;
use crate::{Aggregate, KeyedStream, SideOutput, Stored, Stream};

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

/// A keyed stream that is cut into windows. Each gives one result, when the watermark reaches its
/// last millisecond or the input ends.
#[must_use = "windows do nothing until they are aggregated or reduced"]
#[derive(Clone)]
pub struct WindowedStream<K, T> {
    keyed: KeyedStream<K, T>,
    windows: Windows,
    late_rows: Option<Rc<()>>,
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// Cuts each key's rows into windows.
    pub fn window(self, windows: impl Into<Windows>) -> WindowedStream<K, T> {
        WindowedStream { keyed: self, windows: windows.into(), late_rows: None }
    }
}

impl<K: Stored, T: Stored> WindowedStream<K, T> {
    /// Sends each row that missed any of its windows to `side`; read it with
    /// [`Stream::side_output`] on the results. Late rows are counted either way.
    pub fn late_rows_to(self, side: &SideOutput<T>) -> Self {
        Self { late_rows: Some(side.identity.clone()), ..self }
    }

    /// Aggregates each window. The open windows are restored by `name`.
    pub fn aggregate<A: Aggregate<T>>(
        self,
        name: &str,
        aggregate: A,
    ) -> Stream<Windowed<K, A::Output>> {
        self.fold(name, Aggregating(aggregate))
    }

    /// Folds each window's rows in the order in which they arrive; sessions that grow together are
    /// joined by the same function. [`Self::aggregate`] is faster wherever order does not matter.
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<Windowed<K, T>> {
        self.fold(name, Reducing(reduce))
    }

    fn fold<F: Fold<T>>(mut self, name: &str, fold: F) -> Stream<Windowed<K, F::Output>> {
        if self.windows.uses_clock {
            self.keyed.stream = self.keyed.stream.ingestion_time(&format!("{name} (clock)"));
        }
        let stream = self.keyed.stream.clone();
        if self.windows.is_whole_input() && !stream.is_bounded {
            stream.job.refuse(format!(
                "`{name}` waits for the end of a stream that has none. Use windows of time"
            ));
        } else if !self.windows.is_whole_input() && !stream.has_time {
            stream.job.refuse(format!(
                "the windows of `{name}` need a time. Call `event_time` or `ingestion_time` on the \
                 stream, or `in_processing_time` on the windows"
            ));
        }
        let added = self.spec(name, fold).and_then(|spec| {
            stream.job.graph(|graph| window::add_windows(graph, stream.outlet, spec))
        });
        let mut results = stream.then(stream.job.check(added).unwrap_or(stream.outlet));
        results.sides.extend(self.late_rows.map(|side| (side, LATE_PORT)));
        results
    }

    fn spec<F: Fold<T>>(
        &self,
        name: &str,
        fold: F,
    ) -> EngineResult<WindowSpec<TypedFunction<K, T, F>>> {
        let accumulator = self.keyed.stream.job.shape_of::<F::Accumulator>();
        let calendar = self.windows.zone.as_deref().map_or(Ok(Calendar::UTC), Calendar::named)?;
        Ok(WindowSpec {
            name: name.to_owned(),
            layout: format!("{} {accumulator} by {}", fold.kind(), self.keyed.key_shape),
            windows: self.windows.cut()?,
            calendar,
            keeps_late_rows: self.late_rows.is_some(),
            function: TypedFunction::new(self.keyed.keys_of.clone(), Arc::new(fold), calendar),
        })
    }
}
