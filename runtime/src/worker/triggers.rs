//! Tells a worker's sources when to read, and when to inject barriers.

use std::sync::Arc;
use std::time::Duration;

use millrace_proto::SplitChanges;
use tokio::time::Instant;

use crate::exchange::{Flow, Inboxes, Mail};

/// How long a trigger may come after a peer's barrier.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Triggers {
    inboxes: Arc<Inboxes>,
    /// The last checkpoint whose barrier was injected.
    pub last: u64,
    pub flow: Flow,
    /// Sources wait for a checkpoint after this one to complete.
    held_after: Option<u64>,
    /// A later checkpoint that a peer has started, and when to stop waiting for its trigger.
    awaited: Option<(u64, Instant)>,
}

impl Triggers {
    pub fn new(inboxes: Arc<Inboxes>, last: u64) -> Self {
        Self { inboxes, last, flow: Flow::Open, held_after: None, awaited: None }
    }

    pub fn set_flow(&mut self, flow: Flow) {
        if self.flow != Flow::Drained && self.flow != flow {
            self.flow = flow;
            self.tell_flow();
        }
    }

    /// Keeps sources from reading until the next checkpoint has completed.
    pub fn hold(&mut self) {
        self.held_after = Some(self.last);
        self.tell_flow();
    }

    pub fn is_held(&self) -> bool {
        self.held_after.is_some()
    }

    pub fn note_completed(&mut self, checkpoint: u64) {
        if self.held_after.take_if(|after| *after < checkpoint).is_some() {
            self.tell_flow();
        }
    }

    fn tell_flow(&self) {
        let flow = if self.flow == Flow::Open && self.is_held() { Flow::Paused } else { self.flow };
        self.tell_sources(|| Mail::Flow(flow));
    }

    pub fn end_source(&self, name: &str) {
        self.tell_sources(|| Mail::EndSource(name.to_owned()));
    }

    /// Alignment needs every barrier on every channel, so any that was missed comes first.
    pub fn inject_through(&mut self, checkpoint: u64) {
        while self.last < checkpoint {
            self.last += 1;
            self.tell_sources(|| Mail::Trigger(self.last));
        }
        self.awaited.take_if(|(awaited, _)| *awaited <= checkpoint);
    }

    /// Barriers and fences must be in the same order on every channel.
    pub fn change_splits(&mut self, changes: SplitChanges) {
        self.inject_through(changes.after_checkpoint);
        let changes = Arc::new(changes);
        self.tell_sources(|| Mail::Splits(changes.clone()));
    }

    pub fn note_barrier(&mut self, checkpoint: u64) {
        if checkpoint > self.last {
            let (awaited, _) = self.awaited.get_or_insert((0, Instant::now() + PATIENCE));
            *awaited = checkpoint.max(*awaited);
        }
    }

    /// Waits for a checkpoint whose trigger reached only other workers, as when the controller was
    /// lost just then. Their channels are blocked until this worker follows.
    pub fn overdue(&self) -> impl Future<Output = u64> + use<> {
        let awaited = self.awaited;
        async move {
            let Some((checkpoint, due)) = awaited else { return std::future::pending().await };
            tokio::time::sleep_until(due).await;
            checkpoint
        }
    }

    fn tell_sources(&self, mail: impl Fn() -> Mail) {
        let sources = self.inboxes.values().filter(|(_, inputs)| *inputs == 0);
        sources.for_each(|(inbox, _)| _ = inbox.send(mail()));
    }
}
