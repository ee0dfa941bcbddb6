//! Avro: container files, bare messages, and messages whose schemas a Confluent registry holds.
//!
//! Data is decoded with the schema that it was written with, and then [fitted](crate::columnar::Fit)
//! to the declared columns by name. That is how schemas evolve here.

mod codec;
mod container;
mod datums;
mod encode;
mod messages;
mod registry;
mod schema;
mod target;
#[cfg(test)]
mod tests;

use arrow::datatypes::Schema;
use chrono_tz::Tz;
use millrace_runtime::{Error, Result};

pub use self::codec::Codec;
pub use self::registry::Registry;
pub(crate) use self::target::{ColumnsOf, Target};
use crate::format::Decoder;
use crate::messages::{DecodeMessages, EncodeMessages};

/// How Avro is read and written. The default is Flink's.
#[derive(Clone, Debug)]
pub struct AvroOptions {
    /// The schema, in JSON, with which rows are written and bare messages read. Without one it
    /// follows from the columns.
    pub schema: Option<String>,
    /// If set, each message starts with the id of its schema there.
    pub registry: Option<Registry>,
    /// How the blocks of a file are compressed.
    pub codec: Codec,
    /// Whether a local time stands in Avro as the instant at which a clock in UTC shows it.
    pub legacy_timestamps: bool,
}

impl Default for AvroOptions {
    fn default() -> Self {
        Self { schema: None, registry: None, codec: Codec::Snappy, legacy_timestamps: true }
    }
}

impl AvroOptions {
    pub(crate) fn file_decoder<T: Target>(
        &self,
        target: T,
        zone: Tz,
    ) -> Result<Box<dyn Decoder<T::Rows>>> {
        self.refuse_registry()?;
        Ok(Box::new(container::FileDecoder::new(target, self.zone(zone))))
    }

    /// `table` has all columns, and `target` those that are needed.
    pub(crate) fn message_decoder<T: Target>(
        &self,
        table: &Schema,
        target: T,
        zone: Tz,
    ) -> Result<Box<dyn DecodeMessages<T::Rows>>> {
        let schemas = match &self.registry {
            Some(registry) => messages::Schemas::Registered(registry.clone()),
            None => messages::Schemas::Fixed(self.schema_of(table)?),
        };
        Ok(Box::new(messages::MessageDecoder::new(schemas, target, self.zone(zone))?))
    }

    pub(crate) fn file_encoder<T: Target>(
        &self,
        target: T,
    ) -> Result<Box<dyn EncodeMessages<T::Rows>>> {
        self.refuse_registry()?;
        let datums = encode::DatumEncoder::new(self.schema_of(target.schema())?, target)?;
        Ok(Box::new(container::FileEncoder::new(datums, self.codec)))
    }

    pub(crate) fn message_encoder<T: Target>(
        &self,
        target: T,
    ) -> Result<Box<dyn EncodeMessages<T::Rows>>> {
        let datums = encode::DatumEncoder::new(self.schema_of(target.schema())?, target)?;
        Ok(Box::new(messages::MessageEncoder::new(datums, self.registry.clone())?))
    }

    fn schema_of(&self, table: &Schema) -> Result<String> {
        self.schema.clone().map_or_else(|| schema::derive(table, self.legacy_timestamps), Ok)
    }

    fn zone(&self, zone: Tz) -> Tz {
        if self.legacy_timestamps { Tz::UTC } else { zone }
    }

    fn refuse_registry(&self) -> Result<()> {
        match self.registry {
            Some(_) => Err(Error::Invalid(
                "an Avro file holds its own schema, and uses no registry. Use the format 'avro'"
                    .into(),
            )),
            None => Ok(()),
        }
    }
}
