//! Executes statements, and runs the jobs that they give.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use millrace_runtime::control::Outcome;
use millrace_runtime::launch::{Embedded, watch_in_terminal};
use millrace_runtime::location::Location;
use millrace_runtime::settings::Settings;
use millrace_runtime::sink::Sink;
use millrace_runtime::{IoContext, Result};
use millrace_sql::batch::Changes;
use millrace_sql::{Job, Outcome as Executed, Results, Session, parse};

use super::json_lines::JsonLines;
use super::live::{LiveTable, print, terminal_size};
use super::worker::JobInScript;
use super::{located, text_table};
use crate::submit::{SqlArgs, run_sql};

const NEVER_ENDS: &str = "this job's input does not end, so the statements after it will not run. \
                          To run INSERTs together, put them in EXECUTE STATEMENT SET BEGIN … END";

/// What the command line says about checkpoints and savepoints.
pub struct Recovery {
    pub fresh: bool,
    /// For the first job.
    pub savepoint: Option<Location>,
    pub savepoint_dir: Option<Location>,
    pub may_drop_state: bool,
}

impl Recovery {
    fn apply(&mut self, settings: &mut Settings) {
        settings.savepoint = self.savepoint.take().or(settings.savepoint.take());
        settings.savepoint_dir = self.savepoint_dir.clone().or(settings.savepoint_dir.take());
        settings.may_drop_state |= self.may_drop_state;
    }
}

pub struct Runner {
    session: Session,
    cluster: Option<SqlArgs>,
    recovery: Recovery,
    in_terminal: bool,
    /// All text that could be parsed, and how many statements it holds.
    script: (String, usize),
    executed: JobInScript,
    /// The checkpoint folders that say, until the script's end, which of its jobs have finished.
    kept: Vec<PathBuf>,
}

impl Runner {
    pub fn new(cluster: Option<SqlArgs>, recovery: Recovery) -> Self {
        Self {
            session: Session::new(),
            cluster,
            recovery,
            in_terminal: std::io::stdout().is_terminal(),
            script: (String::new(), 0),
            executed: JobInScript::default(),
            kept: Vec::new(),
        }
    }

    /// Executes the statements of `text` up to the first that fails or is interrupted.
    pub fn execute(&mut self, text: &str) -> Result<Outcome> {
        let statements = parse(text).map_err(|error| located(&error, text))?;
        let first = self.script.1;
        self.script.0.extend([text, "\n"]);
        self.script.1 += statements.len();
        for (number, statement) in (first..).zip(&statements) {
            let before = self.session.clone();
            let executed =
                self.session.execute(statement).map_err(|error| located(&error, text))?;
            self.executed.statements.push(number);
            match executed {
                Executed::Done => {}
                Executed::Notice(notice) => eprintln!("note: {notice}"),
                Executed::Text(text) => print(&format!("{}\n", text.trim_end()))?,
                Executed::Rows(rows) => self.show(rows)?,
                Executed::Job(job) => {
                    let waits = !self.cluster.as_ref().is_some_and(|cluster| cluster.detached);
                    if waits && !job.is_bounded() && number + 1 < self.script.1 {
                        eprintln!("note: {NEVER_ENDS}");
                    }
                    let outcome = self.run(*job, text);
                    if !matches!(outcome, Ok(Outcome::Finished)) {
                        // Typed again in a shell, the statement is the same job and so resumes.
                        self.session = before;
                        self.executed.statements.pop();
                        return outcome;
                    }
                }
            }
        }
        Ok(Outcome::Finished)
    }

    /// Runs the job that is left at the end of a script, if there is one.
    pub fn finish(mut self) -> Result<Outcome> {
        let script = self.script.0.clone();
        let job =
            std::mem::take(&mut self.session).finish().map_err(|error| located(&error, &script))?;
        self.executed.at_end = true;
        let outcome = job.map_or(Ok(Outcome::Finished), |job| self.run(job, &script))?;
        if outcome == Outcome::Finished {
            self.forget_finished_jobs()?;
        }
        Ok(outcome)
    }

    /// From here on, running the same statements again runs their jobs again.
    pub fn forget_finished_jobs(&mut self) -> Result<()> {
        self.kept
            .drain(..)
            .try_for_each(|folder| std::fs::remove_dir_all(&folder).or_cannot("remove", folder))
    }

    fn show(&self, rows: RecordBatch) -> Result<()> {
        match self.in_terminal {
            true => print(&(text_table::render(&rows, Some(terminal_size().0))? + "\n")),
            false => JsonLines::new(rows.schema_ref(), false)?.print(&Changes::inserts(rows)),
        }
    }

    fn run(&mut self, job: Job, text: &str) -> Result<Outcome> {
        let job = if self.in_terminal { job } else { job.with_final_rows() };
        match (&mut self.cluster, job.results()) {
            (Some(cluster), _) => run_sql(cluster, &self.script.0, self.executed.arguments()),
            (None, Some(results)) => self.select(&job, &results, text),
            (None, None) => {
                let mut graph = job.graph(None).map_err(|error| located(&error, text))?;
                self.recovery.apply(&mut graph.settings);
                let embedded = Embedded {
                    fresh: self.recovery.fresh,
                    keep_finished: true,
                    ..Embedded::default()
                };
                let (finished, summary) = watch_in_terminal(graph, &embedded)?;
                eprintln!("{summary}");
                self.kept.extend(finished.kept);
                Ok(finished.outcome)
            }
        }
    }

    fn select(&mut self, job: &Job, results: &Results, text: &str) -> Result<Outcome> {
        let mut watch = |display: Arc<dyn Sink>| {
            let mut graph = job.graph(Some(display)).map_err(|error| located(&error, text))?;
            // Resuming would leave out the rows that an earlier run has shown.
            graph.settings.checkpoint_dir = None;
            self.recovery.apply(&mut graph.settings);
            watch_in_terminal(graph, &Embedded::default())
        };
        let (finished, summary) = if self.in_terminal {
            let table = LiveTable::new(results);
            let (finished, summary) = table.draw_during(|| watch(Arc::new(table.clone())))?;
            table.print(finished.outcome == Outcome::Finished)?;
            (finished, summary)
        } else {
            let lines = JsonLines::new(&results.schema, results.retracts)?;
            match watch(Arc::new(lines.clone())) {
                Err(_) if lines.reader_left() => return Ok(Outcome::Finished),
                ended => ended?,
            }
        };
        eprintln!("{summary}");
        Ok(finished.outcome)
    }
}
