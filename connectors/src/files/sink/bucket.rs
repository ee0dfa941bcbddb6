//! Pieces and files under a prefix in S3. Until their barrier, pieces wait on the local disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use millrace_runtime::{Error, IoContext, Result};
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use super::{Delivery, Folder, MakeDurable, Stage};
use crate::files::s3::{Bucket, if_found};
use crate::remote;

/// Larger objects go up in parts of this size.
const PART_BYTES: usize = 8 << 20;
/// How many parts a writer's objects have under way together. One connection is slow.
const PARTS_AT_ONCE: usize = 16;
/// How many objects are worked on at a time.
const CONCURRENCY: usize = 8;

#[derive(Clone)]
pub struct InBucket {
    pub bucket: Bucket,
    pub key: Key,
}

impl InBucket {
    /// Partitions are escaped already, so this takes the name as it is.
    fn key(&self, name: &str) -> Result<Key> {
        Key::parse(format!("{}/{name}", self.key)).map_err(|cause| Error::Value(cause.to_string()))
    }

    /// The first piece is deleted first, so while it exists they all do.
    async fn publish_one(&self, file: &Delivery) -> Result<()> {
        let pieces =
            &file.pieces.iter().map(|piece| self.key(piece)).collect::<Result<Vec<_>>>()?;
        let (key, Some(first)) = (&self.key(&file.name)?, pieces.first()) else { return Ok(()) };
        let join = |store: Arc<dyn ObjectStore>| async move {
            if pieces.len() == 1 {
                return if_found(store.copy(first, key).await).map(drop);
            }
            if if_found(store.head(first).await)?.is_none() {
                return Ok(());
            }
            let contents = stream::iter(pieces).then(|piece| store.get(piece));
            upload(
                store.clone(),
                key,
                PARTS_AT_ONCE / CONCURRENCY,
                contents.map_ok(|got| got.into_stream()).try_flatten().boxed(),
            )
            .await
        };
        self.bucket.call("commit", key, join).await?;
        for piece in pieces {
            self.remove(piece).await?;
        }
        Ok(())
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.bucket
            .call("remove", key, |store| async move { if_found(store.delete(key).await).map(drop) })
            .await
    }

    async fn upload_piece(
        &self,
        piece: &str,
        spool: &File,
        ranges: &[Range<u64>],
        parts_at_once: usize,
    ) -> Result<()> {
        let key = &self.key(piece)?;
        let read = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            spool.read_exact_at(&mut bytes, range.start).map(|()| bytes.into()).map_err(store_error)
        };
        self.bucket
            .call("write", key, |store| {
                upload(store, key, parts_at_once, stream::iter(ranges).map(read).boxed())
            })
            .await
    }
}

async fn upload(
    store: Arc<dyn ObjectStore>,
    key: &Key,
    parts_at_once: usize,
    mut content: BoxStream<'_, object_store::Result<Bytes>>,
) -> object_store::Result<()> {
    let mut writer = BufWriter::with_capacity(store, key.clone(), PART_BYTES)
        .with_max_concurrency(parts_at_once);
    while let Some(chunk) = content.next().await {
        if let Err(error) = async { writer.put(chunk?).await }.await {
            let _ = writer.abort().await;
            return Err(error);
        }
    }
    writer.shutdown().await.map_err(store_error)
}

fn store_error(cause: std::io::Error) -> object_store::Error {
    cause.downcast().unwrap_or_else(|cause: std::io::Error| object_store::Error::Generic {
        store: "S3",
        source: cause.into(),
    })
}

fn for_all(work: Vec<impl Future<Output = Result<()>> + Send>) -> Result<()> {
    remote::block_on(stream::iter(work).buffer_unordered(CONCURRENCY).try_collect())
}

impl Folder for InBucket {
    fn prepare(&self, _: bool) -> Result<()> {
        Ok(())
    }

    fn stage(&self) -> Box<dyn Stage> {
        Box::new(Spool { folder: self.clone(), file: None, len: 0, pieces: BTreeMap::new() })
    }

    fn publish(&self, files: &[Delivery]) -> Result<()> {
        for_all(files.iter().map(|file| self.publish_one(file)).collect())
    }

    fn remove_pieces(&self, is_stale: &(dyn Fn(&str) -> bool + Sync)) -> Result<()> {
        let key = &self.key;
        let list = self
            .bucket
            .call("list", key, |store| async move { store.list_with_delimiter(Some(key)).await });
        let objects = remote::block_on(list)?.objects;
        let stale = objects
            .iter()
            .map(|it| &it.location)
            .filter(|key| key.filename().is_some_and(is_stale));
        for_all(stale.map(|key| self.remove(key)).collect())
    }
}

/// All pieces since the last barrier, in one file that has no name and so cannot be left behind.
struct Spool {
    folder: InBucket,
    file: Option<File>,
    len: u64,
    pieces: BTreeMap<String, Vec<Range<u64>>>,
}

impl Stage for Spool {
    fn append(&mut self, piece: &str, bytes: &[u8]) -> Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok);
        let written = file.and_then(|file| self.file.insert(file).write_all_at(bytes, self.len));
        written.or_cannot("keep output for S3 in", std::env::temp_dir())?;
        let start = self.len;
        self.len += bytes.len() as u64;
        self.pieces.entry(piece.to_owned()).or_default().push(start..self.len);
        Ok(())
    }

    fn seal(&mut self) -> MakeDurable {
        let (folder, file, pieces) =
            (self.folder.clone(), self.file.take(), std::mem::take(&mut self.pieces));
        self.len = 0;
        Box::new(move || {
            let Some(file) = file else { return Ok(()) };
            let parts_at_once = PARTS_AT_ONCE / pieces.len().clamp(1, CONCURRENCY);
            for_all(
                pieces
                    .iter()
                    .map(|(piece, ranges)| folder.upload_piece(piece, &file, ranges, parts_at_once))
                    .collect(),
            )
        })
    }
}
