//! Reading one key of a running job's table from outside.
//!
//! Only the job's code can turn a key's text into its bytes, so the question goes to every worker,
//! and the one that owns the key answers.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use millrace_proto::table_answer::Kind as Answer;
use millrace_proto::worker_command::Kind as Command;
use millrace_proto::worker_event::Kind as Said;
use millrace_proto::{TableAnswer, TableQuery, WorkerCommand, WorkerEvent};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, WeakUnboundedSender};
use tokio::sync::oneshot;

use crate::control::WorkerLink;
use crate::graph::Graph;
use crate::{Error, Result, did_you_mean};

/// A question waits behind the batches that its subtask has yet to process.
const PATIENCE: Duration = Duration::from_secs(10);
/// These keep both messages far from the size at which gRPC would break the worker's link.
const MAX_QUESTION_BYTES: usize = 64 << 10;
const MAX_ANSWER_BYTES: usize = 2 << 20;

/// Encodes a key that is given as text.
pub type ParseKey = fn(&str) -> Result<Vec<u8>>;

/// The controller's way to ask one attempt's workers. It keeps none of them alive.
#[derive(Clone, Default)]
pub struct Queries {
    workers: Vec<WeakUnboundedSender<WorkerCommand>>,
    /// Owned by the links, so that nobody goes on waiting for an attempt that has ended.
    waiting: Weak<Mutex<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    askers: HashMap<u64, oneshot::Sender<Option<Answer>>>,
}

impl Queries {
    /// Listens in on `links`, which are then to be given to [`crate::control::run_attempt`].
    pub fn attach(links: &mut [WorkerLink]) -> Self {
        let waiting = Arc::new(Mutex::new(Waiting::default()));
        for link in links.iter_mut() {
            let waiting = waiting.clone();
            let events = std::mem::replace(&mut link.events, futures::stream::empty().boxed());
            let events = events.inspect(move |event| {
                if let Some(Said::Answer(answer)) = &event.kind
                    && let Some(asker) = waiting.lock().askers.remove(&answer.id)
                {
                    let _ = asker.send(answer.kind.clone());
                }
            });
            link.events = events.boxed();
        }
        let workers = links.iter().map(|link| link.commands.downgrade()).collect();
        Self { workers, waiting: Arc::downgrade(&waiting) }
    }

    /// What `table` holds for `key` now, as JSON.
    pub async fn ask(&self, table: &str, key: &str) -> Result<String> {
        if table.len() + key.len() > MAX_QUESTION_BYTES {
            return Err(Error::Invalid("a key to look up may have at most 64 KiB".into()));
        }
        let (asker, answer) = oneshot::channel();
        let id = self.waiting.upgrade().ok_or_else(not_running)?.lock().add(asker);
        let query = TableQuery { id, table: table.to_owned(), key: key.to_owned() };
        for worker in self.workers.iter().filter_map(WeakUnboundedSender::upgrade) {
            let _ = worker.send(WorkerCommand { kind: Some(Command::Query(query.clone())) });
        }
        match tokio::time::timeout(PATIENCE, answer).await {
            Ok(Ok(Some(Answer::Json(json)))) => Ok(json),
            Ok(Ok(Some(Answer::Refusal(message)))) => Err(Error::Invalid(message)),
            Ok(_) => Err(not_running()),
            Err(_) => Err(Error::Unavailable(format!(
                "the table's subtask gave no answer in {PATIENCE:?}, being held up by its rows or \
                 by what follows it. Try again"
            ))),
        }
    }
}

impl Waiting {
    fn add(&mut self, asker: oneshot::Sender<Option<Answer>>) -> u64 {
        self.askers.retain(|_, asker| !asker.is_closed());
        self.last_id += 1;
        self.askers.insert(self.last_id, asker);
        self.last_id
    }
}

fn not_running() -> Error {
    Error::Unavailable("the job is not running at the moment. Try again once it is".into())
}

/// A worker's way to answer one question.
pub(crate) struct Reply {
    pub id: u64,
    pub events: UnboundedSender<WorkerEvent>,
}

impl Reply {
    pub fn send(self, json: Result<String>) {
        self.say(Some(match json {
            Ok(json) if json.len() <= MAX_ANSWER_BYTES => Answer::Json(json),
            Ok(_) => Answer::Refusal("the key's value is past the limit of 2 MiB of JSON".into()),
            Err(error) => Answer::Refusal(error.to_string()),
        }));
    }

    pub fn not_started(self) {
        self.say(None);
    }

    fn say(self, kind: Option<Answer>) {
        let answer = TableAnswer { id: self.id, kind };
        let _ = self.events.send(WorkerEvent { kind: Some(Said::Answer(answer)) });
    }
}

/// The node that holds the table, and the key's bytes.
pub(crate) fn resolve(graph: &Graph, query: &TableQuery) -> Result<(usize, Vec<u8>)> {
    let name = |&(node, _): &(usize, ParseKey)| graph.nodes[node].name.as_str();
    let Some(&(node, parse)) = graph.tables.iter().find(|table| name(table) == query.table) else {
        let hint = did_you_mean(&query.table, graph.tables.iter().map(name));
        return Err(Error::Invalid(format!("the job has no table `{}`{hint}", query.table)));
    };
    let key = catch_unwind(AssertUnwindSafe(|| parse(&query.key)));
    Ok((node, key.map_err(Error::from_panic)??))
}
