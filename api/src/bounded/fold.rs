//! Results that take one accumulator for each key, and are combined before they are shuffled.

use std::cmp::Ordering;

use millrace_runtime::batch::Batch;

use super::Groups;
use crate::aggregate::compare;
use crate::records::{Records, Stamps};
use crate::{Aggregate, Result, Stored, Stream, WholeInput, Windowed};

impl<K: Stored, T: Stored> Groups<K, T> {
    /// Aggregates each group. The results so far are restored by `name`.
    pub fn aggregate<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<(K, A::Output)> {
        let windows = self.keyed.window(WholeInput).aggregate(name, aggregate);
        let pairs = windows.map_batches(&format!("{name} (results)"), |batch| {
            let rows: Records<Windowed<K, A::Output>> = batch.downcast()?;
            let pairs = rows.map(|window| (window.key, window.value));
            Ok(Batch::new(Records { stamps: Stamps::default(), ..pairs }))
        });
        Stream { has_time: false, ..pairs }
    }

    /// Folds each group into one row, in any order and grouping. The results so far are restored by
    /// `name`.
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<T> {
        self.absorb(name, "reduction", move |total, row| reduce(total, row.clone()))
    }

    /// For each group, a row with the least value. NaN counts as greater than every number.
    pub fn min_by<V: PartialOrd + 'static>(
        self,
        name: &str,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<T> {
        self.absorb(name, "least row", keep_extreme(Ordering::Less, value_of))
    }

    /// For each group, a row with the greatest value. NaN counts as greater than every number.
    pub fn max_by<V: PartialOrd + 'static>(
        self,
        name: &str,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<T> {
        self.absorb(name, "greatest row", keep_extreme(Ordering::Greater, value_of))
    }

    fn absorb(
        self,
        name: &str,
        kind: &'static str,
        absorb: impl Fn(T, &T) -> T + Send + Sync + 'static,
    ) -> Stream<T> {
        self.aggregate(name, Absorbing { kind, absorb }).flat_map(|(_, row)| row)
    }
}

/// Each of these gives no row for a stream without rows.
impl<T: Stored> Stream<T> {
    /// Aggregates all of a bounded stream. The result so far is restored by `name`.
    pub fn aggregate<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<A::Output> {
        self.group_by(|_| ()).aggregate(name, aggregate).map(|((), result)| result)
    }

    /// Folds all of a bounded stream into one row, in any order and grouping. The result so far is
    /// restored by `name`.
    pub fn reduce(self, name: &str, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        self.group_by(|_| ()).reduce(name, reduce)
    }

    /// A row of a bounded stream with the least value.
    pub fn min_by<V: PartialOrd + 'static>(
        self,
        name: &str,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.group_by(|_| ()).min_by(name, value_of)
    }

    /// A row of a bounded stream with the greatest value.
    pub fn max_by<V: PartialOrd + 'static>(
        self,
        name: &str,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.group_by(|_| ()).max_by(name, value_of)
    }

    /// Each row of a bounded stream once. Rows are the same when they serialise the same.
    pub fn distinct(self, name: &str) -> Self {
        self.group_by(T::clone).aggregate(name, Presence).map(|(row, ())| row)
    }

    /// One row of a bounded stream for each key.
    pub fn distinct_by<K: Stored>(
        self,
        name: &str,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.group_by(key_of).absorb(name, "any row", |kept, _| kept)
    }
}

fn keep_extreme<T: Clone, V: PartialOrd>(
    better: Ordering,
    value_of: impl Fn(&T) -> V,
) -> impl Fn(T, &T) -> T {
    move |best, row| match compare(&value_of(row), &value_of(&best)) == better {
        true => row.clone(),
        false => best,
    }
}

/// An aggregate whose accumulator is a row.
struct Absorbing<F> {
    kind: &'static str,
    absorb: F,
}

impl<T: Stored, F: Fn(T, &T) -> T + Send + Sync + 'static> Aggregate<T> for Absorbing<F> {
    type Accumulator = Option<T>;
    type Output = Option<T>;

    fn create(&self) -> Option<T> {
        None
    }

    #[inline]
    fn add(&self, total: &mut Option<T>, row: &T) -> Result<()> {
        *total = Some(total.take().map_or_else(|| row.clone(), |total| (self.absorb)(total, row)));
        Ok(())
    }

    fn merge(&self, total: &mut Option<T>, other: &Option<T>) -> Result<()> {
        other.iter().try_for_each(|row| self.add(total, row))
    }

    fn result(&self, total: Option<T>) -> Result<Option<T>> {
        Ok(total)
    }

    fn kind(&self) -> String {
        self.kind.into()
    }
}

/// Keeps nothing but the key.
struct Presence;

impl<T> Aggregate<T> for Presence {
    type Accumulator = ();
    type Output = ();

    fn create(&self) {}

    fn add(&self, (): &mut (), _: &T) -> Result<()> {
        Ok(())
    }

    fn merge(&self, (): &mut (), (): &()) -> Result<()> {
        Ok(())
    }

    fn result(&self, (): ()) -> Result<()> {
        Ok(())
    }
}
