//! Names for the operators of a job, by which their state is restored.
//!
//! A name says what the operator does, from which tables and for which sink, and ends in a digest
//! of the table columns that its own columns come from. So it stays the same when a script's
//! aliases, filters, casts, layout or other statements are edited, and changes when the state
//! would mean something else.

use std::collections::{BTreeSet, HashMap};

use datafusion_expr::Expr;
use xxhash_rust::xxh3::xxh3_64;

use crate::plan::explain::kind;
use crate::plan::job::Job;
use crate::plan::stream::exprs::columns_of;
use crate::plan::stream::{Call, Node, NodeId, Op};

/// Digests of the table columns and aggregates that a value is computed from.
type Origin = BTreeSet<u64>;

impl Job {
    pub(crate) fn operator_names(&self) -> HashMap<NodeId, String> {
        let mut origins: HashMap<NodeId, Vec<Origin>> = HashMap::new();
        let mut tables: HashMap<NodeId, BTreeSet<&str>> = HashMap::new();
        let mut names = HashMap::new();
        let mut uses = HashMap::new();
        for output in &self.outputs {
            let sink = output
                .table
                .as_ref()
                .map(|table| format!(" for {}", table.name))
                .unwrap_or_default();
            for id in self.plan.reachable([output.root]) {
                if names.contains_key(&id) {
                    continue;
                }
                let node = &self.plan[id];
                let inputs: Vec<&[Origin]> =
                    node.inputs.iter().map(|input| &origins[input][..]).collect();
                let (own, digest) = origins_of(node, &inputs);
                let mut read: BTreeSet<&str> =
                    node.inputs.iter().flat_map(|input| &tables[input]).copied().collect();
                let name = match &node.op {
                    Op::Scan { table, .. } => {
                        read.insert(&table.name);
                        table.name.clone()
                    }
                    op => {
                        let read: String = read
                            .iter()
                            .map(|table| format!(" {table}"))
                            .collect::<Vec<_>>()
                            .join(",");
                        let of = if read.is_empty() { "" } else { " of" };
                        format!("{}{of}{read}{sink} #{:06x}", kind(op), digest >> 40)
                    }
                };
                names.insert(id, numbered(name, &mut uses));
                origins.insert(id, own);
                tables.insert(id, read);
            }
        }
        names
    }
}

/// `name` the first time, and then `name (2)` and so on.
pub(super) fn numbered(name: String, uses: &mut HashMap<String, usize>) -> String {
    let count = uses.entry(name.clone()).or_default();
    *count += 1;
    if *count == 1 { name } else { format!("{name} ({count})") }
}

/// The origin of each of `node`'s columns, and a digest of those and of the columns that it reads.
fn origins_of(node: &Node, inputs: &[&[Origin]]) -> (Vec<Origin>, u64) {
    let available = inputs.concat();
    let of_expr = |expr: &Expr| -> Origin {
        columns_of(expr).into_iter().flat_map(|it| available[it].clone()).collect()
    };
    let of_call = |call: &Call| {
        let operands: Vec<Origin> = call
            .args
            .iter()
            .map(of_expr)
            .chain(call.filter.map(|it| available[it].clone()))
            .collect();
        Origin::from([digest(&format!("{} {}", call.function, call.distinct), &operands)])
    };
    let passed = node.op.passed(&inputs.iter().map(|input| input.len()).collect::<Vec<_>>());
    let mut own: Vec<Origin> = passed.iter().map(|column| available[*column].clone()).collect();
    match &node.op {
        Op::Scan { table, columns, .. } => {
            let name = |column: &usize| format!("{}.{}", table.name, table.fields[*column].name());
            own.extend(columns.iter().map(|column| Origin::from([digest(&name(column), &[])])));
        }
        Op::Project(exprs) => own.extend(exprs.iter().map(of_expr)),
        Op::Expand(rows) => own.extend(
            (0..node.width()).map(|it| rows.iter().flat_map(|row| of_expr(&row[it])).collect()),
        ),
        Op::Group { calls, .. } | Op::WindowGroup { calls, .. } => {
            own.extend(calls.iter().map(of_call))
        }
        Op::Over { calls, .. } => own.extend(calls.iter().map(|over| of_call(&over.call))),
        _ => {}
    }
    let mut read = Vec::new();
    node.op.clone().move_columns(&mut |column| {
        read.push(available[column].clone());
        column
    });
    own.resize(node.width(), read.iter().flatten().copied().collect());
    let digest = digest("", &[&own[..], &read].concat());
    (own, digest)
}

fn digest(label: &str, origins: &[Origin]) -> u64 {
    let mut bytes = label.as_bytes().to_vec();
    for origin in origins {
        bytes.extend((origin.len() as u64).to_le_bytes());
        bytes.extend(origin.iter().flat_map(|part| part.to_le_bytes()));
    }
    xxh3_64(&bytes)
}
