//! Writes rows as JSON.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use super::JsonOptions;
use crate::columnar::{Cells, Columns, FormatError, Style};
use crate::messages::{EncodeMessages, Messages};
use crate::syntax::append_part;
use crate::syntax::json::scan;

/// Writes each row as an object.
pub struct JsonEncoder {
    table: SchemaRef,
    options: JsonOptions,
}

impl JsonEncoder {
    /// An encoder for batches with the types of `table`, whose names it writes.
    pub fn new(table: &Schema, options: &JsonOptions) -> Result<Self, FormatError> {
        let encoder = Self { table: table.clone().into(), options: options.clone() };
        encoder.encode_between(
            &RecordBatch::new_empty(encoder.table.clone()),
            &mut Messages::default(),
            |_| ("", ""),
        )?;
        Ok(encoder)
    }

    /// Writes each row's object between the two texts that `frame` gives for it.
    pub(super) fn encode_between(
        &self,
        rows: &RecordBatch,
        out: &mut Messages,
        frame: impl Fn(usize) -> (&'static str, &'static str),
    ) -> Result<(), FormatError> {
        let columns = rows.columns().iter().map(AsRef::as_ref);
        let object =
            Writer { nulls: None, shape: object(self.table.fields(), columns, &self.options)? };
        for row in 0..rows.num_rows() {
            let (before, after) = frame(row);
            out.push_with(|out| {
                out.extend(before.bytes());
                object.write(row, out);
                out.extend(after.bytes());
                Ok::<_, FormatError>(())
            })?;
        }
        Ok(())
    }
}

impl EncodeMessages<Columns> for JsonEncoder {
    fn encode(&mut self, columns: &Columns, out: &mut Messages) -> millrace_runtime::Result<()> {
        Ok(self.encode_between(&columns.rows, out, |_| ("", ""))?)
    }
}

/// Writes the values of one array.
struct Writer<'a> {
    nulls: Option<&'a NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// Values in which nothing needs an escape.
    Scalar(Cells<'a>),
    /// Other text.
    Escaped(Cells<'a>),
    List(&'a [i32], Box<Writer<'a>>),
    Map(&'a [i32], Cells<'a>, Box<Writer<'a>>),
    /// Each field with the place of its `,"name":` in `keys`.
    Object {
        keys: Vec<u8>,
        fields: Vec<(Range<usize>, Writer<'a>)>,
        omit_nulls: bool,
    },
}

fn object<'a>(
    fields: &Fields,
    columns: impl Iterator<Item = &'a dyn Array>,
    options: &JsonOptions,
) -> Result<Shape<'a>, FormatError> {
    let mut keys = Vec::new();
    let fields = fields.iter().zip(columns).map(|(field, column)| {
        let start = keys.len();
        keys.push(b',');
        write_string(field.name().as_bytes(), &mut keys);
        keys.push(b':');
        Ok((start..keys.len(), Writer::new(field, column, options)?))
    });
    let fields = fields.collect::<Result<_, FormatError>>()?;
    // So that the last keys are copied as fast as the others.
    keys.extend([0; 32]);
    Ok(Shape::Object { keys, fields, omit_nulls: options.omit_null_fields })
}

impl<'a> Writer<'a> {
    fn new(
        field: &Field,
        array: &'a dyn Array,
        options: &JsonOptions,
    ) -> Result<Self, FormatError> {
        let style = Style {
            iso_timestamps: options.iso_timestamps,
            plain_decimals: options.plain_decimals,
        };
        let shape = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List(
                    list.value_offsets(),
                    Box::new(Self::new(field, list.values(), options)?),
                )
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let values = Box::new(Self::new(field, map.values(), options)?);
                Shape::Map(
                    map.value_offsets(),
                    Cells::new(field.name(), map.keys(), style)?,
                    values,
                )
            }
            DataType::Struct(fields) => {
                object(fields, array.as_struct().columns().iter().map(AsRef::as_ref), options)?
            }
            _ => {
                let cells = Cells::new(field.name(), array, style)?;
                let is_plain =
                    scan::next_special::<true>(cells.all_text(), 0) == cells.all_text().len();
                if is_plain { Shape::Scalar(cells) } else { Shape::Escaped(cells) }
            }
        };
        Ok(Self { nulls: array.nulls(), shape })
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        match &self.shape {
            Shape::Scalar(cells) => cells.is_null(row),
            _ => self.nulls.is_some_and(|nulls| nulls.is_null(row)),
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.shape {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Shape::Scalar(cells) if cells.is_literal(row) => cells.write(row, out),
            Shape::Scalar(cells) => {
                out.push(b'"');
                cells.write(row, out);
                out.push(b'"');
            }
            _ => self.write_any(row, out),
        }
    }

    fn write_any(&self, row: usize, out: &mut Vec<u8>) {
        let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.shape {
            Shape::Scalar(cells) | Shape::Escaped(cells) => write_quoted(cells, row, out),
            Shape::List(offsets, items) => {
                write_all(*b"[]", range(offsets), out, |item, out| items.write(item, out))
            }
            Shape::Map(offsets, keys, values) => {
                write_all(*b"{}", range(offsets), out, |entry, out| {
                    write_quoted(keys, entry, out);
                    out.push(b':');
                    values.write(entry, out);
                })
            }
            Shape::Object { keys, fields, omit_nulls } => {
                let start = out.len();
                for (key, value) in fields {
                    if !(*omit_nulls && value.is_null(row)) {
                        append_part(keys, key.clone(), out);
                        value.write(row, out);
                    }
                }
                match out.get_mut(start) {
                    Some(first_comma) => *first_comma = b'{',
                    None => out.push(b'{'),
                }
                out.push(b'}');
            }
        }
    }
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

fn write_quoted(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    if let Some(text) = cells.text(row) {
        return write_string(text, out);
    }
    out.push(b'"');
    cells.write(row, out);
    out.push(b'"');
}

fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        let plain = scan::next_special::<true>(text, 0);
        append_part(text, 0..plain, out);
        let [special, rest @ ..] = &text[plain..] else { break };
        match special {
            b'"' | b'\\' => out.extend([b'\\', *special]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            0x08 => out.extend(b"\\b"),
            0x0c => out.extend(b"\\f"),
            _ => out.extend(format!("\\u{special:04X}").bytes()),
        }
        text = rest;
    }
    out.push(b'"');
}
