//! Every source and sink goes through the same trial. On a cluster it loses a task manager and is
//! rescaled while it runs. Embedded, it meets `kill -9`, other parallelisms and an outage of its
//! server. Each system has a module here, with a [`Connection`] and a test that calls [`survives`].

mod avro;
mod fencing;
mod files;
mod kafka;
mod kinesis;
mod local;
mod opensearch;
mod postgresql;

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use millrace_integration_tests::payment;
use serde::{Deserialize, Serialize};

use crate::harness::{Cluster, Process, Sandbox, eventually};

const ROWS: i64 = 12_000;
/// Slow enough that the input outlasts every fault.
const ROWS_PER_SECOND: i64 = 200;
const OUTAGE: Duration = Duration::from_secs(3);
const COLUMNS: &str = "n BIGINT, account STRING, amount BIGINT";

/// A row of every table in the trial.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub n: i64,
    pub account: String,
    pub amount: i64,
}

/// What a sink's documentation promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Each row once.
    Exact,
    /// Each row, and no other.
    AtLeastOnce,
    /// The final rows of an updating query, by the primary key `n`, which is not the query's key.
    Upsert,
}

pub struct Sink {
    /// What is inside the table's `WITH (…)`.
    pub options: String,
    pub kind: Kind,
}

/// A system that is ready for the trial.
pub trait Connection {
    /// Stores `rows`, and gives the options of a table that reads them. It need not end.
    fn source(&mut self, rows: &[Row]) -> Option<String>;

    /// Prepares the sinks.
    fn sinks(&mut self) -> Vec<Sink>;

    /// The rows that a reader of the sink with this index sees now.
    fn written(&mut self, sink: usize) -> Vec<Row>;

    fn cut_off(&mut self);

    fn reconnect(&mut self);
}

/// Copies a source to local files and to each sink, through all faults, and checks every row.
pub fn survives(sandbox: &Sandbox, connection: &mut impl Connection) {
    let row = |n| (n, payment(n as u64));
    let rows = (0..ROWS).map(row).map(|(n, it)| Row { n, account: it.account, amount: it.amount });
    let rows: Vec<Row> = rows.collect();
    let source = connection.source(&rows).unwrap_or_else(|| local::source(sandbox, &rows));
    let sinks = connection.sinks();
    let prepare = |parallelism: usize, rate: i64| {
        let source = format!("{source}, 'rows-per-second' = '{rate}'");
        fs::write(sandbox.path("trial.sql"), script(&source, &sinks, parallelism)).unwrap();
    };
    prepare(2, ROWS_PER_SECOND);
    let savepoint = survives_on_a_cluster(sandbox);
    let start = |parallelism, rate| {
        prepare(parallelism, rate);
        sandbox.start(&format!("millrace sql trial.sql --from-savepoint {savepoint}"))
    };

    goes_on(sandbox, is_running(&mut start(1, ROWS_PER_SECOND)));
    let mut job = start(3, ROWS_PER_SECOND);
    goes_on(sandbox, is_running(&mut job));
    connection.cut_off();
    std::thread::sleep(OUTAGE);
    connection.reconnect();
    goes_on(sandbox, is_running(&mut job));
    drop(job);

    let mut job = start(2, 100 * ROWS);
    let finals = final_rows(&rows);
    let mut has_ended = || job.has_ended();
    settles("the source", &mut has_ended, &rows, || local::written(sandbox, "copy"));
    for (index, Sink { kind, options }) in sinks.iter().enumerate() {
        let expected = if *kind == Kind::Upsert { &finals } else { &rows };
        settles(options, &mut has_ended, expected, || {
            let mut written = connection.written(index);
            if *kind == Kind::AtLeastOnce {
                written.sort();
                written.dedup();
            }
            written
        });
    }
    if job.has_ended() {
        job.wait().succeeded();
    }
}

