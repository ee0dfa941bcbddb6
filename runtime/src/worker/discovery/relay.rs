//! A worker's part in telling the job of new and ended splits. All of it passes through the
//! controller, which may be lost with a message in hand, so each is kept until it has had effect.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{SourceSplits, SplitChanges, SplitState};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

use super::{Discoverer, Roster};
use crate::Result;
use crate::graph::Graph;
use crate::worker::Events;

/// Numbers the changes of all sources.
pub(super) struct Outbox {
    events: Events,
    /// How many there have been, and those that have not come back from the controller.
    sent: Mutex<(u64, VecDeque<SplitChanges>)>,
}

impl Outbox {
    pub fn send(&self, mut changes: SplitChanges) {
        let (count, unanswered) = &mut *self.sent.lock();
        *count += 1;
        changes.number = *count;
        unanswered.push_back(changes.clone());
        self.events.say(Said::SplitsChanged(changes));
    }
}

pub(in crate::worker) struct SplitRelay {
    outbox: Arc<Outbox>,
    /// On worker 0, by source: where to tell of its splits' ends.
    discoverers: HashMap<String, UnboundedSender<Vec<SplitState>>>,
    /// This worker's ended splits that have not been released.
    ended: Vec<SourceSplits>,
    /// The number of the last changes that its sources were given.
    pub applied: u64,
}

impl SplitRelay {
    /// Starts a task for each source in `lists` that discovers splits.
    pub fn start(
        graph: &Graph,
        lists: &[SourceSplits],
        parallelism: usize,
        events: &Events,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Self {
        let outbox = Arc::new(Outbox { events: events.clone(), sent: Mutex::default() });
        let mut discoverers = HashMap::new();
        for (name, source) in graph.sources() {
            let list = lists.iter().find(|list| list.source == name);
            let Some((discovery, list)) = source.discovery().zip(list) else { continue };
            let discoverer = Discoverer {
                name: name.to_owned(),
                source: source.clone(),
                roster: Roster::new(source.as_ref(), &list.splits),
                parallelism,
                dealt: list.splits.iter().filter(|split| !split.finished).count(),
                outbox: outbox.clone(),
            };
            let (ends, receiver) = mpsc::unbounded_channel();
            tasks.spawn(discoverer.run(discovery, receiver));
            discoverers.insert(name.to_owned(), ends);
        }
        Self { outbox, discoverers, ended: Vec::new(), applied: 0 }
    }

    /// Whether these are the next changes. Others have been applied, or will be said again.
    pub fn accept(&mut self, changes: &SplitChanges) -> bool {
        if changes.number != self.applied + 1 {
            return false;
        }
        self.applied += 1;
        self.outbox.sent.lock().1.pop_front();
        let is_released = |split: &SplitState| changes.released.contains(&split.name);
        self.ended.retain(|it| it.source != changes.source || !it.splits.iter().all(is_released));
        true
    }

    /// Tells the controller of this worker's ended splits.
    pub fn report_ends(&mut self, ended: SourceSplits) {
        // Other news may be lost: its splits are then remembered until the next restart.
        for parent in ended.splits.iter().filter(|split| split.awaits_children) {
            let (source, splits) = (ended.source.clone(), vec![parent.clone()]);
            self.ended.push(SourceSplits { source, splits });
        }
        self.outbox.events.say(Said::SplitsEnded(ended));
    }

    /// Hears of any worker's ended splits.
    pub fn note_ends(&self, ended: SourceSplits) {
        if let Some(discoverer) = self.discoverers.get(&ended.source) {
            let _ = discoverer.send(ended.splits);
        }
    }

    /// Says again whatever has had no effect yet.
    pub fn repeat(&self) {
        let Outbox { events, sent } = &*self.outbox;
        sent.lock().1.iter().for_each(|changes| events.say(Said::SplitsChanged(changes.clone())));
        self.ended.iter().for_each(|ended| events.say(Said::SplitsEnded(ended.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn what_a_lost_controller_swallowed_is_said_again_and_applied_once_in_order() {
        let (events, mut heard) = mpsc::unbounded_channel();
        let graph = Graph::new("test", Settings::default());
        let mut relay = SplitRelay::start(&graph, &[], 1, &Events(events), &mut JoinSet::new());
        let mut said = || Vec::from_iter(std::iter::from_fn(|| heard.try_recv().ok()?.kind));
        let parent =
            SplitState { name: "parent".into(), awaits_children: true, ..SplitState::default() };
        relay.outbox.send(SplitChanges::default());
        relay.outbox.send(SplitChanges { released: vec!["parent".into()], ..Default::default() });
        relay.report_ends(SourceSplits { splits: vec![parent], ..SourceSplits::default() });
        let lost = said();
        relay.repeat();
        assert_eq!(said(), lost);

        let [Said::SplitsChanged(first), Said::SplitsChanged(second), _] = &lost[..] else {
            panic!("{lost:?}")
        };
        let accepted = [second, first, first, second].map(|changes| relay.accept(changes));
        assert_eq!(accepted, [false, true, false, true]);
        relay.repeat();
        assert_eq!(said(), []);
    }
}
