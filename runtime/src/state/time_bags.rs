//! One side of a join of rows that are near each other in time.

use super::{Bags, Cache, Changes, Slot, Store, Table, Timers};
use crate::Result;
use crate::batch::BATCH_ROWS;
use crate::encoding::put_i64;
use crate::keys::{Key, Keys};
use crate::time::Timestamp;

/// Rows stored by key and by a stretch of time as long as the join's interval. So a row of the
/// other side looks into two bags at most, however far one input has run ahead, and a bag is
/// dropped whole.
pub struct TimeBags {
    /// The rows.
    pub bags: Table<Bags>,
    /// From a stored row's time to the first and last time of its partners.
    reach: [i64; 2],
    /// For each bag, when its last row can have no more partners.
    expiries: Timers,
}

impl TimeBags {
    /// The side called `name`, whose rows have `notes` notes each. A row at `time` has its partners
    /// from `time + reach[0]` to `time + reach[1]`.
    pub fn open(store: &Store, name: &str, notes: usize, reach: [i64; 2]) -> Result<Self> {
        let bags = Table::open(store, name, Bags::new(notes))?;
        Ok(Self { bags, reach, expiries: Timers::open(store, &format!("{name} expiries")) })
    }

    /// How long after a stored row's time its last partner can be.
    pub fn delay(&self) -> i64 {
        self.reach[1]
    }

    /// The first and last time of the stored rows that are partners of a row at `time`.
    #[inline]
    pub fn partner_times(&self, time: Timestamp) -> [Timestamp; 2] {
        [time.saturating_sub(self.reach[1]), time.saturating_sub(self.reach[0])]
    }

    /// For rows of the other side, given by number, key and time: the bags that may hold partners.
    pub fn find<'k>(
        &mut self,
        rows: impl Iterator<Item = (u32, Key<'k>, Timestamp)>,
    ) -> Result<Vec<(u32, Option<Slot>)>> {
        let (mut asking, mut keys, mut scratch) = (Vec::new(), Keys::default(), Vec::new());
        for (row, key, time) in rows {
            let [first, last] =
                self.partner_times(time).map(|time| time.div_euclid(self.stretch()));
            for stretch in first..=last {
                asking.push(row);
                keys.push(bag_key(key, stretch, &mut scratch));
            }
        }
        Ok(asking.into_iter().zip(self.bags.find(keys.iter())?).collect())
    }

    /// The bag that each row, given by key and time, is to be added to.
    pub fn locate<'k>(
        &mut self,
        rows: impl Iterator<Item = (Key<'k>, Timestamp)>,
    ) -> Result<Vec<Slot>> {
        let (mut keys, mut ends, mut scratch) = (Keys::default(), Vec::new(), Vec::new());
        let stretch = self.stretch();
        for (key, time) in rows {
            keys.push(bag_key(key, time.div_euclid(stretch), &mut scratch));
            ends.push(time.saturating_add(stretch - 1 - time.rem_euclid(stretch)));
        }
        let slots = self.bags.locate(keys.iter())?;
        for ((key, end), &slot) in keys.iter().zip(ends).zip(&slots) {
            if self.bags.values.len(slot) == 0 {
                self.expiries.set(end.saturating_add(self.delay()), key);
            }
        }
        Ok(slots)
    }

    /// Drops a batch of the bags whose partners are all at or before `complete`, and says whether
    /// there were any.
    pub fn drop_expired(&mut self, complete: Timestamp) -> Result<bool> {
        let (_, due) = self.expiries.take_due(complete, BATCH_ROWS)?;
        self.bags.locate(due.iter())?.into_iter().for_each(|slot| self.bags.values.clear(slot));
        Ok(!due.is_empty())
    }

    fn stretch(&self) -> i64 {
        self.reach[1].saturating_sub(self.reach[0]).saturating_add(1).max(1)
    }
}

fn bag_key<'a>(key: Key<'_>, stretch: i64, scratch: &'a mut Vec<u8>) -> Key<'a> {
    scratch.clear();
    scratch.extend_from_slice(key.bytes);
    put_i64(scratch, stretch);
    Key::in_group(key.group, scratch)
}

impl Cache for TimeBags {
    fn tidy(&mut self) -> usize {
        self.bags.tidy() + self.expiries.tidy()
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        self.bags.write_back(changes)?;
        self.expiries.write_back(changes)
    }

    fn evict(&mut self) {
        self.bags.evict();
        self.expiries.evict();
    }
}
