//! Works out a worker's tasks and channels from the graph and the placement of slots.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use millrace_proto::{ChannelId, Prepare};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;

use crate::exchange::{Channel, Credentials, Credit, Inboxes, Mail, Path, Peer};
use crate::graph::{Graph, Node};
use crate::keys::{self, KEY_GROUPS};
use crate::sink::Attempt;
use crate::state::Budget;
use crate::{Error, Result};

/// A subtask's outgoing channels, by the consuming node and its port.
type Channels = HashMap<(usize, usize), Vec<Channel>>;

pub(super) struct Wiring {
    graph: Arc<Graph>,
    /// The worker of each subtask.
    placement: Vec<usize>,
    pub parallelism: usize,
    /// Those of this worker.
    pub subtasks: Range<usize>,
    pub inboxes: Arc<Inboxes>,
    receivers: HashMap<(usize, usize), UnboundedReceiver<Mail>>,
}

/// The port that each of a task's channels feeds: a shuffled edge has a channel from every
/// subtask, and any other edge just one.
fn ports(node: &Node, parallelism: usize) -> Vec<usize> {
    let width = |shuffled| if shuffled { parallelism } else { 1 };
    let edges = node.inputs.iter().enumerate();
    edges.flat_map(|(port, edge)| vec![port; width(edge.shuffle.is_some())]).collect()
}

fn heads(graph: &Graph) -> impl Iterator<Item = (usize, &Node)> {
    graph.nodes.iter().enumerate().filter(|(_, node)| !node.is_chained())
}

/// The worker of each subtask, and the subtasks of the worker that `prepare` is for.
fn place(prepare: &Prepare) -> Result<(Vec<usize>, Range<usize>)> {
    let workers = prepare.slots.iter().enumerate();
    let placement =
        workers.flat_map(|(worker, &slots)| std::iter::repeat_n(worker, slots as usize));
    let (placement, own): (Vec<_>, _) =
        (placement.take(KEY_GROUPS + 1).collect(), prepare.worker as usize);
    let subtasks =
        placement.partition_point(|&w| w < own)..placement.partition_point(|&w| w <= own);
    if subtasks.is_empty() || placement.len() > KEY_GROUPS {
        return Err(Error::Internal("a worker got no slots, or a job too many".into()));
    }
    Ok((placement, subtasks))
}

/// The key groups of the worker that `prepare` is for.
pub(super) fn groups_of_worker(prepare: &Prepare) -> Result<Range<u16>> {
    let (placement, subtasks) = place(prepare)?;
    let groups = |subtask| keys::groups_of(subtask, placement.len());
    Ok(groups(subtasks.start).start..groups(subtasks.end - 1).end)
}

impl Wiring {
    pub fn new(graph: Arc<Graph>, prepare: &Prepare) -> Result<Self> {
        let (placement, subtasks) = place(prepare)?;
        let parallelism = placement.len();
        let (mut inboxes, mut receivers) = (Inboxes::new(), HashMap::new());
        for (index, node) in heads(&graph) {
            for subtask in subtasks.clone() {
                let (inbox, receiver) = mpsc::unbounded_channel();
                inboxes.insert(
                    (index as u32, subtask as u32),
                    (inbox, ports(node, parallelism).len()),
                );
                receivers.insert((index, subtask), receiver);
            }
        }
        Ok(Self { graph, placement, parallelism, subtasks, inboxes: Arc::new(inboxes), receivers })
    }

    /// Each task's first node, inbox and ports.
    pub fn take_receivers(
        &mut self,
        subtask: usize,
    ) -> Vec<(usize, UnboundedReceiver<Mail>, Vec<usize>)> {
        let tasks = heads(&self.graph).filter_map(|(index, node)| {
            Some((index, self.receivers.remove(&(index, subtask))?, ports(node, self.parallelism)))
        });
        tasks.collect()
    }

    /// The channels of each local subtask. Streams to other workers are added to `connections`.
    pub fn connect(
        &self,
        urls: &[String],
        credentials: &Credentials,
        attempt: &Attempt,
        budget: &Budget,
        connections: &mut JoinSet<Result<()>>,
    ) -> Result<Vec<Channels>> {
        let outgoing = self.outgoing();
        let credit = budget.network() / outgoing.len().max(1);
        let outgoing: Vec<_> = outgoing.into_iter().map(|o| (o, Credit::new(credit))).collect();

        let mut remote: HashMap<usize, HashMap<_, _>> = HashMap::new();
        for ((_, _, id), credit) in &outgoing {
            if !self.subtasks.contains(&(id.subtask as usize)) {
                remote
                    .entry(self.placement[id.subtask as usize])
                    .or_default()
                    .insert(*id, credit.clone());
            }
        }
        let mut peers = HashMap::new();
        for (worker, credits) in remote {
            let url =
                urls.get(worker).ok_or_else(|| Error::Internal("a worker has no URL".into()))?;
            let (peer, transfer) = Peer::connect(url.clone(), credentials, attempt, credits);
            connections.spawn(transfer);
            peers.insert(worker, peer);
        }

        let mut channels: Vec<_> = self.subtasks.clone().map(|_| Channels::new()).collect();
        for ((sender, port, id), credit) in outgoing {
            let path = match peers.get(&self.placement[id.subtask as usize]) {
                Some(peer) => Path::Remote(peer.clone()),
                None => Path::Local(self.inboxes[&(id.node, id.subtask)].0.clone()),
            };
            let edge = channels[sender - self.subtasks.start].entry((id.node as usize, port));
            edge.or_default().push(Channel { id, credit, path });
        }
        Ok(channels)
    }

    /// Every channel that starts here, with its sending subtask and the port that it feeds.
    fn outgoing(&self) -> Vec<(usize, usize, ChannelId)> {
        let mut outgoing = Vec::new();
        for (index, node) in heads(&self.graph) {
            let ports = ports(node, self.parallelism);
            for (port, edge) in node.inputs.iter().enumerate() {
                let first = ports.partition_point(|&earlier| earlier < port);
                for sender in self.subtasks.clone() {
                    let (input, receivers) = match edge.shuffle {
                        Some(_) => (first + sender, 0..self.parallelism),
                        None => (first, sender..sender + 1),
                    };
                    outgoing.extend(receivers.map(|receiver| {
                        let (node, subtask) = (index as u32, receiver as u32);
                        (sender, port, ChannelId { node, subtask, input: input as u32 })
                    }));
                }
            }
        }
        outgoing
    }
}
