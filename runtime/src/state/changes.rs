//! The layout of RocksDB's keys, and writes on their way there.
//!
//! A key is the table's id, a scope, the key group and the encoded key, all sorting bytewise. With
//! the scope ahead of the key group, a closed window is one range to delete, and timers are one
//! sorted run.

use super::warm;
use crate::keys::Key;
use crate::time::Timestamp;
use crate::{Error, Result};

const PREFIX_LEN: usize = 12;
const SIGN: u64 = 1 << 63;
/// Changes are kept in chunks of about this size, since one buffer would be copied as it doubles.
const CHUNK_BYTES: usize = 256 << 10;

/// All keys of one table in one scope start with this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix {
    pub table: u32,
    pub scope: Timestamp,
}

impl Prefix {
    pub fn bytes(self) -> [u8; PREFIX_LEN] {
        let mut bytes = [0; PREFIX_LEN];
        bytes[..4].copy_from_slice(&self.table.to_be_bytes());
        bytes[4..].copy_from_slice(&(self.scope as u64 ^ SIGN).to_be_bytes());
        bytes
    }

    /// Sorts after all of the scope's keys, since no key group starts with 0xff.
    pub fn end(self) -> Vec<u8> {
        [&self.bytes()[..], &[0xff]].concat()
    }

    #[inline]
    pub fn write_key(self, group: u16, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes());
        out.extend_from_slice(&group.to_be_bytes());
        out.extend_from_slice(key);
    }
}

/// The scope, key group and encoded key in one of RocksDB's keys.
pub(super) fn parse_key(stored: &[u8]) -> Result<(Timestamp, u16, &[u8])> {
    let mut reader = crate::encoding::Reader::new(stored);
    reader.bytes(4)?;
    let scope = (u64::from_be_bytes(reader.array()?) ^ SIGN) as Timestamp;
    Ok((scope, u16::from_be_bytes(reader.array()?), reader.rest()))
}

/// The table in one of RocksDB's keys.
pub(super) fn table_of(stored: &[u8]) -> u32 {
    stored.first_chunk().map_or(0, |table| u32::from_be_bytes(*table))
}

/// The key group in one of RocksDB's keys.
#[inline]
pub(super) fn group_of(stored: &[u8]) -> u16 {
    let group = stored.get(PREFIX_LEN..).and_then(<[u8]>::first_chunk);
    group.map_or(0, |group| u16::from_be_bytes(*group))
}

/// Where `group` starts in the table and scope of one of RocksDB's keys.
pub(super) fn start_of_group(stored: &[u8], group: u16) -> Vec<u8> {
    stored.iter().copied().take(PREFIX_LEN).chain(group.to_be_bytes()).collect()
}

/// What to do with a stored value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Replace it.
    Put,
    /// Add to its end.
    Append,
    /// Remove it.
    Delete,
}

struct Entry {
    chunk: u32,
    start: u32,
    key_len: u32,
    value_len: u32,
    /// An index into the prefixes.
    prefix: u32,
    group: u16,
    change: Change,
}

/// Encoded changes, at most one for each key. They are sorted and written off the slot's thread.
#[derive(Default)]
pub struct Changes {
    prefixes: Vec<Prefix>,
    chunks: Vec<Vec<u8>>,
    entries: Vec<Entry>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        prefix: Prefix,
        key: Key<'_>,
        write_value: impl FnOnce(&mut Vec<u8>) -> Result<Change>,
    ) -> Result<()> {
        if self.prefixes.last() != Some(&prefix) {
            self.prefixes.push(prefix);
        }
        match self.chunks.last() {
            Some(chunk) if chunk.len() < CHUNK_BYTES - CHUNK_BYTES / 16 => {}
            last => self.chunks.push(Vec::with_capacity(last.map_or(0, |_| CHUNK_BYTES))),
        }
        let chunk = self.chunks.len() - 1;
        let bytes = &mut self.chunks[chunk];
        let start = bytes.len();
        bytes.extend_from_slice(key.bytes);
        let change = write_value(bytes)?;
        let len = u32::try_from(bytes.len() - start).map_err(|_| {
            Error::Value("the state of one key is larger than the limit of 4 GiB".into())
        })?;
        let (key_len, prefix) = (key.bytes.len() as u32, self.prefixes.len() as u32 - 1);
        let (chunk, start, value_len, group) =
            (chunk as u32, start as u32, len - key_len, key.group);
        self.entries.push(Entry { chunk, start, key_len, value_len, prefix, group, change });
        Ok(())
    }

    /// Gives `write` each key, change and value, in RocksDB's order.
    pub(super) fn for_each_sorted(
        self,
        mut write: impl FnMut(&[u8], Change, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Self { prefixes, chunks, mut entries } = self;
        let mut sorted = prefixes.clone();
        sorted.sort();
        let rank = |prefix: &Prefix| sorted.partition_point(|other| other < prefix) as u32;
        let ranks: Vec<_> = prefixes.iter().map(rank).collect();
        entries.iter_mut().for_each(|entry| entry.prefix = ranks[entry.prefix as usize]);
        // First by numbers alone; the keys of one group then fit in the processor's cache.
        let head = |entry: &Entry| u64::from(entry.prefix) << 16 | u64::from(entry.group);
        let bytes = |entry: &Entry| &chunks[entry.chunk as usize][entry.start as usize..];
        let key = |entry: &Entry| &bytes(entry)[..entry.key_len as usize];
        entries.sort_unstable_by_key(head);
        let mut stored_key = Vec::new();
        for group in entries.chunk_by_mut(|a, b| head(a) == head(b)) {
            warm(&*group, |entry| bytes(entry).first().copied());
            group.sort_unstable_by_key(key);
            for entry in &*group {
                stored_key.clear();
                sorted[entry.prefix as usize].write_key(entry.group, key(entry), &mut stored_key);
                let value = &bytes(entry)[entry.key_len as usize..][..entry.value_len as usize];
                write(&stored_key, entry.change, value)?;
            }
        }
        Ok(())
    }
}
