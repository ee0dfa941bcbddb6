//! Formats with one Rust value on each line: JSON and plain text. Batches are `Vec<T>`.

use std::io::Write;

use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::{BadRow, Block, Consumed, Decode, Encode, Encoders};

/// Reads a value from a line without its ending, or nothing if the line is to be skipped. The
/// transport fills in a bad row's line number.
pub struct LineDecoder<T>(pub fn(&str) -> Result<Option<T>, BadRow>);

impl<T: Clone + Send + 'static> Decode for LineDecoder<T> {
    fn decode(&mut self, block: Block<'_>) -> Result<Consumed, BadRow> {
        let (mut rows, mut at, mut lines) = (Vec::new(), block.text_start()?, 0);
        while at < block.bytes.len() && rows.len() < block.max_rows {
            let rest = &block.bytes[at..];
            let (line, len) = match memchr::memchr(b'\n', rest) {
                Some(end) => (&rest[..end], end + 1),
                None if block.at_end => (rest, rest.len()),
                None => break,
            };
            let line = simdutf8::basic::from_utf8(line.strip_suffix(b"\r").unwrap_or(line))
                .map_err(|_| {
                    bad(None, "the text is not UTF-8; save the file in that encoding".into())
                });
            rows.extend(
                line.and_then(self.0).map_err(|row| BadRow { line: block.line + lines, ..row })?,
            );
            at += len;
            lines += 1;
        }
        Ok(Consumed { rows: Batch::new(rows), bytes: at, lines })
    }
}

fn bad(field: Option<String>, cause: String) -> BadRow {
    BadRow { line: 0, field, cause }
}

/// Every line as it is, empty ones too.
pub fn read_text(line: &str) -> Result<Option<String>, BadRow> {
    Ok(Some(line.to_owned()))
}

/// A JSON value on each line that is not blank.
pub fn read_json<T: DeserializeOwned>(line: &str) -> Result<Option<T>, BadRow> {
    if line.trim_ascii_start().is_empty() {
        return Ok(None);
    }
    serde_json::from_str(line).map(Some).map_err(|error| {
        // Tracking the path is slow, so only a bad row is read that way.
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(line));
        let field = tracked.err().filter(|_| error.is_data()).map(|error| error.path().to_string());
        let mut cause = error.to_string().replace(" at line 1 column ", " at column ");
        if error.is_eof() || line.trim_ascii_start().starts_with('[') {
            cause += "; each row must be one JSON value on a line of its own";
        }
        bad(field.filter(|path| path != "."), cause)
    })
}

/// Appends a value as JSON.
pub fn write_json<T: Serialize>(row: &T, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, row)
        .map_err(|cause| Error::Value(format!("cannot write JSON: {cause}")))
}

/// Appends a value as it displays itself.
pub fn write_text<T: std::fmt::Display>(row: &T, out: &mut Vec<u8>) -> Result<()> {
    write!(out, "{row}").map_err(|cause| Error::Value(format!("cannot write text: {cause}")))
}

/// Puts each value that `write` appends on a line.
pub fn encoders<T: Clone + Send + 'static>(write: fn(&T, &mut Vec<u8>) -> Result<()>) -> Encoders {
    let encode = move |batch: Batch, out: &mut Vec<u8>| {
        let rows: Vec<T> = batch.downcast()?;
        rows.iter().try_for_each(|row| write(row, out).map(|()| out.push(b'\n')))
    };
    Box::new(move || Ok(Box::new(encode) as Encode))
}
