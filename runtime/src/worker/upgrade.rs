//! Matches a checkpoint's state with a job that may have been edited since.

use std::collections::{BTreeMap, HashMap};

use millrace_proto::{Checkpoint, StateType, SubtaskState};

use crate::graph::{Graph, Node, SINK_LAYOUT};
use crate::state::{Content, Convert, Rewrites, Store};
use crate::{Error, Result};

const DROP: &str = "start without that state with --allow-non-restored-state";

/// A checkpoint as the job restores it.
#[derive(Default)]
pub(crate) struct Fitted {
    /// Without the state of operators that are dropped whole.
    pub checkpoint: Checkpoint,
    /// By the operator's name.
    pub rewrites: HashMap<String, Rewrites>,
    /// Why each piece of state was dropped.
    pub dropped: Vec<String>,
}

/// Refuses a checkpoint that would be misread, lose state, or leave an operator without its past,
/// as far as the user has not asked for that.
pub(crate) fn fit(graph: &Graph, mut checkpoint: Checkpoint) -> Result<Fitted> {
    let may_drop = checkpoint.may_drop_state || graph.settings.may_drop_state;
    let is_upgrade = checkpoint.is_imported || may_drop;
    let mut stored: BTreeMap<String, Vec<SubtaskState>> = BTreeMap::new();
    for state in std::mem::take(&mut checkpoint.states) {
        stored.entry(state.operator.clone()).or_default().push(state);
    }
    let mut fitted = Fitted { checkpoint, ..Fitted::default() };
    let owners = find_owners(graph, stored.values().map(|states| &states[0]).collect());
    for (name, states) in stored {
        let (state, node) = (&states[0], owners.get(&name));
        match node.filter(|node| node.layout.as_ref() == Some(&state.layout)) {
            Some(node) => {
                let rewrites = fit_contents(graph, node, &state.types, &mut fitted.dropped);
                fitted.rewrites.insert(node.name.clone(), rewrites);
                let renamed = |state| SubtaskState { operator: node.name.clone(), ..state };
                fitted.checkpoint.states.extend(states.into_iter().map(renamed));
            }
            None if is_upgrade && is_settled_sink(&states) => {}
            None => fitted.dropped.push(mismatch(state, node.copied(), is_upgrade)),
        }
    }
    if !may_drop && !fitted.dropped.is_empty() {
        return Err(refusal(&fitted.dropped.join("; "), DROP));
    }
    check_newcomers(graph, &fitted.checkpoint, is_upgrade)?;
    Ok(fitted)
}

/// By a stored operator's name: the node that it has become.
fn find_owners<'a>(graph: &'a Graph, mut stored: Vec<&SubtaskState>) -> HashMap<String, &'a Node> {
    fn alias<'a>(name: &'a String, aliases: &'a [String], level: usize) -> Option<&'a String> {
        if aliases.is_empty() { Some(name) } else { aliases.get(level) }
    }
    let mut nodes: Vec<_> = graph.checkpointed().map(|(node, _)| node).collect();
    let mut owners = HashMap::new();
    for level in 0..nodes.iter().map(|node| node.aliases.len()).fold(1, usize::max) {
        let mut namesakes: HashMap<_, (Vec<&SubtaskState>, Vec<&Node>)> = HashMap::new();
        for &state in &stored {
            namesakes
                .entry(alias(&state.operator, &state.aliases, level))
                .or_default()
                .0
                .push(state);
        }
        for &node in &nodes {
            namesakes.entry(alias(&node.name, &node.aliases, level)).or_default().1.push(node);
        }
        for (alias, (states, candidates)) in namesakes {
            if let (Some(_), [state], [node]) = (alias, &states[..], &candidates[..]) {
                owners.insert(state.operator.clone(), *node);
                nodes.retain(|other| other.name != node.name);
            }
        }
        stored.retain(|state| !owners.contains_key(&state.operator));
    }
    owners
}

/// A sink whose output is all committed has nothing to lose.
fn is_settled_sink(states: &[SubtaskState]) -> bool {
    let has_nothing_pending =
        |it: &SubtaskState| it.pending_commits.is_empty() && it.shards.is_empty();
    states.iter().all(|it| it.layout.starts_with(SINK_LAYOUT) && has_nothing_pending(it))
}

