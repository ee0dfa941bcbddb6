//! Brings a checkpoint's files to this worker, from its host where it can and else from storage.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;
use millrace_proto::{StateFile, StoredShard, SubtaskState};

use crate::checkpoint::{Storage, is_immutable, verify_local};
use crate::state::ShardImage;
use crate::{IoContext, Result};

/// Hard links to a job's state files, which outlast a worker on its host. Nothing here is trusted,
/// and nothing is needed, so failures to change it are ignored.
#[derive(Clone)]
pub(super) struct Cache(pub Option<PathBuf>);

impl Cache {
    pub fn add(&self, file: &StateFile, local: &Path) {
        if let Some(folder) = self.0.as_ref().filter(|_| is_immutable(&file.name)) {
            let link = folder.join(stored_name(file));
            let _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::hard_link(local, link));
        }
    }

    pub fn keep_only<'a>(&self, states: impl Iterator<Item = &'a SubtaskState>) {
        let Some(Ok(entries)) = self.0.as_ref().map(std::fs::read_dir) else { return };
        let files = states.flat_map(|state| &state.shards).flat_map(|shard| &shard.files);
        let kept: HashSet<_> = files.map(stored_name).collect();
        for entry in entries.flatten().filter(|entry| !kept.contains(&entry.file_name())) {
            let _ = std::fs::remove_file(entry.path());
        }
    }

    /// Whether a good copy of `file` could be linked to `local`.
    fn take(&self, file: &StateFile, local: &Path) -> bool {
        let Some(cached) = self.0.as_ref().map(|it| it.join(stored_name(file))) else {
            return false;
        };
        let linked = std::fs::hard_link(&cached, local);
        let is_good = linked.and_then(|()| verify_local(local, file)).unwrap_or(false);
        if !is_good {
            let _ = (std::fs::remove_file(cached), std::fs::remove_file(local));
        }
        is_good
    }
}

/// The files that this worker has verified.
pub(super) struct Depot {
    folder: PathBuf,
    cache: Cache,
    verified: parking_lot::Mutex<HashSet<String>>,
}

impl Depot {
    pub fn new(folder: PathBuf, cache: Cache) -> Self {
        Self { folder, cache, verified: Default::default() }
    }

    /// Gets the files of `states` that hold some of `groups`. One that is missing is an error, but
    /// does not hold the others up: ahead of a move, the running job may well have deleted it.
    pub async fn fetch(
        &self,
        storage: &Storage,
        states: &[SubtaskState],
        groups: &Range<u16>,
    ) -> Result<()> {
        std::fs::create_dir_all(&self.folder).or_worker_cannot("create", &self.folder)?;
        let files = shards_with(states.iter(), groups).flat_map(|(shard, _)| &shard.files);
        let mut files: BTreeMap<_, _> = files.map(|file| (&file.path, file)).collect();
        files.retain(|&path, _| !self.verified.lock().contains(path));
        let fetches = files.into_values().map(|file| {
            self.fetch_one(storage, file).map(|fetched| match fetched {
                Err(outage) if outage.is_transient() => Err(outage),
                fetched => Ok(fetched),
            })
        });
        try_join_all(fetches).await?.into_iter().collect()
    }

    /// Lays fetched files out under `folder` as the shards of one subtask of one operator.
    pub fn lay_out<'a>(
        &self,
        states: impl Iterator<Item = &'a SubtaskState>,
        groups: &Range<u16>,
        folder: &Path,
    ) -> Result<Vec<ShardImage>> {
        let lay_out = |(shard, groups): (&StoredShard, Range<u16>)| {
            let folder = folder.join(format!("from-{}", groups.start));
            std::fs::create_dir_all(&folder).or_worker_cannot("create", &folder)?;
            for file in &shard.files {
                let fetched = self.folder.join(stored_name(file));
                let local = folder.join(last_part(&file.name));
                match is_immutable(&file.name) {
                    true => std::fs::hard_link(fetched, &local),
                    false => std::fs::copy(fetched, &local).map(drop),
                }
                .or_worker_cannot("create", local)?;
            }
            let has_strays = shard.has_strays || groups != groups_of(shard);
            let stored = Arc::new(shard.files.clone().into());
            let files = shard.files.iter().map(|file| file.name.clone()).collect();
            Ok(ShardImage { folder, files, groups, has_strays, stored })
        };
        shards_with(states, groups).map(lay_out).collect()
    }

    async fn fetch_one(&self, storage: &Storage, file: &StateFile) -> Result<()> {
        let local = self.folder.join(stored_name(file));
        // From a prefetch that failed half-way.
        let _ = std::fs::remove_file(&local);
        let (cache, wanted, link) = (self.cache.clone(), file.clone(), local.clone());
        if !tokio::task::spawn_blocking(move || cache.take(&wanted, &link)).await? {
            storage.download(file, &local).await?;
            self.cache.add(file, &local);
        }
        self.verified.lock().insert(file.path.clone());
        Ok(())
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

/// The shards that hold some of `groups`, each with which of them.
fn shards_with<'a>(
    states: impl Iterator<Item = &'a SubtaskState>,
    groups: &Range<u16>,
) -> impl Iterator<Item = (&'a StoredShard, Range<u16>)> {
    states.flat_map(|state| &state.shards).filter_map(|shard| {
        let held = groups_of(shard);
        let common = held.start.max(groups.start)..held.end.min(groups.end);
        (!common.is_empty()).then_some((shard, common))
    })
}

fn groups_of(shard: &StoredShard) -> Range<u16> {
    shard.first_key_group as u16..shard.end_key_group as u16
}

fn stored_name(file: &StateFile) -> OsString {
    last_part(&file.path)
}

/// Metadata cannot lead out of a folder.
fn last_part(path: &str) -> OsString {
    Path::new(path).file_name().unwrap_or_default().to_owned()
}
