//! Deletes what no retained checkpoint refers to.
//!
//! A checkpoint refers only to files that the one before it refers to, or that were uploaded later.
//! So clean-up by any recorded checkpoint is safe for ever after, however late it comes.

use std::collections::HashSet;

use futures::StreamExt;
use millrace_proto::Checkpoint;
use object_store::path::Path as Key;

use super::storage::{METADATA, STATE};
use super::{CheckpointKey, Storage, files_of};
use crate::Result;

const LAST_KEY: CheckpointKey = CheckpointKey { epoch: u64::MAX, id: u64::MAX };

impl Storage {
    /// Deletes all that is no newer than `newest`, and not needed by it or its earlier checkpoints.
    pub(crate) async fn prune(&self, newest: &Checkpoint) -> Result<()> {
        let paths = |checkpoint: &Checkpoint| {
            let files = files_of(checkpoint).into_keys().map(Key::from);
            files.chain([CheckpointKey::of(checkpoint).metadata()]).collect::<Vec<_>>()
        };
        let mut needed = HashSet::from_iter(paths(newest));
        for key in newest.earlier.iter().filter_map(|name| CheckpointKey::of_file(name)) {
            match self.load(key).await {
                Ok(earlier) => needed.extend(paths(&earlier)),
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => {}
            }
        }
        self.delete_through(CheckpointKey::of(newest), &needed).await
    }

    /// Deletes every checkpoint.
    pub async fn clear(&self) -> Result<()> {
        self.delete_through(LAST_KEY, &HashSet::new()).await
    }

    /// Metadata goes first and oldest first, so that a crash never uncovers an earlier checkpoint.
    async fn delete_through(&self, last: CheckpointKey, needed: &HashSet<Key>) -> Result<()> {
        let is_unneeded = |(key, file): &(_, Key)| *key <= last && !needed.contains(file);
        for (_, file) in self.list(METADATA).await?.into_iter().filter(is_unneeded) {
            self.delete(METADATA, vec![file]).await?;
        }
        let files = self.list(STATE).await?.into_iter().filter(is_unneeded);
        self.delete(STATE, files.map(|(_, file)| file).collect()).await?;
        self.remove_partial_uploads(last);
        Ok(())
    }

    async fn delete(&self, subfolder: &str, files: Vec<Key>) -> Result<()> {
        let mut deleted = self.store.delete_stream(futures::stream::iter(files).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.unwritable(&subfolder.into(), cause)),
            }
        }
        Ok(())
    }

    /// A killed process leaves `NAME#N` behind, which `object_store` neither lists nor deletes.
    fn remove_partial_uploads(&self, last: CheckpointKey) {
        let Some(folder) = self.location().as_path() else { return };
        let folders = [METADATA, STATE].map(|name| std::fs::read_dir(folder.join(name)));
        for entry in folders.into_iter().flatten().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.contains('#') && CheckpointKey::of_file(&name).is_some_and(|key| key <= last) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}
