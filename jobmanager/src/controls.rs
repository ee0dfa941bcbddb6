//! The ways to ask things of running attempts.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_runtime::control::{self, Remote, Requests, WorkerLink};
use millrace_runtime::query::Queries;
use parking_lot::Mutex;

/// By job. Those of an attempt that has ended fail with a transient error.
#[derive(Clone, Default)]
pub struct Controls(Arc<Mutex<HashMap<String, (Queries, Remote)>>>);

impl Controls {
    pub fn open(&self, job: &str, links: &mut [WorkerLink]) -> (Remote, Requests) {
        let (remote, requests) = control::remote();
        self.0.lock().insert(job.to_owned(), (Queries::attach(links), remote.clone()));
        (remote, requests)
    }

    pub fn close(&self, job: &str) {
        self.0.lock().remove(job);
    }

    pub fn of(&self, job: &str) -> (Queries, Remote) {
        let idle = || (Queries::default(), control::remote().0);
        self.0.lock().get(job).cloned().unwrap_or_else(idle)
    }
}
