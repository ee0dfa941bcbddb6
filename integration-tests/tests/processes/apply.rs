//! `millrace apply`, through a job's versions.

use crate::harness::{Cluster, Ran, Sandbox, executable};
use crate::payments::assert_exact;

const ROWS: u64 = 20_000;

fn apply(cluster: &Cluster, flags: &str, arguments: &str) -> Ran {
    cluster.run(&format!("apply pay {} {flags} -- {arguments}", executable("test-job").display()))
}

fn versions(cluster: &Cluster) -> usize {
    cluster.get("/jobs/overview")["jobs"].as_array().unwrap().len()
}

fn wait_for_checkpoints(cluster: &Cluster) {
    cluster.job_when("checkpoints", |job| job["checkpoints"]["completed"].as_u64() > Some(3));
}

#[test]
fn a_compiled_job_is_submitted_once_and_keeps_its_state_through_every_version() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let at = |rate: u64| format!("payments {ROWS} {rate} --output out");
    let said = |ran: Ran| ran.succeeded().stdout;

    assert!(said(apply(&cluster, "-p 1", &at(50))).contains("from the beginning"));
    assert!(said(apply(&cluster, "-p 1", &at(50))).contains("unchanged"));
    assert!(said(apply(&cluster, "-p 2", &at(50))).contains("parallelism 2"));
    assert_eq!(versions(&cluster), 1);
    wait_for_checkpoints(&cluster);

    apply(&cluster, "", "nonsense").failed(&["there is no job `nonsense`"]);
    assert_eq!(cluster.get("/jobs/pay")["state"], "RUNNING");
    apply(&cluster, "--drop-state nonsense", &at(50)).failed(&["no state of", "state is safe"]);
    assert!(said(apply(&cluster, "", &at(50))).contains("savepoints"), "a rollback resumes");
    wait_for_checkpoints(&cluster);
    cluster.run("cancel pay").succeeded();

    apply(&cluster, "-p 2", &at(1_000_000)).succeeded();
    cluster.job_when("its end", |job| job["state"] == "FINISHED");
    assert!(said(apply(&cluster, "", &at(50))).contains("has finished"));
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_script_waits_for_slots_and_a_mistake_in_it_stops_nothing() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[]);
    let write = |rate: u64, more: &str| {
        let script = format!(
            "SET 'pipeline.name' = 'overruled';
             CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
               'fields.n.kind' = 'sequence', 'fields.n.start' = '1000', 'fields.n.end' = '9999');
             CREATE TABLE copies (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json');
             INSERT INTO copies SELECT n FROM numbers; {more}"
        );
        std::fs::write(sandbox.path("job.sql"), script).unwrap();
    };
    let words = "apply copy job.sql -D execution.checkpointing.interval=50ms";
    write(20, "");
    assert_eq!(cluster.run(&format!("{words} --timeout 1s")).code, Some(3));
    let waiting = sandbox.spawn(cluster.command().args(words.split(' ')));
    cluster.add_task_manager("--slots 1");
    waiting.wait().succeeded();
    wait_for_checkpoints(&cluster);

    write(20, "SELECT m FROM numbers;");
    cluster.run(words).failed(&["m"]);
    write(20, "SELECT n FROM numbers;");
    cluster.run(words).failed(&["exactly one job"]);
    assert_eq!(cluster.run("status copy --json").json()["state"], "RUNNING");

    write(1_000_000, "");
    cluster.run(words).succeeded();
    cluster.job_when("its end", |job| job["state"] == "FINISHED");
    let expected: Vec<_> = (1000..=9999).map(|n| format!("{{\"n\":{n}}}")).collect();
    assert!(sandbox.committed("out") == expected);
}

#[test]
fn a_job_gets_anothers_spare_slots_and_is_not_stopped_for_a_version_without_room() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[3]);
    let script =
        "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '9');
                  CREATE TABLE void (n INT) WITH ('connector' = 'blackhole');
                  INSERT INTO void SELECT n FROM numbers;";
    std::fs::write(sandbox.path("job.sql"), script).unwrap();
    cluster.run("apply elastic job.sql --max-parallelism 16").succeeded();
    cluster.run("apply fixed job.sql -p 2").succeeded();
    assert_eq!(cluster.get("/jobs/elastic")["parallelism"], 1);

    let larger = "apply fixed job.sql -p 3 -D execution.checkpointing.interval=1s --timeout 2s";
    assert_eq!(cluster.run(larger).code, Some(3));
    let larger = "apply fixed job.sql -D parallelism.default=3 --timeout 2s";
    assert_eq!(cluster.run(larger).code, Some(3));
    assert_eq!(cluster.get("/jobs/fixed")["state"], "RUNNING");
}
