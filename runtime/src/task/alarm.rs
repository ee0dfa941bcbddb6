//! Lets something other than the clock wake an operator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};

use tokio::sync::Notify;

use crate::time::Timestamp;

/// Interrupts a task's wait, from any thread. The operator passes [`Self::wake_at`] on from its
/// own `wake_at`, and calls [`Self::reset`] when it is woken.
#[derive(Clone)]
pub struct Alarm(Arc<Bell>);

struct Bell {
    has_rung: AtomicBool,
    task: Arc<Notify>,
}

impl Alarm {
    pub(crate) fn new(task: Arc<Notify>) -> Self {
        Self(Arc::new(Bell { has_rung: AtomicBool::new(false), task }))
    }

    /// Asks for the operator to be woken.
    pub fn ring(&self) {
        self.0.wake_by_ref();
    }

    /// Rings the alarm when the future that is polled with it can go on.
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// A time in the past if the alarm has rung.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.0.has_rung.load(SeqCst).then_some(Timestamp::MIN)
    }

    /// Forgets that it has rung. Do this before looking for the cause, so that no ring is missed.
    pub fn reset(&self) {
        self.0.has_rung.store(false, SeqCst);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.notify_one();
    }
}
