//! Requests to a running attempt.

use tokio::sync::{mpsc, oneshot};

use crate::checkpoint::{CheckpointKey, Storage};
use crate::location::Location;
use crate::{Error, Result};

/// The two ends of a line to one call of [`run_attempt`](super::run_attempt).
pub fn remote() -> (Remote, Requests) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Remote(sender), Requests(receiver))
}

/// Asks things of an attempt, which serves them one at a time. If one fails, the job runs on.
#[derive(Debug, Clone)]
pub struct Remote(mpsc::UnboundedSender<Request>);

/// The attempt's end of a [`Remote`].
pub struct Requests(pub(super) mpsc::UnboundedReceiver<Request>);

type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) enum Request {
    Checkpoint { suspends: bool, reply: Reply<CheckpointKey> },
    Savepoint { parent: Location, then: Then, reply: Reply<Location> },
}

/// What becomes of the job at its savepoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    RunOn,
    Stop,
    Drain,
}

impl Request {
    pub fn refuse(self, error: Error) {
        match self {
            Self::Checkpoint { reply, .. } => _ = reply.send(Err(error)),
            Self::Savepoint { reply, .. } => _ = reply.send(Err(error)),
        }
    }
}

impl Remote {
    /// Takes a checkpoint now.
    pub async fn checkpoint(&self) -> Result<CheckpointKey> {
        self.ask(|reply| Request::Checkpoint { suspends: false, reply }).await
    }

    /// Ends the attempt at a checkpoint, past which its sources have read nothing.
    pub async fn suspend(&self) -> Result<CheckpointKey> {
        self.ask(|reply| Request::Checkpoint { suspends: true, reply }).await
    }

    /// Writes a savepoint into a new folder under `parent`. It commits no output.
    pub async fn savepoint(&self, parent: Location) -> Result<Location> {
        self.save(parent, Then::RunOn).await
    }

    /// Ends the job with a savepoint under `parent`, once its output is committed.
    pub async fn stop(&self, parent: Location) -> Result<Location> {
        self.save(parent, Then::Stop).await
    }

    /// As [`Self::stop`], into a folder that has been checked, but the sources end first, so that
    /// open windows fire; that cannot be undone. The request is made at once, so
    /// an attempt that starts after this cannot finish without its savepoint.
    pub fn drain(&self, parent: Location) -> impl Future<Output = Result<Location>> + use<> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Request::Savepoint { parent, then: Then::Drain, reply });
        answered(answer)
    }

    async fn save(&self, parent: Location, then: Then) -> Result<Location> {
        Storage::open(&parent)?.check().await?;
        self.ask(|reply| Request::Savepoint { parent, then, reply }).await
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(request(reply));
        answered(answer).await
    }
}

async fn answered<T>(answer: oneshot::Receiver<Result<T>>) -> Result<T> {
    answer.await.unwrap_or_else(|_| {
        Err(Error::Unavailable(
            "the job ended or restarted meanwhile. Try again if it is still running".into(),
        ))
    })
}
