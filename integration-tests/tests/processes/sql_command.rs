//! `millrace sql` in a pipeline.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::{Cluster, Process, Sandbox, eventually};

const SALES: &str = "shop,amount\na,1\nb,5\na,2\n";
const PER_SHOP: &str =
    "SELECT shop, SUM(amount) AS total FROM 'sales.csv' GROUP BY shop ORDER BY total DESC LIMIT 9";
const TOTALS: &str = "{\"shop\":\"b\",\"total\":5}\n{\"shop\":\"a\",\"total\":3}\n";
const ENDLESS: &str = "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen');";

fn execute(sandbox: &Sandbox, mut millrace: Command, sql: &str) -> Process {
    sandbox.spawn(millrace.args(["sql", "-e", sql]))
}

fn embedded(sandbox: &Sandbox, sql: &str) -> Process {
    execute(sandbox, sandbox.command("millrace"), sql)
}

#[test]
fn a_select_over_input_that_ends_writes_its_final_rows_each_time() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("sales.csv"), SALES).unwrap();
    let sql = format!("SET 'execution.checkpointing.dir' = 'checkpoints'; {PER_SHOP}");
    for _ in 0..2 {
        assert_eq!(embedded(&sandbox, &sql).wait().succeeded().stdout, TOTALS);
    }
    let interval = embedded(&sandbox, "SELECT INTERVAL '1' DAY AS d").wait().json();
    assert_eq!(interval["d"], "+1 00:00:00.000");
}

#[test]
fn a_select_on_a_cluster_writes_the_same_rows() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    fs::write(sandbox.path("sales.csv"), SALES).unwrap();
    let sql = format!("SET 'parallelism.default' = '2'; SELECT 1 AS one; {PER_SHOP}");
    let ran = execute(&sandbox, cluster.command(), &sql).wait().succeeded();
    assert_eq!(ran.stdout, format!("{{\"one\":1}}\n{TOTALS}"));
    assert_eq!(cluster.get("/jobs/overview")["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn an_endless_select_writes_changes_until_it_is_interrupted() {
    let sandbox = Sandbox::new();
    let mut job =
        embedded(&sandbox, &format!("{ENDLESS} SELECT COUNT(*) AS n FROM endless; SELECT 'later'"));
    eventually("a retraction", || job.stdout().contains("\"op\":\"d\"").then_some(()));
    job.signal(Signal::INT);
    let ran = job.wait();
    assert_eq!(ran.code, Some(130), "{}", ran.stderr);
    assert!(ran.stderr.contains("will not run") && !ran.stdout.contains("later"), "{}", ran.stderr);
}

#[test]
fn a_select_ends_quietly_when_its_reader_leaves() {
    let sandbox = Sandbox::new();
    let mut millrace = sandbox.command("millrace");
    millrace.args(["sql", "-e", &format!("{ENDLESS} SELECT * FROM endless")]);
    let mut job = millrace.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(job.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ended = job.wait_with_output().unwrap();
    assert!(
        first.starts_with("{\"n\":") && ended.status.success() && ended.stderr.is_empty(),
        "{ended:?}"
    );
}

#[test]
fn a_bad_row_stops_the_job_and_the_mended_file_loses_and_repeats_nothing() {
    let sandbox = Sandbox::new();
    let sql = "SET 'execution.checkpointing.interval' = '20 ms';
        CREATE TABLE numbers (n INT) WITH
          ('connector' = 'filesystem', 'path' = 'in.json', 'format' = 'json', 'rows-per-second' = '200');
        CREATE TABLE copy WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json')
          AS SELECT * FROM numbers";
    let mut lines: Vec<_> = (100..200).map(|n| format!("{{\"n\":{n}}}")).collect();
    fs::write(sandbox.path("in.json"), lines.join("\n").replace("190", "1.9")).unwrap();
    embedded(&sandbox, sql).wait().failed(&["in.json, line 91, field `n`", "fraction"]);
    fs::write(sandbox.path("in.json"), lines.join("\n")).unwrap();
    embedded(&sandbox, sql).wait().succeeded();
    lines.sort();
    assert_eq!(sandbox.committed("out"), lines);
}

#[test]
fn a_wrong_option_is_shown_in_its_line() {
    let sandbox = Sandbox::new();
    let sql = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen',\n'row-per-second' = '1')";
    embedded(&sandbox, sql).wait().failed(&["line 2, column 1", "did you mean `rows-per-second`?"]);
    sandbox.run("millrace sql missing.sql").failed(&["cannot read missing.sql"]);
}
