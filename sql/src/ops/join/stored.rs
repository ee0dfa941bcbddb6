//! The rows that a join keeps of one input for as long as it runs.

use millrace_runtime::Result;
use millrace_runtime::encoding::{Reader, put_bytes, put_i64};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::{KEY_GROUPS, Key, Keys};
use millrace_runtime::state::{Bags, Cache, Expiry, Lists, Place, Slot, Store, Table};
use millrace_runtime::time::{NO_WATERMARK, Timestamp, now};

use super::probe::{MATCHES, TIME};
use super::shape::Shape;
use super::{JoinTiming, SIDE_NAMES};
use crate::batch::{Changes, Packed};

/// One side's rows, by key.
///
/// Sorting rows by key pays only if the other side asks for them. So rows that are never retracted
/// are merely piled up by key group until that group is first probed. Where the other side is
/// small, most piles stay as they are, and a checkpoint writes a few large values.
pub(super) struct StoredSide {
    pub bags: Table<Bags>,
    piles: Table<Lists>,
    /// For each key group, whether rows go to its pile. If not, it has none.
    is_piled: Vec<bool>,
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

/// A key for a whole key group, given as big-endian bytes.
pub(super) fn group_key(group: &[u8; 2]) -> Key<'_> {
    Key::in_group(u16::from_be_bytes(*group), group)
}

impl StoredSide {
    pub fn open(shape: &Shape, side: usize, store: &Store) -> Result<Self> {
        let name = SIDE_NAMES[side];
        let ttl = shape.spec.ttl.filter(|_| shape.spec.timing == JoinTiming::Regular);
        let retracts = shape.spec.sides[side].retracts;
        let counts_matches = shape.spec.kind.keeps(side);
        let notes = if ttl.is_some() { TIME + 1 } else { usize::from(counts_matches) };
        Ok(Self {
            bags: Table::open(store, name, Bags::new(notes))?,
            piles: Table::open(store, &format!("{name} piles"), Lists::default())?,
            is_piled: vec![!retracts && ttl.is_none(); KEY_GROUPS],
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
        let groups = keys.groups();
        let (piled, sorted): (Vec<u32>, Vec<u32>) =
            rows.iter().partition(|&&row| self.is_piled[usize::from(groups[row as usize])]);
        let names: Vec<_> = piled.iter().map(|&row| groups[row as usize].to_be_bytes()).collect();
        let slots = self.piles.locate_to_append(names.iter().map(group_key));
        for (row, slot) in piled.iter().map(|&row| row as usize).zip(slots) {
            self.piles.values.append(slot, |pile| {
                put_bytes(pile, keys.get(row).bytes);
                put_bytes(pile, items.get(row));
                if self.counts_matches {
                    put_i64(pile, matches[row]);
                }
            });
        }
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

    /// The key groups among `keys` that [`Self::sort_pile`] must see before they are looked up.
    pub fn take_piled_groups(&mut self, keys: &Keys) -> Vec<u16> {
        let is_piled = |group: &u16| std::mem::take(&mut self.is_piled[usize::from(*group)]);
        keys.groups().iter().copied().filter(is_piled).collect()
    }

    /// Moves the pile of a key group into bags, and says whether there was one.
    pub fn sort_pile(&mut self, group: u16) -> Result<bool> {
        let found = self.piles.find([group_key(&group.to_be_bytes())].into_iter())?;
        let [Some(slot)] = found[..] else { return Ok(false) };
        self.piles.touch(slot);
        let pile = self.piles.values.edit(slot, std::mem::take);
        let (mut reader, mut rows) = (Reader::new(&pile), Vec::new());
        while !reader.rest().is_empty() {
            let (key, item) = (Key::in_group(group, reader.sized()?), reader.sized()?);
            rows.push((key, item, if self.counts_matches { reader.i64()? } else { 0 }));
        }
        let slots = self.bags.locate_to_append(rows.iter().map(|row| row.0));
        for ((_, item, matches), slot) in rows.into_iter().zip(slots) {
            self.bags.values.add(slot, &[matches], item)?;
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
        [&mut self.bags, &mut self.piles, &mut self.expiry]
    }
}
