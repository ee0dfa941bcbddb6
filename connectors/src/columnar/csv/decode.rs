//! Reads records into columns.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use chrono_tz::Tz;
use millrace_runtime::Result;

use super::{check_nesting, header};
use crate::columnar::column::{Column, Rows, Values};
use crate::columnar::{Columns, CsvOptions, FormatError, unbuildable};
use crate::format::{BadInput, Block, Decoder, Flaw, Progress};
use crate::syntax::csv::Table;
use crate::syntax::parse::stands_for_null;

pub struct CsvDecoder {
    table: Table,
    schema: SchemaRef,
    projection: Vec<usize>,
    rows: Rows,
}

impl CsvDecoder {
    pub fn new(
        declared: &Fields,
        read: Schema,
        projection: &[usize],
        options: &CsvOptions,
        zone: Tz,
    ) -> Result<Self, FormatError> {
        check_nesting(declared)?;
        let mut rows = Rows::new(read.fields(), zone)?;
        rows.follow(options.conventions);
        let (columns, declared) = (declared.len(), declared.clone());
        let find = move |head: &Block, options: &CsvOptions| header::find(head, &declared, options);
        Ok(Self {
            table: Table::new(options, columns, Box::new(find)),
            schema: Arc::new(read),
            projection: projection.to_vec(),
            rows,
        })
    }
}

#[inline]
fn read_record(
    table: &Table,
    bytes: &[u8],
    projection: &[usize],
    rows: &mut Rows,
) -> Result<(), Flaw> {
    for (column, &declared) in rows.columns.iter_mut().zip(projection) {
        let position =
            table.header.as_ref().map_or(Some(declared), |header| header.positions[declared]);
        let mut pushed = match position.and_then(|position| table.record.field(bytes, position)) {
            Some(text) => push(column, text, &table.options),
            None => column.push_null(),
        };
        if pushed.is_err() && table.options.ignore_parse_errors {
            column.truncate(rows.len);
            pushed = column.push_null();
        }
        pushed.map_err(|cause| Flaw { field: Some(column.field.name().clone()), cause })?;
    }
    rows.len += 1;
    Ok(())
}

impl Decoder<Columns> for CsvDecoder {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        let rows = &mut self.rows;
        self.table.read_rows(&block, |table| {
            read_record(table, block.bytes, &self.projection, rows)
                .inspect_err(|_| rows.truncate(rows.len))
        })
    }

    fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        self.table.resume(head)
    }

    fn row_count(&self) -> usize {
        self.rows.len
    }

    fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
    }

    fn take(&mut self) -> Result<Columns> {
        self.rows.finish(&self.schema).map(Columns::from).map_err(unbuildable)
    }
}

fn push(column: &mut Column, text: &[u8], options: &CsvOptions) -> Result<(), String> {
    let is_null_literal = options.null_literal.as_ref().is_some_and(|null| null.as_bytes() == text);
    let elements = || String::from_utf8_lossy(text);
    match &mut column.values {
        _ if is_null_literal || (options.empty_is_null && text.is_empty()) => column.push_null(),
        Values::List(ends, items) => {
            if !text.is_empty() {
                for element in elements().split(&options.element_delimiter) {
                    push(items, element.as_bytes(), options)?;
                }
            }
            ends.push(items.len());
            Ok(())
        }
        Values::Row(rows) if !text.is_empty() => {
            let elements = elements();
            let elements = elements.split(&options.element_delimiter);
            if elements.clone().count() != rows.columns.len() {
                let why = format!("it needs {} elements", rows.columns.len());
                return Err(column.mismatch(text, &why));
            }
            for (field, element) in rows.columns.iter_mut().zip(elements) {
                push(field, element.as_bytes(), options)?;
            }
            rows.len += 1;
            Ok(())
        }
        _ => column.push_text(text).map_err(|cause| match stands_for_null(text) {
            true => format!("{cause}. If it stands for NULL, make it the 'csv.null-literal'"),
            false => cause,
        }),
    }
}
