//! One subtask's RocksDB: how it is opened, filled and restored.
//!
//! Data enters as sorted files. There is no write-ahead log, since only checkpoints are ever
//! restored, and the memtable holds nothing but range deletions.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rocksdb::{
    BlockBasedOptions, DB, DBCompressionType, DBPinnableSlice, DEFAULT_COLUMN_FAMILY_NAME,
    IngestExternalFileOptions, LogLevel, MergeOperands, Options, SstFileWriter, WriteOptions,
};

use super::changes::{Change, parse_key};
use crate::{Error, IoContext, Result};

const FILE_BYTES: u64 = 64 << 20;

/// A downloaded database, with the key groups that it holds.
pub(crate) struct Inherited {
    pub folder: PathBuf,
    pub groups: Range<u16>,
}

pub(super) struct Database {
    pub db: DB,
    options: Options,
}

impl Database {
    pub fn open(folder: &Path, blocks: &rocksdb::Cache) -> Result<Self> {
        std::fs::create_dir_all(folder).or_cannot("create", folder)?;
        let options = options(blocks);
        let db = DB::open_cf_with_opts(
            &options,
            folder,
            [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())],
        )?;
        Ok(Self { db, options })
    }

    /// Opens the state of `groups`, which earlier subtasks held. `folder` is for a new database.
    pub fn restore(
        folder: &Path,
        blocks: &rocksdb::Cache,
        groups: &Range<u16>,
        inherited: &[Inherited],
    ) -> Result<Self> {
        if let [same] = inherited
            && same.groups == *groups
        {
            return Self::open(&same.folder, blocks);
        }
        let database = Self::open(folder, blocks)?;
        for part in inherited {
            database.copy_groups(&Self::open(&part.folder, blocks)?, groups)?;
            std::fs::remove_dir_all(&part.folder).or_cannot("remove", &part.folder)?;
        }
        Ok(database)
    }

    fn copy_groups(&self, from: &Self, groups: &Range<u16>) -> Result<()> {
        let mut files = self.loader();
        let mut entries = from.db.raw_iterator();
        entries.seek_to_first();
        while let Some((key, value)) = entries.item() {
            if groups.contains(&parse_key(key)?.1) {
                files.add(key, Change::Put, value)?;
            }
            entries.next();
        }
        entries.status()?;
        files.ingest()
    }

    pub fn loader(&self) -> Loader<'_> {
        Loader { database: self, file: None }
    }

    /// Both bounds are included.
    pub fn delete_range(&self, first: &[u8], last: &[u8]) -> Result<()> {
        // Frees whole files at once, so that later checkpoints do not carry them.
        self.db.delete_file_in_range(first, last)?;
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.delete_range_cf_opt(self.family()?, first, &[last, &[0]].concat(), &options)?)
    }

    pub fn get_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<DBPinnableSlice<'_>>>> {
        let values = self.db.batched_multi_get_cf(self.family()?, keys.iter().copied(), false);
        Ok(values.into_iter().collect::<Result<_, _>>()?)
    }

    fn family(&self) -> Result<&rocksdb::ColumnFamily> {
        let family = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME);
        family.ok_or_else(|| Error::Internal("RocksDB has no default column family".into()))
    }
}

/// Writes sorted changes into files of bounded size, and hands those to the database.
pub(super) struct Loader<'a> {
    database: &'a Database,
    file: Option<SstFileWriter<'a>>,
}

impl Loader<'_> {
    pub fn add(&mut self, key: &[u8], change: Change, value: &[u8]) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = SstFileWriter::create(&self.database.options);
                file.open(self.path())?;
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
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.database.db.ingest_external_file_opts(&options, vec![self.path()])?)
    }

    fn path(&self) -> PathBuf {
        self.database.db.path().join("incoming")
    }
}

fn options(blocks: &rocksdb::Cache) -> Options {
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(blocks);
    tables.set_bloom_filter(10.0, false);
    // Indexes and filters grow with the state, so they are cached in pieces like any other block.
    tables.set_cache_index_and_filter_blocks(true);
    tables.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
    tables.set_partition_filters(true);
    tables.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&tables);
    options.set_compression_type(DBCompressionType::None);
    options.set_merge_operator_associative("append", append);
    options.set_write_buffer_size(1 << 20);
    // Each write-back is one large file, which RocksDB's default of four would soon rewrite.
    options.set_level_zero_file_num_compaction_trigger(8);
    options.set_max_open_files(256);
    options.set_log_level(LogLevel::Warn);
    options.set_stats_dump_period_sec(0);
    options
}

fn append(_key: &[u8], stored: Option<&[u8]>, additions: &MergeOperands) -> Option<Vec<u8>> {
    Some(stored.into_iter().chain(additions).collect::<Vec<_>>().concat())
}
