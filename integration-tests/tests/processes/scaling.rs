//! Jobs that change their slots while they run.

use rustix::process::Signal;
use serde_json::Value;

use crate::failover::{finish, progress, start_endless};
use crate::harness::{Cluster, Sandbox};
use crate::payments::assert_exact;
use crate::recovery::{FAST, ROWS, checkpoints, has_checkpoint};

/// Each checkpoint of a wide job syncs hundreds of files.
const SELDOM: &str = "-Dexecution.checkpointing.interval=2s";

#[track_caller]
fn runs_at(cluster: &Cluster, parallelism: u32) -> Value {
    cluster
        .job_when("it moves", |job| job["parallelism"] == parallelism && job["state"] == "RUNNING");
    progress(cluster)
}

#[test]
fn a_job_is_rescaled_up_and_down_without_a_restart() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2, 2]);
    start_endless(&cluster, "");
    cluster.run("rescale test-job -p 5").failed(&["needs 5, and 4 of", "-p 4"]);
    cluster.run("rescale test-job -p 0").failed(&["from 1 to 4096"]);
    cluster.run("rescale test-job -p 3 --max-parallelism 2").failed(&["--max-parallelism is 2"]);
    for parallelism in [4, 2, 2, 3] {
        let status = cluster.run(&format!("rescale test-job -p {parallelism} --json")).json();
        assert_eq!(status["parallelism"], parallelism);
        progress(&cluster);
    }
    let status = progress(&cluster);
    assert!(status["restarts"] == 0 && status["moves"] == 3, "{status}");
    finish(&sandbox, &cluster);
    cluster.run("rescale test-job -p 2").failed(&["has ended"]);
}

#[test]
fn a_terminated_task_manager_hands_its_work_over() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1, 1]);
    start_endless(&cluster, "-p 2");
    let terminate = |cluster: &mut Cluster| {
        let mut leaving = cluster.task_managers.remove(0);
        leaving.signal(Signal::TERM);
        leaving.wait().succeeded();
    };
    cluster.add_task_manager("--slots 1");
    terminate(&mut cluster);
    runs_at(&cluster, 2);

    // With nowhere to go, the job halts at a checkpoint.
    terminate(&mut cluster);
    cluster.job_when("it waits", |job| job["state"] == "WAITING" && job["missing-slots"] == 1);
    cluster.add_task_manager("--slots 1");
    let status = runs_at(&cluster, 2);
    assert!(status["restarts"] == 0 && status["moves"] == 2, "{status}");
    finish(&sandbox, &cluster);
}

#[test]
fn a_job_follows_the_slots_between_its_bounds() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[2]);
    assert_eq!(start_endless(&cluster, "--max-parallelism 3")["parallelism"], 2);
    cluster.add_task_manager("--slots 2");
    assert_eq!(runs_at(&cluster, 3)["restarts"], 0);
    cluster.task_managers.pop();
    assert_eq!(runs_at(&cluster, 2)["restarts"], 1);
    finish(&sandbox, &cluster);
}

#[test]
#[ignore = "takes minutes without optimisation; `make test-scale` runs it"]
fn sixteen_task_managers_give_exact_output_across_a_kill_and_a_rescale() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[4; 16]);
    let job = format!("test-job -d -p 64 -- payments {ROWS} 200 --output out {SELDOM}");
    cluster.submit(&job).wait().succeeded();
    cluster.job_when("a checkpoint", has_checkpoint);
    cluster.task_managers.swap_remove(5);
    cluster.add_task_manager("--slots 4");
    cluster.job_when("a restart", |job| job["restarts"] == 1 && job["state"] == "RUNNING");
    let before = checkpoints(&cluster.job_when("its status", |_| true));
    cluster.job_when("another checkpoint", |job| checkpoints(job) > before);
    assert_eq!(cluster.run("rescale test-job -p 45 --json").json()["parallelism"], 45);

    let savepoint = cluster.run("stop test-job").succeeded().stdout;
    let rest = format!("payments {ROWS} {FAST} --output out {SELDOM}");
    cluster
        .submit(&format!("test-job -p 64 --from-savepoint {savepoint} -- {rest}"))
        .wait()
        .succeeded();
    assert_exact(&sandbox, "out", ROWS);
}
