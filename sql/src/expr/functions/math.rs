//! Mathematical functions.

use std::f64::consts;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::Float64Array;
use arrow::datatypes::{DataType, Float64Type};
use rand::Rng;

use super::decimal::{decimal_type, overflow};
use crate::expr::binding::{Binding, Body, Call, Functions, Outcome};
use crate::expr::cast::{power_of_ten, strict_cast};
use crate::expr::columns::{Decimal, Double, Finish, Int, Long, Text};
use crate::types::{MAX_PRECISION, decimal_digits};

pub(super) const FUNCTIONS: Functions = &[
    ("abs", |call| same_type(call, f64::abs, |value, _| value.abs())),
    ("sign", |call| same_type(call, sign, |value, one| value.signum() * one)),
    ("round", |call| round(call, Rounding::HalfUp)),
    ("truncate", |call| round(call, Rounding::Down)),
    ("sqrt", |call| real(call, f64::sqrt)),
    ("exp", |call| real(call, f64::exp)),
    ("ln", |call| real(call, f64::ln)),
    ("log10", |call| real(call, f64::log10)),
    ("log2", |call| real(call, |value| value.ln() / consts::LN_2)),
    ("log", log),
    ("power, pow", |call| rowwise!(call, |x: Double, y: Double| -> Double { Some(x.powf(y)) })),
    ("sin", |call| real(call, f64::sin)),
    ("cos", |call| real(call, f64::cos)),
    ("tan", |call| real(call, f64::tan)),
    ("cot", |call| real(call, |angle| 1.0 / angle.tan())),
    ("asin", |call| real(call, f64::asin)),
    ("acos", |call| real(call, f64::acos)),
    ("atan", |call| real(call, f64::atan)),
    ("atan2", |call| rowwise!(call, |y: Double, x: Double| -> Double { Some(y.atan2(x)) })),
    ("sinh", |call| real(call, f64::sinh)),
    ("cosh", |call| real(call, f64::cosh)),
    ("tanh", |call| real(call, f64::tanh)),
    ("degrees", |call| real(call, f64::to_degrees)),
    ("radians", |call| real(call, f64::to_radians)),
    ("pi", |call| constant(call, consts::PI)),
    ("e", |call| constant(call, consts::E)),
    ("bin", |call| rowwise!(call, |value: Long| -> Text { Some(format!("{value:b}")) })),
    ("rand", random),
    ("rand_integer", random_integer),
];

fn sign(value: f64) -> f64 {
    if value == 0.0 { value } else { value.signum() }
}

fn real(call: Call, function: fn(f64) -> f64) -> Outcome<Binding> {
    let params = call.accept(&[Double::param])?;
    call.kernel(params, Double::TYPE, move |args| {
        Ok(Arc::new(Double::read(args.value(0)?)?.array.unary::<_, Float64Type>(function)))
    })
}

fn log(call: Call) -> Outcome<Binding> {
    if call.types.len() == 1 {
        return real(call, f64::ln);
    }
    rowwise!(call, |base: Double, value: Double| -> Double { Some(value.ln() / base.ln()) })
}

fn constant(call: Call, value: f64) -> Outcome<Binding> {
    call.exactly::<0>()?;
    call.kernel(Vec::new(), Double::TYPE, move |args| {
        Ok(Arc::new(Float64Array::from_value(value, args.rows)))
    })
}

/// The type of the first argument, which must be a number.
fn number_type(call: &Call) -> Outcome<DataType> {
    match call.types.first() {
        Some(DataType::Null) => Ok(DataType::Int32),
        Some(number) if number.is_numeric() => Ok(number.clone()),
        _ => Err(call.mismatch()),
    }
}

