//! What passes between a transport and a decoder.

use std::fmt;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;

/// Input that starts at a row, or between two, and is shorter than 2 GiB.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The input.
    pub bytes: &'a [u8],
    /// The line on which it starts, from 1.
    pub line: u64,
    /// Whether nothing comes before it.
    pub at_start: bool,
    /// Whether nothing comes after it.
    pub at_end: bool,
    /// How many rows to read at most. An update counts as one.
    pub max_rows: usize,
}

/// The rows at the start of a [`Block`].
pub struct Decoded {
    /// The columns that were asked for.
    pub rows: RecordBatch,
    /// The rows that take back an earlier one, if there may be any.
    pub retractions: Option<BooleanBuffer>,
    /// How many bytes they took.
    pub bytes: usize,
    /// How many lines ended in those bytes.
    pub lines: u64,
}

/// A row that cannot be read.
#[derive(Debug, thiserror::Error)]
pub struct BadRow {
    /// Its line, from 1.
    pub line: u64,
    /// The field at fault, if it is a single one.
    pub field: Option<String>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "line {}, field `{field}`: {}", self.line, self.cause),
            None => write!(f, "line {}: {}", self.line, self.cause),
        }
    }
}

impl<'a> Block<'a> {
    /// How far into a file a decoder looks for a header.
    pub const HEAD: usize = 256 << 10;

    /// All of an input.
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, line: 1, at_start: true, at_end: true, max_rows: usize::MAX }
    }

    /// Where the text starts: after the byte order mark, if there is one.
    pub(super) fn text_start(&self) -> Result<usize, BadRow> {
        let kind = match self.bytes {
            _ if !self.at_start => return Ok(0),
            [0xef, 0xbb, 0xbf, ..] => return Ok(3),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "UTF-16; save it as UTF-8",
            [0x1f, 0x8b, ..] => "compressed with gzip; unpack it first",
            [b'P', b'K', 3, 4, ..] => "a ZIP archive or a workbook; unpack it or save it as text",
            _ => return Ok(0),
        };
        Err(BadRow { line: 1, field: None, cause: format!("the file is {kind}") })
    }

    /// Arrow refused columns that a decoder built.
    pub(super) fn unbuildable(&self, error: ArrowError) -> BadRow {
        BadRow { line: self.line, field: None, cause: error.to_string() }
    }
}

pub(super) fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}
