//! The table behind `FROM 'clicks.json'`.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use millrace_connectors::columnar::{Format, infer_csv, infer_json};
use millrace_connectors::files::{Compression, Entry, read_text};
use millrace_connectors::format::Block;
use millrace_connectors::parquet;

use super::refuse;
use super::settings::{self, FileFormat};
use crate::tables::options::Options;
use crate::tables::{TableError, TableSpec};

/// How much of the input decides the columns and their types.
const SAMPLE_BYTES: usize = 4 << 20;

/// A table over the files at `path`, with the columns that their first rows show. `options` are
/// those of a hint.
pub fn infer_table(
    path: &str,
    mut options: BTreeMap<String, String>,
    zone: Tz,
) -> Result<TableSpec, TableError> {
    options.extend([("connector".into(), "filesystem".into()), ("path".into(), path.into())]);
    let place = settings::place(&mut Options::new(&options))?;
    let encoding = settings::encoding(&mut Options::new(&options))?;
    let mut files = place.list().map_err(refuse)?;
    files.retain(|file| file.size > 0);
    let no_rows = || {
        TableError::new(format!(
            "'{path}' has no rows to learn its columns from; declare it with CREATE TABLE"
        ))
    };
    let first = files.first().ok_or_else(no_rows)?;
    let mut sample = read_text(first, encoding, SAMPLE_BYTES).map_err(refuse)?;
    options.entry("format".into()).or_insert_with(|| format_of(first, &sample).into());

    let block =
        |sample| Block { at_end: <[u8]>::len(sample) < SAMPLE_BYTES, ..Block::whole(sample) };
    let schema = match settings::file_format(&mut Options::new(&options))? {
        FileFormat::Parquet(_) => Ok(parquet::columns_of(first, zone).map_err(refuse)?),
        FileFormat::Text(Format::Json(_), _) => {
            // Objects name their own fields, so later files can add columns.
            for file in &files[1..] {
                let room @ 1.. = SAMPLE_BYTES - sample.len() else { break };
                sample.extend(read_text(file, encoding, room).map_err(refuse)?);
            }
            infer_json(block(&sample), zone)
        }
        FileFormat::Text(Format::Csv(given), _) => {
            infer_csv(block(&sample), &given, zone).map(|(schema, csv)| {
                options.extend(
                    csv.delimiter
                        .map(|byte| ("csv.field-delimiter".into(), char::from(byte).into())),
                );
                options.extend(csv.header.map(|header| ("csv.header".into(), header.to_string())));
                schema
            })
        }
        FileFormat::Text(..) => {
            return Err(TableError::new(
                "columns are learnt only from JSON, CSV and Parquet; declare the table with CREATE TABLE",
            ));
        }
    };
    let schema = schema.map_err(|fault| TableError::new(format!("{}, {fault}", first.name)))?;
    if schema.fields().is_empty() {
        return Err(no_rows());
    }
    Ok(TableSpec {
        name: path.into(),
        options,
        physical: schema.into(),
        metadata: Vec::new(),
        lengths: Vec::new(),
        primary_key: Vec::new(),
        partitioned_by: Vec::new(),
        zone,
    })
}

/// By the file's extension or, where that does not say, its start.
fn format_of(file: &Entry, sample: &[u8]) -> &'static str {
    let name = file.name.to_ascii_lowercase();
    match Compression::strip_suffix(&name).rsplit('.').next() {
        Some("json" | "jsonl" | "ndjson") => "json",
        Some("csv" | "tsv") => "csv",
        _ if sample.starts_with(b"PAR1") => "parquet",
        _ if sample.starts_with(b"Obj\x01") => "avro",
        _ if matches!(sample.iter().find(|byte| byte.is_ascii_graphic()), Some(b'{' | b'[')) => {
            "json"
        }
        _ => "csv",
    }
}
