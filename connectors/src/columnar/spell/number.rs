//! Numbers as Java spells them.

use std::fmt::{Debug, UpperExp};
use std::iter::repeat_n;

#[inline]
pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that give the value back: `100.0`, `1.0E7`, `1.234E-4`.
pub fn float(value: impl Copy + Debug + UpperExp + Into<f64>, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    let text = match wide.abs() {
        f64::INFINITY => if wide < 0.0 { "-Infinity" } else { "Infinity" }.into(),
        size if size == 0.0 || size.is_nan() || (1e-3..1e7).contains(&size) => format!("{value:?}"),
        _ => match format!("{value:E}") {
            text if text.contains('.') => text,
            text => text.replace('E', ".0E"),
        },
    };
    out.extend_from_slice(text.as_bytes());
}

/// With `plain`, all places of the scale. Otherwise no trailing zeros, and an exponent if some stood
/// before the point or the value is below a millionth.
pub fn decimal(unscaled: i128, scale: i8, plain: bool, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let all = buffer.format(unscaled.unsigned_abs());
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
        integer(whole - 1, out);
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
