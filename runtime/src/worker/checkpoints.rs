//! Makes a worker's snapshots durable, off the slots' threads.

use futures::future::try_join_all;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Acknowledged, Declined, StoredShard, SubtaskState};
use tokio::task::JoinSet;

use super::depot::Cache;
use crate::checkpoint::{CheckpointKey, Storage, check_metadata_size, is_immutable};
use crate::state::ShardImage;
use crate::task::Snapshot;
use crate::{Error, Result};

/// A snapshot that is durable, or why storage did not take it. The job outlives that.
type Uploaded = std::result::Result<SubtaskState, Error>;

pub(super) struct Checkpoints {
    uploader: Uploader,
    /// How many snapshots make up a checkpoint.
    parts: usize,
    is_declined: bool,
    uploads: JoinSet<Result<Uploaded>>,
    uploaded: Vec<SubtaskState>,
    /// The last acknowledged checkpoint, which may never complete.
    acknowledged: Acknowledged,
    /// This worker's part of the last completed one.
    completed: Vec<SubtaskState>,
}

#[derive(Clone)]
struct Uploader {
    storage: Option<Storage>,
    cache: Cache,
    /// The newest checkpoint heard of. A barrier from a peer can come before the trigger.
    key: CheckpointKey,
    uploads_all: bool,
}

impl Checkpoints {
    pub fn new(
        storage: Option<Storage>,
        cache: Cache,
        epoch: u64,
        parts: usize,
        restored: Vec<SubtaskState>,
    ) -> Self {
        let key = CheckpointKey { epoch, id: 0 };
        Self {
            uploader: Uploader { storage, cache, key, uploads_all: false },
            parts,
            is_declined: false,
            uploads: JoinSet::new(),
            uploaded: Vec::new(),
            acknowledged: Acknowledged::default(),
            completed: restored,
        }
    }

    /// Abandons any earlier checkpoint.
    pub fn begin(&mut self, id: u64, uploads_all: bool) {
        if id > self.uploader.key.id {
            (self.uploader.key.id, self.uploader.uploads_all) = (id, false);
            (self.is_declined, self.uploads) = (false, JoinSet::new());
            self.uploaded.clear();
        }
        self.uploader.uploads_all |= uploads_all;
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        self.begin(snapshot.checkpoint, false);
        if snapshot.checkpoint == self.uploader.key.id {
            self.uploads.spawn(self.uploader.clone().make_durable(snapshot));
        }
    }

    /// Waits until the current checkpoint is durable or cannot be. Safe to cancel.
    pub async fn answer(&mut self) -> Result<Said> {
        let checkpoint = self.uploader.key.id;
        while self.uploaded.len() < self.parts {
            let Some(uploaded) = self.uploads.join_next().await else {
                return std::future::pending().await;
            };
            match uploaded?? {
                Ok(state) => self.uploaded.push(state),
                Err(_) if self.is_declined => {}
                Err(error) => {
                    self.is_declined = true;
                    self.trim_cache();
                    return Ok(Said::Declined(Declined { checkpoint, cause: error.to_string() }));
                }
            }
        }
        check_metadata_size(&self.uploaded)?;
        self.acknowledged = Acknowledged { checkpoint, states: std::mem::take(&mut self.uploaded) };
        self.trim_cache();
        Ok(Said::Acknowledged(self.acknowledged.clone()))
    }

    pub fn complete(&mut self, id: u64) {
        if self.acknowledged.checkpoint == id {
            self.completed.clone_from(&self.acknowledged.states);
        }
    }

    fn trim_cache(&self) {
        self.uploader.cache.keep_only(self.completed.iter().chain(&self.acknowledged.states));
    }
}

impl Uploader {
    async fn make_durable(self, snapshot: Snapshot) -> Result<Uploaded> {
        let Snapshot { mut state, frozen, durable, .. } = snapshot;
        if let Some(durable) = durable {
            durable.await.map_err(|error| error.in_operator(&state.operator))?;
        }
        let Some(frozen) = frozen else { return Ok(Ok(state)) };
        let frozen = frozen.await.map_err(|error| error.in_operator(&state.operator))?;
        for shard in &frozen.shards {
            match self.upload(shard).await {
                Ok(stored) => state.shards.push(stored),
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(state))
    }

    /// Table files never change, so each is uploaded once, even for a checkpoint that is then
    /// abandoned. Clean-up spares it for as long as the shard has it, since every checkpoint in
    /// between refers to it by that one name.
    async fn upload(&self, shard: &ShardImage) -> Result<StoredShard> {
        let nowhere = || Error::Internal("state has nowhere to go".into());
        let storage = self.storage.as_ref().ok_or_else(nowhere)?;
        let (names, mut stored) = (&shard.files, shard.stored.lock().await);
        stored.retain(|it| !self.uploads_all && is_immutable(&it.name) && names.contains(&it.name));
        let new: Vec<_> =
            names.iter().filter(|&name| stored.iter().all(|file| file.name != *name)).collect();
        let stored = parking_lot::Mutex::new(stored);
        let uploads = new.into_iter().map(async |name| {
            let file = storage.upload(self.key, &shard.folder, name).await?;
            self.cache.add(&file, &shard.folder.join(name));
            stored.lock().push(file);
            Ok::<_, Error>(())
        });
        try_join_all(uploads).await?;
        Ok(StoredShard {
            first_key_group: shard.groups.start.into(),
            end_key_group: shard.groups.end.into(),
            has_strays: shard.has_strays,
            files: stored.into_inner().clone(),
        })
    }
}
