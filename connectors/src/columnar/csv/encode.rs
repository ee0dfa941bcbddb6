//! Writes rows as delimited lines.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use memchr::{memchr2, memmem};

use super::check_nesting;
use crate::columnar::{Cells, Columns, CsvOptions, FormatError, Style};
use crate::messages::{EncodeMessages, Messages};
use crate::syntax::excerpt;

/// Flink quotes any text with more characters than this, unseen.
const LONGEST_BARE_TEXT: usize = 24;

pub struct CsvEncoder {
    table: SchemaRef,
    options: CsvOptions,
    delimiter: u8,
    /// For each byte, whether text that holds it is quoted.
    needs_quotes: [bool; 256],
    /// Whether the delimiter can occur in a number.
    check_numbers: bool,
    header: Vec<u8>,
}

/// Writes the values of one column.
enum Writer<'a> {
    /// Values that never need quotes.
    Bare(Cells<'a>),
    /// Values that always do, and hold none.
    Quoted(Cells<'a>, u8),
    /// ASCII that holds no quote or escape character.
    Plain(Cells<'a>, u8),
    /// Values that must each be looked at.
    Inspected(Values<'a>),
}

enum Values<'a> {
    Scalar(Cells<'a>),
    List(&'a dyn Array, &'a [i32], Cells<'a>),
    Row(&'a dyn Array, Vec<Cells<'a>>),
}

impl CsvEncoder {
    pub fn new(table: &Schema, options: &CsvOptions) -> Result<Self, FormatError> {
        check_nesting(table.fields())?;
        let delimiter = options.delimiter.unwrap_or(b',');
        let highest = delimiter.max(options.quote.unwrap_or(0)).max(b'\r');
        let escape = options.escape.unwrap_or(b'\\');
        let mut encoder = Self {
            table: table.clone().into(),
            options: options.clone(),
            delimiter,
            needs_quotes: std::array::from_fn(|byte| byte as u8 <= highest || byte as u8 == escape),
            check_numbers: delimiter.is_ascii_alphanumeric() || b"+-.".contains(&delimiter),
            header: Vec::new(),
        };
        encoder
            .write_rows(&RecordBatch::new_empty(encoder.table.clone()), &mut Messages::default())?;
        if options.header == Some(true) {
            let mut header = Vec::new();
            for field in table.fields() {
                encoder.write_text(field.name().as_bytes(), &mut header).map_err(FormatError)?;
                header.push(delimiter);
            }
            header.pop();
            encoder.header = [&header[..], b"\n"].concat();
        }
        Ok(encoder)
    }

    fn writer<'a>(&self, name: &str, array: &'a dyn Array) -> Result<Writer<'a>, FormatError> {
        let style = Style { iso_timestamps: false, plain_decimals: self.options.plain_decimals };
        let cells = |array| Cells::new(name, array, style);
        Ok(match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Writer::Inspected(Values::List(array, list.value_offsets(), cells(list.values())?))
            }
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter().map(|field| cells(field));
                Writer::Inspected(Values::Row(array, fields.collect::<Result<_, _>>()?))
            }
            _ => self.scalar_writer(cells(array)?),
        })
    }

    /// Settles what it can for the whole column.
    fn scalar_writer<'a>(&self, cells: Cells<'a>) -> Writer<'a> {
        let (text, CsvOptions { quote, escape, .. }) = (cells.all_text(), &self.options);
        let is_without = |quote, text| {
            memchr2(quote, escape.unwrap_or(quote), text).is_none() && text.is_ascii()
        };
        match *quote {
            _ if cells.are_numbers() && !self.check_numbers => Writer::Bare(cells),
            Some(quote)
                if cells.are_timestamps()
                    && self.needs_quotes[usize::from(b' ')]
                    && is_without(quote, b"+-:. Z0123456789") =>
            {
                Writer::Quoted(cells, quote)
            }
            Some(quote) if !text.is_empty() && is_without(quote, text) => {
                Writer::Plain(cells, quote)
            }
            _ => Writer::Inspected(Values::Scalar(cells)),
        }
    }

    /// `scratch` is for values that must be looked at before they are written.
    #[inline(always)]
    fn write(
        &self,
        writer: &Writer,
        row: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (cells, quote) = match writer {
            Writer::Bare(cells) => (cells, None),
            Writer::Quoted(cells, quote) => (cells, Some(*quote)),
            Writer::Plain(cells, quote) => {
                let text = cells.text(row).unwrap_or_default();
                (cells, (text.len() > LONGEST_BARE_TEXT || self.is_marked(text)).then_some(*quote))
            }
            Writer::Inspected(values) => return self.write_inspected(values, row, scratch, out),
        };
        match quote {
            _ if cells.is_null(row) => self.write_null(out),
            None => cells.write(row, out),
            Some(quote) => {
                out.push(quote);
                cells.write(row, out);
                out.push(quote);
            }
        }
        Ok(())
    }

    fn write_inspected(
        &self,
        values: &Values,
        row: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        scratch.clear();
        match values {
            Values::Scalar(cells) if cells.is_null(row) => self.write_null(out),
            Values::List(array, ..) | Values::Row(array, _) if array.is_null(row) => {
                self.write_null(out)
            }
            Values::Scalar(cells) => {
                let text = cells.text(row).unwrap_or_else(|| {
                    cells.write(row, scratch);
                    scratch
                });
                self.write_text(text, out)?;
            }
            Values::List(_, offsets, items) => {
                let range = offsets[row] as usize..offsets[row + 1] as usize;
                self.join(range.map(|item| (items, item)), scratch)?;
                self.write_text(scratch, out)?;
            }
            Values::Row(_, fields) => {
                self.join(fields.iter().map(|field| (field, row)), scratch)?;
                self.write_text(scratch, out)?;
            }
        }
        Ok(())
    }

    fn write_null(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.options.null_literal.as_deref().unwrap_or_default().as_bytes());
    }

    fn join<'a>(
        &self,
        elements: impl Iterator<Item = (&'a Cells<'a>, usize)>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let delimiter = self.options.element_delimiter.as_bytes();
        for (index, (cells, row)) in elements.enumerate() {
            if index > 0 {
                out.extend_from_slice(delimiter);
            }
            let start = out.len();
            if cells.is_null(row) {
                self.write_null(out)
            } else {
                cells.write(row, out)
            }
            if memmem::find(&out[start..], delimiter).is_some() {
                return Err(format!(
                    "the element {} would be read as several; set another 'csv.array-element-delimiter'",
                    excerpt(&out[start..])
                ));
            }
        }
        Ok(())
    }

    /// Whether the text needs quotes however short it is.
    #[inline]
    fn is_marked(&self, text: &[u8]) -> bool {
        text.iter().any(|&byte| self.needs_quotes[usize::from(byte)]) || text.first() == Some(&b'#')
    }

    #[inline]
    fn write_text(&self, mut text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let Some(quote) = self.options.quote else { return self.write_escaped(text, out) };
        let is_long = text.len() > LONGEST_BARE_TEXT
            && (text.is_ascii()
                || String::from_utf8_lossy(text).encode_utf16().count() > LONGEST_BARE_TEXT);
        if !is_long && !self.is_marked(text) {
            out.extend_from_slice(text);
            return Ok(());
        }
        out.push(quote);
        while let Some(mark) = memchr2(quote, self.options.escape.unwrap_or(quote), text) {
            out.extend_from_slice(&text[..=mark]);
            out.push(text[mark]);
            text = &text[mark + 1..];
        }
        out.extend_from_slice(text);
        out.push(quote);
        Ok(())
    }

    fn write_escaped(&self, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        for &byte in text {
            let special = [self.delimiter, b'\n', b'\r'].contains(&byte);
            match self.options.escape {
                Some(escape) if special || byte == escape => out.push(escape),
                None if special => {
                    return Err(format!(
                        "{} holds the delimiter or a line break; allow quotes or set 'csv.escape-character'",
                        excerpt(text)
                    ));
                }
                _ => {}
            }
            out.push(byte);
        }
        Ok(())
    }

    fn write_rows(&self, rows: &RecordBatch, out: &mut Messages) -> Result<(), FormatError> {
        let writers = (self.table.fields().iter().zip(rows.columns()))
            .map(|(field, column)| self.writer(field.name(), column))
            .collect::<Result<Vec<_>, _>>()?;
        let mut scratch = Vec::new();
        (0..rows.num_rows()).try_for_each(|row| {
            out.push_with(|out| {
                let start = out.len();
                for (index, writer) in writers.iter().enumerate() {
                    if index > 0 {
                        out.push(self.delimiter);
                    }
                    self.write(writer, row, &mut scratch, out).map_err(|cause| {
                        FormatError(format!("column `{}`: {cause}", self.table.field(index).name()))
                    })?;
                }
                // A blank line or an empty message is no row.
                if let Some(quote) = self.options.quote.filter(|_| out.len() == start) {
                    out.extend([quote; 2]);
                }
                Ok(())
            })
        })
    }
}

impl EncodeMessages<Columns> for CsvEncoder {
    fn encode(&mut self, columns: &Columns, out: &mut Messages) -> millrace_runtime::Result<()> {
        Ok(self.write_rows(&columns.rows, out)?)
    }

    fn header(&self) -> &[u8] {
        &self.header
    }
}
