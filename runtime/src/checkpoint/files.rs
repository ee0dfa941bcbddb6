//! Copies RocksDB's files to, from and between checkpoint folders, and verifies them on the way.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use millrace_proto::{Checkpoint, StateFile};
use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use super::storage::STATE;
use super::{CheckpointKey, Storage};
use crate::sink::SPOOL_SUFFIX;
use crate::{Error, IoContext, Result, durable};

/// A larger file travels in parts of this size. S3 takes none under 5 MiB but the last.
const PART_BYTES: u64 = 8 << 20;

/// A file's content, in pieces of [`PART_BYTES`] and a last one.
type Parts<'a> = BoxStream<'a, Result<Bytes>>;

/// A checkpoint's files by their paths. After a rescale, several subtasks can share one.
pub(crate) fn files_of(checkpoint: &Checkpoint) -> BTreeMap<&str, &StateFile> {
    let shards = checkpoint.states.iter().flat_map(|state| &state.shards);
    shards.flat_map(|shard| &shard.files).map(|file| (file.path.as_str(), file)).collect()
}

/// Whether the file called `name` never changes, so that it can be shared.
pub(crate) fn is_immutable(name: &str) -> bool {
    name.ends_with(".sst") || name.ends_with(SPOOL_SUFFIX)
}

/// Whether `local` has the content of `file`. This blocks.
pub(crate) fn verify_local(local: &Path, file: &StateFile) -> std::io::Result<bool> {
    Ok(checksum_of(local)? == file.checksum)
}

/// Gives `local` a second, durable name in `folder`, and returns its checksum. This blocks.
fn link(local: &Path, folder: &Path, name: &str) -> std::io::Result<u64> {
    durable::create_folder(folder)?;
    std::fs::hard_link(local, folder.join(name))?;
    std::fs::File::open(local)?.sync_all()?;
    durable::sync_folder(folder)?;
    checksum_of(local)
}

fn checksum_of(local: &Path) -> std::io::Result<u64> {
    let mut content = BufReader::with_capacity(256 << 10, std::fs::File::open(local)?);
    let mut hasher = Xxh3::new();
    while let read @ [_, ..] = content.fill_buf()? {
        hasher.update(read);
        let len = read.len();
        content.consume(len);
    }
    Ok(hasher.digest())
}

impl Storage {
    /// Uploads the file called `name` in `folder`, for the checkpoint `key`.
    pub(crate) async fn upload(
        &self,
        key: CheckpointKey,
        folder: &Path,
        name: &str,
    ) -> Result<StateFile> {
        let _turn = self.transfers.acquire().await;
        // RocksDB's file numbers repeat among databases.
        let stored_name = format!("{key}-{}-{name}", uuid::Uuid::new_v4().simple());
        let path = format!("{STATE}/{stored_name}");
        let local = &folder.join(name);
        let content = tokio::fs::File::open(local).await.or_worker_cannot("read", local)?;
        let size = content.metadata().await.or_worker_cannot("read", local)?.len();
        if let Some(root) = self.location().as_path().filter(|_| is_immutable(name)) {
            // Within one file system, a file that never changes needs no copy.
            let (local, folder) = (local.clone(), root.join(STATE));
            let linked = tokio::task::spawn_blocking(move || link(&local, &folder, &stored_name));
            if let Ok(checksum) = linked.await? {
                return Ok(StateFile { name: name.to_owned(), path, size, checksum });
            }
        }
        let content = Arc::new(content.into_std().await);
        let parts = futures::stream::iter((0..size).step_by(PART_BYTES as usize));
        let parts = parts.then(|start| {
            // Allocated here: each blocking thread would keep megabytes for each size that it met.
            let mut part = vec![0; PART_BYTES.min(size - start) as usize];
            let content = content.clone();
            let read = move || content.read_exact_at(&mut part, start).map(|()| Bytes::from(part));
            async move { tokio::task::spawn_blocking(read).await?.or_worker_cannot("read", local) }
        });
        let checksum = self.write(&path, size, parts.boxed()).await?;
        Ok(StateFile { name: name.to_owned(), path, size, checksum })
    }

