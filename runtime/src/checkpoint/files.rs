//! Copies RocksDB's files to and from the checkpoint folder.

use std::path::Path;

use futures::TryStreamExt;
use millrace_proto::StateFile;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path as Location;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use xxhash_rust::xxh3::Xxh3;

use super::Storage;
use super::storage::STATE;
use crate::{IoContext, Result};

const CHUNK_BYTES: usize = 2 << 20;
/// The least that S3 takes as a part.
const PART_BYTES: usize = 5 << 20;

impl Storage {
    /// Uploads a database for the checkpoint `id`. Table files never change, so those among
    /// `stored`, which a completed checkpoint holds, are only referred to.
    pub(crate) async fn upload_folder(
        &self,
        id: u64,
        folder: &Path,
        stored: &[StateFile],
    ) -> Result<Vec<StateFile>> {
        let mut files = Vec::new();
        for entry in std::fs::read_dir(folder).or_cannot("list", folder)? {
            let name = entry.or_cannot("list", folder)?.file_name().to_string_lossy().into_owned();
            files.push(
                match stored.iter().find(|file| file.name == name && name.ends_with(".sst")) {
                    Some(file) => file.clone(),
                    None => self.upload(id, &folder.join(&name), name).await?,
                },
            );
        }
        Ok(files)
    }

    async fn upload(&self, id: u64, local: &Path, name: String) -> Result<StateFile> {
        // RocksDB's file numbers repeat after a restore.
        let path = format!("{STATE}/{id}-{}-{name}", uuid::Uuid::new_v4().simple());
        let location = Location::from(path.as_str());
        let file = tokio::fs::File::open(local).await.or_cannot("read", local)?;
        let mut chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
        let mut writer = BufWriter::with_capacity(self.store.clone(), location.clone(), PART_BYTES)
            .with_max_concurrency(1);
        let (mut hasher, mut size) = (Xxh3::new(), 0);
        while let Some(chunk) = chunks.try_next().await.or_cannot("read", local)? {
            hasher.update(&chunk);
            size += chunk.len() as u64;
            writer.put(chunk).await.map_err(|cause| self.unwritable(&location, cause))?;
        }
        writer.shutdown().await.map_err(|cause| self.unwritable(&location, cause))?;
        Ok(StateFile { name, path, size, checksum: hasher.digest() })
    }

    /// Downloads a database into a new folder, and verifies every file.
    pub(crate) async fn download_folder(&self, files: &[StateFile], folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder).or_cannot("create", folder)?;
        for file in files {
            let location = Location::from(file.path.as_str());
            let damaged = |cause| self.damaged(&location, cause);
            let local = folder.join(Path::new(&file.name).file_name().unwrap_or_default());
            let mut copy = tokio::fs::File::create(&local).await.or_cannot("create", &local)?;
            let mut hasher = Xxh3::new();
            if self.store.head(&location).await.map_err(damaged)?.size != file.size {
                return Err(self.damaged(&location, "its size is wrong"));
            }
            for start in (0..file.size).step_by(CHUNK_BYTES) {
                let range = start..file.size.min(start + CHUNK_BYTES as u64);
                let chunk = self.store.get_range(&location, range).await.map_err(damaged)?;
                hasher.update(&chunk);
                copy.write_all(&chunk).await.or_cannot("write", &local)?;
            }
            copy.flush().await.or_cannot("write", &local)?;
            if hasher.digest() != file.checksum {
                return Err(self.damaged(&location, "its checksum is wrong"));
            }
        }
        Ok(())
    }
}
