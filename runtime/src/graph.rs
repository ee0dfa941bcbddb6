//! A job as nodes and edges.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_proto::SubtaskState;
use millrace_proto::{NodeKind, Route};
use prost::Message;
use xxhash_rust::xxh3::Xxh3;

use crate::batch::{Batch, Rows};
use crate::exchange::{AddressedShuffle, Broadcast, Codec, Keyed, KeyedShuffle, Shuffle};
use crate::location::Location;
use crate::metrics::ShowKey;
use crate::operator::{Context, Operator};
use crate::query::ParseKey;
use crate::settings::Settings;
use crate::sink::Sink;
use crate::source::Source;
use crate::state::{Content, Migration};
use crate::time::Timestamp;
use crate::{Error, Result};

/// How every sink's layout starts.
pub(crate) const SINK_LAYOUT: &str = "sink to ";

type Factory = dyn Fn(&mut Context<'_>) -> Result<Box<dyn Operator>> + Send + Sync;

/// One of a node's outputs. Any number of edges may read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Outlet {
    pub(crate) node: usize,
    pub(crate) port: usize,
}

impl Outlet {
    /// The same node's side output numbered `port`, from 1.
    pub fn side(self, port: usize) -> Self {
        Self { port, ..self }
    }

    /// An edge on which rows stay in their subtask.
    pub fn forward(self) -> Edge {
        Edge { from: self, shuffle: None, route: Route::Forward, show_key: None, is_timed: true }
    }

    /// An edge that takes [`Keyed`] rows to the owners of their keys.
    pub fn by_key(self, codec: impl Codec) -> Edge {
        self.shuffled(Route::Hash, KeyedShuffle(codec))
    }

    /// An edge that takes [`Addressed`](crate::exchange::Addressed) rows to their subtasks, where
    /// they arrive without their addresses.
    pub fn by_address(self, codec: impl Codec) -> Edge {
        self.shuffled(Route::Custom, AddressedShuffle(codec))
    }

    /// An edge that takes every row to every subtask. The rows must have a
    /// [`duplicate`](crate::batch::Rows::duplicate).
    pub fn broadcast(self, codec: impl Codec) -> Edge {
        self.shuffled(Route::Broadcast, Broadcast(codec))
    }

    fn shuffled(self, route: Route, shuffle: impl Shuffle + 'static) -> Edge {
        Edge { shuffle: Some(Arc::new(shuffle)), route, ..self.forward() }
    }
}

/// An input of a node.
#[derive(Clone)]
pub struct Edge {
    pub(crate) from: Outlet,
    pub(crate) shuffle: Option<Arc<dyn Shuffle>>,
    pub(crate) route: Route,
    pub(crate) show_key: Option<ShowKey>,
    pub(crate) is_timed: bool,
}

impl Edge {
    /// The same edge, with no say in the watermark of its node, which has other inputs.
    pub fn untimed(self) -> Self {
        Self { is_timed: false, ..self }
    }

    /// The same keyed edge, with a way to spell the key of a row, so that a hot one can be named.
    pub fn showing_keys<R: Rows>(
        self,
        show: impl Fn(&Keyed<R>, usize) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let show = move |batch: &Batch, row| show(batch.downcast_ref()?, row);
        Self { show_key: Some(Arc::new(show)), ..self }
    }
}

pub(crate) enum Role {
    Source(Arc<dyn Source>),
    Operator(Box<Factory>),
    Sink(Arc<dyn Sink>),
}

pub(crate) struct Node {
    pub name: String,
    /// Present for every node that takes part in checkpoints.
    pub layout: Option<String>,
    /// The parts of its state that `layout` leaves out.
    pub contents: Vec<Content>,
    /// Ever vaguer names by which its state is matched, if it is not by `name`.
    pub aliases: Vec<String>,
    pub role: Role,
    pub inputs: Vec<Edge>,
}

impl Node {
    /// What each of its snapshots says about the node, if it takes part in checkpoints.
    pub fn blank_state(&self) -> Option<SubtaskState> {
        Some(SubtaskState {
            operator: self.name.clone(),
            layout: self.layout.clone()?,
            aliases: self.aliases.clone(),
            types: self.contents.iter().map(|content| content.described.clone()).collect(),
            ..SubtaskState::default()
        })
    }

    pub fn kind(&self) -> NodeKind {
        match self.role {
            Role::Source(_) => NodeKind::Source,
            Role::Sink(_) => NodeKind::Sink,
            Role::Operator(_) if self.layout.is_some() => NodeKind::StatefulOperator,
            Role::Operator(_) => NodeKind::Operator,
        }
    }

    pub fn cannot_replay(&self) -> bool {
        matches!(&self.role, Role::Source(source) if !source.can_replay())
    }

    pub fn rows_needed(&self) -> Option<u64> {
        if let Role::Source(source) = &self.role { source.rows_needed() } else { None }
    }

