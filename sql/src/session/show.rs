//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, Scalar, StringArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::{like, nlike};
use arrow::datatypes::Field;
use sqlparser::ast::{Ident, Value};

use super::{Outcome, Session};
use crate::catalog::{Object, Table};
use crate::error::{Error, Result};
use crate::expr::Library;
use crate::plan::Binder;
use crate::redact::shown;
use crate::syntax::names::{CATALOG, DATABASE};
use crate::syntax::{ColumnKind, Listing, ObjectKind, Pattern, TableDefinition, TableName};
use crate::types::type_name;

impl Session {
    pub(super) fn show(&self, listing: &Listing) -> Result<Outcome> {
        let named = |kinds: &[ObjectKind]| {
            let entries =
                self.catalog.entries().iter().filter(|entry| kinds.contains(&entry.object.kind()));
            entries.map(|entry| entry.name.clone()).collect()
        };
        let (heading, names, pattern) = match listing {
            Listing::Catalogs => ("catalog name", vec![CATALOG.to_owned()], &None),
            Listing::Databases => ("database name", vec![DATABASE.to_owned()], &None),
            Listing::Tables(like) => (
                "table name",
                named(&[ObjectKind::Table, ObjectKind::View, ObjectKind::Stream]),
                like,
            ),
            Listing::Views(like) => ("view name", named(&[ObjectKind::View]), like),
            Listing::Functions(like) => {
                let library = Library::new(self.config.zone);
                let names =
                    [library.scalar_names(), library.aggregate_names(), library.window_names()];
                (
                    "function name",
                    names.iter().flatten().map(|name| name.to_uppercase()).collect(),
                    like,
                )
            }
            Listing::Settings => {
                let written = &self.config.written;
                return Ok(Outcome::Rows(RecordBatch::try_from_iter([
                    ("key", strings(written.keys().cloned().map(Some))),
                    ("value", strings(written.iter().map(|(key, value)| Some(shown(key, value))))),
                ])?));
            }
            Listing::Definition(name) => return self.definition(name).map(Outcome::Text),
        };
        name_list(heading, names, pattern.as_ref()).map(Outcome::Rows)
    }

    pub(super) fn describe(&self, name: &Ident) -> Result<RecordBatch> {
        let table = TableName { name: name.clone(), options: Vec::new() };
        let mut binder = Binder::new(&self.catalog, self.config.zone);
        let definition = self.table(name).ok().filter(|_| !table.is_path());
        let fields = match definition {
            Some(table) => binder
                .table(table, Table::declared(table, &Vec::new(), self.config.zone)?)?
                .fields()?,
            None => binder.read(&table)?.fields()?,
        };
        let about = |fact: &dyn Fn(&TableDefinition, usize) -> Option<String>| {
            strings((0..fields.len()).map(|index| fact(definition?, index)))
        };
        let is = |name: &Ident, index: usize| name.value.eq_ignore_ascii_case(fields[index].name());
        let in_key =
            |table: &TableDefinition, index| table.primary_key.iter().any(|name| is(name, index));
        let nullable = (0..fields.len()).map(|index| {
            Some(!definition.is_some_and(|table| {
                in_key(table, index)
                    || matches!(
                        table.columns[index].kind,
                        ColumnKind::Physical { nullable: false, .. }
                    )
            }))
        });
        Ok(RecordBatch::try_from_iter([
            ("name", strings(fields.iter().map(|field| Some(field.name().clone())))),
            ("type", strings(fields.iter().map(Field::data_type).map(type_name).map(Some))),
            ("null", Arc::new(nullable.collect::<BooleanArray>())),
            (
                "key",
                about(&|table, index| {
                    in_key(table, index)
                        .then(|| format!("PRI({})", name_sequence(&table.primary_key)))
                }),
            ),
            ("extras", about(&|table, index| extras(&table.columns[index].kind))),
            (
                "watermark",
                about(&|table, index| {
                    Some(
                        table
                            .watermark
                            .as_ref()
                            .filter(|it| is(&it.column, index))?
                            .expr
                            .to_string(),
                    )
                }),
            ),
        ])?)
    }

