//! What passes between a transport, which moves bytes, and a format, which reads and writes rows.
//!
//! This is the side of byte streams; [`messages`](crate::messages) is that of messages.

use std::ops::Range;

use millrace_runtime::batch::{Batch, Rows};
use millrace_runtime::{BadRow, Result};

use crate::messages::{EncodeMessages, Messages};

/// Gathers the rows of one file or stream into batches of type `R`.
pub trait Decoder<R>: Send {
    /// Takes in whole rows from the start of the block, up to and with the first bad one. It
    /// consumes nothing if it needs a longer block.
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput>;

    /// Takes in the rows of one message. The caller truncates after a flaw.
    fn read_message(&mut self, message: &[u8]) -> Result<(), Flaw> {
        read_all(self, message)
    }

    /// Prepares to go on in the middle of a file, given its first [`Block::HEAD`] bytes or all of it.
    fn resume(&mut self, _head: &[u8]) -> Result<(), BadInput> {
        Ok(())
    }

    /// The input has ended, and all of it was read. Fails if it should have gone on.
    fn end(&mut self) -> Result<(), Flaw> {
        Ok(())
    }

    /// How many rows it holds.
    fn row_count(&self) -> usize;

    /// Goes back to what [`Self::row_count`] once was.
    fn truncate(&mut self, rows: usize);

    /// Hands over the rows that it holds.
    fn take(&mut self) -> Result<R>;

    /// The columns that no row so far has named.
    fn absent_columns(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Takes in all rows of `text`, which has no header.
pub(crate) fn read_all<R>(
    decoder: &mut (impl Decoder<R> + ?Sized),
    text: &[u8],
) -> Result<(), Flaw> {
    let read = read_blocks(decoder, text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
    // After a flaw too, so that nothing carries over to the next text.
    read.and(decoder.end())
}

fn read_blocks<R>(decoder: &mut (impl Decoder<R> + ?Sized), mut rest: &[u8]) -> Result<(), Flaw> {
    while !rest.is_empty() {
        match decoder.read(Block { at_start: false, ..Block::whole(rest) }) {
            Err(BadInput { cause, .. }) => return Err(cause.into()),
            Ok(Progress { bad: Some(skipped), .. }) => return Err(skipped.flaw),
            Ok(Progress { bytes: 0, .. }) => return Err(Flaw::from(CUT_SHORT.to_owned())),
            Ok(progress) => rest = &rest[progress.bytes..],
        }
    }
    Ok(())
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub(crate) const CUT_SHORT: &str = "the input ends within this row";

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
    /// Whether what comes after it has yet to be written, so that a decoder must not wait for
    /// more than whole rows.
    pub is_live: bool,
    /// How many rows to read at most. An update counts as one.
    pub max_rows: usize,
}

impl<'a> Block<'a> {
    /// How far into a file a decoder looks for a header.
    pub const HEAD: usize = 256 << 10;

    /// All of an input.
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, line: 1, at_start: true, at_end: true, is_live: false, max_rows: usize::MAX }
    }

    /// Where the text starts: after the byte order mark, if there is one.
    pub(crate) fn text_start(&self) -> Result<usize, BadInput> {
        let kind = match self.bytes {
            _ if !self.at_start => return Ok(0),
            bytes if bytes.starts_with(BYTE_ORDER_MARK) => return Ok(BYTE_ORDER_MARK.len()),
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => "UTF-16; set 'encoding' = 'utf-16'",
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => {
                "UTF-16; set 'encoding' = 'utf-16be'"
            }
            [b'P', b'K', 3, 4, ..] => "a ZIP archive or a workbook; unpack it or save it as text",
            [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet; set 'format' = 'parquet'",
            _ => return Ok(0),
        };
        Err(BadInput { line: 1, cause: format!("the file is {kind}") })
    }
}

/// How far a decoder got in a [`Block`].
#[derive(Debug, Default)]
pub struct Progress {
    /// How many bytes it has dealt with.
    pub bytes: usize,
    /// How many lines ended in those bytes.
    pub lines: u64,
    /// The row at the end of those bytes, if it could not be read.
    pub bad: Option<Skipped>,
}

/// A row of a [`Block`] that cannot be read.
#[derive(Debug)]
pub struct Skipped {
    /// The line of the fault, from 1.
    pub line: u64,
    /// Where the row is in the block.
    pub raw: Range<usize>,
    /// What is wrong with it.
    pub flaw: Flaw,
}

/// What is wrong with a row or a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The field at fault, if it is a single one.
    pub field: Option<String>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl Flaw {
    /// The bad row at `place`, such as `offset 17`, of a file, partition or shard.
    pub fn at(self, split: &str, place: String, raw: &[u8]) -> BadRow {
        let Self { field, cause } = self;
        BadRow { split: split.to_owned(), place, field, cause, raw: raw.to_vec() }
    }
}

impl std::fmt::Display for Flaw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.field {
            Some(field) => write!(f, "field `{field}`: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl From<String> for Flaw {
    fn from(cause: String) -> Self {
        Self { field: None, cause }
    }
}

/// A fault that keeps all rows of an input from being read, such as a header that does not fit.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadInput {
    /// Where it shows, from 1.
    pub line: u64,
    /// What is wrong, and what to do.
    pub cause: String,
}

/// A decoder whose batches go through `convert`.
pub fn converting<R: 'static>(
    decoder: Box<dyn Decoder<R>>,
    convert: impl FnMut(R) -> Result<Batch> + Send + 'static,
) -> Box<dyn Decoder<Batch>> {
    Box::new(Converting(decoder, convert))
}

struct Converting<R, F>(Box<dyn Decoder<R>>, F);

impl<R, F: FnMut(R) -> Result<Batch> + Send> Decoder<Batch> for Converting<R, F> {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        self.0.read(block)
    }

    fn read_message(&mut self, message: &[u8]) -> Result<(), Flaw> {
        self.0.read_message(message)
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.0.resume(head)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        self.0.end()
    }

    fn row_count(&self) -> usize {
        self.0.row_count()
    }

    fn truncate(&mut self, rows: usize) {
        self.0.truncate(rows);
    }

    fn take(&mut self) -> Result<Batch> {
        self.0.take().and_then(&mut self.1)
    }

    fn absent_columns(&self) -> Vec<String> {
        self.0.absent_columns()
    }
}

/// Writes the batches that a sink gets.
pub trait Encode {
    /// See [`EncodeMessages::encode`].
    fn encode(&mut self, batch: Batch, out: &mut Messages) -> Result<()>;

    /// See [`EncodeMessages::header`].
    fn header(&self) -> &[u8];
}

/// Makes an [`Encode`] for each writer.
pub type Encoders = Box<dyn Fn() -> Result<Box<dyn Encode>> + Send + Sync>;

/// Encoders for batches of type `B`.
pub fn encoders<B: Rows, R: From<B> + 'static>(
    create: impl Fn() -> Result<Box<dyn EncodeMessages<R>>> + Send + Sync + 'static,
) -> Encoders {
    let open = |batch: Batch| batch.downcast::<B>().map(R::from);
    Box::new(move || Ok(Box::new(Opening(open, create()?))))
}

struct Opening<R>(fn(Batch) -> Result<R>, Box<dyn EncodeMessages<R>>);

impl<R> Encode for Opening<R> {
    fn encode(&mut self, batch: Batch, out: &mut Messages) -> Result<()> {
        self.1.encode(&self.0(batch)?, out)
    }

    fn header(&self) -> &[u8] {
        self.1.header()
    }
}
