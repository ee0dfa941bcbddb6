//! A session whose queries are part of a compiled job.

use millrace_runtime::graph::Graph;
use sqlparser::ast::Ident;

use super::{Outcome, Session};
use crate::catalog::Object;
use crate::custom::{AggregateFunction, ScalarFunction};
use crate::error::{Error, Locate, Result};
use crate::expr::Library;
use crate::plan::Selected;
use crate::stack::with_deep_stack;
use crate::syntax::{Command, Conflict, Statement, parse};
use crate::tables::Input;

impl Session {
    /// Adds a table that queries can read only within the graph that `input` belongs to.
    pub fn add_input(&mut self, name: &str, input: Input) -> Result<()> {
        let time = Input::time_field(None);
        if input.has_time && input.fields.find(time.name()).is_some() {
            return Err(Error::new(format!(
                "the rows of `{name}` have a field `{}`, as their event time is called. Rename it",
                time.name()
            )));
        }
        self.catalog.create(&Ident::new(name), Object::Input(input), Conflict::Fail).map(drop)
    }

    /// Adds a scalar function. Its name matches in any letter case.
    pub fn add_scalar(&mut self, name: &str, function: impl ScalarFunction) -> Result<()> {
        let name = self.free_function_name(name)?;
        self.catalog.functions.add_scalar(name, function);
        Ok(())
    }

    /// Adds an aggregate function. Its name matches in any letter case.
    pub fn add_aggregate(&mut self, name: &str, function: impl AggregateFunction) -> Result<()> {
        let name = self.free_function_name(name)?;
        self.catalog.functions.add_aggregate(name, function);
        Ok(())
    }

    /// Like [`Self::execute`], but inserts and the runtime's settings go into `graph`.
    pub fn execute_within(&mut self, graph: &mut Graph, statement: &Statement) -> Result<Outcome> {
        let refuse = |problem: &str| Err(Error::at(statement.span, problem));
        match &statement.command {
            Command::Query(_) => return refuse("a SELECT's rows would go nowhere. Use `query`"),
            Command::CreatePump { .. } => {
                return refuse("a compiled job runs no pumps. Use a view, or INSERT INTO");
            }
            Command::Show(_) | Command::Describe(_) => {
                return refuse("SHOW and DESCRIBE work only in `millrace sql`");
            }
            _ => {}
        }
        let outcome = self.execute(statement)?;
        if let Command::Set { key, value } = &statement.command {
            // The session has taken it, so a setting that the runtime refuses is one of SQL's own.
            let _ = graph.settings.set(&key.value, value, &[]);
        }
        let Outcome::Job(job) = outcome else { return Ok(outcome) };
        with_deep_stack(|| job.insert_within(graph)).at(statement.span).map(|()| Outcome::Done)
    }

    /// Adds the operators of a `SELECT` to `graph`, with names that start with `name`.
    pub fn select_within(&mut self, graph: &mut Graph, name: &str, text: &str) -> Result<Selected> {
        let statements = parse(text)?;
        let [Statement { command: Command::Query(query), span, digest }] = &statements[..] else {
            return Err(Error::new("a query is one SELECT. Other statements go to `execute`"));
        };
        let select = || {
            let mut builder = self.builder();
            builder.select(query)?;
            let mut job = builder.keeping_time().build()?;
            job.name = name.to_owned();
            job.definition += &format!(" {:016x} {digest:016x}", self.history);
            job.select_within(graph)
        };
        with_deep_stack(select).at(*span)
    }

    fn free_function_name(&self, name: &str) -> Result<String> {
        let lower = name.to_ascii_lowercase();
        let library = Library::new(self.config.zone).with(&self.catalog.functions);
        let is_word = lower.starts_with(|first: char| first.is_ascii_alphabetic())
            && lower.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word {
            return Err(Error::new(format!(
                "`{name}` cannot name a function. Start with a letter, and go on with letters, \
                 digits and `_`"
            )));
        }
        let known = [library.scalar_names(), library.aggregate_names(), library.window_names()];
        match known.iter().flatten().any(|known| *known == lower) {
            true => Err(Error::new(format!("`{name}` is already a function. Choose another name"))),
            false => Ok(lower),
        }
    }
}
