//! Loops.
//!
//! The graph has no cycle. A subtask's [`Tail`] keeps the rows that are fed back in a queue, which
//! is its state, and the [`Head`] on the same thread takes them out again. From its own barrier
//! until the tail's, the head takes none, so each row in the loop is in a checkpoint exactly once.
//!
//! Once its input has ended, a head whose queue is empty sends a probe: a number in place of a
//! watermark, which reaches a tail behind all that earlier rows caused. The tail then votes on
//! whether its subtask has been quiet since, and every subtask's [`Judge`] counts the votes. If all
//! were quiet, no row is left anywhere, and the heads end the loop.

mod operators;
mod queue;
#[cfg(test)]
mod tests;

use self::operators::{Exit, Head, Judge, Tail, Vote};
use crate::records::RecordsCodec;
use crate::{Data, Stored, Stream};

impl<T: Stored> Stream<T> {
    /// Sends rows round a loop. `body` gets this stream's rows along with those that come back, and
    /// returns two streams: the rows that go round again, and the rows that leave.
    ///
    /// On a bounded stream the loop ends when no row is left in it. The rows in the loop are
    /// restored by `name`, and may be more than fit in memory. Inside it, streams have no end and no
    /// time; the rows that leave have no time either.
    ///
    /// ```
    /// # use millrace::prelude::*;
    /// # fn job(numbers: Stream<u64>) -> Stream<u64> {
    /// numbers.iterate("halving", |numbers| {
    ///     let even = |number: &u64| *number > 0 && number % 2 == 0;
    ///     (numbers.clone().filter(even).map(|n| n / 2), numbers.filter(move |n| !even(n)))
    /// })
    /// # }
    /// ```
    pub fn iterate<U: Data>(
        self,
        name: &str,
        body: impl FnOnce(Self) -> (Self, Stream<U>),
    ) -> Stream<U> {
        let job = &self.job;
        let head = job.graph(|graph| {
            let (shared, entry) = (name.to_owned(), [self.outlet.forward().untimed()]);
            graph.stateful(&format!("{name} (head)"), "a loop's head", entry, move |context| {
                Head::<T>::open(context, &shared)
            })
        });
        let (feedback, output) = body(Self::new(job, head, false));
        if feedback.has_time || !job.graph(|graph| graph.stems_from(feedback.outlet, head)) {
            job.refuse(format!(
                "the rows that go round `{name}` again must come from its own stream alone, \
                 through no clock, broadcast state or inner loop. Bring other streams in by \
                 `union` before the loop"
            ));
        }
        let layout = format!("a loop of {}", job.shape_of::<T>());
        let exit = job.graph(|graph| {
            let shared = name.to_owned();
            let tail = graph.stateful(name, &layout, [feedback.outlet.forward()], move |context| {
                Tail::<T>::open(context, &shared)
            });
            let (shared, votes) =
                (name.to_owned(), tail.broadcast(RecordsCodec::<Vote>::default()));
            graph.stateless(&format!("{name} (votes)"), [votes], move |context| {
                Judge::open(context, &shared)
            });
            graph.stateless(&format!("{name} (exit)"), [output.outlet.forward()], |_| Ok(Exit))
        });
        // A stream from outside may have joined the output, and it need not end with the loop.
        let ends = job.graph(|graph| graph.stems_from(output.outlet, head));
        Stream::new(job, exit, self.is_bounded && ends || output.is_bounded)
    }
}
