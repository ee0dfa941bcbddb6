//! Keeps a worker's subtasks of one source level with each other.
//!
//! A slot whose source falls behind gets more rows from the others, and so falls further behind.
//! Its watermark then holds everything in state. Only a lead in both rows and time counts, so
//! subtasks that read different stretches of time still work side by side.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::batch::BATCH_ROWS;
use crate::time::Timestamp;

const MAX_LEAD_ROWS: u64 = 8 * BATCH_ROWS as u64;

/// By node and subtask: the rows read and the watermark of each reader that has a backlog.
#[derive(Default)]
pub(crate) struct Readers(Mutex<BTreeMap<(usize, usize), (u64, Timestamp)>>);

impl Readers {
    /// Notes how far a reader has got, and says whether it should wait. The slowest never does.
    pub(super) fn is_ahead(&self, reader: (usize, usize), rows: u64, watermark: Timestamp) -> bool {
        let mut readers = self.0.lock();
        readers.insert(reader, (rows, watermark));
        let mut siblings = readers.range((reader.0, 0)..(reader.0 + 1, 0));
        siblings.any(|(_, other)| other.0 + MAX_LEAD_ROWS < rows && other.1 < watermark)
    }

    /// Nobody is to wait for a reader that has nothing to read.
    pub(super) fn rest(&self, reader: (usize, usize)) {
        self.0.lock().remove(&reader);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_waits_only_while_it_leads_a_busy_sibling_in_rows_and_time() {
        let (readers, many) = (Readers::default(), 2 * MAX_LEAD_ROWS);
        assert!(!readers.is_ahead((0, 0), 0, 10));
        assert!(!readers.is_ahead((0, 1), 1, 20));
        assert!(!readers.is_ahead((0, 1), many, 10));
        assert!(!readers.is_ahead((1, 1), many, 20));
        assert!(readers.is_ahead((0, 1), many, 20));
        readers.rest((0, 0));
        assert!(!readers.is_ahead((0, 1), many, 20));
    }
}
