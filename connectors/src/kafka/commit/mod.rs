//! Writes spooled records exactly once, whatever fails in between.
//!
//! librdkafka cannot resume a transaction, and one that is left open across a checkpoint loses its
//! records if it times out. So none is: records wait in the checkpoint, and are written after it
//! has completed, in short transactions. Each also holds a marker that says how far the records of
//! its transactional id have got.
//!
//! Whoever writes under an id first fences it, which settles any transaction in doubt, and only
//! then reads its marker. From there on a commit succeeds only if nobody else has fenced the id
//! since. That one rule covers a restart, a retry after an outage, and a worker that has outlived
//! its attempt.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use millrace_runtime::{Error, Result};
use parking_lot::Mutex;

use super::spool::{Label, Spool};
use crate::records::Record;

/// Nothing is sent while a transaction commits, so they are not small.
pub(super) const TRANSACTION_BYTES: u64 = 128 << 20;
/// After this long a transaction takes no more, so that on a slow link too it ends before its timeout.
const TRANSACTION_TIME: Duration = Duration::from_secs(1);

/// How far the records of a transactional id have been written. Markers only grow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Marker {
    pub epoch: u64,
    pub sequence: u64,
    pub offset: u64,
}

/// By transactional id.
pub(super) type Markers = BTreeMap<String, Marker>;

/// What the protocol needs of Kafka.
pub(super) trait Cluster: Sync {
    type Session: Session + Send;

    /// Takes over an id. On return, its earlier producers can commit nothing more, and their last
    /// transaction is either committed or aborted.
    fn fence(&self, id: &str, subtask: usize) -> Result<Self::Session>;

    /// The last marker of each id that was committed before the call, or a later one.
    fn committed_markers(&self) -> Result<Markers>;

    /// The same, counting open and aborted transactions too. This waits for none of them.
    fn attempted_markers(&self) -> Result<Markers>;
}

/// A transactional producer. After any error it is dropped.
pub(super) trait Session {
    fn begin(&mut self) -> Result<()>;
    fn send(&mut self, record: Record<'_>) -> Result<()>;
    fn commit(&mut self, marker: Marker) -> Result<()>;
}

pub(super) struct Committer<C: Cluster> {
    cluster: C,
    transaction_bytes: u64,
    /// The ids that this process has fenced, with their markers.
    sessions: Mutex<BTreeMap<String, (C::Session, Marker)>>,
}

impl<C: Cluster> Committer<C> {
    pub fn new(cluster: C, transaction_bytes: u64) -> Self {
        Self { cluster, transaction_bytes, sessions: Mutex::default() }
    }

    pub fn cluster(&self) -> &C {
        &self.cluster
    }

    /// Fences the producers of earlier attempts, whose ids are `prefix` and a subtask, so that no
    /// transaction of theirs keeps the topic's readers waiting until it times out.
    pub fn take_over(&self, prefix: &str, epoch: u64) -> Result<()> {
        let markers = self.cluster.attempted_markers()?;
        let mut ids = Vec::new();
        for (id, marker) in &markers {
            if let Some(subtask) = id.strip_prefix(prefix).and_then(|rest| rest.parse().ok()) {
                check_not_superseded(id, *marker, epoch)?;
                ids.push((id.as_str(), subtask));
            }
        }
        self.fence_all(ids).map(drop)
    }

    /// Closes the producers, which an attempt with fewer subtasks would never use again.
    pub fn forget_sessions(&self) {
        self.sessions.lock().clear();
    }

    /// Writes whatever of `spools` is not written yet, on behalf of the attempt with `epoch`.
    /// Those of one id must be in order. After an error, it can simply be called again.
    pub fn commit(&self, spools: &mut [Spool], epoch: u64) -> Result<()> {
        let mut sessions = self.sessions_for(spools)?;
        for spool in spools {
            let id = &spool.label.transactional_id;
            let Some((session, marker)) = sessions.get_mut(id) else {
                return Err(Error::Internal(format!("`{id}` was not fenced")));
            };
            // A restored file may be long done. This attempt's own can only have been passed over.
            if spool.label.epoch == epoch {
                check_not_superseded(id, *marker, epoch)?;
            }
            self.write(spool, session, marker)?;
        }
        self.sessions.lock().append(&mut sessions);
        Ok(())
    }

    fn sessions_for(&self, spools: &[Spool]) -> Result<BTreeMap<String, (C::Session, Marker)>> {
        let labels = spools.iter().map(|spool| &spool.label);
        let mut ids: BTreeMap<_, _> =
            labels.map(|label| (label.transactional_id.as_str(), label.subtask as usize)).collect();
        let mut sessions: BTreeMap<_, _> = self
            .sessions
            .lock()
            .extract_if(.., |id, _| ids.remove(id.as_str()).is_some())
            .collect();
        if !ids.is_empty() {
            let fenced = self.fence_all(ids.into_iter().collect())?;
            let markers = self.cluster.committed_markers()?;
            for (id, session) in fenced {
                let marker = markers.get(id).copied().unwrap_or_default();
                sessions.insert(id.to_owned(), (session, marker));
            }
        }
        Ok(sessions)
    }

    /// Side by side, since each takes several round trips.
    fn fence_all<'a>(&self, ids: Vec<(&'a str, usize)>) -> Result<Vec<(&'a str, C::Session)>> {
        let cluster = &self.cluster;
        std::thread::scope(|scope| {
            let fence = |(id, subtask)| scope.spawn(move || Ok((id, cluster.fence(id, subtask)?)));
            let threads: Vec<_> = ids.into_iter().map(fence).collect();
            threads.into_iter().map(|thread| thread.join().map_err(Error::from_panic)?).collect()
        })
    }

    fn write(&self, spool: &mut Spool, session: &mut C::Session, done: &mut Marker) -> Result<()> {
        let Label { epoch, sequence, .. } = spool.label;
        let at = |offset| Marker { epoch, sequence, offset };
        while *done < at(spool.bytes.end) {
            let start = at(spool.bytes.start).max(*done).offset;
            let (mut offset, begun) = (start, Instant::now());
            session.begin()?;
            while offset < spool.bytes.end.min(start + self.transaction_bytes) {
                offset = spool.read_frame(offset, |record| session.send(record))?;
                if begun.elapsed() > TRANSACTION_TIME {
                    break;
                }
            }
            session.commit(at(offset))?;
            *done = at(offset);
        }
        Ok(())
    }
}

fn check_not_superseded(id: &str, marker: Marker, epoch: u64) -> Result<()> {
    if marker.epoch <= epoch {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a later run of this job has written under the transactional id `{id}`. Stop one of the \
         two, or give each its own prefix for transactional ids; if there is no other run, this \
         host's clock is behind"
    )))
}
