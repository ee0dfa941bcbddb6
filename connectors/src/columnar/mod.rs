//! Formats between bytes and Arrow batches, whatever carries the bytes.
//!
//! A [`Format`] makes a [`Decoder`] for each stream of bytes and an [`Encoder`] for each writer.
//! Decoders build only the columns asked for, and refuse a row rather than guess at it. Encoders
//! spell values as Flink does.

mod block;
mod column;
mod csv;
mod infer;
mod json;
mod parse;
mod spell;
mod types;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use chrono_tz::Tz;

pub use block::{BadRow, Block, Decoded};
pub use column::parse_value;
pub use csv::CsvOptions;
pub use infer::{infer_csv, infer_json};
pub use json::{JsonEncoder, JsonOptions};
pub use parse::{boolean as parse_boolean, decimal as parse_unscaled};
pub use spell::{Cells, Style};

const NOT_UTF8: &str = "the text is not UTF-8; save the file in that encoding";

/// A way to write rows as bytes, with its options.
#[derive(Clone, Debug)]
pub enum Format {
    /// An object for each row.
    Json(JsonOptions),
    /// Delimited text.
    Csv(CsvOptions),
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

/// Reads the rows of one file or stream.
pub trait Decoder: Send {
    /// Reads whole rows from the start of the block. It consumes nothing if it needs a longer block.
    /// Rows before a bad one are returned first, so the error comes when that one is next.
    fn decode(&mut self, block: Block<'_>) -> Result<Decoded, BadRow>;

    /// Prepares to go on in the middle of a file, given its first [`Block::HEAD`] bytes or all of it.
    fn resume(&mut self, _head: &[u8]) -> Result<(), BadRow> {
        Ok(())
    }
}

/// Writes rows.
pub trait Encoder: Send {
    /// Appends a line for each row. Only a format that [carries changes](Format::carries_changes)
    /// looks at `retractions`, which marks the rows that take back an earlier one.
    fn encode(
        &mut self,
        rows: &RecordBatch,
        retractions: Option<&BooleanBuffer>,
        out: &mut Vec<u8>,
    ) -> Result<(), FormatError>;
}

impl Format {
    /// Whether rows can be taken back.
    pub fn carries_changes(&self) -> bool {
        matches!(self, Self::DebeziumJson { .. })
    }

    /// A decoder for rows of `table` that builds the distinct columns in `projection`. Times with an
    /// offset are converted to `zone`, and instants without one are read in it.
    pub fn decoder(
        &self,
        table: &Schema,
        projection: &[usize],
        zone: Tz,
    ) -> Result<Box<dyn Decoder>, FormatError> {
        let read = table.project(projection).map_err(|error| FormatError(error.to_string()))?;
        let declared = table.fields();
        Ok(match self {
            Self::Json(json) => Box::new(json::JsonDecoder::new(declared, read, json, zone)?),
            Self::Csv(csv) => {
                Box::new(csv::CsvDecoder::new(declared, read, projection, csv, zone)?)
            }
            Self::DebeziumJson { json, schema_included } => {
                Box::new(json::ChangeDecoder::new(declared, read, json, *schema_included, zone)?)
            }
        })
    }

    /// An encoder for batches with the types of `table`, whose names it writes.
    pub fn encoder(&self, table: &Schema) -> Result<Box<dyn Encoder>, FormatError> {
        Ok(match self {
            Self::Json(json) => Box::new(JsonEncoder::new(table, json)?),
            Self::Csv(csv) => Box::new(csv::CsvEncoder::new(table, csv)?),
            Self::DebeziumJson { schema_included: true, .. } => {
                return Err(FormatError("changes cannot be written with their schema".into()));
            }
            Self::DebeziumJson { json, .. } => Box::new(json::ChangeEncoder::new(table, json)?),
        })
    }
}

/// The start of some input, quoted for a message.
fn excerpt(text: &[u8]) -> String {
    const LIMIT: usize = 60;
    let shown =
        String::from_utf8_lossy(&text[..text.len().min(LIMIT)]).replace(char::is_control, " ");
    format!("`{shown}{}`", if text.len() > LIMIT { "…" } else { "" })
}

#[cfg(test)]
mod testing;
