//! One RocksDB, which answers for a range of key groups.
//!
//! Data enters as sorted files. There is no write-ahead log, since only checkpoints are ever
//! restored, and the memtable holds nothing but range deletions.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use millrace_proto::StateFile;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, CompactionDecision, DB, DBCompactionStyle, DBCompressionType,
    DBPinnableSlice, DEFAULT_COLUMN_FAMILY_NAME, IngestExternalFileOptions, LiveFile, LogLevel,
    MergeOperands, Options, SstFileWriter, UniversalCompactOptions, WriteOptions,
};

use super::changes::{Change, group_of};
use crate::{Error, IoContext, Result};

const FILE_BYTES: u64 = 64 << 20;
/// Compaction starts at this many sorted runs.
const MAX_RUNS: i32 = 16;
/// A read asks the filter of each run, so where reads are many, it pays to start sooner.
const MAX_RUNS_WHILE_READ: i32 = 3;

/// A shard's files in a folder: downloaded for a restore, or linked for a checkpoint.
#[derive(Clone)]
pub(crate) struct ShardImage {
    pub folder: PathBuf,
    /// The names of the files that make it up; none if it starts empty.
    pub files: Vec<String>,
    pub groups: Range<u16>,
    /// The files also hold other key groups, from before a rescale.
    pub has_strays: bool,
    /// The shard's files that checkpoint storage has. All of its images share this.
    pub stored: Arc<tokio::sync::Mutex<Vec<StateFile>>>,
}

impl ShardImage {
    pub fn empty(folder: PathBuf, groups: Range<u16>) -> Self {
        Self { folder, files: Vec::new(), groups, has_strays: false, stored: Arc::default() }
    }
}

pub(super) struct Shard {
    pub db: Arc<DB>,
    pub image: ShardImage,
    options: Options,
    has_strays: Arc<AtomicBool>,
    sweeper: Option<JoinHandle<()>>,
    /// The files at the last call of [`Self::bytes_gained`].
    counted: parking_lot::Mutex<BTreeSet<String>>,
}

impl Shard {
    pub fn open(image: ShardImage, blocks: &rocksdb::Cache) -> Result<Self> {
        std::fs::create_dir_all(&image.folder).or_worker_cannot("create", &image.folder)?;
        for file in image.files.iter().map(|name| image.folder.join(name)) {
            file.metadata().or_worker_cannot("find", file)?;
        }
        let mut options = options(blocks, image.groups.clone());
        // Restored files that have vanished must not pass for an empty state.
        options.create_if_missing(image.files.is_empty());
        let family = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = Arc::new(DB::open_cf_with_opts(&options, &image.folder, family)?);
        let has_strays = Arc::new(image.has_strays.into());
        let counted = parking_lot::Mutex::new(image.files.iter().cloned().collect());
        Ok(Self { db, image, options, has_strays, sweeper: None, counted })
    }

    /// Compacts other key groups away, in the background.
    pub fn sweep_strays(&mut self) -> Result<()> {
        if !self.image.has_strays {
            return Ok(());
        }
        let (db, has_strays) = (self.db.clone(), self.has_strays.clone());
        let sweeper = std::thread::Builder::new().name("state-sweeper".into()).spawn(move || {
            // The filter is not shown appends, until a first pass has made values of them.
            (0..2).for_each(|_| db.compact_range::<&[u8], &[u8]>(None, None));
            has_strays.store(false, Relaxed);
        });
        self.sweeper = Some(sweeper.or_worker_cannot("start a thread for", &self.image.folder)?);
        Ok(())
    }

    /// Hard-links the shard into a new folder.
    pub fn link(&self, folder: PathBuf) -> Result<ShardImage> {
        let has_strays = self.has_strays.load(Relaxed);
        self.db.flush()?;
        let before = self.tables()?;
        Checkpoint::new(&*self.db)?.create_checkpoint(&folder)?;
        let files = needed_files(&folder, &(&before & &self.tables()?));
        let files = files.or_worker_cannot("list", &folder)?;
        Ok(ShardImage { folder, files, has_strays, ..self.image.clone() })
    }

    /// The names of the table files, which a compaction may change at any time.
    fn tables(&self) -> Result<BTreeSet<String>> {
        Ok(self.db.live_files()?.iter().map(name_of).collect())
    }

    /// The size of the table files that are new since the last call.
    pub fn bytes_gained(&self) -> Result<u64> {
        let files = self.db.live_files()?;
        let old = std::mem::replace(&mut *self.counted.lock(), files.iter().map(name_of).collect());
        let new = files.iter().filter(|file| !old.contains(&name_of(file)));
        Ok(new.map(|file| file.size as u64).sum())
    }

    /// Says whether few sorted runs are worth more compaction.
    pub fn favour_reads(&self, favours_reads: bool) -> Result<()> {
        let runs = if favours_reads { MAX_RUNS_WHILE_READ } else { MAX_RUNS };
        Ok(self.db.set_options(&[("level0_file_num_compaction_trigger", &runs.to_string())])?)
    }

