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

/// Calls `read` with the start of each row, to take it in and return its end. `next_row` passes
/// what stands between two rows.
#[inline]
pub fn read_rows(
    block: &Block<'_>,
    next_row: impl Fn(&[u8], usize) -> usize,
    mut read: impl FnMut(usize) -> Scan<usize>,
) -> Result<Progress, BadInput> {
    let bytes = block.bytes;
    let (mut at, mut rows, mut bad) = (next_row(bytes, block.text_start()?), 0, None);
    while at < bytes.len() && rows < block.max_rows && bad.is_none() {
        let end = match read(at) {
            Ok(end) => end,
            // Change logs mark a deleted key with a bare `null`.
            Err(_) if is_null(&bytes[at..]) => at + "null".len(),
            Err(fault) => match skip(block, at, *fault) {
                Some(skipped) => bad.insert(skipped).raw.end,
                None => break,
            },
        };
        at = next_row(bytes, end);
        rows += 1;
    }
    Ok(Progress { bytes: at, lines: count(b'\n', &bytes[..at]), bad })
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
    let start = scan::next_row(block.bytes, block.text_start()?);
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
                return rows_key.filter(|_| scan::next_row(bytes, end) == bytes.len());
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