    /// Whether the node runs in its producer's task.
    pub fn is_chained(&self) -> bool {
        matches!(self.inputs.as_slice(), [Edge { shuffle: None, .. }])
    }
}

/// A job. Every node runs at the job's parallelism.
pub struct Graph {
    name: String,
    /// How the job runs.
    pub settings: Settings,
    /// Whatever defines the job's results and the nodes do not show, such as its arguments or its
    /// SQL. A finished job is taken to be the same one only if this is equal too.
    pub definition: String,
    /// Where the clock of a job under test stands.
    pub(crate) stopped_clock: Option<Timestamp>,
    /// The ways in which stored types may have changed.
    pub migrations: Vec<Migration>,
    pub(crate) nodes: Vec<Node>,
    /// The nodes that can be asked for a key.
    pub(crate) tables: Vec<(usize, ParseKey)>,
}

impl Graph {
    /// A job without nodes.
    pub fn new(name: impl Into<String>, settings: Settings) -> Self {
        Self {
            name: name.into(),
            settings,
            definition: String::new(),
            stopped_clock: None,
            migrations: Vec::new(),
            nodes: Vec::new(),
            tables: Vec::new(),
        }
    }

    /// The job's name, unless `pipeline.name` replaces it.
    pub fn name(&self) -> &str {
        self.settings.name.as_deref().unwrap_or(&self.name)
    }

    /// Adds a source. Its positions are restored by `name`, provided that `layout` is unchanged.
    pub fn source(&mut self, name: &str, layout: &str, source: Arc<dyn Source>) -> Outlet {
        self.add(name, Some(layout), Role::Source(source), Vec::new())
    }

    /// Adds an operator that keeps nothing across a barrier. Its ports follow `inputs`.
    pub fn stateless<O: Operator + 'static>(
        &mut self,
        name: &str,
        inputs: impl IntoIterator<Item = Edge>,
        create: impl Fn(&mut Context<'_>) -> Result<O> + Send + Sync + 'static,
    ) -> Outlet {
        self.add(name, None, operator(create), inputs.into_iter().collect())
    }

    /// Adds an operator with state, which is restored by `name`. `layout` describes everything
    /// that gives the state its meaning; a restore into another layout is refused.
    pub fn stateful<O: Operator + 'static>(
        &mut self,
        name: &str,
        layout: &str,
        inputs: impl IntoIterator<Item = Edge>,
        create: impl Fn(&mut Context<'_>) -> Result<O> + Send + Sync + 'static,
    ) -> Outlet {
        self.add(name, Some(layout), operator(create), inputs.into_iter().collect())
    }

    /// Declares a part of the state of the node of `outlet`, which its layout leaves out.
    pub fn declare(&mut self, outlet: Outlet, content: Content) {
        self.nodes[outlet.node].contents.push(content);
    }

    /// Has state matched by `aliases`, for the node called `name` and for those that add a suffix to
    /// that, unless they have aliases already. Each alias is vaguer than the one before, and the
    /// first that picks out one node and one stored operator decides.
    pub fn alias(&mut self, name: &str, aliases: &[String]) {
        for node in self.nodes.iter_mut().filter(|node| node.aliases.is_empty()) {
            if let Some(suffix) = node.name.strip_prefix(name) {
                node.aliases = aliases.iter().map(|alias| format!("{alias}{suffix}")).collect();
            }
        }
    }

    /// Adds a sink. Its pending output is restored by `name`, and only to the same destination.
    pub fn sink(&mut self, name: &str, input: Edge, sink: Arc<dyn Sink>) {
        let layout = SINK_LAYOUT.to_owned() + sink.destination().as_deref().unwrap_or("nowhere");
        self.add(name, Some(&layout), Role::Sink(sink), vec![input]);
    }

    /// Opens the node of `outlet`, whose input is keyed, to [`Operator::look_up`] from outside.
    pub fn expose_table(&mut self, outlet: Outlet, parse_key: ParseKey) {
        self.tables.push((outlet.node, parse_key));
    }

    /// A line for each node, with the nodes that it reads.
    pub fn plan(&self) -> String {
        let line = |(index, node): (usize, &Node)| {
            let kind = match &node.role {
                Role::Source(_) if node.cannot_replay() => "source that cannot replay",
                Role::Source(_) => "source",
                Role::Sink(_) => "sink",
                _ if self.tables.iter().any(|&(table, _)| table == index) => "table",
                _ if node.layout.is_some() => "stateful operator",
                _ => "operator",
            };
            let inputs = node.inputs.iter().map(|edge| {
                let how = if edge.shuffle.is_some() { "shuffled from" } else { "after" };
                format!(", {how} {}", edge.from.node)
            });
            format!("{index:3}  {}: {kind}{}\n", node.name, inputs.collect::<String>())
        };
        self.nodes.iter().enumerate().map(line).collect()
    }

