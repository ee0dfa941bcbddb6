//! From a table's definition to its connector.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use chrono_tz::Tz;
use millrace_runtime::source::Source;
use sqlparser::ast::Ident;

use crate::error::{Error, Locate, Result};
use crate::syntax::names::position;
use crate::syntax::{ColumnKind, Feature, Options, TableDefinition};
use crate::tables::{
    Connector, ERROR_STREAM, Input, MetadataColumn, TableError, TableSpec, error_fields,
    infer_table,
};
use crate::types::{arrow_type, declared_length};

/// A table's rows as its connector reads and writes them.
#[derive(Debug)]
pub(crate) struct Table {
    pub name: String,
    pub connector: Connector,
    /// The physical columns, then the metadata columns.
    pub fields: Vec<FieldRef>,
    /// How many of `fields` are physical.
    pub physical: usize,
    /// Positions in `fields`; empty if the table has no key.
    pub primary_key: Vec<usize>,
    spec: TableSpec,
}

impl Table {
    /// The table `definition` under the options of a `hint`.
    pub fn declared(definition: &TableDefinition, hint: &Options, zone: Tz) -> Result<Self> {
        let mut spec = blank_spec(&definition.name.value, zone);
        let mut physical = Vec::new();
        for column in &definition.columns {
            let field = |data_type, nullable| -> Result<Field> {
                let data_type = arrow_type(data_type, zone).at(column.name.span)?;
                Ok(Field::new(&column.name.value, data_type, nullable))
            };
            match &column.kind {
                ColumnKind::Physical { data_type, nullable } => {
                    physical.push(field(data_type, *nullable)?);
                    spec.lengths.push(declared_length(data_type));
                }
                ColumnKind::Metadata { data_type, key, read_only } => {
                    let field = Arc::new(field(data_type, true)?);
                    spec.metadata.push(MetadataColumn {
                        field,
                        key: key.clone(),
                        is_virtual: *read_only,
                    });
                }
                ColumnKind::Computed(_) => {}
            }
        }
        let find = |name| position("physical column", name, physical.iter().map(|it| &**it.name()));
        let primary_key = definition.primary_key.iter().map(find).collect::<Result<Vec<_>>>()?;
        for name in &definition.partitioned_by {
            spec.partitioned_by.push(physical[find(name)?].name().clone());
        }
        for &column in &primary_key {
            physical[column].set_nullable(false);
        }
        spec.physical = Arc::new(Schema::new(physical));
        spec.primary_key = primary_key;
        let options = || definition.options.iter().chain(hint);
        spec.options = options().map(|(key, value)| (key.value.clone(), value.clone())).collect();
        Self::new(spec).map_err(|error| {
            let option = options().rfind(|(key, _)| Some(&key.value) == error.option.as_ref());
            Error::at(option.map_or(definition.name.span, |(key, _)| key.span), error.message)
        })
    }

    /// The file or folder of `FROM 'path'`.
    pub fn inferred(path: &Ident, hint: &Options, zone: Tz) -> Result<Self> {
        let options = hint.iter().map(|(key, value)| (key.value.clone(), value.clone()));
        let source = infer_table(&path.value, options.collect(), zone).and_then(Self::new);
        source.map_err(|error| Error::at(path.span, error.message))
    }

    /// A stream of a compiled job.
    pub fn of_input(name: &str, input: &Input, zone: Tz) -> Self {
        let time = input.has_time.then(|| Input::time_field(Some(zone)));
        let fields: Vec<FieldRef> = input.fields.iter().cloned().chain(time).collect();
        Self {
            name: name.to_owned(),
            connector: Connector::of_input(name, input.clone()),
            physical: fields.len(),
            fields,
            primary_key: Vec::new(),
            spec: blank_spec(name, zone),
        }
    }

    /// The job's own errors, which end if its input does.
    pub fn error_stream(is_bounded: bool, zone: Tz) -> Self {
        let fields = error_fields(zone).to_vec();
        Self {
            name: ERROR_STREAM.into(),
            connector: Connector::of_errors(is_bounded),
            physical: fields.len(),
            fields,
            primary_key: Vec::new(),
            spec: blank_spec(ERROR_STREAM, zone),
        }
    }

