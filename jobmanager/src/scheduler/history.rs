//! Which ended jobs are remembered.

use std::collections::HashSet;

use millrace_proto::{JobState, JobStatus};

/// How many of the latest are remembered.
pub(super) const HISTORY: usize = 100;
/// How many more are, because a later version must go on from them.
const PREDECESSORS: usize = 1000;

/// Whether a job may have committed output, which its next version must not repeat.
pub fn has_committed(job: &JobStatus) -> bool {
    job.state() == JobState::Finished || job.completed_checkpoints > 0
}

/// The place of an ended job that is one too many. `jobs` are oldest first.
pub(super) fn to_forget(jobs: &[&JobStatus]) -> Option<usize> {
    let (mut names, mut predecessors, mut others) = (HashSet::new(), Vec::new(), Vec::new());
    for (place, job) in jobs.iter().enumerate().rev() {
        let is_latest = has_committed(job) && names.insert(&job.name);
        let has_versions = job.was_stopped || !job.revision.is_empty();
        let kind = if is_latest && has_versions { &mut predecessors } else { &mut others };
        kind.extend(job.ended_at.map(|at| (at, place)));
    }
    let excess = |ends: Vec<_>, limit| ends.iter().min().copied().filter(|_| ends.len() > limit);
    excess(others, HISTORY).or(excess(predecessors, PREDECESSORS)).map(|(_, place)| place)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(name: &str, revision: &str, state: JobState, completed_checkpoints: u64) -> JobStatus {
        JobStatus {
            name: name.into(),
            revision: revision.into(),
            state: state.into(),
            completed_checkpoints,
            ended_at: Some(0),
            ..JobStatus::default()
        }
    }

    fn remembered(jobs: &[JobStatus]) -> Vec<&JobStatus> {
        let mut kept = Vec::from_iter(jobs);
        while let Some(place) = to_forget(&kept) {
            kept.remove(place);
        }
        kept
    }

    #[test]
    fn queries_do_not_push_out_what_a_next_version_needs() {
        let mut jobs = vec![
            ended("totals", "first", JobState::Canceled, 3),
            ended("totals", "second", JobState::Failed, 2),
            ended("totals", "third", JobState::Failed, 0),
            ended("backfill", "first", JobState::Finished, 0),
            JobStatus { was_stopped: true, ..ended("submitted", "", JobState::Finished, 1) },
        ];
        jobs.extend(vec![ended("select", "", JobState::Finished, 1); 2 * HISTORY]);
        let kept = remembered(&jobs);
        assert_eq!(kept[..4], [&jobs[1], &jobs[3], &jobs[4], &jobs[5]]);
        assert_eq!(kept.len(), 3 + HISTORY);
    }

    #[test]
    fn ever_new_names_do_not_pile_up() {
        let job = |day: usize| ended(&day.to_string(), "first", JobState::Finished, 0);
        let jobs = Vec::from_iter((0..PREDECESSORS + 2).map(job));
        assert_eq!(remembered(&jobs), Vec::from_iter(&jobs[2..]));
    }
}
