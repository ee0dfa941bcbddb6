//! Finds the rows in a block of JSON.
//!
//! A row is an object, on one line or several. Brackets and commas between rows are passed over, so
//! that a file which is one large array is read row by row like JSON lines.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use chrono_tz::Tz;

use super::JsonOptions;
use super::fault::{Fault, Scan};
use super::object::ObjectReader;
use super::scan::{self, Item};
use crate::columnar::block::count;
use crate::columnar::column::Rows;
use crate::columnar::{BadRow, Block, Decoded, Decoder, FormatError, excerpt};

pub struct JsonDecoder {
    declared: Fields,
    schema: SchemaRef,
    reader: ObjectReader,
    rows: Rows,
    skip_bad_rows: bool,
}

impl JsonDecoder {
    pub fn new(
        declared: &Fields,
        read: Schema,
        options: &JsonOptions,
        zone: Tz,
    ) -> Result<Self, FormatError> {
        Ok(Self {
            declared: declared.clone(),
            reader: ObjectReader::new(declared, read.fields(), options),
            rows: Rows::new(read.fields(), zone)?,
            schema: Arc::new(read),
            skip_bad_rows: options.ignore_parse_errors,
        })
    }

    /// Decodes the rows that `check` accepts, which sees each as the last of its argument.
    pub fn decode_checked(
        &mut self,
        block: Block<'_>,
        check: impl Fn(&Rows) -> Result<(), String>,
    ) -> Result<Decoded, BadRow> {
        let bytes = block.bytes;
        let mut at = scan::next_row(bytes, block.text_start()?);
        if block.at_start
            && block.at_end
            && !self.skip_bad_rows
            && let Some(key) = self.wrapper(bytes, at)
        {
            let cause = format!(
                "the file is one object with none of the table's columns. If the rows are under {}, \
                 declare that as an ARRAY of ROW and UNNEST it",
                excerpt(key)
            );
            return Err(BadRow { line: block.line, field: None, cause });
        }
        while at < bytes.len() && self.rows.len < block.max_rows {
            let len = self.rows.len;
            let end = match self.read_row(bytes, at, &check) {
                Ok(end) => end,
                Err(fault) => {
                    self.rows.truncate(len);
                    match self.recover(&block, at, fault) {
                        Ok(Some(end)) => end,
                        Err(bad_row) if len == 0 => return Err(bad_row),
                        Ok(None) | Err(_) => break,
                    }
                }
            };
            at = scan::next_row(bytes, end);
        }
        let rows = self.rows.finish(&self.schema).map_err(|error| block.unbuildable(error))?;
        Ok(Decoded { rows, retractions: None, bytes: at, lines: count(b'\n', &bytes[..at]) })
    }

    /// The key of the rows in a file such as `{"data": [rows]}`, which would give one row of NULLs.
    fn wrapper<'a>(&self, bytes: &'a [u8], start: usize) -> Option<&'a [u8]> {
        bytes.get(start).filter(|&&byte| byte == b'{')?;
        let (mut at, mut rows_key) = (start, None);
        loop {
            let (key, value) = match scan::next_item(bytes, at, at == start, b'}').ok()? {
                Item::At(key) => scan::key(bytes, key).ok()?,
                Item::End(end) => {
                    return rows_key.filter(|_| scan::next_row(bytes, end) == bytes.len());
                }
            };
            let name = serde_json::from_slice::<String>(key).ok()?.to_lowercase();
            if self.declared.iter().any(|field| field.name().to_lowercase() == name) {
                return None;
            }
            at = scan::value(bytes, value).ok()?;
            if bytes[value] == b'[' && bytes[scan::whitespace(bytes, value + 1)] == b'{' {
                rows_key = Some(&key[1..key.len() - 1]);
            }
        }
    }

    #[inline]
    fn read_row(
        &mut self,
        bytes: &[u8],
        at: usize,
        check: impl Fn(&Rows) -> Result<(), String>,
    ) -> Scan<usize> {
        if bytes[at] != b'{' {
            return Err(Fault::expected("an object", bytes, at));
        }
        let end = self.reader.read(bytes, at, &mut self.rows)?;
        check(&self.rows).map_err(|cause| Fault::new(cause, at))?;
        Ok(end)
    }

    /// Where to go on after the row at `start` has failed; `None` if the block ends too early to tell.
    #[cold]
    fn recover(
        &self,
        block: &Block,
        start: usize,
        fault: Box<Fault>,
    ) -> Result<Option<usize>, BadRow> {
        let bytes = block.bytes;
        let line_end = memchr::memchr(b'\n', &bytes[start..]).map(|length| start + length);
        let (end, fault_at, fault) = match scan::value(bytes, start) {
            // Change logs mark a deleted key with a bare `null`.
            Ok(end) if bytes[start] == b'n' => return Ok(Some(end)),
            Ok(end) if bytes[start] == b'{' => (Some(end), fault.at, fault),
            Ok(_) => (line_end, start, fault),
            Err(syntax) if syntax.at == bytes.len() && !block.at_end => return Ok(None),
            // A row that was cut short shows only on the next line; its own line is the one to mend.
            Err(_) if fault.field.is_some() || bytes[start] != b'{' => (line_end, start, fault),
            Err(syntax) => (line_end, start, syntax),
        };
        if end.is_none() && !block.at_end {
            return Ok(None);
        }
        if self.skip_bad_rows {
            return Ok(Some(end.unwrap_or(bytes.len())));
        }
        let line_of = |at: usize| block.line + count(b'\n', &bytes[..at]);
        let (line, mut cause) = (line_of(fault_at), fault.cause);
        if line_of(fault.at) != line && fault.at < bytes.len() {
            cause += &format!(" on line {}", line_of(fault.at));
        }
        Err(BadRow { line, field: fault.field, cause })
    }
}

impl Decoder for JsonDecoder {
    fn decode(&mut self, block: Block<'_>) -> Result<Decoded, BadRow> {
        self.decode_checked(block, |_| Ok(()))
    }
}
