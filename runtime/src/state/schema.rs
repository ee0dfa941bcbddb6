//! What an operator says about the types in its tables, so that they can be migrated.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_proto::StateType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::encoding::{self, Reader, shape_of};

/// Reads something as it was stored, and appends it as it is to be stored now.
pub type Convert = Arc<dyn Fn(&mut Reader<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync>;

/// Converts a table's whole entry, given the conversion for each of the user's values in it.
pub type ConvertEntry = fn(&mut Reader<'_>, &mut Vec<u8>, &Convert) -> Result<()>;

/// By a table's id: how its entries change in a restore, or `None` if they are dropped.
pub(crate) type Rewrites = HashMap<u32, Option<Convert>>;

/// A named part of an operator's state, which holds values of one of the user's types. It can be
/// added, dropped or migrated apart from the operator's other parts.
pub struct Content {
    /// What is stored about it.
    pub described: StateType,
    /// For the entries of its first table.
    pub convert_entry: ConvertEntry,
}

impl Content {
    /// The table called `name`, whose entries are each one value of the given shape.
    pub fn values(name: &str, shape: String) -> Self {
        let tables = vec![name.to_owned()];
        Self {
            described: StateType { name: name.to_owned(), kind: "value".into(), shape, tables },
            convert_entry: |entry, out, convert| convert(entry, out),
        }
    }
}

/// A way from one stored type to another.
pub struct Migration {
    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) convert: Convert,
}

impl Migration {
    /// Applies to state that was stored as an `Old` and is now declared as a `New`.
    pub fn new<Old, New>(convert: impl Fn(Old) -> New + Send + Sync + 'static) -> Result<Self>
    where
        Old: Serialize + DeserializeOwned,
        New: Serialize + DeserializeOwned,
    {
        Ok(Self {
            from: shape_of::<Old>()?,
            to: shape_of::<New>()?,
            convert: Arc::new(move |old, out| encoding::encode(&convert(old.value()?), out)),
        })
    }
}
