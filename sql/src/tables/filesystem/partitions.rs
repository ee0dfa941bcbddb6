//! `PARTITIONED BY`: columns whose values name folders, as in `day=2026-03-31/shop=7`.

use std::collections::BTreeMap;
use std::path::Path;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::FieldRef;
use chrono_tz::Tz;
use millrace_connectors::columnar::{Cells, Style, parse_value};
use millrace_connectors::files::{DEFAULT_PARTITION, push_partition_folder};
use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};
use percent_encoding::percent_decode_str;

use crate::batch::{Changes, OrEngineError};
use crate::tables::options::Options;
use crate::tables::{TableError, TableSpec};

const STYLE: Style = Style { iso_timestamps: true, plain_decimals: true };

#[derive(Clone, Debug)]
pub(super) struct Partitions {
    /// Outermost folder first, each with its position among the physical columns.
    columns: Vec<(usize, FieldRef)>,
    /// Stands for NULL and for empty text.
    default_name: String,
}

impl Partitions {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let columns =
            spec.partitioned_by.iter().filter_map(|name| spec.physical.fields().find(name));
        let columns: Vec<_> = columns.map(|(position, field)| (position, field.clone())).collect();
        for (_, field) in &columns {
            let name = field.name();
            Cells::new(name, &new_empty_array(field.data_type()), STYLE)?;
            if name.starts_with(['.', '_']) {
                return Err(TableError::new(format!(
                    "the folders of partition column `{name}` would be hidden; rename it"
                )));
            }
        }
        let default_name =
            options.text("partition.default-name").unwrap_or(DEFAULT_PARTITION).into();
        Ok(Self { columns, default_name })
    }

    /// The one value that `field` has in the file at `path`.
    pub fn value(&self, field: &FieldRef, path: &Path, zone: Tz) -> Result<ArrayRef, String> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let folders =
            path.iter().rev().skip(1).filter_map(|folder| folder.to_str()?.split_once('='));
        let mut values = folders
            .filter(|(name, _)| decode(name) == **field.name())
            .map(|(_, value)| decode(value));
        let value = values
            .next()
            .ok_or_else(|| format!("it is in no folder named `{}=…`", field.name()))?;
        parse_value(field, (value != self.default_name).then_some(&value), zone)
    }

    /// The changes of each folder, without the columns that name it.
    pub fn divide(&self, changes: &Changes) -> Result<Vec<(String, Batch)>> {
        let is_stored =
            |column: &usize| self.columns.iter().all(|(position, _)| position != column);
        let stored: Vec<_> = (0..changes.rows.num_columns()).filter(is_stored).collect();
        let stored =
            Changes { rows: changes.rows.project(&stored).or_engine()?, ..changes.clone() };
        let part = |(folder, rows): (Vec<u8>, Vec<u32>)| {
            Ok((String::from_utf8_lossy(&folder).into_owned(), stored.take(&rows)?.into()))
        };
        self.rows_by_folder(changes)?.into_iter().map(part).collect()
    }

    fn rows_by_folder(&self, changes: &Changes) -> Result<BTreeMap<Vec<u8>, Vec<u32>>> {
        let columns = self.columns.iter().map(|(position, field)| {
            Ok((field.name(), Cells::new(field.name(), changes.rows.column(*position), STYLE)?))
        });
        let columns: Vec<_> = columns
            .collect::<Result<_, TableError>>()
            .map_err(|error| Error::Value(error.message))?;
        let (mut folders, mut folder, mut value) =
            (BTreeMap::<_, Vec<u32>>::new(), Vec::new(), Vec::new());
        for row in 0..changes.len() {
            folder.clear();
            for (name, cells) in &columns {
                value.clear();
                if !cells.is_null(row) {
                    cells.write(row, &mut value);
                }
                let value = if value.is_empty() { self.default_name.as_bytes() } else { &value };
                push_partition_folder(name, value, &mut folder);
            }
            match folders.get_mut(&folder) {
                Some(rows) => rows.push(row as u32),
                None => drop(folders.insert(folder.clone(), vec![row as u32])),
            }
        }
        Ok(folders)
    }
}
