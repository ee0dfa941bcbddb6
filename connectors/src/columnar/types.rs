//! Arrow types spelled as in SQL.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

use super::FormatError;

/// The name that `DESCRIBE` and error messages give to `data_type`.
pub fn type_name(data_type: &DataType) -> String {
    if let Some((key, value)) = map_parts(data_type) {
        return format!("MAP<{}, {}>", type_name(key), type_name(value));
    }
    match data_type {
        DataType::Null => "NULL".into(),
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        DataType::Utf8 => "STRING".into(),
        DataType::Binary => "BYTES".into(),
        DataType::Date32 => "DATE".into(),
        DataType::Time32(_) => "TIME".into(),
        DataType::Timestamp(unit, None) => format!("TIMESTAMP({})", fraction_digits(*unit)),
        DataType::Timestamp(unit, Some(_)) => format!("TIMESTAMP_LTZ({})", fraction_digits(*unit)),
        DataType::Duration(_) => "INTERVAL DAY TO SECOND".into(),
        DataType::Interval(IntervalUnit::YearMonth) => "INTERVAL YEAR TO MONTH".into(),
        DataType::List(element) => format!("ARRAY<{}>", type_name(element.data_type())),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| {
                    let name = field.name().replace('`', "``");
                    format!("`{name}` {}", type_name(field.data_type()))
                })
                .collect();
            format!("ROW<{}>", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// The digits after the second's decimal point that `unit` holds.
pub fn fraction_digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// `ARRAY<element>`.
pub fn array_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

/// `MAP<key, value>`.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// `ROW<name type, …>`.
pub fn row_of(fields: impl IntoIterator<Item = (String, DataType)>) -> DataType {
    let fields = fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));
    DataType::Struct(fields.collect::<Fields>())
}

/// The key and value types of a `MAP`.
pub fn map_parts(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(entry) = entries.data_type() else { return None };
    Some((entry.first()?.data_type(), entry.get(1)?.data_type()))
}

pub(super) fn unsupported(column: &str, data_type: &DataType) -> FormatError {
    FormatError(format!(
        "column `{column}` is of type {}, which this format cannot hold; cast it to another type",
        type_name(data_type)
    ))
}
