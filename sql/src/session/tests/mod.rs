//! Scripts from text to plans and rows.

mod errors;
mod plans;
mod queries;
mod refusals;
mod statements;
mod upgrades;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use millrace_runtime::batch::Batch;
use millrace_runtime::launch::Embedded;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use tempfile::TempDir;

use super::{Outcome, Session};
use crate::batch::Changes;
use crate::{Job, Result, parse};

const CLICKS: &str = r#"
{"usr":"a","n":1,"ts":"2026-01-01 00:00:01","page":{"uri":"/x","size":{"w":1,"h":2}},"tags":["p","q"]}
{"usr":"b","n":2,"ts":"2026-01-01 00:00:04","page":{"uri":"/y"},"tags":[]}
{"usr":"a","n":3,"ts":"2026-01-01 00:00:12","page":{"uri":"/x"}}
{"usr":null,"n":4,"ts":"2026-01-01 00:00:31","tags":["p"]}
{"usr":"b","n":5,"ts":"2026-01-01 00:00:05","page":{"uri":"/z"}}
"#;

const TABLES: &str = "
SET 'parallelism.default' = '2';
CREATE TABLE clicks (usr STRING, n INT, ts TIMESTAMP(3), page ROW<uri STRING, size ROW<w INT, h INT>>,
  tags ARRAY<STRING>, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = '$DIR/clicks.json', 'format' = 'json');
CREATE TABLE endless (k INT, v INT, pt AS PROCTIME()) WITH ('connector' = 'datagen');
CREATE TABLE counts (usr STRING, n BIGINT) WITH ('connector' = 'filesystem', 'path' = '$DIR/out', 'format' = 'csv');
CREATE VIEW users (usr, tier) AS VALUES ('a', 'pro'), ('c', 'free');
CREATE VIEW l (x) AS VALUES (1), (1), (1), (2), (CAST(NULL AS INT));
CREATE VIEW r (x) AS VALUES (1), (1), (3), (CAST(NULL AS INT));
";

/// A session with the test tables.
struct Fixture {
    session: Session,
    folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let mut fixture = Self { session: Session::new(), folder: TempDir::new().unwrap() };
        std::fs::write(fixture.folder.path().join("clicks.json"), CLICKS).unwrap();
        fixture.execute(TABLES).unwrap();
        fixture
    }

    /// The outcome of the script's last statement.
    fn execute(&mut self, script: &str) -> Result<Outcome> {
        let statements = parse(&script.replace("$DIR", self.folder.path().to_str().unwrap()))?;
        statements.iter().try_fold(Outcome::Done, |_, statement| self.session.execute(statement))
    }

    fn job(&mut self, script: &str) -> Job {
        match self.execute(script) {
            Ok(Outcome::Job(job)) => *job,
            Ok(other) => panic!("no job: {other:?}"),
            Err(error) => panic!("{}", error.render(script)),
        }
    }
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<String>>>);

impl Sink for Collector {
    fn open(&self, _: &Attempt, _: usize) -> millrace_runtime::Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Collector {
    fn write(&mut self, batch: Batch) -> millrace_runtime::Result<()> {
        let changes: Changes = batch.downcast()?;
        let signed = lines(&changes.rows).into_iter().enumerate();
        let signed = signed.map(|(row, line)| {
            format!("{}{line}", if changes.is_retraction(row) { '-' } else { '+' })
        });
        self.0.lock().unwrap().extend(signed);
        Ok(())
    }
}

/// Each row's values with spaces between, and without the date that all test times share.
fn lines(rows: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        rows.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap()).collect();
    let line =
        |row| columns.iter().map(|it| it.value(row).to_string()).collect::<Vec<_>>().join(" ");
    (0..rows.num_rows()).map(|row| line(row).replace("2026-01-01T00:", "")).collect()
}

/// Every change that `job` gives, after a `+` or `-`.
fn run(job: &Job) -> millrace_runtime::Result<Vec<String>> {
    let collector = Collector::default();
    let graph = job.graph(Some(Arc::new(collector.clone()))).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(Embedded::default().run(graph, |_| {}))?;
    Ok(collector.0.lock().unwrap().clone())
}

/// The rows that the changes of `job` add up to, sorted, with ` | ` between.
fn final_rows(job: &Job) -> String {
    let mut counts = BTreeMap::new();
    for change in run(job).unwrap() {
        *counts.entry(change[1..].to_owned()).or_insert(0) +=
            if change.starts_with('+') { 1 } else { -1 };
    }
    let rows =
        counts.into_iter().flat_map(|(row, count)| vec![row; usize::try_from(count).unwrap()]);
    rows.collect::<Vec<_>>().join(" | ")
}

#[track_caller]
fn assert_rows(script: &str, expected: &str) {
    let mut fixture = Fixture::new();
    assert_eq!(final_rows(&fixture.job(script)), expected, "{script}");
}

fn plan(script: &str) -> String {
    Fixture::new().job(script).explain()
}
