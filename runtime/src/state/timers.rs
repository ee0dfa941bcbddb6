//! A queue of times and keys, of which only the front need be in memory.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::changes::{Change, Changes, Prefix, parse_key};
use super::{Cache, Store};
use crate::Result;
use crate::keys::{Key, Keys};
use crate::time::Timestamp;

const TIMERS_PER_READ: usize = 4096;

/// Sorts as its key in RocksDB does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time: Timestamp,
    group: u16,
    key: SmallVec<[u8; 24]>,
}

impl Timer {
    fn key(&self) -> Key<'_> {
        Key::in_group(self.group, &self.key)
    }

    fn byte_size(&self) -> usize {
        // B-tree nodes are about two thirds full.
        size_of::<Self>() * 3 / 2 + if self.key.spilled() { self.key.len() } else { 0 }
    }
}

/// Timers, at most one for each time and key. They cannot be cancelled: when one is due, the
/// operator looks at the key's state to see what, if anything, is to be done.
pub struct Timers {
    store: Store,
    id: u32,
    /// Set since the last write-back.
    fresh: BTreeSet<Timer>,
    /// The stored timers that come before `unread`.
    stored: BTreeSet<Timer>,
    /// Where in the database the timers start that are only there.
    unread: Option<Vec<u8>>,
    /// The stored timers up to this one have fired, but are still in the database.
    last_fired: Option<Timer>,
    bytes: usize,
}

impl Timers {
    /// The timers called `name`, with whatever was restored.
    pub fn open(store: &Store, name: &str) -> Self {
        let mut timers = Self {
            store: store.clone(),
            id: Store::table_id(name),
            fresh: BTreeSet::new(),
            stored: BTreeSet::new(),
            unread: None,
            last_fired: None,
            bytes: 0,
        };
        timers.evict();
        timers
    }

    /// Sets a timer.
    pub fn set(&mut self, time: Timestamp, key: Key<'_>) {
        let timer = Timer { time, group: key.group, key: SmallVec::from_slice(key.bytes) };
        let bytes = timer.byte_size();
        if self.fresh.insert(timer) {
            self.bytes += bytes;
        }
    }

    /// The time of the earliest timer.
    pub fn earliest(&mut self) -> Result<Option<Timestamp>> {
        Ok(self.front()?.map(|timer| timer.time))
    }

    /// Removes up to `limit` timers that are set at or before `now`, and returns their times and
    /// keys, earliest first. A key may come more than once.
    pub fn take_due(&mut self, now: Timestamp, limit: usize) -> Result<(Vec<Timestamp>, Keys)> {
        let (mut times, mut keys) = (Vec::new(), Keys::default());
        while times.len() < limit
            && let Some(timer) = self.front()?.filter(|timer| timer.time <= now).cloned()
        {
            times.push(timer.time);
            keys.push(timer.key());
            if self.fresh.first() == Some(&timer) {
                self.fresh.pop_first();
                self.bytes -= timer.byte_size();
            }
            if self.stored.first() == Some(&timer) {
                self.bytes -= timer.byte_size();
                self.last_fired = self.stored.pop_first();
            }
        }
        Ok((times, keys))
    }

    fn front(&mut self) -> Result<Option<&Timer>> {
        if self.stored.is_empty() {
            self.read_ahead()?;
        }
        Ok(self.fresh.first().into_iter().chain(self.stored.first()).min())
    }

    fn read_ahead(&mut self) -> Result<()> {
        let Some(from) = self.unread.take() else { return Ok(()) };
        let Some(mut entries) = self.store.range(&from, self.prefix(Timestamp::MAX).end())? else {
            return Ok(());
        };
        while let Some(stored) = entries.key() {
            if self.stored.len() == TIMERS_PER_READ {
                self.unread = Some(stored.to_vec());
                break;
            }
            let (time, group, key) = parse_key(stored)?;
            let timer = Timer { time, group, key: SmallVec::from_slice(key) };
            self.bytes += timer.byte_size();
            self.stored.insert(timer);
            entries.next();
        }
        Ok(entries.status()?)
    }

    fn prefix(&self, time: Timestamp) -> Prefix {
        Prefix { table: self.id, scope: time }
    }

    fn stored_key(&self, timer: &Timer) -> Vec<u8> {
        let mut key = Vec::new();
        self.prefix(timer.time).write_key(timer.group, &timer.key, &mut key);
        key
    }
}

impl Cache for Timers {
    fn tidy(&mut self) -> usize {
        self.bytes
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        if let Some(last) = self.last_fired.take() {
            let first = self.prefix(Timestamp::MIN).bytes().to_vec();
            self.store.delete_range(first, self.stored_key(&last))?;
        }
        for timer in std::mem::take(&mut self.fresh) {
            changes.push(self.prefix(timer.time), timer.key(), |_| Ok(Change::Put))?;
            let is_read =
                self.unread.as_ref().is_none_or(|unread| self.stored_key(&timer) < *unread);
            let bytes = timer.byte_size();
            if !(is_read && self.stored.insert(timer)) {
                self.bytes -= bytes;
            }
        }
        Ok(())
    }

    fn evict(&mut self) {
        self.stored.clear();
        self.bytes = 0;
        self.unread = Some(self.prefix(Timestamp::MIN).bytes().to_vec());
    }
}