fn mismatch(state: &SubtaskState, node: Option<&Node>, is_upgrade: bool) -> String {
    let SubtaskState { operator, layout, .. } = state;
    match node.and_then(|node| node.layout.as_ref()) {
        _ if is_upgrade && layout.starts_with(SINK_LAYOUT) => format!(
            "`{operator}`, a {layout}, has output that only it can commit (a savepoint from `stop` \
             has none, but for files that stay open across checkpoints)"
        ),
        Some(now) => format!("`{operator}` was stored as {layout}, and is now {now}"),
        None => format!("it has state of `{operator}`, which is gone"),
    }
}

fn fit_contents(
    graph: &Graph,
    node: &Node,
    stored: &[StateType],
    dropped: &mut Vec<String>,
) -> Rewrites {
    let mut rewrites = Rewrites::new();
    for old in stored {
        let content = node.contents.iter().find(|content| content.described.name == old.name);
        if content.is_some_and(|content| content.described == *old) {
            continue;
        }
        let convert = content.and_then(|content| migration(graph, old, content));
        rewrites.extend(old.tables.iter().map(|table| (Store::table_id(table), convert.clone())));
        if convert.is_some() {
            continue;
        }
        rewrites.extend(old.companions.iter().map(|table| (Store::table_id(table), None)));
        let (operator, StateType { name, kind, shape, .. }) = (&node.name, old);
        dropped.push(match content.map(|content| &content.described) {
            None => format!("it has the state `{name}` of `{operator}`, which is gone"),
            Some(new) => format!(
                "the state `{name}` of `{operator}` was stored as a {kind} of {shape}, and is now \
                 a {} of {}, with no `migrate` between them",
                new.kind, new.shape
            ),
        });
    }
    rewrites
}

fn migration(graph: &Graph, old: &StateType, content: &Content) -> Option<Convert> {
    let new = &content.described;
    let mut migrations = graph.migrations.iter().filter(|_| old.kind == new.kind);
    let migration = migrations.find(|it| it.from == old.shape && it.to == new.shape)?;
    Some(content.convert_entries(migration))
}

/// Only a job that is upgraded on purpose may have nodes that start empty, and those cannot feed
/// one that has acted on the end of its input.
fn check_newcomers(graph: &Graph, checkpoint: &Checkpoint, is_upgrade: bool) -> Result<()> {
    // By node: a new node that it is or stems from.
    let mut newcomers: Vec<Option<&str>> = Vec::new();
    for node in &graph.nodes {
        let is_own = |state: &&SubtaskState| node.layout.is_some() && state.operator == node.name;
        let states: Vec<_> = checkpoint.states.iter().filter(is_own).collect();
        let upstream = node.inputs.iter().find_map(|edge| newcomers[edge.from.node]);
        let is_new = node.layout.is_some() && states.is_empty();
        let is_stored = |name| states.iter().flat_map(|it| &it.types).any(|it| it.name == name);
        let mut parts = node.contents.iter().map(|content| content.described.name.as_str());
        let new_part = parts.find(|&name| !is_new && !is_stored(name));
        if (is_new || new_part.is_some()) && !is_upgrade {
            let part = new_part.map(|name| format!("the state `{name}` of ")).unwrap_or_default();
            let problem =
                format!("{part}`{}` is new, and would miss the rows read so far", node.name);
            return Err(refusal(&problem, "let it start empty with --allow-non-restored-state"));
        }
        if let Some(new) = upstream.filter(|_| !is_new && states.iter().any(|it| it.finished)) {
            let problem = format!("`{new}` is new, and feeds `{}`, which had ended", node.name);
            return Err(refusal(&problem, "rename the latter so that it starts empty"));
        }
        newcomers.push(upstream.or(is_new.then_some(&node.name)));
    }
    Ok(())
}

fn refusal(problem: &str, way_out: &str) -> Error {
    Error::Checkpoint(format!(
        "the job cannot go on from its checkpoint: {problem}. Undo that change, {way_out}, or \
         start the job over with --fresh"
    ))
}
