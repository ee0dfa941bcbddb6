//! Reads records into columns.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use chrono_tz::Tz;
use millrace_runtime::Result;

use super::{check_nesting, header};
use crate::columnar::column::{Column, Rows, Values};
use crate::columnar::{Columns, CsvOptions, FormatError, unbuildable};
use crate::format::{BadInput, Block, Decoder, Flaw, Progress};
use crate::syntax::append_part;
use crate::syntax::csv::grid::Grid;
use crate::syntax::csv::{Table, TakeRows};
use crate::syntax::parse::{ShortNumber, stands_for_null};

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

/// Puts the rows of one block into columns.
struct Filling<'a> {
    bytes: &'a [u8],
    projection: &'a [usize],
    rows: &'a mut Rows,
}

/// The field that holds a declared column.
fn position_of(declared: usize, table: &Table) -> Option<usize> {
    table.header.as_ref().map_or(Some(declared), |header| header.positions[declared])
}

impl TakeRows for Filling<'_> {
    const TAKES_GRIDS: bool = true;

    fn take_record(&mut self, table: &Table) -> Result<(), Flaw> {
        let Rows { columns, len } = self.rows;
        let pushed = columns.iter_mut().zip(self.projection).try_for_each(|(column, &declared)| {
            let text =
                position_of(declared, table).and_then(|at| table.record.field(self.bytes, at));
            push_field(column, *len, text, &table.options)
                .map_err(|cause| Flaw { field: Some(column.field.name().clone()), cause })
        });
        self.rows.settle(pushed.is_ok().then_some(1));
        pushed
    }

    fn take_grid(&mut self, table: &Table) -> bool {
        let Rows { columns, len } = self.rows;
        let is_taken = columns.iter_mut().zip(self.projection).all(|(column, &declared)| {
            position_of(declared, table)
                .is_some_and(|at| push_column(column, *len, self.bytes, table, at).is_ok())
        });
        self.rows.settle(is_taken.then_some(table.grid.rows));
        is_taken
    }
}

/// Adds the field at `position` of each record of the grid to a column of `len` rows.
fn push_column(
    column: &mut Column,
    len: usize,
    bytes: &[u8],
    Table { grid, options, .. }: &Table,
    position: usize,
) -> Result<(), String> {
    let (mut row, mut scratch) = (0, Vec::new());
    loop {
        row += push_common(&mut column.values, bytes, grid, (row, position), options);
        if row == grid.rows {
            return Ok(());
        }
        let text = &bytes[grid.field(bytes, row, position)];
        push_field(column, len + row, grid.undouble(text, &mut scratch).or(Some(text)), options)?;
        row += 1;
    }
}

/// Adds fields from `row` on while they are of the kind that most data consists of, and says how many.
#[inline(never)]
fn push_common(
    values: &mut Values,
    bytes: &[u8],
    grid: &Grid,
    (row, position): (usize, usize),
    options: &CsvOptions,
) -> usize {
    let null = options.null_literal.as_deref().map(str::as_bytes);
    let needs_look = null.is_some() || options.empty_is_null || grid.has_doubled_quotes;
    let is_special = |text: &[u8]| text.is_empty() || Some(text) == null || grid.has_quote(text);
    let fields = (row..grid.rows)
        .map(|row| grid.field(bytes, row, position))
        .take_while(|field| !(needs_look && is_special(&bytes[field.clone()])));
    let mut pushed = 0;
    for field in fields {
        let is_pushed = match &mut *values {
            Values::Text(ends, text) => {
                append_part(bytes, field, text);
                ends.push(text.len());
                true
            }
            Values::Timestamp(values, parser) => {
                parser.parse_in_last_minute(&bytes[field]).map(|time| values.push(time)).is_some()
            }
            values => ShortNumber::at(bytes, field.start).is_some_and(|(number, end)| {
                end == field.end
                    && !(options.conventions.decimal_comma && number.places > 0)
                    && values.push_short(number)
            }),
        };
        if !is_pushed {
            break;
        }
        pushed += 1;
    }
    pushed
}

/// Adds a field, or NULL for one that is missing, to a column of `len` rows.
#[inline(never)]
fn push_field(
    column: &mut Column,
    len: usize,
    text: Option<&[u8]>,
    options: &CsvOptions,
) -> Result<(), String> {
    match text.map(|text| push(column, text, options)) {
        Some(pushed) if pushed.is_ok() || !options.ignore_parse_errors => pushed,
        _ => {
            column.truncate(len);
            column.push_null()
        }
    }
}

impl Decoder<Columns> for CsvDecoder {
    fn read(&mut self, block: Block<'_>) -> Result<Progress, BadInput> {
        let (projection, rows) = (&self.projection, &mut self.rows);
        self.table.read_rows(&block, Filling { bytes: block.bytes, projection, rows })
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
