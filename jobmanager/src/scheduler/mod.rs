//! Decides where jobs run and what follows a failure. Events in, commands out, and no I/O.
//!
//! A job has at most one attempt at a time, and that keeps its slots until it is reported to have
//! ended. A move to other workers also holds the slots of the attempt to come. Each leader has its
//! own scheduler, made from the stored records. Times are milliseconds since 1970.

mod fleet;
mod growth;
mod history;
mod job;
mod placement;
mod setbacks;
#[cfg(test)]
mod tests;

use millrace_proto::{Crash, JobRecord, JobStatus, Registration};
use millrace_runtime::control::{Completed, Update};
use millrace_runtime::{Error, Result};

use self::fleet::Fleet;
pub use self::history::has_committed;
use self::job::Job;
use self::placement::Room;
pub use self::placement::roomiest;

/// Something that happened. One that is stale or repeated changes nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The clock has reached [`Scheduler::deadline`].
    Tick,
    /// A task manager has opened a stream. Later streams have higher sessions, from 1.
    Arrived {
        task_manager: String,
        session: u64,
        registration: Registration,
    },
    Disconnected {
        task_manager: String,
        session: u64,
    },
    /// Another process has taken over this task manager's data folder.
    Succeeded {
        task_manager: String,
    },
    /// A task manager wants its work moved.
    Leaving {
        task_manager: String,
    },
    Submitted(Box<JobRecord>),
    Cancel {
        job: String,
    },
    /// The job is to end its sources, and write a savepoint under this folder.
    Drain {
        job: String,
        into: String,
    },
    /// The job is to be cancelled after this long, unless this comes again.
    Leased {
        job: String,
        term_ms: u64,
    },
    Rescale {
        job: String,
        min: u32,
        max: u32,
    },
    /// A checkpoint is stored. It counts if this is accepted and its commands are carried out.
    Completed {
        job: String,
        checkpoint: Completed,
    },
    Updated {
        job: String,
        epoch: u64,
        update: Update,
    },
    /// The move to `epoch` is off, and the attempt runs on.
    MoveFailed {
        job: String,
        epoch: u64,
        cause: String,
    },
    /// The attempt's workers are halted, gone or cut off.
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
    /// On request and with a savepoint, at this time.
    Stopped(u64),
    /// On [`Command::Move`], at a checkpoint.
    Suspended,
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
    /// Replicate this before anything that follows, and before the next event.
    Store(Box<JobRecord>),
    /// Start an attempt, with the record's epoch and workers.
    Deploy(Box<JobRecord>),
    /// Take over the record's attempt, which an earlier leader started.
    Adopt(Box<JobRecord>),
    /// Get the record's workers ready, if it has any, and then suspend the job's attempt.
    Move(Box<JobRecord>),
    /// End this job's attempt.
    Abort(String),
    /// Tell those who watch the job.
    Show(Box<JobStatus>),
    /// Delete all that is kept of this job.
    Forget(Box<JobRecord>),
    /// Stop waiting for this task manager's processes.
    Dismiss(String),
}

#[derive(Debug, Default)]
pub struct Scheduler {
    fleet: Fleet,
    /// Oldest first.
    jobs: Vec<Job>,
}

impl Scheduler {
    /// Takes over stored jobs, whose workers may still be running. Follow with a tick.
    pub fn recover(records: Vec<JobRecord>, now: u64) -> Self {
        let mut jobs: Vec<_> =
            records.into_iter().map(|record| Job::recover(record, now)).collect();
        jobs.sort_by_key(|job| job.status.submitted_at);
        let mut fleet = Fleet::default();
        let workers = jobs.iter().flat_map(|job| &job.status.workers);
        workers.for_each(|worker| fleet.expect(&worker.task_manager, now));
        Self { fleet, jobs }
    }

    pub fn record(&self, job: &str) -> Option<Box<JobRecord>> {
        self.job(job).map(Job::record)
    }

    /// When the next [`Event::Tick`] is wanted.
    pub fn deadline(&self) -> Option<u64> {
        self.jobs.iter().filter_map(Job::deadline).chain(self.fleet.deadline()).min()
    }

