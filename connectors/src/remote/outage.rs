//! Waiting for a server to come back.

use std::time::Duration;

use millrace_runtime::{Error, Result};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After this long the job itself fails and restarts, which its status shows.
const PATIENCE: Duration = Duration::from_secs(60);

/// The failures of one request so far.
#[derive(Debug, Default)]
pub struct Outage {
    since: Option<Instant>,
    pause: Duration,
}

impl Outage {
    /// Warns and waits before another try, or gives `error` back if it will repeat or has lasted
    /// for a minute.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() || self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
        {
            return Err(error);
        }
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tracing::warn!("{error}; trying again in {:?}", self.pause);
        // Subtasks that failed together should not all come back together.
        tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.75..1.0))).await;
        Ok(())
    }
}

/// Repeats `attempt` for as long as an [`Outage`] allows.
pub async fn persist<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut outage = Outage::default();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => outage.wait(error).await?,
        }
    }
}
