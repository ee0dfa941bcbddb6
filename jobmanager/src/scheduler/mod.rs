//! Decides where jobs run and what follows a failure. Events in, commands out, and no I/O.
//!
//! A job has at most one attempt at a time, and that keeps its slots until it is reported to have
//! ended. Times are milliseconds since 1970.

mod job;
#[cfg(test)]
mod simulation;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use millrace_proto::{
    Crash, JobRecord, JobState, JobStatus, Placement, Registration, TaskManagerStatus,
};
use millrace_runtime::control::Update;
use millrace_runtime::{Error, Result};

use self::job::Job;

/// How many ended jobs are remembered.
const HISTORY: usize = 100;

/// Something that happened. One that is stale or repeated changes nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The clock has reached [`Scheduler::deadline`].
    Tick,
    Joined {
        task_manager: String,
        registration: Registration,
    },
    Left {
        task_manager: String,
    },
    /// A job that [`Scheduler::admit`] has accepted.
    Submitted(Box<JobRecord>),
    Cancel {
        job: String,
    },
    Updated {
        job: String,
        epoch: u64,
        update: Update,
    },
    /// The attempt can complete no further checkpoint, and its workers are gone or cut off.
    Ended {
        job: String,
        epoch: u64,
        ending: Ending,
    },
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// All output was committed at this time.
    Finished(u64),
    /// On [`Command::Abort`].
    Aborted,
    /// With a failure that may pass.
    Transient(String),
    /// A worker's process died.
    Crashed(Crash),
    /// With a failure that would repeat.
    Fatal(String),
}

/// Something to do, in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Make this durable before anything that follows.
    Store(Box<JobRecord>),
    /// Start an attempt, with the record's epoch and workers.
    Deploy(Box<JobRecord>),
    /// End this job's attempt.
    Abort(String),
    /// Tell those who watch the job.
    Show(Box<JobStatus>),
    /// Delete all that is kept of this job.
    Forget(Box<JobRecord>),
}

#[derive(Debug, Default)]
pub struct Scheduler {
    task_managers: BTreeMap<String, Registration>,
    /// Oldest first.
    jobs: Vec<Job>,
}

impl Scheduler {
    /// Takes over stored jobs, none of whose attempts is still running. Follow with a tick.
    pub fn recover(records: Vec<JobRecord>, now: u64) -> Self {
        let mut jobs: Vec<_> = records.into_iter().map(|r| Job::recover(r, now)).collect();
        jobs.sort_by_key(|job| job.status.submitted_at);
        Self { task_managers: BTreeMap::new(), jobs }
    }

    /// Refuses a job for which there are too few slots. Those that restarting jobs need are taken.
    pub fn admit(&self, record: &JobRecord) -> Result<()> {
        let relatives = self.jobs.iter().filter(|job| job.lineage() == record.lineage);
        refuse_twin(relatives.map(|job| &job.status))?;
        let parallelism = record.status.as_ref().map_or(0, |status| status.parallelism);
        let hosts = self.hosts_for(record.platform.as_deref());
        let promised = self.jobs.iter().filter(|job| job.needs_slots());
        let promised: u32 = promised.map(|job| job.status.parallelism).sum();
        let free = hosts.iter().map(|host| host.slots).sum::<u32>().saturating_sub(promised);
        if free >= parallelism {
            return Ok(());
        }
        let total: u32 = self.task_managers.values().map(|host| host.slots).sum();
        let remedy = match free {
            0 => ", or cancel a job".to_owned(),
            _ => format!(", or submit with -p {free}"),
        };
        Err(Error::Invalid(format!(
            "too few slots: the job needs {parallelism}, and {free} of the cluster's {total} are \
             free. Add slots with `millrace taskmanager`{remedy}"
        )))
    }

    /// When the next [`Event::Tick`] is wanted.
    pub fn deadline(&self) -> Option<u64> {
        self.jobs.iter().filter_map(|job| job.status.restart_at).min()
    }

    pub fn task_managers(&self) -> Vec<TaskManagerStatus> {
        let statuses = self.task_managers.iter().map(|(id, registration)| {
            let workers = self.jobs.iter().flat_map(|job| &job.status.workers);
            let used: u32 = workers.filter(|w| w.task_manager == *id).map(|w| w.slots).sum();
            let free_slots = registration.slots.saturating_sub(used);
            TaskManagerStatus {
                id: id.clone(),
                registration: Some(registration.clone()),
                free_slots,
            }
        });
        statuses.collect()
    }

