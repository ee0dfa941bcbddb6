//! Lets any thread tell a source task that one of its readers has something to give.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Wakeups {
    woken: Mutex<Vec<usize>>,
    task: Arc<Notify>,
}

impl Wakeups {
    pub fn new(task: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { woken: Mutex::default(), task })
    }

    pub fn waker(self: &Arc<Self>, split: usize) -> Waker {
        Waker::from(Arc::new(SplitWaker { wakeups: self.clone(), split }))
    }

    /// The splits that were woken since the last call.
    pub fn take(&self) -> Vec<usize> {
        std::mem::take(&mut self.woken.lock())
    }
}

struct SplitWaker {
    wakeups: Arc<Wakeups>,
    split: usize,
}

impl Wake for SplitWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.wakeups.woken.lock();
        if !woken.contains(&self.split) {
            woken.push(self.split);
            self.wakeups.task.notify_one();
        }
    }
}
