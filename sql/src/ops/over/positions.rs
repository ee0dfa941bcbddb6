//! Where rows stand in an order by columns, and how far apart that is for a `RANGE` frame.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, Schema};
use millrace_runtime::{Error, Result};

use super::Units;
use super::walk::Functions;
use crate::batch::{OrEngineError, Packed, SortKey, encode_sort_keys};
use crate::ops::common::per_milli;

const DAY_MILLIS: i128 = 86_400_000;

fn measures_distance(functions: &Functions) -> bool {
    let ranges = functions.frames.iter().filter(|(frame, _)| frame.units == Units::Range);
    ranges.flat_map(|(frame, _)| [frame.start, frame.end]).flatten().any(|bound| bound != 0)
}

/// Refuses a frame whose bounds have no meaning in `order`.
pub(super) fn check(input: &Schema, order: &[SortKey], functions: &Functions) -> Result<()> {
    let is_measurable = |key: &SortKey| {
        let data_type = input.field(key.column).data_type();
        data_type.is_numeric()
            || matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Time32(_))
    };
    if measures_distance(functions) && !matches!(order, [key] if is_measurable(key)) {
        return Err(Error::Invalid(
            "a RANGE frame with a distance must be ordered by one number, date or time. Use ROWS \
             to count rows instead"
                .into(),
        ));
    }
    Ok(())
}

pub(super) struct Positions {
    pub sort_keys: Packed,
    values: Values,
}

/// The ordering column, negated if it descends. Null and NaN are at no distance from anything.
enum Values {
    Unused,
    /// With how many of these make one of a frame's bounds.
    Exact(Vec<Option<i128>>, i128),
    Float(Vec<Option<f64>>),
}

impl Positions {
    pub fn of(rows: &RecordBatch, order: &[SortKey], functions: &Functions) -> Result<Self> {
        let sort_keys = encode_sort_keys(rows, order)?;
        let Some(key) = order.first().filter(|_| measures_distance(functions)) else {
            return Ok(Self { sort_keys, values: Values::Unused });
        };
        let (column, sign) = (rows.column(key.column), if key.descending { -1 } else { 1 });
        let integers = |factor: i128, unit: i128| {
            let column = cast(column, &DataType::Int64).or_engine()?;
            let values = column.as_primitive::<Int64Type>().iter();
            let scaled = values.map(|value| Some(i128::from(value?) * factor * sign));
            Ok::<_, Error>(Values::Exact(scaled.collect(), unit))
        };
        let values = match column.data_type() {
            DataType::Float32 | DataType::Float64 => {
                let column = cast(column, &DataType::Float64).or_engine()?;
                let values = column.as_primitive::<Float64Type>().iter();
                let numbers =
                    values.map(|value| Some(value.filter(|x| !x.is_nan())? * sign as f64));
                Values::Float(numbers.collect())
            }
            DataType::Decimal128(_, scale) => {
                let values = column.as_primitive::<Decimal128Type>().iter();
                let unit = 10_i128.pow(scale.unsigned_abs().into());
                Values::Exact(values.map(|value| Some(value? * sign)).collect(), unit)
            }
            DataType::Date32 => integers(DAY_MILLIS, 1)?,
            DataType::Timestamp(unit, _) => integers(1, per_milli(*unit).into())?,
            _ => integers(1, 1)?,
        };
        Ok(Self { sort_keys, values })
    }

    /// How the place of `other` compares with that of `current` moved on by `offset`.
    pub fn compare(&self, other: usize, current: usize, offset: i64) -> Ordering {
        let measured = match &self.values {
            Values::Exact(values, unit) if offset != 0 => {
                let distance = unit.saturating_mul(offset.into());
                values[other].zip(values[current]).map(|(a, b)| a.saturating_sub(b).cmp(&distance))
            }
            Values::Float(values) if offset != 0 => values[other]
                .zip(values[current])
                .and_then(|(a, b)| a.partial_cmp(&(b + offset as f64))),
            _ => None,
        };
        measured.unwrap_or_else(|| self.sort_keys.get(other).cmp(self.sort_keys.get(current)))
    }
}
