//! Statements that change the catalog. Each definition is checked when it is made.

use sqlparser::ast::{Ident, Query};

use super::{Outcome, Session};
use crate::catalog::{Catalog, Object, Table};
use crate::error::{Error, Locate, Result};
use crate::plan::Binder;
use crate::syntax::names::position;
use crate::syntax::{
    Alteration, ColumnDefinition, ColumnKind, Command, Conflict, Insert, TableDefinition,
    TableName, read_type,
};
use crate::types::type_name;

impl Session {
    /// The catalog after `command`.
    pub(super) fn define(&self, command: &Command) -> Result<Catalog> {
        let mut catalog = self.catalog.clone();
        let (name, object, conflict) = match command {
            Command::CreateTable { conflict, table, .. } => {
                (&table.name, Object::Table(Box::new(self.with_inherited(table)?)), *conflict)
            }
            Command::CreateView { conflict, name, columns, query } => {
                (name, Object::View { columns: columns.clone(), query: query.clone() }, *conflict)
            }
            Command::CreateStream { conflict, name, columns } => {
                (name, Object::Stream(columns.clone()), *conflict)
            }
            Command::CreatePump { conflict, name, insert } => {
                (name, Object::Pump(insert.clone()), *conflict)
            }
            Command::Drop { kind, name, if_exists } => {
                catalog.remove(*kind, name, *if_exists)?;
                return Ok(catalog);
            }
            Command::Alter { name, change: Alteration::Rename(new_name) } => {
                catalog.rename(name, new_name)?;
                return Ok(catalog);
            }
            Command::Alter { name, change } => {
                let table = altered(self.table(name)?.clone(), change)?;
                catalog.get_mut(name)?.object = Object::Table(Box::new(table));
                self.check(&catalog, name)?;
                return Ok(catalog);
            }
            _ => return Err(Error::bug("a statement that defines nothing")),
        };
        if catalog.create(name, object, conflict)? {
            self.check(&catalog, name)?;
        }
        Ok(catalog)
    }

    /// Adds a table with the columns of `query` to `catalog`, and returns what fills it.
    pub(super) fn create_table_as(
        &self,
        catalog: &mut Catalog,
        conflict: Conflict,
        table: &TableDefinition,
        query: &Query,
    ) -> Result<Option<Insert>> {
        let mut table = self.with_inherited(table)?;
        let mut filled = Vec::new();
        for field in Binder::new(&self.catalog, self.config.zone).query(query)?.fields()? {
            let name = Ident::with_span(table.name.span, field.name());
            // A column that the statement declares too keeps its declared type.
            let declared = table.columns.iter().position(|column| column.name.value == name.value);
            let column = match declared {
                Some(index) => table.columns.remove(index),
                None => {
                    let data_type = read_type(&type_name(field.data_type()))
                        .ok()
                        .filter(|_| !field.data_type().is_null())
                        .ok_or_else(|| {
                            let found = type_name(field.data_type());
                            Error::new(format!(
                                "`{}` is of type {found}, which no table can hold; CAST it",
                                name.value
                            ))
                        })?;
                    ColumnDefinition {
                        name: name.clone(),
                        kind: ColumnKind::Physical { data_type, nullable: true },
                    }
                }
            };
            table.columns.push(column);
            filled.push(name);
        }
        let name = table.name.clone();
        if !catalog.create(&name, Object::Table(Box::new(table)), conflict)? {
            return Ok(None);
        }
        self.check(catalog, &name)?;
        let target = TableName { name, options: Vec::new() };
        Ok(Some(Insert {
            target,
            columns: filled,
            constants: Vec::new(),
            query: Box::new(query.clone()),
        }))
    }

    /// Reports the options of a new table that only tune Flink.
    pub(super) fn options_without_effect(&self, command: &Command) -> Result<Outcome> {
        let Command::CreateTable { table, conflict: Conflict::Fail | Conflict::Replace, .. } =
            command
        else {
            return Ok(Outcome::Done);
        };
        let source = Table::declared(self.table(&table.name)?, &Vec::new(), self.config.zone)?;
        Ok(match source.connector.without_effect() {
            [] => Outcome::Done,
            options => Outcome::Notice(format!(
                "these options only tune Flink, and have no effect here: {}",
                options.join(", ")
            )),
        })
    }

    pub(super) fn table(&self, name: &Ident) -> Result<&TableDefinition> {
        match &self.catalog.get(name)?.object {
            Object::Table(table) => Ok(table),
            other => Err(Error::at(
                name.span,
                format!("`{}` is a {}, not a table", name.value, other.kind().name()),
            )),
        }
    }

    fn with_inherited(&self, table: &TableDefinition) -> Result<TableDefinition> {
        let mut table = table.clone();
        if let Some(like) = table.like.take() {
            table.inherit(self.table(&like.source)?, &like.excluded);
        }
        Ok(table)
    }

    fn check(&self, catalog: &Catalog, name: &Ident) -> Result<()> {
        let mut binder = Binder::new(catalog, self.config.zone);
        let checked = match &catalog.get(name)?.object {
            Object::Table(table) if table.columns.is_empty() => {
                Err(Error::new("a table needs at least one column"))
            }
            Object::Table(table) => binder
                .table(table, Table::declared(table, &Vec::new(), self.config.zone)?)
                .map(drop),
            Object::Pump(insert) => match catalog.get(&insert.target.name)?.object {
                Object::Stream(_) => binder.read(&insert.target).map(drop),
                _ => binder.insert(insert).map(drop),
            },
            Object::View { .. } | Object::Stream(_) | Object::Input(_) => {
                binder.read(&TableName { name: name.clone(), options: Vec::new() }).map(drop)
            }
        };
        checked.at(name.span)
    }
}

fn altered(mut table: TableDefinition, change: &Alteration) -> Result<TableDefinition> {
    match change {
        Alteration::Set(options) => table.options.extend_from_slice(options),
        Alteration::Reset(keys) => {
            for key in keys {
                position("option", key, table.effective_options().keys().copied())?;
                table.options.retain(|(other, _)| other.value != key.value);
            }
        }
        Alteration::Rename(_) => {}
    }
    Ok(table)
}
