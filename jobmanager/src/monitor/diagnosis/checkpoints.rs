//! Why checkpoints are slow, which also delays output.

use std::time::Duration;

use millrace_proto::{Finding, NodeKind};

use super::{Evidence, finding, pace, size, span};

/// A checkpoint is slow if it takes this long and half its interval.
const SLOW: Duration = Duration::from_secs(2);

pub fn slowness(evidence: &Evidence<'_>) -> Option<Finding> {
    let history = evidence.history;
    let limit = SLOW.max(history.interval / 2).as_millis() as u64;
    let took = |ms| span(Duration::from_millis(ms));
    let mut recent = history.checkpoints.iter().rev().filter(|it| it.ended_at > history.began_at);
    if let Some(cause) = recent.clone().next().and_then(|last| last.failure.as_ref()) {
        let summary = format!("The last checkpoint was abandoned: {cause}.");
        return Some(finding(
            "checkpoints",
            summary,
            "No output is committed until one completes.",
        ));
    }
    // One slow checkpoint among quick ones is chance.
    let last = recent.next().filter(|last| {
        last.duration_ms >= limit && recent.next().is_none_or(|it| it.duration_ms >= limit)
    });
    let overdue = last.map_or(2 * limit, |last| 2 * last.duration_ms);
    let (opening, phases, completed) = match history.checkpoint_under_way() {
        Some(phases) if phases.total_ms() >= overdue => {
            let age = took(phases.total_ms());
            (format!("Checkpoint {} has been under way for {age}", phases.id), phases, None)
        }
        _ => (format!("Checkpoints take {}", took(last?.duration_ms)), last?.phases, last),
    };

    let queued = phases.travel_ms + phases.alignment_ms;
    let completion = completed.map_or(0, |checkpoint| checkpoint.completion_ms());
    let longest = queued.max(phases.snapshot_ms).max(phases.upload_ms).max(completion);
    let summary = |cause: &str| format!("{opening}, and {} of that {cause}.", took(longest));
    Some(if longest == queued {
        let (node, _) = pace::busiest_node(evidence)?;
        let cause = format!("is barriers waiting behind the rows of `{}`", node.operator.name);
        let advice = "Barriers keep their place among rows. Make that operator faster.";
        node.finding("checkpoints", summary(&cause), advice)
    } else if longest == phases.snapshot_ms {
        let node = evidence.nodes().nth(phases.slowest_node as usize)?;
        let (work, advice) = match node.operator.kind() {
            NodeKind::Sink => ("preparing its output", "Check how fast its destination answers."),
            _ => ("freezing its changed state", "Rescale to more slots, or keep less for a key."),
        };
        node.finding("checkpoints", summary(&format!("is `{}` {work}", node.operator.name)), advice)
    } else if longest == phases.upload_ms {
        let state =
            completed.map_or("state".into(), |it| format!("{} of state", size(it.uploaded_bytes)));
        let cause = format!("is making {state} and the sinks' output durable");
        let advice = "Check how fast the checkpoint storage and the sinks' destinations write.";
        finding("checkpoints", summary(&cause), advice)
    } else {
        let advice = "Check the job manager's disk and its way to the checkpoint storage.";
        finding("checkpoints", summary("is storing the metadata"), advice)
    })
}
