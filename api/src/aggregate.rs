//! Aggregates: the trait, and the common ones.

use std::any::type_name;
use std::cmp::Ordering;

use crate::{Data, Result, Stored};

/// Sums up rows of type `T`, in any order and grouping.
///
/// Because accumulators can be merged, rows are combined before they are shuffled, and a row costs
/// the same however many hopping windows hold it. A tuple of aggregates is an aggregate too.
pub trait Aggregate<T>: Send + Sync + 'static {
    /// What is kept for each key and window.
    type Accumulator: Stored;
    /// The result.
    type Output: Data;

    /// The accumulator of no rows.
    fn create(&self) -> Self::Accumulator;

    /// Adds a row.
    fn add(&self, accumulator: &mut Self::Accumulator, row: &T) -> Result<()>;

    /// Adds all the rows that `other` holds.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<()>;

    /// The result, for an accumulator of at least one row.
    fn result(&self, accumulator: Self::Accumulator) -> Result<Self::Output>;

    /// Tells aggregates with the same type of accumulator apart, so that a checkpoint of one is not
    /// restored into another.
    fn kind(&self) -> String {
        String::new()
    }
}

/// The number of rows.
#[derive(Debug, Clone, Copy)]
pub struct Count;

impl<T> Aggregate<T> for Count {
    type Accumulator = u64;
    type Output = u64;

    fn create(&self) -> u64 {
        0
    }

    #[inline]
    fn add(&self, count: &mut u64, _: &T) -> Result<()> {
        *count += 1;
        Ok(())
    }

    #[inline]
    fn merge(&self, count: &mut u64, other: &u64) -> Result<()> {
        *count += other;
        Ok(())
    }

    fn result(&self, count: u64) -> Result<u64> {
        Ok(count)
    }

    fn kind(&self) -> String {
        "count".into()
    }
}

/// A number that [`Sum`] and [`Mean`] can add up.
pub trait Summand: Data {
    /// Wide enough that only the result, and no partial sum, can overflow.
    type Total: Stored + Copy + Default + std::ops::AddAssign;

    /// The number as a total.
    fn widen(self) -> Self::Total;

    /// The total as a number, if it fits.
    fn narrow(total: Self::Total) -> Option<Self>;

    /// The total, to divide.
    fn as_float(total: Self::Total) -> f64;
}

macro_rules! summands {
    ($total:ty: $($number:ty),* => $narrow:expr) => {$(
        impl Summand for $number {
            type Total = $total;

            #[inline]
            fn widen(self) -> $total {
                self as $total
            }

            #[inline]
            fn narrow(total: $total) -> Option<Self> {
                $narrow(total)
            }

            fn as_float(total: $total) -> f64 {
                total as f64
            }
        }
    )*};
}

summands!(i128: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize => |total| Self::try_from(total).ok());
summands!(f64: f32, f64 => |total| Some(total as Self));

macro_rules! of_a_value {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub struct $name<F>(F);

        impl<F> $name<F> {
            /// Aggregates what `value` gives for each row.
            pub fn of(value: F) -> Self {
                Self(value)
            }
        }
    )*};
}

of_a_value! {
    /// The sum of a number. A sum that does not fit the number's type is an error.
    Sum;
    /// The arithmetic mean of a number.
    Mean;
    /// The least of some value. NaN counts as greater than every number.
    Min;
    /// The greatest of some value. NaN counts as greater than every number.
    Max;
}

impl<T, N: Summand, F: Fn(&T) -> N + Send + Sync + 'static> Aggregate<T> for Sum<F> {
    type Accumulator = N::Total;
    type Output = N;

    fn create(&self) -> N::Total {
        N::Total::default()
    }

    #[inline]
    fn add(&self, total: &mut N::Total, row: &T) -> Result<()> {
        self.merge(total, &self.0(row).widen())
    }

    #[inline]
    fn merge(&self, total: &mut N::Total, other: &N::Total) -> Result<()> {
        *total += *other;
        Ok(())
    }

    #[inline]
    fn result(&self, total: N::Total) -> Result<N> {
        let overflow = || format!("a sum does not fit in {}. Sum a wider type", type_name::<N>());
        N::narrow(total).ok_or_else(|| overflow().into())
    }

    fn kind(&self) -> String {
        "sum".into()
    }
}

