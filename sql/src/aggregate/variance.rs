//! Variance and standard deviation, from exact sums, so that a large mean cancels without error.

use num_bigint::BigInt;

use super::exact::{Exact, divide_half_up, nearest_float, scale};
use super::fold::Fold;
use super::series::{Results, Series};
use super::sum::{Number, Summed};

#[derive(Clone)]
pub(super) struct Variance {
    pub number: Number,
    pub of_sample: bool,
    /// Whether the result is the standard deviation.
    pub is_root: bool,
}

/// The variance as `dividend` times 2^`exponent`, over `divisor`. The exponent is even.
struct Ratio {
    dividend: BigInt,
    exponent: i32,
    divisor: i128,
}

impl Variance {
    fn ratio(&self, summed: &Summed, squares: &Exact) -> Option<Ratio> {
        let degrees = Some(summed.count - i64::from(self.of_sample)).filter(|&it| it > 0)?;
        let (sum, sum_exponent) = summed.finite.to_big();
        let (squares, squares_exponent) = squares.to_big();
        let exponent = squares_exponent.min(2 * sum_exponent).min(0);
        let dividend = ((squares * summed.count) << (squares_exponent - exponent))
            - (sum.pow(2) << (2 * sum_exponent - exponent));
        // It can be negative while a retraction is ahead of its row.
        let dividend = dividend.max(BigInt::ZERO);
        Some(Ratio { dividend, exponent, divisor: i128::from(summed.count) * i128::from(degrees) })
    }

    fn float(&self, Ratio { dividend, exponent, divisor }: Ratio) -> f64 {
        // The power of two is applied last, since a variance can overflow where its root does not.
        let excess = (dividend.bits() & !1) as i32;
        let mut near_one = nearest_float(&dividend, -excess) / divisor as f64;
        let mut exponent = exponent + excess;
        if self.is_root {
            (near_one, exponent) = (near_one.sqrt(), exponent / 2);
        }
        scale(near_one, exponent)
    }

    fn integer(&self, ratio: Ratio) -> BigInt {
        let variance = ratio.dividend / ratio.divisor;
        if self.is_root { variance.sqrt() } else { variance }
    }

    fn decimal(&self, ratio: Ratio, scale: u32, result_scale: u32) -> BigInt {
        let power = |exponent| BigInt::from(10).pow(exponent);
        let divisor = power(2 * scale) * ratio.divisor;
        if !self.is_root {
            return divide_half_up(ratio.dividend * power(result_scale), divisor);
        }
        let doubled_squared: BigInt = ratio.dividend * power(2 * result_scale) * 4 / divisor;
        (doubled_squared.sqrt() + 1) / 2
    }
}

impl Fold for Variance {
    /// The values and their squares.
    type State = (Summed, Exact);

    #[inline]
    fn add(&self, (summed, squares): &mut Self::State, values: &Series, row: usize, weight: i64) {
        if let Some(term) = summed.add(self.number, values, row, weight) {
            squares.add_square(term, weight);
        }
    }

    fn merge(&self, (summed, squares): &mut Self::State, other: &Self::State) {
        summed.merge(&other.0);
        squares.merge(&other.1);
    }

    fn result(&self, (summed, squares): &Self::State, results: &mut Results) {
        let ratio = self.ratio(summed, squares);
        match self.number {
            Number::Float if summed.is_finite() => {
                results.push_float(ratio.map(|it| self.float(it)))
            }
            Number::Float => results.push_float(ratio.map(|_| f64::NAN)),
            Number::Integer => {
                let word = ratio.map(|it| results.fit(self.integer(it).try_into().ok()));
                results.push_word(word);
            }
            Number::Decimal(scale, result_scale) => {
                let unscaled = ratio.map(|it| self.decimal(it, scale, result_scale));
                let unscaled = unscaled.map(|it| results.fit(it.try_into().ok()));
                results.push_decimal(unscaled);
            }
        }
    }

    fn is_blank((summed, squares): &Self::State) -> bool {
        summed.is_blank() && squares.is_zero()
    }

    #[inline]
    fn heap_bytes((summed, squares): &Self::State) -> usize {
        summed.finite.heap_bytes() + squares.heap_bytes()
    }
}
