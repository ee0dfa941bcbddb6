//! Reads the rows of a Parquet file.

use std::sync::Arc;
use std::task::{Poll, Waker};

use arrow::array::RecordBatch;
use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Result};

use super::ahead::{Ahead, PAUSE};
use super::position::Position;
use crate::census::Census;
use crate::files::Entry;
use crate::parquet::Extraction;

/// The sizes and statistics of all columns are at the end, so a change anywhere shows there.
const END_BYTES: u64 = 64 << 10;

pub fn fingerprint(file: &Entry) -> Result<u32> {
    Ok(crc32fast::hash(&file.read_range(file.size.saturating_sub(END_BYTES)..file.size)?))
}

enum Input {
    Direct(Box<dyn Iterator<Item = Result<RecordBatch>> + Send>),
    Prefetched(Ahead<RecordBatch>),
}

pub struct ParquetReader {
    name: String,
    input: Input,
    extraction: Extraction,
    census: Arc<Census>,
    position: Position,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
    bad_rows: Vec<BadRow>,
    waker: Waker,
}

impl ParquetReader {
    pub fn open(
        file: &Entry,
        extraction: Extraction,
        position: Position,
        census: Arc<Census>,
    ) -> Result<Self> {
        let batches = extraction.batches(file, position.offset)?;
        Ok(Self {
            name: file.name.clone(),
            input: match file.is_remote() {
                true => Input::Prefetched(Ahead::new(batches)?),
                false => Input::Direct(Box::new(batches)),
            },
            extraction,
            census,
            position: Position { crc: fingerprint(file)?, ..position },
            rest: None,
            bad_rows: Vec::new(),
            waker: Waker::noop().clone(),
        })
    }
}

impl SplitReader for ParquetReader {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let next = match (self.rest.take(), &mut self.input) {
            (Some(rest), _) => Poll::Ready(Some(rest)),
            (None, Input::Direct(batches)) => Poll::Ready(batches.next().transpose()?),
            (None, Input::Prefetched(batches)) => batches.poll(&self.waker)?,
        };
        let rows = match next {
            Poll::Ready(Some(rows)) => rows,
            Poll::Ready(None) => return Ok(Read::End),
            Poll::Pending => return Ok(Read::Pending(PAUSE)),
        };
        let (len, first) = (rows.num_rows().min(max_rows), self.position.offset + 1);
        self.rest = (len < rows.num_rows()).then(|| rows.slice(len, rows.num_rows() - len));
        self.census.note(len, || self.extraction.absent_columns(&rows));
        let batch = self.extraction.extract(&rows.slice(0, len), |row, flaw, raw| {
            self.bad_rows.push(flaw.at(&self.name, format!("row {}", first + row as u64), raw));
        })?;
        self.position.offset += len as u64;
        self.position.lines += len as u64;
        Ok(Read::Rows(batch))
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad_rows)
    }

    fn position(&self) -> Result<Vec<u8>> {
        self.position.encode()
    }
}
