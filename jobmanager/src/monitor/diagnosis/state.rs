//! Which state only ever grows.

use std::time::Duration;

use millrace_proto::Finding;

use super::{Evidence, Node, size, span};

/// Each third of this many checkpoints holds a compaction, after which sizes are true.
const MIN_CHECKPOINTS: usize = 30;
const MIN_GROWTH: u64 = 1 << 20;

pub fn growth(evidence: &Evidence<'_>, node: Node<'_>) -> Option<Finding> {
    let (name, trend) = (&node.operator.name, &evidence.history.state.trend);
    let sizes =
        trend.iter().map(|(_, sizes)| sizes.get(name).copied()).collect::<Option<Vec<_>>>()?;
    if node.loads.iter().any(|load| load.latest.state_expires) || !keeps_growing(&sizes) {
        return None;
    }
    let time = Duration::from_millis(trend.last()?.0.saturating_sub(trend.first()?.0));
    let summary = format!(
        "The state of `{name}` grows without bound: from {} to {} in {}, and nothing expires it.",
        size(*sizes.first()?),
        size(*sizes.last()?),
        span(time)
    );
    let advice = "Group or join by a window, or give the state a time to live, such as \
                  `table.exec.state.ttl` in SQL.";
    Some(node.finding("state", summary, advice))
}

/// Compares the lowest size in each third, since files pile up between compactions.
fn keeps_growing(sizes: &[u64]) -> bool {
    if sizes.len() < MIN_CHECKPOINTS {
        return false;
    }
    let mut lows = sizes.rchunks_exact(sizes.len() / 3).filter_map(|it| it.iter().copied().min());
    let [last, middle, first] = std::array::from_fn(|_| lows.next().unwrap_or(0));
    let (early, late) = (middle.saturating_sub(first), last.saturating_sub(middle));
    early > 0 && late >= early / 2 && early + late >= MIN_GROWTH.max(first / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_told_from_compaction_and_from_filling_up() {
        let grows = |size: fn(u64) -> u64| {
            (0..128)
                .filter(|&n| keeps_growing(&Vec::from_iter((0..n).map(|i| size(i) << 20))))
                .count()
        };
        assert_eq!(grows(|i| 5 * i + i % 8), 128 - MIN_CHECKPOINTS);
        assert_eq!(grows(|i| 100 * (1 + i % 8)), 0);
        assert_eq!(grows(|i| 20 * i.min(10) + i % 8), 0);
    }
}
