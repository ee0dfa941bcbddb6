//! What sets the pace of a job that has no time to spare.

use millrace_proto::{Finding, NodeKind};

use super::{Evidence, Node, percent};
use crate::monitor::history::busiest_slot;

/// A slot that is busy for this share of its time sets the pace.
const SATURATED: f64 = 0.85;
/// A key matters if it brings this share of the rows of a subtask that is at least as busy.
const HOT: f64 = 0.5;
/// How many times the others' mean the hot key's subtask must receive.
const SKEW: f64 = 2.0;

pub fn is_saturated(evidence: &Evidence<'_>) -> bool {
    busiest_slot(&evidence.loads).is_some_and(|(_, busy)| busy >= SATURATED)
}

/// The node that takes most of the busiest slot's time, with its share.
pub fn busiest_node<'a>(evidence: &'a Evidence<'_>) -> Option<(Node<'a>, f64)> {
    let (slot, _) = busiest_slot(&evidence.loads)?;
    let shares = evidence.nodes().filter_map(|node| {
        Some((node, node.loads.iter().find(|load| load.latest.subtask == slot)?.busy))
    });
    shares.max_by(|a, b| a.1.total_cmp(&b.1))
}

pub fn bottleneck(evidence: &Evidence<'_>) -> Option<Finding> {
    let (node, busy) = busiest_node(evidence).filter(|_| is_saturated(evidence))?;
    let summary = format!(
        "`{}` is the bottleneck: the job runs as fast as it can, and this takes {} of the busiest \
         slot's time.",
        node.operator.name,
        percent(busy)
    );
    let is_uneven = node.sum(|load| load.busy) < busy * node.loads.len() as f64 / SKEW;
    let advice = match node.operator.kind() {
        _ if hot_key(node).is_some() => "More slots will not help while one key is hot.",
        NodeKind::Source if is_uneven => "Few subtasks read. Divide the input into more splits.",
        _ if is_uneven => "Its work is uneven. Spread the rows over more splits or more keys.",
        NodeKind::Sink => "Check how fast the destination takes rows, or rescale to more slots.",
        _ => "That is as it should be while it catches up. Otherwise rescale to more slots.",
    };
    Some(node.finding("bottleneck", summary, advice))
}

pub fn hot_key(node: Node<'_>) -> Option<Finding> {
    let fullest =
        node.loads.iter().max_by(|a, b| a.rows_in_per_second.total_cmp(&b.rows_in_per_second))?;
    let (rows, all) = (fullest.rows_in_per_second, node.sum(|load| load.rows_in_per_second));
    let others = node.loads.len() - 1;
    let hot = fullest.latest.hot_key.as_ref().filter(|hot| f64::from(hot.share) >= HOT)?;
    let is_skewed = others > 0 && rows > SKEW * (all - rows) / others as f64;
    (is_skewed && fullest.busy >= HOT).then(|| {
        let key = hot.key.as_ref().map_or("One key".into(), |key| format!("The key `{key}`"));
        let summary = format!(
            "{key} is hot in `{}`: it brings about {} of all rows, and keeps subtask {} busy for {} \
             of the time.",
            node.operator.name,
            percent(f64::from(hot.share) * rows / all),
            fullest.latest.subtask,
            percent(fullest.busy)
        );
        let advice = "One subtask handles all rows of a key. Filter the key out, divide it with a \
                      second field, or use an aggregate that can be combined before the shuffle.";
        node.finding("hot-key", summary, advice)
    })
}
