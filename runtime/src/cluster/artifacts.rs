//! Executables and SQL scripts, stored by the hash of their content.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use futures::{Stream, TryStreamExt};
use millrace_proto::ArtifactChunk;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tonic::Status;

use crate::{Error, IoContext, Result, durable};

/// The size of the largest artifact.
pub const MAX_BYTES: u64 = 1 << 30;
/// Past this total, a store deletes the unused artifacts that were used longest ago.
const CAPACITY_BYTES: u64 = 2 << 30;
const CHUNK_BYTES: usize = 256 << 10;

/// Refuses an artifact that is too large.
pub fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        return Err(Error::Invalid(
            "the job is larger than the limit of 1 GiB. Build it with --release, or strip it"
                .into(),
        ));
    }
    Ok(())
}

/// Content in pieces that suit a gRPC stream.
pub fn chunks(content: impl AsyncRead) -> impl Stream<Item = std::io::Result<ArtifactChunk>> {
    ReaderStream::with_capacity(content, CHUNK_BYTES)
        .map_ok(|data| ArtifactChunk { data: data.into() })
}

/// The same for a request, which cannot fail: a failed read ends it early, as the hash then shows.
pub fn upload_chunks(
    content: impl AsyncRead + Send + 'static,
) -> impl Stream<Item = ArtifactChunk> + Send + 'static {
    tokio_stream::StreamExt::map_while(chunks(content), Result::ok)
}

/// The name under which this content is stored.
pub async fn hash(content: impl AsyncRead + Unpin) -> std::io::Result<String> {
    let (mut chunks, mut hasher) = (chunks(content), Sha256::new());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk.data);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// A stored artifact, which stays for as long as this is held.
#[derive(Debug)]
pub struct Artifact {
    /// Of its content.
    pub hash: String,
    /// Its file, which is executable.
    pub path: PathBuf,
}

/// A folder of artifacts that belongs to one process.
pub struct ArtifactStore {
    folder: PathBuf,
    capacity: u64,
    /// The files that this process has written or verified.
    sound: Mutex<HashMap<String, Weak<Artifact>>>,
}

impl ArtifactStore {
    /// Opens a folder, and creates it if need be.
    pub fn open(folder: PathBuf) -> Result<Self> {
        durable::create_folder(&folder).or_cannot("create", &folder)?;
        for entry in std::fs::read_dir(&folder).or_cannot("list", &folder)?.flatten() {
            if !is_hash(&entry.file_name().to_string_lossy()) {
                std::fs::remove_file(entry.path()).or_cannot("remove", entry.path())?;
            }
        }
        Ok(Self { folder, capacity: CAPACITY_BYTES, sound: Mutex::default() })
    }

    /// The artifact, unless it is missing or damaged.
    pub async fn get(&self, hash: &str) -> Option<Arc<Artifact>> {
        let path = is_hash(hash).then(|| self.folder.join(hash))?;
        if !self.sound.lock().contains_key(hash) {
            let content = tokio::fs::File::open(&path).await.ok()?;
            self::hash(content).await.ok().filter(|found| found == hash)?;
        }
        let artifact = self.hold(hash);
        File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok()?;
        Some(artifact)
    }

    /// Stores content durably.
    pub async fn put(
        &self,
        mut chunks: impl Stream<Item = Result<ArtifactChunk, Status>> + Unpin,
    ) -> Result<Arc<Artifact>> {
        durable::create_folder(&self.folder).or_cannot("create", &self.folder)?;
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempfile_in(&self.folder);
        let (file, draft) = draft.or_cannot("write in", &self.folder)?.into_parts();
        let (mut file, mut hasher, mut size) = (tokio::fs::File::from(file), Sha256::new(), 0);
        while let Some(chunk) = chunks.try_next().await? {
            size += chunk.data.len() as u64;
            check_size(size)?;
            hasher.update(&chunk.data);
            file.write_all(&chunk.data).await.or_cannot("write", &draft)?;
        }
        file.flush().await.or_cannot("write", &draft)?;
        file.sync_all().await.or_cannot("write", &draft)?;
        // A file cannot be executed while it is open for writing.
        drop(file.into_std().await);
        let artifact = self.hold(&hex::encode(hasher.finalize()));
        let stored = draft.persist(&artifact.path).map_err(|failure| failure.error);
        stored
            .and_then(|()| durable::sync_folder(&self.folder))
            .or_cannot("write", &artifact.path)?;
        self.evict().or_cannot("clean up", &self.folder)?;
        Ok(artifact)
    }

    fn hold(&self, hash: &str) -> Arc<Artifact> {
        let mut sound = self.sound.lock();
        let held = sound.entry(hash.to_owned()).or_default();
        held.upgrade().unwrap_or_else(|| {
            let artifact = Arc::new(Artifact { hash: hash.into(), path: self.folder.join(hash) });
            *held = Arc::downgrade(&artifact);
            artifact
        })
    }

    fn evict(&self) -> std::io::Result<()> {
        let mut sound = self.sound.lock();
        let mut files = list(&self.folder)?;
        files.sort();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, hash) in files {
            let is_held = sound.get(&hash).is_some_and(|held| held.strong_count() > 0);
            if total > self.capacity && !is_held {
                std::fs::remove_file(self.folder.join(&hash))?;
                sound.remove(&hash);
                total -= size;
            }
        }
        Ok(())
    }
}

/// Each artifact's last use, size and hash.
fn list(folder: &Path) -> std::io::Result<Vec<(SystemTime, u64, String)>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_hash(&name) {
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, metadata.len(), name));
        }
    }
    Ok(files)
}

fn is_hash(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn put(store: &ArtifactStore, content: &str) -> Arc<Artifact> {
        let chunk = ArtifactChunk { data: content.into() };
        store.put(futures::stream::iter([Ok(chunk)])).await.unwrap()
    }

    #[tokio::test]
    async fn a_full_store_drops_only_what_nobody_holds() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = ArtifactStore::open(folder.path().into()).unwrap();
        store.capacity = 10;
        let held = put(&store, "first").await;
        let unused = put(&store, "other").await.hash.clone();
        assert!(store.get(&unused).await.is_some());
        let newest = put(&store, "third").await;
        assert!(store.get(&unused).await.is_none());
        assert!(held.path.exists() && newest.path.exists());
    }

    #[tokio::test]
    async fn a_folder_that_was_deleted_is_filled_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = ArtifactStore::open(folder.path().into()).unwrap();
        let hash = put(&store, "job").await.hash.clone();
        std::fs::remove_dir_all(&folder).unwrap();
        assert!(store.get(&hash).await.is_none());
        assert!(put(&store, "job").await.path.exists());
    }

    #[tokio::test]
    async fn files_from_an_earlier_process_are_verified() {
        let folder = tempfile::tempdir().unwrap();
        let open = || ArtifactStore::open(folder.path().into()).unwrap();
        let (sound, damaged) = (put(&open(), "sound").await, put(&open(), "damaged").await);
        std::fs::write(&damaged.path, "damages").unwrap();
        assert!(open().get(&sound.hash).await.is_some());
        assert!(open().get(&damaged.hash).await.is_none());
        assert!(open().get("../lock").await.is_none());
    }
}
