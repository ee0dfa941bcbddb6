//! Flink's SQL types, and the Arrow types that hold their values.
//!
//! | SQL | Arrow |
//! |---|---|
//! | `STRING`, `VARCHAR(n)`, `CHAR(n)` | `Utf8` |
//! | `BYTES`, `VARBINARY(n)`, `BINARY(n)` | `Binary` |
//! | `DECIMAL(p, s)` | `Decimal128` |
//! | `DATE`, `TIME` | `Date32`, `Time32(ms)` |
//! | `TIMESTAMP(p)` | `Timestamp(ms, µs or ns, None)` for `p` up to 3, 6 or 9 |
//! | `TIMESTAMP_LTZ(p)` | the same, with the job's zone |
//! | day-time and year-month intervals | `Duration(ms)`, `Interval(YearMonth)` |
//! | `ARRAY`, `MAP`, `ROW` | `List`, `Map`, `Struct` |

mod common;
mod parse;
mod resolve;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use chrono_tz::Tz;

pub use common::common_type;
pub(crate) use common::decimal_digits;
pub use millrace_connectors::columnar::{
    array_of, fraction_digits, map_of, map_parts, row_of, type_name,
};
pub use parse::parse_type;
pub(crate) use resolve::{FlinkTypes, declared_precision};
pub use resolve::{arrow_type, declared_length};

/// The most digits that a `DECIMAL` holds.
pub const MAX_PRECISION: u8 = 38;
/// `TIME`.
pub const TIME: DataType = DataType::Time32(TimeUnit::Millisecond);
/// `TIMESTAMP(3)`.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
/// An interval of days, hours, minutes and seconds.
pub const DAY_TIME: DataType = DataType::Duration(TimeUnit::Millisecond);
/// An interval of years and months.
pub const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);

/// `TIMESTAMP(precision)`, or with a zone `TIMESTAMP_LTZ(precision)`.
pub fn timestamp(precision: u64, zone: Option<Tz>) -> DataType {
    let unit = match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    DataType::Timestamp(unit, zone.map(|zone| zone.name().into()))
}
