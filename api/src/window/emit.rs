//! Results of windows that are still open.

use std::time::Duration;

use millrace_runtime::async_trait;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::{Cache, Cells, Table};
use millrace_runtime::time::{self, NO_WATERMARK, Timestamp};

use super::fold::{Aggregating, Fold, Reducing};
use super::{Windowed, WindowedStream};
use crate::error::EngineResult;
use crate::records::Records;
use crate::{Aggregate, Stored, Stream};

/// When a window's result is emitted. These are the output modes of SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emit {
    /// Once, when the window closes.
    Final,
    /// Whenever rows have been added; rows that arrive together make one update. A session's
    /// result replaces those of the sessions that it has grown from.
    OnUpdate,
    /// The latest results of all windows there have been, this long after any has changed and at
    /// the end of the input. They have no event time.
    Complete(Duration),
}

/// Windows with an [`Emit`] mode.
#[must_use = "windows do nothing until they are aggregated or reduced"]
#[derive(Clone)]
pub struct EmittingWindows<K, T>(WindowedStream<K, T>, Emit);

impl<K: Stored, T: Stored> WindowedStream<K, T> {
    /// Chooses when results are emitted.
    pub fn emit(self, mode: Emit) -> EmittingWindows<K, T> {
        EmittingWindows(Self { fires_early: mode != Emit::Final, ..self }, mode)
    }
}

impl<K: Stored, T: Stored> EmittingWindows<K, T> {
    /// As [`WindowedStream::aggregate`].
    pub fn aggregate<A: Aggregate<T, Output: Stored>>(
        self,
        name: &str,
        aggregate: A,
    ) -> Stream<Windowed<K, A::Output>> {
        self.fold(name, Aggregating(aggregate))
    }

    /// As [`WindowedStream::reduce`].
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<Windowed<K, T>> {
        self.fold(name, Reducing(reduce))
    }

    fn fold<F: Fold<T, Output: Stored>>(
        self,
        name: &str,
        fold: F,
    ) -> Stream<Windowed<K, F::Output>> {
        let Self(windows, mode) = self;
        if mode == Emit::Final {
            return windows.fold(name, fold, false);
        }
        windows.fold(name, fold, true).keeping_sides(|changes| match mode {
            Emit::Complete(delay) => complete(changes, &format!("{name} (table)"), delay),
            _ => changes.flat_map(current),
        })
    }
}

/// A result, or with `None` the end of its validity.
type Change<K, V> = Windowed<K, Option<V>>;

fn current<K, V>(mut change: Change<K, V>) -> Option<Windowed<K, V>> {
    change.value.take().map(|value| change.map(|_| value))
}

fn complete<K: Stored, V: Stored>(
    changes: Stream<Change<K, V>>,
    name: &str,
    delay: Duration,
) -> Stream<Windowed<K, V>> {
    let layout = format!("the whole table of {}", changes.job.shape_of::<Windowed<K, V>>());
    let (input, delay) = (changes.clone().key_by(|_| ()).shuffle(name), time::millis(delay));
    let mut table = changes.then(changes.job.graph(|graph| {
        graph.stateful(name, &layout, [input], move |context| {
            let rows = Table::open(context.store(), "rows", Cells::<Windowed<K, V>>::default())?;
            // Restored changes may be waiting.
            Ok(WholeTable { rows, delay, due: Some(time::now().saturating_add(delay)) })
        })
    }));
    table.has_time = false;
    table
}

struct WholeTable<K, V> {
    rows: Table<Cells<Windowed<K, V>>>,
    delay: i64,
    due: Option<Timestamp>,
}

#[async_trait(?Send)]
impl<K: Stored, V: Stored> Operator for WholeTable<K, V> {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> EngineResult<()> {
        let Keyed { keys, rows }: Keyed<Records<Change<K, V>>> = batch.downcast()?;
        let windows = rows.keys(|change| (change.key.clone(), change.start, change.end))?;
        let windows =
            windows.iter().zip(keys.groups()).map(|(key, &group)| Key::in_group(group, key.bytes));
        for (slot, change) in self.rows.locate(windows)?.into_iter().zip(rows.values) {
            *self.rows.values.get_mut(slot) = current(change);
        }
        self.due.get_or_insert_with(|| time::now().saturating_add(self.delay));
        Ok(())
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> EngineResult<()> {
        self.finish(out).await
    }

    async fn finish(&mut self, out: &mut Output) -> EngineResult<()> {
        if self.due.take().is_none() {
            return Ok(());
        }
        let mut scan = self.rows.scan()?;
        while let Some(piece) = scan.next_piece(BATCH_ROWS)? {
            let mut rows = Records::default();
            let results = piece.slots.iter().filter_map(|&slot| piece.values.get(slot));
            results.for_each(|result| rows.push(result.clone(), result.end - 1, NO_WATERMARK));
            out.emit(Batch::new(rows)).await?;
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.rows]
    }
}
