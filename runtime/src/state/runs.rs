//! An external merge sort of typed rows, whose runs are checkpointed by key group.
//!
//! A key group's rows collect in memory until a barrier comes or memory is short. They are then
//! sorted and stored as a run of consecutively numbered chunks, and are read back only by the merge.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;
use std::vec;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::changes::{Change, Changes, Prefix, parse_key};
use super::{Cache, Store};
use crate::encoding::{self, Reader};
use crate::keys::{KEY_GROUPS, Key};
use crate::{Error, Result};

const CHUNK_BYTES: usize = 16 << 10;
/// A merge holds a chunk of each run, so more runs than this take several passes.
const FAN_IN: usize = 512;
const CHUNKS_PER_WRITE: usize = 512;
/// One row in so many is encoded, to estimate the heap memory of all.
const SAMPLING: usize = 61;

/// Rows of type `T` that come back in the order of an `O`, and otherwise as they were added.
pub struct Runs<O, T> {
    shelf: Shelf,
    /// By key group.
    groups: Vec<Group<O, T>>,
    rows: usize,
    bytes: usize,
    fan_in: usize,
}

struct Group<O, T> {
    fresh: Vec<(O, T)>,
    runs: Vec<Range<u32>>,
    chunks: u32,
}

/// The chunks of all runs, and an entry for each run that is named after the chunk it ends at.
#[derive(Clone)]
struct Shelf {
    store: Store,
    chunks: Prefix,
    run_ends: Prefix,
}

impl<O, T> Runs<O, T>
where
    O: Ord + Serialize + DeserializeOwned,
    T: Serialize + DeserializeOwned,
{
    /// The runs called `name`, with whatever was restored.
    pub fn open(store: &Store, name: &str) -> Result<Self> {
        let prefix = |scope| Prefix { table: Store::table_id(name), scope };
        let shelf = Shelf { store: store.clone(), chunks: prefix(0), run_ends: prefix(1) };
        let empty = |_| Group { fresh: Vec::new(), runs: Vec::new(), chunks: 0 };
        let mut groups: Vec<_> = (0..KEY_GROUPS).map(empty).collect();
        if let Some(mut ends) = store.range(&shelf.run_ends.bytes(), shelf.run_ends.end())? {
            while let Some(stored) = ends.key() {
                let (_, group, end) = parse_key(stored)?;
                let Group { runs, chunks, .. } = &mut groups[usize::from(group)];
                let end = u32::from_be_bytes(Reader::new(end).array()?);
                runs.push(std::mem::replace(chunks, end)..end);
                ends.next();
            }
            ends.status()?;
        }
        Ok(Self { shelf, groups, rows: 0, bytes: 0, fan_in: FAN_IN })
    }

    /// Adds a row to a key group that this subtask owns.
    #[inline]
    pub fn push(&mut self, group: u16, order: O, row: T) -> Result<()> {
        let entry = (order, row);
        if std::mem::needs_drop::<(O, T)>() && self.rows.is_multiple_of(SAMPLING) {
            let mut encoded = Vec::new();
            encoding::encode(&entry, &mut encoded)?;
            // Varints, spare capacity and the allocator make a value larger than its encoding.
            self.bytes += 3 * SAMPLING * encoded.len();
        }
        self.rows += 1;
        // Vectors are partly empty, and sorting takes room of its own.
        self.bytes += 2 * size_of::<(O, T)>();
        self.groups[usize::from(group)].fresh.push(entry);
        Ok(())
    }

    /// Takes out the rows of some key groups, as one sorted sequence. The disk keeps its part, so
    /// this is for an operator that is finishing.
    pub fn merge(&mut self, groups: Range<u16>) -> Result<Merge<O, T>> {
        let mut sources = Vec::new();
        for group in groups {
            self.shorten(group)?;
            let Group { fresh, runs, .. } = &mut self.groups[usize::from(group)];
            fresh.sort_by(|a, b| a.0.cmp(&b.0));
            sources.extend(runs.drain(..).map(|chunks| (group, chunks, Vec::new())));
            sources.push((group, 0..0, std::mem::take(fresh)));
        }
        Merge::new(&self.shelf, sources)
    }

    /// Merges a group's runs into longer ones until they can all be read at once.
    fn shorten(&mut self, group: u16) -> Result<()> {
        let Group { runs, chunks, .. } = &mut self.groups[usize::from(group)];
        while runs.len() > self.fan_in {
            for shorter in std::mem::take(runs).chunks(self.fan_in) {
                let sources = shorter.iter().map(|chunks| (group, chunks.clone(), Vec::new()));
                let mut merge = Merge::<O, T>::new(&self.shelf, sources)?;
                let first = *chunks;
                while merge.peek().is_some() {
                    let mut changes = Changes::default();
                    for _ in 0..CHUNKS_PER_WRITE {
                        if merge.peek().is_some() {
                            self.shelf.put_chunk(group, chunks, || merge.pop(), &mut changes)?;
                        }
                    }
                    self.shelf.store.write_now(changes)?;
                }
                runs.push(first..*chunks);
            }
        }
        Ok(())
    }
}

