//! Runs the scheduler against a world of random failures, and checks each command that it gives.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_runtime::control::Completed;
use rand::prelude::*;

use super::job::{MAX_CRASHES, MAX_OWN_CRASHES};
use super::*;

const PLATFORMS: [&str; 2] = ["x86_64-linux", "aarch64-linux"];

#[derive(Default)]
struct World {
    scheduler: Scheduler,
    now: u64,
    hosts: BTreeMap<String, Registration>,
    /// What would survive a crash of the job manager.
    stored: BTreeMap<String, JobRecord>,
    /// By job.
    attempts: BTreeMap<String, Attempt>,
    epochs: BTreeMap<String, u64>,
    /// Delivered events that may come again.
    echoes: Vec<Event>,
    names: u32,
}

struct Attempt {
    epoch: u64,
    workers: Vec<Placement>,
    is_aborted: bool,
}

impl World {
    fn deliver(&mut self, event: Event) {
        if !matches!(event, Event::Joined { .. } | Event::Submitted(_)) {
            self.echoes.push(event.clone());
        }
        for command in self.scheduler.handle(event, self.now) {
            match command {
                Command::Store(record) => self.store(*record),
                Command::Deploy(record) => self.deploy(*record),
                Command::Abort(job) => self.attempts.get_mut(&job).unwrap().is_aborted = true,
                Command::Show(status) => assert_eq!(status.state, self.status(&status.id).state),
                Command::Forget(record) => {
                    let id = record.status.unwrap().id;
                    assert!(self.status(&id).state().has_ended());
                    self.stored.remove(&id);
                }
            }
        }
        for attempt in self.attempts.values() {
            let is_whole = attempt.workers.iter().all(|w| self.hosts.contains_key(&w.task_manager));
            assert!(is_whole || attempt.is_aborted, "an attempt goes on without a worker");
        }
        for (id, record) in &self.stored {
            let status = self.status(id);
            let free = self.free_slots(record.platform.as_deref());
            assert!(status.state() != JobState::Waiting || free < status.parallelism);
        }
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
        for Placement { task_manager, slots } in &workers {
            assert!((1..=self.free_on(task_manager)).contains(slots), "a slot is used twice");
            assert!(record.platform.iter().all(|p| *p == self.hosts[task_manager].platform));
        }
        let attempt = Attempt { epoch: record.epoch, workers, is_aborted: false };
        assert!(self.attempts.insert(id, attempt).is_none(), "a job has two attempts");
    }

    fn status(&self, job: &str) -> &JobStatus {
        self.stored[job].status.as_ref().unwrap()
    }

    fn free_on(&self, host: &str) -> u32 {
        let workers = self.attempts.values().flat_map(|attempt| &attempt.workers);
        let used: u32 = workers.filter(|w| w.task_manager == host).map(|w| w.slots).sum();
        self.hosts[host].slots - used
    }

    fn free_slots(&self, platform: Option<&str>) -> u32 {
        let hosts =
            self.hosts.iter().filter(|(_, host)| platform.is_none_or(|p| p == host.platform));
        hosts.map(|(id, _)| self.free_on(id)).sum()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        self.names.to_string()
    }

    fn join(&mut self, slots: u32, platform: &str) {
        let task_manager = self.name();
        let registration = Registration { slots, platform: platform.into(), ..Default::default() };
        self.hosts.insert(task_manager.clone(), registration.clone());
        self.deliver(Event::Joined { task_manager, registration });
    }

    fn submit(&mut self, parallelism: u32, platform: Option<&str>) -> Option<String> {
        let id = self.name();
        let status = JobStatus { id: id.clone(), parallelism, ..JobStatus::default() };
        let (status, platform) = (Some(status), platform.map(String::from));
        let record = JobRecord { status, platform, lineage: id.clone(), ..JobRecord::default() };
        self.scheduler.admit(&record).ok()?;
        self.deliver(Event::Submitted(Box::new(record)));
        assert!(self.attempts.contains_key(&id), "an admitted job does not start");
        Some(id)
    }

    fn update(&mut self, job: &str, update: Update) {
        self.deliver(Event::Updated { job: job.into(), epoch: self.attempts[job].epoch, update });
    }

    fn end(&mut self, job: &str, ending: Ending) {
        let epoch = self.attempts.remove(job).unwrap().epoch;
        self.deliver(Event::Ended { job: job.into(), epoch, ending });
    }

    /// Lets time pass until the next restart, and returns how much.
    fn wait(&mut self) -> u64 {
        let pause = self.scheduler.deadline().map_or(0, |at| at.saturating_sub(self.now));
        self.now += pause;
        self.deliver(Event::Tick);
        pause
    }

