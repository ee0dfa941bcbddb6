//! Windows of a number of rows.

use smallvec::SmallVec;

use super::fold::{Aggregating, Collecting, Fold, Reducing};
use crate::{Aggregate, Data, KeyedStream, Stored, Stream};

/// Each key's rows, cut into windows by their number in order of arrival. Rows after the last
/// full slide wait for more, also when the input ends.
#[must_use = "windows do nothing until they are aggregated or reduced"]
#[derive(Clone)]
pub struct CountWindows<K, T> {
    keyed: KeyedStream<K, T>,
    size: u64,
    slide: u64,
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// A window of every `size` rows of a key.
    pub fn count_window(self, size: u64) -> CountWindows<K, T> {
        self.sliding_count_window(size, size)
    }

    /// After every `slide` rows of a key, a window of its last `size` rows or as many as it has.
    pub fn sliding_count_window(self, size: u64, slide: u64) -> CountWindows<K, T> {
        if size == 0 || slide == 0 {
            self.stream.job.refuse("a count window's size and slide must be at least 1".into());
        }
        CountWindows { keyed: self, size, slide }
    }
}

impl<K: Stored, T: Stored> CountWindows<K, T> {
    /// Emits each window's key and aggregate, at the time of its last row. The open windows are
    /// restored by `name`.
    pub fn aggregate<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<(K, A::Output)> {
        self.fold(name, Aggregating(aggregate))
    }

    /// The same, folding each window's rows in order.
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<(K, T)> {
        self.fold(name, Reducing(reduce))
    }

    /// Emits what `apply` makes of each window's key and rows.
    pub fn apply<I: IntoIterator<Item: Data>>(
        self,
        name: &str,
        apply: impl Fn(K, Vec<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.fold(name, Collecting).flat_map(move |(key, rows)| apply(key, rows))
    }

    fn fold<F: Fold<T>>(self, name: &str, fold: F) -> Stream<(K, F::Output)> {
        let Self { keyed, size, slide } = self;
        let mut process = keyed.process(name);
        // The rows of the current slide, and the open windows in the order in which they end.
        let name = format!("{} of {size} rows every {slide}", fold.kind());
        let state = process.value::<(u64, SmallVec<[Option<F::Accumulator>; 2]>)>(&*name);
        process.on_row(move |context, row| {
            let (mut seen, mut open) = state.take(context)?.unwrap_or_default();
            let holding_the_row = size.saturating_add(seen) / slide;
            open.resize_with(holding_the_row as usize, || None);
            open.iter_mut().try_for_each(|window| fold.add(window, &row))?;
            seen = (seen + 1) % slide;
            if seen == 0
                && !open.is_empty()
                && let Some(window) = open.remove(0)
            {
                context.emit((context.key()?, fold.result(window)?));
            }
            if seen == 0 && open.is_empty() { Ok(()) } else { state.set(context, (seen, open)) }
        })
    }
}
