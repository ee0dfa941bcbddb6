//! The tables, views, streams and pumps that a script has created.
//!
//! Definitions are kept as written and resolved by each query, because their types depend on the
//! time zone in force then.

mod table;

use sqlparser::ast::{Ident, Query};

pub(crate) use self::table::Table;
use crate::custom::Functions;
use crate::error::{Error, Result};
use crate::syntax::names::{matching, position};
use crate::syntax::{ColumnDefinition, Conflict, Insert, ObjectKind, TableDefinition};
use crate::tables::Input;

#[derive(Clone, Debug)]
pub(crate) enum Object {
    Table(Box<TableDefinition>),
    View {
        columns: Vec<Ident>,
        query: Box<Query>,
    },
    /// Kinesis's in-application stream: the union of the pumps that insert into it.
    Stream(Vec<ColumnDefinition>),
    Pump(Insert),
    /// A stream of a compiled job.
    Input(Input),
}

impl Object {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View { .. } | Self::Input(_) => ObjectKind::View,
            Self::Stream(_) => ObjectKind::Stream,
            Self::Pump(_) => ObjectKind::Pump,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub object: Object,
}

/// Named objects in the order of their creation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    entries: Vec<Entry>,
    pub functions: Functions,
}

impl Catalog {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, name: &Ident) -> Result<&Entry> {
        Ok(&self.entries[self.position("table", name)?])
    }

    pub fn get_mut(&mut self, name: &Ident) -> Result<&mut Entry> {
        let index = self.position("table", name)?;
        Ok(&mut self.entries[index])
    }

    /// Adds `object`, and tells whether it did: `IF NOT EXISTS` keeps the older one.
    pub fn create(&mut self, name: &Ident, object: Object, conflict: Conflict) -> Result<bool> {
        let Some(taken) = self.entries.iter_mut().find(|entry| entry.name == name.value) else {
            self.entries.push(Entry { name: name.value.clone(), object });
            return Ok(true);
        };
        match conflict {
            Conflict::Keep => Ok(false),
            Conflict::Replace if taken.object.kind() == object.kind() => {
                taken.object = object;
                Ok(true)
            }
            _ => {
                let kind = taken.object.kind().name();
                let message = format!("there is already a {kind} `{}`; DROP it first", taken.name);
                Err(Error::at(name.span, message))
            }
        }
    }

    pub fn remove(&mut self, kind: ObjectKind, name: &Ident, if_exists: bool) -> Result<()> {
        if if_exists && matching(&name.value, &self.entries, |entry| &entry.name).is_empty() {
            return Ok(());
        }
        let index = self.position(kind.name(), name)?;
        let found = self.entries[index].object.kind();
        if found != kind {
            let message = format!("`{}` is a {}, not a {}", name.value, found.name(), kind.name());
            return Err(Error::at(name.span, message));
        }
        self.entries.remove(index);
        Ok(())
    }

    pub fn rename(&mut self, name: &Ident, new_name: &Ident) -> Result<()> {
        let index = self.position("table", name)?;
        let mut object = self.entries[index].object.clone();
        if let Object::Table(table) = &mut object {
            table.name = new_name.clone();
        }
        self.create(new_name, object, Conflict::Fail)?;
        self.entries.remove(index);
        Ok(())
    }

    /// Every pump, with the entry that it inserts into.
    pub fn pumps(&self) -> impl Iterator<Item = (&Insert, &Entry)> {
        self.entries.iter().filter_map(|entry| match &entry.object {
            Object::Pump(insert) => Some((insert, self.get(&insert.target.name).ok()?)),
            _ => None,
        })
    }

    fn position(&self, kind: &str, name: &Ident) -> Result<usize> {
        position(kind, name, self.entries.iter().map(|entry| entry.name.as_str()))
    }
}
