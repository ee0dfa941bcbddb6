//! Indexes and deletes documents in bulk, and looks at the outcome of each.

use std::collections::{HashSet, VecDeque};

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, Result, async_trait};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Index;
use super::fence::Fence;
use super::naming::{self, IndexName, Row};
use crate::documents::{self, Documents, Encode, Encoders};
use crate::remote::http::{Client, may_pass};
use crate::remote::{self, Deliver};

/// How rows become documents.
#[derive(Debug, Clone)]
pub struct Writing {
    /// The fields that make a document's id. Without any, the server makes one up.
    pub key: Vec<String>,
    /// What joins them.
    pub delimiter: String,
    /// The most documents in a request.
    pub max_actions: usize,
    /// The size at which a request takes no more documents.
    pub max_bytes: usize,
    /// Whether a document that the server refuses is logged and left out, or fails the job.
    pub skips_refused: bool,
}

impl Default for Writing {
    fn default() -> Self {
        let (key, delimiter) = (Vec::new(), "_".into());
        Self { key, delimiter, max_actions: 5000, max_bytes: 2 << 20, skips_refused: false }
    }
}

impl Index {
    /// A sink that writes each row at least once.
    pub fn sink(&self, writing: Writing, encoders: Encoders) -> impl Sink + use<> {
        IndexSink { index: self.clone(), writing, encoders }
    }
}

struct IndexSink {
    index: Index,
    writing: Writing,
    encoders: Encoders,
}

impl Sink for IndexSink {
    fn destination(&self) -> Option<String> {
        Some(self.index.shown())
    }

    fn open(&self, attempt: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        remote::queued(Bulk {
            client: self.index.client()?,
            name: IndexName::parse(&self.index.name)?,
            encode: (self.encoders)()?,
            writing: self.writing.clone(),
            fence: (!self.writing.key.is_empty()).then(|| Fence::new(attempt.epoch)).transpose()?,
            actions: VecDeque::new(),
            bytes: 0,
        })
    }
}

struct Bulk {
    client: Client,
    name: IndexName,
    encode: Encode,
    writing: Writing,
    /// For documents with ids.
    fence: Option<Fence>,
    actions: VecDeque<Action>,
    /// Of the documents that were added since all were last sent.
    bytes: usize,
}

struct Action {
    target: Target,
    /// `None` deletes.
    document: Option<Vec<u8>>,
}

#[derive(Serialize, PartialEq, Eq, Hash)]
struct Target {
    #[serde(rename = "_index")]
    index: String,
    #[serde(rename = "_id", skip_serializing_if = "Option::is_none")]
    id: Option<String>,
}

#[derive(Serialize)]
struct Versioned<'a> {
    #[serde(flatten)]
    target: &'a Target,
    version: u64,
    version_type: &'a str,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(alias = "index", alias = "create", alias = "delete")]
    outcome: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Value>,
}

impl Action {
    fn write(&self, body: &mut Vec<u8>, fence: Option<&Fence>) -> Result<()> {
        // A data stream takes only `create`.
        let verb = match (&self.document, &self.target.id) {
            (None, _) => "delete",
            (_, Some(_)) => "index",
            (_, None) => "create",
        };
        body.extend([b"{\"", verb.as_bytes(), b"\":"].into_iter().flatten());
        let target = &self.target;
        let written = match fence {
            Some(&Fence { version, .. }) => {
                let versioned = Versioned { target, version, version_type: "external_gte" };
                serde_json::to_writer(&mut *body, &versioned)
            }
            None => serde_json::to_writer(&mut *body, target),
        };
        written.map_err(|cause| Error::Internal(cause.to_string()))?;
        body.extend_from_slice(b"}\n");
        if let Some(document) = &self.document {
            // In JSON a line break can only be white space, but here it would end the document.
            body.extend(document.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
            body.push(b'\n');
        }
        Ok(())
    }
}

impl Bulk {
    /// Leaves each id's last action, so that one which is tried again cannot undo a later one.
    fn fold(&mut self) {
        let mut seen = HashSet::new();
        let targets = self.actions.iter().rev().map(|action| &action.target);
        let mut is_last: Vec<bool> = targets.map(|it| it.id.is_none() || seen.insert(it)).collect();
        self.actions.retain(|_| is_last.pop() == Some(true));
    }

    async fn send_some(&mut self) -> Result<()> {
        const ACTION: &str = "write documents";
        self.fence.iter_mut().try_for_each(|fence| fence.admit(&self.client.name))?;
        let (mut body, mut count) = (Vec::new(), 0);
        for action in self.actions.iter().take(self.writing.max_actions) {
            action.write(&mut body, self.fence.as_ref())?;
            count += 1;
            if body.len() >= self.writing.max_bytes {
                break;
            }
        }
        let request = (self.client.request(Method::POST, &["_bulk"])?)
            .query(&[("filter_path", "items.*.status,items.*.error")])
            .header("content-type", "application/x-ndjson");
        let (status, answer) = self.client.exchange(ACTION, request.body(body)).await?;
        if status == StatusCode::PAYLOAD_TOO_LARGE && count > 1 {
            self.writing.max_actions = count / 2;
            return Ok(());
        }
        if !status.is_success() {
            return Err(self.client.refusal(ACTION, status, &answer));
        }
        let Answer { items } = self.client.parse(&answer)?;
        if items.len() != count {
            let name = &self.client.name;
            return Err(Error::Unavailable(format!("{name} did not answer for every document")));
        }
        self.settle(items)?;
        self.fence.iter_mut().for_each(Fence::note_answer);
        Ok(())
    }

