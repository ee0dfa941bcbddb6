//! Runs the scheduler against a world of random failures, and checks each command that it gives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millrace_proto::{JobState, Placement};
use rand::prelude::*;

use super::super::*;

pub const PLATFORMS: [&str; 2] = ["x86_64-linux", "aarch64-linux"];

#[derive(Default)]
pub struct World {
    pub scheduler: Scheduler,
    pub now: u64,
    pub hosts: BTreeMap<String, Registration>,
    /// Those that have gone, and that the scheduler still waits for.
    missed: BTreeSet<String>,
    /// What would survive a crash of the job manager.
    pub stored: BTreeMap<String, JobRecord>,
    /// By job.
    pub attempts: BTreeMap<String, Attempt>,
    epochs: BTreeMap<String, u64>,
    /// Delivered events that may come again.
    echoes: Vec<Event>,
    names: u32,
}

pub struct Attempt {
    epoch: u64,
    workers: Vec<Placement>,
    pub is_aborted: bool,
    /// The epoch and the workers of a move that was ordered.
    next: Option<(u64, Vec<Placement>)>,
}

impl Attempt {
    fn of(record: &JobRecord) -> Self {
        let workers = record.status.clone().unwrap().workers;
        Self { epoch: record.epoch, workers, is_aborted: false, next: None }
    }

    fn slots_on(&self, host: &str) -> u32 {
        let workers = self.workers.iter().chain(self.next.iter().flat_map(|next| &next.1));
        workers.filter(|w| w.task_manager == host).map(|w| w.slots).max().unwrap_or(0)
    }
}

impl World {
    pub fn deliver(&mut self, event: Event) {
        let _ = self.offer(event);
    }

    fn offer(&mut self, event: Event) -> Result<()> {
        if !matches!(event, Event::Submitted(_) | Event::Arrived { .. } | Event::Rescale { .. }) {
            self.echoes.push(event.clone());
        }
        for command in self.scheduler.handle(event, self.now)? {
            match command {
                Command::Store(record) => self.store(*record),
                Command::Deploy(record) => self.deploy(*record),
                Command::Adopt(record) => {
                    let attempt = Attempt::of(&record);
                    self.missed.extend(attempt.workers.iter().map(|w| w.task_manager.clone()));
                    self.attempts.insert(record.id().into(), attempt);
                }
                Command::Move(next) => self.begin_move(&next),
                Command::Dismiss(host) => {
                    assert!(!self.hosts.contains_key(&host) && self.missed.remove(&host))
                }
                Command::Abort(job) => self.attempts.get_mut(&job).unwrap().is_aborted = true,
                Command::Show(status) => assert_eq!(status.state, self.status(&status.id).state),
                Command::Forget(record) => {
                    let id = record.status.unwrap().id;
                    assert!(self.status(&id).state().has_ended());
                    self.stored.remove(&id);
                }
            }
        }
        let is_there = |host| self.hosts.contains_key(host) || self.missed.contains(host);
        for attempt in self.attempts.values() {
            let is_whole = attempt.workers.iter().all(|worker| is_there(&worker.task_manager));
            assert!(is_whole || attempt.is_aborted, "an attempt goes on without a worker");
        }
        for (id, record) in &self.stored {
            let (status, free) = (self.status(id), self.free_slots(record.platform.as_deref()));
            assert!(status.state() != JobState::Waiting || free < status.min_parallelism);
        }
        assert!(self.scheduler.deadline().is_none_or(|at| at > self.now), "it would spin");
        Ok(())
    }

    fn store(&mut self, record: JobRecord) {
        let status = record.status.clone().unwrap();
        assert!(!status.state().has_ended() || !self.attempts.contains_key(&status.id));
        let before = self.stored.insert(status.id.clone(), record).and_then(|old| old.status);
        match before.map(|before| before.state()) {
            Some(JobState::Cancelling) => assert!(status.state >= JobState::Cancelling.into()),
            before => {
                assert!(!before.is_some_and(JobState::has_ended), "a job changed after its end")
            }
        }
    }

