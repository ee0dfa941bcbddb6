//! Which slots a job can have, and which it gets.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use millrace_proto::{JobState, JobStatus, Placement, Registration, TaskManagerStatus};
use millrace_runtime::{Error, Result};

use super::Scheduler;
use super::job::Job;

/// What a job that runs or waits should do about its slots.
pub(super) enum Room {
    /// It must get onto these workers; if there are none, it must halt and wait.
    Needs(Vec<Placement>),
    /// It could grow onto these.
    CouldUse(Vec<Placement>),
    Lacks(u32),
    Fits,
}

impl Scheduler {
    /// Those that are connected.
    pub fn task_managers(&self) -> Vec<TaskManagerStatus> {
        let mut used = HashMap::<&str, u32>::new();
        for (id, slots) in self.jobs.iter().flat_map(Job::slots) {
            *used.entry(id).or_default() += slots;
        }
        let statuses = self.fleet.connected().map(|(id, registration)| {
            let used = used.get(id.as_str()).copied().unwrap_or(0);
            let offered = if registration.is_leaving { 0 } else { registration.slots };
            let registration = Some(registration.clone());
            TaskManagerStatus {
                id: id.clone(),
                registration,
                free_slots: offered.saturating_sub(used),
            }
        });
        statuses.collect()
    }

    pub(super) fn room_for(&self, job: &Job) -> Room {
        let JobStatus { parallelism, min_parallelism: min, max_parallelism: max, .. } = job.status;
        let hosts = job.status.workers.iter().map(|w| self.fleet.registration(&w.task_manager));
        let Some(hosts) = hosts.collect::<Option<Vec<_>>>() else { return Room::Fits };
        let is_evicted = hosts.iter().any(|host| host.is_leaving);
        let offers = self.offers_to(job);
        let possible = total(&offers);
        if possible < min {
            return if is_evicted { Room::Needs(Vec::new()) } else { Room::Lacks(min - possible) };
        }
        let wanted = possible.saturating_sub(self.promised_besides(job)).min(max).max(min);
        let is_waiting = job.status.state() == JobState::Waiting;
        let must_yield = wanted < parallelism && self.is_a_job_waiting_for_spares();
        if is_waiting || is_evicted || must_yield || !(min..=max).contains(&parallelism) {
            Room::Needs(fill(job, offers, wanted))
        } else if wanted > parallelism {
            Room::CouldUse(fill(job, offers, wanted))
        } else {
            Room::Fits
        }
    }

    /// Refuses to give a job more slots than it has or than nobody else has a claim to.
    pub(super) fn check_room(&self, job: &Job, needed: u32) -> Result<()> {
        let within_reach = total(&self.offers_to(job)) + self.spares_for(job);
        let room = within_reach.saturating_sub(self.promised_besides(job));
        if needed <= room.max(total(&job.status.workers)) {
            return Ok(());
        }
        let all: u32 = self.fleet.connected().map(|(_, host)| host.slots).sum();
        let remedy = match room {
            0 => "cancel a job".to_owned(),
            _ => format!("use -p {room}"),
        };
        Err(Error::Invalid(format!(
            "too few slots: the job needs {needed}, and {room} of the cluster's {all} are free for \
             it. Add slots with `millrace taskmanager`, or {remedy}"
        )))
    }

    /// What others hold beyond their minimum, and would give up to a job that waits. Those that can
    /// also run where it cannot are left out, since they might give up the wrong slots.
    fn spares_for(&self, job: &Job) -> u32 {
        if job.status.state() != JobState::Waiting {
            return 0;
        }
        let mut foreign = self.task_managers();
        foreign.retain(|host| !can_run(host, job.platform()));
        let is_alike = |other: &&Job| !foreign.iter().any(|host| can_run(host, other.platform()));
        let spare = |other: &Job| self.held_by(other).saturating_sub(other.status.min_parallelism);
        self.jobs.iter().filter(is_alike).map(spare).sum()
    }

    fn is_a_job_waiting_for_spares(&self) -> bool {
        let mut waiting = self.jobs.iter().filter(|job| job.status.state() == JobState::Waiting);
        waiting.any(|job| self.check_room(job, job.status.min_parallelism).is_ok())
    }

    /// On task managers that stay.
    fn held_by(&self, job: &Job) -> u32 {
        let stays = |id| self.fleet.registration(id).is_some_and(|host| !host.is_leaving);
        job.slots().into_iter().filter(|(id, _)| stays(id)).map(|(_, slots)| slots).sum()
    }

    /// The slots that are free or the job's own, on each task manager that can run it. The largest
    /// come first, so that few rows cross the network, and of equals those that have its state.
    fn offers_to(&self, job: &Job) -> Vec<Placement> {
        let hosts = self.task_managers().into_iter().filter(|host| can_run(host, job.platform()));
        let own = job.slots();
        let offer = |host: TaskManagerStatus| Placement {
            slots: host.free_slots + own.get(host.id.as_str()).unwrap_or(&0),
            task_manager: host.id,
        };
        let mut offers: Vec<_> = hosts.map(offer).collect();
        let former: HashSet<_> = job.former.iter().map(|worker| &worker.task_manager).collect();
        offers.sort_by_cached_key(|offer| {
            Reverse((offer.slots, former.contains(&offer.task_manager)))
        });
        offers
    }

    /// The slots that other jobs need and do not have, or are about to lose.
    fn promised_besides(&self, job: &Job) -> u32 {
        let lacking =
            |other: &Job| other.status.min_parallelism.saturating_sub(self.held_by(other));
        let others = self.jobs.iter().filter(|other| other.status.id != job.status.id);
        others.filter(|other| !other.status.state().has_ended()).map(lacking).sum()
    }
}

pub(super) fn total(workers: &[Placement]) -> u32 {
    workers.iter().map(|worker| worker.slots).sum()
}

fn fill(job: &Job, mut offers: Vec<Placement>, mut wanted: u32) -> Vec<Placement> {
    offers.retain(|offer| offer.slots > 0);
    // Failures that repeat may be one host's doing, so each takes its turn to be left out.
    let turn = job.setbacks.failed_restarts() % offers.len().max(1);
    offers.rotate_left(turn);
    offers.retain_mut(|offer| {
        offer.slots = offer.slots.min(wanted);
        wanted -= offer.slots;
        offer.slots > 0
    });
    // A host that keeps its place keeps its key groups, and has their files.
    for (place, former) in job.former.iter().enumerate().take(offers.len()) {
        let found = offers.iter().position(|offer| offer.task_manager == former.task_manager);
        offers.swap(place, found.unwrap_or(place));
    }
    offers
}

/// The task manager with the most free slots among those that can run a program.
pub fn roomiest(task_managers: &[TaskManagerStatus], platform: Option<&str>) -> Result<String> {
    let able = task_managers.iter().filter(|host| can_run(host, platform));
    let first = task_managers.iter().find_map(staying);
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
    staying(host).is_some_and(|host| platform.is_none_or(|platform| platform == host.platform))
}

fn staying(host: &TaskManagerStatus) -> Option<&Registration> {
    host.registration.as_ref().filter(|registration| !registration.is_leaving)
}