    fn definition(&self, name: &Ident) -> Result<String> {
        let entry = self.catalog.get(name)?;
        match &entry.object {
            Object::Table(table) => self.table_definition(table),
            Object::View { columns, query } => {
                let columns = if columns.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", name_sequence(columns))
                };
                Ok(format!("CREATE VIEW {}{columns} AS\n{query}\n", quoted(&entry.name)))
            }
            other => Err(Error::unsupported(
                name.span,
                format!("SHOW CREATE of a {}", other.kind().name()),
            )),
        }
    }

    fn table_definition(&self, table: &TableDefinition) -> Result<String> {
        let source = Table::declared(table, &Vec::new(), self.config.zone)?;
        let fields = Binder::new(&self.catalog, self.config.zone).table(table, source)?.fields()?;
        let columns = table.columns.iter().zip(&fields).map(|(column, field)| {
            let data_type = match column.kind {
                ColumnKind::Computed(_) => None,
                ColumnKind::Physical { nullable: false, .. } => {
                    Some(type_name(field.data_type()) + " NOT NULL")
                }
                _ => Some(type_name(field.data_type())),
            };
            let parts = [Some(quoted(&column.name.value)), data_type, extras(&column.kind)];
            parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
        });
        let mut elements: Vec<String> = columns.collect();
        elements.extend(
            table.watermark.iter().map(|it| format!("WATERMARK FOR {} AS {}", it.column, it.expr)),
        );
        if !table.primary_key.is_empty() {
            elements
                .push(format!("PRIMARY KEY ({}) NOT ENFORCED", name_sequence(&table.primary_key)));
        }
        let partitions = match &table.partitioned_by[..] {
            [] => String::new(),
            columns => format!(" PARTITIONED BY ({})", name_sequence(columns)),
        };
        let options = table.effective_options().into_iter();
        let options: Vec<String> = options
            .map(|(key, value)| format!("{} = {}", string(key), string(&shown(key, value))))
            .collect();
        let (name, elements, options) =
            (quoted(&table.name.value), elements.join(",\n  "), options.join(",\n  "));
        Ok(format!("CREATE TABLE {name} (\n  {elements}\n){partitions} WITH (\n  {options}\n)\n"))
    }
}

fn name_list(
    heading: &str,
    mut names: Vec<String>,
    pattern: Option<&Pattern>,
) -> Result<RecordBatch> {
    names.sort();
    names.dedup();
    let names = strings(names.into_iter().map(Some));
    let all = RecordBatch::try_from_iter([(heading, names.clone())])?;
    let Some(pattern) = pattern else { return Ok(all) };
    let test = if pattern.negated { nlike } else { like };
    let kept = test(&names, &Scalar::new(StringArray::from(vec![pattern.like.as_str()])))?;
    Ok(filter_record_batch(&all, &kept)?)
}

fn extras(kind: &ColumnKind) -> Option<String> {
    match kind {
        ColumnKind::Physical { .. } => None,
        ColumnKind::Computed(expr) => Some(format!("AS {expr}")),
        ColumnKind::Metadata { key, read_only, .. } => Some(format!(
            "METADATA FROM {}{}",
            string(key),
            if *read_only { " VIRTUAL" } else { "" }
        )),
    }
}

fn strings(values: impl Iterator<Item = Option<String>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

fn name_sequence(names: &[Ident]) -> String {
    names.iter().map(Ident::to_string).collect::<Vec<_>>().join(", ")
}

fn quoted(name: &str) -> String {
    Ident::with_quote('`', name).to_string()
}

fn string(text: &str) -> String {
    Value::SingleQuotedString(text.to_owned()).to_string()
}
