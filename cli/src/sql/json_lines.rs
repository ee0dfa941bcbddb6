//! Results for a program: a line of JSON for each row, or for each change if rows can be taken back.

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::new_empty_array;
use arrow::datatypes::{Field, Schema, SchemaRef};
use millrace_connectors::columnar::{Columns, Format, JsonOptions};
use millrace_connectors::messages::Messages;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, IoContext, Result};
use millrace_sql::batch::{Changes, record_batch};
use millrace_sql::tables::interval_as_text;

#[derive(Clone)]
pub struct JsonLines {
    schema: SchemaRef,
    format: Format,
    reader_left: Arc<AtomicBool>,
}

impl JsonLines {
    pub fn new(schema: &SchemaRef, retracts: bool) -> Result<Self> {
        let json = JsonOptions { plain_decimals: true, ..JsonOptions::default() };
        let format = match retracts {
            true => Format::DebeziumJson { json, schema_included: false },
            false => Format::Json(json),
        };
        let fields = schema.fields().iter().map(|field| {
            let shown = interval_as_text(&new_empty_array(field.data_type()));
            Field::new(field.name(), shown.data_type().clone(), true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        format.encoder(&schema).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { schema, format, reader_left: Arc::default() })
    }

    pub fn print(&self, changes: &Changes) -> Result<()> {
        let columns = changes.rows.columns().iter().map(interval_as_text).collect();
        let rows = record_batch(self.schema.clone(), columns, changes.len())?;
        let (mut lines, retractions) = (Messages::lines(), changes.retracted.clone());
        self.format.encoder(&self.schema)?.encode(&Columns { rows, retractions }, &mut lines)?;
        let written = std::io::stdout().write_all(lines.as_bytes());
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            self.reader_left.store(true, Ordering::Relaxed);
        }
        written.or_cannot("write to", "standard output")
    }

    /// Whether the other end of the pipe has all that it wants, as `head` does.
    pub fn reader_left(&self) -> bool {
        self.reader_left.load(Ordering::Relaxed)
    }
}

impl Sink for JsonLines {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for JsonLines {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.print(&batch.downcast()?)
    }
}
