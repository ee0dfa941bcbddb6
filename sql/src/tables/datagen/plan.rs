//! Reads the `fields.NAME.*` options of a column.

use std::ops::RangeInclusive;

use arrow::array::{AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef};
use chrono_tz::Tz;
use millrace_runtime::settings::parse_duration;

use super::generator::{Generator, Values, cast};
use crate::tables::TableError;
use crate::tables::options::Options;

/// Timestamps of any precision reach this far back.
const MAX_PAST_MICROS: i64 = 300 * 365 * 86_400 * 1_000_000;

/// The generator for `field`, whose options start with `prefix` and whose type may limit its length.
pub(super) fn generator(
    field: &FieldRef,
    prefix: &str,
    declared_length: Option<usize>,
    zone: Tz,
    options: &mut Options,
) -> Result<Generator, TableError> {
    let mut column = Column { field, prefix, zone, options };
    let values = match column.options.choice(&column.key("kind"), &["random", "sequence"])? {
        Some("sequence") => column.sequence()?,
        _ => column.random(declared_length)?,
    };
    let (most, expected) = match field.is_nullable() {
        true => (1.0, "a number from 0 to 1"),
        false => (0.0, "0 for a column that is NOT NULL"),
    };
    let rate = |text: &str| text.trim().parse().ok().filter(|rate| (0.0..=most).contains(rate));
    let null_rate = column.options.parsed(&column.key("null-rate"), expected, rate)?.unwrap_or(0.0);
    Ok(Generator { field: field.clone(), null_rate, values })
}

struct Column<'a, 'o> {
    field: &'a FieldRef,
    prefix: &'a str,
    zone: Tz,
    options: &'a mut Options<'o>,
}

impl Column<'_, '_> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    fn sequence(&mut self) -> Result<Values, TableError> {
        let data_type = self.field.data_type();
        if !data_type.is_numeric() && !matches!(data_type, DataType::Utf8 | DataType::Binary) {
            let key = self.key("kind");
            return Err(TableError::in_option(
                &key,
                format!("'{key}' can be 'sequence' only for numbers and text"),
            ));
        }
        let fits = |value: &i64| cast(&Int64Array::from(vec![*value]), data_type).is_ok();
        let range = self.range(["start", "end"], None, |text| text.parse().ok().filter(fits))?;
        Ok(Values::Sequence(range))
    }

    fn random(&mut self, declared_length: Option<usize>) -> Result<Values, TableError> {
        Ok(match self.field.data_type() {
            DataType::Boolean => Values::Boolean,
            DataType::Int8 => self.integers(i8::MAX.into())?,
            DataType::Int16 => self.integers(i16::MAX.into())?,
            DataType::Int32 => self.integers(i32::MAX.into())?,
            DataType::Int64 => self.integers(i64::MAX)?,
            DataType::Float32 => self.floats(f32::MAX.into())?,
            DataType::Float64 => self.floats(f64::MAX)?,
            data_type @ &DataType::Decimal128(precision, _) => {
                let unscaled = |text: &str| {
                    let value = cast(&StringArray::from(vec![text]), data_type).ok()?;
                    Some(value.as_primitive::<Decimal128Type>().value(0))
                };
                let largest = 10_i128.pow(precision.into()) - 1;
                Values::Decimal(self.range(["min", "max"], Some([0, largest]), unscaled)?)
            }
            DataType::Utf8 | DataType::Binary => self.text(declared_length)?,
            DataType::Date32 | DataType::Time32(_) => Values::Now { zone: self.zone, max_past: 0 },
            DataType::Timestamp(_, instants) => {
                let micros = |text: &str| {
                    i64::try_from(parse_duration(text)?.as_micros())
                        .ok()
                        .filter(|&past| past <= MAX_PAST_MICROS)
                };
                let max_past = self.options.parsed(
                    &self.key("max-past"),
                    "a duration such as '5 s'",
                    micros,
                )?;
                let zone = if instants.is_some() { Tz::UTC } else { self.zone };
                Values::Now { zone, max_past: max_past.unwrap_or(0) }
            }
            DataType::List(item) => self.collection(item, &self.key("element"))?,
            DataType::Map(entry, _) => self.collection(entry, self.prefix)?,
            DataType::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|f| generator(f, &self.key(f.name()), None, self.zone, self.options));
                Values::Row(fields.collect::<Result<_, _>>()?)
            }
            _ => {
                let name = self.field.name();
                return Err(TableError::new(format!(
                    "datagen cannot make values of the type of column `{name}`"
                )));
            }
        })
    }

    fn integers(&mut self, max: i64) -> Result<Values, TableError> {
        let parse = |text: &str| text.parse().ok().filter(|value| (-max - 1..=max).contains(value));
        self.range(["min", "max"], Some([-max - 1, max]), parse).map(Values::Integer)
    }

    fn floats(&mut self, max: f64) -> Result<Values, TableError> {
        let parse = |text: &str| text.parse().ok().filter(|value: &f64| value.abs() <= max);
        self.range(["min", "max"], Some([0.0, max]), parse).map(Values::Float)
    }

    fn text(&mut self, declared_length: Option<usize>) -> Result<Values, TableError> {
        let key = self.key("length");
        let length = self.options.count(&key, 0)?.map(|length| length as usize);
        if let Some((length, most)) =
            length.zip(declared_length).filter(|(length, most)| length > most)
        {
            return Err(TableError::in_option(
                &key,
                format!("'{key}' is {length}, but the column holds {most} at most"),
            ));
        }
        // The longest VARCHAR is how STRING is also written.
        let length =
            length.or(declared_length.filter(|&most| most < i32::MAX as usize)).unwrap_or(100);
        let shortest =
            if self.options.is_on(&self.key("var-len"))? { length.min(1) } else { length };
        Ok(Values::Text(shortest..=length))
    }

    fn collection(&mut self, item: &FieldRef, prefix: &str) -> Result<Values, TableError> {
        let length = self.options.count(&self.key("length"), 0)?.unwrap_or(3);
        let mut column = Column { field: item, prefix, zone: self.zone, options: self.options };
        // A map's entries have no options of their own, only their keys and values have.
        let items = match prefix == self.prefix {
            true => Generator { field: item.clone(), null_rate: 0.0, values: column.random(None)? },
            false => generator(item, prefix, None, self.zone, column.options)?,
        };
        Ok(Values::Collection(length as usize, Box::new(items)))
    }

    /// The bounds under two option names; both are required unless there are defaults.
    fn range<T: Copy + PartialOrd>(
        &mut self,
        names: [&str; 2],
        defaults: Option<[T; 2]>,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<RangeInclusive<T>, TableError> {
        let keys = names.map(|name| self.key(name));
        let [low, high] = [0, 1].map(|side| {
            let expected = "a number that the column can hold";
            let given = self.options.parsed(&keys[side], expected, |text| parse(text.trim()))?;
            given
                .or(defaults.map(|bounds| bounds[side]))
                .ok_or_else(|| self.options.missing(&keys[side], expected))
        });
        let range = low?..=high?;
        if range.is_empty() {
            return Err(TableError::in_option(
                &keys[0],
                format!("'{}' must be set, and not above '{}'", keys[0], keys[1]),
            ));
        }
        Ok(range)
    }
}
