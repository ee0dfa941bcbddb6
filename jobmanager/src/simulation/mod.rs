//! Seeded schedules of faults against the control plane.
//!
//! The Raft replicas, the scheduler and the checkpoint coordinators are the real ones. Disks, the
//! network, task managers and the driver between them are models. The `oracle` sees all of it.

mod controller;
mod host;
mod member;
mod oracle;
mod reign;
mod scale;
mod world;

use std::panic::catch_unwind;

use self::world::World;

/// A mistake that the models make on purpose, to show that the oracle would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// The leader acts on a record without waiting for a quorum to have it.
    NoWaitForQuorum,
    /// A controller commits output before its checkpoint is recorded.
    CommitsUnrecorded,
    /// A member that has lost its disk votes under its former id.
    EmptyMemberKeepsId,
}

const FAULTY_ROUNDS: usize = 60;

fn run(seed: u64, bug: Option<Bug>) -> World {
    let mut world = World::new(seed, bug);
    (0..FAULTY_ROUNDS).for_each(|_| world.faulty_round());
    world.heal();
    world
}

/// `MILLRACE_TEST_SEEDS=N` runs N thousand schedules.
#[test]
fn no_schedule_of_faults_loses_a_job_or_a_checkpoint_or_commits_twice() {
    let thousands = std::env::var("MILLRACE_TEST_SEEDS").map_or(2, |it| it.parse().unwrap());
    let (mut reigns, mut commits, mut adoptions, mut replacements) = (0, 0, 0, 0);
    for seed in 0..thousands * 1000 {
        let world = catch_unwind(|| run(seed, None)).unwrap_or_else(|_| panic!("seed {seed}"));
        let tally = world.shared.oracle.tally;
        (reigns, commits) = (reigns + tally.reigns, commits + tally.commits);
        (adoptions, replacements) = (adoptions + tally.adoptions, replacements + tally.lost_disks);
    }
    println!("{reigns} reigns, {commits} commits, {adoptions} adoptions, {replacements} disks");
    // Schedules in which nothing happens would prove nothing.
    assert!([reigns, commits, adoptions, replacements].iter().all(|&n| n > thousands * 200));
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, complaint) in [
        (Bug::NoWaitForQuorum, "an acknowledged job is lost"),
        (Bug::CommitsUnrecorded, "committed output is not covered"),
        (Bug::EmptyMemberKeepsId, "lacks what it has acknowledged"),
    ] {
        let mut failures = (0..2000).filter_map(|seed| catch_unwind(|| run(seed, Some(bug))).err());
        let says = |failure| millrace_runtime::Error::from_panic(failure).to_string();
        assert!(failures.any(|failure| says(failure).contains(complaint)), "{bug:?} went unseen");
    }
}
