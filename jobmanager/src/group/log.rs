//! All that a member must not forget, as it is held in memory.

use millrace_proto::{MemberState, RaftEntry, RaftSnapshot};
use millrace_runtime::Result;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::wire;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    pub member: MemberState,
    /// At index 0 until the member has been given the group's state. Its voters are always the
    /// current ones, since each change of them is followed by a snapshot.
    pub snapshot: RaftSnapshot,
    /// Those after the snapshot.
    pub entries: Vec<RaftEntry>,
}

/// A change to a [`Log`].
#[derive(Debug, Clone)]
pub struct Write {
    pub member: MemberState,
    /// Replaces the snapshot and all entries.
    pub snapshot: Option<RaftSnapshot>,
    /// These replace all entries from the first one's index on.
    pub entries: Vec<RaftEntry>,
}

/// Where a [`Log`] outlives its process.
pub trait Disk {
    /// Takes effect as a whole, and for good once it returns.
    fn write(&mut self, write: &Write) -> Result<()>;
}

impl Log {
    pub fn update(&mut self, write: Write) {
        self.member = write.member;
        if let Some(snapshot) = write.snapshot {
            self.snapshot = snapshot;
            self.entries.clear();
        }
        if let Some(first) = write.entries.first() {
            self.entries.retain(|entry| entry.index < first.index);
        }
        self.entries.extend(write.entries);
    }

    fn position(&self, index: u64) -> raft::Result<usize> {
        Ok(index.checked_sub(self.snapshot.index + 1).ok_or(StorageError::Compacted)? as usize)
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let MemberState { term, vote, commit, .. } = self.member;
        let voters = self.snapshot.voters.clone();
        Ok(RaftState::new(
            HardState { term, vote, commit, ..HardState::default() },
            ConfState { voters, ..ConfState::default() },
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let entries = self.entries.get(self.position(low)?..self.position(high)?);
        let entries = entries.ok_or(StorageError::Unavailable)?;
        let mut entries: Vec<_> = entries.iter().map(wire::unpack_entry).collect();
        raft::util::limit_size(&mut entries, max_bytes.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.snapshot.index {
            return Ok(self.snapshot.term);
        }
        Ok(self.entries.get(self.position(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot.index + self.entries.len() as u64)
    }

    fn snapshot(&self, _at_least: u64, _for_member: u64) -> raft::Result<Snapshot> {
        Ok(wire::unpack_snapshot(&self.snapshot))
    }
}
