//! OpenSearch and Elasticsearch, through the requests that both have: a bounded source, and a sink
//! that indexes and deletes in bulk.

mod fence;
mod naming;
mod sink;
mod source;

use millrace_runtime::Result;

use self::naming::IndexName;
pub use self::sink::Writing;
use crate::remote::http::{Client, Endpoint};

/// How many documents a source asks for at a time, unless it is told otherwise.
pub const PAGE_SIZE: usize = 2000;

/// An index, and how to reach it.
#[derive(Debug, Clone)]
pub struct Index {
    /// The cluster.
    pub endpoint: Endpoint,
    /// For a source, an index, an alias or a pattern. For a sink, a name in which `{FIELD}` and
    /// `{FIELD|yyyy-MM-dd}` stand for a row's values.
    pub name: String,
}

impl Index {
    /// The fields that choose a row's index. Fails if the name is malformed.
    pub fn naming_fields(&self) -> Result<Vec<String>> {
        Ok(IndexName::parse(&self.name)?.fields().map(str::to_owned).collect())
    }

    /// The index as messages may show it.
    pub fn shown(&self) -> String {
        format!("`{}` at {}", self.name, self.endpoint.shown())
    }

    fn client(&self) -> Result<Client> {
        self.endpoint.client("the search cluster")
    }
}
