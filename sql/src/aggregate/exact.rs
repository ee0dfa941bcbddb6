//! Sums that lose nothing, however far apart their terms are in magnitude.

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A number in base 2^64 over just the places that are in use. A digit has room for 2^63 terms,
/// so nothing is carried until the sum is read, and removing a term undoes exactly its addition.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Exact {
    /// The place of the first digit.
    lowest: i32,
    digits: SmallVec<[i128; 2]>,
}

/// `magnitude` times 2^`exponent`.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub is_negative: bool,
    pub magnitude: u128,
    pub exponent: i32,
}

impl Term {
    #[inline]
    pub fn of_integer(integer: i128) -> Self {
        Self { is_negative: integer < 0, magnitude: integer.unsigned_abs(), exponent: 0 }
    }

    #[inline]
    pub fn of_finite(float: f64) -> Self {
        let bits = float.to_bits();
        let (biased, fraction) = ((bits >> 52 & 0x7ff) as i32, bits & ((1 << 52) - 1));
        let magnitude = (fraction | u64::from(biased > 0) << 52).into();
        Self { is_negative: float < 0.0, magnitude, exponent: biased.max(1) - 1075 }
    }
}

impl Exact {
    #[inline]
    pub fn add(&mut self, term: Term, weight: i64) {
        let sign = if term.is_negative { -weight } else { weight };
        self.add_wide(term.magnitude, term.exponent, sign);
    }

    pub fn add_square(&mut self, term: Term, weight: i64) {
        let (low, high) = (u128::from(term.magnitude as u64), term.magnitude >> 64);
        self.add_wide(low * low, 2 * term.exponent, weight);
        self.add_wide(low * high, 2 * term.exponent + 65, weight);
        self.add_wide(high * high, 2 * term.exponent + 128, weight);
    }

    pub fn merge(&mut self, other: &Self) {
        (other.lowest..)
            .zip(&other.digits)
            .for_each(|(place, &digit)| self.add_digit(place, digit));
    }

    pub fn is_zero(&self) -> bool {
        self.digits.iter().all(|&digit| digit == 0) || self.to_big().0.sign() == Sign::NoSign
    }

    pub fn heap_bytes(&self) -> usize {
        if self.digits.spilled() { self.digits.capacity() * size_of::<i128>() } else { 0 }
    }

    /// A number and the power of two to multiply it by.
    pub fn to_big(&self) -> (BigInt, i32) {
        let number = self.digits.iter().rev().fold(BigInt::ZERO, |sum, digit| (sum << 64) + digit);
        (number, 64 * self.lowest)
    }

    /// The sum of terms that were all integers, if it fits.
    pub fn to_i128(&self) -> Option<i128> {
        let narrow = self.narrow().filter(|_| self.lowest == 0);
        narrow.or_else(|| self.to_integer().try_into().ok())
    }

    /// The sum of terms that were all integers.
    pub fn to_integer(&self) -> BigInt {
        let (number, exponent) = self.to_big();
        number << exponent.max(0)
    }

    /// The nearest float.
    pub fn to_f64(&self) -> f64 {
        match self.narrow() {
            Some(number) => scale(number as f64, 64 * self.lowest),
            None => {
                let (number, exponent) = self.to_big();
                nearest_float(&number, exponent)
            }
        }
    }

    /// The digits as one number, where that needs no allocation.
    fn narrow(&self) -> Option<i128> {
        let next = |sum: i128, digit: &i128| {
            (i128::from(i64::try_from(sum).ok()?) << 64).checked_add(*digit)
        };
        self.digits.iter().rev().try_fold(0, next)
    }

    #[inline]
    fn add_wide(&mut self, magnitude: u128, exponent: i32, sign: i64) {
        for (half, exponent) in
            [(magnitude as u64, exponent), ((magnitude >> 64) as u64, exponent + 64)]
        {
            let shifted = u128::from(half) << (exponent & 63);
            self.add_digit(exponent >> 6, i128::from(shifted as u64) * i128::from(sign));
            self.add_digit((exponent >> 6) + 1, (shifted >> 64) as i128 * i128::from(sign));
        }
    }

    #[inline]
    fn add_digit(&mut self, place: i32, digit: i128) {
        if digit == 0 {
            return;
        }
        if !(self.lowest..self.lowest + self.digits.len() as i32).contains(&place) {
            self.reach(place);
        }
        self.digits[(place - self.lowest) as usize] += digit;
    }

    fn reach(&mut self, place: i32) {
        if self.digits.is_empty() {
            self.lowest = place;
        }
        while place < self.lowest {
            self.digits.insert(0, 0);
            self.lowest -= 1;
        }
        self.digits.resize(self.digits.len().max((place - self.lowest) as usize + 1), 0);
    }
}

/// The float nearest to `number` times 2^`exponent`.
pub(super) fn nearest_float(number: &BigInt, exponent: i32) -> f64 {
    let dropped = number.bits().saturating_sub(64);
    let top = u64::try_from(number.magnitude() >> dropped).unwrap_or_default();
    // The last bit stands for all that were dropped, so that a near tie is not taken for a tie.
    let is_inexact = number.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    let magnitude = scale((top | u64::from(is_inexact)) as f64, exponent + dropped as i32);
    if number.sign() == Sign::Minus { -magnitude } else { magnitude }
}

/// `float` times 2^`exponent`, in steps that are floats themselves.
pub(super) fn scale(mut float: f64, mut exponent: i32) -> f64 {
    while exponent != 0 {
        let step = exponent.clamp(-1000, 1000);
        float *= f64::from_bits(((1023 + step) as u64) << 52);
        exponent -= step;
    }
    float
}

/// `dividend / divisor` for a positive divisor, with a half rounded away from zero.
pub(super) fn divide_half_up(dividend: BigInt, divisor: BigInt) -> BigInt {
    let half = if dividend.sign() == Sign::Minus { -&divisor } else { divisor.clone() };
    (dividend * 2 + half) / (divisor * 2)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn sum(terms: impl IntoIterator<Item = (f64, i64)>) -> Exact {
        let mut sum = Exact::default();
        terms.into_iter().for_each(|(float, weight)| sum.add(Term::of_finite(float), weight));
        sum
    }

    #[test]
    fn two_floats_add_up_as_the_processor_rounds_them_whatever_else_came_and_went() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut finite = || f64::from_bits(random.random::<u64>() % (0x7ff << 52));
            let (a, far, passing) = (finite(), finite(), finite());
            let near = a * random.random_range(-1.0..1.0);
            for b in [far, -far, near] {
                assert_eq!(sum([(a, 1), (b, 1)]).to_f64(), a + b, "{a:e} + {b:e}");
                assert_eq!(sum([(passing, 1), (a, 1), (b, 1), (passing, -1)]).to_f64(), a + b);
            }
        }
    }

    #[test]
    fn a_sum_may_pass_through_overflow() {
        assert_eq!(sum([(f64::MAX, 1), (f64::MAX, 1), (-f64::MAX, 1)]).to_f64(), f64::MAX);
        assert_eq!(sum([(f64::MAX, 1), (f64::MAX, 1)]).to_f64(), f64::INFINITY);
        assert!(sum([(0.5, 1), (0.5, 1), (1.0, -1)]).is_zero());
    }

    #[test]
    fn the_widest_integers_are_squared_exactly() {
        for integer in [i128::MIN, i128::MAX, -1, 1 << 64, 0] {
            let mut squares = Exact::default();
            squares.add_square(Term::of_integer(integer), 1);
            assert_eq!(squares.to_integer(), BigInt::from(integer).pow(2));
        }
    }
}
