//! A savepoint is a checkpoint folder with a single checkpoint and copies of all its files.
//!
//! A job that starts from one copies it in turn, so neither's clean-up harms the other.

use std::collections::HashMap;

use futures::future::try_join_all;
use millrace_proto::Checkpoint;

use super::storage::STATE;
use super::{CheckpointKey, Storage, files_of};
use crate::control::next_epoch;
use crate::location::Location;
use crate::{Error, Result};

impl Storage {
    /// Copies the checkpoint in a savepoint, or in the folder of a job that has ended, and makes it
    /// this folder's latest. With `may_drop_state`, a job may start without parts of it.
    pub async fn import(&self, from: &Location, may_drop_state: bool) -> Result<Checkpoint> {
        let lineage = uuid::Uuid::new_v4().simple().to_string();
        let (source, checkpoint) = Self::open_savepoint(from, lineage).await?;
        self.take_over(&source, Checkpoint { may_drop_state, ..checkpoint }).await
    }

    /// The folder at `from`, and its checkpoint as a new job is to start from it. The job keeps
    /// the lineage of an ended job's folder, and so clears away what that left uncommitted.
    pub(crate) async fn open_savepoint(
        from: &Location,
        new_lineage: String,
    ) -> Result<(Self, Checkpoint)> {
        let empty = || {
            Error::Checkpoint(format!(
                "there is no completed checkpoint in {from}. Give a savepoint's folder, or the \
                 checkpoint folder that `millrace status` shows; a job that completed none starts \
                 over without --from-savepoint"
            ))
        };
        if from.as_path().is_some_and(|folder| !folder.is_dir()) {
            return Err(empty());
        }
        if from.as_path().is_some_and(crate::cluster::is_claimed) {
            return Err(Error::Checkpoint(format!("a job is running in {from}. Stop it first")));
        }
        let source = Self::open(from)?;
        let found = source.latest().await?.ok_or_else(empty)?;
        let origin = format!("{}-{}", found.lineage, CheckpointKey::of(&found));
        let lineage = if found.is_savepoint { new_lineage } else { found.lineage.clone() };
        let (is_imported, is_savepoint, may_drop_state) = (true, false, false);
        let imported =
            Checkpoint { origin, lineage, is_imported, is_savepoint, may_drop_state, ..found };
        Ok((source, imported))
    }

    /// Copies a checkpoint from `source`, ahead of all that are here.
    pub(crate) async fn take_over(
        &self,
        source: &Self,
        checkpoint: Checkpoint,
    ) -> Result<Checkpoint> {
        let epoch = next_epoch(self.last_epoch().await?.max(checkpoint.epoch));
        source.copy_checkpoint(Checkpoint { epoch, ..checkpoint }, self).await
    }

    /// Writes `checkpoint`, whose files are here, as a savepoint in a new folder under `parent`.
    pub(crate) async fn export(
        &self,
        checkpoint: Checkpoint,
        parent: &Location,
    ) -> Result<Location> {
        let job: String = checkpoint.lineage.chars().take(8).collect();
        let location = parent.join(&format!("savepoint-{job}-{}", CheckpointKey::of(&checkpoint)));
        let target = Self::open(&location)?;
        let checkpoint = Checkpoint { is_savepoint: true, ..checkpoint };
        if let Err(error) = self.copy_checkpoint(checkpoint, &target).await {
            let _ = match location.as_path() {
                Some(folder) => tokio::fs::remove_dir_all(folder).await.is_ok(),
                None => target.clear().await.is_ok(),
            };
            return Err(Error::Checkpoint(format!("the savepoint was not written: {error}")));
        }
        Ok(location)
    }

    /// The metadata comes last, so half a copy is no checkpoint.
    async fn copy_checkpoint(&self, mut checkpoint: Checkpoint, to: &Self) -> Result<Checkpoint> {
        let (key, files) = (CheckpointKey::of(&checkpoint), files_of(&checkpoint));
        let renamed =
            |(number, old): (usize, &&str)| ((*old).to_owned(), format!("{STATE}/{key}-{number}"));
        let paths: HashMap<_, _> = files.keys().enumerate().map(renamed).collect();
        let copies = files.into_values().map(|file| self.copy(file, to, &paths[&file.path]));
        try_join_all(copies).await?;
        let shards = checkpoint.states.iter_mut().flat_map(|state| &mut state.shards);
        for file in shards.flat_map(|shard| &mut shard.files) {
            file.path = paths[&file.path].clone();
        }
        checkpoint.earlier.clear();
        to.store(&checkpoint).await.map(|()| checkpoint)
    }
}
