mod world;

use millrace_proto::JobState;
use rand::prelude::*;

use self::world::{PLATFORMS, World, crash};
use super::fleet::{ADOPTION_MS, RECONNECT_MS};
use super::growth::SETTLE_MS;
use super::history::HISTORY;
use super::setbacks::{MAX_CRASHES, MAX_OWN_CRASHES};
use super::*;

fn one_job() -> (World, String) {
    let mut world = World::default();
    world.join(1, PLATFORMS[0]);
    let job = world.submit((1, 1), None).unwrap();
    (world, job)
}

#[test]
fn no_schedule_of_failures_breaks_a_rule_or_strands_a_job() {
    for seed in 0..1000 {
        println!("seed {seed}");
        let (mut world, mut random) = (World::default(), StdRng::seed_from_u64(seed));
        (0..100).for_each(|_| _ = world.step(&mut random));

        PLATFORMS.iter().for_each(|platform| _ = world.join(4, platform));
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
    world.checkpoint(&job);
    assert_eq!(fail(&mut world), 0);
}

#[test]
fn crashes_end_a_job_only_if_no_checkpoint_comes_between() {
    for (was_killed, limit) in [(false, MAX_OWN_CRASHES), (true, MAX_CRASHES)] {
        let (mut world, job) = one_job();
        for crashes in [limit - 1, limit] {
            world.checkpoint(&job);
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
    assert_eq!((world.free_slots(None), world.submit((1, 1), None)), (1, None));
}

#[test]
fn only_the_latest_ended_jobs_are_remembered() {
    let (mut world, oldest) = one_job();
    world.join(1, PLATFORMS[0]);
    for _ in 0..2 * HISTORY {
        let job = world.submit((1, 1), None).unwrap();
        world.end(&job, Ending::Finished(0));
    }
    assert!(world.stored.len() == HISTORY + 1 && world.stored.contains_key(&oldest));
}

#[test]
fn a_job_restarts_only_if_its_task_manager_stays_away() {
    let (mut world, job) = one_job();
    let (task_manager, registration) =
        world.hosts.first_key_value().map(|(a, b)| (a.clone(), b.clone())).unwrap();
    world.restart_job_manager();
    assert_eq!(world.scheduler.deadline(), Some(world.now + ADOPTION_MS));
    world.deliver(Event::Arrived { task_manager: task_manager.clone(), session: 1, registration });
    assert_eq!((world.scheduler.deadline(), world.attempts[&job].is_aborted), (None, false));
    world.disconnect(task_manager);
    assert_eq!((world.wait(), world.attempts[&job].is_aborted), (RECONNECT_MS, true));
}

#[test]
fn a_lease_and_an_order_to_drain_outlast_the_leader() {
    let (mut world, job) = one_job();
    let (task_manager, registration) = world.hosts.clone().pop_first().unwrap();
    world.deliver(Event::Drain { job: job.clone(), into: "saved".into() });
    world.deliver(Event::Leased { job: job.clone(), term_ms: 700 });
    world.restart_job_manager();
    world.deliver(Event::Arrived { task_manager, session: 1, registration });
    assert_eq!(world.scheduler.record(&job).unwrap().drains_into.unwrap(), "saved");
    assert_eq!((world.wait(), world.status(&job).state()), (700, JobState::Cancelling));
}

#[test]
fn a_task_manager_that_comes_and_goes_is_trusted_ever_later() {
    let mut world = World::default();
    world.join(1, PLATFORMS[0]);
    let job = world.submit((1, 2), None).unwrap();
    world.update(&job, Update::Running);
    for doublings in 0..3 {
        let fickle = world.join(5, PLATFORMS[0]);
        assert_eq!((world.wait(), world.finish_move(&job)), (SETTLE_MS << doublings, Some(2)));
        world.leave(fickle);
        assert_eq!(world.finish_move(&job), Some(1));
    }
    assert_eq!(world.status(&job).restarts, 0);
}

#[test]
fn a_job_gives_up_its_spare_slots_only_to_one_that_can_then_start() {
    let mut world = World::default();
    world.join(4, PLATFORMS[0]);
    let elastic = world.submit((1, 16), None).unwrap();
    world.update(&elastic, Update::Running);
    assert_eq!(world.submit((4, 4), None), None);
    let fixed = world.submit((2, 2), Some(PLATFORMS[0])).unwrap();
    assert_eq!(world.finish_move(&elastic), Some(2));
    assert_eq!(world.status(&fixed).state(), JobState::Deploying);

    // The loss of these slots leaves too few for the large job, whatever the others do.
    let host = world.join(3, PLATFORMS[0]);
    let large = world.submit((3, 3), None).unwrap();
    world.disconnect(host);
    world.wait();
    world.end(&large, Ending::Aborted);
    assert_eq!(world.status(&large).state(), JobState::Waiting);
    assert_eq!(world.finish_move(&elastic), None);
}

#[test]
fn a_restart_keeps_the_hosts_that_it_can_until_that_has_failed() {
    let mut world = World::default();
    let hosts = [(); 4].map(|()| world.join(1, PLATFORMS[0]));
    let job = world.submit((2, 2), None).unwrap();
    let workers = |world: &World| {
        Vec::from_iter(world.status(&job).workers.iter().map(|it| it.task_manager.clone()))
    };
    world.disconnect(hosts[0].clone());
    world.wait();
    world.end(&job, Ending::Aborted);
    assert_eq!(workers(&world), [hosts[2].clone(), hosts[1].clone()]);
    world.end(&job, Ending::Transient("a disk is full".into()));
    world.wait();
    assert_eq!(workers(&world), [hosts[2].clone(), hosts[3].clone()]);
}
