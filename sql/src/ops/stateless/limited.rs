//! Ends a source early, so that `SELECT … LIMIT 10` ends too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use millrace_runtime::source::{Crowding, Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{BadRow, Error, Result};

/// How soon a quiet split of a log notices that others have given enough.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Gives at least `rows` rows of each split that has them. The splits of a log might wait for ever
/// for so many, so they also end once those in this process have given them together.
///
/// A position is the number of rows read, followed by the inner source's position.
pub(crate) struct Limited {
    source: Arc<dyn Source>,
    rows: u64,
    /// For a log: the rows given in this attempt.
    given: Option<Arc<AtomicU64>>,
}

impl Limited {
    pub fn new(source: Arc<dyn Source>, rows: u64) -> Self {
        Self { given: source.discovery().map(|_| Arc::default()), source, rows }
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
        self.given.iter().for_each(|given| given.store(0, Relaxed));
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
            given: self.given.clone(),
        }))
    }

    fn verify(&self, split: &str, position: &[u8]) -> Result<()> {
        self.source.verify(split, split_position(position)?.1)
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.source.rows_per_second()
    }

    fn when_crowded(&self) -> Crowding {
        self.source.when_crowded()
    }
}

struct Reader {
    inner: Box<dyn SplitReader>,
    read: u64,
    rows: u64,
    given: Option<Arc<AtomicU64>>,
}

impl SplitReader for Reader {
    fn set_waker(&mut self, waker: Waker) {
        self.inner.set_waker(waker);
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let given = self.given.as_ref().map_or(0, |given| given.load(Relaxed)).max(self.read);
        let left = usize::try_from(self.rows.saturating_sub(given)).unwrap_or(usize::MAX);
        if left == 0 {
            return Ok(Read::End);
        }
        let mut read = self.inner.read(max_rows.min(left))?;
        match &mut read {
            Read::Rows(batch) => {
                let rows = batch.row_count() as u64;
                self.read += rows;
                self.given.iter().for_each(|given| _ = given.fetch_add(rows, Relaxed));
            }
            Read::Pending(pause) | Read::Idle(pause) => *pause = LONGEST_PAUSE.min(*pause),
            Read::End => {}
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
