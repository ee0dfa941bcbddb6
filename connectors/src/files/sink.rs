//! Writes files that appear only once their checkpoint has completed.
//!
//! A subtask writes `.part-SINK-EPOCH-SUBTASK-N.EXT`, syncs it at the barrier, and commits it by
//! dropping the dot.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Prepared, Sink, SinkWriter};
use millrace_runtime::{Error, IoContext, Result, durable};

use crate::format::{Encode, Encoders};

/// A folder that gets one file for each subtask and checkpoint with rows.
pub struct FileSink {
    /// From [`resolve`](super::resolve). On a cluster, every worker must see the same folder.
    pub folder: PathBuf,
    /// Of the files' names, without the dot.
    pub extension: &'static str,
    /// The format.
    pub encoders: Encoders,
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
        let own = format!(".part-{}-", attempt.lineage);
        for entry in std::fs::read_dir(folder).or_cannot("list", folder)? {
            let entry = entry.or_cannot("list", folder)?;
            let name = entry.file_name();
            let epoch = name.to_str().and_then(|name| name.strip_prefix(&own)?.split('-').next());
            // A worker of an earlier attempt that wakes up late must leave newer files alone.
            if epoch.and_then(|epoch| epoch.parse().ok()).is_some_and(|e: u64| e < attempt.epoch) {
                unless_gone(std::fs::remove_file(entry.path()))
                    .or_cannot("remove", entry.path())?;
            }
        }
        Ok(())
    }

    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(FileWriter {
            folder: self.folder.clone(),
            stem: format!("part-{}-{}-{subtask}", attempt.lineage, attempt.epoch),
            extension: self.extension,
            encode: (self.encoders)()?,
            buffer: Vec::new(),
            file: None,
            files_prepared: 0,
        }))
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        for name in pending.iter().map(|name| String::from_utf8_lossy(name)) {
            let hidden = self.folder.join(format!(".{name}"));
            // If it is gone it was committed before, and a reader may since have taken it away.
            unless_gone(std::fs::rename(&hidden, self.folder.join(&*name)))
                .or_cannot("commit", hidden)?;
        }
        durable::sync_folder(&self.folder).or_cannot("sync", &self.folder)
    }
}

fn unless_gone(outcome: std::io::Result<()>) -> std::io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

struct FileWriter {
    folder: PathBuf,
    stem: String,
    extension: &'static str,
    encode: Encode,
    buffer: Vec<u8>,
    file: Option<File>,
    files_prepared: u64,
}

impl FileWriter {
    fn name(&self) -> String {
        format!("{}-{:06}.{}", self.stem, self.files_prepared, self.extension)
    }

    fn hidden_path(&self) -> PathBuf {
        self.folder.join(format!(".{}", self.name()))
    }
}

impl SinkWriter for FileWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.buffer.clear();
        (self.encode)(batch, &mut self.buffer)?;
        let path = self.hidden_path();
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create_new(&path).or_cannot("create", &path)?),
        };
        file.write_all(&self.buffer).or_cannot("write", path)
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        let Some(file) = self.file.take() else { return Ok(None) };
        let (name, path, folder) = (self.name(), self.hidden_path(), self.folder.clone());
        self.files_prepared += 1;
        let make_durable = move || {
            file.sync_all()
                .and_then(|()| durable::sync_folder(&folder))
                .or_cannot("sync", &path)?;
            // A file that was removed while open took its rows along, and must not count.
            path.metadata().map(drop).or_cannot("find", path)
        };
        Ok(Some(Prepared { pending: name.into_bytes(), make_durable: Box::new(make_durable) }))
    }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = std::fs::remove_file(self.hidden_path());
        }
    }
}
