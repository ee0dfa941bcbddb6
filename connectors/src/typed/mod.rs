//! Formats between bytes and a job's own values, whatever carries the bytes. Batches are `Vec<T>`.
//!
//! Values are read through serde, by deserializers that take input as the columnar formats do.

#[cfg(feature = "avro")]
mod avro;
mod cell;
mod csv;
mod json;
mod shape;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use millrace_runtime::Result;
use serde::de::DeserializeOwned;
pub use write::Writing;

use crate::format::{BadInput, Block, Decoder, Flaw, Progress};
use crate::messages::{DecodeMessages, OneByOne};
use crate::syntax::{read_lines, utf8};
use crate::{Conventions, CsvOptions};

/// A format from which values of type `T` are read.
pub struct Reading<T> {
    decoder: Make<dyn Decoder<Vec<T>>>,
    /// If messages are not read as a file's rows are.
    messages: Option<Make<dyn DecodeMessages<Vec<T>>>>,
}

type Make<X> = Arc<dyn Fn() -> Box<X> + Send + Sync>;

impl<T> Clone for Reading<T> {
    fn clone(&self) -> Self {
        Self { decoder: self.decoder.clone(), messages: self.messages.clone() }
    }
}

impl<T: Send + 'static> Reading<T> {
    fn new<R: ReadValues<T> + 'static>(reader: impl Fn() -> R + Send + Sync + 'static) -> Self {
        Self {
            decoder: Arc::new(move || Box::new(Values { reader: reader(), values: Vec::new() })),
            messages: None,
        }
    }

    /// A decoder for one file or stream.
    pub fn decoder(&self) -> Box<dyn Decoder<Vec<T>>> {
        (self.decoder)()
    }

    /// A decoder for the messages of one split.
    pub fn messages(&self) -> Box<dyn DecodeMessages<Vec<T>>> {
        self.messages.as_ref().map_or_else(|| OneByOne::boxed(self.decoder()), |make| make())
    }
}

impl<T: DeserializeOwned + Send + 'static> Reading<T> {
    /// JSON values.
    pub fn json() -> Self {
        Self::json_with(Conventions::default())
    }

    /// JSON values, with doubtful spellings settled.
    pub fn json_with(conventions: Conventions) -> Self {
        Self::new(move || json::JsonReader::new::<T>(conventions))
    }

    /// Lines of comma-separated fields.
    pub fn csv() -> Self {
        Self::csv_with(CsvOptions::default())
    }

    /// Lines in a dialect of CSV.
    pub fn csv_with(options: CsvOptions) -> Self {
        Self::new(move || csv::CsvReader::new::<T>(&options))
    }
}

impl Reading<String> {
    /// Each line or message as it is, empty ones too.
    pub fn text() -> Self {
        Self::new(|| Whole(|bytes| utf8(bytes).map(str::to_owned)))
    }
}

impl Reading<Vec<u8>> {
    /// Each line or message as it is, in any encoding.
    pub fn bytes() -> Self {
        Self::new(|| Whole(|bytes| Ok(bytes.to_vec())))
    }
}

/// The part of a [`Decoder`] that differs between the formats.
trait ReadValues<T>: Send {
    fn read(&mut self, block: &Block<'_>, values: &mut Vec<T>) -> Result<Progress, BadInput>;

    /// `None` if the message is to be read as a block.
    fn read_whole(&mut self, _message: &[u8]) -> Option<Result<T, Flaw>> {
        None
    }

    fn resume(&mut self, _head: &[u8]) -> Result<(), BadInput> {
        Ok(())
    }

    fn end(&mut self) -> Result<(), Flaw> {
        Ok(())
    }

    fn absent_fields(&self) -> Vec<String> {
        Vec::new()
    }
}

struct Values<R, T> {
    reader: R,
    values: Vec<T>,
}

impl<R: ReadValues<T>, T: Send> Decoder<Vec<T>> for Values<R, T> {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        self.reader.read(&block, &mut self.values)
    }

    fn read_message(&mut self, message: &[u8]) -> Result<(), Flaw> {
        match self.reader.read_whole(message) {
            Some(value) => value.map(|value| self.values.push(value)),
            None => crate::format::read_all(self, message),
        }
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.reader.resume(head)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.reader.end()
    }

    fn row_count(&self) -> usize {
        self.values.len()
    }

    fn truncate(&mut self, rows: usize) {
        self.values.truncate(rows);
    }

    fn take(&mut self) -> Result<Vec<T>> {
        let next = Vec::with_capacity(self.values.len() + self.values.len() / 8);
        Ok(std::mem::replace(&mut self.values, next))
    }

    fn absent_columns(&self) -> Vec<String> {
        self.reader.absent_fields()
    }
}

/// Makes a value of a whole line or message.
struct Whole<T>(fn(&[u8]) -> Result<T, Flaw>);

impl<T> ReadValues<T> for Whole<T> {
    fn read(&mut self, block: &Block<'_>, values: &mut Vec<T>) -> Result<Progress, BadInput> {
        read_lines(block, |line| self.0(line).map(|value| values.push(value)))
    }

    fn read_whole(&mut self, message: &[u8]) -> Option<Result<T, Flaw>> {
        Some(self.0(message))
    }
}
