//! Three job managers: whichever of them is lost, jobs run on and clients ride through.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Process, Sandbox, eventually};
use crate::payments::assert_exact;
use crate::recovery::{FAST, ROWS, checkpoints, has_checkpoint};

/// Starts a job that does not end before [`finish`].
pub fn start_endless(cluster: &Cluster, flags: &str) -> Value {
    let job = format!("test-job -d {flags} -- payments {ROWS} 100 --output out");
    cluster.submit(&job).wait().succeeded();
    cluster.job_when("a checkpoint", has_checkpoint)
}

/// Stops that job, runs the rest of it at full speed, and checks all of its output.
pub fn finish(sandbox: &Sandbox, cluster: &Cluster) {
    let savepoint = cluster.run("stop test-job").succeeded().stdout;
    let job =
        format!("test-job --from-savepoint {savepoint} -- payments {ROWS} {FAST} --output out");
    cluster.submit(&job).wait().succeeded();
    assert_exact(sandbox, "out", ROWS);
}

/// Waits for two more checkpoints, of which at least one has begun after now.
#[track_caller]
pub fn progress(cluster: &Cluster) -> Value {
    let before = checkpoints(&cluster.job_when("its status", |_| true));
    cluster.job_when("progress", |job| checkpoints(job) > before + 1)
}

fn workers(cluster: &Cluster) -> Vec<rustix::process::Pid> {
    cluster.task_managers.iter().flat_map(Process::children).collect()
}

fn await_ready(cluster: &mut Cluster, member: usize) {
    cluster.url = cluster.urls[member].clone();
    eventually("it to be ready", || {
        (cluster.request("GET", "/readyz", None).0 == 200).then_some(())
    });
}

#[test]
fn each_new_leader_adopts_the_running_workers() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1, 2], "");
    start_endless(&cluster, "-p 3");
    let before = workers(&cluster);
    for _ in 0..2 {
        let leader = cluster.leader();
        cluster.kill_job_manager(leader);
        progress(&cluster);
        cluster.replace_job_manager(leader);
        await_ready(&mut cluster, leader);
    }
    let frozen = cluster.leader();
    cluster.job_managers[frozen].signal(Signal::STOP);
    progress(&cluster);
    cluster.job_managers[frozen].signal(Signal::CONT);
    await_ready(&mut cluster, frozen);
    let status = progress(&cluster);
    assert_eq!((&status["restarts"], workers(&cluster)), (&0.into(), before), "{status}");
    finish(&sandbox, &cluster);
}

#[test]
fn rows_flow_without_a_leader_and_none_that_is_printed_is_lost_or_repeated() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1], "");
    let mut job = cluster.submit("test-job -- print 1000000 --rate 500");
    cluster.job_when("a checkpoint", has_checkpoint);
    let logs = sandbox.spawn(cluster.command().args(["logs", "test-job", "--follow"]));
    let printed = |process: &Process| process.stdout().lines().count();
    let mut more = |what| {
        let before = printed(&job).max(printed(&logs));
        eventually(what, || {
            assert!(!job.has_ended(), "{}", job.stderr());
            (printed(&job).min(printed(&logs)) > before + 100).then_some(())
        });
    };
    more("output");
    let first = cluster.leader();
    cluster.kill_job_manager(first);
    more("output from the second leader");

    cluster.kill_job_manager((first + 1) % 3);
    cluster.url = cluster.urls[(first + 2) % 3].clone();
    eventually("no leader", || (cluster.request("GET", "/readyz", None).0 == 503).then_some(()));
    assert_eq!(cluster.request("GET", "/healthz", None).0, 200);
    let beat = || std::fs::read_to_string(sandbox.path("printed")).ok()?.parse::<u64>().ok();
    let stalled_at = eventually("the job's count", beat);
    eventually("rows to flow", || beat().filter(|&row| row > stalled_at + 1000));

    cluster.replace_job_manager((first + 1) % 3);
    more("output from the third leader");
    assert_eq!(cluster.run("stop test-job --json").json()["restarts"], 0);
    let (attached, followed) = (job.wait().succeeded().stdout, logs.wait().succeeded().stdout);
    assert!(attached.lines().zip(0..).all(|(line, n)| line.parse() == Ok(n)));
    assert!(attached == followed);
}

#[test]
fn members_that_come_back_empty_are_filled_again() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1], "");
    start_endless(&cluster, "");
    for member in 0..3 {
        cluster.kill_job_manager(member);
        std::fs::remove_dir_all(sandbox.path(&Cluster::data_folder(member))).unwrap();
        cluster.replace_job_manager(member);
        await_ready(&mut cluster, member);
        let artifacts = format!("{}/artifacts", Cluster::data_folder(member));
        let is_whole = |file: &std::path::PathBuf| file.file_name().unwrap().len() == 64;
        assert!(sandbox.files(&artifacts).iter().any(is_whole), "ready without the artifact");
    }
    // The next task manager can get the job only from a member that had to fetch it.
    cluster.task_managers.clear();
    cluster.add_task_manager("--slots 1");
    progress(&cluster);
    finish(&sandbox, &cluster);
}

#[test]
fn jobs_resume_after_every_process_was_killed() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1, 1], "");
    start_endless(&cluster, "-p 2");
    (0..3).for_each(|member| cluster.kill_job_manager(member));
    cluster.task_managers.clear();
    (0..3).for_each(|member| cluster.replace_job_manager(member));
    cluster.add_task_manager("--slots 2");
    assert_eq!(progress(&cluster)["restarts"], 1);
    finish(&sandbox, &cluster);
}

#[test]
fn a_submission_that_loses_its_leader_starts_one_job() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[2], "");
    let leader = cluster.leader();
    let job = cluster.submit(&format!("test-job -- payments {ROWS} {FAST} --output out"));
    // The first process is the one that describes the job, before it is accepted.
    let has_begun = || !workers(&cluster).is_empty() || sandbox.path("out").exists();
    eventually("the submission to be under way", || has_begun().then_some(()));
    cluster.kill_job_manager(leader);
    job.wait().succeeded();
    assert_eq!(cluster.get("/jobs/overview")["jobs"].as_array().unwrap().len(), 1);
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_table_is_read_through_a_follower_and_across_an_election() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1], "");
    cluster.submit("click-table -d").wait().succeeded();
    cluster.job_when("it runs", |job| job["state"] == "RUNNING");
    let leader = cluster.leader();
    let query = format!("query click-table totals /cart --cluster {}", cluster.url);
    let before = cluster.run(&query).json()["value"].as_u64();
    cluster.kill_job_manager(leader);
    assert!(cluster.run(&query).json()["value"].as_u64() >= before);
    assert!(cluster.run("list").succeeded().stdout.contains("(out of reach)"));
}

#[test]
fn peers_that_make_no_group_are_refused() {
    let sandbox = Sandbox::new();
    let start = |flags| sandbox.run(&format!("millrace jobmanager --listen 127.0.0.1:0 {flags}"));
    start("--peers 127.0.0.1:1,127.0.0.1:2").failed(&["one, three or five"]);
    start("--peers 127.0.0.1:1,127.0.0.1:2,127.0.0.1:3").failed(&["not in --peers", "--advertise"]);
}
