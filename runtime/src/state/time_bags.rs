//! One side of a join of rows that are near each other in time.

use std::ops::RangeInclusive;

use super::{Bags, Cache, Changes, Scopes, Slot, Store, Table};
use crate::Result;
use crate::keys::{Key, Keys};
use crate::time::Timestamp;

/// Short stretches share a table for at least this long, so that tables are few.
const MIN_TABLE_MILLIS: i64 = 1000;

/// Rows stored by key and by a stretch of time as long as the join's interval. So a row of the
/// other side looks into two bags at most, however far one input has run ahead. A stretch has a
/// table that is dropped whole, and no bag needs a timer or a deletion of its own.
pub struct TimeBags {
    tables: Scopes<Bags>,
    /// From a stored row's time to the first and last time of its partners.
    reach: [i64; 2],
    stretch: i64,
    stretches_per_table: i64,
}

/// A bag in one of several tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bag {
    /// The table's place among them.
    pub table: u32,
    /// The bag's place in the table.
    pub slot: Slot,
}

/// The bags for some rows.
pub struct Found<'a> {
    /// The tables that the bags are in.
    pub tables: Vec<&'a mut Table<Bags>>,
    /// Each with the number of its row, in the order of the rows.
    pub bags: Vec<(u32, Bag)>,
}

/// A bag that a row asks for.
struct Request<'k> {
    row: u32,
    key: Key<'k>,
    stretch: i64,
}

impl TimeBags {
    /// The side called `name`, whose rows have `notes` notes each. A row at `time` has its partners
    /// from `time + reach[0]` to `time + reach[1]`.
    pub fn open(store: &Store, name: &str, notes: usize, reach: [i64; 2]) -> Result<Self> {
        let tables = Scopes::open(store, name, Bags::new(notes))?;
        let stretch = reach[1].saturating_sub(reach[0]).saturating_add(1).max(1);
        let stretches_per_table = (MIN_TABLE_MILLIS - 1) / stretch + 1;
        Ok(Self { tables, reach, stretch, stretches_per_table })
    }

    /// How long after a stored row's time its last partner can be.
    pub fn delay(&self) -> i64 {
        self.reach[1]
    }

    /// For the time of a row of the other side: the times of the stored rows that are its partners.
    pub fn partner_times(&self) -> impl Fn(Timestamp) -> RangeInclusive<Timestamp> + use<> {
        let [first, last] = self.reach;
        move |time| time.saturating_sub(last)..=time.saturating_sub(first)
    }

    /// For rows of the other side, given by number, key and time: the bags that may hold partners.
    pub fn find<'k>(
        &mut self,
        rows: impl Iterator<Item = (u32, Key<'k>, Timestamp)>,
    ) -> Result<Found<'_>> {
        let (partner_times, mut requests) = (self.partner_times(), Vec::new());
        for (row, key, time) in rows {
            let (first, last) = partner_times(time).into_inner();
            let stretches = first.div_euclid(self.stretch)..=last.div_euclid(self.stretch);
            requests.extend(stretches.map(|stretch| Request { row, key, stretch }));
        }
        self.serve(&requests, false)
    }

    /// The bag that each row, given by number, key and time, belongs in.
    pub fn locate<'k>(
        &mut self,
        rows: impl Iterator<Item = (u32, Key<'k>, Timestamp)>,
    ) -> Result<Found<'_>> {
        let request = |(row, key, time): (_, _, Timestamp)| Request {
            row,
            key,
            stretch: time.div_euclid(self.stretch),
        };
        self.serve(&rows.map(request).collect::<Vec<_>>(), true)
    }

    /// Drops the tables whose partners are all at or before `complete`.
    pub fn drop_expired(&mut self, complete: Timestamp) -> Result<()> {
        let first_needed = complete.saturating_sub(self.delay()).saturating_add(1);
        let scope = first_needed.div_euclid(self.stretch).div_euclid(self.stretches_per_table);
        scope.checked_sub(1).map_or(Ok(()), |last| self.tables.drop_through(last))
    }

    fn serve(&mut self, requests: &[Request<'_>], creates: bool) -> Result<Found<'_>> {
        let per_table = self.stretches_per_table;
        let scopes = requests.iter().map(|request| request.stretch.div_euclid(per_table));
        let mut by_scope: Vec<(i64, usize)> = scopes.zip(0..).collect();
        by_scope.sort_by_key(|&(scope, _)| scope);

        let (mut bags, mut used) = (vec![None; requests.len()], Vec::new());
        for picks in by_scope.chunk_by(|a, b| a.0 == b.0) {
            let scope = picks[0].0;
            if !creates && self.tables.range(scope..=scope).next().is_none() {
                continue;
            }
            let keys = bag_keys(picks.iter().map(|&(_, pick)| &requests[pick]), per_table);
            let table = self.tables.table(scope);
            let slots = match creates {
                true => table.locate(keys.iter())?.into_iter().map(Some).collect(),
                false => table.find(keys.iter())?,
            };
            for (&(_, pick), slot) in picks.iter().zip(slots) {
                bags[pick] = slot.map(|slot| Bag { table: used.len() as u32, slot });
            }
            used.push(scope);
        }
        let bags = requests.iter().zip(bags).filter_map(|(request, bag)| Some((request.row, bag?)));
        let span = used.first().copied().unwrap_or(0)..=used.last().copied().unwrap_or(0);
        let tables = self.tables.range(span).filter(|(scope, _)| used.binary_search(scope).is_ok());
        Ok(Found { bags: bags.collect(), tables: tables.map(|(_, table)| table).collect() })
    }
}

/// Where a table holds several stretches, a bag's key ends in which of them.
fn bag_keys<'a>(requests: impl Iterator<Item = &'a Request<'a>>, stretches_per_table: i64) -> Keys {
    if stretches_per_table == 1 {
        return requests.map(|request| request.key).collect();
    }
    let (mut keys, mut bytes) = (Keys::with_capacity(requests.size_hint().0), Vec::new());
    for Request { key, stretch, .. } in requests {
        bytes.clear();
        bytes.extend_from_slice(key.bytes);
        bytes.extend((stretch.rem_euclid(stretches_per_table) as u16).to_le_bytes());
        keys.push(Key::in_group(key.group, &bytes));
    }
    keys
}

impl Cache for TimeBags {
    fn tidy(&mut self) -> usize {
        self.tables.tidy()
    }

    fn write_back(&mut self, changes: &mut Changes) -> Result<()> {
        self.tables.write_back(changes)
    }

    fn shed(&mut self) {
        self.tables.shed();
    }

    fn evict(&mut self) {
        self.tables.evict();
    }
}
