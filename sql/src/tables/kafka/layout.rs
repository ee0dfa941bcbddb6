//! The options that divide a table's columns between key and value.

use millrace_connectors::columnar::Format;

use crate::tables::options::Options;
use crate::tables::records::{Key, Layout, Metadata, Part, columns_named};
use crate::tables::{TableError, TableSpec, format};

const FIELDS: &str = "key.fields";
const PREFIX: &str = "key.fields-prefix";
const INCLUDE: &str = "value.fields-include";

pub(super) fn from_options(
    spec: &TableSpec,
    options: &mut Options,
    is_upsert: bool,
) -> Result<Layout, TableError> {
    if !spec.partitioned_by.is_empty() {
        return Err(TableError::new(format!(
            "a Kafka table has no PARTITIONED BY; use '{FIELDS}'"
        )));
    }
    let key_columns = key_columns(spec, options, is_upsert)?;
    let has_key_apart = options.choice(INCLUDE, &["ALL", "EXCEPT_KEY"])? == Some("EXCEPT_KEY");
    let prefix = options.text(PREFIX).unwrap_or_default();
    let has_prefix = |&column: &usize| spec.physical.field(column).name().starts_with(prefix);
    let fits_prefix = has_key_apart && key_columns.iter().all(has_prefix);
    if !prefix.is_empty() && !fits_prefix {
        let message = format!(
            "'{PREFIX}' needs '{INCLUDE}' = 'EXCEPT_KEY', and must start each key column's name"
        );
        return Err(TableError::in_option(PREFIX, message));
    }
    let value_columns =
        (0..spec.physical.fields().len()).filter(|it| !(has_key_apart && key_columns.contains(it)));
    let value_prefix = if spec.options.contains_key("format") { "" } else { "value." };
    let value_format = with_subject(format::from_options(options, value_prefix)?, spec, "value");
    let value = Part::new(spec, value_format, value_columns.collect(), "");
    if is_upsert && value.carries_changes() {
        return Err(TableError::new("upsert-kafka takes a format without changes, such as 'json'"));
    }
    let mut key = Key::None;
    if !key_columns.is_empty() {
        let key_format = with_subject(format::from_options(options, "key.")?, spec, "key");
        let part = Part::new(spec, key_format, key_columns, prefix);
        if part.carries_changes() {
            return Err(TableError::in_option(
                "key.format",
                "a key cannot have a format of changes",
            ));
        }
        key = if is_upsert { Key::Primary(part) } else { Key::Encoded(part) };
    }
    Ok(Layout { key, value, metadata: Metadata::of(spec, Metadata::KAFKA)?, spec: spec.clone() })
}

/// A schema is registered under its topic's name, unless the table names a subject.
fn with_subject(mut format: Format, spec: &TableSpec, part: &str) -> Format {
    if let Format::Avro(avro) = &mut format
        && let Some((registry, topic)) = avro.registry.as_mut().zip(spec.options.get("topic"))
    {
        registry.subject.get_or_insert_with(|| format!("{}-{part}", topic.trim()));
    }
    format
}

fn key_columns(
    spec: &TableSpec,
    options: &mut Options,
    is_upsert: bool,
) -> Result<Vec<usize>, TableError> {
    if is_upsert {
        options.unsupported(FIELDS, "the key is the table's PRIMARY KEY")?;
        let missing = || TableError::new("an upsert-kafka table needs a PRIMARY KEY");
        return Some(spec.primary_key.clone()).filter(|key| !key.is_empty()).ok_or_else(missing);
    }
    match options.text(FIELDS) {
        Some(names) => columns_named(spec, FIELDS, names.split([';', ',']).map(str::trim)),
        None if spec.options.contains_key("key.format") => {
            Err(options.missing(FIELDS, "the key's columns, with `;` between them"))
        }
        None => Ok(Vec::new()),
    }
}
