//! The state of partitions that are ordered by time: their recent rows and their aggregates.

use millrace_runtime::Result;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::state::{Change, Slot, Values};
use millrace_runtime::time::Timestamp;

use super::walk::Cursor;
use crate::aggregate::Aggregates;

/// A partition's rows from some row on.
#[derive(Default)]
pub(super) struct History {
    /// The number of the first.
    first: u64,
    /// Each one's time, and where its bytes end.
    entries: Vec<(Timestamp, usize)>,
    bytes: Vec<u8>,
    /// What the disk has, unless it must be written anew.
    stored: Option<Stored>,
}

#[derive(Clone, Copy, Default)]
struct Stored {
    rows: usize,
    /// Taken up by cursors and aggregates, of which only the last are current.
    overhead: usize,
}

impl History {
    /// How many rows the partition has had.
    #[inline]
    pub fn len(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    #[inline]
    pub fn time(&self, row: u64) -> Timestamp {
        self.entries[(row - self.first) as usize].0
    }

    pub fn last_time(&self) -> Option<Timestamp> {
        self.entries.last().map(|&(time, _)| time)
    }

    #[inline]
    pub fn row(&self, row: u64) -> &[u8] {
        let index = (row - self.first) as usize;
        &self.bytes[self.start(index)..self.entries[index].1]
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.entries[before].1)
    }

    #[inline]
    fn push(&mut self, time: Timestamp, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.entries.push((time, self.bytes.len()));
    }

    /// Waits until half of the rows can go, so that each is moved once on average. The last stays.
    fn forget_before(&mut self, row: u64) {
        let count = (row.min(self.len().saturating_sub(1)).saturating_sub(self.first)) as usize;
        if count == 0 || count < self.entries.len() / 2 {
            return;
        }
        let cut = self.start(count);
        self.bytes.drain(..cut);
        self.entries.drain(..count);
        self.entries.iter_mut().for_each(|(_, end)| *end -= cut);
        self.bytes.shrink_to(4 * self.bytes.len());
        self.entries.shrink_to(4 * self.entries.len());
        (self.first, self.stored) = (self.first + count as u64, None);
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.entries.capacity() * size_of::<(Timestamp, usize)>()
    }
}

/// A partition in each slot. It is stored as chunks, each with the rows since the one before.
pub(super) struct Partitions {
    histories: Vec<History>,
    cursors: Vec<Cursor>,
    /// One column for each frame.
    pub aggregates: Vec<Aggregates>,
    heap_bytes: usize,
}

impl Partitions {
    pub fn new(aggregates: Vec<Aggregates>) -> Self {
        Self { histories: Vec::new(), cursors: Vec::new(), aggregates, heap_bytes: 0 }
    }

    #[inline]
    pub fn get(&mut self, slot: Slot) -> (&History, &mut Cursor) {
        (&self.histories[slot as usize], &mut self.cursors[slot as usize])
    }

    #[inline]
    pub fn push(&mut self, slot: Slot, time: Timestamp, row: &[u8]) {
        self.change(slot, |history| history.push(time, row));
    }

    pub fn forget_before(&mut self, slot: Slot, row: u64) {
        self.change(slot, |history| history.forget_before(row));
    }

    #[inline]
    fn change(&mut self, slot: Slot, change: impl FnOnce(&mut History)) {
        let history = &mut self.histories[slot as usize];
        self.heap_bytes -= history.heap_bytes();
        change(history);
        self.heap_bytes += history.heap_bytes();
    }

    /// Writes a chunk with the rows after the first `skipped`, and returns its overhead.
    fn write_chunk(&self, slot: Slot, skipped: usize, out: &mut Vec<u8>) -> Result<usize> {
        let (history, start) = (&self.histories[slot as usize], out.len());
        encoding::put_sized(out, |out| {
            let position = (history.first, &self.cursors[slot as usize]);
            encoding::put_sized(out, |out| encoding::encode(&position, out))?;
            let mut frames = self.aggregates.iter();
            frames.try_for_each(|frame| encoding::put_sized(out, |out| frame.encode(slot, out)))
        })?;
        let overhead = out.len() - start;
        encoding::put_sized(out, |out| {
            for row in history.first + skipped as u64..history.len() {
                encoding::put_i64(out, history.time(row));
                encoding::put_u32(out, history.row(row).len() as u32);
                out.extend_from_slice(history.row(row));
            }
            Ok(())
        })?;
        Ok(overhead)
    }
}

impl Values for Partitions {
    fn empty(&self) -> Self {
        Self::new(self.aggregates.iter().map(Values::empty).collect())
    }

    fn grow(&mut self, len: usize) {
        self.histories.resize_with(len, History::default);
        self.cursors.resize_with(len, Cursor::default);
        self.aggregates.iter_mut().for_each(|frame| frame.grow(len));
    }

    #[inline]
    fn is_vacant(&self, slot: Slot) -> bool {
        self.histories[slot as usize].entries.is_empty()
    }

    fn take(&mut self, slots: &[Slot]) -> Self {
        fn take<T: Default>(column: &mut [T], slots: &[Slot]) -> Vec<T> {
            slots.iter().map(|&slot| std::mem::take(&mut column[slot as usize])).collect()
        }
        let (histories, cursors) =
            (take(&mut self.histories, slots), take(&mut self.cursors, slots));
        let aggregates = self.aggregates.iter_mut().map(|frame| frame.take(slots)).collect();
        let heap_bytes = histories.iter().map(History::heap_bytes).sum();
        self.heap_bytes -= heap_bytes;
        Self { histories, cursors, aggregates, heap_bytes }
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.write_chunk(slot, 0, out).map(drop)
    }

    fn decode(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        let (mut chunks, mut current, mut overhead) = (Reader::new(bytes), &[][..], 0);
        while !chunks.rest().is_empty() {
            current = chunks.sized()?;
            overhead += current.len();
            let mut rows = Reader::new(chunks.sized()?);
            while !rows.rest().is_empty() {
                self.push(slot, rows.i64()?, rows.sized()?);
            }
        }
        let (history, mut current) = (&mut self.histories[slot as usize], Reader::new(current));
        (history.first, self.cursors[slot as usize]) = encoding::decode(current.sized()?)?;
        history.stored = Some(Stored { rows: history.entries.len(), overhead });
        self.aggregates.iter_mut().try_for_each(|frame| frame.decode(slot, current.sized()?))
    }

    fn encode_change(&mut self, slot: Slot, out: &mut Vec<u8>) -> Result<Change> {
        let history = &self.histories[slot as usize];
        let stored = history.stored.filter(|stored| stored.overhead < history.heap_bytes());
        let Stored { rows, overhead } = stored.unwrap_or_default();
        let overhead = overhead + self.write_chunk(slot, rows, out)?;
        let history = &mut self.histories[slot as usize];
        history.stored = Some(Stored { rows: history.entries.len(), overhead });
        Ok(if stored.is_some() { Change::Append } else { Change::Put })
    }

    fn byte_size(&self) -> usize {
        let aggregates: usize = self.aggregates.iter().map(Values::byte_size).sum();
        self.histories.capacity() * size_of::<(History, Cursor)>() + self.heap_bytes + aggregates
    }
}
