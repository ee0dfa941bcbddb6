//! What passes between a transport, which moves bytes, and a format, which reads and writes rows.

use std::fmt;

use millrace_runtime::Result;
use millrace_runtime::batch::Batch;

/// Reads the rows of one file or stream.
pub trait Decode {
    /// Reads whole rows from the start of the block. It consumes nothing if it needs a longer block.
    fn decode(&mut self, block: Block<'_>) -> Result<Consumed, BadRow>;

    /// Prepares to go on in the middle of a file, given its first [`Block::HEAD`] bytes or all of it.
    fn resume(&mut self, _head: &[u8]) -> Result<(), BadRow> {
        Ok(())
    }
}

/// Appends a batch's rows to a buffer.
pub type Encode = Box<dyn FnMut(Batch, &mut Vec<u8>) -> Result<()>>;

/// Makes an [`Encode`] for each writer.
pub type Encoders = Box<dyn Fn() -> Result<Encode> + Send + Sync>;

/// The rows at the start of a [`Block`].
pub struct Consumed {
    /// The rows; there may be none.
    pub rows: Batch,
    /// How many bytes they took.
    pub bytes: usize,
    /// How many lines ended in those bytes.
    pub lines: u64,
}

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
    pub(crate) fn text_start(&self) -> Result<usize, BadRow> {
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
}
