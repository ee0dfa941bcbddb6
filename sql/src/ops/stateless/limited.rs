//! Ends a source early, so that `SELECT … LIMIT 10` ends too.

use std::sync::Arc;
use std::task::Waker;

use millrace_runtime::source::{Crowding, Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{BadRow, Error, Result};

/// Gives at most `rows` rows of each split. The engine ends it once all splits together have given
/// so many, since those of a log might each wait for ever.
///
/// A position is the number of rows read, followed by the inner source's position.
pub(crate) struct Limited {
    source: Arc<dyn Source>,
    rows: u64,
}

impl Limited {
    pub fn new(source: Arc<dyn Source>, rows: u64) -> Self {
        Self { source, rows }
    }
}

fn split_position(position: &[u8]) -> Result<(u64, &[u8])> {
    let parts =
        position.split_first_chunk().map(|(read, inner)| (u64::from_le_bytes(*read), inner));
    parts.ok_or_else(|| {
        Error::Checkpoint("the stored position of a source under LIMIT is damaged".into())
    })
}

impl Source for Limited {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        let mut splits = self.source.splits(listing)?;
        for start in splits.iter_mut().filter_map(|split| split.start.as_mut()) {
            start.splice(..0, 0u64.to_le_bytes());
        }
        Ok(splits)
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let (read, inner) = position.map(split_position).transpose()?.unzip();
        Ok(Box::new(Reader {
            inner: self.source.open(split, inner)?,
            read: read.unwrap_or(0),
            rows: self.rows,
        }))
    }

    fn verify(&self, split: &str, position: &[u8]) -> Result<()> {
        self.source.verify(split, split_position(position)?.1)
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.source.rows_per_second()
    }

    /// A source that ends by itself is not cut short, so that a rerun finds its input unchanged.
    fn rows_needed(&self) -> Option<u64> {
        (self.source.discovery().is_some() || self.when_crowded() == Crowding::StayOpen)
            .then_some(self.rows)
    }

    fn when_crowded(&self) -> Crowding {
        self.source.when_crowded()
    }
}

struct Reader {
    inner: Box<dyn SplitReader>,
    read: u64,
    rows: u64,
}

impl SplitReader for Reader {
    fn set_waker(&mut self, waker: Waker) {
        self.inner.set_waker(waker);
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let left = usize::try_from(self.rows.saturating_sub(self.read)).unwrap_or(usize::MAX);
        if left == 0 {
            return Ok(Read::End);
        }
        let read = self.inner.read(max_rows.min(left))?;
        if let Read::Rows(batch) = &read {
            self.read += batch.row_count() as u64;
        }
        Ok(read)
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        self.inner.bad_rows()
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok([&self.read.to_le_bytes()[..], &self.inner.position()?].concat())
    }
}
