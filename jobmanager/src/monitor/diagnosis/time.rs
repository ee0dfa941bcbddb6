//! What keeps windows from closing, and what misses them.

use std::time::Duration;

use millrace_proto::{Finding, Flow, NodeKind};
use millrace_runtime::progress::show_watermark;
use millrace_runtime::time::NO_WATERMARK;

use super::{Evidence, Node, finding, pace, percent, span};

const STANDSTILL: Duration = Duration::from_secs(10);
/// How far a moving split may trail the others in a job that has time to spare.
const MAX_TRAIL: Duration = Duration::from_secs(300);
const LATE_SHARE: f64 = 0.05;

const QUIET: &str = "A window closes only when a later row arrives. Check that the producer runs.";
const BEHIND: &str = "Windows wait for every split. Check that split's producer and its clock.";
const STUCK: &str = "Check the event time's column and unit, and that the producer's clock runs.";

pub fn watermark(evidence: &Evidence<'_>, node: Node<'_>) -> Option<Finding> {
    let is_awaited = evidence.nodes().any(|it| it.operator.kind() == NodeKind::StatefulOperator);
    if node.operator.kind() != NodeKind::Source || !is_awaited {
        return None;
    }
    let (source, stood) =
        (&node.operator.name, evidence.history.standstill(node.index, evidence.now));
    let has_rows = node.sum(|load| load.rows_out_per_second) > 0.0;
    // In a job that cannot keep up, splits trail each other and sources stall for lack of time.
    if pace::is_saturated(evidence) && !(has_rows && stood >= STANDSTILL) {
        return None;
    }
    let furthest = node.loads.iter().filter_map(|load| load.latest.furthest_watermark).max();
    let Some(split) = &node.operator.slowest_split else {
        let is_idle = node.loads.iter().any(|load| load.latest.flow() == Flow::Idle);
        let at = show_watermark(furthest.filter(|_| is_idle && stood >= STANDSTILL)?);
        let summary = format!(
            "Every split of `{source}` has been idle for {}, and its watermark stands at {at}.",
            span(stood)
        );
        return Some(node.finding("watermark", summary, QUIET));
    };
    let (name, at) = (&split.name, show_watermark(split.watermark));
    let ahead = furthest.filter(|&furthest| furthest > split.watermark);
    let held =
        format!("Split `{name}` of `{source}` has held the watermark at {at} for {}", span(stood));
    let (summary, advice) = match ahead {
        _ if stood < STANDSTILL => {
            let trail =
                ahead.filter(|_| split.watermark != NO_WATERMARK)?.abs_diff(split.watermark);
            let trail = Some(Duration::from_millis(trail)).filter(|&trail| trail >= MAX_TRAIL)?;
            let summary = format!(
                "Split `{name}` of `{source}` holds the watermark at {at}, {} behind the furthest.",
                span(trail)
            );
            (summary, BEHIND)
        }
        _ if split.watermark == NO_WATERMARK => {
            let summary = format!(
                "Split `{name}` of `{source}` has given no usable event time in {}, so there is no \
                 watermark and no window can close.",
                span(stood)
            );
            (summary, if node.operator.future_rows > 0 { STUCK } else { BEHIND })
        }
        Some(ahead) => {
            (format!("{held}, while another split has reached {}.", show_watermark(ahead)), BEHIND)
        }
        None if has_rows => (format!("{held}: rows come, but their times do not advance."), STUCK),
        None => (format!("{held}: no rows have come."), QUIET),
    };
    Some(node.finding("watermark", summary, advice))
}

pub fn no_input(evidence: &Evidence<'_>) -> Option<Finding> {
    let is_open = |node: &Node<'_>| node.loads.iter().any(|it| it.latest.flow() != Flow::Ended);
    let sources = evidence.nodes().filter(|node| node.operator.kind() == NodeKind::Source);
    let sources: Vec<_> = sources.filter(is_open).collect();
    let has_read = sources.iter().any(|source| source.operator.rows_read > 0);
    if sources.is_empty() || has_read || pace::is_saturated(evidence) {
        return None;
    }
    let names: Vec<_> = sources.iter().map(|it| format!("`{}`", it.operator.name)).collect();
    let waited =
        span(Duration::from_millis(evidence.now.saturating_sub(evidence.history.began_at)));
    let summary = format!("No row has come from {} in {waited}.", names.join(" or "));
    Some(finding("no-input", summary, "Check the source's location and where it starts to read."))
}

pub fn late_rows(evidence: &Evidence<'_>, node: Node<'_>) -> Option<Finding> {
    let late = node.sum(|load| load.late_rows_per_second);
    // The nodes ahead of the shuffle may have combined many rows into one.
    let feeders = node.operator.inputs.iter().filter_map(|it| evidence.loads.get(it.node as usize));
    let fed: f64 = feeders.flatten().map(|load| load.rows_in_per_second).sum();
    let share = (late / fed.max(node.sum(|load| load.rows_in_per_second))).min(1.0);
    (late > 0.0 && share >= LATE_SHARE).then(|| {
        let name = &node.operator.name;
        let summary = format!("{} of the rows reach `{name}` too late.", percent(share));
        let advice = "They are further out of order than the watermark allows. Lengthen its delay.";
        node.finding("late-rows", summary, advice)
    })
}
