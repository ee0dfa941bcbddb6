//! Time to live for keyed state, on the wall clock.

use super::{Cache, Cells, Changes, Store, Table, Timers};
use crate::Result;
use crate::batch::BATCH_ROWS;
use crate::keys::{Key, Keys};
use crate::time::{Timestamp, now};

/// Tells an operator which keys' state has outlived its time. Without a time to live it does
/// nothing.
pub struct Expiry {
    ttl: Option<i64>,
    /// When each key's time began. Each key in here has one timer.
    since: Table<Cells<Timestamp>>,
    timers: Timers,
    next: Option<Timestamp>,
}

impl Expiry {
    /// The expiry called `name`, for state that lives `ttl` milliseconds.
    pub fn open(store: &Store, name: &str, ttl: Option<i64>) -> Result<Self> {
        let [since, timers] = Self::tables(name);
        let since = Table::open(store, &since, Cells::default())?;
        let mut timers = Timers::open(store, &timers);
        Ok(Self { ttl, since, next: timers.earliest()?, timers })
    }

    /// The tables that the expiry called `name` keeps.
    pub fn tables(name: &str) -> [String; 2] {
        [format!("{name} since"), format!("{name} timers")]
    }

    /// Starts the time of each key anew.
    pub fn renew<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Result<()> {
        self.track(keys, true)
    }

    /// Starts the time of each key for which it is not running.
    pub fn start<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>) -> Result<()> {
        self.track(keys, false)
    }

    /// When to call [`Self::take_expired`].
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.ttl.and(self.next)
    }

    /// Some of the keys whose time is up. While there are more, [`Self::wake_at`] stays due.
    pub fn take_expired(&mut self, now: Timestamp) -> Result<Keys> {
        let mut expired = Keys::default();
        let Some(ttl) = self.ttl else { return Ok(expired) };
        let (_, keys) = self.timers.take_due(now, BATCH_ROWS)?;
        for (key, slot) in keys.iter().zip(self.since.locate(keys.iter())?) {
            let since = self.since.values.get_mut(slot);
            match since.map(|since| since.saturating_add(ttl)) {
                Some(end) if end > now => self.timers.set(end, key),
                _ => {
                    *since = None;
                    expired.push(key);
                }
            }
        }
        self.next = self.timers.earliest()?;
        Ok(expired)
    }

    fn track<'k>(&mut self, keys: impl Iterator<Item = Key<'k>>, renews: bool) -> Result<()> {
        let Some(ttl) = self.ttl else { return Ok(()) };
        let (now, slots) = (now(), self.since.locate(keys)?);
        let (keys, values) = self.since.keys_and_values();
        for slot in slots {
            let since = values.get_mut(slot);
            if since.is_none() {
                self.timers.set(now.saturating_add(ttl), keys.get(slot as usize));
            }
            if since.is_none() || renews {
                *since = Some(now);
            }
        }
        self.next = self.timers.earliest()?;
        Ok(())
    }
}

impl Cache for Expiry {
    fn tidy(&mut self) -> usize {
        self.since.tidy() + self.timers.tidy()
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        self.since.write_back(changes)?;
        self.timers.write_back(changes)
    }

    fn shed(&mut self) {
        self.since.shed();
    }

    fn evict(&mut self) {
        self.since.evict();
        self.timers.evict();
    }
}
