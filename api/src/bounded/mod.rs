//! Operators that wait for the end of a bounded stream.
//!
//! Those that fold rows are windows over the whole input. The rest [gather] their input in an
//! external sort, and work through it when it has ended.
//!
//! A gathering operator hears from every subtask before it, and each of those ends all its channels
//! between the same two barriers. So the whole of its output, at all subtasks, lies between two
//! barriers, and no checkpoint holds part of it. Whatever is done with that output may therefore
//! depend on the parallelism, and still be rescaled.

mod fold;
mod gather;
mod groups;
mod join;
mod partitions;
mod range;
mod rows;
#[cfg(test)]
mod tests;

pub use groups::Groups;
pub use rows::Rows;

use crate::Stream;

impl<T> Stream<T> {
    fn require_end(&self, name: &str) {
        if !self.is_bounded {
            self.job.refuse(format!(
                "`{name}` waits for the end of a stream that has none. Use windows of time"
            ));
        }
    }
}
