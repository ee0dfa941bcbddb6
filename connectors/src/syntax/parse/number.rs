//! Numbers and booleans.

use std::str::FromStr;

use super::Parsed;

const NOT_A_NUMBER: &str = "write a number as in -1234.5: with ASCII digits, any `-` in front, and no \
                            unit or thousands separator";
const COMMA: &str = "a comma could set off thousands or start the fraction; remove it, or set \
                     'decimal-separator' = ','";
const OUT_OF_RANGE: &str = "it is out of range; declare a wider type";

/// `true`, `t`, `yes`, `y` or `1`, or their opposites, in any letter case.
pub fn boolean(text: &[u8]) -> Parsed<bool> {
    let is_one_of =
        |words: [&str; 5]| words.iter().any(|w| text.eq_ignore_ascii_case(w.as_bytes()));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if is_one_of(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err("write true or false")
    }
}

/// A whole number in `-max - 1 ..= max`, however it is written: `12`, `12.0` or `1.2e1`.
pub fn integer(text: &[u8], max: i64) -> Parsed<i64> {
    let value = if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        text.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'))
    } else {
        match scaled(text, 0)? {
            (value, true) => i64::try_from(value).map_err(|_| OUT_OF_RANGE)?,
            (_, false) => return Err("it has a fraction; declare DECIMAL or DOUBLE"),
        }
    };
    if (-max - 1..=max).contains(&value) { Ok(value) } else { Err(OUT_OF_RANGE) }
}

/// The unscaled value of a decimal, rounded half away from zero.
pub fn decimal(text: &[u8], precision: u8, scale: i8) -> Parsed<i128> {
    let (value, _) = scaled(text, scale)?;
    let fits = value.unsigned_abs() < 10_u128.saturating_pow(precision.into());
    if fits { Ok(value) } else { Err(OUT_OF_RANGE) }
}

pub fn float<F: FromStr + Into<f64>>(text: &[u8]) -> Parsed<f64> {
    let parsed = str::from_utf8(text).ok().and_then(|text| text.parse::<F>().ok());
    let value: f64 =
        parsed.ok_or_else(|| if text.contains(&b',') { COMMA } else { NOT_A_NUMBER })?.into();
    let overflowed = value.is_infinite() && text.iter().any(u8::is_ascii_digit);
    if overflowed { Err(OUT_OF_RANGE) } else { Ok(value) }
}

/// `1234.5` for `1.234,5`. Dots may only set off thousands.
pub fn with_decimal_point(text: &[u8]) -> Parsed<Vec<u8>> {
    let (whole, fraction) = text.split_at(memchr::memchr(b',', text).unwrap_or(text.len()));
    let mut groups = whole.split(|&byte| byte == b'.');
    let mut number = groups.next().unwrap_or_default().to_vec();
    let may_be_grouped = matches!(sign(&number).1, [b'1'..=b'9', rest @ ..] if rest.len() < 3);
    for group in groups {
        if group.len() != 3 || !may_be_grouped {
            return Err("'decimal-separator' is `,`, so `.` can only set off thousands");
        }
        number.extend_from_slice(group);
    }
    if let [_, digits @ ..] = fraction {
        number.push(b'.');
        number.extend_from_slice(digits);
    }
    Ok(number)
}

/// The number times ten to the `scale`, rounded, and whether rounding left it as it was.
fn scaled(text: &[u8], scale: i8) -> Parsed<(i128, bool)> {
    let (negative, text) = sign(text);
    let (whole, rest) = digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
    let count = (whole.len() + fraction.len()) as i64;
    if count == 0 {
        return Err(NOT_A_NUMBER);
    }
    let shift = exponent(rest)? + i64::from(scale) - fraction.len() as i64;
    let kept = count + shift.min(0);
    let (mut value, mut exact, mut round_up) = (0_i128, true, false);
    for (place, digit) in (0..).zip(whole.iter().chain(fraction).map(|digit| digit - b'0')) {
        if place < kept {
            let next = value.checked_mul(10).and_then(|value| value.checked_add(digit.into()));
            value = next.ok_or(OUT_OF_RANGE)?;
        } else {
            exact &= digit == 0;
            round_up |= place == kept && digit >= 5;
        }
    }
    if shift > 0 && value != 0 {
        let factor = u32::try_from(shift).ok().and_then(|shift| 10_i128.checked_pow(shift));
        value = factor.and_then(|factor| value.checked_mul(factor)).ok_or(OUT_OF_RANGE)?;
    }
    let value = value.checked_add(round_up.into()).ok_or(OUT_OF_RANGE)?;
    Ok((if negative { -value } else { value }, exact))
}

fn exponent(text: &[u8]) -> Parsed<i64> {
    let (negative, text) = match text {
        [] => return Ok(0),
        [b'e' | b'E', rest @ ..] => sign(rest),
        [b',', ..] => return Err(COMMA),
        _ => return Err(NOT_A_NUMBER),
    };
    let (digits @ [_, ..], []) = digits(text) else { return Err(NOT_A_NUMBER) };
    let size =
        digits.iter().fold(0, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
    Ok(if negative { -size } else { size })
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Splits `text` after its leading digits.
pub(super) fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_every_digit_and_round_half_away_from_zero() {
        let nines = "9".repeat(38);
        assert_eq!(decimal(nines.as_bytes(), 38, 0), Ok(nines.parse().unwrap()));
        for (text, unscaled) in [
            ("1.005", 101),
            ("-1.005", -101),
            ("1.00499999999999999999999999999999999999999999", 100),
            ("1E+2", 10_000),
            ("5e-3", 1),
            ("5e-4", 0),
            ("0e99999999999999999999", 0),
            (".5", 50),
        ] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), Ok(unscaled), "{text}");
        }
        for text in ["1000", "999.995", "1e400"] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), Err(OUT_OF_RANGE), "{text}");
        }
        for text in ["", "-", ".", "1e", "1 000", "$1", "1.2.3"] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), Err(NOT_A_NUMBER), "{text}");
        }
    }

    #[test]
    fn integers_are_neither_wrapped_nor_cut() {
        assert_eq!(integer(b"-9223372036854775808", i64::MAX), Ok(i64::MIN));
        assert_eq!(integer(b"9223372036854775808", i64::MAX), Err(OUT_OF_RANGE));
        assert_eq!(integer(b"128", 127), Err(OUT_OF_RANGE));
        assert_eq!(integer(b"1.20e1", 127), Ok(12));
        assert!(integer(b"1.7", 127).is_err());
        assert_eq!(integer(b"1,000", i64::MAX), Err(COMMA));
    }

    #[test]
    fn beside_a_decimal_comma_a_dot_only_sets_off_thousands() {
        assert_eq!(with_decimal_point(b"-1.234.567,5").unwrap(), b"-1234567.5");
        for text in ["1.5", "0.123", "1234.567"] {
            assert!(with_decimal_point(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn floats_do_not_overflow_to_infinity() {
        assert_eq!(float::<f32>(b"1e39"), Err(OUT_OF_RANGE));
        assert_eq!(float::<f64>(b"-Infinity"), Ok(f64::NEG_INFINITY));
    }
}
