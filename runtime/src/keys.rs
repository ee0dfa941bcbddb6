//! Encoded keys and the key groups that decide which subtask owns them.
//!
//! The engine knows a key only as bytes, so one hash serves the shuffle and the state tables.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::encoding::{self, Reader};
use crate::{Error, Result};

/// The number of key groups, and so the highest parallelism. Checkpoints depend on it.
pub const KEY_GROUPS: usize = 1 << KEY_GROUP_BITS;
const KEY_GROUP_BITS: u32 = 12;

/// The subtask that owns a key group.
#[inline]
pub fn owner(group: u16, parallelism: usize) -> usize {
    usize::from(group) * parallelism / KEY_GROUPS
}

/// The key groups that a subtask owns.
pub fn groups_of(subtask: usize, parallelism: usize) -> Range<u16> {
    let first = |subtask: usize| (subtask * KEY_GROUPS).div_ceil(parallelism) as u16;
    first(subtask)..first(subtask + 1)
}

/// An encoded key with its hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key<'a> {
    /// The encoding; keys are equal when their bytes are.
    pub bytes: &'a [u8],
    /// The key group.
    pub group: u16,
    pub(crate) hash: u32,
}

impl<'a> Key<'a> {
    /// A key in the group that its bytes hash to. The hash is part of the stored format.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let hash = xxh3_64(bytes);
        Self { bytes, group: (hash >> (64 - KEY_GROUP_BITS)) as u16, hash: hash as u32 }
    }

    /// A key that lives in `group` whatever its bytes, such as a map entry under another key.
    /// Equal bytes must always come with the same group.
    #[inline]
    pub fn in_group(group: u16, bytes: &'a [u8]) -> Self {
        Self { group, ..Self::new(bytes) }
    }
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    start: usize,
    len: u32,
    hash: u32,
}

/// A list of keys in one buffer.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    groups: Vec<u16>,
}

impl Keys {
    /// Room for `keys` short keys.
    pub fn with_capacity(keys: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(keys * 16),
            entries: Vec::with_capacity(keys),
            groups: Vec::with_capacity(keys),
        }
    }

    /// The number of keys.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Removes all keys and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.groups.clear();
    }

    /// The memory held.
    pub fn byte_size(&self) -> usize {
        self.bytes.capacity() + self.entries.capacity() * (size_of::<Entry>() + size_of::<u16>())
    }

    /// Appends a copy of `key`.
    #[inline]
    pub fn push(&mut self, key: Key<'_>) {
        let entry = Entry { start: self.bytes.len(), len: key.bytes.len() as u32, hash: key.hash };
        self.bytes.extend_from_slice(key.bytes);
        self.entries.push(entry);
        self.groups.push(key.group);
    }

    /// Appends `count` keys, each of which `write` adds to the end of the buffer it is given.
    #[inline]
    pub fn extend_with(
        &mut self,
        count: usize,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let first = self.len();
        self.entries.reserve(count);
        for index in 0..count {
            let start = self.bytes.len();
            write(index, &mut self.bytes)?;
            let len = u32::try_from(self.bytes.len() - start)
                .map_err(|_| Error::Value("a key is larger than the limit of 4 GiB".into()))?;
            self.entries.push(Entry { start, len, hash: 0 });
        }
        // A pass of its own: hashing bytes that were just written stalls on store forwarding.
        self.groups.extend(self.entries[first..].iter_mut().map(|entry| {
            let key = Key::new(&self.bytes[entry.start..][..entry.len as usize]);
            entry.hash = key.hash;
            key.group
        }));
        Ok(())
    }

    /// The key at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Key<'_> {
        Key {
            bytes: self.bytes_of(index),
            group: self.groups[index],
            hash: self.entries[index].hash,
        }
    }

    #[inline]
    pub(crate) fn bytes_of(&self, index: usize) -> &[u8] {
        let entry = &self.entries[index];
        &self.bytes[entry.start..][..entry.len as usize]
    }

    /// Each key's group.
    pub fn groups(&self) -> &[u16] {
        &self.groups
    }

    /// All keys in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The keys at `picks`.
    pub fn picked<'a>(&'a self, picks: &'a [u32]) -> impl ExactSizeIterator<Item = Key<'a>> {
        picks.iter().map(|&index| self.get(index as usize))
    }

    /// A copy of the keys at `picks`.
    pub fn select(&self, picks: &[u32]) -> Self {
        self.picked(picks).collect()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.bytes.len() + 10 * self.len() + 4);
        encoding::put_u32(out, self.len() as u32);
        out.extend(self.entries.iter().flat_map(|entry| entry.len.to_le_bytes()));
        out.extend(self.entries.iter().flat_map(|entry| entry.hash.to_le_bytes()));
        out.extend(self.groups.iter().flat_map(|group| group.to_le_bytes()));
        out.extend_from_slice(&self.bytes);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        let count = reader.u32()? as usize;
        let (lens, hashes) = (reader.arrays(count)?, reader.arrays(count)?);
        let groups = reader.arrays(count)?.iter().copied().map(u16::from_le_bytes).collect();
        let mut end = 0;
        let entries = lens.iter().zip(hashes).map(|(&len, &hash)| {
            let (start, len) = (end, u32::from_le_bytes(len));
            end += len as usize;
            Entry { start, len, hash: u32::from_le_bytes(hash) }
        });
        let entries = entries.collect();
        Ok(Self { bytes: reader.bytes(end)?.to_vec(), entries, groups })
    }
}

impl<'a> FromIterator<Key<'a>> for Keys {
    fn from_iter<I: IntoIterator<Item = Key<'a>>>(source: I) -> Self {
        let source = source.into_iter();
        let mut keys = Self::with_capacity(source.size_hint().0);
        source.for_each(|key| keys.push(key));
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_group_has_exactly_one_owner() {
        for parallelism in [1, 2, 3, 5, 7, 1000, KEY_GROUPS] {
            let owners: Vec<_> = (0..parallelism)
                .flat_map(|subtask| groups_of(subtask, parallelism).map(move |g| (g, subtask)))
                .collect();
            let expected: Vec<_> =
                (0..KEY_GROUPS as u16).map(|group| (group, owner(group, parallelism))).collect();
            assert_eq!(owners, expected);
        }
    }

    #[test]
    fn the_hash_is_frozen() {
        // The top twelve bits of XXH3-64's published value for no input, 0x2d06800538d394c2.
        assert_eq!(Key::new(b"").group, 0x2d0);
    }

    #[test]
    fn keys_survive_the_wire_and_truncation_is_an_error() {
        let keys: Keys =
            [Key::new(b"a"), Key::new(b""), Key::in_group(7, b"abc")].into_iter().collect();
        let mut wire = Vec::new();
        keys.encode(&mut wire);
        assert!(Keys::decode(&mut Reader::new(&wire)).unwrap().iter().eq(keys.iter()));
        assert!((0..wire.len()).all(|cut| Keys::decode(&mut Reader::new(&wire[..cut])).is_err()));
    }
}
