//! `savepoint`, `stop` and `--from-savepoint` on a cluster.

use std::time::Duration;

use millrace_integration_tests::payment;
use rustix::process::{Signal, kill_process};

use crate::failover::{progress, start_endless};
use crate::harness::{Cluster, Sandbox, executable};
use crate::payments::assert_exact;
use crate::recovery::{FAST, ROWS};

fn sum_of_totals(sandbox: &Sandbox) -> i64 {
    let total = |line: &String| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap();
    sandbox.committed("out/totals").iter().map(total).sum()
}

#[test]
fn a_savepoint_leaves_the_job_running_and_a_moved_one_starts_the_next() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2, 1]);
    start_endless(&cluster, "-p 3");
    let saved = cluster.run("savepoint test-job --json").json();
    assert!(saved["savepoint"].as_str().unwrap().contains("checkpoints/savepoints/"), "{saved}");
    std::fs::write(sandbox.path("file"), "").unwrap();
    cluster.run("stop test-job file/inside").failed(&["file/inside"]);
    assert_eq!(progress(&cluster)["savepoint"], saved["savepoint"]);

    let stopped = cluster.run("stop test-job kept --json").json();
    assert!(stopped["state"] == "FINISHED" && stopped["stopped"] == true, "{stopped}");
    assert_eq!(sandbox.committed("out/totals"), [] as [String; 0]);
    cluster.run("savepoint test-job").failed(&["FINISHED"]);
    std::fs::rename(stopped["savepoint"].as_str().unwrap(), sandbox.path("moved")).unwrap();
    let job = |flags| format!("test-job -s moved {flags} -- payments {ROWS} {FAST} --output out");
    cluster.submit(&job("--drop-state in-al")).wait().failed(&["no state of", "`in-all`"]);
    cluster.submit(&job("-p 2")).wait().succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn draining_fires_the_open_windows() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    start_endless(&cluster, "-p 2");
    cluster.job_when("rows", |job| job["rows-read"].as_u64() > Some(10));
    cluster.run("stop test-job --drain").succeeded();
    assert_drained(&sandbox, &cluster);
}

#[test]
fn a_drain_outlasts_the_leader() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[1], "");
    start_endless(&cluster, "");
    cluster.job_when("rows", |job| job["rows-read"].as_u64() > Some(10));
    // A frozen worker keeps the drain from ending.
    let (leader, worker) = (cluster.leader(), cluster.task_managers[0].children()[0]);
    kill_process(worker, Signal::STOP).unwrap();
    let stop = sandbox.spawn(cluster.command().args(["stop", "test-job", "--drain"]));
    // Mostly the order is stored by then. If not, the client gives it to the next leader.
    std::thread::sleep(Duration::from_millis(500));
    cluster.kill_job_manager(leader);
    kill_process(worker, Signal::CONT).unwrap();
    stop.wait().succeeded();
    assert_drained(&sandbox, &cluster);
}

#[track_caller]
fn assert_drained(sandbox: &Sandbox, cluster: &Cluster) {
    let rows = sandbox.committed("out/rows");
    let amount = |row: &String| payment(row[4..].parse().unwrap()).amount;
    assert_eq!((sum_of_totals(sandbox), rows.len() > 10), (rows.iter().map(amount).sum(), true));
    let status = cluster.run("status test-job --json").json();
    assert!(status["stopped"] == true && status["savepoint"].is_string(), "{status}");
    let job = executable("test-job");
    let applied =
        cluster.run(&format!("apply test-job {} -- payments 1 1 --output out", job.display()));
    applied.failed(&["--drain", "for good"]);
}

#[test]
fn state_is_dropped_only_on_request() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1]);
    start_endless(&cluster, "");
    cluster.job_when("rows", |job| job["rows-read"].as_u64() > Some(10));
    let savepoint = cluster.run("stop test-job").succeeded().stdout;
    let before = sandbox.committed("out/rows").len() as u64;

    let other = |flags| cluster.submit(&format!("clicks -s {savepoint} {flags}")).wait();
    other("").failed(&["in-all"]);
    other("--allow-non-restored-state").succeeded();

    let job = format!("-s {savepoint} --drop-state in-all -- payments {ROWS} {FAST} --output out");
    cluster.submit(&format!("test-job {job}")).wait().succeeded();
    let later = (before..ROWS).map(|n| payment(n).amount);
    assert_eq!(sum_of_totals(&sandbox), later.sum::<i64>());
}
