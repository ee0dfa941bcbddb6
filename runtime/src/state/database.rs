//! One subtask's state on disk: shards that divide its key groups among them.
//!
//! There is a single shard until the job is rescaled. A subtask then opens those of its
//! predecessors as they are, each narrowed to its own key groups, and copies nothing.

use std::ops::Range;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rocksdb::{DBPinnableSlice, ReadOptions};

use super::changes::{Change, group_of, table_of};
use super::cursor::Cursor;
use super::schema::Rewrites;
use super::shard::{Loader, Shard, ShardImage};
use crate::encoding::Reader;
use crate::{IoContext, Result};

/// Each shard costs files and time at every checkpoint, so more than this are merged.
const MAX_SHARDS: usize = 8;
/// Fewer recent reads than this cost too little to compact for.
const MIN_FAVOURED_READS: usize = 10_000;

/// What a subtask starts from.
#[derive(Default)]
pub(crate) struct Inheritance {
    /// Narrowed to the subtask's key groups.
    pub shards: Vec<ShardImage>,
    pub rewrites: Rewrites,
}

/// A database as it was at a barrier. Its folder goes with it.
pub(crate) struct Frozen {
    folder: PathBuf,
    pub shards: Vec<ShardImage>,
}

impl Frozen {
    /// Files that are no database.
    pub fn of(image: ShardImage) -> Self {
        Self { folder: image.folder.clone(), shards: vec![image] }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

pub(super) struct Database {
    /// In the order of their key groups, which have no gaps.
    shards: Vec<Shard>,
    traffic: Mutex<Traffic>,
}

/// How many keys were read and written lately.
#[derive(Default)]
struct Traffic {
    reads: usize,
    writes: usize,
    favours_reads: bool,
}

impl Database {
    /// Opens the state of `groups`. New shards go under `folder`.
    pub fn open(
        folder: &Path,
        blocks: &rocksdb::Cache,
        groups: &Range<u16>,
        Inheritance { shards: mut inherited, rewrites }: Inheritance,
    ) -> Result<Self> {
        let empty = |groups: Range<u16>| {
            ShardImage::empty(folder.join(format!("new-{}", groups.start)), groups)
        };
        inherited.sort_by_key(|image| image.groups.start);
        if inherited.len() > MAX_SHARDS || !rewrites.is_empty() {
            let merged = Shard::open(empty(groups.clone()), blocks)?;
            for image in inherited {
                let folder = image.folder.clone();
                copy(Shard::open(image, blocks)?, &merged, &rewrites)?;
                std::fs::remove_dir_all(&folder).or_worker_cannot("remove", folder)?;
            }
            return Ok(Self { shards: vec![merged], traffic: Mutex::default() });
        }
        let (mut images, mut next) = (Vec::new(), groups.start);
        for image in inherited {
            let gap = std::mem::replace(&mut next, image.groups.end)..image.groups.start;
            images.extend([empty(gap), image]);
        }
        images.push(empty(next..groups.end));
        images.retain(|image| !image.groups.is_empty());
        let shards = images.into_iter().map(|image| Shard::open(image, blocks));
        let mut shards = shards.collect::<Result<Vec<_>>>()?;
        shards.iter_mut().try_for_each(Shard::sweep_strays)?;
        Ok(Self { shards, traffic: Mutex::default() })
    }

    /// Stores what `feed` gives the function that it is called with, in the order of keys.
    pub fn load(
        &self,
        feed: impl FnOnce(&mut dyn FnMut(&[u8], Change, &[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let mut loaders: Vec<_> = self.shards.iter().map(Shard::loader).collect();
        let mut writes = 0;
        feed(&mut |key, change, value| {
            writes += 1;
            loaders[self.place_of(key)].add(key, change, value)
        })?;
        self.traffic.lock().writes += writes;
        loaders.iter_mut().try_for_each(Loader::ingest)
    }

    /// Makes compaction eager while keys are mostly read, and lazy while they are mostly written.
    pub fn tune(&self) -> Result<()> {
        let mut traffic = self.traffic.lock();
        let Traffic { reads, writes, favours_reads: favoured } = *traffic;
        let favours_reads = reads >= writes.max(MIN_FAVOURED_READS);
        *traffic = Traffic { reads: reads / 2, writes: writes / 2, favours_reads };
        drop(traffic);
        match favours_reads == favoured {
            true => Ok(()),
            false => self.shards.iter().try_for_each(|shard| shard.favour_reads(favours_reads)),
        }
    }

    /// Both bounds are included.
    pub fn delete_range(&self, first: &[u8], last: &[u8]) -> Result<()> {
        self.shards.iter().try_for_each(|shard| shard.delete_range(first, last))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<DBPinnableSlice<'_>>> {
        Ok(self.shards[self.place_of(key)].db.get_pinned(key)?)
    }

    pub fn get_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<DBPinnableSlice<'_>>>> {
        self.traffic.lock().reads += keys.len();
        let mut values: Vec<_> = keys.iter().map(|_| None).collect();
        for (place, shard) in self.shards.iter().enumerate() {
            let own: Vec<_> =
                (0..keys.len()).filter(|&index| self.place_of(keys[index]) == place).collect();
            let found = shard.get_many(own.iter().map(|&index| keys[index]))?;
            own.into_iter().zip(found).for_each(|(index, value)| values[index] = value);
        }
        Ok(values)
    }

    /// A cursor on the first key at or after `from` that stops before `to`.
    pub fn range(&self, from: &[u8], to: &[u8]) -> Cursor<'_> {
        let lanes = self.shards.iter().map(|shard| {
            let mut options = ReadOptions::default();
            options.set_iterate_upper_bound(to);
            options.fill_cache(false);
            (shard.db.raw_iterator_opt(options), shard.image.groups.clone())
        });
        Cursor::new(lanes.collect(), from)
    }

    /// The size of the table files that are new since the last call.
    pub fn bytes_gained(&self) -> Result<u64> {
        self.shards.iter().map(Shard::bytes_gained).sum()
    }

    /// Hard-links every shard under a new folder.
    pub fn freeze(&self, folder: PathBuf) -> Result<Frozen> {
        std::fs::create_dir_all(&folder).or_worker_cannot("create", &folder)?;
        let mut frozen = Frozen { folder, shards: Vec::new() };
        for (place, shard) in self.shards.iter().enumerate() {
            frozen.shards.push(shard.link(frozen.folder.join(place.to_string()))?);
        }
        Ok(frozen)
    }

    #[inline]
    fn place_of(&self, key: &[u8]) -> usize {
        self.shards[1..].partition_point(|shard| shard.image.groups.start <= group_of(key))
    }
}

fn copy(from: Shard, to: &Shard, rewrites: &Rewrites) -> Result<()> {
    let (mut loader, mut rewritten) = (to.loader(), Vec::new());
    let mut entries = Cursor::new(vec![(from.db.raw_iterator(), from.image.groups.clone())], &[]);
    while let Some((key, value)) = entries.item() {
        match rewrites.get(&table_of(key)) {
            None => loader.add(key, Change::Put, value)?,
            Some(None) => {}
            Some(Some(rewrite)) => {
                rewritten.clear();
                rewrite(&mut Reader::new(value), &mut rewritten)?;
                loader.add(key, Change::Put, &rewritten)?;
            }
        }
        entries.next();
    }
    entries.status()?;
    loader.ingest()
}