    fn deploy(&mut self, record: JobRecord) {
        let JobStatus { id, workers, parallelism, .. } = record.status.clone().unwrap();
        assert_eq!(self.stored[&id], record, "an attempt starts before its epoch is durable");
        assert!(self.epochs.insert(id.clone(), record.epoch) < Some(record.epoch));
        assert_eq!(workers.iter().map(|worker| worker.slots).sum::<u32>(), parallelism);
        let is_fresh = self.attempts.insert(id, Attempt::of(&record)).is_none();
        assert!(is_fresh, "a job has two attempts");
        self.check_slots(&record);
    }

    fn begin_move(&mut self, next: &JobRecord) {
        assert!(self.stored[next.id()].issued_epoch >= next.epoch, "an epoch may come again");
        let (attempt, workers) =
            (self.attempts.get_mut(next.id()).unwrap(), Attempt::of(next).workers);
        assert!(attempt.next.replace((next.epoch, workers)).is_none(), "a job has two moves");
        self.check_slots(next);
    }

    fn check_slots(&self, record: &JobRecord) {
        for Placement { task_manager, .. } in Attempt::of(record).workers {
            let Some(host) = self.hosts.get(&task_manager) else { continue };
            assert!(self.used_on(&task_manager) <= host.slots, "a slot is used twice");
            assert!(record.platform.iter().all(|platform| *platform == host.platform));
        }
    }

    pub fn status(&self, job: &str) -> &JobStatus {
        self.stored[job].status.as_ref().unwrap()
    }

    fn used_on(&self, host: &str) -> u32 {
        self.attempts.values().map(|attempt| attempt.slots_on(host)).sum()
    }

    pub fn free_slots(&self, platform: Option<&str>) -> u32 {
        let hosts = self.hosts.iter().filter(|(_, host)| !host.is_leaving);
        let hosts = hosts.filter(|(_, host)| platform.is_none_or(|p| p == host.platform));
        hosts.map(|(id, host)| host.slots - self.used_on(id)).sum()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        self.names.to_string()
    }

    pub fn join(&mut self, slots: u32, platform: &str) -> String {
        let id = self.name();
        let registration = Registration { slots, platform: platform.into(), ..Default::default() };
        self.hosts.insert(id.clone(), registration.clone());
        self.deliver(Event::Arrived { task_manager: id.clone(), session: 1, registration });
        id
    }

    pub fn disconnect(&mut self, task_manager: String) {
        self.hosts.remove(&task_manager);
        self.missed.insert(task_manager.clone());
        self.deliver(Event::Disconnected { task_manager, session: 1 });
    }

    pub fn leave(&mut self, task_manager: String) {
        self.hosts.get_mut(&task_manager).unwrap().is_leaving = true;
        self.deliver(Event::Leaving { task_manager });
    }

    pub fn submit(&mut self, (min, max): (u32, u32), platform: Option<&str>) -> Option<String> {
        let (id, min_parallelism, max_parallelism) = (self.name(), min, max);
        let status =
            JobStatus { id: id.clone(), min_parallelism, max_parallelism, ..<_>::default() };
        let (status, platform) = (Some(status), platform.map(String::from));
        let record = JobRecord { status, platform, lineage: id.clone(), ..JobRecord::default() };
        self.deliver(Event::Tick);
        self.offer(Event::Submitted(Box::new(record))).ok()?;
        let has_spares = |(job, attempt): (&String, &Attempt)| {
            let held: u32 = self.hosts.keys().map(|host| attempt.slots_on(host)).sum();
            held > self.status(job).min_parallelism
        };
        let can_start = self.attempts.contains_key(&id) || self.attempts.iter().any(has_spares);
        assert!(can_start, "an admitted job does not start");
        Some(id)
    }

