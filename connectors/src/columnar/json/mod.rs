//! JSON, and Debezium's changes in JSON.

mod changes;
mod decode;
mod encode;
mod layout;
mod object;
#[cfg(test)]
mod tests;

pub(super) use changes::{ChangeDecoder, ChangeEncoder};
pub(super) use decode::JsonDecoder;
pub(super) use encode::JsonEncoder;

use super::Conventions;

/// How JSON is read and written. The default is Flink's.
#[derive(Clone, Debug, Default)]
pub struct JsonOptions {
    /// A value that does not fit its column is NULL, and a malformed line is skipped.
    pub ignore_parse_errors: bool,
    /// A field that a row lacks is an error instead of NULL.
    pub fail_on_missing_field: bool,
    /// Timestamps are written with `T` between date and time. Either spelling is always read.
    pub iso_timestamps: bool,
    /// Decimals are written with all places of their scale, and never with an exponent.
    pub plain_decimals: bool,
    /// Fields that are NULL are not written.
    pub omit_null_fields: bool,
    /// How doubtful spellings are read.
    pub conventions: Conventions,
}
