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

/// By a table's id: how its entries change in a restore, or `None` if they are dropped.
pub(crate) type Rewrites = HashMap<u32, Option<Convert>>;

/// A named part of an operator's state, which holds values of one of the user's types. It can be
/// added, dropped or migrated apart from the operator's other parts.
pub struct Content {
    /// What is stored about it.
    pub described: StateType,
    /// From the innermost: how the conversion of a value becomes that of a table's entry.
    layers: Vec<fn(Convert) -> Convert>,
}

impl Content {
    /// The table called `name`, whose entries are each one value of the given shape.
    pub fn values(name: &str, shape: String) -> Self {
        let (name, kind) = (name.to_owned(), "value".to_owned());
        let (tables, companions) = (vec![name.clone()], Vec::new());
        Self { described: StateType { name, kind, shape, tables, companions }, layers: Vec::new() }
    }

    /// The same, where entries hold more than that. `layer` converts such an entry.
    pub fn within(mut self, layer: fn(Convert) -> Convert) -> Self {
        self.layers.push(layer);
        self
    }

    pub(crate) fn convert_entries(&self, migration: &Migration) -> Convert {
        self.layers.iter().fold(migration.convert.clone(), |convert, layer| layer(convert))
    }
}

/// A layer for a sequence of items, each `HEAD` bytes and then a [sized](Reader::sized) value.
pub fn each_item<const HEAD: usize>(convert: Convert) -> Convert {
    Arc::new(move |entry, out| {
        while !entry.rest().is_empty() {
            out.extend(entry.bytes(HEAD)?);
            let mut item = Reader::new(entry.sized()?);
            encoding::put_sized(out, |out| convert(&mut item, out))?;
        }
        Ok(())
    })
}

/// A way from one stored type to another.
pub struct Migration {
    pub(crate) from: String,
    pub(crate) to: String,
    convert: Convert,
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
