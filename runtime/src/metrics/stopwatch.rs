//! Divides a task's time among its nodes, waiting for consumers, and waiting for input.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    Backpressured,
    /// In this node's code.
    Busy(usize),
}

impl Activity {
    fn index(self) -> usize {
        match self {
            Self::Idle => 0,
            Self::Backpressured => 1,
            Self::Busy(node) => 2 + node,
        }
    }
}

pub(super) struct Stopwatch(Mutex<Dial>);

struct Dial {
    activity: Activity,
    since: Instant,
    /// By activity.
    spent: Vec<Duration>,
}

/// Goes back to the activity before when dropped, so that laps nest as calls do.
pub(crate) struct Lap(Arc<Stopwatch>, Activity);

impl Stopwatch {
    pub fn new(nodes: usize) -> Self {
        let spent = vec![Duration::ZERO; Activity::Busy(nodes).index()];
        Self(Mutex::new(Dial { activity: Activity::Idle, since: Instant::now(), spent }))
    }

    pub fn lap(self: Arc<Self>, activity: Activity) -> Lap {
        let before = self.0.lock().switch(activity, Instant::now());
        Lap(self, before)
    }

    /// Includes the lap under way, so that a call which hangs shows while it does.
    pub fn micros(&self, activity: Activity) -> u64 {
        self.0.lock().total(activity, Instant::now()).as_micros() as u64
    }
}

impl Dial {
    fn switch(&mut self, activity: Activity, now: Instant) -> Activity {
        self.spent[self.activity.index()] += now - std::mem::replace(&mut self.since, now);
        std::mem::replace(&mut self.activity, activity)
    }

    fn total(&self, activity: Activity, now: Instant) -> Duration {
        let running = if self.activity == activity { now - self.since } else { Duration::ZERO };
        self.spent[activity.index()] + running
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        self.0.0.lock().switch(self.1, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Backpressured, Busy, Idle};
    use super::*;

    #[test]
    fn a_node_is_charged_neither_for_its_consumers_nor_for_waiting() {
        let mut dial = Stopwatch::new(2).0.into_inner();
        let start = dial.since;
        let at = |seconds| start + Duration::from_secs(seconds);
        for (activity, second) in [(Busy(0), 1), (Busy(1), 3), (Backpressured, 6), (Busy(1), 10)] {
            dial.switch(activity, at(second));
        }
        let totals = [Idle, Busy(0), Backpressured, Busy(1)].map(|it| dial.total(it, at(15)));
        assert_eq!(totals.map(|total| total.as_secs()), [1, 2, 4, 8]);
    }
}
