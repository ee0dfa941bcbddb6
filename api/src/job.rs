//! The job that is being described.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;
use std::str::FromStr;

use millrace_runtime::graph::Graph;
use millrace_runtime::settings::{Effect, Settings};
use millrace_runtime::state::Migration;
use millrace_runtime::{BadRow, did_you_mean, encoding};

use crate::arguments::Arguments;
use crate::error::{EngineError, EngineResult, to_engine};
use crate::{Data, IntoSource, Result, SideOutput, Stored, Stream};

/// A job's arguments, settings and sources.
#[derive(Clone)]
pub struct Job(Rc<RefCell<Draft>>);

struct Draft {
    graph: Graph,
    arguments: Arguments,
    asked_names: BTreeSet<String>,
    asked_positions: usize,
    /// The first mistake in the description, kept so that calls can be chained without `?`.
    mistake: Option<EngineError>,
    bad_rows: SideOutput<BadRow>,
}

impl Job {
    pub(crate) fn new(name: &str, arguments: Arguments) -> Self {
        let mut graph = Graph::new(name, Settings::default());
        graph.definition = format!("{:?} {:?}", arguments.named, arguments.positional);
        let (asked_names, asked_positions) = Default::default();
        Self(Rc::new(RefCell::new(Draft {
            graph,
            arguments,
            asked_names,
            asked_positions,
            mistake: None,
            bad_rows: SideOutput::new(),
        })))
    }

    pub(crate) fn into_graph(self) -> EngineResult<Graph> {
        let overrides = std::mem::take(&mut self.0.borrow_mut().arguments.settings);
        overrides.iter().try_for_each(|(name, value)| self.set(name, value)).map_err(to_engine)?;
        let mut draft = self.0.borrow_mut();
        draft.mistake.take().map_or(Ok(()), Err)?;
        draft.check_all_arguments_were_read()?;
        Ok(std::mem::replace(&mut draft.graph, Graph::new("", Settings::default())))
    }

    /// Starts a stream. How far it has been read is restored by `name`.
    pub fn source<T: Data>(&self, name: &str, source: impl IntoSource<T>) -> Stream<T> {
        source.into_stream(self, name)
    }

    /// The value of `--name VALUE`, which must be given.
    pub fn arg(&self, name: &str) -> Result<String> {
        self.optional_arg(name)?.ok_or_else(|| format!("the job needs `--{name} VALUE`").into())
    }

    /// The value of `--name VALUE`, parsed, if it is given.
    pub fn optional_arg<V: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<V>> {
        let mut draft = self.0.borrow_mut();
        draft.asked_names.insert(name.to_owned());
        draft.arguments.named.get(name).map(|text| parse(text, &format!("--{name}"))).transpose()
    }

    /// The next argument that has no name, parsed. `what` stands for it in messages.
    pub fn next_arg<V: FromStr<Err: Display>>(&self, what: &str) -> Result<V> {
        let mut draft = self.0.borrow_mut();
        draft.asked_positions += 1;
        let text = draft.arguments.positional.get(draft.asked_positions - 1);
        parse(
            text.ok_or_else(|| {
                format!("the job needs {what} as argument {}", draft.asked_positions)
            })?,
            what,
        )
    }

    /// Changes a setting, such as `execution.checkpointing.interval`. The command line's `-p` and
    /// `-D` take precedence.
    pub fn set(&self, name: &str, value: impl Display) -> Result<()> {
        if self.graph(|graph| graph.settings.set(name, &value.to_string(), &[]))? == Effect::None {
            eprintln!("note: `{name}` only tunes Flink, and has no effect");
        }
        Ok(())
    }

    /// Converts state that a savepoint or checkpoint holds as an `Old`, wherever the job now keeps a
    /// `New` under the same name: in a process function's value, list or map, a reduction, a
    /// window or a table. `Old` is recognised by its fields, so it can have any name.
    pub fn migrate<Old: Stored, New: Stored>(
        &self,
        convert: impl Fn(Old) -> New + Send + Sync + 'static,
    ) {
        let migration = self.check(Migration::new(convert));
        self.graph(|graph| graph.migrations.extend(migration));
    }

    pub(crate) fn graph<R>(&self, change: impl FnOnce(&mut Graph) -> R) -> R {
        change(&mut self.0.borrow_mut().graph)
    }

    /// The side output that every source has.
    pub(crate) fn bad_rows(&self) -> SideOutput<BadRow> {
        self.0.borrow().bad_rows.clone()
    }

    /// Keeps an error for when the job is started.
    pub(crate) fn check<R>(&self, outcome: EngineResult<R>) -> Option<R> {
        outcome.map_err(|error| _ = self.0.borrow_mut().mistake.get_or_insert(error)).ok()
    }

    pub(crate) fn refuse(&self, message: String) {
        self.check::<()>(Err(EngineError::Invalid(message)));
    }

    /// Describes a type that is shuffled or stored. One that cannot be is refused, embedded too.
    pub(crate) fn shape_of<T: Stored>(&self) -> String {
        self.check(encoding::shape_of::<T>()).unwrap_or_default()
    }
}

impl Draft {
    fn check_all_arguments_were_read(&self) -> EngineResult<()> {
        if let Some(name) =
            self.arguments.named.keys().find(|name| !self.asked_names.contains(*name))
        {
            let hint =
                did_you_mean(name, self.asked_names.iter().map(String::as_str).chain(["fresh"]));
            return Err(EngineError::Invalid(format!("the job takes no `--{name}`{hint}")));
        }
        // A job that asks for none may be reading them from the environment itself.
        match self
            .arguments
            .positional
            .get(self.asked_positions)
            .filter(|_| self.asked_positions > 0)
        {
            Some(extra) => Err(EngineError::Invalid(format!("`{extra}` is one argument too many"))),
            None => Ok(()),
        }
    }
}

fn parse<V: FromStr<Err: Display>>(text: &str, what: &str) -> Result<V> {
    text.parse().map_err(|cause| format!("`{text}` is no good for {what}: {cause}").into())
}
