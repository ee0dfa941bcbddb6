//! Reads records into columns.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use chrono_tz::Tz;

use super::header::{self, Header};
use super::record::{Record, Stop, lines, next_line};
use super::{CsvOptions, USUAL_DELIMITERS, check_nesting};
use crate::columnar::column::{Column, Rows, Values};
use crate::columnar::{BadRow, Block, Decoded, Decoder, FormatError, NOT_UTF8};

pub struct CsvDecoder {
    declared: Fields,
    schema: SchemaRef,
    projection: Vec<usize>,
    options: CsvOptions,
    header: Option<Header>,
    record: Record,
    rows: Rows,
}

/// The field at fault, if it is a single one, and the cause.
type Refusal = (Option<String>, String);

impl CsvDecoder {
    pub fn new(
        declared: &Fields,
        read: Schema,
        projection: &[usize],
        options: &CsvOptions,
        zone: Tz,
    ) -> Result<Self, FormatError> {
        check_nesting(declared)?;
        Ok(Self {
            declared: declared.clone(),
            rows: Rows::new(read.fields(), zone)?,
            schema: Arc::new(read),
            projection: projection.to_vec(),
            options: options.clone(),
            header: None,
            record: Record::new(options),
        })
    }

    /// Where the rows start in a file's first block; `None` if it is too short to tell.
    fn first_row(&mut self, block: &Block) -> Result<Option<usize>, BadRow> {
        if block.bytes.len() < Block::HEAD && !block.at_end {
            return Ok(None);
        }
        self.resume(block.bytes)?;
        Ok(Some(self.header.as_ref().map_or(block.text_start()?, |header| header.end)))
    }

    /// Reads rows from `at` on, and returns where it stopped.
    fn read_rows(&mut self, block: &Block, mut at: usize) -> Result<usize, BadRow> {
        let bytes = block.bytes;
        while at < bytes.len() && self.rows.len < block.max_rows {
            let len = self.rows.len;
            let (end, read) = match self.record.split(bytes, at, block.at_end) {
                Ok(end) => (Some(end), self.read_record(bytes, &bytes[at..end])),
                Err(Stop::Unfinished) => break,
                Err(Stop::Malformed(cause)) => {
                    (next_line(bytes, at, block.at_end), Err((None, cause.into())))
                }
            };
            if let Err((field, cause)) = read {
                self.rows.truncate(len);
                match (self.options.ignore_parse_errors, len) {
                    (true, _) => {}
                    (false, 0) => {
                        return Err(BadRow {
                            line: block.line + lines(&bytes[..at]),
                            field,
                            cause,
                        });
                    }
                    (false, _) => break,
                }
            }
            let Some(end) = end else { break };
            at = end;
        }
        Ok(at)
    }

    fn read_record(&mut self, bytes: &[u8], line: &[u8]) -> Result<(), Refusal> {
        if self.holds_no_row(bytes, line) {
            return Ok(());
        }
        simdutf8::basic::from_utf8(line).map_err(|_| (None, NOT_UTF8.into()))?;
        self.check_width(bytes, line).map_err(|cause| (None, cause))?;
        for (column, &declared) in self.rows.columns.iter_mut().zip(&self.projection) {
            let position =
                self.header.as_ref().map_or(declared, |header| header.positions[declared]);
            let mut pushed = match self.record.field(bytes, position) {
                Some(text) => push(column, text, &self.options),
                None => column.push_null(),
            };
            if pushed.is_err() && self.options.ignore_parse_errors {
                column.truncate(self.rows.len);
                pushed = column.push_null();
            }
            pushed.map_err(|cause| (Some(column.field.name().clone()), cause))?;
        }
        self.rows.len += 1;
        Ok(())
    }

    /// Files with a header come from spreadsheets, which save empty rows, or from joining files.
    /// Without one, a line of empty fields is how a row of NULLs is written.
    fn holds_no_row(&self, bytes: &[u8], line: &[u8]) -> bool {
        match &self.header {
            Some(header) => {
                self.record.fields(bytes).all(|field| field.trim_ascii().is_empty())
                    || line.trim_ascii_end() == header.text
            }
            None if self.record.len() == 1 => {
                self.declared.len() > 1 && line.trim_ascii().is_empty()
            }
            None => self.record.len() == 0,
        }
    }

