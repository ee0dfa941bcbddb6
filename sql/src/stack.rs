//! Room for recursion over the deepest statement that the limits allow.

use crate::error::{Error, Result};

/// Address space, not memory: only the pages that a statement reaches are touched.
const STACK_BYTES: usize = 512 << 20;

/// Runs `work` on a thread with a large stack.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name("sql-planner".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(|error| Error::new(format!("cannot start a thread to plan on: {error}")))?
            .join()
            .map_err(|_| Error::bug("planning panicked"))?
    })
}
