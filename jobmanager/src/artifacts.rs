//! Keeps the artifacts of jobs on the group's members.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::stream::{BoxStream, FuturesUnordered};
use futures::{Stream, StreamExt, TryStreamExt};
use millrace_proto::{ArtifactChunk, ArtifactId};
use millrace_runtime::cluster::artifacts::{self, Artifact, ArtifactStore};
use millrace_runtime::{Error, IoContext, Result};
use tonic::Status;

use crate::group::{Group, Seat};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// An artifact that no member has must not keep all of them from being ready.
const TRIES_BEFORE_READY: u32 = 30;

#[derive(Clone)]
pub struct Artifacts {
    /// This member's own.
    pub store: Arc<ArtifactStore>,
    group: Group,
    has_caught_up: Arc<AtomicBool>,
}

impl Artifacts {
    pub fn open(folder: PathBuf, group: Group) -> Result<Self> {
        let store = Arc::new(ArtifactStore::open(folder)?);
        Ok(Self { store, group, has_caught_up: Arc::default() })
    }

    /// Whether this member has got the artifacts that it lacked when it started.
    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Ordering::Relaxed)
    }

    /// Stores content on this member. A submission copies it to the others.
    pub async fn put(
        &self,
        chunks: impl Stream<Item = Result<ArtifactChunk, Status>> + Unpin,
    ) -> Result<ArtifactId> {
        Ok(ArtifactId { hash: self.store.put(chunks).await?.hash.clone() })
    }

    /// This member's copy, fetched from another if need be.
    pub async fn obtain(&self, hash: &str) -> Result<Arc<Artifact>> {
        if let Some(artifact) = self.store.get(hash).await {
            return Ok(artifact);
        }
        for seat in self.group.peers.others() {
            let fetched = self.group.while_reachable(seat, self.fetch(seat, hash)).await;
            if let Some(artifact) = fetched.and_then(Result::ok).filter(|got| got.hash == hash) {
                return Ok(artifact);
            }
        }
        Err(Error::Unavailable("no job manager within reach has a sound copy of the job".into()))
    }

    /// Returns once a quorum has the artifact. The other copies go on meanwhile.
    pub async fn replicate(&self, artifact: &Arc<Artifact>) -> Result<()> {
        let copy = |seat| tokio::spawn(self.clone().copy(seat, artifact.clone()));
        let mut copies: FuturesUnordered<_> = self.group.peers.others().map(copy).collect();
        let (mut missing, mut failure) = (copies.len() / 2, None);
        while missing > 0
            && let Some(copied) = copies.next().await
        {
            match copied? {
                Ok(()) => missing -= 1,
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| missing > 0).map_or(Ok(()), |cause| {
            Err(Error::Unavailable(format!("too few job managers could store the job: {cause}")))
        })
    }

    /// Holds a copy of each unfinished job's artifact.
    pub async fn keep(&self) -> Infallible {
        let (mut view, mut held, mut tries) = (self.group.view.clone(), HashMap::new(), 0);
        loop {
            // Without a leader, the list of jobs may be old.
            let _ = view.wait_for(|view| view.leadership.is_some()).await;
            let needed: BTreeSet<_> =
                view.borrow_and_update().jobs.values().flatten().cloned().collect();
            held.retain(|hash, _| needed.contains(hash));
            for hash in &needed {
                if !held.contains_key(hash) {
                    held.extend(self.obtain(hash).await.map(|artifact| (hash.clone(), artifact)));
                }
            }
            tries = TRIES_BEFORE_READY.min(tries + 1);
            if held.len() == needed.len() || tries == TRIES_BEFORE_READY {
                self.has_caught_up.store(true, Ordering::Relaxed);
            }
            if held.len() < needed.len() || view.changed().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn fetch(&self, seat: Seat, hash: &str) -> Result<Arc<Artifact>> {
        let id = ArtifactId { hash: hash.to_owned() };
        let chunks = self.group.peers.client(seat).fetch_artifact(id).await?.into_inner();
        self.store.put(chunks).await
    }

    async fn copy(self, seat: Seat, artifact: Arc<Artifact>) -> Result<()> {
        let mut peer = self.group.peers.client(seat);
        let id = ArtifactId { hash: artifact.hash.clone() };
        if peer.has_artifact(id.clone()).await?.get_ref().is_present {
            return Ok(());
        }
        let chunks = artifacts::upload_chunks(open(&artifact).await?);
        let stored = peer.store_artifact(chunks).await?.into_inner();
        let torn = || Error::Unavailable(format!("cannot read {}", artifact.path.display()));
        (stored == id).then_some(()).ok_or_else(torn)
    }
}

pub async fn read(
    artifact: &Artifact,
) -> Result<BoxStream<'static, Result<ArtifactChunk, Status>>> {
    Ok(artifacts::chunks(open(artifact).await?).map_err(Status::from).boxed())
}

async fn open(artifact: &Artifact) -> Result<tokio::fs::File> {
    tokio::fs::File::open(&artifact.path).await.or_cannot("read", &artifact.path)
}
