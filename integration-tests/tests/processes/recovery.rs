//! Whatever is killed, frozen or stalled, each result is committed exactly once.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::failover::{finish, start_endless};
use crate::harness::{Cluster, Process, Sandbox, eventually};
use crate::payments::assert_exact;

pub const ROWS: u64 = 40_000;
/// Rows per second, for runs that must not end by themselves and for those that should.
pub const SLOW: u64 = 1000;
pub const FAST: u64 = 1_000_000;

/// Submits a job that takes at least `seconds`.
fn submit(cluster: &Cluster, parallelism: u32, seconds: u64) -> Process {
    let rate = ROWS / seconds;
    cluster.submit(&format!("test-job -p {parallelism} -- payments {ROWS} {rate} --output out"))
}

pub fn checkpoints(job: &Value) -> u64 {
    job["checkpoints"]["completed"].as_u64().unwrap()
}

pub fn has_checkpoint(job: &Value) -> bool {
    checkpoints(job) > 1
}

#[track_caller]
fn await_end_of(worker: Pid) {
    eventually("a worker to end", || {
        let mut ps = std::process::Command::new("ps");
        let state = ps.args(["-o", "stat=", "-p", &worker.to_string()]).output().unwrap().stdout;
        matches!(state.first(), None | Some(b'Z')).then_some(())
    });
}

fn kill_at_random(seed: u64) {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(seed));
    let mut cluster = Cluster::start(&sandbox, &[2, 1, 2]);
    sandbox.run(&format!("test-job payments {ROWS} {FAST} --output calm")).succeeded();

    let mut job = submit(&cluster, 4, 8);
    let mut status = cluster.job_when("it is submitted", |job| job["end-time"] == -1);
    for fault in 0..12 {
        // Some faults hit a job that is still recovering, but not so many that it gives up.
        if fault % 3 == 0 {
            let before = checkpoints(&status);
            cluster.job_when("progress", |job| checkpoints(job) > before || job["end-time"] != -1);
        }
        sleep(Duration::from_millis(random.random_range(0..600)));
        if job.has_ended() {
            break;
        }
        let victim = random.random_range(0..cluster.task_managers.len());
        if random.random_bool(0.5) {
            drop(cluster.task_managers.remove(victim));
            cluster.add_task_manager("--slots 2");
        } else {
            let workers: Vec<_> =
                cluster.task_managers.iter().flat_map(Process::children).collect();
            workers.get(victim % workers.len().max(1)).map(|&pid| kill_process(pid, Signal::KILL));
        }
        status = cluster.job_when("its status", |_| true);
    }
    let ran = job.wait().succeeded();
    assert!(status["restarts"].as_u64() >= Some(2), "seed {seed}: {status}");
    assert!(ran.stderr.contains("Restart "), "{}", ran.stderr);
    assert_exact(&sandbox, "out", ROWS);
    assert!(sandbox.committed("out") == sandbox.committed("calm"));
}

