//! Every source and sink goes through the same trial: `kill -9`, a rescale and an outage of its
//! server. Each system has a module here, with a [`Connection`] and a test that calls [`survives`].

mod avro;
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

use crate::harness::{Process, Sandbox, eventually};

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
    let start = |parallelism: usize, rate: i64| {
        let source = format!("{source}, 'rows-per-second' = '{rate}'");
        fs::write(sandbox.path("trial.sql"), script(&source, &sinks, parallelism)).unwrap();
        sandbox.start("millrace sql trial.sql")
    };

    for parallelism in [2, 1] {
        goes_on(sandbox, &mut start(parallelism, ROWS_PER_SECOND));
    }
    let mut job = start(3, ROWS_PER_SECOND);
    goes_on(sandbox, &mut job);
    connection.cut_off();
    std::thread::sleep(OUTAGE);
    connection.reconnect();
    goes_on(sandbox, &mut job);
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

fn script(source: &str, sinks: &[Sink], parallelism: usize) -> String {
    let mut script = format!(
        "SET 'execution.checkpointing.interval' = '300 ms';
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
fn goes_on(sandbox: &Sandbox, job: &mut Process) {
    let before = sandbox.committed("copy").len();
    eventually("more output", || {
        assert!(!job.has_ended(), "{}", job.stderr());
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
