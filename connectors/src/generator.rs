//! A source that computes its rows from their numbers.

use std::iter::StepBy;
use std::ops::Range;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::encoding::Reader;
use millrace_runtime::source::{Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{Error, Result};

/// Makes the rows that have these numbers.
pub type MakeRows = Arc<dyn Fn(StepBy<Range<u64>>) -> Result<Batch> + Send + Sync>;

/// Rows numbered from 0. The job's first parallelism fixes the splits, which take the numbers in
/// turn so that they advance together.
pub struct Generator {
    /// How many rows there are; `None` for no end.
    pub count: Option<u64>,
    /// The most rows to make in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
    /// The most rows to make at once, for rows that are large.
    pub rows_per_batch: usize,
    /// Called again for the same numbers after a restart.
    pub make: MakeRows,
}

impl Source for Generator {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        let count = if listing.known.is_empty() { listing.parallelism } else { 0 };
        Ok((1..=count).map(|split| Split::named(format!("{split} of {count}"))).collect())
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let parsed = split.split_once(" of ").and_then(|(split, count)| {
            Some((
                split.parse::<u64>().ok()?.checked_sub(1)?,
                count.parse().ok().filter(|&n| n > 0)?,
            ))
        });
        let (first, step) =
            parsed.ok_or_else(|| Error::Internal(format!("`{split}` is no split")))?;
        let next = position.map(|bytes| Reader::new(bytes).array().map(u64::from_le_bytes));
        let (next, end) = (next.transpose()?.unwrap_or(first), self.count.unwrap_or(u64::MAX));
        Ok(Box::new(Numbers {
            next,
            step,
            end,
            rows_per_batch: self.rows_per_batch,
            make: self.make.clone(),
        }))
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.rows_per_second
    }
}

struct Numbers {
    next: u64,
    step: usize,
    end: u64,
    rows_per_batch: usize,
    make: MakeRows,
}

impl SplitReader for Numbers {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if self.next >= self.end {
            return Ok(Read::End);
        }
        let first = self.next;
        self.next = first.saturating_add((max_rows.min(self.rows_per_batch) * self.step) as u64);
        (self.make)((first..self.next.min(self.end)).step_by(self.step)).map(Read::Rows)
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.next.to_le_bytes().to_vec())
    }
}
