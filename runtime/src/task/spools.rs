//! A sink's files of pending output. A checkpoint stores them like a shard of state that has no
//! key groups, so no subtask inherits them, and clean-up and savepoints treat them as any file.

use std::path::PathBuf;

use crate::sink::{Attempt, Sink};
use crate::state::Frozen;
use crate::{IoContext, Result};

/// Each file with the checkpoint that first covered it, oldest first.
#[derive(Default)]
pub(super) struct Spools(Vec<(u64, PathBuf)>);

impl Spools {
    /// Links all files into a folder, so that a commit can remove one while it is being uploaded.
    pub fn freeze(&mut self, checkpoint: u64, new: Option<PathBuf>) -> Result<Option<Frozen>> {
        self.0.extend(new.map(|file| (checkpoint, file)));
        let Some((_, first)) = self.0.first() else { return Ok(None) };
        let folder = first.with_file_name(format!("checkpoint-{checkpoint}"));
        std::fs::create_dir(&folder).or_worker_cannot("create", &folder)?;
        let mut names = Vec::new();
        for (_, file) in &self.0 {
            let name = file.file_name().unwrap_or_default();
            names.push(name.to_string_lossy().into_owned());
            let link = folder.join(name);
            std::fs::hard_link(file, &link).or_worker_cannot("create", link)?;
        }
        Ok(Some(Frozen::without_keys(folder, names)))
    }

    pub fn take_through(&mut self, checkpoint: u64) -> Vec<PathBuf> {
        self.0.extract_if(.., |(since, _)| *since <= checkpoint).map(|(_, file)| file).collect()
    }
}

/// Has the sink write `files` out, and removes them. This blocks.
pub(crate) fn commit_spooled(sink: &dyn Sink, attempt: &Attempt, files: &[PathBuf]) -> Result<()> {
    if !files.is_empty() {
        sink.commit_spooled(attempt, files)?;
    }
    files.iter().try_for_each(|file| std::fs::remove_file(file).or_worker_cannot("remove", file))
}
