//! What a columnar decoder gives back.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;

pub use crate::format::{BadRow, Block};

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

impl Block<'_> {
    /// Arrow refused columns that a decoder built.
    pub(super) fn unbuildable(&self, error: ArrowError) -> BadRow {
        BadRow { line: self.line, field: None, cause: error.to_string() }
    }
}

pub(super) fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}
