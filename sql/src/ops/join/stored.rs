//! The rows that a join keeps of one input for as long as it runs.

use millrace_runtime::Result;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Keys;
use millrace_runtime::state::{Bags, Cache, Expiry, Place, Slot, Store, Table};
use millrace_runtime::time::{NO_WATERMARK, Timestamp, now};

use super::piles::{Piles, read_layer};
use super::probe::{MATCHES, TIME};
use super::shape::Shape;
use super::{JoinTiming, SIDE_NAMES};
use crate::batch::{Changes, Packed};

/// One side's rows, by key.
pub(super) struct StoredSide {
    pub bags: Table<Bags>,
    /// Only for rows that are never retracted or expired, and whose matches need no count.
    pub piles: Piles,
    expiry: Expiry,
    ttl: Option<i64>,
    retracts: bool,
    counts_matches: bool,
}

/// The rows of a batch that took effect.
pub(super) struct Applied {
    /// All but the retractions of rows that were not there.
    pub rows: Vec<u32>,
    added: Vec<(u32, Place)>,
    shrunk: Vec<Slot>,
}

impl StoredSide {
    pub fn open(shape: &Shape, side: usize, store: &Store) -> Result<Self> {
        let name = SIDE_NAMES[side];
        let ttl = shape.spec.ttl[side].filter(|_| shape.spec.timing == JoinTiming::Regular);
        let retracts = shape.spec.sides[side].retracts;
        let counts_matches = shape.spec.kind.keeps(side);
        let notes = if ttl.is_some() { TIME + 1 } else { usize::from(counts_matches) };
        let needs_counts = counts_matches && shape.spec.sides[1 - side].retracts;
        let is_piled = !retracts && ttl.is_none() && !needs_counts;
        Ok(Self {
            bags: Table::open(store, name, Bags::new(notes))?,
            piles: Piles::open(store, &format!("{name} piles"), is_piled)?,
            expiry: Expiry::open(store, &format!("{name} expiry"), ttl)?,
            ttl,
            retracts,
            counts_matches,
        })
    }

    /// Adds the `rows` of a batch that only appends, with the `matches` of each.
    pub fn add(
        &mut self,
        keys: &Keys,
        items: &Packed,
        rows: &[u32],
        matches: &[i64],
    ) -> Result<()> {
        let sorted = self.piles.add(keys, items, rows, matches);
        let (now, slots) = (now(), self.bags.locate_to_append(keys.picked(&sorted)));
        for (row, slot) in sorted.iter().map(|&row| row as usize).zip(slots) {
            self.bags.values.add(slot, &[matches[row], now], items.get(row))?;
        }
        self.expiry.start(keys.picked(&sorted))
    }

    /// Adds and removes the `rows` of a batch. [`Self::complete`] must follow.
    pub fn apply(
        &mut self,
        input: &Keyed<Changes>,
        items: &Packed,
        rows: &[u32],
    ) -> Result<Applied> {
        let (now, slots) = (now(), self.bags.locate(input.keys.picked(rows))?);
        let mut applied = Applied { rows: Vec::new(), added: Vec::new(), shrunk: Vec::new() };
        for (&row, slot) in rows.iter().zip(slots) {
            let item = items.get(row as usize);
            if !input.rows.is_retraction(row as usize) {
                applied.added.push((row, self.bags.values.add(slot, &[0, now], item)?));
            } else if self.bags.values.remove(slot, item) {
                applied.shrunk.push(slot);
            } else {
                continue;
            }
            applied.rows.push(row);
        }
        self.expiry.start(input.keys.picked(rows))?;
        Ok(applied)
    }

    /// Notes the `matches` of the rows that were added, and frees the room of those removed.
    pub fn complete(&mut self, applied: Applied, matches: &[i64]) {
        if self.counts_matches {
            for (row, place) in applied.added {
                self.bags.values.set_note(place, MATCHES, matches[row as usize]);
            }
        }
        applied.shrunk.into_iter().for_each(|slot| self.bags.values.compact(slot));
    }

    /// Whether rows must go through [`Self::apply`], and not [`Self::add`].
    pub fn retracts(&self) -> bool {
        self.retracts
    }

    /// Moves a layer of a key group's pile into bags, and says whether the pile is that high.
    pub fn sort_layer(&mut self, group: u16, layer: u32) -> Result<bool> {
        let Some(layer) = self.piles.take_layer(group, layer)? else { return Ok(false) };
        let rows = read_layer(group, &layer)?;
        for (row, slot) in
            rows.iter().zip(self.bags.locate_to_append(rows.iter().map(|row| row.key)))
        {
            self.bags.values.add(slot, &[row.is_matched.into()], row.item)?;
        }
        Ok(true)
    }

    /// Whether a stored row is still within its time to live, whichever row asks.
    pub fn is_fresh(&self) -> impl Fn(u32, &Bags, Place) -> bool + use<> {
        let expired = self.ttl.map_or(NO_WATERMARK, |ttl| now().saturating_sub(ttl));
        move |_, bags, place| expired == NO_WATERMARK || bags.note(place, TIME) > expired
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.expiry.wake_at()
    }

    /// Removes some of the rows that have outlived their time.
    pub fn expire(&mut self, now: Timestamp) -> Result<()> {
        let (keys, is_fresh) = (self.expiry.take_expired(now)?, self.is_fresh());
        let slots = self.bags.locate(keys.iter())?;
        slots
            .iter()
            .for_each(|&slot| self.bags.values.retain(slot, |bags, it| is_fresh(0, bags, it)));
        let remaining = keys.iter().zip(slots).filter(|&(_, slot)| self.bags.values.len(slot) > 0);
        self.expiry.start(remaining.map(|(key, _)| key))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.bags.clear()?;
        self.piles.clear()
    }

    pub fn caches(&mut self) -> [&mut dyn Cache; 3] {
        [&mut self.bags, self.piles.cache(), &mut self.expiry]
    }
}
