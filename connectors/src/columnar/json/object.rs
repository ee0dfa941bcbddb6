//! Reads JSON values into columns.

use std::borrow::Cow;

use arrow::datatypes::{DataType, Fields};
use foldhash::HashMap;

use super::JsonOptions;
use super::layout::{Action, Layout};
use crate::columnar::column::{Column, Offsets, Rows, Values};
use crate::syntax::append_part;
use crate::syntax::json::fault::{Fault, Scan};
use crate::syntax::json::scan::{self, HALF_A_CHARACTER, Item};
use crate::syntax::parse::ShortNumber;

/// Reads objects into a table or a `ROW` column.
pub struct ObjectReader {
    layout: Layout,
    /// For each column, the reader of the objects in it.
    nested: Vec<Option<ObjectReader>>,
    /// The column and position of each value whose key was in other letter case.
    reserves: Vec<(u32, usize)>,
    /// How many objects were begun, and for each column in which of them it was last filled.
    begun: u64,
    filled_in: Vec<u64>,
    bad_values_are_null: bool,
    fail_on_missing_field: bool,
}

impl ObjectReader {
    /// `read` is `declared` without the fields, nested ones too, that need no decoding.
    pub fn new(declared: &Fields, read: &Fields, options: &JsonOptions) -> Self {
        let nested = read.iter().map(|field| {
            let whole = declared.find(field.name()).map_or(field, |(_, whole)| whole);
            Some(Self::new(row_in(whole.data_type())?, row_in(field.data_type())?, options))
        });
        Self {
            layout: Layout::new(declared, read),
            nested: nested.collect(),
            reserves: Vec::new(),
            begun: 0,
            filled_in: vec![0; read.len()],
            bad_values_are_null: options.ignore_parse_errors,
            fail_on_missing_field: options.fail_on_missing_field,
        }
    }

    /// Adds the object whose opening brace is at `start`. After a fault the caller truncates `rows`.
    pub fn read(&mut self, bytes: &[u8], start: usize, rows: &mut Rows) -> Scan<usize> {
        self.reserves.clear();
        self.begun += 1;
        let (mut at, mut filled, mut cursor) = (start, 0, self.layout.start());
        loop {
            let (action, value) = self.layout.next(&mut cursor, bytes, at)?;
            at = match action {
                // Of a repeated key, the last value counts.
                Action::Read(column) if self.filled_in[column as usize] == self.begun => {
                    rows.columns[column as usize].truncate(rows.len);
                    self.read_field(bytes, value, rows, column)?
                }
                Action::Read(column) => {
                    self.filled_in[column as usize] = self.begun;
                    filled += 1;
                    match read_common(bytes, value, &mut rows.columns[column as usize]) {
                        Some(end) => end,
                        None => self.read_field(bytes, value, rows, column)?,
                    }
                }
                Action::Skip => scan::value(bytes, value)?,
                Action::Reserve(column) => {
                    self.reserves.push((column, value));
                    scan::value(bytes, value)?
                }
                Action::End => {
                    at = value;
                    break;
                }
            };
        }
        if filled < rows.columns.len() {
            self.fill_missing(bytes, start, rows)?;
        }
        rows.len += 1;
        Ok(at)
    }

    /// The fields of `read`, nested ones too, that no object has had.
    pub fn absent(&self, read: &Fields) -> Vec<String> {
        let mut absent = Vec::new();
        for (column, (field, nested)) in read.iter().zip(&self.nested).enumerate() {
            if self.layout.never_had(column) {
                absent.push(field.name().clone());
            } else if let (Some(nested), Some(fields)) = (nested, row_in(field.data_type())) {
                let inner = nested.absent(fields).into_iter();
                absent.extend(inner.map(|inner| format!("{}.{inner}", field.name())));
            }
        }
        absent
    }

    #[inline(never)]
    fn read_field(&mut self, bytes: &[u8], at: usize, rows: &mut Rows, index: u32) -> Scan<usize> {
        let column = &mut rows.columns[index as usize];
        match read_value(bytes, at, column, &mut self.nested[index as usize]) {
            Err(_) if self.bad_values_are_null && column.field.is_nullable() => {
                column.truncate(rows.len);
                column.push_null().map_err(|cause| Fault::new(cause, at))?;
                scan::value(bytes, at)
            }
            result => result.map_err(|fault| fault.within(column.field.name())),
        }
    }

    #[inline(never)]
    fn fill_missing(&mut self, bytes: &[u8], start: usize, rows: &mut Rows) -> Scan<()> {
        while let Some((column, at)) = self.reserves.pop() {
            if rows.columns[column as usize].len() == rows.len {
                self.read_field(bytes, at, rows, column)?;
            }
        }
        for column in rows.columns.iter_mut().filter(|column| column.len() == rows.len) {
            let filled = match self.fail_on_missing_field {
                true => Err("it is missing, and 'fail-on-missing-field' is set".into()),
                false => column.push_null(),
            };
            filled.map_err(|cause| Fault::new(cause, start).within(column.field.name()))?;
        }
        Ok(())
    }
}

/// The fields of the `ROW` that a type is, or holds as elements or map values.
fn row_in(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        DataType::List(item) => row_in(item.data_type()),
        DataType::Map(entry, _) => row_in(row_in(entry.data_type())?.last()?.data_type()),
        _ => None,
    }
}

