//! Makes the values of one column.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter, nullif};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use chrono::Utc;
use chrono_tz::Tz;
use rand::Rng;
use rand::rngs::SmallRng;

#[derive(Clone, Debug)]
pub(super) struct Generator {
    pub field: FieldRef,
    pub null_rate: f64,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub(super) enum Values {
    Sequence(RangeInclusive<i64>),
    Boolean,
    Integer(RangeInclusive<i64>),
    Float(RangeInclusive<f64>),
    /// Unscaled values.
    Decimal(RangeInclusive<i128>),
    /// Hexadecimal digits, as many as the range allows.
    Text(RangeInclusive<usize>),
    /// The clock in this zone, less up to `max_past` microseconds.
    Now {
        zone: Tz,
        max_past: i64,
    },
    /// An array, or a map of entries that are rows.
    Collection(usize, Box<Generator>),
    Row(Vec<Generator>),
}

/// A cast that fails rather than give NULL.
pub(super) fn cast(array: &dyn arrow::array::Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
}

impl Generator {
    /// How many rows there are until a sequence ends.
    pub fn rows(&self) -> Option<u64> {
        match &self.values {
            Values::Sequence(range) => Some(range.end().abs_diff(*range.start()).saturating_add(1)),
            Values::Row(fields) => fields.iter().filter_map(Self::rows).min(),
            Values::Collection(length, items) => items.rows()?.checked_div(*length as u64),
            _ => None,
        }
    }

    pub fn values_per_row(&self) -> u64 {
        match &self.values {
            Values::Text(lengths) => *lengths.end() as u64,
            Values::Collection(length, items) => {
                items.values_per_row().saturating_mul(*length as u64)
            }
            Values::Row(fields) => {
                fields.iter().map(Self::values_per_row).fold(0, u64::saturating_add)
            }
            _ => 1,
        }
    }

    /// The values of the rows with these numbers.
    pub fn generate(&self, rows: &[u64], rng: &mut SmallRng) -> Result<ArrayRef, ArrowError> {
        let values = self.values(rows, rng)?;
        let values = match (&self.values, self.field.data_type()) {
            (Values::Sequence(_), DataType::Binary) => {
                cast(&cast(&values, &DataType::Utf8)?, &DataType::Binary)
            }
            (_, data_type) => cast(&values, data_type),
        }?;
        if self.null_rate == 0.0 {
            return Ok(values);
        }
        let nulls: Vec<bool> = rows.iter().map(|_| rng.random_bool(self.null_rate)).collect();
        nullif(&values, &nulls.into())
    }

    fn values(&self, rows: &[u64], rng: &mut SmallRng) -> Result<ArrayRef, ArrowError> {
        let (each, data_type) = (rows.iter(), self.field.data_type());
        Ok(match &self.values {
            Values::Sequence(range) => Arc::new(Int64Array::from_iter_values(
                each.map(|&row| range.start().wrapping_add_unsigned(row)),
            )),
            Values::Boolean => {
                Arc::new(BooleanArray::from(each.map(|_| rng.random()).collect::<Vec<bool>>()))
            }
            Values::Integer(range) => Arc::new(Int64Array::from_iter_values(
                each.map(|_| rng.random_range(range.clone())),
            )),
            Values::Float(range) => {
                // Weighing the bounds cannot overflow, as their difference can.
                let (min, max) = (*range.start(), *range.end());
                let between = |weight: f64| (min * (1.0 - weight) + max * weight).clamp(min, max);
                Arc::new(Float64Array::from_iter_values(each.map(|_| between(rng.random()))))
            }
            Values::Decimal(range) => Arc::new(
                Decimal128Array::from_iter_values(each.map(|_| rng.random_range(range.clone())))
                    .with_data_type(data_type.clone()),
            ),
            Values::Text(lengths) => Arc::new(hexadecimal(rows.len(), lengths, rng)?),
            &Values::Now { zone, max_past } => {
                let now =
                    Utc::now().with_timezone(&zone).naive_local().and_utc().timestamp_micros();
                let times = each.map(|_| now - rng.random_range(0..=max_past));
                let times = TimestampMicrosecondArray::from_iter_values(times);
                match data_type {
                    DataType::Timestamp(_, zone) => Arc::new(times.with_timezone_opt(zone.clone())),
                    _ => Arc::new(times),
                }
            }
            Values::Collection(length, items) => {
                let first = |row: &u64| row.wrapping_mul(*length as u64);
                let numbers = each
                    .flat_map(|row| (0..*length as u64).map(move |i| first(row).wrapping_add(i)));
                let values = items.generate(&numbers.collect::<Vec<_>>(), rng)?;
                if matches!(data_type, DataType::Map(..)) {
                    return map(&items.field, &values, rows.len(), *length);
                }
                let offsets = OffsetBuffer::from_repeated_length(*length, rows.len());
                Arc::new(ListArray::try_new(items.field.clone(), offsets, values, None)?)
            }
            Values::Row(fields) => {
                let columns = fields
                    .iter()
                    .map(|field| field.generate(rows, rng))
                    .collect::<Result<_, _>>()?;
                let fields = fields.iter().map(|generator| generator.field.clone()).collect();
                Arc::new(StructArray::try_new_with_length(fields, columns, None, rows.len())?)
            }
        })
    }
}

fn hexadecimal(
    rows: usize,
    lengths: &RangeInclusive<usize>,
    rng: &mut SmallRng,
) -> Result<StringArray, ArrowError> {
    let offsets =
        OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| rng.random_range(lengths.clone())));
    let mut digits = vec![0_u8; offsets[rows] as usize];
    rng.fill(&mut digits[..]);
    digits.iter_mut().for_each(|digit| *digit = b"0123456789abcdef"[usize::from(*digit % 16)]);
    StringArray::try_new(offsets, digits.into(), None)
}

/// Maps of up to `length` of the entries each: a key that is drawn twice counts once.
fn map(
    entry: &FieldRef,
    entries: &ArrayRef,
    rows: usize,
    length: usize,
) -> Result<ArrayRef, ArrowError> {
    let (mut kept, mut lengths) = (Vec::new(), Vec::new());
    for row in 0..rows {
        let mut keys = std::collections::HashSet::new();
        for entry in row * length..(row + 1) * length {
            kept.push(keys.insert(array_value_to_string(entries.as_struct().column(0), entry)?));
        }
        lengths.push(keys.len());
    }
    let entries = filter(entries, &kept.into())?.as_struct().clone();
    Ok(Arc::new(MapArray::try_new(
        entry.clone(),
        OffsetBuffer::from_lengths(lengths),
        entries,
        None,
        false,
    )?))
}
