//! A script from the dashboard's editor. No client has planned it, so its worker finds its job.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use clap::Args;
use millrace_connectors::generator::Generator;
use millrace_runtime::graph::Graph;
use millrace_runtime::settings::Settings;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, IoContext, Result};
use millrace_sql::batch::{Changes, OrEngineError};
use millrace_sql::types::type_name;
use millrace_sql::{Job, Outcome, Session, parse};
use serde_json::json;

use super::json_lines::JsonLines;
use super::located;

const PREVIEW_ROWS: usize = 20;

/// What `POST /sql` tells a worker.
#[derive(Args)]
pub struct EditorArgs {
    /// Run the script's one job, and describe its columns ahead of its rows.
    #[arg(long, hide = true)]
    pub editor: bool,
    /// Read this table's first rows instead.
    #[arg(long, hide = true, requires = "editor")]
    preview: Option<String>,
}

impl EditorArgs {
    pub fn graph(&self, script: &str) -> Result<Graph> {
        let mut session = Session::new();
        let mut results = results_of(&mut session, script)?;
        if let Some(table) = &self.preview {
            let query =
                format!("SELECT * FROM `{}` LIMIT {PREVIEW_ROWS}", table.replace('`', "``"));
            results = results_of(&mut session, &query)?;
        } else if let Some(job) = session.finish().map_err(|error| located(&error, script))? {
            results.push(Outcome::Job(Box::new(job)));
        }
        if results.len() > 1 {
            return Err(Error::Invalid(format!(
                "the script has {} statements that give rows or start a job, and the editor runs \
                 one. Comment the others out, or put INSERTs in EXECUTE STATEMENT SET BEGIN … END",
                results.len()
            )));
        }
        match results.pop() {
            Some(Outcome::Job(job)) => graph_of_job(job.with_final_rows(), script),
            Some(Outcome::Rows(rows)) => graph_of_rows(rows),
            Some(Outcome::Text(text)) => {
                let lines: ArrayRef = Arc::new(StringArray::from_iter_values(text.lines()));
                graph_of_rows(RecordBatch::try_from_iter([("text", lines)]).or_engine()?)
            }
            _ => Err(Error::Invalid(
                "the script has nothing to run. Add a SELECT or an INSERT".into(),
            )),
        }
    }
}

/// Executes `text`, and keeps the outcomes that have something to run or show.
fn results_of(session: &mut Session, text: &str) -> Result<Vec<Outcome>> {
    let mut results = Vec::new();
    for statement in parse(text).map_err(|error| located(&error, text))? {
        match session.execute(&statement).map_err(|error| located(&error, text))? {
            Outcome::Done => {}
            Outcome::Notice(notice) => eprintln!("note: {notice}"),
            result => results.push(result),
        }
    }
    Ok(results)
}

fn graph_of_job(job: Job, script: &str) -> Result<Graph> {
    let display = job.results().map(|results| Described::sink(&results.schema, results.retracts));
    job.graph(display.transpose()?).map_err(|error| located(&error, script))
}

/// The answer of `SHOW` or `EXPLAIN` takes the way of any other result.
fn graph_of_rows(rows: RecordBatch) -> Result<Graph> {
    let (mut graph, sink) =
        (Graph::new("select", Settings::default()), Described::sink(rows.schema_ref(), false)?);
    let make = Arc::new(move |_| Ok(Changes::inserts(rows.clone()).into()));
    let source = Generator { count: Some(1), rows_per_second: None, rows_per_batch: 1, make };
    let rows = graph.source("Answer", "rows", Arc::new(source));
    graph.sink("Results", rows.forward(), sink);
    Ok(graph)
}

/// Prints changes behind a line that describes them. Every subtask prints that line, so that it
/// comes first whichever worker's output does.
struct Described {
    heading: String,
    changes: JsonLines,
}

impl Described {
    fn sink(schema: &SchemaRef, updates: bool) -> Result<Arc<dyn Sink>> {
        let fields = schema.fields().iter();
        let columns =
            fields.map(|it| json!({ "name": it.name(), "type": type_name(it.data_type()) }));
        let heading = json!({ "columns": Vec::from_iter(columns), "updates": updates }).to_string();
        Ok(Arc::new(Self { heading, changes: JsonLines::new(schema, true)? }))
    }
}

impl Sink for Described {
    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        writeln!(std::io::stdout(), "{}", self.heading).or_cannot("write to", "standard output")?;
        self.changes.open(attempt, subtask)
    }
}