    pub fn checkpoint(&mut self, job: &str) {
        self.names += 1;
        let (id, epoch) = (self.names.into(), self.attempts[job].epoch);
        let checkpoint = Completed { id, epoch, bytes: 0, duration: Duration::ZERO };
        self.offer(Event::Completed { job: job.into(), checkpoint }).unwrap();
        assert_eq!(self.stored[job].checkpoint.unwrap().id, id);
    }

    /// Carries out the move that was ordered, and returns the new parallelism.
    pub fn finish_move(&mut self, job: &str) -> Option<u32> {
        self.attempts[job].next.as_ref()?;
        self.end(job, Ending::Suspended);
        self.attempts.get(job)?;
        self.update(job, Update::Running);
        Some(self.status(job).parallelism)
    }

    pub fn update(&mut self, job: &str, update: Update) {
        self.deliver(Event::Updated { job: job.into(), epoch: self.attempts[job].epoch, update });
    }

    pub fn end(&mut self, job: &str, ending: Ending) {
        let epoch = self.attempts.remove(job).unwrap().epoch;
        self.deliver(Event::Ended { job: job.into(), epoch, ending });
    }

    /// Lets time pass until the scheduler's deadline, and returns how much.
    pub fn wait(&mut self) -> u64 {
        let pause = self.scheduler.deadline().map_or(0, |at| at.saturating_sub(self.now));
        self.now += pause;
        self.deliver(Event::Tick);
        pause
    }

    pub fn restart_job_manager(&mut self) {
        (self.attempts, self.hosts, self.missed, self.echoes) = Default::default();
        // The next host's clock may be behind.
        self.now = self.now.saturating_sub(500);
        self.scheduler = Scheduler::recover(self.stored.values().cloned().collect(), self.now);
        self.deliver(Event::Tick);
    }

    pub fn step(&mut self, random: &mut StdRng) -> Option<()> {
        self.now += random.random_range(0..50);
        let platform = *PLATFORMS.choose(random)?;
        let running = self.attempts.keys().choose(random).cloned();
        let min = random.random_range(1..5);
        let max = min + random.random_range(0..2) * 3;
        match random.random_range(0..60) {
            0..7 => _ = self.join(random.random_range(1..4), platform),
            7..10 => self.disconnect(self.hosts.keys().choose(random)?.clone()),
            10 => self.leave(self.hosts.keys().choose(random)?.clone()),
            11..18 => {
                let platform = random.random_bool(0.5).then_some(platform);
                self.submit((min, max), platform)?;
            }
            18..20 => {
                self.deliver(Event::Cancel { job: self.stored.keys().choose(random)?.clone() })
            }
            20..25 => self.update(&running?, Update::Running),
            25..28 => self.checkpoint(&running?),
            28..35 => self.end(&running?, Ending::Transient("a peer is gone".into())),
            35..38 => self.end(&running?, crash(random.random())),
            38 => self.end(&running?, Ending::Fatal("a bad row".into())),
            39 => self.end(&running?, Ending::Finished(self.now)),
            40..43 => {
                self.end(&running.filter(|job| self.attempts[job].is_aborted)?, Ending::Aborted)
            }
            43..47 => self.deliver(self.echoes.choose(random)?.clone()),
            47..51 => _ = self.wait(),
            51..54 => self.deliver(Event::Rescale { job: running?, min, max }),
            54..58 => _ = self.finish_move(&running?),
            58 => {
                let job = running?;
                let (epoch, _) = self.attempts.get_mut(&job)?.next.take()?;
                self.deliver(Event::MoveFailed { job, epoch, cause: "the store is down".into() });
            }
            _ => self.restart_job_manager(),
        }
        Some(())
    }
}

pub fn crash(was_killed: bool) -> Ending {
    Ending::Crashed(Crash { cause: "it died".into(), was_killed, is_hosts_fault: false })
}
