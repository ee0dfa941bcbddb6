//! Rows that are kept without being sorted by key.
//!
//! Sorting pays only if the other side of the join asks for the rows. So they are merely piled up
//! by key group until that group is first probed. Where the other side is small, most piles stay as
//! they are, and a checkpoint writes a few large values.

use millrace_runtime::Result;
use millrace_runtime::encoding::{Reader, put_bytes};
use millrace_runtime::keys::{KEY_GROUPS, Key, Keys};
use millrace_runtime::state::{Cache, Lists, Store, Table};

use crate::batch::Packed;

/// Piles grow by layers of this size, since doubling thousands of them strands as much again.
const LAYER_BYTES: usize = 16 << 10;

/// For each key group, layers numbered from 0 without gaps.
pub(super) struct Piles {
    layers: Table<Lists>,
    /// `None` for a key group that has no pile and is to get none.
    tops: Vec<Option<Top>>,
}

/// The layer that is being filled. After a restore, that is the first again.
#[derive(Clone, Copy, Default)]
struct Top {
    layer: u32,
    bytes: usize,
}

/// A key group and a layer, big-endian.
type LayerName = [u8; 6];

fn layer_name(group: u16, layer: u32) -> LayerName {
    let ([a, b], [c, d, e, f]) = (group.to_be_bytes(), layer.to_be_bytes());
    [a, b, c, d, e, f]
}

fn layer_key(name: &LayerName) -> Key<'_> {
    Key::in_group(u16::from_be_bytes([name[0], name[1]]), name)
}

/// A row on a pile.
pub(super) struct Piled<'a> {
    pub key: Key<'a>,
    pub item: &'a [u8],
    pub is_matched: bool,
}

impl Piles {
    /// Unless they are `in_use`, the piles accept nothing.
    pub fn open(store: &Store, name: &str, in_use: bool) -> Result<Self> {
        let layers = Table::open(store, name, Lists::default())?;
        Ok(Self { layers, tops: vec![in_use.then(Top::default); KEY_GROUPS] })
    }

    /// Piles up those of `rows` whose key group has not been probed, and returns the others.
    pub fn add(&mut self, keys: &Keys, items: &Packed, rows: &[u32], matches: &[i64]) -> Vec<u32> {
        let len = |row: usize| {
            1 + 2 * size_of::<u32>() + keys.get(row).bytes.len() + items.get(row).len()
        };
        let (mut piled, mut names, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows.iter().map(|&row| row as usize) {
            let group = keys.groups()[row];
            let Some(top) = &mut self.tops[usize::from(group)] else {
                others.push(row as u32);
                continue;
            };
            if top.bytes > 0 && top.bytes + len(row) > LAYER_BYTES {
                *top = Top { layer: top.layer + 1, bytes: 0 };
            }
            // A pile that has filled one layer is likely to fill the next.
            piled.push((row, if top.layer > 0 && top.bytes == 0 { LAYER_BYTES } else { 0 }));
            top.bytes += len(row);
            names.push(layer_name(group, top.layer));
        }
        for ((row, room), slot) in
            piled.into_iter().zip(self.layers.locate_to_append(names.iter().map(layer_key)))
        {
            self.layers.values.append(slot, |layer| {
                let room = room.max((layer.len() + len(row)).next_power_of_two());
                layer.reserve_exact(room - layer.len());
                layer.push(u8::from(matches[row] > 0));
                put_bytes(layer, keys.get(row).bytes);
                put_bytes(layer, items.get(row));
            });
        }
        others
    }

    /// Stops piling for the key groups of `keys`, and returns those that may have a pile to take.
    pub fn close(&mut self, keys: &Keys) -> Vec<u16> {
        let was_open = |group: &u16| self.tops[usize::from(*group)].take().is_some();
        keys.groups().iter().copied().filter(was_open).collect()
    }

    /// Removes a layer, if the pile is that high. See [`read_layer`].
    pub fn take_layer(&mut self, group: u16, layer: u32) -> Result<Option<Vec<u8>>> {
        let slot = self.layers.find_one(layer_key(&layer_name(group, layer)))?;
        Ok(slot.map(|slot| {
            self.layers.touch(slot);
            self.layers.values.edit(slot, std::mem::take)
        }))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.tops.fill(None);
        self.layers.clear()
    }

    pub fn cache(&mut self) -> &mut dyn Cache {
        &mut self.layers
    }
}

/// The rows in a layer of a key group's pile.
pub(super) fn read_layer(group: u16, layer: &[u8]) -> Result<Vec<Piled<'_>>> {
    let (mut reader, mut rows) = (Reader::new(layer), Vec::new());
    while !reader.rest().is_empty() {
        let is_matched = reader.array()? != [0];
        rows.push(Piled {
            is_matched,
            key: Key::in_group(group, reader.sized()?),
            item: reader.sized()?,
        });
    }
    Ok(rows)
}
