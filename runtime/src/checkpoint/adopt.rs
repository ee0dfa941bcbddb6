//! Finds the checkpoint that a job on a cluster goes on from.

use std::path::Path;

use millrace_proto::Checkpoint;

use super::Storage;
use crate::{Error, IoContext, Result};

impl Storage {
    /// The newest checkpoint. If `known` has completed and is gone, that is no empty start.
    pub async fn latest_since(&self, known: Option<u64>) -> Result<Option<Checkpoint>> {
        let latest = self.latest().await?;
        match known.filter(|&id| latest.as_ref().is_none_or(|latest| latest.id < id)) {
            Some(id) => Err(self.damaged(&format!("metadata/{id}").into(), "it has been deleted")),
            None => Ok(latest),
        }
    }

    /// Copies and verifies the newest checkpoint in another job's folder, so that neither job's
    /// clean-up harms the other.
    pub async fn adopt(&self, folder: &Path) -> Result<Checkpoint> {
        let empty = || {
            Error::Checkpoint(format!(
                "there is no completed checkpoint in {}. Give the checkpoint folder that `millrace \
                 status` shows; a job that completed none starts over without --from-savepoint",
                folder.display()
            ))
        };
        if !folder.is_dir() {
            return Err(empty());
        }
        // A folder that cannot be claimed for being read-only has no job running in it.
        let claim = crate::cluster::try_claim(folder);
        if matches!(claim, Ok(None)) {
            let folder = folder.display();
            return Err(Error::Checkpoint(format!("a job is running in {folder}. Stop it first")));
        }
        let source = Storage::open(folder)?;
        let mut checkpoint = source.latest().await?.ok_or_else(empty)?;
        for state in checkpoint.states.iter_mut().filter(|state| !state.files.is_empty()) {
            let scratch =
                tempfile::tempdir_in(self.folder()).or_cannot("write in", self.folder())?;
            source.download_folder(&state.files, scratch.path()).await?;
            state.files = self.upload_folder(checkpoint.id, scratch.path(), &[]).await?;
        }
        self.store(&checkpoint).await.map(|()| checkpoint)
    }
}
