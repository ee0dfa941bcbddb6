//! Makes a worker's snapshots durable, off the slots' threads.

use std::collections::HashMap;

use millrace_proto::{Acknowledged, StateFile, SubtaskState};
use tokio::task::JoinSet;

use crate::checkpoint::Storage;
use crate::task::Snapshot;
use crate::{Error, IoContext, Result};

/// A node and a subtask.
type Owner = (usize, usize);

pub(super) struct Checkpoints {
    storage: Option<Storage>,
    /// How many snapshots make up a checkpoint.
    parts: usize,
    /// The newest checkpoint heard of. A barrier from a peer can come before the trigger.
    id: u64,
    uploads: JoinSet<Result<(Owner, SubtaskState)>>,
    uploaded: Vec<(Owner, SubtaskState)>,
    /// The files of the last acknowledged checkpoint, which may never complete.
    acknowledged: (u64, HashMap<Owner, Vec<StateFile>>),
    /// The files of the last completed checkpoint, which later ones can refer to.
    completed: HashMap<Owner, Vec<StateFile>>,
}

impl Checkpoints {
    pub fn new(storage: Option<Storage>, parts: usize) -> Self {
        Self {
            storage,
            parts,
            id: 0,
            uploads: JoinSet::new(),
            uploaded: Vec::new(),
            acknowledged: Default::default(),
            completed: HashMap::new(),
        }
    }

    /// Abandons any earlier checkpoint.
    pub fn begin(&mut self, id: u64) {
        if id > self.id {
            self.id = id;
            self.uploads = JoinSet::new();
            self.uploaded.clear();
        }
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        self.begin(snapshot.checkpoint);
        if snapshot.checkpoint == self.id {
            let stored = self.completed.get(&snapshot.owner).cloned().unwrap_or_default();
            self.uploads.spawn(make_durable(snapshot, self.storage.clone(), stored));
        }
    }

    /// Waits until the current checkpoint is durable. Safe to cancel.
    pub async fn acknowledgement(&mut self) -> Result<Acknowledged> {
        while self.uploaded.len() < self.parts {
            match self.uploads.join_next().await {
                Some(uploaded) => self.uploaded.push(uploaded??),
                None => std::future::pending().await,
            }
        }
        let files = self.uploaded.iter().map(|(owner, state)| (*owner, state.files.clone()));
        self.acknowledged = (self.id, files.collect());
        let states = self.uploaded.drain(..).map(|(_, state)| state).collect();
        Ok(Acknowledged { checkpoint: self.id, states })
    }

    pub fn complete(&mut self, id: u64) {
        if self.acknowledged.0 == id {
            self.completed = std::mem::take(&mut self.acknowledged).1;
        }
    }
}

async fn make_durable(
    snapshot: Snapshot,
    storage: Option<Storage>,
    stored: Vec<StateFile>,
) -> Result<(Owner, SubtaskState)> {
    let Snapshot { checkpoint, owner, mut state, folder, durable } = snapshot;
    if let Some(durable) = durable {
        durable.await.map_err(|error| error.in_operator(&state.operator))?;
    }
    if let Some(folder) = folder {
        let folder = folder.await.map_err(|error| error.in_operator(&state.operator))?;
        let storage = storage.ok_or_else(|| Error::Internal("state has nowhere to go".into()))?;
        state.files = storage.upload_folder(checkpoint, &folder, &stored).await?;
        tokio::fs::remove_dir_all(&folder).await.or_cannot("remove", &folder)?;
    }
    Ok((owner, state))
}
