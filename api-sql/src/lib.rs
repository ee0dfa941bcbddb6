//! SQL inside a job that is written in Rust: see [`Sql`].
//!
//! This is a crate of its own so that other jobs build no DataFusion. A query adds its operators
//! to the job's one graph, so both halves share checkpoints and watermarks. Values cross over by
//! their serde shape.

mod functions;
mod streams;
#[cfg(test)]
mod tests;

use millrace::raw::with_graph;
use millrace::{Aggregate, Job, Result, Stored, Stream};
use millrace_sql::{Outcome, Selected, Session};
use serde::{Deserialize, Serialize};

pub use self::functions::Retract;
use self::functions::{Aggregating, Scalar, Signature};

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-sql.md")]
struct Manual;

/// One step in the history of a table. An update is a retraction and then an insertion.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Change<T> {
    /// The row is added.
    Insert(T),
    /// A row that is equal to this one is taken back.
    Retract(T),
}

/// The tables, views and functions of a job's SQL.
///
/// A struct's fields are the columns of their names. A tuple's are columns by position, called
/// `f0`, `f1` and so on, and any other type is the one column `f0`.
///
/// ```
/// use millrace_api_sql::Sql;
///
/// let long_words = millrace::collect(|job| {
///     let mut sql = Sql::new(job);
///     sql.view("words", job.source("words", vec!["a".to_owned(), "tree".to_owned()]))?;
///     sql.query::<String>("long", "SELECT UPPER(f0) FROM words WHERE CHAR_LENGTH(f0) > 1")
/// })?;
/// assert_eq!(long_words, ["TREE"]);
/// # Ok::<(), millrace::Error>(())
/// ```
pub struct Sql {
    job: Job,
    session: Session,
}

impl Sql {
    /// SQL for `job`, without tables.
    pub fn new(job: &Job) -> Self {
        Self { job: job.clone(), session: Session::new() }
    }

    /// Executes a script. Each `INSERT` becomes part of the job, so all run at the same time, and
    /// what `EXPLAIN` gives is printed on standard error. Use [`Self::query`] for a `SELECT`.
    pub fn execute(&mut self, script: &str) -> Result<()> {
        let located = |error: millrace_sql::Error| error.render(script);
        for statement in millrace_sql::parse(script).map_err(located)? {
            let outcome =
                with_graph(&self.job, |graph| self.session.execute_within(graph, &statement));
            match outcome.map_err(located)? {
                Outcome::Notice(notice) => eprintln!("note: {notice}"),
                Outcome::Text(text) => eprintln!("{text}"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Lets queries read `stream` as the table `name`. If the stream has an event time, that is a
    /// further column `rowtime`, a `TIMESTAMP_LTZ(3)` with the stream's watermarks.
    pub fn view<T: Stored>(&mut self, name: &str, stream: Stream<T>) -> Result<()> {
        let input = streams::to_table(name, &stream, false, |row| (row, false))?;
        Ok(self.session.add_input(name, input)?)
    }

    /// Like [`Self::view`], for a table that is updated.
    pub fn view_of_changes<T: Stored>(
        &mut self,
        name: &str,
        changes: Stream<Change<T>>,
    ) -> Result<()> {
        let input = streams::to_table(name, &changes, true, |change| match change {
            Change::Insert(row) => (row, false),
            Change::Retract(row) => (row, true),
        })?;
        Ok(self.session.add_input(name, input)?)
    }

    /// The rows of a `SELECT` that only appends. Its state is restored by `name`. If it selects a
    /// time attribute, such as `rowtime` or `window_time`, that is the stream's event time.
    pub fn query<T: Stored>(&mut self, name: &str, query: &str) -> Result<Stream<T>> {
        let selected = self.select(name, query)?;
        if selected.retracts {
            return Err(format!(
                "`{name}` updates or deletes rows that it has given. Read it with `changes`, or \
                 group by a window"
            )
            .into());
        }
        self.stream(name, selected, |row, _| row)
    }

    /// Like [`Self::query`], for any `SELECT`. The changes of one that updates have no event time.
    pub fn changes<T: Stored>(&mut self, name: &str, query: &str) -> Result<Stream<Change<T>>> {
        let selected = self.select(name, query)?;
        self.stream(name, selected, |row, is_retracted| match is_retracted {
            true => Change::Retract(row),
            false => Change::Insert(row),
        })
    }

    /// Defines a scalar function, whose result must depend on its arguments alone. Several
    /// arguments come as a tuple. A `NULL` for one that is no `Option` gives `NULL` without a call.
    pub fn scalar<A: Stored, R: Stored>(
        &mut self,
        name: &str,
        function: impl Fn(A) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        Ok(self.session.add_scalar(name, Scalar { signature: Signature::new()?, function })?)
    }

    /// Defines an aggregate function, with arguments as for [`Self::scalar`]. It skips rows with a
    /// `NULL` that it cannot take, and gives `NULL` for no rows. A query that would take rows out
    /// of it again is refused.
    pub fn aggregate<A: Stored>(
        &mut self,
        name: &str,
        aggregate: impl Aggregate<A, Output: Stored>,
    ) -> Result<()> {
        Ok(self.session.add_aggregate(name, Aggregating::new(aggregate, None)?)?)
    }

    /// Like [`Self::aggregate`], for every query.
    pub fn retracting_aggregate<A: Stored, G: Retract<A, Output: Stored>>(
        &mut self,
        name: &str,
        aggregate: G,
    ) -> Result<()> {
        Ok(self.session.add_aggregate(name, Aggregating::new(aggregate, Some(G::retract))?)?)
    }

    fn select(&mut self, name: &str, query: &str) -> Result<Selected> {
        let selected =
            with_graph(&self.job, |graph| self.session.select_within(graph, name, query));
        Ok(selected.map_err(|error| format!("in `{name}`: {}", error.render(query)))?)
    }

    fn stream<T: Stored, E: Stored>(
        &self,
        name: &str,
        selected: Selected,
        wrap: fn(T, bool) -> E,
    ) -> Result<Stream<E>> {
        let stream = streams::to_stream(&self.job, name, selected, wrap);
        Ok(stream.map_err(|error| format!("in `{name}`: {error}"))?)
    }
}
