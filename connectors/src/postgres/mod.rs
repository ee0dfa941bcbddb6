//! PostgreSQL: a bounded source, a sink that appends or upserts, and lookups by key.
//!
//! Rows travel as JSON in a statement's parameter, and the server converts each field to its
//! column's type. Names in a statement come from the server's catalog, quoted.

mod address;
mod catalog;
mod fence;
mod lookup;
mod pending;
mod session;
mod sink;
mod source;
mod tls;
mod writer;

use millrace_runtime::Result;

pub use self::lookup::{Cache, Lookup};
pub use self::sink::Writing;
pub use self::source::Partitions;
use crate::remote::without_credentials;
use crate::secret::Secret;

/// A table or view, and how to reach it.
#[derive(Debug, Clone)]
pub struct Table {
    /// `jdbc:postgresql://HOST:PORT/DATABASE?OPTIONS`, with or without `jdbc:`. It may hold
    /// references, as a [`Secret`] does.
    pub url: String,
    /// The table's name, perhaps after its schema's.
    pub name: String,
    /// Replaces the URL's user.
    pub user: Option<Secret>,
    /// Replaces the URL's password.
    pub password: Option<Secret>,
    /// The fields that identify a row; empty if none do.
    pub key: Vec<String>,
    /// The time zone in which instants and local times are converted to each other.
    pub zone: String,
    /// Whether bytes are read as lists of numbers, as serde wants them, and not as Base64.
    pub lists_bytes: bool,
}

impl Table {
    /// A table without a key, in UTC.
    pub fn new(url: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            name: name.into(),
            user: None,
            password: None,
            key: Vec::new(),
            zone: "UTC".into(),
            lists_bytes: false,
        }
    }

    /// Checks the URL, unless it is known only where the job runs.
    pub fn check(&self) -> Result<()> {
        if self.url.contains("${") { Ok(()) } else { address::parse(&self.url).map(drop) }
    }

    /// The table as messages may show it.
    pub fn shown(&self) -> String {
        format!("`{}` at {}", self.name, without_credentials(&self.url))
    }
}
