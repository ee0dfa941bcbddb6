//! Encoded keys and the key groups that decide which subtask owns them.
//!
//! The engine knows a key only as bytes, so one hash serves the shuffle and the state tables.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::encoding::{self, Reader};
use crate::state::warm;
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

/// How many keys are read ahead for at a time: few enough that what was read is still at hand.
pub(crate) const KEYS_PER_PASS: usize = 256;

/// Keys up to this long are held in their entry, and copied and compared as three words.
const INLINE: usize = 24;

/// An encoded key with its hash.
#[derive(Debug, Clone, Copy)]
pub struct Key<'a> {
    /// The encoding; keys are equal when their bytes are.
    pub bytes: &'a [u8],
    /// The key group.
    pub group: u16,
    pub(crate) hash: u32,
    /// The bytes followed by zeros, if they come from an entry.
    padded: Option<&'a [u8; INLINE]>,
}

impl<'a> Key<'a> {
    /// A key in the group that its bytes hash to. The hash is part of the stored format.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let hash = xxh3_64(bytes);
        Self {
            bytes,
            group: (hash >> (64 - KEY_GROUP_BITS)) as u16,
            hash: hash as u32,
            padded: None,
        }
    }

    /// A key that lives in `group` whatever its bytes, such as a map entry under another key.
    /// Equal bytes must always come with the same group.
    #[inline]
    pub fn in_group(group: u16, bytes: &'a [u8]) -> Self {
        Self { group, ..Self::new(bytes) }
    }

    /// A hash of the bytes that is independent of the key group, and as frozen.
    #[inline]
    pub fn hash(&self) -> u32 {
        self.hash
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match self.padded.zip(other.padded) {
            Some((own, others)) => own == others && self.bytes.len() == other.bytes.len(),
            None => self.bytes == other.bytes,
        }
    }
}

impl Eq for Key<'_> {}

#[derive(Debug, Clone, Copy)]
struct Entry {
    /// A short key followed by zeros, or else where the key starts in the buffer.
    data: [u8; INLINE],
    len: u32,
    hash: u32,
}

impl Entry {
    #[inline]
    fn pointing_to(start: usize, len: u32, hash: u32) -> Self {
        let mut data = [0; INLINE];
        data[..8].copy_from_slice(&(start as u64).to_le_bytes());
        Self { data, len, hash }
    }

    #[inline]
    fn is_inline(&self) -> bool {
        self.len as usize <= INLINE
    }

    #[inline]
    fn start(&self) -> usize {
        u64::from_le_bytes(std::array::from_fn(|byte| self.data[byte])) as usize
    }
}

/// A list of keys.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    entries: Vec<Entry>,
    groups: Vec<u16>,
    long_keys: Vec<u8>,
}

impl Keys {
    /// Room for `keys` short keys.
    pub fn with_capacity(keys: usize) -> Self {
        let (entries, groups) = (Vec::with_capacity(keys), Vec::with_capacity(keys));
        Self { entries, groups, long_keys: Vec::new() }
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
        self.entries.clear();
        self.groups.clear();
        self.long_keys.clear();
    }

    /// The memory held.
    pub fn byte_size(&self) -> usize {
        self.long_keys.capacity()
            + self.entries.capacity() * (size_of::<Entry>() + size_of::<u16>())
    }

    /// Appends a copy of `key`.
    #[inline]
    pub fn push(&mut self, key: Key<'_>) {
        let mut entry = Entry { data: [0; INLINE], len: key.bytes.len() as u32, hash: key.hash };
        match key.padded {
            Some(padded) => entry.data = *padded,
            None if entry.is_inline() => entry.data[..key.bytes.len()].copy_from_slice(key.bytes),
            None => {
                entry = Entry::pointing_to(self.long_keys.len(), entry.len, key.hash);
                self.long_keys.extend_from_slice(key.bytes);
            }
        }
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
        let (first, mut lens) = (self.long_keys.len(), Vec::with_capacity(count));
        self.long_keys.reserve(count * 16);
        for index in 0..count {
            let start = self.long_keys.len();
            write(index, &mut self.long_keys)?;
            let len = u32::try_from(self.long_keys.len() - start);
            lens.push(
                len.map_err(|_| Error::Value("a key is larger than the limit of 4 GiB".into()))?,
            );
        }
        // A pass of its own: reading bytes that were just written stalls on store forwarding.
        self.enter_written(first, &lens);
        Ok(())
    }

    fn enter_written(&mut self, mut start: usize, lens: &[u32]) {
        const MASKS: [[u8; INLINE]; 2] = [[0xff; INLINE], [0; INLINE]];
        let mut needed = start;
        self.long_keys.extend_from_slice(&[0; INLINE]);
        self.entries.reserve(lens.len());
        self.groups.reserve(lens.len());
        for &len in lens {
            let key = Key::new(&self.long_keys[start..][..len as usize]);
            let mut entry = Entry::pointing_to(start, len, key.hash);
            if entry.is_inline() {
                let mask = &MASKS.as_flattened()[INLINE - len as usize..][..INLINE];
                let bytes = &self.long_keys[start..][..INLINE];
                entry.data = std::array::from_fn(|byte| bytes[byte] & mask[byte]);
            } else {
                needed = start + len as usize;
            }
            start += len as usize;
            self.entries.push(entry);
            self.groups.push(key.group);
        }
        self.long_keys.truncate(needed);
        if needed == 0 {
            self.long_keys = Vec::new();
        }
    }

