//! Hands a checkpoint's state, splits and pending output to their new owners.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use millrace_proto::{Checkpoint, DealtSplits, SourceSplits, SplitState, SubtaskState};

use super::depot::Depot;
use super::discovery::Roster;
use super::upgrade::Fitted;
use crate::checkpoint::Storage;
use crate::graph::{Graph, Node, Role};
use crate::sink::Attempt;
use crate::source::{Listing, Read};
use crate::state::Inheritance;
use crate::{Error, IoContext, Result};

fn states_of<'a>(
    checkpoint: Option<&'a Checkpoint>,
    name: &'a str,
) -> impl Iterator<Item = &'a SubtaskState> {
    checkpoint.into_iter().flat_map(|c| &c.states).filter(move |state| state.operator == name)
}

/// Whether the job was being drained, which a restart must go on with.
pub(super) fn was_drained(graph: &Graph, checkpoint: &Checkpoint) -> bool {
    graph.sources().any(|(name, _)| states_of(Some(checkpoint), name).any(|state| state.finished))
}

/// Each source's restored splits, followed by any new ones.
pub(super) fn list_splits(
    graph: &Graph,
    restored: Option<&Checkpoint>,
    parallelism: usize,
    is_restart: bool,
) -> Result<Vec<SourceSplits>> {
    let mut lists = Vec::new();
    for (name, source) in graph.sources() {
        let mut splits: Vec<_> = states_of(restored, name).flat_map(|s| s.splits.clone()).collect();
        splits.sort_by(|a, b| a.name.cmp(&b.name));
        let mut roster = Roster::new(source.as_ref(), &splits);
        let is_first = states_of(restored, name).next().is_none();
        let listed = source.splits(&Listing { parallelism, known: &roster.known, is_first });
        let listed = listed.map_err(|error| error.in_operator(name))?;
        let mut new = roster.admit(&listed);
        let listed: HashSet<_> = listed.into_iter().map(|split| split.name).collect();
        if is_restart && splits.iter().all(|split| split.position.is_none()) {
            source.check_retry().map_err(|error| error.in_operator(name))?;
        }
        match restored.filter(|_| !is_restart) {
            Some(checkpoint) if checkpoint.is_final && was_drained(graph, checkpoint) => {
                return Err(Error::Checkpoint(
                    "the job was stopped with --drain, which fired its windows and ended it for \
                     good. Only a savepoint from `savepoint` or a plain `stop` can be resumed"
                        .into(),
                ));
            }
            Some(checkpoint) if checkpoint.is_final => {
                let is_same_job = checkpoint.fingerprint == graph.fingerprint();
                check_unchanged(source.as_ref(), &splits, &new, is_same_job)?;
            }
            // The other splits are verified by their readers.
            Some(_) if source.can_replay() => {
                let read =
                    splits.iter().filter(|split| split.finished && listed.contains(&split.name));
                for SplitState { name, position, .. } in read {
                    position.iter().try_for_each(|position| source.verify(name, position))?;
                }
            }
            _ => {}
        }
        if !is_first && source.discovery().is_none() && splits.iter().all(|split| split.finished) {
            // Operators downstream have acted on this source's end, and cannot take it back.
            new.drain(..)
                .for_each(|split| tracing::warn!("{} is not read: `{name}` had ended", split.name));
        }
        splits.retain(|split| {
            split.finished || !source.is_withdrawn(&split.name, split.position.as_deref())
        });
        splits.extend(new);
        lists.push(SourceSplits { source: name.to_owned(), splits });
    }
    Ok(lists)
}

/// A finished job may only be run again to the same effect, which is none.
fn check_unchanged(
    source: &dyn crate::source::Source,
    read: &[SplitState],
    new: &[SplitState],
    is_same_job: bool,
) -> Result<()> {
    let refuse = |change: String| {
        Err(Error::Checkpoint(format!(
            "this job has finished before, and since then {change}. To run it from the start, \
             clear its output and pass --fresh"
        )))
    };
    if !is_same_job {
        return refuse("its definition or arguments have changed".into());
    }
    if !source.can_replay() {
        return refuse("the input of a source that cannot replay may have changed".into());
    }
    if let Some(split) = new.first() {
        return refuse(format!("{} has been added", split.name));
    }
    for SplitState { name, position, .. } in read {
        let position = position.as_deref().unwrap_or_default();
        if !ends_at(source, name, position).unwrap_or(false) {
            return refuse(format!("{name} has changed"));
        }
    }
    Ok(())
}

