//! Writes files that appear, whole, only once their checkpoint has completed.
//!
//! What a subtask adds to a file between two barriers is a piece: a hidden file at the top of the
//! folder, which is durable before the checkpoint counts and never changes again. Committing a
//! file joins its pieces under its name. A restore closes the files that were still open, with the
//! pieces that the checkpoint knows, so no writer ever takes over another's file.

mod bucket;
mod disk;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, Result, encoding};
use serde::{Deserialize, Serialize};

use self::writer::FileWriter;
use super::Compression;
use super::place::{Kind, Place};
use crate::format::Encoders;
use crate::print::PrintSink;

/// What a partition's folder is called for NULL and for empty text, unless a table says otherwise.
pub const DEFAULT_PARTITION: &str = "__DEFAULT_PARTITION__";
/// S3 copies no more than 5 GiB at once, and Parquet may overshoot.
const MAX_OBJECT_BYTES: usize = 4 << 30;

/// Divides a batch among the folders that [`push_partition_folder`] names.
pub type Partition = Box<dyn Fn(Batch) -> Result<Vec<(String, Batch)>> + Send + Sync>;

/// Appends `name=value/`. It escapes the characters that Flink and Hive do, so that any text stays
/// one folder's name.
pub fn push_partition_folder(name: &str, value: &[u8], path: &mut Vec<u8>) {
    for (text, end) in [(name.as_bytes(), b'='), (value, b'/')] {
        for &byte in text {
            if byte.is_ascii_control() || b"\"#%'*/:=?\\[]^{}".contains(&byte) {
                path.extend(percent_encoding::percent_encode_byte(byte).bytes());
            } else {
                path.push(byte);
            }
        }
        path.push(end);
    }
}

/// How rows are laid out in a file.
pub enum Layout {
    /// One after the other, so that a file is complete after any of them.
    Lines(Encoders, Option<Compression>),
    /// In a way that is complete only when the file is closed, which therefore is at each barrier.
    Whole(Box<dyn Fn() -> Result<Box<dyn WholeFile>> + Send + Sync>),
}

/// Writes one file of a [`Layout::Whole`].
pub trait WholeFile {
    /// Takes some rows, and appends to `out` what is ready to be written.
    fn write(&mut self, batch: Batch, out: &mut Vec<u8>) -> Result<()>;

    /// Roughly how large the file would be if it were closed now.
    fn size(&self) -> usize;

    /// The memory that [`Self::flush`] would free.
    fn held(&self) -> usize;

    /// Appends all that it holds.
    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()>;

    /// Appends the rest of the file.
    fn close(&mut self, out: &mut Vec<u8>) -> Result<()>;
}

/// When a file is closed and the next one begun. A closed file appears with the next checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Rolling {
    /// At this many bytes, counted before lines are compressed.
    pub size: usize,
    /// At this age. Without this or `inactivity`, at each checkpoint.
    pub interval: Option<Duration>,
    /// After this long without rows.
    pub inactivity: Option<Duration>,
}

impl Default for Rolling {
    fn default() -> Self {
        Self { size: 128 << 20, interval: None, inactivity: None }
    }
}

/// Files in a folder.
pub struct FileSink {
    /// The folder. On a cluster, every worker must see the same one.
    pub place: Place,
    /// Of the files' names, without the dot.
    pub extension: &'static str,
    /// The format.
    pub layout: Layout,
    /// If set, the files go into subfolders.
    pub partition: Option<Partition>,
    /// When files are closed.
    pub rolling: Rolling,
}

impl FileSink {
    /// The sink, which for standard output just prints.
    pub fn build(self) -> Result<Arc<dyn Sink>> {
        let refuse = |problem: &str| Err(Error::Invalid(problem.into()));
        let folder: Box<dyn Folder> = match self.place.0.clone() {
            Kind::Local(path) => Box::new(disk::OnDisk(path)),
            Kind::S3(..) if self.rolling.size > MAX_OBJECT_BYTES => {
                return refuse("files in S3 can be rolled at 4 GiB at most");
            }
            Kind::S3(bucket, key) => Box::new(bucket::InBucket { bucket, key }),
            Kind::Standard => {
                return match (self.layout, self.partition) {
                    (Layout::Lines(encoders, None), None) => {
                        Ok(Arc::new(PrintSink::new(encoders, false)))
                    }
                    _ => refuse(
                        "standard output takes lines of text, without compression or partitions",
                    ),
                };
            }
        };
        Ok(Arc::new(Committer { files: Arc::new(self), folder }))
    }
}

/// A file as a checkpoint stores it.
#[derive(Clone, Serialize, Deserialize)]
struct Delivery {
    /// Its path under the folder.
    name: String,
    pieces: Vec<String>,
    is_closed: bool,
}

/// Where pieces wait and files appear.
trait Folder: Send + Sync {
    /// Makes sure that the folder is there.
    fn prepare(&self, is_restored: bool) -> Result<()>;

    fn stage(&self) -> Box<dyn Stage>;

    /// Turns each file's pieces into the file. If they are gone, that was done before, and a reader
    /// may since have taken the file away.
    fn publish(&self, files: &[Delivery]) -> Result<()>;

    fn remove_pieces(&self, is_stale: &(dyn Fn(&str) -> bool + Sync)) -> Result<()>;
}

type MakeDurable = Box<dyn FnOnce() -> Result<()> + Send>;

/// Takes one writer's pieces.
trait Stage {
    fn append(&mut self, piece: &str, bytes: &[u8]) -> Result<()>;

    /// Ends all pieces that were begun since the last call.
    fn seal(&mut self) -> MakeDurable;
}

struct Committer {
    files: Arc<FileSink>,
    folder: Box<dyn Folder>,
}

/// Each file as the latest barrier left it.
fn deliveries(pending: &[Vec<u8>]) -> Result<Vec<Delivery>> {
    let mut all = Vec::new();
    for bytes in pending {
        all.extend(encoding::decode::<Vec<Delivery>>(bytes)?);
    }
    all.sort_by_key(|file| (file.pieces.len(), file.is_closed));
    let latest: BTreeMap<_, _> = all.into_iter().map(|file| (file.name.clone(), file)).collect();
    Ok(latest.into_values().collect())
}

impl Sink for Committer {
    fn destination(&self) -> Option<String> {
        Some(self.files.place.to_string())
    }

    fn recover(&self, attempt: &Attempt, restored: Option<&[Vec<u8>]>) -> Result<()> {
        self.folder.prepare(restored.is_some())?;
        self.folder.publish(&deliveries(restored.unwrap_or_default())?)?;
        self.sweep(attempt)
    }

    fn sweep(&self, attempt: &Attempt) -> Result<()> {
        let own = format!(".part-{}-", attempt.lineage);
        // A worker of an earlier attempt that wakes up late must leave newer pieces alone.
        self.folder.remove_pieces(&|name| {
            let epoch =
                name.strip_prefix(&own).and_then(|rest| rest.split('-').next()?.parse().ok());
            epoch.is_some_and(|epoch: u64| epoch < attempt.epoch)
        })
    }

    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        let stem = format!("part-{}-{}-{subtask}", attempt.lineage, attempt.epoch);
        Ok(Box::new(FileWriter::new(self.files.clone(), stem, self.folder.stage())?))
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        let mut files = deliveries(pending)?;
        files.retain(|file| file.is_closed);
        self.folder.publish(&files)
    }
}