    /// Downloads `file` to a new file at `local`.
    pub(crate) async fn download(&self, file: &StateFile, local: &Path) -> Result<()> {
        let _turn = self.transfers.acquire().await;
        let mut parts = self.read(file).await?;
        let mut copy =
            tokio::fs::File::create_new(local).await.or_worker_cannot("create", local)?;
        let mut hasher = Xxh3::new();
        while let Some(part) = parts.try_next().await? {
            hasher.update(&part);
            copy.write_all(&part).await.or_worker_cannot("write", local)?;
        }
        copy.flush().await.or_worker_cannot("write", local)?;
        self.compare(file, hasher.digest())
    }

    /// Copies `file` to `path` in another folder.
    pub(super) async fn copy(&self, file: &StateFile, to: &Self, path: &str) -> Result<()> {
        let _turn = self.transfers.acquire().await;
        let checksum = to.write(path, file.size, self.read(file).await?).await?;
        self.compare(file, checksum)
    }

    /// Refuses a checkpoint whose files are not all here, as when the folder was emptied during an
    /// outage, or a worker sees another folder at the same path.
    pub(crate) async fn confirm_files(&self, checkpoint: &Checkpoint) -> Result<()> {
        let files = files_of(checkpoint);
        if files.is_empty() {
            return Ok(());
        }
        let present: HashSet<_> = self.list(STATE).await?.into_iter().map(|(_, it)| it).collect();
        match files.into_keys().map(Key::from).find(|file| !present.contains(file)) {
            Some(file) => Err(Error::Checkpoint(format!(
                "{} was uploaded and is not there. Check that all hosts share that folder, and \
                 that nothing else deletes from it",
                self.shown(&file)
            ))),
            None => Ok(()),
        }
    }

    async fn read(&self, file: &StateFile) -> Result<Parts<'_>> {
        let (key, size) = (Key::from(file.path.as_str()), file.size);
        let found = self.store.head(&key).await.map_err(|cause| self.unreadable(&key, cause))?;
        if found.size != size {
            return Err(self.damaged(&key, "its size is wrong"));
        }
        let parts = futures::stream::iter((0..size).step_by(PART_BYTES as usize));
        let parts = parts.then(move |start| {
            let key = key.clone();
            async move {
                let part = self.store.get_range(&key, start..size.min(start + PART_BYTES)).await;
                part.map_err(|cause| self.unreadable(&key, cause))
            }
        });
        Ok(parts.boxed())
    }

    /// Returns the checksum of what was written.
    async fn write(&self, path: &str, size: u64, mut parts: Parts<'_>) -> Result<u64> {
        let (key, mut hasher) = (Key::from(path), Xxh3::new());
        let unwritable = |cause| self.unwritable(&key, cause);
        if size <= PART_BYTES {
            let whole = parts.try_next().await?.unwrap_or_default();
            hasher.update(&whole);
            self.store.put(&key, whole.into()).await.map_err(unwritable)?;
            return Ok(hasher.digest());
        }
        let mut unfinished = Unfinished(None);
        let upload = unfinished.0.insert(self.store.put_multipart(&key).await.map_err(unwritable)?);
        while let Some(part) = parts.try_next().await? {
            hasher.update(&part);
            upload.put_part(part.into()).await.map_err(unwritable)?;
        }
        upload.complete().await.map_err(unwritable)?;
        unfinished.0 = None;
        Ok(hasher.digest())
    }

    fn compare(&self, file: &StateFile, checksum: u64) -> Result<()> {
        match checksum == file.checksum {
            true => Ok(()),
            false => Err(self.damaged(&file.path.as_str().into(), "its checksum is wrong")),
        }
    }
}

/// Aborts an upload that fails or is dropped, since S3 would keep its parts unseen.
struct Unfinished(Option<Box<dyn MultipartUpload>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
