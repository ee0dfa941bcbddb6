//! Each key's result so far, after every row.

use crate::aggregate::compare;
use crate::{Aggregate, KeyedStream, Max, Min, Stored, Stream, Sum, Summand};

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// For each row, emits its key and the aggregate of that key's rows so far. The accumulators
    /// are restored by `name`.
    pub fn running<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<(K, A::Output)> {
        let mut process = self.process(name);
        let state = process.value::<A::Accumulator>(&*format!("running {}", aggregate.kind()));
        process.on_row(move |context, row| {
            let result = state.update(context, |accumulator| {
                let accumulator = accumulator.get_or_insert_with(|| aggregate.create());
                aggregate.add(accumulator, &row)?;
                aggregate.result(accumulator.clone())
            })??;
            context.emit((context.key()?, result));
            Ok(())
        })
    }

    /// [`Self::running`] with [`Sum`].
    pub fn sum<N: Summand>(
        self,
        name: &str,
        value: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Stream<(K, N)> {
        self.running(name, Sum::of(value))
    }

    /// [`Self::running`] with [`Min`].
    pub fn min<V: Stored + PartialOrd>(
        self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<(K, V)> {
        self.running(name, Min::of(value))
    }

    /// [`Self::running`] with [`Max`].
    pub fn max<V: Stored + PartialOrd>(
        self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<(K, V)> {
        self.running(name, Max::of(value))
    }

    /// For each row, emits the first row of its key that has the least value so far.
    pub fn min_by<V: PartialOrd>(
        self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<T> {
        self.reduce(
            name,
            move |best, row| if compare(&value(&row), &value(&best)).is_lt() { row } else { best },
        )
    }

    /// For each row, emits the first row of its key that has the greatest value so far.
    pub fn max_by<V: PartialOrd>(
        self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<T> {
        self.reduce(
            name,
            move |best, row| if compare(&value(&row), &value(&best)).is_gt() { row } else { best },
        )
    }
}