    /// The main output of the node whose state is restored by `name`.
    pub fn stateful_named(&self, name: &str) -> Option<Outlet> {
        let node = self.nodes.iter().position(|node| node.layout.is_some() && node.name == name)?;
        Some(Outlet { node, port: 0 })
    }

    /// Whether an edge reads `outlet`.
    pub fn is_read(&self, outlet: Outlet) -> bool {
        self.nodes.iter().flat_map(|node| &node.inputs).any(|edge| edge.from == outlet)
    }

    /// Whether every row that leaves `outlet` stems from the node of `origin`, over edges that
    /// carry its watermarks.
    pub fn stems_from(&self, outlet: Outlet, origin: Outlet) -> bool {
        // A node's inputs were all added before it.
        let mut stems = Vec::new();
        for (index, Node { inputs, .. }) in self.nodes.iter().enumerate() {
            let inherits = inputs.iter().all(|edge| edge.is_timed && stems[edge.from.node]);
            stems.push(index == origin.node || inherits && !inputs.is_empty());
        }
        stems[outlet.node]
    }

    /// Equal for processes that built the same job, whatever its settings.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        hasher.update(self.definition.as_bytes());
        for node in &self.nodes {
            let layout = node.layout.as_deref().unwrap_or_default();
            hasher.update(format!("\0{}\0{layout}", node.name).as_bytes());
            for Content { described, .. } in &node.contents {
                hasher.update(&described.encode_to_vec());
            }
            for Edge { from, shuffle, .. } in &node.inputs {
                hasher.update(
                    format!("\0{} {} {}", from.node, from.port, shuffle.is_some()).as_bytes(),
                );
            }
        }
        hasher.digest()
    }

    /// Refuses a job that cannot run.
    pub fn validate(&self) -> Result<()> {
        if self.sinks().next().is_none() && self.tables.is_empty() {
            return Err(Error::Invalid(
                "the job has no sink, so it would do nothing. Add one".into(),
            ));
        }
        let outputs = self.sinks().filter_map(|(_, sink)| sink.destination().map(PathBuf::from));
        let checkpoints = [&self.settings.checkpoint_dir, &self.settings.savepoint_dir];
        let checkpoints = checkpoints.into_iter().flatten().filter_map(Location::as_path);
        let checkpoints = checkpoints.flat_map(std::path::absolute);
        for folder in outputs.chain(checkpoints) {
            if let Some((name, _)) = self.sources().find(|(_, source)| source.would_read(&folder)) {
                return Err(Error::Invalid(format!(
                    "the job writes to {}, where `{name}` would read it again after a restart. \
                     Choose a folder outside the input",
                    folder.display()
                )));
            }
        }
        let mut names = HashSet::new();
        match self.checkpointed().find(|(node, _)| !names.insert(&node.name)) {
            Some((node, _)) => Err(Error::Invalid(format!(
                "`{}` names two sources, sinks or stateful operators. State is restored by name, \
                 so give each its own",
                node.name
            ))),
            None => Ok(()),
        }
    }

    /// The first node of the chain that `node` runs in.
    pub(crate) fn task_of(&self, mut node: usize) -> usize {
        while self.nodes[node].is_chained() {
            node = self.nodes[node].inputs[0].from.node;
        }
        node
    }

    /// The nearest node, from `node` back, that takes part in checkpoints.
    pub(crate) fn keeper_of(&self, mut node: usize) -> usize {
        while let Node { layout: None, inputs, .. } = &self.nodes[node]
            && let Some(edge) = inputs.first()
        {
            node = edge.from.node;
        }
        node
    }

    pub(crate) fn checkpointed(&self) -> impl Iterator<Item = (&Node, &str)> {
        self.nodes.iter().filter_map(|node| Some((node, node.layout.as_deref()?)))
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = (&str, &Arc<dyn Source>)> {
        self.nodes.iter().filter_map(|node| match &node.role {
            Role::Source(source) => Some((node.name.as_str(), source)),
            _ => None,
        })
    }

    pub(crate) fn sinks(&self) -> impl Iterator<Item = (&str, &Arc<dyn Sink>)> {
        self.nodes.iter().filter_map(|node| match &node.role {
            Role::Sink(sink) => Some((node.name.as_str(), sink)),
            _ => None,
        })
    }

    fn add(&mut self, name: &str, layout: Option<&str>, role: Role, inputs: Vec<Edge>) -> Outlet {
        let (name, layout) = (name.to_owned(), layout.map(str::to_owned));
        let (contents, aliases) = Default::default();
        self.nodes.push(Node { name, layout, contents, aliases, role, inputs });
        Outlet { node: self.nodes.len() - 1, port: 0 }
    }
}

fn operator<O: Operator + 'static>(
    create: impl Fn(&mut Context<'_>) -> Result<O> + Send + Sync + 'static,
) -> Role {
    Role::Operator(Box::new(move |context| Ok(Box::new(create(context)?))))
}