    fn restart_job_manager(&mut self) {
        (self.attempts, self.hosts) = Default::default();
        // The next host's clock may be behind.
        self.now = self.now.saturating_sub(500);
        self.scheduler = Scheduler::recover(self.stored.values().cloned().collect(), self.now);
        self.deliver(Event::Tick);
    }

    fn step(&mut self, random: &mut StdRng) -> Option<()> {
        self.now += random.random_range(0..50);
        let platform = *PLATFORMS.choose(random)?;
        let running = self.attempts.keys().choose(random).cloned();
        match random.random_range(0..50) {
            0..7 => self.join(random.random_range(1..4), platform),
            7..11 => {
                let task_manager = self.hosts.keys().choose(random)?.clone();
                self.hosts.remove(&task_manager);
                self.deliver(Event::Left { task_manager });
            }
            11..18 => {
                let platform = random.random_bool(0.5).then_some(platform);
                self.submit(random.random_range(1..5), platform)?;
            }
            18..20 => {
                self.deliver(Event::Cancel { job: self.stored.keys().choose(random)?.clone() })
            }
            20..25 => self.update(&running?, Update::Running),
            25..28 => self.update(&running?, checkpoint()),
            28..35 => self.end(&running?, Ending::Transient("a peer is gone".into())),
            35..38 => self.end(&running?, crash(random.random())),
            38 => self.end(&running?, Ending::Fatal("a bad row".into())),
            39 => self.end(&running?, Ending::Finished(self.now)),
            40..43 => {
                self.end(&running.filter(|job| self.attempts[job].is_aborted)?, Ending::Aborted)
            }
            43..47 => self.deliver(self.echoes.choose(random)?.clone()),
            47..49 => _ = self.wait(),
            _ => self.restart_job_manager(),
        }
        Some(())
    }
}

fn checkpoint() -> Update {
    Update::Checkpoint(Completed { id: 1, epoch: 0, bytes: 0, duration: Duration::ZERO })
}

fn crash(was_killed: bool) -> Ending {
    Ending::Crashed(Crash { cause: "it died".into(), was_killed })
}

fn one_job() -> (World, String) {
    let mut world = World::default();
    world.join(1, PLATFORMS[0]);
    let job = world.submit(1, None).unwrap();
    (world, job)
}

#[test]
fn no_schedule_of_failures_breaks_a_rule_or_strands_a_job() {
    for seed in 0..1000 {
        println!("seed {seed}");
        let (mut world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        (0..100).for_each(|_| _ = world.step(&mut random));

        PLATFORMS.iter().for_each(|platform| world.join(4, platform));
        while !world.attempts.is_empty() || world.scheduler.deadline().is_some() {
            match world.attempts.keys().next().cloned() {
                Some(job) => world.end(&job, Ending::Finished(world.now)),
                None => _ = world.wait(),
            }
        }
        assert!(world.stored.keys().all(|job| world.status(job).state().has_ended()));
    }
}

#[test]
fn the_pause_doubles_to_a_limit_until_a_checkpoint_completes() {
    let (mut world, job) = one_job();
    let fail = |world: &mut World| {
        world.end(&job, Ending::Transient("the broker is down".into()));
        world.wait()
    };
    let pauses: Vec<_> = (0..100).map(|_| fail(&mut world)).collect();
    assert_eq!((&pauses[..4], pauses[99]), (&[0, 100, 200, 400][..], 30_000));
    world.update(&job, checkpoint());
    assert_eq!(fail(&mut world), 0);
}

#[test]
fn crashes_end_a_job_only_if_no_checkpoint_comes_between() {
    for (was_killed, limit) in [(false, MAX_OWN_CRASHES), (true, MAX_CRASHES)] {
        let (mut world, job) = one_job();
        for crashes in [limit - 1, limit] {
            world.update(&job, checkpoint());
            for _ in 0..crashes {
                world.end(&job, crash(was_killed));
                world.wait();
            }
        }
        assert_eq!(world.status(&job).state(), JobState::Failed);
    }
}

#[test]
fn a_restarting_job_keeps_its_claim_to_slots() {
    let (mut world, job) = one_job();
    (0..2).for_each(|_| world.end(&job, crash(true)));
    assert_eq!((world.free_slots(None), world.submit(1, None)), (1, None));
}

#[test]
fn only_the_latest_ended_jobs_are_remembered() {
    let (mut world, oldest) = one_job();
    world.join(1, PLATFORMS[0]);
    for _ in 0..2 * HISTORY {
        let job = world.submit(1, None).unwrap();
        world.end(&job, Ending::Finished(0));
    }
    assert!(world.stored.len() == HISTORY + 1 && world.stored.contains_key(&oldest));
}
