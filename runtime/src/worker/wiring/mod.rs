//! Works out a worker's tasks and lanes from the graph and the placement of slots.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use millrace_proto::{LaneId, Prepare};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::exchange::{Credit, Inbox, Inboxes, Junction, Lane, Link, Mail, Path, Sender};
use crate::graph::{Edge, Graph, Node};
use crate::keys::{self, KEY_GROUPS};
use crate::{Error, Result};

/// A subtask's, by the consuming node and its port.
type Senders = HashMap<(usize, usize), Sender>;

pub(super) struct Wiring {
    pub graph: Arc<Graph>,
    /// The subtasks of each worker.
    placement: Vec<Range<usize>>,
    pub parallelism: usize,
    /// Those of this worker.
    pub subtasks: Range<usize>,
    pub inboxes: Arc<Inboxes>,
    /// One for each shuffled edge.
    pub junctions: Arc<[Arc<Junction>]>,
    receivers: HashMap<(usize, usize), UnboundedReceiver<Mail>>,
}

fn heads(graph: &Graph) -> impl Iterator<Item = (usize, &Node)> {
    graph.nodes.iter().enumerate().filter(|(_, node)| !node.is_chained())
}

/// The edges between tasks that are shuffled, or those that are not, each with its node and port.
fn edges(graph: &Graph, are_shuffled: bool) -> impl Iterator<Item = (usize, usize, &Edge)> {
    let all = heads(graph).flat_map(|(index, node)| {
        node.inputs.iter().enumerate().map(move |(port, edge)| (index, port, edge))
    });
    all.filter(move |(.., edge)| edge.shuffle.is_some() == are_shuffled)
}

/// The subtasks of workers with these numbers of slots.
pub(crate) fn place(slots: &[u32]) -> Vec<Range<usize>> {
    let mut end = 0;
    let next = |&slots: &u32| {
        end += slots as usize;
        end - slots as usize..end
    };
    slots.iter().map(next).collect()
}

/// The subtasks of the worker that `prepare` is for, and how many the job has.
fn own_subtasks(prepare: &Prepare) -> Result<(Range<usize>, usize)> {
    let placement = place(&prepare.slots);
    let parallelism = placement.last().map_or(0, |last| last.end);
    match placement.get(prepare.worker as usize) {
        Some(own) if !prepare.slots.contains(&0) && parallelism <= KEY_GROUPS => {
            Ok((own.clone(), parallelism))
        }
        _ => Err(Error::Internal("a worker got no slots, or a job too many".into())),
    }
}

/// The key groups of a worker's subtasks, of which it has at least one.
pub(crate) fn groups_of(subtasks: &Range<usize>, parallelism: usize) -> Range<u16> {
    let groups = |subtask| keys::groups_of(subtask, parallelism);
    groups(subtasks.start).start..groups(subtasks.end - 1).end
}

/// The key groups of the worker that `prepare` is for.
pub(super) fn groups_of_worker(prepare: &Prepare) -> Result<Range<u16>> {
    own_subtasks(prepare).map(|(subtasks, parallelism)| groups_of(&subtasks, parallelism))
}

fn inboxes_of(inboxes: &Inboxes, node: usize, subtasks: Range<usize>) -> Vec<Inbox> {
    subtasks.map(|subtask| inboxes[&(node as u32, subtask as u32)].0.clone()).collect()
}

impl Wiring {
    pub fn new(graph: Arc<Graph>, prepare: &Prepare) -> Result<Self> {
        let (subtasks, parallelism) = own_subtasks(prepare)?;
        let (mut inboxes, mut receivers) = (Inboxes::new(), HashMap::new());
        for (index, node) in heads(&graph) {
            for subtask in subtasks.clone() {
                let (inbox, receiver) = mpsc::unbounded_channel();
                inboxes.insert((index as u32, subtask as u32), (inbox, node.inputs.len()));
                receivers.insert((index, subtask), receiver);
            }
        }
        let junctions = edges(&graph, true).map(|(node, port, _)| {
            let inboxes = inboxes_of(&inboxes, node, subtasks.clone());
            Junction::new(port, parallelism, subtasks.start, inboxes)
        });
        let (junctions, placement) = (junctions.collect(), place(&prepare.slots));
        let inboxes = Arc::new(inboxes);
        Ok(Self { graph, placement, parallelism, subtasks, inboxes, junctions, receivers })
    }

    /// Each task's first node and inbox.
    pub fn take_receivers(&mut self, subtask: usize) -> Vec<(usize, UnboundedReceiver<Mail>)> {
        let tasks = heads(&self.graph)
            .filter_map(|(index, _)| Some((index, self.receivers.remove(&(index, subtask))?)));
        tasks.collect()
    }

    /// The senders of each local subtask, and by worker the links that they need. The lanes that
    /// start here share `budget`, and so do those that end here.
    pub fn connect(&self, budget: usize) -> (Vec<Senders>, BTreeMap<usize, Link>) {
        let (slots, shuffled) = (self.subtasks.len(), self.junctions.len());
        let lanes = self.parallelism.max(slots * self.placement.len()) * shuffled
            + slots * edges(&self.graph, false).count();
        let credit = |receivers: &Range<usize>| Credit::new(budget / lanes, receivers.len());
        let mut links = BTreeMap::new();
        let senders = self.subtasks.clone().map(|subtask| {
            let mut senders = Senders::new();
            for (node, port, _) in edges(&self.graph, false) {
                let subtasks = subtask..subtask + 1;
                let inboxes = inboxes_of(&self.inboxes, node, subtasks.clone());
                let path = Path::Local(Junction::new(port, 1, subtask, inboxes), 0);
                let lane = Lane { credit: credit(&subtasks), subtasks, path };
                senders.insert((node, port), Sender::new(vec![lane], None, 0));
            }
            for (number, (node, port, edge)) in edges(&self.graph, true).enumerate() {
                let lanes = self.placement.iter().enumerate().map(|(worker, subtasks)| {
                    let credit = credit(subtasks);
                    let path = if *subtasks == self.subtasks {
                        Path::Local(self.junctions[number].clone(), subtask)
                    } else {
                        let id = LaneId { edge: number as u32, sender: subtask as u32 };
                        let link = links.entry(worker).or_insert_with(Link::new);
                        Path::Remote(link.add_lane(id, credit.clone()), id)
                    };
                    Lane { subtasks: subtasks.clone(), credit, path }
                });
                let share = budget / (slots * shuffled);
                let sender = Sender::new(lanes.collect(), edge.shuffle.clone(), share);
                senders.insert((node, port), sender);
            }
            senders
        });
        (senders.collect(), links)
    }
}
