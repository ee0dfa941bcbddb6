//! Fits a query's rows to the table that they go into.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Expr, ExprSchemable, lit};
use sqlparser::ast::Spanned;

use super::expression::Context;
use super::scope::{Named, ROWTIME};
use super::{Binder, Relation};
use crate::catalog::{Object, Table};
use crate::error::{Error, Locate, Result};
use crate::expr::{assign, cast};
use crate::plan::functions::not_null;
use crate::syntax::Insert;
use crate::syntax::names::position;

/// Makes a value fit its column.
type Convert = fn(Expr, &DataType, &DFSchema) -> datafusion_common::Result<Expr>;

/// Kinesis puts any number into any numeric column.
pub(super) fn assign_to_stream(
    value: Expr,
    to: &DataType,
    schema: &DFSchema,
) -> datafusion_common::Result<Expr> {
    let convert =
        if to.is_numeric() && value.get_type(schema)?.is_numeric() { cast } else { assign };
    convert(value, to, schema)
}

impl Binder<'_> {
    /// The table of `insert`, and the rows for the columns that its sink takes.
    pub fn insert(&mut self, insert: &Insert) -> Result<(Arc<Table>, Relation)> {
        let name = &insert.target.name;
        let definition = match &self.catalog.get(name)?.object {
            Object::Table(definition) => definition,
            Object::Stream(_) => {
                return Err(Error::at(
                    name.span,
                    "a STREAM is filled by CREATE PUMP … AS INSERT INTO",
                ));
            }
            other => {
                return Err(Error::at(
                    name.span,
                    format!("cannot insert into a {}", other.kind().name()),
                ));
            }
        };
        let table = Table::declared(definition, &insert.target.options, self.zone)?;
        table.connector.check_writable().at(name.span)?;
        let written = table.written_fields();
        let mut declared = written.clone();
        declared.sort_by_key(|field| {
            definition.columns.iter().position(|column| column.name.value == *field.name())
        });
        let rows = self.query(&insert.query)?;
        let mut rows = self.fill(&declared, insert, rows, assign)?;
        rows.scope.columns[..written.len()]
            .sort_by_key(|column| written.iter().position(|field| *field.name() == column.name));
        Ok((Arc::new(table), self.visible(rows)?))
    }

    /// `rows` as values of `fields`: by position, cast, and null where `insert` gives nothing.
    pub(super) fn fill(
        &mut self,
        fields: &[Field],
        insert: &Insert,
        rows: Relation,
        convert: Convert,
    ) -> Result<Relation> {
        let find =
            |name| position("column", name, fields.iter().map(|field| field.name().as_str()));
        let mut values: Vec<Option<Expr>> = vec![None; fields.len()];
        for (name, constant) in &insert.constants {
            let constant = self.row_expr("PARTITION", constant, Context::of(&rows))?;
            let index = find(name)?;
            values[index] = Some(cast(constant, fields[index].data_type(), rows.plan.schema())?);
        }
        let filled: Vec<usize> = match &insert.columns[..] {
            [] => (0..fields.len()).filter(|index| values[*index].is_none()).collect(),
            listed => listed.iter().map(find).collect::<Result<_>>()?,
        };
        let target = &insert.target.name;
        let given = rows.scope.shown().count();
        if given != filled.len() {
            let names: Vec<&str> =
                filled.iter().map(|index| fields[*index].name().as_str()).collect();
            let message = format!(
                "the query gives {given} columns, but `{}` takes {}: {}",
                target.value,
                names.len(),
                names.join(", ")
            );
            return Err(Error::at(target.span, message));
        }
        for (index, column) in filled.into_iter().zip(rows.scope.shown()) {
            if values[index].replace(column.value.clone()).is_some() {
                return Err(Error::at(
                    target.span,
                    format!("`{}` is filled twice", fields[index].name()),
                ));
            }
        }
        let mut columns = Vec::new();
        for (field, value) in fields.iter().zip(values) {
            let fault = |cause: &str| {
                Error::new(format!("column `{}` of `{}`: {cause}", field.name(), target.value))
            };
            if value.is_none() && !field.is_nullable() {
                return Err(fault("it is NOT NULL, so it needs a value")).at(target.span);
            }
            let value = convert(
                value.unwrap_or(lit(ScalarValue::Null)),
                field.data_type(),
                rows.plan.schema(),
            );
            let value = value
                .map_err(|error| fault(&Error::from(error).message))
                .at(insert.query.span())?;
            let value = if field.is_nullable() { value } else { not_null(value, field.name()) };
            columns.push(Named::shown(field.name(), value));
        }
        columns.extend(rows.scope.rowtime().map(|time| Named::hidden(ROWTIME, time.value.clone())));
        self.project(rows.plan, columns)
    }
}
