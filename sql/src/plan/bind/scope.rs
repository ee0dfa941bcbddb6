//! The columns that a clause can name.

use datafusion_expr::{Expr, LogicalPlan};
use sqlparser::ast::{Ident, TableAlias};

use crate::error::{Error, Result};
use crate::syntax::names::{ambiguous, matching, unknown};

/// Kinesis's name for a row's time.
pub(super) const ROWTIME: &str = "ROWTIME";

/// The hidden column that `CURRENT_WATERMARK` reads.
pub(super) const WATERMARK: &str = "CURRENT_WATERMARK";

/// A plan, and the names that a query knows its columns by.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub plan: LogicalPlan,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    Shown,
    /// One side's copy of a `USING` column, reached only through its table's name.
    Qualified,
    /// Left out of `*`, and found only if nothing shown has the name.
    Hidden,
}

#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub table: Option<String>,
    pub name: String,
    /// In terms of the plan's columns, whose names are unique within the statement.
    pub value: Expr,
    pub visibility: Visibility,
}

impl Named {
    pub fn shown(name: impl Into<String>, value: Expr) -> Self {
        Self { table: None, name: name.into(), value, visibility: Visibility::Shown }
    }

    pub fn hidden(name: &str, value: Expr) -> Self {
        Self { visibility: Visibility::Hidden, ..Self::shown(name, value) }
    }

    fn full_name(&self) -> String {
        self.table.as_ref().map_or(self.name.clone(), |table| format!("{table}.{}", self.name))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    pub columns: Vec<Named>,
}

impl Scope {
    pub fn shown(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter(|column| column.visibility == Visibility::Shown)
    }

    pub(super) fn rowtime(&self) -> Option<&Named> {
        let mut columns = self.columns.iter();
        columns.find(|column| column.visibility == Visibility::Hidden && column.name == ROWTIME)
    }

    /// The hidden watermark of each table that has one.
    pub(super) fn watermarks(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter(|it| it.visibility == Visibility::Hidden && it.name == WATERMARK)
    }

    /// The column that `path` starts with, and how many parts name it; the rest are its fields.
    pub(super) fn resolve(&self, path: &[Ident]) -> Result<Option<(&Named, usize)>> {
        if let [table, name, ..] = path
            && let Some(column) = pick(name, self.of_table(table))?
        {
            return Ok(Some((column, 2)));
        }
        let Some(name) = path.first() else { return Ok(None) };
        let reachable = self.columns.iter().filter(|it| it.visibility != Visibility::Qualified);
        Ok(pick(name, reachable.collect())?.map(|column| (column, 1)))
    }

    pub(super) fn column(&self, name: &Ident) -> Result<&Named> {
        let path = std::slice::from_ref(name);
        self.resolve(path)?.map(|(column, _)| column).ok_or_else(|| self.unknown(path))
    }

    pub(super) fn of_table(&self, table: &Ident) -> Vec<&Named> {
        let named = self.columns.iter().filter(|column| column.table.is_some());
        matching(&table.value, named, |column| column.table.as_deref().unwrap_or_default())
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter_map(|column| column.table.as_deref())
    }

    /// Why `path` names nothing here.
    pub(super) fn unknown(&self, path: &[Ident]) -> Error {
        let names = self.shown().map(|column| column.name.as_str());
        match path {
            [table, name, ..] => match self.of_table(table) {
                none if none.is_empty() => {
                    unknown("table or column", table, self.tables().chain(names))
                }
                columns => unknown("column", name, columns.iter().map(|it| it.name.as_str())),
            },
            [name] => {
                let mut error = unknown("column", name, names);
                if name.quote_style == Some('"') {
                    error.message += " (double quotes make a name; text goes in single quotes)";
                }
                error
            }
            [] => Error::bug("an empty name"),
        }
    }

    pub(super) fn qualify(&mut self, table: &str) {
        self.columns.retain(|column| column.visibility != Visibility::Qualified);
        self.columns.iter_mut().for_each(|column| column.table = Some(table.to_owned()));
    }

    /// Gives the shown columns new `names`, if there are any.
    pub(super) fn rename(&mut self, names: &[Ident]) -> Result<()> {
        let Some(first) = names.first() else { return Ok(()) };
        let count = self.shown().count();
        if count != names.len() {
            return Err(Error::at(
                first.span,
                format!("{} names for {count} columns", names.len()),
            ));
        }
        let shown = self.columns.iter_mut().filter(|it| it.visibility == Visibility::Shown);
        shown.zip(names).for_each(|(column, name)| column.name.clone_from(&name.value));
        Ok(())
    }

    pub(super) fn alias(&mut self, alias: &TableAlias) -> Result<()> {
        self.qualify(&alias.name.value);
        self.rename(&alias.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>())
    }
}

fn pick<'a>(name: &Ident, candidates: Vec<&'a Named>) -> Result<Option<&'a Named>> {
    let (hidden, others): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|column| column.visibility == Visibility::Hidden);
    match matching(&name.value, others, |column| &column.name)[..] {
        [] => Ok(matching(&name.value, hidden, |column| &column.name).first().copied()),
        [column] => Ok(Some(column)),
        ref several => Err(ambiguous("column", name, several.iter().map(|it| it.full_name()))),
    }
}
