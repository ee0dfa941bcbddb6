//! A bucket of S3, with patience in an outage.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use futures::channel::mpsc::{self, Receiver, Sender};
use futures::{SinkExt, StreamExt};
use millrace_runtime::location::Location;
use millrace_runtime::{Error, Result};
use object_store::aws::AmazonS3ConfigKey;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::remote::{self, Outage};
use crate::secret::Secret;

/// How many chunks of a response may wait for their reader.
const CHUNKS_AHEAD: usize = 4;

/// How to reach S3. What is not set here comes from the standard `AWS_*` variables.
#[derive(Clone, Debug, Default)]
pub struct S3Options {
    /// The URL of a service that speaks S3's protocol.
    pub endpoint: Option<String>,
    /// Such as `eu-west-1`.
    pub region: Option<String>,
    /// The access key's id and its secret.
    pub credentials: Option<(Secret, Secret)>,
}

#[derive(Clone, Debug)]
pub(super) struct Bucket(Arc<Shared>);

struct Shared {
    name: String,
    options: S3Options,
    store: OnceLock<Arc<dyn ObjectStore>>,
}

/// A store's own `Debug` shows its credentials' id.
impl std::fmt::Debug for Shared {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(out)
    }
}

impl Bucket {
    pub fn new(name: String, options: S3Options) -> Self {
        Self(Arc::new(Shared { name, options, store: OnceLock::new() }))
    }

    #[cfg(test)]
    pub fn in_memory() -> Self {
        let bucket = Self::new("bucket".into(), S3Options::default());
        bucket.0.store.get_or_init(|| Arc::new(object_store::memory::InMemory::new()));
        bucket
    }

    pub fn url(&self, key: &Key) -> String {
        format!("s3://{}/{key}", self.0.name)
    }

    pub fn key_of(&self, url: &str) -> Result<Key> {
        match url.parse()? {
            Location::S3 { bucket, key } if bucket == self.0.name => Ok(key),
            _ => Err(Error::Invalid(format!("{url} is not in the bucket `{}`", self.0.name))),
        }
    }

    fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        use AmazonS3ConfigKey::{AccessKeyId, Region, S3Endpoint, SecretAccessKey};
        let Shared { name, options, store } = &*self.0;
        if let Some(store) = store.get() {
            return Ok(store.clone());
        }
        let mut overrides = Vec::from_iter(options.endpoint.clone().map(|url| (S3Endpoint, url)));
        overrides.extend(options.region.clone().map(|region| (Region, region)));
        if let Some((id, secret)) = &options.credentials {
            overrides.extend([(AccessKeyId, id.reveal()?), (SecretAccessKey, secret.reveal()?)]);
        }
        let opened = Location::S3 { bucket: name.clone(), key: Key::default() }.open(&overrides)?;
        Ok(store.get_or_init(|| opened).clone())
    }

    /// Repeats `request` through an outage. `action` completes "cannot … KEY".
    pub async fn call<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        action: &'static str,
        key: &Key,
        request: impl Fn(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T> {
        let mut outage = Outage::default();
        loop {
            match request(self.store()?).await {
                Ok(answer) => return Ok(answer),
                Err(cause) => outage.wait(self.failure(action, key, cause)).await?,
            }
        }
    }

    fn failure(&self, action: &'static str, key: &Key, cause: object_store::Error) -> Error {
        use object_store::Error::{Generic, JoinError, Precondition};
        let (url, text) = (self.url(key), cause.to_string());
        // The status of a response is not to be had in any other way.
        let is_refusal = ["301 Moved", "400 Bad Request", "redirect without LOCATION"]
            .iter()
            .any(|status| text.contains(status))
            && !["RequestTimeout", "ExpiredToken", "IncompleteBody"]
                .iter()
                .any(|code| text.contains(code));
        match cause {
            Generic { .. } | JoinError { .. } if !is_refusal => {
                Error::Unavailable(format!("cannot {action} {url}: {text}"))
            }
            Precondition { .. } => {
                Error::Io { action, path: url.into(), cause: "it was replaced meanwhile".into() }
            }
            _ => Error::Io {
                action,
                path: url.into(),
                cause: format!("{text}. Check the bucket, its region and the credentials"),
            },
        }
    }

    /// The object at `key`, if there is one.
    pub fn find(&self, key: &Key) -> Result<Option<ObjectMeta>> {
        remote::block_on(self.call(
            "read",
            key,
            |store| async move { if_found(store.head(key).await) },
        ))
    }

    /// A part of an object, which must still be that version.
    pub fn download(&self, object: &ObjectMeta, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let (mut sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (bucket, object, left) =
            (self.clone(), object.clone(), range.end.saturating_sub(range.start));
        remote::runtime()?.spawn(async move {
            if let Err(error) = bucket.send(&object, range, &mut sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Box::new(Download { chunks, chunk: Bytes::new(), left }))
    }

    /// Asks again for the rest whenever a response breaks off, as one does that is read slowly.
    async fn send(
        &self,
        object: &ObjectMeta,
        mut rest: Range<u64>,
        to: &mut Sender<Result<Bytes>>,
    ) -> Result<()> {
        let (key, mut outage) = (&object.location, Outage::default());
        while !rest.is_empty() && !to.is_closed() {
            let (if_match, range) = (object.e_tag.clone(), Some(rest.clone().into()));
            let options = &GetOptions { if_match, range, ..GetOptions::default() };
            let request = |store: Arc<dyn ObjectStore>| async move {
                store.get_opts(key, options.clone()).await
            };
            let (mut body, start) =
                (self.call("read", key, request).await?.into_stream(), rest.start);
            while let Some(Ok(chunk)) = body.next().await {
                rest.start += chunk.len() as u64;
                if to.send(Ok(chunk)).await.is_err() {
                    break;
                }
            }
            match rest.start > start {
                true => outage = Outage::default(),
                false => outage.wait(broken_off(&self.url(key))).await?,
            }
        }
        Ok(())
    }
}

fn broken_off(what: &str) -> Error {
    Error::Unavailable(format!("the download of {what} broke off"))
}

pub(super) fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

struct Download {
    chunks: Receiver<Result<Bytes>>,
    chunk: Bytes,
    /// How much is yet to be read.
    left: u64,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && self.left > 0 {
            let next = futures::executor::block_on(self.chunks.next());
            self.chunk =
                next.unwrap_or_else(|| Err(broken_off("an object"))).map_err(io::Error::other)?;
        }
        let len = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..len]);
        self.left = self.left.saturating_sub(len as u64);
        Ok(len)
    }
}