/// Reads the values that most data consists of, and leaves the column alone for any other.
#[inline(always)]
fn read_common(bytes: &[u8], at: usize, column: &mut Column) -> Option<usize> {
    match &mut column.values {
        Values::Integer { values, max } => {
            let (number, end) = ShortNumber::at(bytes, at)?;
            values.push(number.integer(*max)?);
            Some(end)
        }
        Values::Text(ends, text) => {
            let quote = scan::plain_string(bytes, at)?;
            append_part(bytes, at + 1..quote, text);
            ends.push(text.len());
            Some(quote + 1)
        }
        Values::Timestamp(values, parser) => {
            let quote = scan::plain_string(bytes, at)?;
            values.push(parser.parse(&bytes[at + 1..quote]).ok()?);
            Some(quote + 1)
        }
        values => read_short_number(bytes, at, values),
    }
}

#[inline(never)]
fn read_short_number(bytes: &[u8], at: usize, values: &mut Values) -> Option<usize> {
    let (number, end) = ShortNumber::at(bytes, at)?;
    values.push_short(number).then_some(end)
}

fn read_value(
    bytes: &[u8],
    at: usize,
    column: &mut Column,
    objects: &mut Option<ObjectReader>,
) -> Scan<usize> {
    let at = scan::whitespace(bytes, at);
    match (bytes.get(at), &mut column.values, objects) {
        (Some(b'{'), Values::Row(rows), Some(reader)) => return reader.read(bytes, at, rows),
        (Some(b'['), Values::List(ends, items), objects) => {
            return read_list(bytes, at, ends, items, objects);
        }
        (Some(b'{'), Values::Map(ends, entries), objects) => {
            return read_map(bytes, at, ends, entries, objects);
        }
        (Some(b'"'), Values::Text(ends, text), _) => {
            let before = text.len();
            if let Some(end) = scan::append_string(bytes, at, text) {
                ends.push(text.len());
                return Ok(end);
            }
            text.truncate(before);
        }
        _ => {}
    }
    let end = scan::value(bytes, at)?;
    let text = &bytes[at..end];
    let pushed = match (text[0], &column.values) {
        (b'n', _) => column.push_null(),
        (b'"', _) => push_string(text, column),
        (b'{' | b'[', Values::Text(..)) => column.push_text(&compact(text)),
        (b'{', _) => Err(column.mismatch(text, "declare ROW, MAP or STRING for an object")),
        (b'[', _) => Err(column.mismatch(text, "declare ARRAY or STRING for an array")),
        (_, Values::Binary(..)) => Err(column.mismatch(text, "write bytes as a string in Base64")),
        _ => column.push_literal(text),
    };
    pushed.map(|()| end).map_err(|cause| Fault::new(cause, at))
}

fn push_string(quoted: &[u8], column: &mut Column) -> Result<(), String> {
    column.push_text(scan::unquote(quoted, &mut String::new()).ok_or(HALF_A_CHARACTER)?)
}

fn read_list(
    bytes: &[u8],
    start: usize,
    ends: &mut Offsets,
    items: &mut Column,
    objects: &mut Option<ObjectReader>,
) -> Scan<usize> {
    let mut at = start;
    loop {
        at = match scan::next_item(bytes, at, at == start, b']')? {
            Item::At(item) => match read_common(bytes, item, items) {
                Some(end) => end,
                None => read_value(bytes, item, items, objects)?,
            },
            Item::End(end) => {
                ends.push(items.len());
                return Ok(end);
            }
        };
    }
}

fn read_map(
    bytes: &[u8],
    start: usize,
    ends: &mut Offsets,
    entries: &mut Column,
    objects: &mut Option<ObjectReader>,
) -> Scan<usize> {
    let Values::Row(Rows { columns, len }) = &mut entries.values else {
        return Err(Fault::new("the map's entries are not pairs".into(), start));
    };
    let (mut at, mut members) = (start, Vec::with_capacity(FEW_MEMBERS));
    let end = loop {
        match scan::next_item(bytes, at, at == start, b'}')? {
            Item::End(end) => break end,
            Item::At(item) => {
                let (quoted, value) = scan::key(bytes, item)?;
                let key = match quoted.contains(&b'\\') {
                    true => {
                        scan::unquote(quoted, &mut String::new()).map(|key| key.to_vec().into())
                    }
                    false => Some(Cow::from(&quoted[1..quoted.len() - 1])),
                };
                members
                    .push((key.ok_or_else(|| Fault::new(HALF_A_CHARACTER.into(), item))?, value));
                at = scan::value(bytes, value)?;
            }
        }
    };
    merge_repeats(&mut members);
    for (key, at) in members {
        columns[0].push_text(&key).map_err(|cause| Fault::new(cause, at))?;
        if read_common(bytes, at, &mut columns[1]).is_none() {
            read_value(bytes, at, &mut columns[1], objects)?;
        }
        *len += 1;
    }
    ends.push(*len);
    Ok(end)
}

/// Up to this many keys are compared with each other sooner than they are hashed.
const FEW_MEMBERS: usize = 16;

/// A repeated key keeps its first place and takes its last value.
fn merge_repeats(members: &mut Vec<(Cow<'_, [u8]>, usize)>) {
    let is_new = |at: usize| members[..at].iter().all(|(key, _)| *key != members[at].0);
    if members.len() > FEW_MEMBERS || !(1..members.len()).all(is_new) {
        let mut last: HashMap<_, _> = members.iter().cloned().collect();
        members.retain_mut(|(key, value)| last.remove(key).map(|last| *value = last).is_some());
    }
}

/// Well-formed JSON without the whitespace between its tokens.
fn compact(json: &[u8]) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let significant = json.iter().copied().filter(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    significant.collect()
}