/// `MILLRACE_TEST_SEEDS=N` runs more schedules.
#[test]
fn killing_task_managers_and_workers_changes_no_result() {
    let seeds = std::env::var("MILLRACE_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(kill_at_random);
}

#[test]
fn a_killed_embedded_job_resumes_at_any_parallelism() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(1));
    let job = |parallelism, rate| {
        format!("test-job payments {ROWS} {rate} --output out -p {parallelism}")
    };
    for parallelism in [2, 1, 3, 5, 1] {
        let before = sandbox.committed("out/rows").len();
        let mut process = sandbox.start(&job(parallelism, SLOW));
        eventually("more output", || {
            assert!(!process.has_ended(), "{}", process.stderr());
            (sandbox.committed("out/rows").len() > before + 500).then_some(())
        });
        sleep(Duration::from_millis(random.random_range(0..100)));
    }
    let ran = sandbox.run(&job(3, FAST)).succeeded();
    assert!(ran.stderr.contains("resumed from checkpoint"), "{}", ran.stderr);
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_cancelled_job_goes_on_from_its_checkpoint_at_any_parallelism() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2, 2, 1]);
    let job =
        |flags: &str, rate| format!("test-job {flags} -- payments {ROWS} {rate} --output out");
    let mut from = String::new();
    for parallelism in [2, 1, 3, 5] {
        cluster.submit(&job(&format!("-d -p {parallelism} {from}"), SLOW)).wait().succeeded();
        let status = cluster.job_when("a checkpoint", has_checkpoint);
        let own = format!("--from-savepoint {}", status["checkpoints"]["folder"].as_str().unwrap());
        if parallelism == 1 {
            for twin in [&own, &from] {
                cluster
                    .submit(&job(twin, SLOW))
                    .wait()
                    .failed(&["has not ended", "millrace cancel"]);
            }
        }
        from = own;
        assert_eq!(cluster.run("cancel test-job --json").json()["state"], "CANCELED");
    }
    cluster.submit(&job(&format!("-p 4 {from}"), FAST)).wait().succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_job_waits_visibly_for_the_slots_that_it_has_lost() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1, 1]);
    let job = submit(&cluster, 2, 5);
    cluster.job_when("a checkpoint", has_checkpoint);
    let worker = cluster.task_managers[1].children()[0];
    cluster.task_managers.pop();
    cluster.job_when("it waits", |job| job["state"] == "WAITING" && job["missing-slots"] == 1);
    let status = cluster.run("status test-job").succeeded().stdout;
    assert!(status.contains("needs 2 and lacks 1") && status.contains("was lost"), "{status}");
    await_end_of(worker);
    cluster.add_task_manager("--slots 1");
    job.wait().succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_new_job_manager_adopts_the_jobs_in_its_data_folder() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1, 2]);
    let job = submit(&cluster, 3, 5);
    cluster.job_when("a checkpoint", has_checkpoint);
    cluster.replace_job_manager(0);
    let ran = job.wait().succeeded();
    assert!(ran.stderr.contains("restarts: 0"), "{}", ran.stderr);
    assert_exact(&sandbox, "out", ROWS);

    cluster.replace_job_manager(0);
    assert_eq!(cluster.run("status test-job --json").json()["state"], "FINISHED");
}

#[test]
fn a_frozen_host_is_replaced_and_does_no_harm_when_it_wakes() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_with(&sandbox, &[1, 1], "--heartbeat-timeout 2s");
    start_endless(&cluster, "-p 2");
    cluster.add_task_manager("--slots 1");
    let worker = cluster.task_managers[0].children()[0];
    let frozen = [worker, cluster.task_managers[0].pid()];
    let signal = |signal| frozen.iter().for_each(|&pid| _ = kill_process(pid, signal));
    signal(Signal::STOP);
    let stuck = cluster.job_when("a restart", |job| job["restarts"] != 0);
    cluster.job_when("progress", |job| checkpoints(job) > checkpoints(&stuck));
    signal(Signal::CONT);
    eventually("it to rejoin", || (cluster.get("/overview")["taskmanagers"] == 3).then_some(()));
    await_end_of(worker);
    finish(&sandbox, &cluster);
}

#[test]
fn what_a_woken_worker_wrote_is_removed_however_the_job_ends() {
    for ending in ["stop test-job", "stop test-job --drain"] {
        let sandbox = Sandbox::new();
        let cluster = Cluster::start(&sandbox, &[1, 1]);
        start_endless(&cluster, "-p 2");
        let file = eventually("a file", || sandbox.files("out/rows").pop());
        let lineage = file.file_name().unwrap().to_str().unwrap().split('-').nth(1).unwrap();
        let piece = file.with_file_name(format!(".part-{lineage}-1-0-000000.txt.0"));
        std::fs::write(&piece, "from the attempt with epoch 1\n").unwrap();
        cluster.run(ending).succeeded();
        assert!(!piece.exists(), "{ending}");
    }
}

#[test]
fn a_channel_that_is_blocked_for_alignment_holds_up_no_other() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2, 2]);
    let ran = cluster.submit("test-job -p 4 -- stall 600").wait().succeeded();
    assert!(ran.stdout.contains(&format!("sum {}\n", (0..600).sum::<u64>())), "{}", ran.stdout);
    // One of the two is not the receiver's, and has sent its ballast over gRPC.
    let senders: HashSet<_> = ran.stdout.lines().filter(|l| l.starts_with("ballast")).collect();
    assert_eq!(senders.len(), 2, "{}", ran.stdout);
    let status = cluster.job_when("its end", |job| job["state"] == "FINISHED");
    assert!(status["restarts"] == 0 && checkpoints(&status) > 2, "{status}");
}
