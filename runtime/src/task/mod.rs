//! A task is a chain of operators fed by a source or by channels. A slot's thread runs one subtask
//! of every task, as futures that yield when they lack input or credit.

mod alarm;
mod input_task;
mod output;
mod pace;
mod readers;
mod sink_operator;
mod slot;
mod source_task;
mod splits;
mod spools;
mod stage;
mod wakeups;

use std::time::Duration;

pub use alarm::Alarm;
use futures::future::{BoxFuture, Shared};
use millrace_proto::{SourceSplits, SubtaskState};
pub use output::Output;
pub(crate) use readers::Readers;
pub(crate) use slot::SlotPlan;
use tokio::sync::{Notify, mpsc};

use crate::exchange::{Mail, Marker};
use crate::state::Frozen;
use crate::time::{self, Timestamp};
use crate::{Error, Result};

/// What travels down a chain besides batches.
#[derive(Debug, Clone, Copy)]
enum Signal {
    Marker(Marker),
    Flush,
    Wake(Timestamp),
    Commit(u64),
}

/// What a slot tells its worker.
pub(crate) enum Report {
    Snapshot(Box<Snapshot>),
    /// This checkpoint's barrier has come in on a channel.
    Barrier(u64),
    /// Splits of a source with lineage have ended.
    SplitsEnded(SourceSplits),
    /// One task has processed all its input.
    InputEnded,
    /// A sink holds much output, which only a checkpoint lets out.
    Burdened,
    /// A sink goes on committing this checkpoint's output in the background.
    Committing(u64, BoxFuture<'static, Result<()>>),
    /// One task has committed its output, but for what it has said to be committing.
    Committed(u64),
    Failed(Error),
}

/// Something that is under way off the slot's thread.
type Work = Shared<BoxFuture<'static, Result<()>>>;

type Reporter = mpsc::UnboundedSender<Report>;

/// One node's part of a checkpoint in one subtask, as frozen at the barrier.
pub(crate) struct Snapshot {
    pub checkpoint: u64,
    /// Complete but for its files.
    pub state: SubtaskState,
    /// The keyed state.
    pub frozen: Option<BoxFuture<'static, Result<Frozen>>>,
    /// Ends when the sink's prepared output is durable.
    pub durable: Option<BoxFuture<'static, Result<()>>>,
}

/// Waits for mail, but not past `deadline` on the wall clock or an `interrupt`.
async fn mail_until(
    inbox: &mut mpsc::UnboundedReceiver<Mail>,
    deadline: Option<Timestamp>,
    interrupt: &Notify,
) -> Result<Option<Mail>> {
    let wait = deadline.map_or(Duration::MAX, |at| {
        Duration::from_millis(at.saturating_sub(time::now()).max(0) as u64)
    });
    tokio::select! {
        biased;
        mail = inbox.recv() => {
            mail.map(Some).ok_or_else(|| Error::Unavailable("the worker is stopping".into()))
        }
        _ = tokio::time::timeout(wait, interrupt.notified()) => {
            // An operator that keeps waking itself must not starve the slot's other tasks.
            tokio::task::yield_now().await;
            Ok(None)
        }
    }
}
