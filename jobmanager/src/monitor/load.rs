//! Turns a worker's counters into rates and shares of time.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_proto::{Measurements, SubtaskMeasurement};

/// The longest time over which loads are averaged.
pub const LONGEST_SPAN: Duration = Duration::from_secs(10);
const BASELINE_SPACING: Duration = Duration::from_secs(1);

/// Of one node in one subtask, lately.
#[derive(Clone, Default)]
pub struct Load {
    pub latest: SubtaskMeasurement,
    pub rows_in_per_second: f64,
    pub rows_out_per_second: f64,
    pub late_rows_per_second: f64,
    /// From 0 to 1.
    pub busy: f64,
    /// From 0 to 1, and the same for all nodes of a task.
    pub backpressured: f64,
}

#[derive(Default)]
pub struct WorkerLoad {
    latest: Measurements,
    /// Earlier counters with their times, oldest first, in the order of `latest`.
    baselines: VecDeque<(Duration, Vec<Counters>)>,
}

type Counters = [u64; 5];

fn counters(it: &SubtaskMeasurement) -> Counters {
    [it.rows_in, it.rows_out, it.late_rows, it.busy_us, it.backpressured_us]
}

impl WorkerLoad {
    pub fn record(&mut self, measurements: Measurements) {
        self.latest = measurements;
        let now = self.elapsed();
        if self.baselines.back().is_none_or(|(at, _)| *at + BASELINE_SPACING <= now) {
            self.baselines.push_back((now, self.latest.subtasks.iter().map(counters).collect()));
        }
        while self.baselines.get(1).is_some_and(|(at, _)| *at + LONGEST_SPAN <= now) {
            self.baselines.pop_front();
        }
    }

    pub fn latest(&self) -> &Measurements {
        &self.latest
    }

    /// Whether the worker has run for long enough that its averages can be trusted.
    pub fn is_settled(&self) -> bool {
        self.baselines.front().is_some_and(|(at, _)| *at + LONGEST_SPAN <= self.elapsed())
    }

    /// Averages over the last `span`, or as much of it as there has been.
    pub fn loads(&self, span: Duration) -> impl Iterator<Item = Load> {
        let old_enough = self.baselines.iter().rfind(|(at, _)| *at + span <= self.elapsed());
        old_enough.or(self.baselines.front()).into_iter().flat_map(move |(at, before)| {
            let seconds = self.elapsed().saturating_sub(*at).max(Duration::from_millis(1));
            self.latest.subtasks.iter().zip(before).map(move |(latest, before)| {
                let now = counters(latest);
                let rate =
                    |i: usize| now[i].saturating_sub(before[i]) as f64 / seconds.as_secs_f64();
                Load {
                    latest: latest.clone(),
                    rows_in_per_second: rate(0),
                    rows_out_per_second: rate(1),
                    late_rows_per_second: rate(2),
                    busy: (rate(3) / 1e6).min(1.0),
                    backpressured: (rate(4) / 1e6).min(1.0),
                }
            })
        })
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.latest.elapsed_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_cover_the_span_that_is_asked_for() {
        let mut worker = WorkerLoad::default();
        for half in 0..=120u64 {
            // 200 rows a second, until the last two seconds.
            let rows_in = 100 * half.min(116);
            let subtask = SubtaskMeasurement { rows_in, busy_us: half * 125_000, ..<_>::default() };
            let subtasks = vec![subtask];
            worker.record(Measurements { elapsed_us: half * 500_000, subtasks, checkpoint: None });
            assert_eq!(worker.is_settled(), half >= 20);
        }
        let load = |seconds| worker.loads(Duration::from_secs(seconds)).next().unwrap();
        assert_eq!((load(10).rows_in_per_second, load(10).busy), (160.0, 0.25));
        assert_eq!(load(2).rows_in_per_second, 0.0);
        assert_eq!(worker.baselines.len(), 11);
    }
}