    /// The connector's name.
    pub fn kind(&self) -> &str {
        self.spec.options.get("connector").map_or("", String::as_str)
    }

    /// Whether the format finds a row's fields by name, so that some can be left out.
    pub fn names_fields(&self) -> bool {
        self.spec.options.get("format").is_some_and(|format| format.ends_with("json"))
            && !self.spec.options.contains_key("key.format")
    }

    /// The columns that the sink takes, in its order.
    pub fn written_fields(&self) -> Vec<Field> {
        let metadata = self.connector.written_metadata().into_iter().map(|at| self.physical + at);
        (0..self.physical).chain(metadata).map(|at| self.fields[at].as_ref().clone()).collect()
    }

    /// Reads the `columns`, each as the type beside it, which may lack some of a row's fields.
    pub fn reader<'a>(
        &self,
        columns: &[usize],
        types: impl Iterator<Item = &'a DataType>,
    ) -> Result<Arc<dyn Source>> {
        let mut physical: Vec<Field> =
            self.spec.physical.fields().iter().map(|it| it.as_ref().clone()).collect();
        for (column, data_type) in columns.iter().zip(types) {
            if let Some(field) = physical.get_mut(*column) {
                field.set_data_type(data_type.clone());
            }
        }
        let spec = TableSpec { physical: Arc::new(Schema::new(physical)), ..self.spec.clone() };
        Ok(Connector::new(spec)?.source(columns)?)
    }

    fn new(spec: TableSpec) -> Result<Self, TableError> {
        let metadata = spec.metadata.iter().map(|column| &column.field);
        Ok(Self {
            name: spec.name.clone(),
            fields: spec.physical.fields().iter().chain(metadata).cloned().collect(),
            physical: spec.physical.fields().len(),
            primary_key: spec.primary_key.clone(),
            connector: Connector::new(spec.clone())?,
            spec,
        })
    }
}

fn blank_spec(name: &str, zone: Tz) -> TableSpec {
    TableSpec {
        name: name.to_owned(),
        options: BTreeMap::new(),
        physical: Arc::new(Schema::empty()),
        metadata: Vec::new(),
        lengths: Vec::new(),
        primary_key: Vec::new(),
        partitioned_by: Vec::new(),
        zone,
    }
}

/// Within one job, a name and its options settle everything else.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.spec.options) == (&other.name, &other.spec.options)
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl TableDefinition {
    /// Each option with the last value given for it.
    pub fn effective_options(&self) -> BTreeMap<&str, &str> {
        self.options.iter().map(|(key, value)| (key.value.as_str(), value.as_str())).collect()
    }

    /// Takes over from `parent` whatever `LIKE` does not exclude and this table does not say itself.
    pub fn inherit(&mut self, parent: &Self, excluded: &[Feature]) {
        let takes = |feature| !excluded.contains(&feature);
        let own = std::mem::take(&mut self.columns);
        let inherited = parent.columns.iter().filter(|column| match column.kind {
            ColumnKind::Physical { .. } => true,
            _ if own.iter().any(|own| own.name.value == column.name.value) => false,
            ColumnKind::Metadata { .. } => takes(Feature::Metadata),
            ColumnKind::Computed(_) => takes(Feature::Generated),
        });
        self.columns = inherited.cloned().collect();
        self.columns.extend(own);
        if takes(Feature::Options) {
            self.options.splice(0..0, parent.options.iter().cloned());
        }
        if takes(Feature::Watermarks) && self.watermark.is_none() {
            self.watermark = parent.watermark.clone();
        }
        if takes(Feature::Constraints) && self.primary_key.is_empty() {
            self.primary_key = parent.primary_key.clone();
        }
        if takes(Feature::Partitions) && self.partitioned_by.is_empty() {
            self.partitioned_by = parent.partitioned_by.clone();
        }
    }
}
