//! Avro for a job's own values, by way of columns.

use std::sync::Arc;

use chrono_tz::Tz;
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Reading, Writing};
use crate::avro::AvroOptions;
use crate::columnar::values::RowType;
use crate::format::{BadInput, Block, Decoder, Progress};
use crate::messages::{DecodeMessages, EncodeMessages, Messages, Unpacked};

impl<T: Serialize + DeserializeOwned + Send + 'static> Reading<T> {
    /// Avro records, whose fields are found by name: from container files, or one in each message.
    pub fn avro(options: AvroOptions) -> Self {
        let (for_files, for_messages) = (options.clone(), options);
        let file = move || for_files.file_decoder(RowType::new()?, Tz::UTC);
        let messages = move || {
            let row = RowType::new()?;
            for_messages.message_decoder(&row.schema().clone(), row, Tz::UTC)
        };
        Self {
            decoder: Arc::new(move || file().unwrap_or_else(|error| Box::new(Unusable(error)))),
            messages: Some(Arc::new(move || {
                messages().unwrap_or_else(|error| Box::new(Unusable(error)))
            })),
        }
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Writing<T> {
    /// Avro records: in container files, or one in each message.
    pub fn avro(options: AvroOptions) -> Self {
        let (for_files, for_messages) = (options.clone(), options);
        let file = move || for_files.file_encoder(RowType::new()?);
        let messages = move || for_messages.message_encoder(RowType::new()?);
        Self {
            messages: Arc::new(move || {
                messages().unwrap_or_else(|error| Box::new(Unusable(error)))
            }),
            file: Some(Arc::new(move || file().unwrap_or_else(|error| Box::new(Unusable(error))))),
        }
    }
}

/// Stands in where the type or the options do not suit Avro, and says so when it is first used.
struct Unusable(Error);

impl<R> Decoder<R> for Unusable {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        Err(BadInput { line: block.line, cause: self.0.to_string() })
    }

    fn row_count(&self) -> usize {
        0
    }

    fn truncate(&mut self, _: usize) {}

    fn take(&mut self) -> Result<R> {
        Err(self.0.clone())
    }
}

impl<R> DecodeMessages<R> for Unusable {
    fn decode(&mut self, _: &[Option<&[u8]>]) -> Result<Unpacked<R>> {
        Err(self.0.clone())
    }
}

impl<R> EncodeMessages<R> for Unusable {
    fn encode(&mut self, _: &R, _: &mut Messages) -> Result<()> {
        Err(self.0.clone())
    }
}
