//! The layout of RocksDB's keys, and writes on their way there.
//!
//! A key is the table's id, a scope, the key group and the encoded key, all sorting bytewise. With
//! the scope ahead of the key group, a closed window is one range to delete, and timers are one
//! sorted run.

use crate::keys::Key;
use crate::time::Timestamp;
use crate::{Error, Result};

const PREFIX_LEN: usize = 12;
const SIGN: u64 = 1 << 63;

/// All keys of one table in one scope start with this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    start: usize,
    key_len: u32,
    value_len: u32,
    change: Change,
}

/// Encoded changes, at most one for each key. They are sorted and written off the slot's thread.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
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
        let start = self.bytes.len();
        prefix.write_key(key.group, key.bytes, &mut self.bytes);
        let key_len = self.bytes.len() - start;
        let change = write_value(&mut self.bytes)?;
        let len = u32::try_from(self.bytes.len() - start).map_err(|_| {
            Error::Value("the state of one key is larger than the limit of 4 GiB".into())
        })?;
        let key_len = key_len as u32;
        self.entries.push(Entry { start, key_len, value_len: len - key_len, change });
        Ok(())
    }

    /// Keys, changes and values in RocksDB's order.
    pub(super) fn sorted(&mut self) -> impl Iterator<Item = (&[u8], Change, &[u8])> {
        let bytes = self.bytes.as_slice();
        let key = move |entry: &Entry| &bytes[entry.start..][..entry.key_len as usize];
        // First by prefix and key group, as numbers, so that few comparisons visit the keys.
        let head = |entry: &Entry| {
            let mut head = [0; 16];
            head[..PREFIX_LEN + 2].copy_from_slice(&bytes[entry.start..][..PREFIX_LEN + 2]);
            u128::from_be_bytes(head)
        };
        self.entries.sort_by_cached_key(head);
        for group in self.entries.chunk_by_mut(|a, b| head(a) == head(b)) {
            group.sort_unstable_by_key(key);
        }
        self.entries.iter().map(move |entry| {
            let value = &bytes[entry.start + entry.key_len as usize..][..entry.value_len as usize];
            (key(entry), entry.change, value)
        })
    }
}
