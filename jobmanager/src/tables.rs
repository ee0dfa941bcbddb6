//! Passes questions about a job's tables to the workers of its current attempt.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_proto::JobStatus;
use millrace_runtime::control::WorkerLink;
use millrace_runtime::query::Queries;
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;

/// By job, while it has an attempt.
#[derive(Clone, Default)]
pub struct Tables(Arc<Mutex<HashMap<String, Queries>>>);

impl Tables {
    pub fn open(&self, job: &str, links: &mut [WorkerLink]) {
        self.0.lock().insert(job.to_owned(), Queries::attach(links));
    }

    pub fn close(&self, job: &str) {
        self.0.lock().remove(job);
    }

    /// What `table` holds for `key`, as JSON.
    pub async fn ask(&self, job: &JobStatus, table: &str, key: &str) -> Result<String> {
        if job.state().has_ended() {
            return Err(Error::Invalid(format!(
                "the job is {}, and a table can only be read while its job runs",
                job.state().as_str_name()
            )));
        }
        let queries = self.0.lock().get(&job.id).cloned().unwrap_or_default();
        queries.ask(table, key).await
    }
}