    pub fn handle(&mut self, event: Event, now: u64) -> Vec<Command> {
        self.apply(event, now);
        for index in 0..self.jobs.len() {
            self.jobs[index].wake(now);
            if self.jobs[index].status.state() == JobState::Waiting {
                match self.place(&self.jobs[index]) {
                    Ok(workers) => self.jobs[index].deploy(workers, now),
                    Err(missing) => self.jobs[index].wait_for(missing),
                }
            }
        }
        let mut commands: Vec<_> = self.jobs.iter_mut().flat_map(Job::take_commands).collect();
        commands.extend(self.forget_oldest());
        commands
    }

    fn apply(&mut self, event: Event, now: u64) -> Option<()> {
        match event {
            Event::Tick => {}
            Event::Joined { task_manager, registration } => {
                self.task_managers.insert(task_manager, registration);
            }
            Event::Left { task_manager } => {
                let Registration { host, pid, .. } = self.task_managers.remove(&task_manager)?;
                let cause =
                    format!("task manager {task_manager} on {host} (process {pid}) was lost");
                self.jobs.iter_mut().for_each(|job| job.lose(&task_manager, &cause));
            }
            Event::Submitted(record) => {
                let job = Job::new(*record);
                if self.job(&job.status.id).is_none() {
                    self.jobs.push(job);
                }
            }
            Event::Cancel { job } => self.job(&job)?.cancel(now),
            Event::Updated { job, epoch, update } => self.attempt(&job, epoch)?.update(update, now),
            Event::Ended { job, epoch, ending } => self.attempt(&job, epoch)?.end(ending, now),
        }
        Some(())
    }

    fn job(&mut self, id: &str) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.status.id == id)
    }

    fn attempt(&mut self, id: &str, epoch: u64) -> Option<&mut Job> {
        self.job(id).filter(|job| job.epoch() == Some(epoch))
    }

    /// The task managers that can run a program, each with its free slots.
    fn hosts_for(&self, platform: Option<&str>) -> Vec<Placement> {
        let hosts = self.task_managers().into_iter().filter(|host| can_run(host, platform));
        hosts.map(|host| Placement { task_manager: host.id, slots: host.free_slots }).collect()
    }

    /// As few workers as possible, so that few rows cross the network; or else the slots missing.
    fn place(&self, job: &Job) -> Result<Vec<Placement>, u32> {
        let mut workers = self.hosts_for(job.platform());
        workers.sort_by_key(|host| Reverse(host.slots));
        let mut missing = job.status.parallelism;
        workers.retain_mut(|worker| {
            worker.slots = worker.slots.min(missing);
            missing -= worker.slots;
            worker.slots > 0
        });
        if missing == 0 { Ok(workers) } else { Err(missing) }
    }

    fn forget_oldest(&mut self) -> Option<Command> {
        let ends = self.jobs.iter().enumerate();
        let ends: Vec<_> = ends.filter_map(|(i, job)| Some((job.status.ended_at?, i))).collect();
        let &(_, oldest) = ends.iter().min().filter(|_| ends.len() > HISTORY)?;
        Some(Command::Forget(self.jobs.remove(oldest).record()))
    }
}

/// Refuses to go on from the checkpoints of `relatives` while one of them still does: each would
/// commit the same output, and clear away the other's.
pub fn refuse_twin<'a>(mut relatives: impl Iterator<Item = &'a JobStatus>) -> Result<()> {
    relatives.find(|job| !job.state().has_ended()).map_or(Ok(()), |job| {
        Err(Error::Invalid(format!(
            "a job that writes the same output has not ended. First run `millrace cancel {}`",
            job.id
        )))
    })
}

/// The task manager with the most free slots among those that can run a program.
pub fn roomiest(task_managers: &[TaskManagerStatus], platform: Option<&str>) -> Result<String> {
    let able = task_managers.iter().filter(|host| can_run(host, platform));
    let first = task_managers.first().and_then(|host| host.registration.as_ref());
    match (able.min_by_key(|host| Reverse(host.free_slots)), platform.zip(first)) {
        (Some(host), _) => Ok(host.id.clone()),
        (None, Some((platform, other))) => Err(Error::Invalid(format!(
            "the job is built for {platform}, and the task managers run on {0}. Build it for {0}",
            other.platform
        ))),
        (None, None) => Err(Error::Invalid(
            "too few slots: the cluster has no task manager. Start one with `millrace taskmanager`"
                .into(),
        )),
    }
}

fn can_run(host: &TaskManagerStatus, platform: Option<&str>) -> bool {
    platform.is_none() || platform == host.registration.as_ref().map(|host| &host.platform[..])
}