impl<O: Ord + Serialize, T: Serialize> Cache for Runs<O, T> {
    fn tidy(&mut self) -> usize {
        self.bytes
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        (self.rows, self.bytes) = (0, 0);
        for (group, Group { fresh, runs, chunks }) in (0..).zip(&mut self.groups) {
            if fresh.is_empty() {
                continue;
            }
            fresh.sort_by(|a, b| a.0.cmp(&b.0));
            let (first, mut rows) = (*chunks, std::mem::take(fresh).into_iter());
            while rows.len() > 0 {
                self.shelf.put_chunk(group, chunks, || Ok(rows.next()), changes)?;
            }
            runs.push(first..*chunks);
            let end = chunks.to_be_bytes();
            changes.push(self.shelf.run_ends, Key::in_group(group, &end), |_| Ok(Change::Put))?;
        }
        Ok(())
    }

    fn evict(&mut self) {}
}

impl Shelf {
    /// Fills the chunk numbered `count` from `next`, and counts it.
    fn put_chunk<E: Serialize>(
        &self,
        group: u16,
        count: &mut u32,
        mut next: impl FnMut() -> Result<Option<E>>,
        changes: &mut Changes,
    ) -> Result<()> {
        let number = count.to_be_bytes();
        *count += 1;
        changes.push(self.chunks, Key::in_group(group, &number), |out| {
            let full = out.len() + CHUNK_BYTES;
            while out.len() < full
                && let Some(entry) = next()?
            {
                encoding::put_sized(out, |out| encoding::encode(&entry, out))?;
            }
            Ok(Change::Put)
        })
    }

    fn chunk<E: DeserializeOwned>(&self, group: u16, number: u32) -> Result<Vec<E>> {
        let missing = || Error::Internal("a chunk of sorted rows is missing".into());
        let mut key = Vec::new();
        self.chunks.write_key(group, &number.to_be_bytes(), &mut key);
        let database = self.store.database()?.ok_or_else(missing)?;
        let bytes = database.get(&key)?.ok_or_else(missing)?;
        let (mut reader, mut entries) = (Reader::new(&bytes), Vec::new());
        while !reader.rest().is_empty() {
            entries.push(encoding::decode(reader.sized()?)?);
        }
        Ok(entries)
    }
}

/// Sorted rows on their way out of [`Runs`]. A clone reads the remaining ones again.
#[derive(Clone)]
pub struct Merge<O, T> {
    shelf: Shelf,
    sources: BinaryHeap<Source<O, T>>,
}

/// The rest of one run. The greatest is the one whose row is next.
#[derive(Clone)]
struct Source<O, T> {
    rows: vec::IntoIter<(O, T)>,
    group: u16,
    unread: Range<u32>,
    age: usize,
}

impl<O: Ord + DeserializeOwned, T: DeserializeOwned> Merge<O, T> {
    fn new(
        shelf: &Shelf,
        runs: impl IntoIterator<Item = (u16, Range<u32>, Vec<(O, T)>)>,
    ) -> Result<Self> {
        let mut sources = BinaryHeap::new();
        for (age, (group, unread, rows)) in runs.into_iter().enumerate() {
            let mut source = Source { rows: rows.into_iter(), group, unread, age };
            if source.refill(shelf)? {
                sources.push(source);
            }
        }
        Ok(Self { shelf: shelf.clone(), sources })
    }

    /// What the next row is ordered by.
    #[inline]
    pub fn peek(&self) -> Option<&O> {
        self.sources.peek()?.front()
    }

    /// Takes the next row.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<(O, T)>> {
        let Some(mut source) = self.sources.peek_mut() else { return Ok(None) };
        let entry = source.rows.next();
        if !source.refill(&self.shelf)? {
            PeekMut::pop(source);
        }
        Ok(entry)
    }
}

impl<O, T> Source<O, T> {
    #[inline]
    fn front(&self) -> Option<&O> {
        self.rows.as_slice().first().map(|(order, _)| order)
    }

    /// Whether there is another row.
    #[inline]
    fn refill(&mut self, shelf: &Shelf) -> Result<bool>
    where
        (O, T): DeserializeOwned,
    {
        if self.rows.len() == 0
            && let Some(number) = self.unread.next()
        {
            self.rows = shelf.chunk(self.group, number)?.into_iter();
        }
        Ok(self.rows.len() > 0)
    }
}

impl<O: Ord, T> Ord for Source<O, T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (other.front(), other.age).cmp(&(self.front(), self.age))
    }
}

impl<O: Ord, T> PartialOrd for Source<O, T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<O: Ord, T> PartialEq for Source<O, T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<O: Ord, T> Eq for Source<O, T> {}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::state::Budget;

    #[test]
    fn many_passes_sort_as_stably_as_one() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let store =
            Store::open(folder.path().into(), &Budget::new(0), 0..1, Default::default()).unwrap();
        let mut runs = Runs { fan_in: 3, ..Runs::open(&store, "rows").unwrap() };
        let mut rows: Vec<(u8, u32)> = (0..45_000).map(|row| (random.random(), row)).collect();
        for &(order, row) in &rows {
            runs.push(0, order, row).unwrap();
            if row % 4000 == 0 {
                store.write_back(&mut [&mut runs]).unwrap();
            }
        }
        let mut merge = runs.merge(0..1).unwrap();
        assert!(merge.sources.len() <= 4);
        rows.sort();
        assert!(std::iter::from_fn(|| merge.pop().unwrap()).eq(rows));
    }
}
