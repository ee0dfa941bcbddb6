//! A folder of checkpoints: `metadata/EPOCH-ID` for each, and shared files under `state/`.
//!
//! No name is ever written twice, so a process that has been replaced overwrites nothing.

use std::fmt::{self, Display};
use std::sync::Arc;

use futures::TryStreamExt;
use millrace_proto::{Checkpoint, SealedCheckpoint, SubtaskState};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use prost::Message;
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::remedy_for_outage;
use crate::location::Location;
use crate::{Error, IoContext, Result};

/// The version of the metadata and of the state files that it refers to.
pub const FORMAT_VERSION: u32 = 1;

pub(super) const METADATA: &str = "metadata";
pub(super) const STATE: &str = "state";
const MAX_METADATA_BYTES: usize = crate::cluster::MAX_MESSAGE_BYTES / 4 * 3;
/// How many files are copied at a time. Each holds a part in memory.
const TRANSFERS: usize = 4;

/// Names a checkpoint among all of its job's, and sorts as they were taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointKey {
    /// Of the attempt that stored it.
    pub epoch: u64,
    /// Its number. A later attempt uses the numbers of unrecorded checkpoints again.
    pub id: u64,
}

impl CheckpointKey {
    /// The key of `checkpoint`.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self { epoch: checkpoint.epoch, id: checkpoint.id }
    }

    /// The key that a file's name starts with.
    pub(super) fn of_file(name: &str) -> Option<Self> {
        let mut numbers = name.split(['-', '#']).map(str::parse);
        Some(Self { epoch: numbers.next()?.ok()?, id: numbers.next()?.ok()? })
    }

    pub(super) fn metadata(self) -> Key {
        Key::from(format!("{METADATA}/{self}"))
    }
}

impl Display for CheckpointKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.epoch, self.id)
    }
}

/// Reads and writes one job's checkpoints, or one savepoint. All writes are durable. An error
/// [is transient](Error::is_transient) unless a file is damaged or missing.
#[derive(Clone)]
pub struct Storage {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) transfers: Arc<Semaphore>,
    location: Location,
}

impl Storage {
    /// Opens a folder, and creates it if need be.
    pub fn open(location: &Location) -> Result<Self> {
        if let Some(folder) = location.as_path() {
            match crate::durable::create_folder(folder) {
                Err(cause) if remedy_for_outage(&cause).is_none() => {
                    return Err(unusable(location, cause));
                }
                created => created.or_cannot("create", folder)?,
            }
        }
        let transfers = Arc::new(Semaphore::new(TRANSFERS));
        Ok(Self { store: location.open(&[])?, transfers, location: location.clone() })
    }

    /// Where the folder is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Refuses a folder that cannot be written.
    pub async fn check(&self) -> Result<()> {
        let probe = Key::from(format!(".probe-{}", uuid::Uuid::new_v4().simple()));
        let tried = async {
            self.store.put(&probe, PutPayload::from_static(b"?")).await?;
            self.store.delete(&probe).await
        };
        tried.await.map_err(|cause| unusable(&self.location, cause))
    }

    /// The newest checkpoint. It may not have been recorded, but no attempt has started from an
    /// older one since, and so a job can go on from it once nothing else writes here.
    pub async fn latest(&self) -> Result<Option<Checkpoint>> {
        let Some((key, _)) = self.list(METADATA).await?.pop() else { return Ok(None) };
        // Number 0 only says that an attempt started from nothing.
        Ok(Some(self.load(key).await?).filter(|checkpoint| checkpoint.id > 0))
    }

    /// The epoch of the last attempt that wrote here, or 0.
    pub(crate) async fn last_epoch(&self) -> Result<u64> {
        Ok(self.list(METADATA).await?.pop().map_or(0, |(key, _)| key.epoch))
    }