    /// An event that is refused changes nothing.
    pub fn handle(&mut self, event: Event, now: u64) -> Result<Vec<Command>> {
        self.check(&event)?;
        self.apply(event, now);
        let lost = self.fleet.expire(now);
        for job in &mut self.jobs {
            lost.iter().for_each(|(task_manager, cause)| job.lose(task_manager, cause));
            job.wake(now);
        }
        (0..self.jobs.len()).for_each(|index| self.fit(index, now));
        let mut commands: Vec<_> = self.jobs.iter_mut().flat_map(Job::take_commands).collect();
        commands.extend(lost.into_iter().map(|(task_manager, _)| Command::Dismiss(task_manager)));
        commands.extend(self.forget_oldest());
        Ok(commands)
    }

    fn check(&self, event: &Event) -> Result<()> {
        match event {
            Event::Submitted(record) if self.job(record.id()).is_none() => {
                let job = Job::new((**record).clone());
                let relatives = self.jobs.iter().filter(|other| other.lineage() == job.lineage());
                refuse_twin(relatives.map(|relative| &relative.status))?;
                self.check_room(&job, job.status.min_parallelism)
            }
            Event::Rescale { job, min, .. } => {
                let job = self.job(job).filter(|job| !job.status.state().has_ended());
                self.check_room(
                    job.ok_or_else(|| Error::Invalid("the job has ended".into()))?,
                    *min,
                )
            }
            Event::Completed { job, checkpoint } => {
                let is_next = self.job(job).is_some_and(|job| job.would_record(checkpoint));
                let stale = || Error::Unavailable("a later attempt has taken the job over".into());
                is_next.then_some(()).ok_or_else(stale)
            }
            _ => Ok(()),
        }
    }

    fn apply(&mut self, event: Event, now: u64) -> Option<()> {
        match event {
            Event::Tick => {}
            Event::Arrived { task_manager, session, registration } => {
                self.fleet.arrive(task_manager, session, registration);
            }
            Event::Disconnected { task_manager, session } => {
                self.fleet.disconnect(&task_manager, session, now);
            }
            Event::Succeeded { task_manager } => self.fleet.give_up(&task_manager),
            Event::Leaving { task_manager } => self.fleet.mark_leaving(&task_manager),
            Event::Submitted(record) if self.job(record.id()).is_some() => {}
            Event::Submitted(record) => self.jobs.push(Job::new(*record)),
            Event::Cancel { job } => self.job_mut(&job)?.cancel(now),
            Event::Drain { job, into } => self.job_mut(&job)?.drain(into),
            Event::Leased { job, term_ms } => self.job_mut(&job)?.lease(term_ms, now),
            Event::Rescale { job, min, max } => self.job_mut(&job)?.rescale(min, max),
            Event::Completed { job, checkpoint } => self.job_mut(&job)?.complete(checkpoint, now),
            Event::Updated { job, epoch, update } => self.attempt(&job, epoch)?.update(update, now),
            Event::MoveFailed { job, epoch, cause } => self.job_mut(&job)?.stay(epoch, &cause, now),
            Event::Ended { job, epoch, ending } => self.attempt(&job, epoch)?.end(ending, now),
        }
        Some(())
    }

    /// Starts or moves a job if the slots call for it.
    fn fit(&mut self, index: usize, now: u64) {
        let job = &self.jobs[index];
        let room = if job.can_take_slots() { self.room_for(job) } else { Room::Fits };
        self.jobs[index].fit(room, now);
    }

    fn job(&self, id: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| job.status.id == id)
    }

    fn job_mut(&mut self, id: &str) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.status.id == id)
    }

    fn attempt(&mut self, id: &str, epoch: u64) -> Option<&mut Job> {
        self.job_mut(id).filter(|job| job.epoch() == Some(epoch))
    }

    fn forget_oldest(&mut self) -> Option<Command> {
        let oldest = history::to_forget(&Vec::from_iter(self.jobs.iter().map(|job| &job.status)))?;
        Some(Command::Forget(self.jobs.remove(oldest).record()))
    }
}

/// Refuses to go on from the checkpoints of `relatives` while one of them still does: each would
/// commit the same output, and clear away the other's.
pub fn refuse_twin<'a>(mut relatives: impl Iterator<Item = &'a JobStatus>) -> Result<()> {
    relatives.find(|job| !job.state().has_ended()).map_or(Ok(()), |job| {
        Err(Error::Invalid(format!(
            "a job that writes the same output has not ended. First run `millrace stop {0}` or \
             `millrace cancel {0}`",
            job.id
        )))
    })
}
