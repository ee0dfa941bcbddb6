//! Names for the operators of a job, and the aliases by which their state is restored.
//!
//! A name says what the operator does, from which tables and for which sink, and ends in a digest
//! of its [`Meaning`]. State only ever goes to an operator with the same meaning. Among several of
//! those, it goes to the one with the same filters and sink, or else filters, or else sink.

use std::collections::{BTreeSet, HashMap};

use super::meaning::{Meaning, keeps_state};
use crate::plan::explain::kind;
use crate::plan::job::Job;
use crate::plan::stream::{NodeId, Op};

pub(super) struct Names {
    pub names: HashMap<NodeId, String>,
    /// For each operator with state, in the order in which they were named.
    pub aliases: Vec<(NodeId, Vec<String>)>,
}

impl Job {
    pub(super) fn operator_names(&self) -> Names {
        let mut meanings: HashMap<NodeId, Meaning> = HashMap::new();
        let mut tables: HashMap<NodeId, BTreeSet<&str>> = HashMap::new();
        let (mut names, mut aliases) = (HashMap::new(), Vec::new());
        let (mut uses, mut twins) = (HashMap::new(), HashMap::new());
        for output in &self.outputs {
            let sink = output.table.as_ref().map(|table| format!(" for {}", table.name));
            let sink = sink.unwrap_or_default();
            for id in self.plan.reachable([output.root]) {
                if names.contains_key(&id) {
                    continue;
                }
                let node = &self.plan[id];
                let inputs = node.inputs.iter().map(|it| (&meanings[it], self.plan[*it].retracts));
                let meaning = Meaning::of(node, &inputs.collect::<Vec<_>>());
                let mut read: BTreeSet<&str> =
                    node.inputs.iter().flat_map(|input| &tables[input]).copied().collect();
                let of = if read.is_empty() { "" } else { " of " };
                let what =
                    format!("{}{of}{}", kind(&node.op), Vec::from_iter(read.clone()).join(", "));
                let name = match &node.op {
                    Op::Scan { table, .. } => {
                        read.insert(&table.name);
                        table.name.clone()
                    }
                    op if keeps_state(op) => {
                        let vague = format!("{what} #{:016x}", meaning.state);
                        let filtered = format!("{vague} where #{:016x}", meaning.filters);
                        let exact = numbered(format!("{filtered}{sink}"), &mut twins);
                        aliases.push((id, vec![exact, filtered, format!("{vague}{sink}"), vague]));
                        format!("{what}{sink} #{:06x}", meaning.state >> 40)
                    }
                    _ => format!("{what}{sink}"),
                };
                names.insert(id, numbered(name, &mut uses));
                meanings.insert(id, meaning);
                tables.insert(id, read);
            }
        }
        Names { names, aliases }
    }
}

/// `name` the first time, and then `name (2)` and so on.
pub(super) fn numbered(name: String, uses: &mut HashMap<String, usize>) -> String {
    let count = uses.entry(name.clone()).or_default();
    *count += 1;
    if *count == 1 { name } else { format!("{name} ({count})") }
}