impl<T, N: Summand, F: Fn(&T) -> N + Send + Sync + 'static> Aggregate<T> for Mean<F> {
    type Accumulator = (N::Total, u64);
    type Output = f64;

    fn create(&self) -> Self::Accumulator {
        Default::default()
    }

    #[inline]
    fn add(&self, accumulator: &mut Self::Accumulator, row: &T) -> Result<()> {
        self.merge(accumulator, &(self.0(row).widen(), 1))
    }

    #[inline]
    fn merge(
        &self,
        (total, count): &mut Self::Accumulator,
        other: &Self::Accumulator,
    ) -> Result<()> {
        *total += other.0;
        *count += other.1;
        Ok(())
    }

    fn result(&self, (total, count): Self::Accumulator) -> Result<f64> {
        Ok(N::as_float(total) / count as f64)
    }

    fn kind(&self) -> String {
        "mean".into()
    }
}

/// Orders a value that is not equal to itself last, so that the order of rows does not matter.
#[inline]
pub(crate) fn compare<V: PartialOrd>(a: &V, b: &V) -> Ordering {
    let is_nan = |value: &V| value.partial_cmp(value).is_none();
    a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}

macro_rules! extremes {
    ($($name:ident: $kind:literal if $better:ident;)*) => {$(
        impl<T, V, F> Aggregate<T> for $name<F>
        where
            V: Stored + PartialOrd,
            F: Fn(&T) -> V + Send + Sync + 'static,
        {
            type Accumulator = Option<V>;
            type Output = V;

            fn create(&self) -> Option<V> {
                None
            }

            #[inline]
            fn add(&self, best: &mut Option<V>, row: &T) -> Result<()> {
                self.merge(best, &Some(self.0(row)))
            }

            #[inline]
            fn merge(&self, best: &mut Option<V>, other: &Option<V>) -> Result<()> {
                if let Some(other) = other
                    && best.as_ref().is_none_or(|best| compare(other, best).$better())
                {
                    *best = Some(other.clone());
                }
                Ok(())
            }

            fn result(&self, best: Option<V>) -> Result<V> {
                best.ok_or_else(|| concat!("there is no ", $kind, " of no rows").into())
            }

            fn kind(&self) -> String {
                $kind.into()
            }
        }
    )*};
}

extremes! {
    Min: "minimum" if is_lt;
    Max: "maximum" if is_gt;
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<T, $($part: Aggregate<T>),*> Aggregate<T> for ($($part,)*) {
            type Accumulator = ($($part::Accumulator,)*);
            type Output = ($($part::Output,)*);

            fn create(&self) -> Self::Accumulator {
                ($(self.$index.create(),)*)
            }

            #[inline]
            fn add(&self, parts: &mut Self::Accumulator, row: &T) -> Result<()> {
                $(self.$index.add(&mut parts.$index, row)?;)*
                Ok(())
            }

            #[inline]
            fn merge(&self, parts: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<()> {
                $(self.$index.merge(&mut parts.$index, &other.$index)?;)*
                Ok(())
            }

            fn result(&self, parts: Self::Accumulator) -> Result<Self::Output> {
                Ok(($(self.$index.result(parts.$index)?,)*))
            }

            fn kind(&self) -> String {
                [$(self.$index.kind()),*].join(", ")
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run<T, A: Aggregate<T>>(aggregate: A, rows: &[T]) -> Result<A::Output> {
        let mut accumulator = aggregate.create();
        rows.iter().try_for_each(|row| aggregate.add(&mut accumulator, row))?;
        aggregate.result(accumulator)
    }

    #[test]
    fn only_a_sum_that_ends_out_of_range_overflows() {
        let sum = Sum::of(|n: &i64| *n);
        assert_eq!(run(sum, &[i64::MAX, 1, -2]).unwrap(), i64::MAX - 1);
        assert!(run(sum, &[i64::MAX, 1]).unwrap_err().to_string().contains("does not fit in i64"));
    }

    #[test]
    fn nan_gives_the_same_extremes_in_any_order() {
        let value = |n: &f64| *n;
        for rows in [[f64::NAN, 1.0, 2.0], [2.0, 1.0, f64::NAN]] {
            let (least, greatest, count) =
                run((Min::of(value), Max::of(value), Count), &rows).unwrap();
            assert_eq!((least, greatest.is_nan(), count), (1.0, true, 3));
        }
        assert_eq!(run(Mean::of(|n: &u8| *n), &[200, 101]).unwrap(), 150.5);
    }
}
