//! Formats between bytes and Arrow batches, whatever carries the bytes.
//!
//! A [`Format`] makes a decoder for each stream of bytes or of messages, and an encoder for each
//! writer. Decoders build only the columns asked for, and refuse a row rather than guess at it.
//! Encoders spell values as Flink does.

mod column;
mod csv;
mod fit;
mod infer;
mod json;
mod raw;
mod spell;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod types;
pub mod values;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use chrono_tz::Tz;
pub use column::parse_value;
pub use fit::{Fit, Special, fit_rows, position_of};
pub use infer::{infer_csv, infer_json};
pub use json::JsonOptions;
use millrace_runtime::Error;
pub use raw::RawOptions;
pub use spell::{Cells, Style};
pub use types::{array_of, fraction_digits, map_of, map_parts, row_of, type_name};

#[cfg(feature = "avro")]
use crate::avro::{AvroOptions, ColumnsOf};
use crate::format::Decoder;
use crate::messages::{DecodeMessages, EncodeMessages, OneByOne};
pub use crate::syntax::parse::{boolean as parse_boolean, decimal as parse_unscaled};
pub use crate::{Conventions, CsvOptions};

/// Rows as columnar formats give and take them.
pub struct Columns {
    /// The rows.
    pub rows: RecordBatch,
    /// The rows that take back an earlier one, if there may be any. Only a format that
    /// [carries changes](Format::carries_changes) sets or looks at this.
    pub retractions: Option<BooleanBuffer>,
}

impl From<RecordBatch> for Columns {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, retractions: None }
    }
}

/// A way to write rows as bytes, with its options.
#[derive(Clone, Debug)]
pub enum Format {
    /// An object for each row.
    Json(JsonOptions),
    /// Delimited text.
    Csv(CsvOptions),
    /// One column, which is the whole line or message.
    Raw(RawOptions),
    /// Avro records.
    #[cfg(feature = "avro")]
    Avro(Box<AvroOptions>),
    /// Changes to a table: objects with `before`, `after` and `op`.
    DebeziumJson {
        /// How the rows inside are spelled.
        json: JsonOptions,
        /// Whether each change is the `payload` of an outer object.
        schema_included: bool,
    },
}

/// A format cannot hold a type or a value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(String);

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        Self::Value(error.0)
    }
}

#[cfg(feature = "avro")]
fn refused(error: Error) -> FormatError {
    FormatError(error.to_string())
}

/// Arrow refused columns that a decoder built.
pub(crate) fn unbuildable(error: ArrowError) -> Error {
    Error::Internal(error.to_string())
}

impl Format {
    /// Whether rows can be taken back.
    pub fn carries_changes(&self) -> bool {
        matches!(self, Self::DebeziumJson { .. })
    }

    /// A decoder for a stream of rows of `table` that builds the distinct columns in `projection`.
    /// Times with an offset are converted to `zone`, and instants without one are read in it.
    pub fn decoder(
        &self,
        table: &Schema,
        projection: &[usize],
        zone: Tz,
    ) -> Result<Box<dyn Decoder<Columns>>, FormatError> {
        let (declared, read) = (table.fields(), project(table, projection)?);
        Ok(match self {
            Self::Json(json) => Box::new(json::JsonDecoder::new(declared, read, json, zone)?),
            Self::Csv(csv) => {
                Box::new(csv::CsvDecoder::new(declared, read, projection, csv, zone)?)
            }
            Self::Raw(options) => {
                raw::only_column(table, false)?;
                Box::new(raw::RawDecoder::new(read, *options)?)
            }
            #[cfg(feature = "avro")]
            Self::Avro(avro) => avro.file_decoder(ColumnsOf(read.into()), zone).map_err(refused)?,
            Self::DebeziumJson { json, schema_included } => {
                Box::new(json::ChangeDecoder::new(declared, read, json, *schema_included, zone)?)
            }
        })
    }

    /// Like [`Self::decoder`], for messages.
    pub fn message_decoder(
        &self,
        table: &Schema,
        projection: &[usize],
        zone: Tz,
    ) -> Result<Box<dyn DecodeMessages<Columns>>, FormatError> {
        Ok(match self {
            Self::Raw(options) => {
                raw::only_column(table, true)?;
                OneByOne::boxed(Box::new(raw::RawDecoder::new(
                    project(table, projection)?,
                    *options,
                )?))
            }
            #[cfg(feature = "avro")]
            Self::Avro(avro) => avro
                .message_decoder(table, ColumnsOf(project(table, projection)?.into()), zone)
                .map_err(refused)?,
            _ => OneByOne::boxed(self.decoder(table, projection, zone)?),
        })
    }

    /// An encoder of lines for batches with the types of `table`, whose names it writes.
    pub fn encoder(&self, table: &Schema) -> Result<Box<dyn EncodeMessages<Columns>>, FormatError> {
        Ok(match self {
            Self::Json(json) => Box::new(json::JsonEncoder::new(table, json)?),
            Self::Csv(csv) => Box::new(csv::CsvEncoder::new(table, csv)?),
            Self::Raw(options) => raw::only_column(table, false).map(|_| Box::new(*options))?,
            #[cfg(feature = "avro")]
            Self::Avro(avro) => {
                avro.file_encoder(ColumnsOf(table.clone().into())).map_err(refused)?
            }
            Self::DebeziumJson { schema_included: true, .. } => {
                return Err(FormatError("changes cannot be written with their schema".into()));
            }
            Self::DebeziumJson { json, .. } => Box::new(json::ChangeEncoder::new(table, json)?),
        })
    }

    /// Like [`Self::encoder`], for messages.
    pub fn message_encoder(
        &self,
        table: &Schema,
    ) -> Result<Box<dyn EncodeMessages<Columns>>, FormatError> {
        Ok(match self {
            Self::Raw(options) => raw::only_column(table, true).map(|_| Box::new(*options))?,
            #[cfg(feature = "avro")]
            Self::Avro(avro) => {
                avro.message_encoder(ColumnsOf(table.clone().into())).map_err(refused)?
            }
            _ => self.encoder(table)?,
        })
    }
}

fn project(table: &Schema, projection: &[usize]) -> Result<Schema, FormatError> {
    table.project(projection).map_err(|error| FormatError(error.to_string()))
}
