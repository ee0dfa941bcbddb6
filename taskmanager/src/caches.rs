//! For each job, a folder of state files that its later workers on this host can use again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

/// How long a folder waits for the job's next worker.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Caches(Mutex<HashMap<String, Weak<TempDir>>>);

impl Caches {
    /// The job's folder, which is made under `parent` if it has none.
    pub fn of(&self, job: &str, parent: &Path) -> std::io::Result<Arc<TempDir>> {
        let mut caches = self.0.lock();
        caches.retain(|_, cache| cache.strong_count() > 0);
        if let Some(cache) = caches.get(job).and_then(Weak::upgrade) {
            return Ok(cache);
        }
        let cache = Arc::new(TempDir::with_prefix_in("cache-", parent)?);
        caches.insert(job.to_owned(), Arc::downgrade(&cache));
        Ok(cache)
    }
}

/// Deletes a folder after a while, unless another worker has taken it by then.
pub fn release(cache: Arc<TempDir>) {
    tokio::spawn(async {
        tokio::time::sleep(LINGER).await;
        tokio::task::spawn_blocking(|| drop(cache));
    });
}