fn ends_at(source: &dyn crate::source::Source, split: &str, position: &[u8]) -> Result<bool> {
    source.verify(split, position)?;
    let mut reader = source.open(split, Some(position))?;
    loop {
        match reader.read(1)? {
            Read::Pending(pause) => std::thread::sleep(pause.min(Duration::from_millis(10))),
            next => return Ok(matches!(next, Read::End)),
        }
    }
}

/// For each sink: its spool files, downloaded under `folder`.
pub(super) async fn fetch_spools(
    graph: &Graph,
    restored: &Checkpoint,
    storage: Option<Storage>,
    folder: &Path,
) -> Result<Vec<Vec<PathBuf>>> {
    let mut spools = vec![Vec::new(); graph.sinks().count()];
    let Some(storage) = storage else { return Ok(spools) };
    std::fs::create_dir_all(folder).or_worker_cannot("create", folder)?;
    for (sink, ((name, _), local)) in graph.sinks().zip(&mut spools).enumerate() {
        let shards = states_of(Some(restored), name).flat_map(|state| &state.shards);
        let mut files: Vec<_> = shards.flat_map(|shard| &shard.files).collect();
        files.sort_by_key(|file| &file.name);
        local.extend((0..files.len()).map(|index| folder.join(format!("{sink}-{index}"))));
        try_join_all(files.iter().zip(&*local).map(|(file, to)| storage.download(file, to)))
            .await?;
    }
    Ok(spools)
}

pub(super) fn recover_sinks(
    graph: &Graph,
    attempt: &Attempt,
    restored: Option<&Checkpoint>,
    spools: &[Vec<PathBuf>],
) -> Result<()> {
    graph.sinks().zip(spools).try_for_each(|((name, sink), files)| {
        let attempt = attempt.of_sink(name);
        let pending: Vec<_> =
            states_of(restored, name).flat_map(|s| s.pending_commits.clone()).collect();
        let is_restored = states_of(restored, name).next().is_some();
        sink.recover(&attempt, is_restored.then_some(&pending))
            .and_then(|()| sink.commit_spooled(&attempt, files))
            .map_err(|e| e.in_operator(name))?;
        files.iter().try_for_each(|it| std::fs::remove_file(it).or_worker_cannot("remove", it))
    })
}

/// By node: a subtask's splits, and how many subtasks have any left to read.
pub(super) fn splits_of(
    graph: &Graph,
    dealt: &[DealtSplits],
    subtask: usize,
) -> HashMap<usize, (Vec<SplitState>, usize)> {
    let own = dealt.iter().filter(|hand| hand.subtask as usize == subtask).filter_map(|hand| {
        let is_read =
            |node: &Node| matches!(node.role, Role::Source(_)) && node.name == hand.source;
        let index = graph.nodes.iter().position(is_read)?;
        Some((index, (hand.splits.clone(), hand.readers as usize)))
    });
    own.collect()
}

/// By node: what a subtask starts from, laid out under `folder`.
pub(super) fn inherit(
    graph: &Graph,
    fitted: &Fitted,
    depot: &Depot,
    groups: &Range<u16>,
    folder: &Path,
) -> Result<HashMap<usize, Inheritance>> {
    let nodes = graph.nodes.iter().enumerate().filter(|(_, node)| node.layout.is_some());
    let inheritances = nodes.map(|(index, Node { name, .. })| {
        let states = states_of(Some(&fitted.checkpoint), name);
        let shards = depot.lay_out(states, groups, &folder.join(index.to_string()))?;
        let rewrites = fitted.rewrites.get(name).cloned().unwrap_or_default();
        Ok((index, Inheritance { shards, rewrites }))
    });
    inheritances.collect()
}
