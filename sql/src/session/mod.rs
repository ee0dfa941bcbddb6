//! Runs a script statement by statement.

mod create;
mod show;
#[cfg(test)]
mod tests;
mod within;

use std::collections::HashMap;

use arrow::array::RecordBatch;
use millrace_runtime::settings::Effect;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::catalog::{Catalog, Object};
use crate::config::Config;
use crate::error::{Error, Locate, Result};
use crate::plan::{Job, JobBuilder};
use crate::stack::with_deep_stack;
use crate::syntax::{Command, Insert, Statement};

/// What a statement gives.
#[derive(Debug)]
pub enum Outcome {
    /// Nothing to show.
    Done,
    /// Something that the user should be told, though it is no error.
    Notice(String),
    /// The table of `SHOW` or `DESCRIBE`.
    Rows(RecordBatch),
    /// The text of `EXPLAIN` or `SHOW CREATE`.
    Text(String),
    /// A job, which has not run yet.
    Job(Box<Job>),
}

/// The tables and settings that a script has built up.
///
/// Executing a statement reads no table and writes nothing, so the same script gives the same jobs
/// wherever it is executed. (`FROM 'file'` looks at the file to find its columns.)
#[derive(Clone, Debug, Default)]
pub struct Session {
    catalog: Catalog,
    config: Config,
    /// The inserts since `BEGIN STATEMENT SET`.
    statement_set: Option<Vec<Insert>>,
    /// A digest of the statements that have defined or run something.
    history: u64,
    /// How many jobs have been given each name.
    job_names: HashMap<String, usize>,
}

impl Session {
    /// A session without tables, under default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Executes one statement. If it fails, the session is as it was.
    pub fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut outcome = with_deep_stack(|| self.command(&statement.command)).at(statement.span)?;
        let is_neutral = matches!(statement.command, Command::Set { .. } | Command::Reset { .. })
            || matches!(outcome, Outcome::Rows(_) | Outcome::Text(_));
        if !is_neutral {
            self.history = xxh3_64_with_seed(&statement.digest.to_le_bytes(), self.history);
        }
        if let Outcome::Job(job) = &mut outcome {
            self.identify(job);
        }
        Ok(outcome)
    }

    /// The job that is left at the end of a script: its pumps, which all run together.
    ///
    /// Pumps into tables write them. A script that has no other output shows the rows of the last
    /// stream that it fills.
    pub fn finish(mut self) -> Result<Option<Job>> {
        if self.statement_set.is_some() {
            return Err(Error::new("BEGIN STATEMENT SET has no END"));
        }
        with_deep_stack(|| {
            let into_tables = self
                .catalog
                .pumps()
                .filter(|(_, target)| matches!(target.object, Object::Table(_)));
            let inserts: Vec<Insert> = into_tables.map(|(insert, _)| insert.clone()).collect();
            let mut builder = self.builder();
            inserts.iter().try_for_each(|insert| builder.insert(insert))?;
            if inserts.is_empty() {
                let Some((last, _)) =
                    self.catalog.pumps().last().filter(|_| self.job_names.is_empty())
                else {
                    return Ok(None);
                };
                builder.select_all(&last.target)?;
            }
            let mut job = builder.build()?;
            self.identify(&mut job);
            Ok(Some(job))
        })
    }

    fn command(&mut self, command: &Command) -> Result<Outcome> {
        match (command, &mut self.statement_set) {
            (Command::Insert(inserts), Some(open)) => open.extend_from_slice(inserts),
            (Command::EndStatementSet, open) => {
                let inserts =
                    open.take().ok_or_else(|| Error::new("END without BEGIN STATEMENT SET"))?;
                return self.command(&Command::Insert(inserts));
            }
            (_, Some(_)) => {
                return Err(Error::new("a statement set holds only INSERTs, and ends with END"));
            }
            (Command::BeginStatementSet, closed) => *closed = Some(Vec::new()),
            (Command::Insert(inserts), _) if inserts.is_empty() => {}
            (
                Command::Query(_)
                | Command::Insert(_)
                | Command::CreateTable { query: Some(_), .. },
                _,
            ) => {
                let Some((job, catalog)) = self.plan(command)? else { return Ok(Outcome::Done) };
                self.catalog = catalog;
                return Ok(Outcome::Job(Box::new(job)));
            }
            (Command::Explain(command), _) => {
                let job = self.plan(command)?;
                return Ok(job.map_or(Outcome::Done, |(job, _)| Outcome::Text(job.explain())));
            }
            (Command::Set { key, value }, _) => {
                if self.config.set(&key.value, value).at(key.span)? == Effect::None {
                    return Ok(Outcome::Notice(format!(
                        "`{}` only tunes Flink, and has no effect here",
                        key.value
                    )));
                }
            }
            (Command::Reset { key: Some(key) }, _) => self.config.reset(&key.value)?,
            (Command::Reset { key: None }, _) => self.config = Config::default(),
            (Command::Use, _) => {}
            (Command::Show(listing), _) => return self.show(listing),
            (Command::Describe(name), _) => return self.describe(name).map(Outcome::Rows),
            (definition, _) => {
                self.catalog = self.define(definition)?;
                return self.options_without_effect(definition);
            }
        }
        Ok(Outcome::Done)
    }

    /// The job of `command`, and the catalog after it. `CREATE TABLE IF NOT EXISTS` may have none.
    fn plan(&self, command: &Command) -> Result<Option<(Job, Catalog)>> {
        let mut catalog = self.catalog.clone();
        let inserts = match command {
            Command::Query(query) => {
                let mut builder = self.builder();
                builder.select(query)?;
                return Ok(Some((builder.build()?, catalog)));
            }
            Command::CreateTable { conflict, table, query: Some(query) } => {
                match self.create_table_as(&mut catalog, *conflict, table, query)? {
                    Some(insert) => vec![insert],
                    None => return Ok(None),
                }
            }
            Command::Insert(inserts) => inserts.clone(),
            _ => return Ok(None),
        };
        let mut builder = JobBuilder::new(&catalog, &self.config);
        inserts.iter().try_for_each(|insert| builder.insert(insert))?;
        let job = builder.build()?;
        Ok(Some((job, catalog)))
    }

    fn builder(&self) -> JobBuilder<'_> {
        JobBuilder::new(&self.catalog, &self.config)
    }

    /// Checkpoints are found by a job's name, so a script's jobs must not share one.
    fn identify(&mut self, job: &mut Job) {
        job.definition += &format!(" {:016x}", self.history);
        let count = self.job_names.entry(job.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            job.name = format!("{}-{count}", job.name);
        }
    }
}
