//! Values to bytes.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use csv::{QuoteStyle, Terminator, WriterBuilder};
use millrace_runtime::{Error, Result};
use serde::Serialize;

use super::Make;
use crate::CsvOptions;
use crate::format::{self, Encoders};
use crate::messages::{EncodeMessages, Messages};

/// A format in which values of type `T` are written.
pub struct Writing<T> {
    pub(super) messages: Make<dyn EncodeMessages<Vec<T>>>,
    /// If a file is not a message on each line.
    pub(super) file: Option<Make<dyn EncodeMessages<Vec<T>>>>,
}

impl<T> Clone for Writing<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), file: self.file.clone() }
    }
}

impl<T: 'static> Writing<T> {
    fn each(write: impl Fn(&T, &mut Vec<u8>) -> Result<()> + Copy + Send + Sync + 'static) -> Self {
        Self { messages: Arc::new(move || Box::new(Each(write))), file: None }
    }

    /// JSON values.
    pub fn json() -> Self
    where
        T: Serialize,
    {
        Self::each(|row, out| serde_json::to_writer(out, row).map_err(unwritable("JSON")))
    }

    /// Comma-separated fields.
    pub fn csv() -> Self
    where
        T: Serialize,
    {
        Self::csv_with(CsvOptions::default())
    }

    /// Fields with the delimiter and the quote of `options`, and under a header if they ask for it.
    pub fn csv_with(options: CsvOptions) -> Self
    where
        T: Serialize,
    {
        let writer = move || CsvWriter { options: options.clone(), header: None };
        Self { messages: Arc::new(move || Box::new(writer())), file: None }
    }

    /// Values as they display themselves.
    pub fn text() -> Self
    where
        T: Display,
    {
        Self::each(|row, out| write!(out, "{row}").map_err(unwritable("text")))
    }

    /// Bytes as they are.
    pub fn bytes() -> Self
    where
        T: AsRef<[u8]>,
    {
        Self::each(|row, out| out.write_all(row.as_ref()).map_err(unwritable("bytes")))
    }

    /// An encoder for one writer.
    pub fn messages(&self) -> Box<dyn EncodeMessages<Vec<T>>> {
        (self.messages)()
    }

    /// An encoder for the files of one writer.
    pub fn file(&self) -> Box<dyn EncodeMessages<Vec<T>>> {
        self.file.as_ref().unwrap_or(&self.messages)()
    }

    /// Encoders for a sink that writes files or lines.
    pub fn encoders(self) -> Encoders
    where
        T: Clone + Send,
    {
        format::encoders::<Vec<T>, _>(move || Ok(self.file()))
    }
}

fn unwritable<E: Display>(format: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Value(format!("cannot write {format}: {cause}"))
}

struct Each<F>(F);

impl<T, F: Fn(&T, &mut Vec<u8>) -> Result<()> + Send> EncodeMessages<Vec<T>> for Each<F> {
    fn encode(&mut self, rows: &Vec<T>, out: &mut Messages) -> Result<()> {
        rows.iter().try_for_each(|row| out.push_with(|out| self.0(row, out)))
    }
}

struct CsvWriter {
    options: CsvOptions,
    /// Serde gives the names only along with a value.
    header: Option<Vec<u8>>,
}

impl CsvWriter {
    /// Gives `each` what was written for a row, without the line's end.
    fn write<T: Serialize>(
        &self,
        rows: &[T],
        with_header: bool,
        mut each: impl FnMut(&[u8]),
    ) -> csv::Result<()> {
        let mut builder = WriterBuilder::new();
        builder.has_headers(with_header).terminator(Terminator::Any(b'\n'));
        builder.delimiter(self.options.delimiter.unwrap_or(b','));
        builder.quote(self.options.quote.unwrap_or(b'"')).quote_style(QuoteStyle::Necessary);
        let (mut writer, mut start) = (builder.from_writer(Vec::new()), 0);
        for row in rows {
            writer.serialize(row)?;
            writer.flush()?;
            let written = &writer.get_ref()[start..];
            each(written.strip_suffix(b"\n").unwrap_or(written));
            start += written.len();
        }
        Ok(())
    }

    fn header_of<T: Serialize>(&self, row: &[T]) -> csv::Result<Vec<u8>> {
        let (mut header, mut row_len) = (Vec::new(), 0);
        self.write(row, self.options.header == Some(true), |both| header = both.to_vec())?;
        self.write(row, false, |row| row_len = row.len())?;
        header.truncate(header.len() - row_len);
        Ok(header)
    }
}

impl<T: Serialize> EncodeMessages<Vec<T>> for CsvWriter {
    fn encode(&mut self, rows: &Vec<T>, out: &mut Messages) -> Result<()> {
        if let (None, Some(first)) = (&self.header, rows.get(..1)) {
            self.header = Some(self.header_of(first).map_err(unwritable("CSV"))?);
        }
        self.write(rows, false, |line| out.push(Some(line))).map_err(unwritable("CSV"))
    }

    fn header(&self) -> &[u8] {
        self.header.as_deref().unwrap_or_default()
    }
}
