//! `COUNT`, `SUM` and `AVG`.

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use super::exact::{Exact, Term, divide_half_up};
use super::fold::Fold;
use super::series::{Results, Series, blob_to_decimal, word_to_float};

#[derive(Clone)]
pub(super) struct Count;

impl Fold for Count {
    type State = i64;
    const TAKES_NO_WEIGHT: bool = true;

    #[inline]
    fn add(&self, count: &mut i64, _: &Series, _: usize, weight: i64) {
        *count += weight;
    }

    #[inline]
    fn merge(&self, count: &mut i64, other: &i64) {
        *count += other;
    }

    #[inline]
    fn result(&self, count: &i64, results: &mut Results) {
        results.push_word(Some(*count));
    }

    fn is_blank(count: &i64) -> bool {
        *count == 0
    }
}

/// What is made of a sum and a count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Total {
    Sum,
    SumOrZero,
    Mean,
}

impl Total {
    fn exists(self, count: i64) -> bool {
        count > 0 || self == Self::SumOrZero
    }
}

#[derive(Clone)]
pub(super) struct IntegerSum(pub Total);

impl Fold for IntegerSum {
    /// The sum and the count.
    type State = (i128, i64);
    const TAKES_NO_WEIGHT: bool = true;

    #[inline]
    fn add(&self, (sum, count): &mut Self::State, values: &Series, row: usize, weight: i64) {
        *sum += i128::from(values.words[row]) * i128::from(weight);
        *count += weight;
    }

    #[inline]
    fn merge(&self, (sum, count): &mut Self::State, other: &Self::State) {
        *sum += other.0;
        *count += other.1;
    }

    #[inline]
    fn result(&self, &(sum, count): &Self::State, results: &mut Results) {
        let total = self.0.exists(count).then(|| {
            let total = if self.0 == Total::Mean { sum / i128::from(count) } else { sum };
            results.fit(total.try_into().ok())
        });
        results.push_word(total);
    }

    fn is_blank(state: &Self::State) -> bool {
        *state == (0, 0)
    }
}

/// The kind of number that is summed.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Integer,
    Float,
    /// With the scales of the argument and of the result, which is at least as large.
    Decimal(u32, u32),
}

/// The exact sum of any numbers.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summed {
    pub count: i64,
    pub finite: Exact,
    /// How many values are infinite upwards and downwards. NaN is both.
    infinite: [i64; 2],
}

impl Summed {
    /// Returns the value, if it is finite.
    #[inline]
    pub fn add(&mut self, kind: Number, values: &Series, row: usize, weight: i64) -> Option<Term> {
        self.count += weight;
        let term = match kind {
            Number::Integer => Term::of_integer(values.words[row].into()),
            Number::Decimal(..) => Term::of_integer(blob_to_decimal(values.blobs.get(row))),
            Number::Float => match word_to_float(values.words[row]) {
                float if float.is_finite() => Term::of_finite(float),
                float => {
                    self.infinite[0] += weight * i64::from(float != f64::NEG_INFINITY);
                    self.infinite[1] += weight * i64::from(float != f64::INFINITY);
                    return None;
                }
            },
        };
        self.finite.add(term, weight);
        Some(term)
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.finite.merge(&other.finite);
        self.infinite = [0, 1].map(|side| self.infinite[side] + other.infinite[side]);
    }

    pub fn is_finite(&self) -> bool {
        self.infinite == [0, 0]
    }

    pub fn is_blank(&self) -> bool {
        self.count == 0 && self.is_finite() && self.finite.is_zero()
    }

    fn to_f64(&self) -> f64 {
        match self.infinite {
            [0, 0] => self.finite.to_f64(),
            [_, 0] => f64::INFINITY,
            [0, _] => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

/// Of floats or decimals.
#[derive(Clone)]
pub(super) struct ExactSum(pub Total, pub Number);

impl Fold for ExactSum {
    type State = Summed;

    #[inline]
    fn add(&self, summed: &mut Summed, values: &Series, row: usize, weight: i64) {
        summed.add(self.1, values, row, weight);
    }

    fn merge(&self, summed: &mut Summed, other: &Summed) {
        summed.merge(other);
    }

    fn result(&self, summed: &Summed, results: &mut Results) {
        let (exists, is_mean) = (self.0.exists(summed.count), self.0 == Total::Mean);
        let Number::Decimal(scale, result_scale) = self.1 else {
            let divisor = if is_mean { summed.count as f64 } else { 1.0 };
            return results.push_float(exists.then(|| summed.to_f64() / divisor));
        };
        let mean = || {
            let sum = summed.finite.to_integer() * BigInt::from(10).pow(result_scale - scale);
            divide_half_up(sum, summed.count.into()).try_into().ok()
        };
        let total =
            exists.then(|| results.fit(if is_mean { mean() } else { summed.finite.to_i128() }));
        results.push_decimal(total);
    }

    fn is_blank(summed: &Summed) -> bool {
        summed.is_blank()
    }

    #[inline]
    fn heap_bytes(summed: &Summed) -> usize {
        summed.finite.heap_bytes()
    }
}
