//! Finds the rows in a block of JSON.
//!
//! A row is a value, on one line or several. Brackets and commas between rows are passed over, so
//! that a file which is one large array is read row by row like JSON lines.

pub mod fault;
pub mod scan;

use memchr::{memchr, memmem};

use self::fault::{Fault, Scan};
use self::scan::Item;
use super::{count, excerpt};
use crate::format::{BadInput, Block, Flaw, Progress, Skipped};

/// What an array at the top of the text is.
#[derive(Clone, Copy)]
pub enum Arrays {
    HoldRows,
    AreRows,
    AreRowsUnlessOfObjects,
}

/// Goes through the rows of one text, and notices if it ends within an array of them.
pub struct Document {
    arrays: Arrays,
    is_in_array: bool,
    /// The text starts with an array, and is resumed where that may have been closed.
    may_be_in_array: bool,
}

impl Document {
    pub fn new(arrays: Arrays) -> Self {
        Self { arrays, is_in_array: false, may_be_in_array: false }
    }

    /// Prepares to go on in the middle of the text that starts with `head`.
    pub fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.next_row(head, Block::whole(head).text_start()?);
        self.may_be_in_array = std::mem::take(&mut self.is_in_array);
        Ok(())
    }

    pub fn end(&mut self) -> Result<(), Flaw> {
        let is_cut = self.is_in_array;
        *self = Self::new(self.arrays);
        let cause =
            "the input ends within an array of rows, before its `]`, so rows may be missing";
        if is_cut { Err(cause.to_owned().into()) } else { Ok(()) }
    }

    /// Passes what may stand between two rows: whitespace, and the punctuation of an array of rows.
    #[inline]
    pub fn next_row(&mut self, bytes: &[u8], mut at: usize) -> usize {
        loop {
            match bytes.get(at) {
                Some(b'\n' | b'\r' | b' ' | b'\t') => {}
                Some(b',') => self.is_in_array |= self.may_be_in_array,
                Some(b'[') if self.holds_rows(bytes, at) => self.is_in_array = true,
                Some(b']') => (self.is_in_array, self.may_be_in_array) = (false, false),
                _ => return at,
            }
            at += 1;
        }
    }

    fn holds_rows(&self, bytes: &[u8], bracket: usize) -> bool {
        match self.arrays {
            Arrays::HoldRows => true,
            Arrays::AreRows => false,
            Arrays::AreRowsUnlessOfObjects => {
                bytes.get(scan::whitespace(bytes, bracket + 1)) == Some(&b'{')
            }
        }
    }

    /// Calls `read` with the start of each row, to take it in and return its end.
    #[inline]
    pub fn read_rows(
        &mut self,
        block: &Block<'_>,
        mut read: impl FnMut(usize) -> Scan<usize>,
    ) -> Result<Progress, BadInput> {
        let bytes = block.bytes;
        let (mut at, mut rows, mut bad) = (self.next_row(bytes, block.text_start()?), 0, None);
        while at < bytes.len() && rows < block.max_rows && bad.is_none() {
            let end = match read(at) {
                Ok(end) => end,
                // Change logs mark a deleted key with a bare `null`.
                Err(_) if is_null(&bytes[at..]) => at + "null".len(),
                Err(fault) => match skip(block, at, *fault) {
                    Some(skipped) => {
                        let end = bad.insert(skipped).raw.end;
                        // Whether the last row has taken the `]` along or is cut, it is reported.
                        self.is_in_array &=
                            !block.at_end || scan::whitespace(bytes, end) < bytes.len();
                        // A line such as `[INFO] started` opens no array.
                        self.is_in_array &= bytes[at] == b'{' || !bytes[..at].ends_with(b"[");
                        end
                    }
                    None => break,
                },
            };
            at = self.next_row(bytes, end);
            rows += 1;
        }
        Ok(Progress { bytes: at, lines: count(b'\n', &bytes[..at]), bad })
    }
}

fn is_null(text: &[u8]) -> bool {
    text.strip_prefix(b"null")
        .is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
}

