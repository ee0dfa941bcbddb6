//! Tells when all of a worker's tasks have committed a checkpoint's output.

use std::collections::HashMap;

use futures::future::{BoxFuture, try_join_all};
use tokio::task::JoinSet;

use crate::Result;

type Work = BoxFuture<'static, Result<()>>;

pub(super) struct Commits {
    tasks: usize,
    /// By checkpoint: how many tasks are through, and what they have left to the background.
    begun: HashMap<u64, (usize, Vec<Work>)>,
    ending: JoinSet<Result<u64>>,
}

impl Commits {
    pub fn new(tasks: usize) -> Self {
        Self { tasks, begun: HashMap::new(), ending: JoinSet::new() }
    }

    pub fn add_work(&mut self, checkpoint: u64, work: Work) {
        self.begun.entry(checkpoint).or_default().1.push(work);
    }

    pub fn add_task(&mut self, checkpoint: u64) {
        let (tasks, work) = self.begun.entry(checkpoint).or_default();
        *tasks += 1;
        if *tasks == self.tasks {
            let work = try_join_all(std::mem::take(work));
            self.begun.remove(&checkpoint);
            self.ending.spawn(async move { work.await.map(|_| checkpoint) });
        }
    }

    /// Waits for a checkpoint whose output is committed. Safe to cancel.
    pub async fn next_done(&mut self) -> Result<u64> {
        match self.ending.join_next().await {
            Some(outcome) => outcome?,
            None => std::future::pending().await,
        }
    }
}