    /// The key at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Key<'_> {
        self.key_of(&self.entries[index], self.groups[index])
    }

    /// Reads ahead for the keys at `picks`.
    pub(crate) fn warm(&self, picks: &[u32]) {
        let entries = || picks.iter().map(|&index| &self.entries[index as usize]);
        warm(entries(), |entry| entry.len);
        if !self.long_keys.is_empty() {
            let long = entries().filter(|entry| !entry.is_inline());
            warm(long, |entry| self.long_keys[entry.start()]);
        }
    }

    /// For a loop over these keys that has reached `index`: which to read ahead for, if any.
    #[inline]
    pub fn ahead_of(&self, index: usize) -> Option<Range<usize>> {
        index.is_multiple_of(KEYS_PER_PASS).then(|| index..self.len().min(index + KEYS_PER_PASS))
    }

    /// The hashes of the keys in a range.
    pub(crate) fn hashes(&self, range: Range<usize>) -> impl Iterator<Item = u32> + Clone {
        self.entries[range].iter().map(|entry| entry.hash)
    }

    /// Whether `key` is the one at `index`.
    #[inline]
    pub(crate) fn has_at(&self, index: usize, key: Key<'_>) -> bool {
        self.key_of(&self.entries[index], key.group) == key
    }

    #[inline]
    fn key_of<'a>(&'a self, entry: &'a Entry, group: u16) -> Key<'a> {
        let (bytes, padded) = match entry.data.get(..entry.len as usize) {
            Some(bytes) => (bytes, Some(&entry.data)),
            None => (&self.long_keys[entry.start()..][..entry.len as usize], None),
        };
        Key { bytes, group, hash: entry.hash, padded }
    }

    /// Each key's group.
    pub fn groups(&self) -> &[u16] {
        &self.groups
    }

    /// All keys in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        self.entries.iter().zip(&self.groups).map(|(entry, &group)| self.key_of(entry, group))
    }

    /// The keys at `picks`.
    #[inline]
    pub fn picked<'a>(&'a self, picks: &'a [u32]) -> impl ExactSizeIterator<Item = Key<'a>> {
        picks.iter().map(|&index| self.get(index as usize))
    }

    /// A copy of the keys at `picks`.
    pub fn select(&self, picks: &[u32]) -> Self {
        if !self.long_keys.is_empty() {
            return self.picked(picks).collect();
        }
        Self {
            entries: picks.iter().map(|&index| self.entries[index as usize]).collect(),
            groups: picks.iter().map(|&index| self.groups[index as usize]).collect(),
            long_keys: Vec::new(),
        }
    }

    /// Leaves the hashes out, since computing them again costs less than sending them.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        encoding::put_u32(out, self.len() as u32);
        out.extend(self.entries.iter().flat_map(|entry| entry.len.to_le_bytes()));
        out.extend(self.groups.iter().flat_map(|group| group.to_le_bytes()));
        for key in self.iter() {
            let end = out.len() + key.bytes.len();
            match key.padded {
                Some(padded) => out.extend_from_slice(padded),
                None => out.extend_from_slice(key.bytes),
            }
            out.truncate(end);
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        let count = reader.u32()? as usize;
        let lens = Vec::from_iter(reader.arrays(count)?.iter().copied().map(u32::from_le_bytes));
        let groups = reader.arrays(count)?.iter().copied().map(u16::from_le_bytes).collect();
        let bytes = reader.bytes(lens.iter().map(|&len| len as usize).sum())?;
        let mut keys = Self::default();
        keys.long_keys.reserve(bytes.len() + INLINE);
        keys.long_keys.extend_from_slice(bytes);
        keys.enter_written(0, &lens);
        Ok(Self { groups, ..keys })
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
    fn keys_of_every_length_are_kept_and_told_apart() {
        let mut keys = Keys::default();
        let bytes = |len| vec![u8::from(len % 3 == 0); len];
        keys.extend_with(40, |len, out| {
            out.extend(bytes(len));
            Ok(())
        })
        .unwrap();
        let copy = keys.select(&Vec::from_iter(0..40));
        for (len, key) in keys.iter().enumerate() {
            assert_eq!((key.bytes, key.hash), (&bytes(len)[..], Key::new(&bytes(len)).hash));
            assert!((0..40).all(|other| copy.has_at(other, key) == (other == len)));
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
            [Key::new(b"a"), Key::new(b""), Key::in_group(7, &[1; 40])].into_iter().collect();
        let mut wire = Vec::new();
        keys.encode(&mut wire);
        let decoded = Keys::decode(&mut Reader::new(&wire)).unwrap();
        assert!(decoded.iter().eq(keys.iter()) && decoded.hashes(0..3).eq(keys.hashes(0..3)));
        assert_eq!(decoded.groups(), keys.groups());
        assert!((0..wire.len()).all(|cut| Keys::decode(&mut Reader::new(&wire[..cut])).is_err()));
    }
}