    fn check_width(&self, bytes: &[u8], line: &[u8]) -> Result<(), String> {
        let (options, found) = (&self.options, self.record.len());
        let (wanted, source) = match &self.header {
            Some(header) => (header.width, "header"),
            None => (self.declared.len(), "table"),
        };
        let rest_is_empty = || self.record.fields(bytes).skip(wanted).all(<[u8]>::is_empty);
        let remedy = if found < wanted
            && !options.allow_missing_fields
            && !options.ignore_parse_errors
        {
            "set 'csv.fail-on-missing-columns' = 'false' to read the rest as NULL"
        } else if found > wanted
            && !options.ignore_extra_fields
            && !(options.allow_trailing_delimiter && rest_is_empty())
        {
            "quote the fields that hold the delimiter, or set 'csv.ignore-trailing-unmappable' = 'true'"
        } else {
            return Ok(());
        };
        let splits_right =
            |&&delimiter: &&u8| line.split(|&byte| byte == delimiter).count() == wanted;
        let remedy = match USUAL_DELIMITERS.iter().find(splits_right).filter(|_| wanted > 1) {
            Some(other) => format!("set 'csv.field-delimiter' = '{}'", other.escape_ascii()),
            None => remedy.into(),
        };
        let fields = if found == 1 { "field" } else { "fields" };
        Err(format!("the line has {found} {fields} and the {source} {wanted}; {remedy}"))
    }
}

impl Decoder for CsvDecoder {
    fn decode(&mut self, block: Block<'_>) -> Result<Decoded, BadRow> {
        let start = if block.at_start { self.first_row(&block)? } else { Some(0) };
        let end = start.map_or(Ok(0), |start| self.read_rows(&block, start))?;
        let rows = self.rows.finish(&self.schema).map_err(|error| block.unbuildable(error))?;
        Ok(Decoded { rows, retractions: None, bytes: end, lines: lines(&block.bytes[..end]) })
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadRow> {
        let bytes = &head[..head.len().min(Block::HEAD)];
        let head = Block { at_end: bytes.len() < Block::HEAD, ..Block::whole(bytes) };
        self.header = header::find(&head, &self.declared, &self.options)?;
        if let Some(header) = &self.header {
            self.record.delimiter = header.delimiter;
            self.record.trim |= header.spaced;
        }
        Ok(())
    }
}

fn push(column: &mut Column, text: &[u8], options: &CsvOptions) -> Result<(), String> {
    let is_null_literal = options.null_literal.as_ref().is_some_and(|null| null.as_bytes() == text);
    let elements = || String::from_utf8_lossy(text);
    match &mut column.values {
        _ if is_null_literal || (options.empty_is_null && text.is_empty()) => column.push_null(),
        Values::List(ends, items) => {
            if !text.is_empty() {
                for element in elements().split(&options.element_delimiter) {
                    push(items, element.as_bytes(), options)?;
                }
            }
            ends.push(items.len());
            Ok(())
        }
        Values::Row(rows) if !text.is_empty() => {
            let elements = elements();
            let elements = elements.split(&options.element_delimiter);
            if elements.clone().count() != rows.columns.len() {
                let why = format!("it needs {} elements", rows.columns.len());
                return Err(column.mismatch(text, &why));
            }
            for (field, element) in rows.columns.iter_mut().zip(elements) {
                push(field, element.as_bytes(), options)?;
            }
            rows.len += 1;
            Ok(())
        }
        _ => column.push_text(text).map_err(|cause| match text.to_ascii_uppercase().trim_ascii() {
            b"NULL" | b"NA" | b"N/A" | b"NAN" | b"NONE" | b"\\N" | b"-" => {
                format!("{cause}. If it stands for NULL, make it the 'csv.null-literal'")
            }
            _ => cause,
        }),
    }
}
