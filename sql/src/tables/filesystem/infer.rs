//! The table behind `FROM 'clicks.json'`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use chrono_tz::Tz;
use millrace_connectors::columnar::{infer_csv, infer_json};
use millrace_connectors::files;
use millrace_connectors::format::Block;
use millrace_runtime::IoContext;

use crate::tables::{TableError, TableSpec};

/// How much of the input decides the columns and their types.
const SAMPLE_BYTES: usize = 4 << 20;

/// A table over the JSON or CSV files at `path`, with the columns that their first rows show.
pub fn infer_table(path: &str, zone: Tz) -> Result<TableSpec, TableError> {
    let refuse = |error: millrace_runtime::Error| TableError::new(error.to_string());
    let mut paths =
        files::resolve(path).and_then(|location| files::list(&location)).map_err(refuse)?;
    paths.retain(|path| path.metadata().is_ok_and(|file| file.len() > 0));
    let no_rows = || {
        TableError::new(format!(
            "'{path}' has no rows to learn its columns from; declare it with CREATE TABLE"
        ))
    };
    let first = paths.first().ok_or_else(no_rows)?;
    let mut sample = Vec::new();
    read_start(first, &mut sample).map_err(refuse)?;

    let mut options =
        BTreeMap::from([("connector", "filesystem".into()), ("path", path.to_owned())]);
    let block =
        |sample| Block { at_end: <[u8]>::len(sample) < SAMPLE_BYTES, ..Block::whole(sample) };
    let schema = if is_json(first, &sample) {
        // Objects name their own fields, so later files can add columns.
        for path in &paths[1..] {
            if sample.len() >= SAMPLE_BYTES {
                break;
            }
            read_start(path, &mut sample).map_err(refuse)?;
        }
        options.insert("format", "json".into());
        infer_json(block(&sample), zone)
    } else {
        infer_csv(block(&sample), zone).map(|(schema, csv)| {
            options.insert("format", "csv".into());
            options
                .extend(csv.delimiter.map(|byte| ("csv.field-delimiter", char::from(byte).into())));
            options.extend(csv.header.map(|header| ("csv.header", header.to_string())));
            schema
        })
    };
    let schema = schema.map_err(|row| TableError::new(format!("{}, {row}", first.display())))?;
    if schema.fields().is_empty() {
        return Err(no_rows());
    }
    Ok(TableSpec {
        name: path.into(),
        options: options.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        physical: schema.into(),
        metadata: Vec::new(),
        lengths: Vec::new(),
        primary_key: Vec::new(),
        partitioned_by: Vec::new(),
        zone,
    })
}

/// Adds to the sample as much of a file as fits.
fn read_start(path: &Path, sample: &mut Vec<u8>) -> millrace_runtime::Result<()> {
    let room = (SAMPLE_BYTES - sample.len()) as u64;
    File::open(path)
        .and_then(|file| file.take(room).read_to_end(sample))
        .map(drop)
        .or_cannot("read", path)
}

/// By the file's extension or, where that does not say, its first character.
fn is_json(path: &Path, sample: &[u8]) -> bool {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json" | "jsonl" | "ndjson") => true,
        Some("csv" | "tsv") => false,
        _ => matches!(sample.iter().find(|byte| byte.is_ascii_graphic()), Some(b'{' | b'[')),
    }
}
