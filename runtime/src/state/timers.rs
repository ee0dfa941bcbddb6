//! A queue of times and keys, of which only the front need be in memory.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::changes::{Change, Changes, Prefix, parse_key};
use super::timer_bucket::Bucket;
use super::{Cache, Store};
use crate::Result;
use crate::keys::{Key, Keys};
use crate::time::Timestamp;

const TIMERS_PER_READ: usize = 4096;
/// A time gets a bucket once so many timers were set for it. For fewer, a bucket costs more.
const CROWD: u32 = 8;
const COUNTED_TIMES: usize = 1021;

/// Sorts as its key in RocksDB does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time: Timestamp,
    group: u16,
    key: SmallVec<[u8; 24]>,
}

impl Timer {
    fn new(time: Timestamp, key: Key<'_>) -> Self {
        Self { time, group: key.group, key: SmallVec::from_slice(key.bytes) }
    }

    fn key(&self) -> Key<'_> {
        Key::in_group(self.group, &self.key)
    }

    fn byte_size(&self) -> usize {
        // B-tree nodes are about two thirds full.
        size_of::<Self>() * 3 / 2 + if self.key.spilled() { self.key.len() } else { 0 }
    }
}

/// Timers, at most one for each time and key.
pub struct Timers {
    store: Store,
    id: u32,
    /// Where the timers of a crowded time wait until it is due, since hashing is far cheaper than ordering.
    waiting: BTreeMap<Timestamp, Bucket>,
    /// How many timers were lately set for some times that have no bucket.
    counts: Vec<(Timestamp, u32)>,
    /// In no bucket, and set since the last write-back.
    fresh: BTreeSet<Timer>,
    /// The stored timers that come before `unread`.
    stored: BTreeSet<Timer>,
    /// Where in the database the timers start that are only there.
    unread: Option<Vec<u8>>,
    /// The stored timers up to this one have fired, but are still in the database.
    last_fired: Option<Timer>,
    /// Cancelled since the last write-back, and possibly in the database.
    cancelled: BTreeSet<Timer>,
    bytes: usize,
}

impl Timers {
    /// The timers called `name`, with whatever was restored.
    pub fn open(store: &Store, name: &str) -> Self {
        let mut timers = Self {
            store: store.clone(),
            id: Store::table_id(name),
            waiting: BTreeMap::new(),
            counts: Vec::new(),
            fresh: BTreeSet::new(),
            stored: BTreeSet::new(),
            unread: None,
            last_fired: None,
            cancelled: BTreeSet::new(),
            bytes: 0,
        };
        timers.evict();
        timers
    }

    /// Sets a timer.
    pub fn set(&mut self, time: Timestamp, key: Key<'_>) {
        if self.waiting.contains_key(&time) || self.count(time) >= CROWD {
            return self.put_in_bucket(time, key);
        }
        self.store.note_expiry();
        let timer = Timer::new(time, key);
        let bytes = timer.byte_size();
        self.bytes += if self.fresh.insert(timer) { bytes } else { 0 };
    }

    /// Counts a timer, and says how many its time has had since another took its place.
    fn count(&mut self, time: Timestamp) -> u32 {
        self.counts.resize(COUNTED_TIMES, (0, 0));
        let (counted, count) = &mut self.counts[time.unsigned_abs() as usize % COUNTED_TIMES];
        *count = if std::mem::replace(counted, time) == time { count.saturating_add(1) } else { 1 };
        *count
    }

    fn put_in_bucket(&mut self, time: Timestamp, key: Key<'_>) {
        let bucket = self.waiting.entry(time).or_insert_with(|| {
            self.bytes += Bucket::default().byte_size();
            Bucket::default()
        });
        self.bytes -= bucket.byte_size();
        let is_stored_again = bucket.insert(key);
        self.bytes += bucket.byte_size();
        if is_stored_again {
            self.keep_stored(&Timer::new(time, key));
        }
    }

    /// Removes a timer, if it is set.
    pub fn cancel(&mut self, time: Timestamp, key: Key<'_>) {
        let timer = Timer::new(time, key);
        let (was_fresh, was_stored) = (self.fresh.remove(&timer), self.stored.remove(&timer));
        self.bytes -= (usize::from(was_fresh) + usize::from(was_stored)) * timer.byte_size();
        let mut may_be_stored = was_stored || !self.is_read(&timer);
        if let Some(bucket) = self.waiting.get_mut(&time) {
            self.bytes -= bucket.byte_size();
            may_be_stored |= bucket.cancel(key);
            match bucket.is_empty() {
                true => _ = self.waiting.remove(&time),
                false => self.bytes += bucket.byte_size(),
            }
        }
        let bytes = timer.byte_size();
        if may_be_stored && self.cancelled.insert(timer) {
            self.bytes += bytes;
        }
    }

