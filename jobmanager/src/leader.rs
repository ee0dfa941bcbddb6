//! What exists only while this member leads. Each reign has its own, so that a task left over from
//! one can change nothing in the next.

use millrace_proto::JobRecord;
use millrace_runtime::Result;
use tokio::sync::{mpsc, oneshot};

use crate::attempt::Linked;
use crate::controls::Controls;
use crate::group::{Group, deposed};
use crate::hosts::Hosts;
use crate::monitor::Monitor;
use crate::now;
use crate::scheduler::Event;

/// To the driver.
pub enum Message {
    Event {
        event: Event,
        at: u64,
        verdict: Option<oneshot::Sender<Result<()>>>,
        /// Workers for the attempt that the event may start.
        standby: Option<Linked>,
    },
    Record(String, oneshot::Sender<JobRecord>),
}

#[derive(Clone)]
pub struct Leader {
    pub term: u64,
    pub group: Group,
    pub hosts: Hosts,
    pub controls: Controls,
    pub monitor: Monitor,
    messages: mpsc::UnboundedSender<Message>,
}

impl Leader {
    pub fn new(group: Group, term: u64) -> (Self, mpsc::UnboundedReceiver<Message>) {
        let ((messages, received), (hosts, controls, monitor)) =
            (mpsc::unbounded_channel(), <_>::default());
        (Self { term, group, hosts, controls, monitor, messages }, received)
    }

    pub fn tell(&self, event: Event) {
        self.hand_over(event, None);
    }

    /// Tells of an attempt's end, with the workers that are ready for the next.
    pub fn hand_over(&self, event: Event, standby: Option<Linked>) {
        let _ = self.messages.send(Message::Event { event, at: now(), verdict: None, standby });
    }

    /// Returns once what follows from the event is replicated and shown, or with its refusal.
    pub fn ask(&self, event: Event) -> impl Future<Output = Result<()>> + use<> {
        let (verdict, answer) = oneshot::channel();
        let message = Message::Event { event, at: now(), verdict: Some(verdict), standby: None };
        let _ = self.messages.send(message);
        async { answer.await.map_err(|_| deposed())? }
    }

    /// A job's replicated record, after all that has been told so far.
    pub async fn record(&self, job: &str) -> Result<JobRecord> {
        let (record, answer) = oneshot::channel();
        let _ = self.messages.send(Message::Record(job.to_owned(), record));
        answer.await.map_err(|_| deposed())
    }

    /// Fails if another member has taken over, which this one may not have heard yet.
    pub async fn confirm(&self) -> Result<()> {
        self.group.commit(self.term, None).await
    }

    /// Returns when the reign has ended.
    pub async fn deposed(&self) {
        self.messages.closed().await;
    }
}
