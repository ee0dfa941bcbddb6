//! Lists sources again while the job runs. Only worker 0 does, so each split is dealt out once.
//!
//! What it finds goes through the controller to every source task, in one order with the
//! checkpoints' triggers. A checkpoint thus holds all of a listing's new splits or none, and a
//! restore finds the missing ones again.

mod relay;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_proto::{SplitChanges, SplitState};
use tokio::sync::mpsc::UnboundedReceiver;

use self::relay::Outbox;
pub(super) use self::relay::SplitRelay;
use crate::Result;
use crate::source::{Discovery, Listing, Source, Split};
use crate::time::{NO_WATERMARK, Timestamp};

/// The splits that a job has of one source, and which of them may be followed by their children.
pub(super) struct Roster {
    has_lineage: bool,
    forgets_after: Option<Duration>,
    /// Since when each finished split that is missing has been.
    missing: HashMap<String, Instant>,
    pub known: Arc<BTreeSet<String>>,
    /// The last watermarks of the finished splits that it has heard of.
    finished: HashMap<String, Timestamp>,
    /// The finished splits that hold time back for their children.
    parents: BTreeSet<String>,
}

impl Roster {
    pub fn new(source: &dyn Source, splits: &[SplitState]) -> Self {
        let mut roster = Self {
            has_lineage: source.discovery().is_some_and(|discovery| discovery.has_lineage),
            forgets_after: source.discovery().and_then(|discovery| discovery.forgets_after),
            missing: HashMap::new(),
            known: Arc::new(splits.iter().map(|split| split.name.clone()).collect()),
            finished: HashMap::new(),
            parents: BTreeSet::new(),
        };
        splits.iter().filter(|split| split.finished).for_each(|split| roster.note_end(split));
        roster
    }

    fn note_end(&mut self, split: &SplitState) {
        self.finished.insert(split.name.clone(), split.watermark);
        self.parents
            .extend((self.has_lineage && split.awaits_children).then(|| split.name.clone()));
    }

    /// Takes on the new splits whose parents have all finished.
    pub fn admit(&mut self, listed: &[Split]) -> Vec<SplitState> {
        let names: HashSet<_> = listed.iter().map(|split| &split.name).collect();
        let known = Arc::make_mut(&mut self.known);
        let mut added = Vec::new();
        for Split { name, start, parents } in listed {
            let is_unfinished = |parent: &String| {
                !self.finished.contains_key(parent)
                    && (names.contains(parent) || known.contains(parent))
            };
            if known.contains(name) || self.has_lineage && parents.iter().any(is_unfinished) {
                continue;
            }
            known.insert(name.clone());
            // A child goes on where its parents were, so lateness does not depend on timing.
            let inherited = parents.iter().filter_map(|parent| self.finished.get(parent)).min();
            added.push(SplitState {
                name: name.clone(),
                position: start.clone(),
                watermark: inherited.copied().unwrap_or(NO_WATERMARK),
                ..SplitState::default()
            });
        }
        added
    }

    /// Lets go of the parents that have no child left waiting.
    fn release(&mut self, listed: &[Split]) -> Vec<String> {
        let waiting = listed.iter().filter(|split| !self.known.contains(&split.name));
        let needed: HashSet<_> = waiting.flat_map(|split| &split.parents).collect();
        self.parents.extract_if(.., |parent| !needed.contains(parent)).collect()
    }

    /// Forgets the finished splits that are long gone. An empty listing may just be of a disk that
    /// is not mounted.
    fn forget(&mut self, listed: &[Split], now: Instant) -> Vec<String> {
        let Some(absence) = self.forgets_after.filter(|_| !listed.is_empty()) else {
            return Vec::new();
        };
        let names: HashSet<_> = listed.iter().map(|split| &split.name).collect();
        let is_missing = |name: &&String| !names.contains(name) && !self.parents.contains(*name);
        let since = |name: &String| (name.clone(), *self.missing.get(name).unwrap_or(&now));
        self.missing = self.finished.keys().filter(is_missing).map(since).collect();
        let gone = self.missing.extract_if(|_, since| now - *since >= absence);
        let gone = Vec::from_iter(gone.map(|(name, _)| name));
        gone.iter().for_each(|name| _ = self.finished.remove(name));
        let known = Arc::make_mut(&mut self.known);
        gone.iter().for_each(|name| _ = known.remove(name));
        gone
    }
}

struct Discoverer {
    name: String,
    source: Arc<dyn Source>,
    roster: Roster,
    parallelism: usize,
    dealt: usize,
    outbox: Arc<Outbox>,
}

impl Discoverer {
    async fn run(
        mut self,
        discovery: Discovery,
        mut ends: UnboundedReceiver<Vec<SplitState>>,
    ) -> Result<()> {
        let mut is_due = !self.roster.parents.is_empty();
        loop {
            let mut interval = std::pin::pin!(tokio::time::sleep(discovery.interval));
            while !std::mem::take(&mut is_due) || !ends.is_empty() {
                let ended = tokio::select! {
                    ended = ends.recv() => ended,
                    () = &mut interval => break,
                };
                let Some(ended) = ended else { return Ok(()) };
                ended.iter().for_each(|split| self.roster.note_end(split));
                is_due = discovery.has_lineage;
            }
            match self.list().await {
                Ok(listed) => self.deal(&listed),
                Err(error) if error.is_transient() => {
                    tracing::warn!(
                        "`{}` cannot look for new splits, and will try again: {error}",
                        self.name
                    );
                }
                Err(error) => return Err(error.in_operator(&self.name)),
            }
        }
    }

    async fn list(&self) -> Result<Vec<Split>> {
        let (source, known) = (self.source.clone(), self.roster.known.clone());
        let parallelism = self.parallelism;
        let list = move || source.splits(&Listing { parallelism, known: &known, is_first: false });
        tokio::task::spawn_blocking(list).await?
    }

    fn deal(&mut self, listed: &[Split]) {
        let (added, released) = (self.roster.admit(listed), self.roster.release(listed));
        let forgotten = self.roster.forget(listed, Instant::now());
        if added.is_empty() && released.is_empty() && forgotten.is_empty() {
            return;
        }
        let (source, first_owner) = (self.name.clone(), (self.dealt % self.parallelism) as u32);
        self.dealt += added.len();
        self.outbox.send(SplitChanges {
            source,
            added,
            first_owner,
            released,
            forgotten,
            ..Default::default()
        });
    }
}