/// A function whose result has its argument's type. `exact` gets unscaled values, and that of 1.
fn same_type(call: Call, float: fn(f64) -> f64, exact: fn(i128, i128) -> i128) -> Outcome<Binding> {
    call.exactly::<1>()?;
    let result = number_type(&call)?;
    let Some(digits) = decimal_digits(&result) else {
        return call.kernel(vec![Double::TYPE], result.clone(), move |args| {
            let values = each_row!(args, Double::builder(args.rows), |x: Double| Some(float(x)))?;
            strict_cast(&values, &result)
        });
    };
    let (one, limit) = (power_of_ten(digits.1), power_of_ten(digits.0));
    call.kernel(vec![decimal_type(digits)], result.clone(), move |args| {
        let out = Decimal::builder(args.rows).with_data_type(decimal_type(digits));
        let values = each_row!(args, out, |value: Decimal| {
            let value = Some(exact(value, one)).filter(|value| value.abs() < limit);
            Some(value.ok_or_else(|| overflow(&result))?)
        })?;
        strict_cast(&values, &result)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    HalfUp,
    Down,
    Floor,
    Ceiling,
}

impl Rounding {
    /// `value` without its last `digits` digits.
    fn drop_digits(self, value: i128, digits: i64) -> i128 {
        if digits > MAX_PRECISION.into() {
            return 0;
        }
        let unit = power_of_ten(digits as i32);
        let (kept, rest) = (value / unit, value % unit);
        let goes_on = match self {
            Self::HalfUp => rest.abs() >= unit - rest.abs(),
            Self::Down => false,
            Self::Floor => rest < 0,
            Self::Ceiling => rest > 0,
        };
        kept + if goes_on { rest.signum() } else { 0 }
    }

    /// Rounds the digits that `value` prints as, so that 1.005 goes up to 1.01.
    pub fn float(self, value: f64, places: i64, text: &mut String) -> Option<f64> {
        use std::fmt::Write;
        match self {
            Self::Floor => return Some(value.floor()),
            Self::Ceiling => return Some(value.ceil()),
            _ if !value.is_finite() => return Some(value),
            _ => text.clear(),
        }
        // Away from a half, the binary value rounds as its digits do.
        if self == Self::HalfUp && (0..=15).contains(&places) {
            let unit = 10_f64.powi(places as i32);
            let scaled = value * unit;
            if scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 1e-3 {
                return Some(scaled.round() / unit + 0.0);
            }
        }
        write!(text, "{value:e}").ok()?;
        let (mantissa, exponent) = text.split_once('e')?;
        let digits = mantissa.bytes().filter(u8::is_ascii_digit);
        let scale = digits.clone().count() as i64 - 1 - exponent.parse::<i64>().ok()?;
        if places >= scale {
            return Some(value);
        }
        let unscaled = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        let kept = self.drop_digits(unscaled, scale - places) * if value < 0.0 { -1 } else { 1 };
        text.clear();
        write!(text, "{kept}e{}", -places).ok()?;
        text.parse().ok()
    }
}

/// `number[, places]`. A decimal's result has only the places that a literal asks for.
pub(super) fn round(call: Call, rounding: Rounding) -> Outcome<Binding> {
    let call = call.or_default(1, 0);
    let number = number_type(&call)?;
    call.accept(&[Double::param, Int::param])?;
    let Some((precision, scale)) = decimal_digits(&number) else {
        return call.kernel(vec![Double::TYPE, Int::TYPE], number.clone(), move |args| {
            let out = Double::builder(args.rows);
            let values = each_row!(args, out, text = String::new(), |x: Double, places: Int| {
                rounding.float(x, places.into(), &mut text)
            })?;
            strict_cast(&values, &number)
        });
    };
    let digits = match call.integer(1).map(|places| places.clamp(0, scale.into()) as i32) {
        _ if matches!(rounding, Rounding::Floor | Rounding::Ceiling) => (precision, 0),
        _ if number.is_integer() => (precision + 1, 0),
        Some(kept) if kept < scale || call.integer(1) < Some(0) => {
            ((precision - scale + kept + 1).min(MAX_PRECISION.into()), kept)
        }
        _ => (precision, scale),
    };
    let result = if number.is_integer() { number } else { decimal_type(digits) };
    call.kernel(vec![decimal_type((precision, scale)), Int::TYPE], result.clone(), move |args| {
        let out = Decimal::builder(args.rows).with_data_type(decimal_type(digits));
        let values = each_row!(args, out, |value: Decimal, places: Int| {
            let dropped = (i64::from(scale) - i64::from(places)).max(0);
            let zeros = (dropped - i64::from(scale - digits.1)).min(MAX_PRECISION.into());
            let value =
                rounding.drop_digits(value, dropped).checked_mul(power_of_ten(zeros as i32));
            let value = value.filter(|value| value.abs() < power_of_ten(digits.0));
            Some(value.ok_or_else(|| overflow(&result))?)
        })?;
        strict_cast(&values, &result)
    })
}

/// Draws random numbers. A literal seed starts one sequence; any other seeds each row.
fn draws(call: &Call, seeded: bool) -> impl Fn(Option<i64>) -> f64 + use<> {
    use rand::SeedableRng;
    let from_seed = |seed: i64| rand::rngs::StdRng::seed_from_u64(seed as u64);
    let sequence = call.integer(0).filter(|_| seeded).map(from_seed).map(Mutex::new);
    move |seed| match (&sequence, seed) {
        (Some(sequence), _) => sequence.lock().unwrap_or_else(PoisonError::into_inner).random(),
        (None, Some(seed)) if seeded => from_seed(seed).random(),
        _ => rand::rng().random(),
    }
}

/// `[seed]`.
fn random(call: Call) -> Outcome<Binding> {
    let draw = draws(&call, !call.types.is_empty());
    let call = call.or_default(0, 0);
    let params = call.accept(&[Long::param])?;
    let kernel = Body::Volatile(Arc::new(move |args| {
        each_row!(args, Double::builder(args.rows), |seed: Long| Some(draw(Some(seed))))
    }));
    call.bind(params, Double::TYPE, kernel)
}

/// `[seed,] bound`.
fn random_integer(call: Call) -> Outcome<Binding> {
    let seeded = call.types.len() > 1;
    let draw = draws(&call, seeded);
    let params = call.accept(if seeded { &[Long::param, Long::param] } else { &[Long::param] })?;
    let kernel = Body::Volatile(Arc::new(move |args| {
        let (seeds, bounds) =
            (Long::read(args.value(0)?)?, Long::read(args.value(seeded.into())?)?);
        let mut out = Int::builder(args.rows);
        for row in 0..args.rows {
            match bounds.get(row).map(i32::try_from) {
                None => out.append_null(),
                Some(Ok(bound @ 1..)) => {
                    out.append_value((draw(seeds.get(row)) * f64::from(bound)) as i32);
                }
                Some(_) => return Err("the bound must be a positive INT".into()),
            }
        }
        out.into_array()
    }));
    call.bind(params, Int::TYPE, kernel)
}