    /// Forgets the first actions, which `items` answers, but for those that are worth another try.
    fn settle(&mut self, items: Vec<Item>) -> Result<()> {
        let sent: Vec<Action> = self.actions.drain(..items.len()).collect();
        let mut busy = None;
        for (action, Item { outcome: Outcome { status, error } }) in
            sent.into_iter().zip(items).rev()
        {
            let is_gone = status == 404 && action.document.is_none();
            let Some(error) = error.filter(|_| !is_gone) else { continue };
            let Target { index, id } = &action.target;
            let document = id.as_ref().map_or("a document".into(), |id| format!("document `{id}`"));
            let reasons = std::iter::successors(Some(&error), |error| error.get("caused_by"));
            let reasons: Vec<_> = reasons.filter_map(|error| error["reason"].as_str()).collect();
            let (name, reasons) = (&self.client.name, reasons.join(": "));
            let message =
                format!("{name} refused {document} for `{index}` with {status}: {reasons}");
            match status {
                _ if may_pass(status) => {
                    busy = Some(Error::Unavailable(message));
                    self.actions.push_front(action);
                }
                409 if let Some(fence) = &mut self.fence => {
                    fence.resolve(message)?;
                    self.actions.push_front(action);
                }
                400 if self.writing.skips_refused => tracing::warn!("{message}; it is left out"),
                _ => return Err(Error::Value(message)),
            }
        }
        busy.map_or(Ok(()), Err)
    }
}

#[async_trait]
impl Deliver for Bulk {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let mut rows = Documents::default();
        (self.encode)(batch, &mut rows)?;
        let Writing { key, delimiter, .. } = &self.writing;
        let needs_fields = !key.is_empty() || self.name.fields().next().is_some();
        for (object, deletes) in rows.iter() {
            let row = if needs_fields { documents::fields(object)? } else { Row::new() };
            let target =
                Target { index: self.name.of(&row)?, id: naming::id(&row, key, delimiter)? };
            self.actions
                .push_back(Action { target, document: (!deletes).then(|| object.to_vec()) });
        }
        self.bytes += rows.objects.byte_len();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.actions.len() >= self.writing.max_actions || self.bytes >= self.writing.max_bytes
    }

    async fn send(&mut self) -> Result<()> {
        self.fold();
        while !self.actions.is_empty() {
            self.send_some().await?;
        }
        self.bytes = 0;
        Ok(())
    }

    fn has_given_up(&self) -> bool {
        self.fence.as_ref().is_some_and(|fence| fence.is_closed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::remote::http::Endpoint;

    /// Takes numbers, of which a negative one deletes its opposite. It never connects.
    fn bulk(numbers: &[i32], skips_refused: bool) -> Bulk {
        let encoders: Encoders = Arc::new(|| {
            Ok(Box::new(|batch, out| {
                for number in batch.downcast::<Vec<i32>>()? {
                    out.objects.push(Some(format!("{{\"n\":\n{}}}", number.abs()).as_bytes()));
                    out.deletes.push(number < 0);
                }
                Ok(())
            }))
        });
        let mut bulk = Bulk {
            client: Endpoint::new("http://127.0.0.1:1").client("it").unwrap(),
            name: IndexName::parse("i").unwrap(),
            encode: encoders().unwrap(),
            writing: Writing { key: vec!["n".into()], skips_refused, ..Writing::default() },
            fence: None,
            actions: VecDeque::new(),
            bytes: 0,
        };
        bulk.add(Batch::new(numbers.to_vec())).unwrap();
        bulk.fold();
        bulk
    }

    fn answer(statuses: &[u16]) -> Vec<Item> {
        let error =
            |status| (status >= 400).then(|| json!({"reason": "a", "caused_by": {"reason": "b"}}));
        statuses
            .iter()
            .map(|&status| Item { outcome: Outcome { status, error: error(status) } })
            .collect()
    }

    #[test]
    fn only_what_the_server_was_too_busy_for_is_sent_again() {
        let mut bulk = bulk(&[1, 2, 3, -1, 4, -5], false);
        assert!(bulk.settle(answer(&[429, 201, 503, 200, 404])).unwrap_err().is_transient());
        let mut body = Vec::new();
        bulk.actions.iter().for_each(|action| action.write(&mut body, None).unwrap());
        let lines = [
            r#"{"index":{"_index":"i","_id":"2"}}"#,
            r#"{"n": 2}"#,
            r#"{"delete":{"_index":"i","_id":"1"}}"#,
        ];
        assert_eq!(String::from_utf8(body).unwrap(), lines.join("\n") + "\n");
    }

    #[test]
    fn a_refused_document_is_named_or_left_out() {
        let error = bulk(&[1, 2], false).settle(answer(&[201, 400])).unwrap_err();
        assert!(error.to_string().ends_with("document `2` for `i` with 400: a: b"), "{error}");
        assert!(bulk(&[1], true).settle(answer(&[400])).is_ok());
        assert!(bulk(&[1], true).settle(answer(&[403])).is_err());
    }
}