    /// A checkpoint that is known to have completed.
    pub async fn load(&self, key: CheckpointKey) -> Result<Checkpoint> {
        let file = key.metadata();
        let read = async { self.store.get(&file).await?.bytes().await };
        let bytes = read.await.map_err(|cause| self.unreadable(&file, cause))?;
        let sealed = SealedCheckpoint::decode(bytes).map_err(|cause| self.damaged(&file, cause))?;
        if sealed.format_version > FORMAT_VERSION {
            return Err(Error::Checkpoint(format!(
                "{} has format version {}, from a newer Millrace. Upgrade to restore it",
                self.shown(&file),
                sealed.format_version
            )));
        }
        if sealed.format_version == 0 || xxh3_64(&sealed.checkpoint) != sealed.checksum {
            return Err(self.damaged(&file, "its checksum is wrong"));
        }
        Checkpoint::decode(&sealed.checkpoint[..]).map_err(|cause| self.damaged(&file, cause))
    }

    /// Writes the metadata of a checkpoint whose files are durable already.
    pub(crate) async fn store(&self, checkpoint: &Checkpoint) -> Result<()> {
        let file = CheckpointKey::of(checkpoint).metadata();
        let checkpoint = checkpoint.encode_to_vec();
        let checksum = xxh3_64(&checkpoint);
        let sealed = SealedCheckpoint { format_version: FORMAT_VERSION, checksum, checkpoint };
        let stored = self.store.put(&file, sealed.encode_to_vec().into()).await;
        stored.map(drop).map_err(|cause| self.unwritable(&file, cause))
    }

    /// The files in a subfolder, each with the checkpoint that its name starts with, in order.
    pub(super) async fn list(&self, subfolder: &str) -> Result<Vec<(CheckpointKey, Key)>> {
        let prefix = Key::from(subfolder);
        let listed: Result<Vec<_>, _> = self.store.list(Some(&prefix)).try_collect().await;
        let listed = listed.map_err(|cause| self.unreadable(&prefix, cause))?.into_iter();
        let mut files: Vec<_> = listed
            .filter_map(|it| Some((CheckpointKey::of_file(it.location.filename()?)?, it.location)))
            .collect();
        files.sort();
        Ok(files)
    }

    pub(super) fn unwritable(&self, file: &Key, cause: impl Display) -> Error {
        Error::Unavailable(format!(
            "cannot write the checkpoint file {}: {cause}. Make room there, or mend the \
             connection or the permissions; earlier checkpoints are intact",
            self.shown(file)
        ))
    }

    pub(super) fn unreadable(&self, file: &Key, cause: object_store::Error) -> Error {
        match cause {
            object_store::Error::NotFound { .. } => self.damaged(file, "it has been deleted"),
            _ => Error::Unavailable(format!("cannot read {}: {cause}", self.shown(file))),
        }
    }

    pub(super) fn damaged(&self, file: &Key, cause: impl Display) -> Error {
        Error::Checkpoint(format!(
            "the checkpoint file {} is damaged or missing: {cause}. Put a good copy there, or \
             start the job over with --fresh",
            self.shown(file)
        ))
    }

    pub(super) fn shown(&self, file: &Key) -> Location {
        self.location.join(file.as_ref())
    }
}

fn unusable(location: &Location, cause: impl Display) -> Error {
    Error::Checkpoint(format!(
        "cannot keep checkpoints in {location}: {cause}. Give a folder that can be written, as \
         `execution.checkpointing.dir` or for the savepoint"
    ))
}

/// Refuses states whose metadata would not fit in a message between controller and worker.
pub(crate) fn check_metadata_size(states: &[SubtaskState]) -> Result<()> {
    let size: usize = states.iter().map(Message::encoded_len).sum();
    match states.iter().max_by_key(|state| state.encoded_len()) {
        Some(largest) if size > MAX_METADATA_BYTES => Err(Error::Value(format!(
            "broadcast state, source positions and sinks' pending commits are past the limit of {} \
             MiB in one checkpoint, with the most in `{}`. Keep large data in keyed state",
            MAX_METADATA_BYTES >> 20,
            largest.operator
        ))),
        _ => Ok(()),
    }
}
