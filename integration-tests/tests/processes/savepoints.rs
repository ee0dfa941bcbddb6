//! Stopping, moving and upgrading jobs, and checkpoints in adverse conditions.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::harness::{Cluster, Process, Ran, S3_BUCKET, Sandbox, Server, eventually};
use crate::payments::assert_exact;

const ROWS: u64 = 40_000;
const SLOW: u64 = 500;
const FAST: u64 = 1_000_000;

/// Sends SIGTERM to a job with a folder for savepoints once it `has_worked`, and gives the
/// savepoint's location.
pub fn stop_when(mut job: Process, has_worked: impl Fn(&Process) -> bool) -> (String, Ran) {
    eventually("some output", || {
        assert!(!job.has_ended(), "{}", job.stderr());
        has_worked(&job).then_some(())
    });
    job.signal(Signal::TERM);
    let ran = job.wait().succeeded();
    let savepoint = ran.stderr.lines().find_map(|line| line.strip_prefix("Savepoint: "));
    (savepoint.unwrap_or_else(|| panic!("{}", ran.stderr)).to_owned(), ran)
}

fn payments(rate: u64) -> String {
    format!("payments {ROWS} {rate} --output out")
}

#[test]
fn a_job_moves_from_embedded_to_a_cluster_and_back() {
    let sandbox = Sandbox::new();
    let rows = || sandbox.committed("out/rows").len();
    let job = sandbox.start(&format!("test-job {} -p 2 --savepoint-dir saved", payments(SLOW)));
    let (savepoint, _) = stop_when(job, |_| rows() > 100);
    assert_eq!(sandbox.uncommitted("out"), [] as [PathBuf; 0]);
    assert_eq!(sandbox.committed("out/totals"), [""; 0]);
    fs::rename(savepoint, sandbox.path("moved")).unwrap();

    let (cluster, before) = (Cluster::start(&sandbox, &[2, 1]), rows());
    let job = format!("test-job -d -p 3 --from-savepoint moved -- {}", payments(SLOW));
    cluster.submit(&job).wait().succeeded();
    fs::remove_dir_all(sandbox.path("moved")).unwrap();
    let status = cluster.job_when("more output", |_| rows() > before + 100);
    cluster.run("cancel test-job").succeeded();

    // The savepoint replaces the first run's checkpoints once, and not again after a crash.
    let folder = status["checkpoints"]["folder"].as_str().unwrap();
    let job = |rate| format!("test-job {} -p 1 --from-savepoint {folder}", payments(rate));
    let (before, crashing) = (rows(), sandbox.start(&job(SLOW)));
    eventually("more output", || (rows() > before + 500).then_some(()));
    drop(crashing);
    sandbox.run(&job(FAST)).succeeded();
    assert_exact(&sandbox, "out", ROWS);
}

#[test]
fn a_changed_type_is_refused_by_name_unless_it_is_migrated_or_dropped() {
    let sandbox = Sandbox::new();
    let run = |words: &str| sandbox.run(&format!("upgraded-job {words}"));
    run(&format!("new {FAST} --output calm")).succeeded();
    let job = sandbox.start("upgraded-job old 50 --output old -p 2 --savepoint-dir saved");
    let (savepoint, _) = stop_when(job, |_| sandbox.committed("old").len() > 20);
    let from = format!("{FAST} -p 3 --from-savepoint {savepoint} --output");

    let types =
        "was stored as a value of {sum: u32}, and is now a value of {unit: String, sum: i64}";
    run(&format!("new {from} refused")).failed(&["`totals` of `count`", "`map` of `tally`", types]);
    run(&format!("migrated {from} migrated")).succeeded();
    let mut output = [sandbox.committed("old"), sandbox.committed("migrated")].concat();
    output.sort();
    assert_eq!(output, sandbox.committed("calm"));

    let ran = run(&format!("new {from} dropped --allow-non-restored-state")).succeeded();
    assert!(ran.stderr.contains("state is dropped"), "{}", ran.stderr);
    let counts = sandbox.committed("dropped/count");
    assert_eq!((&*counts[0], counts.len() + sandbox.committed("old").len()), ("count 1", 1000));
}

#[test]
fn an_edited_query_goes_on_from_its_savepoint_if_its_state_still_holds() {
    let sandbox = Sandbox::new();
    let script = |rate: u64, query: &str| {
        let text = format!(
            "SET 'parallelism.default' = '1';
            CREATE TABLE shown (n BIGINT) WITH ('connector' = 'print');
            CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
              'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '2000');
            INSERT INTO shown {query};"
        );
        fs::write(sandbox.path("job.sql"), text).unwrap();
    };
    script(20, "SELECT SUM(n) AS total FROM t");
    let job = sandbox.start("millrace sql job.sql --savepoint-dir saved");
    let (savepoint, _) = stop_when(job, |job| !job.stdout().is_empty());
    let run = |flags: &str| sandbox.run(&format!("millrace sql job.sql -s {savepoint} {flags}"));

    script(FAST, "SELECT SUM(2 * n) AS total FROM t");
    run("").failed(&["state of `GroupAggregate of t", "--allow-non-restored-state"]);
    run("-n").succeeded();
    script(FAST, "SELECT -SUM(n) AS debt FROM t WHERE n <= 1900");
    let output = run("").succeeded().stdout;
    assert!(output.lines().last().unwrap().contains("-1805950"), "{output}");
}

#[test]
fn checkpoints_and_savepoints_live_in_s3_and_outlast_its_outage() {
    let sandbox = Sandbox::new();
    let s3 = Server::s3(&sandbox);
    sandbox.set_env(s3.aws_environment());
    let rows = || sandbox.committed("out/rows").len();
    let settings = format!(
        "-Dexecution.checkpointing.dir=s3://{S3_BUCKET}/jobs -Dexecution.checkpointing.timeout=2s"
    );
    let job = sandbox.start(&format!(
        "test-job {} {settings} --savepoint-dir s3://{S3_BUCKET}/saved",
        payments(SLOW)
    ));
    eventually("some output", || (rows() > 0).then_some(()));
    s3.cut_off();
    eventually("a warning", || job.stderr().contains("was abandoned").then_some(()));
    let before = rows();
    s3.reconnect();
    let (savepoint, ran) = stop_when(job, |_| rows() > before + 100);
    assert!(savepoint.starts_with("s3://") && !ran.stderr.contains("restarts"), "{}", ran.stderr);

    let job = format!("test-job {} -p 3 {settings} -s {savepoint}", payments(FAST));
    sandbox.run(&job.replace("timeout=2s", "timeout=10min")).succeeded();
    assert_exact(&sandbox, "out", ROWS);
    assert_eq!(sandbox.files(s3.objects().join("jobs")).len(), 1);
}

/// A single batch of the usual size would hold a barrier up for 16 s.
#[test]
fn checkpoints_complete_behind_a_slow_sink() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 2]);
    let job = "test-job -d -p 3 -- slow-sink -Dexecution.checkpointing.timeout=10s";
    cluster.submit(job).wait().succeeded();
    cluster.job_when("checkpoints", |job| job["checkpoints"]["completed"].as_u64() >= Some(15));
    let log = cluster.job_managers[0].stderr();
    assert!(!log.contains("was abandoned"), "{log}");
}
