//! Telling a source's thread that its job is stopping.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Says when a source should stop because its job was cancelled, has failed or is restarting.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    hooks: Vec<Box<dyn FnOnce() + Send>>,
}

/// The job is stopping. Pass this on with `?`; it is not reported as a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the job is stopping")]
pub struct Cancelled;

impl Cancellation {
    /// Fails once the job is stopping.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.0.0.lock().is_cancelled { Err(Cancelled) } else { Ok(()) }
    }

    /// Waits for `duration`, but fails as soon as the job is stopping.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let (state, changed) = &*self.0;
        changed.wait_while_for(&mut state.lock(), |state| !state.is_cancelled, duration);
        self.check()
    }

    /// Has `interrupt` called from another thread when the job stops, or at once if it has. Use it
    /// to end a call that blocks, for example by shutting a socket down.
    pub fn on_cancel(&self, interrupt: impl FnOnce() + Send + 'static) {
        let mut state = self.0.0.lock();
        if !state.is_cancelled {
            return state.hooks.push(Box::new(interrupt));
        }
        drop(state);
        interrupt();
    }

    pub(super) fn cancel(&self) {
        let (state, changed) = &*self.0;
        let before =
            std::mem::replace(&mut *state.lock(), State { is_cancelled: true, hooks: Vec::new() });
        changed.notify_all();
        before.hooks.into_iter().for_each(|interrupt| interrupt());
    }
}
