//! Entries that wait for their time, in memory or on disk.

use std::collections::BTreeMap;

use super::changes::{Change, Changes, Prefix, parse_key};
use super::{Cache, Store};
use crate::keys::Key;
use crate::time::Timestamp;
use crate::{Error, Result};

/// How much is read from the disk at a time.
const BYTES_PER_READ: usize = 256 << 10;

/// An entry's time, key group and bytes, which is the order in which entries leave.
type Item<'a> = (Timestamp, u16, &'a [u8]);

/// Byte strings, all different, that leave in the order of time, key group and bytes. Unlike
/// timers they are never looked up, so they are only piled up by time and sorted when that is due.
pub struct Queue {
    store: Store,
    id: u32,
    /// What was pushed since the last eviction. Some of it is on disk too.
    waiting: BTreeMap<Timestamp, Pile>,
    /// What was read from the disk, last first.
    read: Pile,
    /// Where in the database the entries start that have not been read.
    unread: Option<Vec<u8>>,
    /// The stored entries up to this key have left, but are still in the database. Empty if none.
    last_taken: Vec<u8>,
    bytes: usize,
}

#[derive(Default)]
struct Pile {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Whether the entries are in order, last first.
    is_sorted: bool,
    has_unwritten: bool,
}

struct Entry {
    time: Timestamp,
    /// The first bytes, so that sorting seldom visits the others.
    head: u64,
    start: usize,
    len: u32,
    group: u16,
    is_written: bool,
}

impl Entry {
    #[inline]
    fn bytes<'a>(&self, all: &'a [u8]) -> &'a [u8] {
        &all[self.start..][..self.len as usize]
    }
}

impl Pile {
    #[inline]
    fn push(&mut self, (time, group, bytes): Item<'_>, is_written: bool) -> Result<()> {
        let len = u32::try_from(bytes.len())
            .map_err(|_| Error::Value("a waiting row is larger than the limit of 4 GiB".into()))?;
        let head = u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).map_or(0, |it| *it)));
        self.entries.push(Entry { time, head, start: self.bytes.len(), len, group, is_written });
        self.bytes.extend_from_slice(bytes);
        (self.is_sorted, self.has_unwritten) = (false, !is_written);
        Ok(())
    }

    /// The entries must be of one time.
    #[inline]
    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.entries.sort_unstable_by(|a, b| {
                let by_bytes = || b.bytes(&self.bytes).cmp(a.bytes(&self.bytes));
                (b.group, b.head).cmp(&(a.group, a.head)).then_with(by_bytes)
            });
        }
    }

    #[inline]
    fn front(&self) -> Option<Item<'_>> {
        self.entries.last().map(|entry| (entry.time, entry.group, entry.bytes(&self.bytes)))
    }

    fn byte_size(&self) -> usize {
        2 * size_of::<Self>() + self.bytes.capacity() + self.entries.capacity() * size_of::<Entry>()
    }
}

impl Queue {
    /// The queue called `name`, with whatever was restored.
    pub fn open(store: &Store, name: &str) -> Self {
        let id = Store::table_id(name);
        store.note_expiry();
        Self {
            store: store.clone(),
            id,
            waiting: BTreeMap::new(),
            read: Pile::default(),
            unread: Some(first_key(id)),
            last_taken: Vec::new(),
            bytes: 0,
        }
    }

    /// Adds an entry that differs from all others.
    pub fn push(&mut self, time: Timestamp, group: u16, bytes: &[u8]) -> Result<()> {
        let pile = self.waiting.entry(time).or_insert_with(|| {
            self.bytes += Pile::default().byte_size();
            Pile::default()
        });
        self.bytes -= pile.byte_size();
        let pushed = pile.push((time, group, bytes), false);
        self.bytes += pile.byte_size();
        pushed
    }

    /// Removes entries up to and including the time `last`, and gives each one's time, key group
    /// and bytes to `take`, until that says that it has enough.
    pub fn take_due(
        &mut self,
        last: Timestamp,
        mut take: impl FnMut(Timestamp, u16, &[u8]) -> bool,
    ) -> Result<()> {
        loop {
            if self.read.entries.is_empty() {
                self.read_ahead()?;
            }
            let mut pile = self.waiting.first_entry().filter(|pile| *pile.key() <= last);
            pile.iter_mut().for_each(|pile| pile.get_mut().sort());
            let waiting = pile.as_ref().and_then(|pile| pile.get().front());
            let stored = self.read.front().filter(|&(time, ..)| time <= last);
            let Some(next) = waiting.into_iter().chain(stored).min() else { return Ok(()) };
            let (is_waiting, is_stored) = match (waiting, stored) {
                (Some(waiting), Some(stored)) => (waiting <= stored, stored <= waiting),
                _ => (waiting.is_some(), stored.is_some()),
            };
            let (time, group, bytes) = next;
            let has_enough = take(time, group, bytes);
            if is_stored
                || pile
                    .as_ref()
                    .and_then(|it| it.get().entries.last())
                    .is_some_and(|it| it.is_written)
            {
                self.last_taken.clear();
                Prefix { table: self.id, scope: time }.write_key(
                    group,
                    bytes,
                    &mut self.last_taken,
                );
            }
            if is_stored {
                self.read.entries.pop();
            }
            if let Some(mut pile) = pile.filter(|_| is_waiting) {
                pile.get_mut().entries.pop();
                if pile.get().entries.is_empty() {
                    self.bytes -= pile.remove().byte_size();
                }
            }
            if has_enough {
                return Ok(());
            }
        }
    }

    fn read_ahead(&mut self) -> Result<()> {
        let Some(from) = self.unread.take() else { return Ok(()) };
        let end = Prefix { table: self.id, scope: Timestamp::MAX }.end();
        let Some(mut entries) = self.store.range(&from, end)? else { return Ok(()) };
        self.read.bytes.clear();
        while let Some(stored) = entries.key() {
            if self.read.bytes.len() >= BYTES_PER_READ {
                self.unread = Some(stored.to_vec());
                break;
            }
            self.read.push(parse_key(stored)?, true)?;
            entries.next();
        }
        self.read.entries.reverse();
        Ok(entries.status()?)
    }
}

fn first_key(table: u32) -> Vec<u8> {
    Prefix { table, scope: Timestamp::MIN }.bytes().to_vec()
}

impl Cache for Queue {
    fn tidy(&mut self) -> usize {
        self.bytes + self.read.byte_size()
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        if !self.last_taken.is_empty() {
            self.store.delete_range(first_key(self.id), std::mem::take(&mut self.last_taken))?;
        }
        for (&scope, pile) in self.waiting.iter_mut().filter(|(_, pile)| pile.has_unwritten) {
            for entry in pile.entries.iter_mut().filter(|entry| !entry.is_written) {
                let key = Key::in_group(entry.group, entry.bytes(&pile.bytes));
                changes.push(Prefix { table: self.id, scope }, key, |_| Ok(Change::Put))?;
                entry.is_written = true;
            }
            pile.has_unwritten = false;
        }
        Ok(())
    }

    fn evict(&mut self) {
        (self.waiting, self.read, self.bytes) = (BTreeMap::new(), Pile::default(), 0);
        self.unread = Some(first_key(self.id));
    }
}
