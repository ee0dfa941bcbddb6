//! Reading a whole table without holding it in memory.

use super::changes::parse_key;
use super::cursor::Cursor;
use super::{Slot, Table, Values};
use crate::Result;
use crate::keys::{KEY_GROUPS, Key, Keys};

/// Some of a table's entries, none of them vacant.
pub struct Entries<'a, V> {
    /// Keys, by slot.
    pub keys: &'a Keys,
    /// Values, by slot.
    pub values: &'a V,
    /// The slots that belong to this piece.
    pub slots: &'a [Slot],
}

/// Goes through a table in the order of key groups, so that several tables can be merged piece by
/// piece.
pub struct Scan<'a, V> {
    table: &'a Table<V>,
    place: Place<'a, V>,
}

enum Place<'a, V> {
    Memory { order: Vec<Slot>, next: usize },
    Disk { entries: Cursor<'a>, keys: Keys, values: V, slots: Vec<Slot> },
}

impl<'a, V: Values> Scan<'a, V> {
    pub(super) fn new(table: &'a Table<V>) -> Result<Self> {
        let stored = match table.is_resident {
            true => None,
            false => table.store.range(&table.prefix.bytes(), table.prefix.end())?,
        };
        let place = match stored {
            Some(entries) => {
                let values = table.values.empty();
                Place::Disk { entries, keys: Keys::default(), values, slots: Vec::new() }
            }
            None => {
                let groups = table.keys().groups();
                let mut order = table.filled_slots();
                order.sort_by_key(|&slot| groups[slot as usize]);
                Place::Memory { order, next: 0 }
            }
        };
        Ok(Self { table, place })
    }

    /// The key group of the next entry, or `None` at the end.
    pub fn next_group(&self) -> Result<Option<u16>> {
        match &self.place {
            Place::Memory { order, next } => {
                Ok(order.get(*next).map(|&slot| self.table.keys().groups()[slot as usize]))
            }
            Place::Disk { entries, .. } => {
                entries.status()?;
                entries.key().map(|key| Ok(parse_key(key)?.1)).transpose()
            }
        }
    }

    /// The next `limit` entries or fewer, or `None` at the end.
    pub fn next_piece(&mut self, limit: usize) -> Result<Option<Entries<'_, V>>> {
        self.read(KEY_GROUPS as u16, limit)
    }

    /// All remaining entries up to and including those of the key group `last`, if there are any.
    pub fn through_group(&mut self, last: u16) -> Result<Option<Entries<'_, V>>> {
        self.read(last, usize::MAX)
    }

    fn read(&mut self, last_group: u16, limit: usize) -> Result<Option<Entries<'_, V>>> {
        let piece = match &mut self.place {
            Place::Memory { order, next } => {
                let (keys, rest) = (self.table.keys(), &order[*next..]);
                let len = rest.partition_point(|&slot| keys.groups()[slot as usize] <= last_group);
                *next += len.min(limit);
                Entries { keys, values: &self.table.values, slots: &rest[..len.min(limit)] }
            }
            Place::Disk { entries, keys, values, slots } => {
                keys.clear();
                slots.clear();
                *values = values.empty();
                while let Some((key, value)) = entries.item().filter(|_| slots.len() < limit) {
                    let (_, group, key) = parse_key(key)?;
                    if group > last_group {
                        break;
                    }
                    let slot = slots.len() as Slot;
                    slots.push(slot);
                    keys.push(Key::in_group(group, key));
                    values.grow(slots.len());
                    values.decode(slot, value)?;
                    entries.next();
                }
                entries.status()?;
                Entries { keys, values, slots }
            }
        };
        Ok((!piece.slots.is_empty()).then_some(piece))
    }
}

impl<V: Values> Table<V> {
    /// Whether every entry is in memory, so that [`Self::filled_slots`] is the whole table.
    pub fn is_resident(&self) -> bool {
        self.is_resident
    }

    /// The slots in memory that are not vacant.
    pub fn filled_slots(&self) -> Vec<Slot> {
        (0..self.keys().len() as Slot).filter(|&slot| !self.values.is_vacant(slot)).collect()
    }
}
