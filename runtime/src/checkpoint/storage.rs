//! A job's checkpoint folder: `metadata/ID` for each completed checkpoint, and shared files under
//! `state/`.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use millrace_proto::{Checkpoint, SealedCheckpoint};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Location;
use object_store::{ObjectStore, ObjectStoreExt};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// The version of the metadata and of the state files that it refers to.
pub const FORMAT_VERSION: u32 = 1;

const METADATA: &str = "metadata";
pub(super) const STATE: &str = "state";

/// Reads and writes one job's checkpoints. All writes are synced.
#[derive(Clone)]
pub struct Storage {
    pub(super) store: Arc<dyn ObjectStore>,
    folder: PathBuf,
}

impl Storage {
    /// Opens the job's own folder, and creates it if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        let unusable = |cause: &dyn Display| {
            Error::Checkpoint(format!(
                "cannot keep checkpoints in {}: {cause}. Set `execution.checkpointing.dir` to a \
                 folder that can be written",
                folder.display()
            ))
        };
        crate::durable::create_folder(folder).map_err(|cause| unusable(&cause))?;
        let store = LocalFileSystem::new_with_prefix(folder).map_err(|cause| unusable(&cause))?;
        Ok(Self { store: Arc::new(store.with_fsync(true)), folder: folder.to_owned() })
    }

    /// The job's own folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The newest completed checkpoint.
    pub async fn latest(&self) -> Result<Option<Checkpoint>> {
        match self.list(METADATA).await?.last() {
            Some((_, location)) => self.load(location).await.map(Some),
            None => Ok(None),
        }
    }

    /// Completes a checkpoint, whose files must be durable already.
    pub(crate) async fn store(&self, checkpoint: &Checkpoint) -> Result<()> {
        let location = Location::from(format!("{METADATA}/{}", checkpoint.id));
        let checkpoint = checkpoint.encode_to_vec();
        let checksum = xxh3_64(&checkpoint);
        let sealed = SealedCheckpoint { format_version: FORMAT_VERSION, checksum, checkpoint };
        let stored = self.store.put(&location, sealed.encode_to_vec().into()).await;
        stored.map(drop).map_err(|cause| self.unwritable(&location, cause))
    }

    /// Keeps the newest `retained` checkpoints, and deletes the files that none of them refers to.
    /// Files of checkpoints that are still under way stay.
    pub(crate) async fn prune(&self, retained: usize) -> Result<()> {
        let checkpoints = self.list(METADATA).await?;
        let (expired, kept) = checkpoints.split_at(checkpoints.len().saturating_sub(retained));
        let Some(&(newest, _)) = kept.last() else { return Ok(()) };
        let mut needed = HashSet::new();
        for (_, location) in kept {
            let states = self.load(location).await?.states;
            needed.extend(states.into_iter().flat_map(|state| state.files).map(|file| file.path));
        }
        let mut files = self.list(STATE).await?;
        files.retain(|(id, location)| *id <= newest && !needed.contains(location.as_ref()));
        for (_, location) in expired.iter().chain(&files) {
            self.delete(location).await?;
        }
        self.remove_partial_uploads(newest);
        Ok(())
    }

    /// Deletes every checkpoint, oldest first, so that a crash never uncovers an earlier one.
    pub(crate) async fn clear(&self) -> Result<()> {
        for (_, location) in [self.list(METADATA).await?, self.list(STATE).await?].concat() {
            self.delete(&location).await?;
        }
        self.remove_partial_uploads(u64::MAX);
        Ok(())
    }

    async fn load(&self, location: &Location) -> Result<Checkpoint> {
        let read = async { self.store.get(location).await?.bytes().await };
        let bytes = read.await.map_err(|cause| self.damaged(location, cause))?;
        let sealed =
            SealedCheckpoint::decode(bytes).map_err(|cause| self.damaged(location, cause))?;
        if sealed.format_version == 0 || xxh3_64(&sealed.checkpoint) != sealed.checksum {
            return Err(self.damaged(location, "its checksum is wrong"));
        }
        if sealed.format_version > FORMAT_VERSION {
            return Err(Error::Checkpoint(format!(
                "{} has format version {}, from a newer Millrace. Upgrade to restore it",
                self.shown(location),
                sealed.format_version
            )));
        }
        Checkpoint::decode(&sealed.checkpoint[..]).map_err(|cause| self.damaged(location, cause))
    }

    /// The files in a subfolder, each with the checkpoint that its name starts with, in order.
    async fn list(&self, subfolder: &str) -> Result<Vec<(u64, Location)>> {
        let prefix = Location::from(subfolder);
        let listed: Result<Vec<_>, _> = self.store.list(Some(&prefix)).try_collect().await;
        let listed = listed.map_err(|cause| self.damaged(&prefix, cause))?.into_iter();
        let mut files: Vec<_> = listed
            .filter_map(|file| Some((checkpoint_of(file.location.filename()?)?, file.location)))
            .collect();
        files.sort();
        Ok(files)
    }

    async fn delete(&self, location: &Location) -> Result<()> {
        match self.store.delete(location).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.unwritable(location, cause)),
        }
    }

    /// A killed process leaves `NAME#N` behind, which `object_store` neither lists nor deletes.
    fn remove_partial_uploads(&self, through: u64) {
        let folders = [METADATA, STATE].map(|name| std::fs::read_dir(self.folder.join(name)));
        for entry in folders.into_iter().flatten().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let id = name.split_once('#').and_then(|(name, _)| checkpoint_of(name));
            if id.is_some_and(|id| id <= through) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    pub(super) fn unwritable(&self, location: &Location, cause: impl Display) -> Error {
        Error::Checkpoint(format!(
            "cannot write the checkpoint file {}: {cause}. Make room there or mend its \
             permissions; earlier checkpoints are intact",
            self.shown(location)
        ))
    }

    pub(super) fn damaged(&self, location: &Location, cause: impl Display) -> Error {
        Error::Checkpoint(format!(
            "the checkpoint file {} is damaged or missing: {cause}. Put a good copy there, or \
             start the job over with --fresh",
            self.shown(location)
        ))
    }

    fn shown(&self, location: &Location) -> String {
        self.folder.join(location.as_ref()).display().to_string()
    }
}

fn checkpoint_of(file_name: &str) -> Option<u64> {
    file_name.split('-').next()?.parse().ok()
}
