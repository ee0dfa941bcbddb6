//! Rows on their way to and from a database, each as a JSON object.
//!
//! PostgreSQL and OpenSearch both speak JSON, and so do Arrow batches and serde types. So each
//! database has one implementation, to which SQL and typed jobs only give a codec.

mod source;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};
use serde_json::value::RawValue;

pub(crate) use self::source::{Feed, Scan, source};
use crate::messages::{Messages, Unpacked};

/// Rows to write, in order.
#[derive(Clone, Default)]
pub struct Documents {
    /// An object for each row.
    pub objects: Messages,
    /// For each row, whether it deletes its key.
    pub deletes: Vec<bool>,
}

/// Appends a batch's rows.
pub type Encode = Box<dyn FnMut(Batch, &mut Documents) -> Result<()> + Send>;
/// Makes an [`Encode`] for each writer.
pub type Encoders = Arc<dyn Fn() -> Result<Encode> + Send + Sync>;
/// Reads objects.
pub type Decode = Box<dyn FnMut(&[Option<&[u8]>]) -> Result<Unpacked<Batch>>>;
/// Makes a [`Decode`] for each reader.
pub type Decoders = Box<dyn Fn() -> Result<Decode> + Send + Sync>;

/// How a source's objects become rows.
pub struct Reading {
    /// The fields that are needed, or `None` for all.
    pub fields: Option<Vec<String>>,
    /// Reads them.
    pub decoders: Decoders,
    /// The most rows to read in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
}

impl Documents {
    /// Each row's object, and whether it deletes.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.objects.iter().map(Option::unwrap_or_default).zip(self.deletes.iter().copied())
    }

    /// Removes all rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.objects.clear();
        self.deletes.clear();
    }
}

/// A field's name, which is copied only if it has escapes.
#[derive(serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The fields of an object, unparsed.
pub(crate) fn fields(object: &[u8]) -> Result<BTreeMap<Name<'_>, &RawValue>> {
    serde_json::from_slice(object).map_err(|_| {
        Error::Invalid("a row for a database must have named fields. Use a struct".into())
    })
}
