//! A member's log in RocksDB: the keys `member`, `snapshot`, and `entry/` with a big-endian index.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use millrace_proto::{MemberState, RaftEntry, RaftSnapshot};
use millrace_runtime::{Error, IoContext, Result, durable};
use prost::Message;
use rocksdb::{BlockBasedOptions, DB, LogLevel, Options, WriteBatch, WriteOptions};

use super::log::{Disk, Log, Write};
use super::roster::{Seat, member_id, seat_of};

/// The version of the keys, and of the messages stored under them.
const FORMAT_VERSION: u32 = 1;
const MEMBER: &[u8] = b"member";
const SNAPSHOT: &[u8] = b"snapshot";
const MEMTABLE_BYTES: usize = 1 << 20;

pub struct Database {
    db: DB,
    /// The indexes of the stored entries.
    indexes: Range<u64>,
}

impl Database {
    /// Opens the log of the member at `seat`, or starts that of a new one.
    pub fn open(folder: &Path, seat: Seat, seats: usize) -> Result<(Self, Log)> {
        durable::create_folder(folder).or_cannot("create", folder)?;
        let db = DB::open(&options(), folder).map_err(|cause| unreadable(folder, cause))?;
        let mut database = Self { db, indexes: 1..1 };
        let member = match database.read::<MemberState>(MEMBER)? {
            Some(member) => member,
            None => database.enrol(seat, seats)?,
        };
        check(folder, &member, seat, seats)?;
        let snapshot: RaftSnapshot = database.read(SNAPSHOT)?.unwrap_or_default();
        let mut entries = Vec::new();
        database.indexes = snapshot.index + 1..snapshot.index + 1;
        while let Some(entry) = database.read::<RaftEntry>(&entry_key(database.indexes.end))? {
            entries.push(entry);
            database.indexes.end += 1;
        }
        if member.commit >= database.indexes.end {
            return Err(unreadable(folder, "entries are missing"));
        }
        Ok((database, Log { member, snapshot, entries }))
    }

    fn enrol(&mut self, seat: Seat, seats: usize) -> Result<MemberState> {
        let member = MemberState {
            format_version: FORMAT_VERSION,
            id: member_id(seat, uuid::Uuid::new_v4().as_u64_pair().1),
            seats: seats as u32,
            ..MemberState::default()
        };
        self.write(&Write { member, snapshot: None, entries: Vec::new() }).map(|()| member)
    }

    fn read<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        let bytes = self.db.get(key).map_err(|cause| unreadable(self.db.path(), cause))?;
        let message = bytes.map(|bytes| M::decode(&bytes[..])).transpose();
        message.map_err(|cause| unreadable(self.db.path(), cause))
    }
}

impl Disk for Database {
    fn write(&mut self, write: &Write) -> Result<()> {
        let (mut batch, old) = (WriteBatch::default(), self.indexes.clone());
        batch.put(MEMBER, write.member.encode_to_vec());
        let mut replaced = write.entries.first().map_or(old.end, |first| first.index);
        if let Some(snapshot) = &write.snapshot {
            batch.put(SNAPSHOT, snapshot.encode_to_vec());
            (self.indexes, replaced) = (snapshot.index + 1..snapshot.index + 1, old.start);
        }
        (replaced..old.end).for_each(|index| batch.delete(entry_key(index)));
        for entry in &write.entries {
            batch.put(entry_key(entry.index), entry.encode_to_vec());
            self.indexes.end = entry.index + 1;
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        let written = self.db.write_opt(batch, &options);
        written.map_err(std::io::Error::other).or_cannot("write in", self.db.path())
    }
}

/// The log is small, and is read only at the start.
fn options() -> Options {
    let (mut options, mut blocks) = (Options::default(), BlockBasedOptions::default());
    blocks.disable_cache();
    options.set_block_based_table_factory(&blocks);
    options.create_if_missing(true);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_file_opening_threads(1);
    options.set_max_manifest_file_size(MEMTABLE_BYTES);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_log_level(LogLevel::Error);
    options.set_keep_log_file_num(1);
    // By default, damage in the middle would silently drop all that was acknowledged after it.
    options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
    options
}

fn entry_key(index: u64) -> Vec<u8> {
    [&b"entry/"[..], &index.to_be_bytes()].concat()
}

fn check(folder: &Path, member: &MemberState, seat: Seat, seats: usize) -> Result<()> {
    let folder = folder.display();
    if member.format_version > FORMAT_VERSION {
        return Err(Error::Invalid(format!(
            "{folder} has format version {}, from a newer Millrace. Upgrade this job manager",
            member.format_version
        )));
    }
    if (seat_of(member.id), member.seats as usize) != (seat, seats) {
        return Err(Error::Invalid(format!(
            "{folder} belongs to job manager {} of {}, and --peers makes this one {} of {seats}. \
             Give the same --peers as before, or an empty --data-dir",
            seat_of(member.id) + 1,
            member.seats,
            seat + 1
        )));
    }
    Ok(())
}

fn unreadable(folder: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!(
        "cannot open the log in {}: {cause}. If it is damaged, delete that folder: other job \
         managers fill it again, and without any, submit the jobs again with --from-savepoint",
        folder.display()
    ))
}

#[cfg(test)]
mod tests;