    /// Calls off a timer's deletion from the database.
    fn keep_stored(&mut self, timer: &Timer) {
        self.bytes -= self.cancelled.take(timer).map_or(0, |it| it.byte_size());
    }

    /// The time of the earliest timer.
    pub fn earliest(&mut self) -> Result<Option<Timestamp>> {
        let ordered = self.front()?.map(|timer| timer.time);
        Ok(ordered.into_iter().chain(self.waiting.keys().next().copied()).min())
    }

    /// Removes up to `limit` timers that are set at or before `now`, and returns their times and
    /// keys, earliest first. A key may come more than once.
    pub fn take_due(&mut self, now: Timestamp, limit: usize) -> Result<(Vec<Timestamp>, Keys)> {
        let (mut times, mut keys) = (Vec::new(), Keys::default());
        while times.len() < limit {
            let ordered = self.front()?.map(|timer| timer.time);
            let bucket = self.waiting.first_key_value().map(|(&time, _)| time);
            if let Some(time) = bucket.filter(|&it| it <= now && ordered.is_none_or(|at| it <= at))
            {
                self.put_in_order(time);
            } else if let Some(timer) = ordered.filter(|&at| at <= now).and_then(|_| self.pop()) {
                times.push(timer.time);
                keys.push(timer.key());
            } else {
                break;
            }
        }
        Ok((times, keys))
    }

    /// Removes the first timer from both ordered sets.
    fn pop(&mut self) -> Option<Timer> {
        let (is_fresh, is_stored) = match (self.fresh.first(), self.stored.first()) {
            (Some(fresh), Some(stored)) => (fresh <= stored, stored <= fresh),
            (fresh, stored) => (fresh.is_some(), stored.is_some()),
        };
        let fresh = if is_fresh { self.fresh.pop_first() } else { None };
        let stored = if is_stored { self.stored.pop_first() } else { None };
        self.bytes -= fresh.iter().chain(&stored).map(Timer::byte_size).sum::<usize>();
        if is_stored {
            self.last_fired.clone_from(&stored);
        }
        fresh.or(stored)
    }

    /// Moves the timers that wait for `time`, which is the earliest, into the ordered sets.
    fn put_in_order(&mut self, time: Timestamp) {
        let Some(entry) = self.waiting.first_entry().filter(|entry| *entry.key() == time) else {
            return;
        };
        let bucket = entry.remove();
        self.bytes -= bucket.byte_size();
        let (keys, written) = bucket.into_keys();
        let mut timers: Vec<_> = keys.keys().iter().map(|key| Timer::new(time, key)).collect();
        let fresh = timers.split_off(written);
        timers.retain(|timer| self.is_read(timer));
        for (set, mut timers) in [(&mut self.stored, timers), (&mut self.fresh, fresh)] {
            timers.retain(|timer| !set.contains(timer));
            self.bytes += timers.iter().map(Timer::byte_size).sum::<usize>();
            timers.sort_unstable();
            // Building a set in one go is faster than inserting.
            if set.is_empty() { *set = timers.into_iter().collect() } else { set.extend(timers) }
        }
    }

    /// Whether a stored timer belongs in memory, as reading ahead has passed it.
    fn is_read(&self, timer: &Timer) -> bool {
        self.unread.as_ref().is_none_or(|unread| self.stored_key(timer) < *unread)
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
            if !self.cancelled.contains(&timer) {
                self.bytes += timer.byte_size();
                self.stored.insert(timer);
            }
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
            self.bytes -= timer.byte_size();
            if self.waiting.contains_key(&timer.time) {
                // There it meets any twin, so that no key is written twice.
                self.put_in_bucket(timer.time, timer.key());
                continue;
            }
            self.keep_stored(&timer);
            changes.push(self.prefix(timer.time), timer.key(), |_| Ok(Change::Put))?;
            let bytes = timer.byte_size();
            self.bytes += if self.is_read(&timer) && self.stored.insert(timer) { bytes } else { 0 };
        }
        let mut cancelled = std::mem::take(&mut self.cancelled);
        self.bytes -= cancelled.iter().map(Timer::byte_size).sum::<usize>();
        for (&scope, bucket) in &mut self.waiting {
            self.bytes -= bucket.byte_size();
            bucket.settle();
            self.bytes += bucket.byte_size();
            for key in bucket.take_unwritten() {
                if !cancelled.is_empty() {
                    cancelled.remove(&Timer::new(scope, key));
                }
                changes.push(Prefix { table: self.id, scope }, key, |_| Ok(Change::Put))?;
            }
        }
        let delete =
            |it: &Timer| changes.push(self.prefix(it.time), it.key(), |_| Ok(Change::Delete));
        cancelled.iter().try_for_each(delete)
    }

    fn evict(&mut self) {
        self.waiting.clear();
        self.stored.clear();
        self.bytes = 0;
        self.unread = Some(self.prefix(Timestamp::MIN).bytes().to_vec());
    }
}
