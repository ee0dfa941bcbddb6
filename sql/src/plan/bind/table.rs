//! What a table's name stands for: a `WITH` query, a table, a file, a view or a stream.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion_common::DFSchema;
use datafusion_expr::{EmptyRelation, LogicalPlan};
use sqlparser::ast::{self, Ident, TimezoneInfo};

use super::expression::Context;
use super::insert::assign_to_stream;
use super::scope::{Named, ROWTIME, Scope, WATERMARK};
use super::{Binder, Relation};
use crate::catalog::{Entry, Object, Table};
use crate::error::{Error, Locate, Result};
use crate::expr::cast;
use crate::plan::extension::{Step, Streaming};
use crate::syntax::names::{matching, unknown};
use crate::syntax::{
    ColumnDefinition, ColumnKind, TableDefinition, TableName, WatermarkDefinition,
};
use crate::tables::ERROR_STREAM;
use crate::types::{arrow_type, type_name};

/// How deep views, streams and `WITH` queries may build on each other.
const MAX_DEPTH: usize = 200;
/// How many tables, views and `WITH` queries one statement may read, counting each use.
const MAX_REFERENCES: usize = 5000;

impl Binder<'_> {
    /// `SELECT * FROM table`.
    pub fn read(&mut self, table: &TableName) -> Result<Relation> {
        let relation = self.named_table(table)?;
        self.visible(relation)
    }

    pub(super) fn named_table(&mut self, table: &TableName) -> Result<Relation> {
        let name = &table.name;
        self.references += 1;
        if self.references > MAX_REFERENCES || self.expanding.len() >= MAX_DEPTH {
            let message = format!(
                "views and WITH queries may nest {MAX_DEPTH} deep, and one statement may read \
                 {MAX_REFERENCES} tables through them"
            );
            return Err(Error::at(name.span, message));
        }
        let mut relation = if table.is_path() {
            let scanned = self.scan(Table::inferred(name, &table.options, self.zone)?)?;
            self.with_arrival_time(scanned)?
        } else if let Some(relation) = self.cte(name)? {
            relation
        } else if name.value.eq_ignore_ascii_case(ERROR_STREAM) && self.catalog.get(name).is_err() {
            self.error_stream()?
        } else {
            self.catalog_object(table)?
        };
        relation.scope.qualify(&name.value);
        Ok(relation)
    }

    /// Binds a `WITH` query afresh for each use. Equal parts of the plan are merged later.
    fn cte(&mut self, name: &Ident) -> Result<Option<Relation>> {
        let found =
            matching(&name.value, self.ctes.iter().enumerate(), |(_, cte)| &cte.alias.name.value);
        let is_table = |cte: &str| {
            cte != name.value && self.catalog.entries().iter().any(|it| it.name == name.value)
        };
        let Some((index, cte)) = found.last().filter(|(_, cte)| !is_table(&cte.alias.name.value))
        else {
            return Ok(None);
        };
        let cte = Arc::clone(cte);
        let later = self.ctes.split_off(*index);
        self.expanding.push(String::new());
        let relation = self.inner_query(&cte.query);
        self.expanding.pop();
        self.ctes.extend(later);
        super::from::aliased(relation?, Some(&cte.alias)).map(Some)
    }

    /// The job's other queries may be yet to come, so it is known to end only if all tables do.
    fn error_stream(&mut self) -> Result<Relation> {
        let is_bounded = self.catalog.entries().iter().all(|entry| match &entry.object {
            Object::Table(definition) => Table::declared(definition, &Vec::new(), self.zone)
                .is_ok_and(|table| table.connector.is_bounded()),
            Object::Input(input) => input.is_bounded,
            _ => true,
        });
        let scanned = self.scan(Table::error_stream(is_bounded, self.zone))?;
        self.with_arrival_time(scanned)
    }

    fn catalog_object(&mut self, table: &TableName) -> Result<Relation> {
        let catalog = self.catalog;
        let entry = catalog.get(&table.name).map_err(|error| {
            if !matching(&table.name.value, catalog.entries(), |entry| &entry.name).is_empty() {
                return error;
            }
            let ctes = self.ctes.iter().map(|cte| cte.alias.name.value.as_str());
            unknown(
                "table",
                &table.name,
                ctes.chain(catalog.entries().iter().map(|it| it.name.as_str())),
            )
        })?;
        if !table.options.is_empty() && !matches!(entry.object, Object::Table(_)) {
            return Err(Error::at(table.name.span, "only a table takes an OPTIONS hint"));
        }
        if self.expanding.contains(&entry.name) {
            return Err(Error::at(
                table.name.span,
                format!("`{}` is defined through itself", entry.name),
            ));
        }
        // A definition sees none of the names of the query that uses it.
        let enclosing = (std::mem::take(&mut self.ctes), std::mem::take(&mut self.outer));
        self.expanding.push(entry.name.clone());
        let relation = self.entry(entry, table).at(table.name.span);
        self.expanding.pop();
        (self.ctes, self.outer) = enclosing;
        relation
    }

    fn entry(&mut self, entry: &Entry, table: &TableName) -> Result<Relation> {
        match &entry.object {
            Object::Table(definition) => {
                let resolved = Table::declared(definition, &table.options, self.zone)?;
                resolved.connector.check_readable()?;
                self.table(definition, resolved)
            }
            Object::View { columns, query } => {
                let mut relation = self.inner_query(query)?;
                relation.scope.rename(columns)?;
                Ok(relation)
            }
            Object::Stream(columns) => self.stream(&entry.name, columns),
            Object::Input(input) => {
                let mut relation = self.scan(Table::of_input(&entry.name, input, self.zone))?;
                let time = input.time_column().map(|it| relation.scope.columns[it].value.clone());
                relation.scope.columns.extend(time.map(|time| Named::hidden(ROWTIME, time)));
                self.with_arrival_time(relation)
            }
            Object::Pump(_) => {
                Err(Error::new("a pump cannot be read; read the stream that it fills"))
            }
        }
    }

    /// The rows of `table` with the computed columns and watermark of its `definition`.
    pub fn table(&mut self, definition: &TableDefinition, table: Table) -> Result<Relation> {
        let emits_upserts = table.connector.emits_upserts();
        let normalize = |relation| match emits_upserts {
            true => normalized(relation, &definition.primary_key),
            false => Ok(relation),
        };
        // Event time can only be assigned before rows leave their split.
        let scanned = match definition.watermark {
            Some(_) => self.scan(table)?,
            None => normalize(self.scan(table)?)?,
        };
        let mut columns: Vec<Named> = Vec::new();
        for ColumnDefinition { name, kind } in &definition.columns {
            if columns.iter().any(|column| column.name == name.value) {
                return Err(Error::at(
                    name.span,
                    format!("there are two columns `{}`", name.value),
                ));
            }
            let value = match kind {
                ColumnKind::Computed(expr) => {
                    self.row_expr("a computed column", expr, Context::of(&scanned))?
                }
                _ => scanned.scope.column(name)?.value.clone(),
            };
            columns.push(Named::shown(&name.value, value));
        }
        let relation = self.project(scanned.plan, columns)?;
        match &definition.watermark {
            Some(watermark) => {
                normalize(self.with_event_time(relation, watermark).at(watermark.column.span)?)
            }
            None => self.with_arrival_time(relation),
        }
    }

    fn scan(&mut self, table: Table) -> Result<Relation> {
        let table = Arc::new(table);
        let fields =
            table.fields.iter().map(|field| (field.name().as_str(), field.data_type().clone()));
        let (schema, references) = self.new_columns(fields)?;
        let columns =
            table.fields.iter().zip(references).map(|(field, it)| Named::shown(field.name(), it));
        let scope = Scope { columns: columns.collect() };
        let node = Streaming::extending(Step::Scan(table), Vec::new(), Vec::new(), &schema)?;
        Ok(Relation { plan: node.into_plan(), scope })
    }

    fn with_event_time(
        &mut self,
        relation: Relation,
        watermark: &WatermarkDefinition,
    ) -> Result<Relation> {
        let time = relation.scope.column(&watermark.column)?.value.clone();
        let bound = self.row_expr("WATERMARK", &watermark.expr, Context::of(&relation))?;
        for (what, expr) in [("event time", &time), ("a watermark", &bound)] {
            let found = relation.type_of(expr)?;
            if !matches!(found, DataType::Timestamp(..)) {
                return Err(Error::new(format!(
                    "{what} must be a TIMESTAMP or TIMESTAMP_LTZ, not {}",
                    type_name(&found)
                )));
            }
        }
        let time_type = relation.type_of(&time)?;
        let bound = cast(bound, &time_type, relation.plan.schema())?;
        let Relation { plan, mut scope } = relation;
        scope.columns.push(Named::hidden(ROWTIME, time.clone()));
        let (added, met) = self.new_columns([(WATERMARK, time_type)])?;
        scope.columns.extend(met.into_iter().map(|met| Named::hidden(WATERMARK, met)));
        let schema = plan.schema().join(&added)?;
        let step = Step::Watermark { table: Arc::new(plan) };
        let node = Streaming::extending(step, Vec::new(), vec![time, bound], &schema)?;
        Ok(Relation { plan: node.into_plan(), scope })
    }

    /// Makes the time of arrival the `ROWTIME` of rows that have none.
    pub(super) fn with_arrival_time(&mut self, relation: Relation) -> Result<Relation> {
        if relation.scope.rowtime().is_some() {
            return Ok(relation);
        }
        let mut columns = relation.scope.columns;
        columns.push(Named::hidden(
            ROWTIME,
            self.call("proctime", Vec::new(), relation.plan.schema())?,
        ));
        self.project(relation.plan, columns)
    }

    /// The rows of every pump that inserts into the stream `name`.
    fn stream(&mut self, name: &str, columns: &[ColumnDefinition]) -> Result<Relation> {
        let fields = self.stream_fields(columns)?;
        let mut pumped = Vec::new();
        for (insert, _) in self.catalog.pumps().filter(|(_, target)| target.name == name) {
            let rows = self.inner_query(&insert.query)?;
            pumped.push(self.fill(&fields, insert, rows, assign_to_stream)?);
        }
        let relation = if pumped.is_empty() {
            let (schema, references) = self.new_columns(
                fields.iter().map(|it| (it.name().as_str(), it.data_type().clone())),
            )?;
            let columns =
                fields.iter().zip(references).map(|(field, it)| Named::shown(field.name(), it));
            let plan = LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: Arc::new(schema),
            });
            Relation { plan, scope: Scope { columns: columns.collect() } }
        } else {
            self.union_all(pumped)?
        };
        self.with_arrival_time(relation)
    }

    pub fn stream_fields(&self, columns: &[ColumnDefinition]) -> Result<Vec<Field>> {
        let fields = columns.iter().filter_map(|ColumnDefinition { name, kind }| {
            let ColumnKind::Physical { data_type, nullable } = kind else { return None };
            let data_type = match data_type {
                // Kinesis's TIMESTAMP counts milliseconds.
                ast::DataType::Timestamp(None, TimezoneInfo::None) => {
                    Ok(DataType::Timestamp(TimeUnit::Millisecond, None))
                }
                other => arrow_type(other, self.zone).at(name.span),
            };
            Some(data_type.map(|data_type| Field::new(&name.value, data_type, *nullable)))
        });
        fields.collect()
    }
}

fn normalized(Relation { plan, scope }: Relation, key: &[Ident]) -> Result<Relation> {
    let key = key.iter().map(|name| Ok(scope.column(name)?.value.clone()));
    let (key, added) = (key.collect::<Result<_>>()?, DFSchema::empty());
    let node = Streaming::extending(Step::Normalize, vec![plan], key, &added)?;
    Ok(Relation { plan: node.into_plan(), scope })
}
