//! What `millrace apply` must do next, given the cluster's jobs.

use std::fmt;

use millrace_jobmanager::has_committed;
use millrace_proto::{JobState, JobStatus};
use sha2::{Digest, Sha256};

/// Tells a job's versions apart, without giving away its arguments. It is a digest of the program
/// and its arguments, followed by one of each name whose state it was told to drop.
pub struct Revision(String);

impl Revision {
    pub fn new(artifact: &str, arguments: &[String], dropped: &[String]) -> Self {
        let program = digest(&format!("{artifact}\0{}", arguments.join("\0")));
        Self(dropped.iter().fold(program, |text, name| format!("{text}-{}", digest(name))))
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// It has read all of its input. Another run would repeat its output.
    Nothing,
    Keep(&'a JobStatus),
    Stop(&'a JobStatus),
    /// It does not run, so its last checkpoint must do in place of a savepoint.
    Cancel(&'a JobStatus),
    /// With the state that this job has left, if any has.
    Submit(Option<&'a JobStatus>),
}

/// `jobs` are oldest first.
pub fn next<'a>(jobs: &'a [JobStatus], name: &str, revision: &Revision) -> Step<'a> {
    let mut versions = jobs.iter().rev().filter(|job| job.name == name);
    if let Some(job) = versions.clone().find(|job| !job.state().has_ended()) {
        return match job.state() {
            JobState::Cancelling => Step::Cancel(job),
            _ if job.revision == revision.0 => Step::Keep(job),
            JobState::Running | JobState::Deploying => Step::Stop(job),
            _ => Step::Cancel(job),
        };
    }
    match versions.find(|job| has_committed(job)) {
        Some(job) if job.state() == JobState::Finished && !job.was_stopped => Step::Nothing,
        earlier => Step::Submit(earlier),
    }
}

/// What covers exactly the output that a job has committed.
pub fn state_of(job: &JobStatus) -> Option<String> {
    match job.was_stopped {
        true => job.last_savepoint.clone(),
        false => (job.completed_checkpoints > 0).then(|| job.checkpoint_folder.clone()),
    }
}

/// A name that stays on the command line must not lose its state with every later version.
pub fn has_dropped(job: Option<&JobStatus>, name: &str) -> bool {
    job.is_some_and(|job| job.revision.split('-').skip(1).any(|part| part == digest(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(artifact: &str) -> Revision {
        Revision::new(artifact, &[], &[])
    }

    fn job(artifact: &str, state: JobState, completed_checkpoints: u64) -> JobStatus {
        JobStatus {
            name: "job".into(),
            revision: revision(artifact).0,
            state: state.into(),
            completed_checkpoints,
            checkpoint_folder: format!("checkpoints of {artifact}"),
            ..JobStatus::default()
        }
    }

    #[test]
    fn a_version_that_cannot_take_a_savepoint_is_cancelled() {
        let jobs = [job("old", JobState::Restarting, 3)];
        assert_eq!(next(&jobs, "job", &revision("old")), Step::Keep(&jobs[0]));
        assert_eq!(next(&jobs, "job", &revision("new")), Step::Cancel(&jobs[0]));
        assert_eq!(next(&jobs, "other", &revision("old")), Step::Submit(None));
    }

    #[test]
    fn the_state_comes_from_the_last_version_that_committed_anything() {
        let last_savepoint = Some("savepoint".into());
        let stopped =
            JobStatus { was_stopped: true, last_savepoint, ..job("a", JobState::Finished, 1) };
        let origin = |jobs: &[JobStatus]| match next(jobs, "job", &revision("c")) {
            Step::Submit(earlier) => earlier.and_then(state_of).unwrap(),
            other => panic!("{other:?}"),
        };
        assert_eq!(origin(&[stopped.clone(), job("b", JobState::Failed, 0)]), "savepoint");
        // Output was committed after this one's savepoint.
        let failed =
            JobStatus { last_savepoint: Some("stale".into()), ..job("b", JobState::Failed, 2) };
        assert_eq!(origin(&[stopped, failed]), "checkpoints of b");
    }

    #[test]
    fn state_is_dropped_once() {
        let revision = Revision::new("a", &[], &["sums".into()]).0;
        let job = JobStatus { revision, ..JobStatus::default() };
        assert!(has_dropped(Some(&job), "sums"));
        assert!(!has_dropped(Some(&job), "counts") && !has_dropped(None, "sums"));
    }
}
