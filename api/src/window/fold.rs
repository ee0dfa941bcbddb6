//! Aggregates and reduce functions behind one trait.

use crate::{Aggregate, Data, Result, Stored};

/// What is done with a window's rows. `None` is the accumulator of no rows.
pub(crate) trait Fold<T>: Send + Sync + 'static {
    type Accumulator: Stored;
    type Output: Data;
    const CAN_COMBINE: bool;

    fn kind(&self) -> String;
    fn add(&self, into: &mut Option<Self::Accumulator>, row: &T) -> Result<()>;
    fn merge(&self, into: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<()>;
    fn result(&self, accumulator: Self::Accumulator) -> Result<Self::Output>;
}

pub(crate) struct Aggregating<A>(pub A);

impl<T, A: Aggregate<T>> Fold<T> for Aggregating<A> {
    type Accumulator = A::Accumulator;
    type Output = A::Output;
    const CAN_COMBINE: bool = true;

    fn kind(&self) -> String {
        format!("aggregate ({})", self.0.kind())
    }

    #[inline]
    fn add(&self, into: &mut Option<A::Accumulator>, row: &T) -> Result<()> {
        self.0.add(into.get_or_insert_with(|| self.0.create()), row)
    }

    #[inline]
    fn merge(&self, into: &mut A::Accumulator, other: &A::Accumulator) -> Result<()> {
        self.0.merge(into, other)
    }

    #[inline]
    fn result(&self, accumulator: A::Accumulator) -> Result<A::Output> {
        self.0.result(accumulator)
    }
}

pub(crate) struct Reducing<F>(pub F);

impl<T: Stored, F: Fn(T, T) -> T + Send + Sync + 'static> Fold<T> for Reducing<F> {
    type Accumulator = T;
    type Output = T;
    const CAN_COMBINE: bool = false;

    fn kind(&self) -> String {
        "reduction".into()
    }

    #[inline]
    fn add(&self, into: &mut Option<T>, row: &T) -> Result<()> {
        *into = Some(match into.take() {
            Some(total) => self.0(total, row.clone()),
            None => row.clone(),
        });
        Ok(())
    }

    fn merge(&self, into: &mut T, other: &T) -> Result<()> {
        *into = self.0(into.clone(), other.clone());
        Ok(())
    }

    fn result(&self, total: T) -> Result<T> {
        Ok(total)
    }
}

/// Keeps the rows themselves.
pub(crate) struct Collecting;

impl<T: Stored> Fold<T> for Collecting {
    type Accumulator = Vec<T>;
    type Output = Vec<T>;
    const CAN_COMBINE: bool = true;

    fn kind(&self) -> String {
        "rows".into()
    }

    fn add(&self, into: &mut Option<Vec<T>>, row: &T) -> Result<()> {
        into.get_or_insert_default().push(row.clone());
        Ok(())
    }

    fn merge(&self, into: &mut Vec<T>, other: &Vec<T>) -> Result<()> {
        into.extend_from_slice(other);
        Ok(())
    }

    fn result(&self, rows: Vec<T>) -> Result<Vec<T>> {
        Ok(rows)
    }
}
