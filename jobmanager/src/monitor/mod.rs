//! What the leader has seen of each job: its load, its checkpoints, and what they say about it.
//!
//! All of it lives in memory and is updated when a worker reports, so an idle job manager does
//! nothing. A new leader starts with no history.

mod checkpoints;
mod diagnosis;
pub mod export;
mod history;
mod load;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{Finding, JobState, JobStatus, Overview};
use millrace_runtime::control::{Update, WorkerLink};
use parking_lot::Mutex;

pub use self::checkpoints::CheckpointRecord;
pub use self::history::{History, Point};
pub use self::load::Load;
use crate::now;

/// How many jobs keep their history after they have ended.
const ENDED_JOBS_KEPT: usize = 10;

/// By job.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<HashMap<String, Arc<Mutex<History>>>>>);

impl Monitor {
    /// Listens in on the links of a new attempt, which checkpoints once every `interval`.
    pub fn watch(&self, job: &str, interval: Duration, links: &mut [WorkerLink]) {
        let history = self.0.lock().entry(job.to_owned()).or_default().clone();
        history.lock().begin_attempt(links.len(), interval, now());
        for (worker, link) in links.iter_mut().enumerate() {
            let history = history.clone();
            let events = std::mem::replace(&mut link.events, futures::stream::empty().boxed());
            let events = events.inspect(move |event| match &event.kind {
                Some(Said::Measured(figures)) => history.lock().measured(worker, figures, now()),
                Some(Said::Acknowledged(part)) => history.lock().acknowledged(part),
                _ => {}
            });
            link.events = events.boxed();
        }
    }

    pub fn update(&self, job: &str, update: &Update) {
        if let Some(history) = self.history(job) {
            history.lock().update(update, now());
        }
    }

    /// Drops the history of jobs that ended long ago.
    pub fn prune(&self, overview: &Overview) {
        let (mut ended, live): (Vec<_>, Vec<_>) =
            overview.jobs.iter().partition(|job| job.state().has_ended());
        ended.sort_by_key(|job| std::cmp::Reverse(job.ended_at));
        ended.truncate(ENDED_JOBS_KEPT);
        self.0.lock().retain(|id, _| live.iter().chain(&ended).any(|job| job.id == *id));
    }

    /// Looks at a job's history, which is empty if this leader has not run it.
    pub fn read<T>(&self, job: &JobStatus, look: impl FnOnce(&History) -> T) -> T {
        look(&self.history(&job.id).unwrap_or_default().lock())
    }

    /// The status with its diagnosis, which is made afresh and never stored.
    pub fn diagnosed(&self, job: JobStatus) -> JobStatus {
        JobStatus { diagnosis: self.diagnose(&job), ..job }
    }

    /// The same for every job.
    pub fn all_diagnosed(&self, overview: &Overview) -> Overview {
        let mut overview = overview.clone();
        overview.jobs.iter_mut().for_each(|job| job.diagnosis = self.diagnose(job));
        overview
    }

    fn diagnose(&self, job: &JobStatus) -> Vec<Finding> {
        match job.state() {
            JobState::Running => self.read(job, |history| diagnosis::diagnose(history, now())),
            _ => Vec::new(),
        }
    }

    fn history(&self, job: &str) -> Option<Arc<Mutex<History>>> {
        self.0.lock().get(job).cloned()
    }
}
