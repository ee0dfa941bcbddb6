//! From a parsed type name to its Arrow type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use chrono_tz::Tz;
use datafusion_common::{Result, plan_datafusion_err, plan_err};
use datafusion_expr::planner::TypePlanner;
use sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType as Sql, ExactNumberInfo, StructField,
    TimezoneInfo,
};

use super::{MAX_PRECISION, TIME, array_of, map_of, row_of, timestamp};

const TYPE_NAMES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL STRING VARCHAR \
                          CHAR BYTES DATE TIME TIMESTAMP TIMESTAMP_LTZ ARRAY MAP ROW";

/// The Arrow type of `sql` in a job whose time zone is `zone`.
pub fn arrow_type(sql: &Sql, zone: Tz) -> Result<DataType> {
    let precision = declared_precision(sql);
    if precision.is_some_and(|digits| digits > 9) {
        return plan_err!("the precision of {sql} must be between 0 and 9");
    }
    let precision = precision.unwrap_or_default();
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(None) => DataType::Int8,
        Sql::SmallInt(None) => DataType::Int16,
        Sql::Int(None) | Sql::Integer(None) => DataType::Int32,
        Sql::BigInt(None) => DataType::Int64,
        Sql::Float(ExactNumberInfo::None) | Sql::Real => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Dec(digits) | Sql::Numeric(digits) => decimal(digits)?,
        Sql::String(None) | Sql::Char(_) | Sql::Character(_) => DataType::Utf8,
        Sql::Varchar(_) | Sql::CharVarying(_) | Sql::CharacterVarying(_) => DataType::Utf8,
        Sql::Bytes(None) | Sql::Binary(_) | Sql::Varbinary(_) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
        Sql::Timestamp(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            timestamp(precision, None)
        }
        Sql::Custom(..) if is_local_timestamp(sql) => timestamp(precision, Some(zone)),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::Qualified(element, None),
        ) => array_of(arrow_type(element, zone)?),
        Sql::Map(key, value, _) => map_of(arrow_type(key, zone)?, arrow_type(value, zone)?),
        Sql::Struct(fields, _) => row(fields, zone)?,
        _ => return plan_err!("the type {sql} is not supported; {}", advice(sql)),
    })
}

/// The `n` of `CHAR(n)`, `VARCHAR(n)`, `BINARY(n)` or `VARBINARY(n)`.
pub fn declared_length(sql: &Sql) -> Option<usize> {
    match sql {
        Sql::Char(None) | Sql::Character(None) | Sql::Binary(None) => Some(1),
        Sql::Binary(Some(length))
        | Sql::Varbinary(Some(BinaryLength::IntegerLength { length })) => {
            usize::try_from(*length).ok()
        }
        Sql::Char(Some(length))
        | Sql::Character(Some(length))
        | Sql::Varchar(Some(length))
        | Sql::CharVarying(Some(length))
        | Sql::CharacterVarying(Some(length)) => match length {
            CharacterLength::IntegerLength { length, .. } => usize::try_from(*length).ok(),
            CharacterLength::Max => None,
        },
        _ => None,
    }
}

/// The digits after the second's decimal point of a time or timestamp type.
pub(crate) fn declared_precision(sql: &Sql) -> Option<u64> {
    match sql {
        Sql::Time(precision, _) => Some(precision.unwrap_or(0)),
        Sql::Timestamp(precision, _) => Some(precision.unwrap_or(6)),
        Sql::Custom(_, modifiers) if is_local_timestamp(sql) => {
            Some(modifiers.first().map_or(6, |digits| digits.parse().unwrap_or(u64::MAX)))
        }
        _ => None,
    }
}

fn is_local_timestamp(sql: &Sql) -> bool {
    matches!(sql, Sql::Custom(name, _) if name.to_string().eq_ignore_ascii_case("TIMESTAMP_LTZ"))
}

fn decimal(digits: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (10, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=MAX_PRECISION.into()).contains(&precision) || !(0..=precision as i64).contains(&scale)
    {
        return plan_err!(
            "DECIMAL({precision}, {scale}) needs a precision from 1 to {MAX_PRECISION} \
             and a scale from 0 to its precision"
        );
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}

fn row(fields: &[StructField], zone: Tz) -> Result<DataType> {
    let mut resolved: Vec<(String, DataType)> = Vec::new();
    for field in fields {
        let name = field.field_name.as_ref().map(|name| name.value.clone());
        let name = name.ok_or_else(|| plan_datafusion_err!("each field of a ROW needs a name"))?;
        if resolved.iter().any(|(earlier, _)| *earlier == name) {
            return plan_err!("a ROW has two fields named {name}");
        }
        resolved.push((name, arrow_type(&field.field_type, zone)?));
    }
    Ok(row_of(resolved))
}

fn advice(sql: &Sql) -> String {
    let written = sql.to_string().to_ascii_uppercase();
    match sql {
        Sql::Timestamp(..) => "use TIMESTAMP_LTZ".into(),
        Sql::Text | Sql::JSON => "use STRING".into(),
        _ if written.starts_with("MULTISET") => "use ARRAY or MAP".into(),
        _ => {
            let likeness = |name: &&str| (strsim::jaro_winkler(name, &written) * 1e6) as u32;
            let nearest = TYPE_NAMES.split(' ').max_by_key(likeness).unwrap_or_default();
            format!("the nearest is {nearest}")
        }
    }
}

/// Gives DataFusion's SQL planner Flink's types in place of its own.
#[derive(Debug)]
pub(crate) struct FlinkTypes(pub Tz);

impl TypePlanner for FlinkTypes {
    fn plan_type_field(&self, sql: &Sql) -> Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", arrow_type(sql, self.0)?, true))))
    }
}
