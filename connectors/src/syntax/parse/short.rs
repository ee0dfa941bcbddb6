//! The numbers that most data consists of, read eight digits at a time.

const POWERS_OF_TEN: [u64; 19] = {
    let (mut powers, mut at) = ([1; 19], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// A number as JSON spells it, without an exponent and with at most 15 digits on either side of its
/// point and 18 in all.
#[derive(Clone, Copy)]
pub struct ShortNumber {
    is_negative: bool,
    /// Without the point.
    digits: u64,
    /// How many of them follow it.
    pub places: usize,
}

/// Up to eight digits, read at once: their value and how many they are.
#[inline(always)]
fn eight_digits(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?) ^ 0x3030_3030_3030_3030;
    let others = (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080;
    let count = others.trailing_zeros() / 8;
    // Neighbours merge three times: into pairs, fours and all eight.
    let ones = word.unbounded_shl(64 - 8 * count);
    let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

/// The same for 1 to 15 digits.
#[inline(always)]
fn some_digits(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    match eight_digits(bytes, at)? {
        (_, 0) => None,
        (high, 8) => {
            let (low, more) = eight_digits(bytes, at + 8).filter(|&(_, more)| more < 8)?;
            Some((high * POWERS_OF_TEN[more] + low, 8 + more))
        }
        all => Some(all),
    }
}

impl ShortNumber {
    /// The number that starts at `start`, and its end. None is found in the last few bytes.
    #[inline(always)]
    pub fn at(bytes: &[u8], start: usize) -> Option<(Self, usize)> {
        match *bytes.get(start)? {
            b'-' => Self::negative_at(bytes, start),
            _ => Self::unsigned_at(bytes, start),
        }
    }

    #[inline(never)]
    fn negative_at(bytes: &[u8], start: usize) -> Option<(Self, usize)> {
        let (number, end) = Self::unsigned_at(bytes, start + 1)?;
        Some((Self { is_negative: true, ..number }, end))
    }

    #[inline(always)]
    fn unsigned_at(bytes: &[u8], start: usize) -> Option<(Self, usize)> {
        let (digits, count) = some_digits(bytes, start)?;
        if bytes[start] == b'0' && count > 1 {
            return None;
        }
        match bytes.get(start + count)? {
            b'.' => Self::with_fraction(digits, count, bytes, start + count + 1),
            b'e' | b'E' => None,
            _ => Some((Self { is_negative: false, digits, places: 0 }, start + count)),
        }
    }

    #[inline(never)]
    fn with_fraction(whole: u64, count: usize, bytes: &[u8], at: usize) -> Option<(Self, usize)> {
        let (fraction, places) =
            some_digits(bytes, at).filter(|(_, places)| count + places <= 18)?;
        let digits = whole * POWERS_OF_TEN[places] + fraction;
        (!matches!(bytes.get(at + places)?, b'e' | b'E'))
            .then_some((Self { is_negative: false, digits, places }, at + places))
    }

    /// The value, if it is written whole and lies within `max` of zero.
    #[inline(always)]
    pub fn integer(self, max: i64) -> Option<i64> {
        let size = self.digits as i64;
        (self.places == 0 && size <= max).then_some(if self.is_negative { -size } else { size })
    }

    /// The nearest value, if one division of two exact ones gives it.
    #[inline]
    pub fn double(self) -> Option<f64> {
        let size = self.digits as i64 as f64 / POWERS_OF_TEN[self.places] as i64 as f64;
        (self.digits < 1 << 53).then_some(if self.is_negative { -size } else { size })
    }

    /// The unscaled value of a decimal, if it fits without rounding.
    #[inline]
    pub fn decimal(self, precision: u8, scale: i8) -> Option<i128> {
        let zeros = usize::try_from(scale).ok()?.checked_sub(self.places)?;
        let size = self.digits.checked_mul(*POWERS_OF_TEN.get(zeros)?)?;
        let fits = size < POWERS_OF_TEN[usize::from(precision).min(18)];
        fits.then_some(if self.is_negative { -i128::from(size) } else { size.into() })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::syntax::parse::{decimal, float, integer};

    #[test]
    fn each_value_is_what_the_general_parsers_give() {
        let (mut rng, mut found) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..50_000 {
            let letter = |_| *b"01234567890123456789009..-e".choose(&mut rng).unwrap();
            let mut text = Vec::from_iter((0..24).map(letter));
            text.truncate(rng.random_range(0..24));
            text.extend(b",        ");
            let Some((number, end)) = ShortNumber::at(&text, 0) else { continue };
            let (text, scale) = (&text[..end], rng.random_range(0..9));
            assert!(number.integer(127).is_none_or(|it| integer(text, 127) == Ok(it)));
            assert!(number.decimal(9, scale).is_none_or(|it| decimal(text, 9, scale) == Ok(it)));
            let double = float::<f64>(text).unwrap();
            assert!(number.double().is_none_or(|it| it.to_bits() == double.to_bits()));
            found += 1;
        }
        assert!(found > 10_000);
    }
}
