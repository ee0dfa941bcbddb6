//! Gives columns that were stored with their own types the types that a table declares.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Int64Type, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use chrono_tz::Tz;
use millrace_runtime::time::Calendar;

use super::{fraction_digits, type_name};
use crate::format::Flaw;

/// Makes the values for a field whose type only one format knows, or leaves it to [`Fit`].
pub type Special = fn(&ArrayRef, &Field) -> Option<Result<ArrayRef, ArrowError>>;

/// Converts without changing a value, but for digits that the declared type has no place for.
#[derive(Clone, Copy)]
pub struct Fit {
    /// In which instants and local times are converted to each other.
    pub zone: Tz,
    /// Asked first about each field.
    pub special: Special,
}

/// `rows` with the columns of `declared`; see [`Fit::rows`].
pub fn fit_rows(rows: &RecordBatch, declared: &SchemaRef, zone: Tz) -> Result<RecordBatch, Flaw> {
    Fit { zone, special: |_, _| None }.rows(rows, declared)
}

/// Which of `fields` has this name, or else has it in another letter case.
pub fn position_of(fields: &Fields, name: &str) -> Option<usize> {
    let position = |test: &dyn Fn(&str) -> bool| fields.iter().position(|it| test(it.name()));
    position(&|it| it == name).or_else(|| position(&|it| it.to_lowercase() == name.to_lowercase()))
}

impl Fit {
    /// `rows` with the columns of `declared`, found by name. One that is missing is NULL. Types
    /// that do not go together are refused even if there are no rows.
    pub fn rows(&self, rows: &RecordBatch, declared: &SchemaRef) -> Result<RecordBatch, Flaw> {
        let columns = self.fields(&StructArray::from(rows.clone()), declared.fields())?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        RecordBatch::try_new_with_options(declared.clone(), columns, &options).map_err(unfit)
    }

    fn fields(&self, rows: &StructArray, declared: &Fields) -> Result<Vec<ArrayRef>, Flaw> {
        let column = |field: &Field| {
            let column = match position_of(rows.fields(), field.name()) {
                Some(index) => self.column(rows.column(index), field)?,
                None => new_null_array(field.data_type(), rows.len()),
            };
            let lacks_value = |row| column.is_null(row) && rows.is_valid(row);
            if !field.is_nullable() && column.null_count() > 0 && (0..rows.len()).any(lacks_value) {
                return Err(Flaw::from("it has no value, but must have one".to_owned()));
            }
            Ok(column)
        };
        let named = |field: &Field, Flaw { field: inner, cause }| {
            let path = [field.name()].into_iter().chain(&inner).map(String::as_str);
            Flaw { field: Some(path.collect::<Vec<_>>().join(".")), cause }
        };
        declared.iter().map(|field| column(field).map_err(|flaw| named(field, flaw))).collect()
    }

