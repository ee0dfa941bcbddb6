//! A SQL job on a cluster travels as its script, from which each worker plans it again.

use std::sync::Arc;

use clap::Args;
use millrace_runtime::graph::Graph;
use millrace_runtime::sink::Sink;
use millrace_runtime::{Error, Result};
use millrace_sql::{Outcome, Session, parse};

use super::json_lines::JsonLines;
use super::located;

/// Which of a script's jobs a worker is to run.
#[derive(Args, Default)]
pub struct JobInScript {
    /// The statements to execute, by number; a shell's script also holds those that failed.
    #[arg(long, hide = true, value_delimiter = ',')]
    pub statements: Vec<usize>,
    /// The job is the one left at the script's end, and not that of the last statement.
    #[arg(long, hide = true)]
    pub at_end: bool,
    /// Each is `NAME=VALUE`, and overrules the script.
    #[arg(long = "setting", hide = true)]
    settings: Vec<String>,
}

impl JobInScript {
    /// The job of a script that must have just one.
    pub fn only_job(script: &str, settings: Vec<String>) -> Result<Self> {
        let locate = |error| located(&error, script);
        let (statements, mut session) = (parse(script).map_err(locate)?, Session::new());
        // For each job, how many statements it takes, and whether it is left at the end.
        let mut jobs = Vec::new();
        for (count, statement) in (1..).zip(&statements) {
            if let Outcome::Job(_) = session.execute(statement).map_err(locate)? {
                jobs.push((count, false));
            }
        }
        jobs.extend(session.finish().map_err(locate)?.map(|_| (statements.len(), true)));
        let [(count, at_end)] = jobs[..] else {
            return Err(Error::Invalid(format!(
                "the script must give exactly one job, but gives {}. To run INSERTs together, put \
                 them in EXECUTE STATEMENT SET BEGIN … END",
                jobs.len()
            )));
        };
        let job = Self { statements: (0..count).collect(), at_end, settings };
        job.graph(script).map(|_| job)
    }

    /// The command line that gives a worker the same value.
    pub fn arguments(&self) -> Vec<String> {
        let numbers: Vec<_> = self.statements.iter().map(usize::to_string).collect();
        let statements = format!("--statements={}", numbers.join(","));
        let settings = self.settings.iter().map(|setting| format!("--setting={setting}"));
        [statements]
            .into_iter()
            .chain(self.at_end.then(|| "--at-end".into()))
            .chain(settings)
            .collect()
    }

    pub fn graph(&self, script: &str) -> Result<Graph> {
        let locate = |error| located(&error, script);
        let statements = parse(script).map_err(locate)?;
        let (mut session, mut job) = (Session::new(), None);
        for statement in self.statements.iter().filter_map(|&number| statements.get(number)) {
            job = match session.execute(statement).map_err(locate)? {
                Outcome::Job(job) => Some(*job),
                _ => None,
            };
        }
        if self.at_end {
            job = session.finish().map_err(locate)?;
        }
        let job = job.ok_or_else(|| {
            Error::Invalid(
                "the script gives no job here. Use the same release of millrace on all hosts"
                    .into(),
            )
        })?;
        let job = job.with_final_rows();
        let display =
            job.results().map(|results| JsonLines::new(&results.schema, results.retracts));
        let display = display.transpose()?.map(|sink| Arc::new(sink) as Arc<dyn Sink>);
        let mut graph = job.graph(display).map_err(locate)?;
        for setting in &self.settings {
            let malformed = || Error::Invalid(format!("`{setting}` is not of the form NAME=VALUE"));
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            graph.settings.set(name, value, &[])?;
        }
        Ok(graph)
    }
}
