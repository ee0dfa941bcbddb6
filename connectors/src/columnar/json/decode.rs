//! Reads objects into columns.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use chrono_tz::Tz;
use millrace_runtime::Result;

use super::JsonOptions;
use super::object::ObjectReader;
use crate::columnar::column::Rows;
use crate::columnar::{Columns, FormatError, unbuildable};
use crate::format::{self, BadInput, Block, Decoder, Flaw, Progress};
use crate::syntax::json::fault::Fault;
use crate::syntax::json::{self, Arrays, Document};

pub struct JsonDecoder {
    declared: Fields,
    schema: SchemaRef,
    document: Document,
    reader: ObjectReader,
    rows: Rows,
    skip_bad_rows: bool,
    message: Vec<u8>,
}

impl JsonDecoder {
    pub fn new(
        declared: &Fields,
        read: Schema,
        options: &JsonOptions,
        zone: Tz,
    ) -> Result<Self, FormatError> {
        let mut rows = Rows::new(read.fields(), zone)?;
        rows.follow(options.conventions);
        Ok(Self {
            declared: declared.clone(),
            document: Document::new(Arrays::HoldRows),
            reader: ObjectReader::new(declared, read.fields(), options),
            rows,
            schema: Arc::new(read),
            skip_bad_rows: options.ignore_parse_errors,
            message: Vec::new(),
        })
    }

    /// Reads the rows that `check` accepts, which sees each as the last of its argument.
    pub fn read_checked(
        &mut self,
        block: Block<'_>,
        mut check: impl FnMut(&Rows) -> Result<(), String>,
    ) -> Result<Progress, BadInput> {
        let (bytes, rows) = (block.bytes, &mut self.rows);
        if block.at_start && !self.skip_bad_rows {
            json::refuse_wrapper(&block, |key| {
                self.declared.iter().any(|field| field.name().to_lowercase() == key.to_lowercase())
            })?;
        }
        let mut progress = self.document.read_rows(&block, |at| {
            if bytes[at] != b'{' {
                return Err(Fault::expected("an object", bytes, at));
            }
            let len = rows.len;
            let read = self.reader.read(bytes, at, rows);
            read.and_then(|end| check(rows).map(|()| end).map_err(|cause| Fault::new(cause, at)))
                .inspect_err(|_| rows.truncate(len))
        })?;
        progress.bad.take_if(|_| self.skip_bad_rows);
        Ok(progress)
    }
}

impl Decoder<Columns> for JsonDecoder {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        self.read_checked(block, |_| Ok(()))
    }

    fn read_message(&mut self, message: &[u8]) -> Result<(), Flaw> {
        let mut buffer = std::mem::take(&mut self.message);
        let outcome = format::read_all(self, json::padded(message, &mut buffer));
        self.message = buffer;
        outcome
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.document.resume(head)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.document.end().or_else(|flaw| if self.skip_bad_rows { Ok(()) } else { Err(flaw) })
    }

    fn row_count(&self) -> usize {
        self.rows.len
    }

    fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
    }

    fn take(&mut self) -> Result<Columns> {
        self.rows.finish(&self.schema).map(Columns::from).map_err(unbuildable)
    }

    fn absent_columns(&self) -> Vec<String> {
        self.reader.absent(self.schema.fields())
    }
}