    pub fn loader(&self) -> Loader<'_> {
        Loader { shard: self, file: None }
    }

    /// Both bounds are included.
    pub fn delete_range(&self, first: &[u8], last: &[u8]) -> Result<()> {
        // Frees whole files at once, so that later checkpoints do not carry them.
        self.db.delete_file_in_range(first, last)?;
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.delete_range_cf_opt(self.family()?, first, &[last, &[0]].concat(), &options)?)
    }

    pub fn get_many<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<DBPinnableSlice<'_>>>> {
        let values = self.db.batched_multi_get_cf(self.family()?, keys, false);
        Ok(values.into_iter().collect::<Result<_, _>>()?)
    }

    fn family(&self) -> Result<&rocksdb::ColumnFamily> {
        let family = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME);
        family.ok_or_else(|| Error::Internal("RocksDB has no default column family".into()))
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        if let Some(sweeper) = self.sweeper.take() {
            self.db.cancel_all_background_work(false);
            let _ = sweeper.join();
        }
    }
}

/// Writes sorted changes into files of bounded size, and hands those to the shard.
pub(super) struct Loader<'a> {
    shard: &'a Shard,
    file: Option<SstFileWriter<'a>>,
}

impl Loader<'_> {
    pub fn add(&mut self, key: &[u8], change: Change, value: &[u8]) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = SstFileWriter::create(&self.shard.options);
                file.open(incoming(self.shard.db.path()))?;
                self.file.insert(file)
            }
        };
        match change {
            Change::Put => file.put(key, value)?,
            Change::Append => file.merge(key, value)?,
            Change::Delete => file.delete(key)?,
        }
        if file.file_size() >= FILE_BYTES { self.ingest() } else { Ok(()) }
    }

    pub fn ingest(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        file.finish()?;
        let (db, mut options) = (&self.shard.db, IngestExternalFileOptions::default());
        options.set_move_files(true);
        Ok(db.ingest_external_file_opts(&options, vec![incoming(db.path())])?)
    }
}

/// The files of a linked shard, which must include `tables`: a folder that is being wiped would
/// otherwise make a checkpoint that cannot be restored.
fn needed_files(folder: &Path, tables: &BTreeSet<String>) -> io::Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for entry in std::fs::read_dir(folder)? {
        names.insert(entry?.file_name().to_string_lossy().into_owned());
    }
    // RocksDB opens without its options file and its empty write-ahead log.
    names.retain(|name| !name.starts_with("OPTIONS") && !name.ends_with(".log"));
    let has = |prefix: &str| names.iter().any(|name| name.starts_with(prefix));
    if !(has("CURRENT") && has("MANIFEST") && names.is_superset(tables)) {
        return Err(io::Error::other("some of its files have been deleted"));
    }
    Ok(names.into_iter().collect())
}

fn name_of(file: &LiveFile) -> String {
    file.name.trim_start_matches('/').to_owned()
}

fn incoming(folder: &Path) -> PathBuf {
    folder.join("incoming")
}

fn options(blocks: &rocksdb::Cache, groups: Range<u16>) -> Options {
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(blocks);
    tables.set_bloom_filter(10.0, false);
    // Indexes and filters grow with the state, so they are cached in pieces like any other block.
    tables.set_cache_index_and_filter_blocks(true);
    tables.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
    tables.set_partition_filters(true);
    tables.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.set_block_based_table_factory(&tables);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_merge_operator_associative("append", append);
    options.set_compaction_filter("own key groups", move |_, key: &[u8], _: &[u8]| {
        match groups.contains(&group_of(key)) {
            true => CompactionDecision::Keep,
            false => CompactionDecision::Remove,
        }
    });
    options.set_write_buffer_size(1 << 20);
    // Each write-back is a sorted run that spans all keys. Levels would rewrite the whole state for
    // every few of them, where this merges runs of about one size.
    let mut merging = UniversalCompactOptions::default();
    merging.set_size_ratio(50);
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_universal_compaction_options(&merging);
    options.set_level_zero_file_num_compaction_trigger(MAX_RUNS);
    options.set_level_zero_slowdown_writes_trigger(3 * MAX_RUNS);
    options.set_level_zero_stop_writes_trigger(4 * MAX_RUNS);
    options.set_max_open_files(256);
    // Every checkpoint copies the manifest, which by default grows to a gigabyte.
    options.set_max_manifest_file_size(32 << 10);
    options.set_manifest_preallocation_size(32 << 10);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}

fn append(_key: &[u8], stored: Option<&[u8]>, additions: &MergeOperands) -> Option<Vec<u8>> {
    Some(stored.into_iter().chain(additions).collect::<Vec<_>>().concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_vanish_make_neither_a_checkpoint_nor_an_empty_state() {
        let (root, blocks) = (tempfile::tempdir().unwrap(), rocksdb::Cache::new_lru_cache(1 << 20));
        let shard =
            Shard::open(ShardImage::empty(root.path().join("live"), 0..1), &blocks).unwrap();
        let mut loader = shard.loader();
        loader.add(&[0; 32], Change::Put, b"value").and_then(|()| loader.ingest()).unwrap();
        for (number, kind) in ["CURRENT", "MANIFEST", ".sst"].into_iter().enumerate() {
            let image = shard.link(root.path().join(number.to_string())).unwrap();
            let victim = image.files.iter().find(|name| name.contains(kind)).unwrap();
            std::fs::remove_file(image.folder.join(victim)).unwrap();
            assert!(needed_files(&image.folder, &shard.tables().unwrap()).is_err());
            assert!(Shard::open(image, &blocks).is_err_and(|error| error.is_transient()));
        }
    }
}
