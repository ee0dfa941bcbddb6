//! Indexes in OpenSearch and Elasticsearch.

use std::path::PathBuf;
use std::sync::Arc;

use millrace_connectors::opensearch::{Index, PAGE_SIZE, Writing};
use millrace_connectors::remote::http::Endpoint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::documents::{self, Deletes};
use super::{IntoSink, IntoSource};
use crate::{Data, Job, Secret, Stream};

/// An index in OpenSearch or Elasticsearch whose documents are of type `T`.
///
/// As a source it is read once. As a sink it writes each row at least once; with a
/// [key](Self::key), a row replaces the document that has the same.
pub struct OpenSearch<T> {
    index: Index,
    query: Option<Value>,
    rows_per_second: Option<u64>,
    writing: Writing,
    deletes: Option<Deletes<T>>,
}

impl<T> OpenSearch<T> {
    /// The index `name` at `hosts`: one or more URLs with `;` between them. In a sink's name,
    /// `{FIELD}` and `{FIELD|yyyy-MM-dd}` stand for a row's values.
    pub fn index(hosts: impl Into<String>, name: impl Into<String>) -> Self {
        let index = Index { endpoint: Endpoint::new(hosts), name: name.into() };
        Self {
            index,
            query: None,
            rows_per_second: None,
            writing: Writing::default(),
            deletes: None,
        }
    }

    /// Logs in as `user`.
    pub fn login(mut self, user: impl Into<Secret>, password: impl Into<Secret>) -> Self {
        self.index.endpoint.user = Some((user.into(), Some(password.into())));
        self
    }

    /// Logs in with an encoded API key.
    pub fn api_key(mut self, key: impl Into<Secret>) -> Self {
        self.index.endpoint.authorization = Some(("ApiKey", key.into()));
        self
    }

    /// Trusts the authorities in this PEM file in place of the system's.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.index.endpoint.authorities = Some(path.into());
        self
    }

    /// Has a source read only the documents that match a query, such as `{"term": {"kind": "a"}}`.
    pub fn query(self, query: Value) -> Self {
        Self { query: Some(query), ..self }
    }

    /// Reads at most this many rows a second, in total across subtasks.
    pub fn rows_per_second(self, rows: u64) -> Self {
        Self { rows_per_second: Some(rows), ..self }
    }

    /// The fields whose values make a document's id.
    pub fn key(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.writing.key = fields.into_iter().map(Into::into).collect();
        self
    }

    /// Has a sink delete the document of each row for which `deletes` is true.
    pub fn delete_if(self, deletes: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self { deletes: Some(Arc::new(deletes)), ..self }
    }

    /// Has a sink log and leave out a document that the server finds malformed, and go on.
    pub fn skip_refused(mut self) -> Self {
        self.writing.skips_refused = true;
        self
    }
}

impl<T: Data + DeserializeOwned> IntoSource<T> for OpenSearch<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        job.check(self.index.endpoint.check());
        let reading = documents::reading::<T>(self.rows_per_second);
        let layout = format!("documents of `{}`", self.index.name);
        Stream::read(job, name, &layout, self.index.source(self.query, PAGE_SIZE, reading), true)
    }
}

impl<T: Data + Serialize> IntoSink<T> for OpenSearch<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        stream.job.check(self.index.endpoint.check().and(self.index.naming_fields()));
        let encoders = documents::encoders(&stream.job, &self.writing.key, self.deletes);
        stream.write(name, self.index.sink(self.writing, encoders));
    }
}
