//! Numbers as Java spells them.

use std::borrow::Cow;
use std::fmt::UpperExp;
use std::iter::repeat_n;

/// The digits of a value below 100 million, the first in the lowest byte.
#[inline(always)]
fn eight_digits(value: u64) -> u64 {
    // Halves part three times: into fours, pairs and ones.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = high | (fours - 100 * high) << 16;
    let high = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    high | (pairs - 10 * high) << 8
}

#[inline(always)]
pub fn integer(value: i64, out: &mut Vec<u8>) {
    const ZEROS: u64 = 0x3030_3030_3030_3030;
    const EIGHT_PLACES: i64 = 100_000_000;
    let (first, rest) = match value {
        0..EIGHT_PLACES => (value, None),
        EIGHT_PLACES..10_000_000_000_000_000 => (value / EIGHT_PLACES, Some(value % EIGHT_PLACES)),
        _ => return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    };
    let digits = eight_digits(first as u64);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    let end = out.len() + 8 - zeros as usize;
    out.extend_from_slice(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes());
    out.truncate(end);
    if let Some(rest) = rest {
        out.extend_from_slice(&(eight_digits(rest as u64) | ZEROS).to_le_bytes());
    }
}

/// The shortest digits that give the value back: `100.0`, `1.0E7`, `1.234E-4`.
pub fn float(value: impl Copy + zmij::Float + UpperExp + Into<f64>, out: &mut Vec<u8>) {
    let (wide, mut buffer): (f64, _) = (value.into(), zmij::Buffer::new());
    let text: Cow<str> = match wide.abs() {
        f64::INFINITY => if wide < 0.0 { "-Infinity" } else { "Infinity" }.into(),
        size if size == 0.0 || size.is_nan() || (1e-3..1e7).contains(&size) => {
            buffer.format(value).into()
        }
        _ => match format!("{value:E}") {
            text if text.contains('.') => text.into(),
            text => text.replace('E', ".0E").into(),
        },
    };
    out.extend_from_slice(text.as_bytes());
}

/// With `plain`, all places of the scale. Otherwise no trailing zeros, and an exponent if some stood
/// before the point or the value is below a millionth.
pub fn decimal(unscaled: i128, scale: i8, plain: bool, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let all = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(narrow) => buffer.format(narrow),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let digits = if plain { all } else { all.trim_end_matches('0') }.as_bytes();
    let Some((first, rest)) = digits.split_first() else { return out.push(b'0') };
    if unscaled < 0 {
        out.push(b'-');
    }
    // How many digits stand before the point; negative if zeros follow it first.
    let whole = all.len() as isize - isize::from(scale);
    if !plain && (whole > digits.len() as isize || whole < -5) {
        out.push(*first);
        if !rest.is_empty() {
            out.push(b'.');
            out.extend_from_slice(rest);
        }
        out.extend_from_slice(if whole > 0 { b"E+" } else { b"E" });
        integer(whole as i64 - 1, out);
    } else if whole <= 0 {
        out.extend_from_slice(b"0.");
        out.extend(repeat_n(b'0', whole.unsigned_abs()));
        out.extend_from_slice(digits);
    } else {
        let (before, after) = digits.split_at(digits.len().min(whole as usize));
        out.extend_from_slice(before);
        out.extend(repeat_n(b'0', whole as usize - before.len()));
        if !after.is_empty() {
            out.push(b'.');
            out.extend_from_slice(after);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(write: impl Fn(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn integers_of_every_length_are_spelled_in_full() {
        let edges = (0..19).flat_map(|zeros| [-1, 0, 1].map(|step| 10_i64.pow(zeros) + step));
        let spread = (0..100_000).map(|n: i64| n.wrapping_mul(0x1e37_79b9_7f4a_7c15) >> (n % 64));
        for value in edges.chain(spread).chain(0..10_000).chain([i64::MIN, i64::MAX]) {
            assert_eq!(spelled(|out| integer(value, out)), value.to_string());
        }
    }

    #[test]
    fn floats_take_an_exponent_outside_a_thousandth_to_ten_million() {
        for text in ["0.001", "9.99E-4", "9999999.0", "1.0E7", "-0.0", "NaN", "-Infinity"] {
            assert_eq!(spelled(|out| float(text.parse::<f64>().unwrap(), out)), text);
            assert_eq!(spelled(|out| float(text.parse::<f32>().unwrap(), out)), text);
        }
    }

    #[test]
    fn decimals_lose_their_trailing_zeros_unless_plain() {
        for (unscaled, scale, short, plain) in [
            (0, 2, "0", "0.00"),
            (12_050, 2, "120.5", "120.50"),
            (-12_000, 2, "-1.2E+2", "-120.00"),
            (100, 2, "1", "1.00"),
            (100, 8, "0.000001", "0.00000100"),
            (12, 8, "1.2E-7", "0.00000012"),
            (7, 0, "7", "7"),
        ] {
            assert_eq!(spelled(|out| decimal(unscaled, scale, false, out)), short);
            assert_eq!(spelled(|out| decimal(unscaled, scale, true, out)), plain);
        }
    }
}