/// Starts the script, and returns the savepoint at which it has stopped.
fn survives_on_a_cluster(sandbox: &Sandbox) -> String {
    let mut cluster = Cluster::start(sandbox, &[1, 1]);
    cluster.run("sql trial.sql --detached").succeeded();
    let runs = |cluster: &Cluster| _ = cluster.job_when("its status", |it| it["end-time"] == -1);
    goes_on(sandbox, || runs(&cluster));
    cluster.add_task_manager("--slots 2");
    cluster.task_managers.remove(rand::random_range(0..2));
    cluster.job_when("a restart", |job| job["restarts"] != 0 && job["state"] == "RUNNING");
    goes_on(sandbox, || runs(&cluster));
    assert_eq!(cluster.run("rescale trial -p 3 --json").json()["parallelism"], 3);
    goes_on(sandbox, || runs(&cluster));
    cluster.run("stop trial").succeeded().stdout
}

fn is_running(job: &mut Process) -> impl FnMut() {
    || assert!(!job.has_ended(), "{}", job.stderr())
}

fn script(source: &str, sinks: &[Sink], parallelism: usize) -> String {
    let mut script = format!(
        "SET 'pipeline.name' = 'trial';
         SET 'execution.checkpointing.interval' = '300 ms';
         SET 'execution.checkpointing.dir' = 'trial-checkpoints';
         SET 'parallelism.default' = '{parallelism}';
         CREATE TABLE input ({COLUMNS}) WITH ({source});
         CREATE TABLE copy ({COLUMNS}) WITH ({});\n",
        local::options("copy")
    );
    let mut inserts = String::from("INSERT INTO copy SELECT * FROM input;\n");
    for (index, Sink { options, kind }) in sinks.iter().enumerate() {
        let (key, query) = match kind {
            Kind::Upsert => (
                ", PRIMARY KEY (n) NOT ENFORCED",
                "SELECT MAX(n), account, SUM(amount) FROM input GROUP BY account",
            ),
            _ => ("", "SELECT * FROM input"),
        };
        script += &format!("CREATE TABLE sink{index} ({COLUMNS}{key}) WITH ({options});\n");
        inserts += &format!("INSERT INTO sink{index} {query};\n");
    }
    format!("{script}EXECUTE STATEMENT SET BEGIN {inserts} END;")
}

/// What the updating query ends with.
fn final_rows(rows: &[Row]) -> Vec<Row> {
    let mut totals: BTreeMap<&str, Row> = BTreeMap::new();
    for row in rows {
        let total = totals.entry(&row.account).or_insert(Row { amount: 0, ..row.clone() });
        (total.n, total.amount) = (row.n, total.amount + row.amount);
    }
    let mut totals: Vec<Row> = totals.into_values().collect();
    totals.sort();
    totals
}

/// Waits for more committed rows, and then into the next checkpoint's work.
#[track_caller]
fn goes_on(sandbox: &Sandbox, mut check_job: impl FnMut()) {
    let before = sandbox.committed("copy").len();
    eventually("more output", || {
        check_job();
        std::thread::sleep(Duration::from_millis(40));
        (sandbox.committed("copy").len() > before + 150).then_some(())
    });
    std::thread::sleep(Duration::from_millis(rand::random_range(0..300)));
}

/// Waits until `written` gives exactly the `expected` rows, as it must once the job has ended.
#[track_caller]
fn settles(
    what: &str,
    has_ended: &mut impl FnMut() -> bool,
    expected: &[Row],
    mut written: impl FnMut() -> Vec<Row>,
) {
    eventually(&format!("the rows of {what}"), || {
        std::thread::sleep(Duration::from_millis(200));
        let (is_final, mut written) = (has_ended(), written());
        written.sort();
        let difference = written.iter().zip(expected).find(|(found, wanted)| found != wanted);
        assert!(
            !is_final || written == expected,
            "{what}: {} rows for {}, first differing in {difference:?}",
            written.len(),
            expected.len()
        );
        (written == expected).then_some(())
    });
}
