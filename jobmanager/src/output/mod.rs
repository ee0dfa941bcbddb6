//! What jobs' workers write to standard output and standard error.
//!
//! It is too much for the Raft log and needs no quorum. The leader copies it to every member within
//! reach before it acknowledges it, so that a reader can go on at the next leader.

mod log;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use millrace_proto::JobOutput;
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;

pub use self::log::{Bookmark, OutputLog};
use crate::group::Group;

/// How often the logs of forgotten jobs are deleted. A younger log is spared, since a job's output
/// can reach a member before its record does.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Outputs {
    folder: Arc<PathBuf>,
    /// By job.
    logs: Arc<Mutex<HashMap<String, Arc<OutputLog>>>>,
    group: Group,
}

impl Outputs {
    pub fn new(folder: PathBuf, group: Group) -> Self {
        Self { folder: Arc::new(folder), logs: Arc::default(), group }
    }

    /// The log of the job with this id.
    pub fn of(&self, job: &str) -> Arc<OutputLog> {
        let open = || Arc::new(OutputLog::open(self.folder.join(job)));
        self.logs.lock().entry(job.to_owned()).or_insert_with(open).clone()
    }

    /// Appends here and on the members within reach. While this disk is full, a job waits with its
    /// results and loses only its messages.
    pub async fn spread(&self, output: JobOutput) -> Result<()> {
        let copies = self.group.peers.others().map(|seat| {
            let (mut peer, output) = (self.group.peers.client(seat), output.clone());
            self.group.while_reachable(seat, async move { peer.copy_output(output).await.is_ok() })
        });
        let (_, appended) = tokio::join!(join_all(copies), self.append(output.clone()));
        match appended {
            Err(cause) if output.output.as_ref().is_some_and(|output| !output.is_stderr) => {
                Err(Error::Unavailable(cause.to_string()))
            }
            _ => Ok(()),
        }
    }

    pub async fn append(&self, JobOutput { job, output }: JobOutput) -> Result<()> {
        match output.filter(|_| crate::is_id(&job)) {
            Some(output) => self.of(&job).append(output).await,
            None => Ok(()),
        }
    }

    /// Deletes the logs of jobs that have been forgotten.
    pub async fn sweep(&self) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let view = self.group.view.borrow();
            if view.leadership.is_none() {
                continue;
            }
            self.logs
                .lock()
                .retain(|job, log| view.jobs.contains_key(job) || Arc::strong_count(log) > 1);
            for entry in std::fs::read_dir(&*self.folder).into_iter().flatten().flatten() {
                let age = entry.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
                let is_known = view.jobs.contains_key(&*entry.file_name().to_string_lossy());
                if !is_known && matches!(age, Ok(Ok(age)) if age > SWEEP_INTERVAL) {
                    tokio::task::spawn_blocking(move || std::fs::remove_dir_all(entry.path()));
                }
            }
        }
    }
}