    fn column(&self, array: &ArrayRef, field: &Field) -> Result<ArrayRef, Flaw> {
        use DataType::*;
        if let Some(special) = (self.special)(array, field) {
            return special.map_err(unfit);
        }
        let (from, to) = (array.data_type(), field.data_type());
        let nulls = array.nulls().cloned();
        let fitted: Result<ArrayRef, ArrowError> = match (from, to) {
            (Null, _) => Ok(new_null_array(to, array.len())),
            (Dictionary(_, values), _) => {
                return self.column(&cast(array, values).map_err(unfit)?, field);
            }
            (LargeList(item) | FixedSizeList(item, _), List(_)) => {
                return self.column(&cast(array, &List(item.clone())).map_err(unfit)?, field);
            }
            (Struct(_), Struct(fields)) => {
                let columns = self.fields(array.as_struct(), fields)?;
                StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())
                    .map(shared)
            }
            (List(_), List(item)) => {
                let list = array.as_list::<i32>();
                let items = self.column(list.values(), item)?;
                ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls).map(shared)
            }
            (Map(..), Map(entry, sorted)) if let Struct(parts) = entry.data_type() => {
                let map = array.as_map();
                let columns = map.entries().columns().iter().zip(parts);
                let columns = columns.map(|(column, part)| self.column(column, part));
                StructArray::try_new(parts.clone(), columns.collect::<Result<_, _>>()?, None)
                    .and_then(|it| {
                        MapArray::try_new(entry.clone(), map.offsets().clone(), it, nulls, *sorted)
                    })
                    .map(shared)
            }
            (Timestamp(unit, zone), Timestamp(..)) => self.times(array, *unit, zone.is_some(), to),
            (FixedSizeBinary(16), Utf8) => {
                let uuid = |bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
                Ok(shared(array.as_fixed_size_binary().iter().map(uuid).collect::<StringArray>()))
            }
            (_, &Decimal128(precision, _)) if from.is_numeric() => {
                cast(array, to).and_then(|decimals| {
                    let typed = decimals.as_primitive::<Decimal128Type>();
                    typed.validate_decimal_precision(precision).map(|()| decimals.clone())
                })
            }
            (Union(..), _) => {
                let cause = "it is a union of several types, which is not supported. Leave it out";
                return Err(cause.to_owned().into());
            }
            _ if from == to || converts(from, to) => cast(array, to),
            _ => {
                let (from, to) = (type_name(from), type_name(to));
                return Err(format!(
                    "it is {from}, which does not convert to {to}. Declare {from}"
                )
                .into());
            }
        };
        fitted.map_err(unfit)
    }

    fn times(
        &self,
        array: &ArrayRef,
        unit: TimeUnit,
        are_instants: bool,
        to: &DataType,
    ) -> Result<ArrayRef, ArrowError> {
        let DataType::Timestamp(to_unit, to_zone) = to else { return cast(array, to) };
        let (digits, to_digits) = (fraction_digits(unit), fraction_digits(*to_unit));
        let (step, per_milli) =
            (10_i64.pow(digits.abs_diff(to_digits)), 10_i64.pow(to_digits.saturating_sub(3)));
        let calendar =
            Calendar::of(if are_instants && to_zone.is_none() { self.zone } else { Tz::UTC });
        let convert = |ticks: i64| {
            let ticks = if digits > to_digits {
                ticks.div_euclid(step)
            } else {
                ticks.checked_mul(step)?
            };
            let instant = ticks.div_euclid(per_milli);
            ticks.checked_add((calendar.wall_time(instant) - instant) * per_milli)
        };
        let out_of_range =
            || ArrowError::CastError(format!("a time does not fit {}", type_name(to)));
        let ticks = cast(array, &DataType::Int64)?;
        let ticks: Int64Array = (ticks.as_primitive::<Int64Type>())
            .try_unary(|ticks| convert(ticks).ok_or_else(out_of_range))?;
        let mut ticks = shared(ticks);
        if !are_instants && to_zone.is_some() {
            let local = cast(&ticks, &DataType::Timestamp(*to_unit, None))?;
            ticks = cast(&local, &DataType::Timestamp(*to_unit, Some(self.zone.name().into())))?;
        }
        cast(&ticks, to)
    }
}

/// A date or time converts to the whole number that it is stored as, but not back, since the unit
/// would be a guess.
fn converts(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let is_text = matches!(from, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView);
    match to {
        _ if to.is_integer() => {
            from.is_integer() || from.is_temporal() || matches!(from, Decimal128(_, 0))
        }
        Float32 | Float64 | Decimal256(..) => from.is_numeric(),
        Utf8 => is_text || from.is_numeric() || from.is_temporal() || *from == Boolean,
        Binary => is_text || matches!(from, FixedSizeBinary(_)),
        FixedSizeBinary(_) => *from == Binary,
        Date32 => *from == Date64,
        Time32(_) | Time64(_) => matches!(from, Time32(_) | Time64(_)),
        _ => false,
    }
}

/// Fails where Arrow would by default give NULL.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn shared(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn unfit(error: ArrowError) -> Flaw {
    match error {
        ArrowError::CastError(cause) | ArrowError::InvalidArgumentError(cause) => cause.into(),
        other => other.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, TimestampMicrosecondArray};
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::columnar::testing::table;

    fn fit(array: impl Array + 'static, to: DataType) -> Result<String, Flaw> {
        let rows = RecordBatch::try_from_iter([("Value", shared(array))]).unwrap();
        let rows = fit_rows(&rows, &table([("value", to)]).into(), Tz::Asia__Seoul)?;
        Ok(array_value_to_string(rows.column(0), 0).unwrap())
    }

    #[test]
    fn times_change_unit_and_zone() {
        let local = || TimestampMicrosecondArray::from(vec![-1]);
        let [wall, instant] =
            [None, Some("UTC".into())].map(|it| DataType::Timestamp(TimeUnit::Millisecond, it));
        assert_eq!(fit(local(), wall.clone()).unwrap(), "1969-12-31T23:59:59.999");
        assert_eq!(fit(local().with_timezone("+00:00"), wall).unwrap(), "1970-01-01T08:59:59.999");
        assert_eq!(fit(local(), instant).unwrap(), "1969-12-31T14:59:59.999Z");
    }

    #[test]
    fn no_value_is_made_up() {
        let big = || Int64Array::from(vec![1000]);
        assert_eq!(fit(big(), DataType::Decimal128(6, 2)).unwrap(), "1000.00");
        for to in [DataType::Int8, DataType::Decimal128(5, 2), DataType::Date32] {
            assert_eq!(fit(big(), to).unwrap_err().field.unwrap(), "value");
        }
        assert!(fit(Float64Array::from(vec![1.5]), DataType::Int64).is_err());
    }
}
