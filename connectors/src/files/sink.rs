//! Writes files that appear only once their checkpoint has completed.
//!
//! A subtask writes `.part-SINK-EPOCH-SUBTASK-N.EXT`, syncs it at the barrier, and commits it by
//! dropping the dot.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Prepared, Sink, SinkWriter};
use millrace_runtime::{Error, IoContext, Result, durable};

use crate::format::{Encode, Encoders};
use crate::messages::Messages;

/// Divides a batch among subfolders. Each is named with a closing `/`, and without a line break.
pub type Partition = Arc<dyn Fn(Batch) -> Result<Vec<(String, Batch)>> + Send + Sync>;

/// A folder that gets one file for each subtask and checkpoint with rows.
pub struct FileSink {
    /// From [`resolve`](super::resolve). On a cluster, every worker must see the same folder.
    pub folder: PathBuf,
    /// Of the files' names, without the dot.
    pub extension: &'static str,
    /// The format.
    pub encoders: Encoders,
    /// If set, the files go into subfolders.
    pub partition: Option<Partition>,
}

impl Sink for FileSink {
    fn destination(&self) -> Option<String> {
        Some(self.folder.display().to_string())
    }

    fn recover(&self, attempt: &Attempt, restored: Option<&[Vec<u8>]>) -> Result<()> {
        let folder = &self.folder;
        if restored.is_some() && !folder.exists() {
            return Err(Error::Checkpoint(format!(
                "the output folder {} is gone, and with it what the job has written so far. Put \
                 it back, or start the job over with --fresh",
                folder.display()
            )));
        }
        durable::create_folder(folder).or_cannot("create the output folder", folder)?;
        self.commit(restored.unwrap_or_default())?;
        remove_uncommitted(folder, attempt, self.partition.is_some())
    }

    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(FileWriter {
            folder: self.folder.clone(),
            stem: format!("part-{}-{}-{subtask}", attempt.lineage, attempt.epoch),
            extension: self.extension,
            encode: (self.encoders)()?,
            partition: self.partition.clone(),
            buffer: Messages::lines(),
            written: BTreeSet::new(),
            checkpoints: 0,
        }))
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for name in pending.iter().flat_map(|names| names.split(|&byte| byte == b'\n')) {
            let visible = self.folder.join(&*String::from_utf8_lossy(name));
            let hidden = hidden(&visible);
            // If it is gone it was committed before, and a reader may since have taken it away.
            unless_gone(std::fs::rename(&hidden, &visible)).or_cannot("commit", hidden)?;
            folders.extend(visible.parent().map(Path::to_owned));
        }
        let sync = |folder| unless_gone(durable::sync_folder(folder)).or_cannot("sync", folder);
        folders.iter().map(PathBuf::as_path).try_for_each(sync)
    }
}

fn remove_uncommitted(folder: &Path, attempt: &Attempt, partitioned: bool) -> Result<()> {
    let own = format!(".part-{}-", attempt.lineage);
    for entry in std::fs::read_dir(folder).or_cannot("list", folder)? {
        let entry = entry.or_cannot("list", folder)?;
        let name = entry.file_name();
        let epoch = name.to_str().and_then(|name| name.strip_prefix(&own)?.split('-').next());
        // A worker of an earlier attempt that wakes up late must leave newer files alone.
        if epoch.and_then(|epoch| epoch.parse().ok()).is_some_and(|e: u64| e < attempt.epoch) {
            unless_gone(std::fs::remove_file(entry.path())).or_cannot("remove", entry.path())?;
        } else if partitioned && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_uncommitted(&entry.path(), attempt, partitioned)?;
        }
    }
    Ok(())
}

/// Where a file is until it is committed.
fn hidden(visible: &Path) -> PathBuf {
    visible.with_file_name(format!(".{}", visible.file_name().unwrap_or_default().display()))
}

fn unless_gone(outcome: std::io::Result<()>) -> std::io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

struct FileWriter {
    folder: PathBuf,
    stem: String,
    extension: &'static str,
    encode: Box<dyn Encode>,
    partition: Option<Partition>,
    buffer: Messages,
    /// The files begun since the last barrier, by the path under `folder` that they will have.
    written: BTreeSet<String>,
    checkpoints: u64,
}

impl FileWriter {
    /// Opens the file for each batch, since there can be more partitions than file descriptors.
    fn append(&mut self, subfolder: &str, batch: Batch) -> Result<()> {
        self.buffer.clear();
        self.encode.encode(batch, &mut self.buffer)?;
        let name = format!("{subfolder}{}-{:06}.{}", self.stem, self.checkpoints, self.extension);
        let path = hidden(&self.folder.join(&name));
        let is_new = !self.written.contains(&name);
        if is_new && !subfolder.is_empty() {
            let folder = self.folder.join(subfolder);
            durable::create_folder(&folder).or_cannot("create", &folder)?;
        }
        // A file that was removed meanwhile took its rows along, and must not start again.
        let file = File::options().append(true).create_new(is_new).open(&path);
        let mut file = file.or_cannot(if is_new { "create" } else { "write" }, &path)?;
        self.written.insert(name);
        file.write_all(self.buffer.as_bytes()).or_cannot("write", path)
    }
}

impl SinkWriter for FileWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let Some(partition) = &self.partition else { return self.append("", batch) };
        partition(batch)?.into_iter().try_for_each(|(folder, rows)| self.append(&folder, rows))
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        if self.written.is_empty() {
            return Ok(None);
        }
        let (names, folder) =
            (Vec::from_iter(std::mem::take(&mut self.written)), self.folder.clone());
        let pending = names.join("\n").into_bytes();
        self.checkpoints += 1;
        let make_durable = move || {
            names.iter().map(|name| hidden(&folder.join(name))).try_for_each(|path| {
                let synced = File::open(&path).and_then(|file| file.sync_all());
                let folder = path.parent().unwrap_or(&folder);
                synced.and_then(|()| durable::sync_folder(folder)).or_cannot("sync", &path)
            })
        };
        Ok(Some(Prepared { pending, make_durable: Box::new(make_durable) }))
    }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        for name in &self.written {
            let _ = std::fs::remove_file(hidden(&self.folder.join(name)));
        }
    }
}