/// The row at `start`, which has failed; `None` if the block ends too early to tell.
#[cold]
fn skip(block: &Block<'_>, start: usize, fault: Fault) -> Option<Skipped> {
    let bytes = block.bytes;
    let (end, fault_at, fault) = match scan::value(bytes, start) {
        Ok(end) if matches!(bytes[start], b'{' | b'[') => (Some(end), fault.at, fault),
        Ok(end) if end == bytes.len() && !block.at_end => return None,
        Ok(_) => (malformed_end(bytes, start), start, fault),
        Err(syntax) if syntax.at == bytes.len() && !block.at_end => return None,
        // A row that was cut short shows only on the next line; its own line is the one to mend.
        Err(_) if fault.field.is_some() || bytes[start] != b'{' => {
            (malformed_end(bytes, start), start, fault)
        }
        Err(syntax) => (malformed_end(bytes, start), start, *syntax),
    };
    let end = end.or(block.at_end.then_some(bytes.len()))?;
    let line_of = |at: usize| block.line + count(b'\n', &bytes[..at]);
    let (line, mut cause) = (line_of(fault_at), fault.cause);
    if line_of(fault.at) != line && fault.at < bytes.len() {
        cause += &format!(" on line {}", line_of(fault.at));
    }
    let raw = start..start + bytes[start..end].trim_ascii_end().len().max(1);
    Some(Skipped { line, raw, flaw: Flaw { field: fault.field, cause } })
}

/// Where a row that breaks the grammar most likely ends, so that its remains give no rows.
fn malformed_end(bytes: &[u8], start: usize) -> Option<usize> {
    let rest = &bytes[start..];
    let back_to_back = |text| memmem::find(text, br#"}{""#).map(|brace| start + brace + 1);
    let Some(length) = memchr(b'\n', rest) else { return back_to_back(rest) };
    if rest[..length].trim_ascii_end() != b"{" {
        return back_to_back(&rest[..length]).or(Some(start + length));
    }
    // Pretty-printed: the next row opens further left than this one's fields.
    let indent = |line: &[u8]| line.len() - line.trim_ascii_start().len();
    let mut lines = rest[length + 1..].split_inclusive(|&byte| byte == b'\n').peekable();
    let (fields, mut end) = (indent(lines.peek()?).max(1), start + length + 1);
    for line in lines {
        if indent(line) < fields && line.trim_ascii_start().starts_with(b"{") {
            return Some(end);
        }
        end += line.len();
    }
    None
}

/// Refuses a file such as `{"data": [rows]}`, which would give one row of NULLs.
pub fn refuse_wrapper(block: &Block<'_>, is_column: impl Fn(&str) -> bool) -> Result<(), BadInput> {
    let start = Document::new(Arrays::HoldRows).next_row(block.bytes, block.text_start()?);
    match (block.at_start && block.at_end).then(|| wrapped(block.bytes, start, is_column)).flatten()
    {
        Some(key) => Err(BadInput {
            line: block.line,
            cause: format!(
                "the file is one object with none of the table's columns. If the rows are under {}, \
                 declare that as an ARRAY of ROW and UNNEST it",
                excerpt(key)
            ),
        }),
        None => Ok(()),
    }
}

fn wrapped(bytes: &[u8], start: usize, is_column: impl Fn(&str) -> bool) -> Option<&[u8]> {
    bytes.get(start).filter(|&&byte| byte == b'{')?;
    let (mut at, mut rows_key) = (start, None);
    loop {
        let (key, value) = match scan::next_item(bytes, at, at == start, b'}').ok()? {
            Item::At(key) => scan::key(bytes, key).ok()?,
            Item::End(end) => {
                let next = Document::new(Arrays::HoldRows).next_row(bytes, end);
                return rows_key.filter(|_| next == bytes.len());
            }
        };
        if is_column(&serde_json::from_slice::<String>(key).ok()?) {
            return None;
        }
        at = scan::value(bytes, value).ok()?;
        if bytes[value] == b'[' && bytes[scan::whitespace(bytes, value + 1)] == b'{' {
            rows_key = Some(&key[1..key.len() - 1]);
        }
    }
}

/// A message followed by blanks, since scanning is fastest where it can look ahead.
pub fn padded<'a>(message: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    buffer.extend_from_slice(message);
    buffer.extend_from_slice(b"\n                               ");
    buffer
}
