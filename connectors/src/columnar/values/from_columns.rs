//! From Arrow's columns to Rust's values, by way of their encoding.

use std::ops::Range;
use std::sync::Arc;

use crate::columnar::{fraction_digits, type_name, unbuildable};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use millrace_runtime::encoding::{self, encode};
use millrace_runtime::{Error, Result, did_you_mean};
use serde::de::DeserializeOwned;

use super::shape::{Kind, Shape};

/// Converts a column to a type of numbers or text, or says which value does not fit.
pub type Cast = fn(&ArrayRef, &DataType) -> Result<ArrayRef, String>;

/// Columns, matched up with the fields of a struct or tuple.
pub struct RowReader<'a> {
    columns: Vec<Column<'a>>,
    buffer: Vec<u8>,
}

impl<'a> RowReader<'a> {
    /// Fails if the columns' names or types do not fit `shape`, whatever their values.
    pub fn new(shape: &'a Shape, columns: &[(&str, &ArrayRef)], cast: Cast) -> Result<Self> {
        Ok(Self { columns: match_fields(shape, columns, "", cast)?, buffer: Vec::new() })
    }

    /// The same for the columns of `rows`.
    pub fn of_rows(shape: &'a Shape, rows: &RecordBatch, cast: Cast) -> Result<Self> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        Self::new(shape, &Vec::from_iter(names.zip(rows.columns())), cast)
    }

    /// Whether a field that is no `Option` is null.
    pub fn lacks_a_value(&self, row: usize) -> bool {
        self.columns.iter().any(|column| !column.shape.is_optional && column.array.is_null(row))
    }

    /// The value of a row.
    pub fn read<T: DeserializeOwned>(&mut self, row: usize) -> Result<T> {
        self.buffer.clear();
        self.columns.iter().try_for_each(|column| column.write(row, &mut self.buffer))?;
        encoding::decode(&self.buffer)
    }
}

/// A name is matched exactly or else, if only one fits, in any letter case.
fn match_fields<'a>(
    shape: &'a Shape,
    columns: &[(&str, &ArrayRef)],
    path: &str,
    cast: Cast,
) -> Result<Vec<Column<'a>>> {
    let (fields, is_named) = (shape.fields(), matches!(shape.kind, Kind::Named(_)));
    if !is_named && fields.len() != columns.len() {
        return Err(Error::Invalid(format!(
            "SQL gives {} values where Rust takes {}",
            columns.len(),
            fields.len()
        )));
    }
    let by_name = |wanted: &str| {
        let only = |fits: &dyn Fn(&str) -> bool| {
            let mut found = columns.iter().filter(|(name, _)| fits(name));
            found.next().filter(|_| found.next().is_none())
        };
        let found = only(&|name| name == wanted);
        found.or_else(|| only(&|name| name.eq_ignore_ascii_case(wanted))).ok_or_else(|| {
            let hint = did_you_mean(wanted, columns.iter().map(|(name, _)| *name));
            Error::Invalid(format!("the field `{path}{wanted}` needs one column of its name{hint}"))
        })
    };
    let matched = fields.iter().enumerate().map(|(index, (field, shape))| {
        let (name, array) = if is_named { by_name(field)? } else { &columns[index] };
        Column::new(format!("{path}{name}"), shape, array, cast)
    });
    matched.collect()
}

struct Column<'a> {
    name: String,
    shape: &'a Shape,
    /// Of the shape's type, but with integers of 64 bits, and with any type of children.
    array: ArrayRef,
    children: Vec<Column<'a>>,
}

impl<'a> Column<'a> {
    fn new(name: String, shape: &'a Shape, array: &ArrayRef, cast_array: Cast) -> Result<Self> {
        let (from, to) = (array.data_type(), shape.data_type());
        if from.is_null() {
            return Self::new(name, shape, &new_null_array(&to, array.len()), cast_array);
        }
        let cast = |to| cast_array(array, to).map_err(Error::Value);
        let child = |shape, array| Self::new(format!("{name}[]"), shape, array, cast_array);
        let mut children = Vec::new();
        let array = match (&shape.kind, from) {
            (Kind::Integer(_), DataType::Timestamp(unit, _)) => {
                let ticks = arrow::compute::cast(array, &DataType::Int64).map_err(unbuildable)?;
                let per_milli = 10_i64.pow(fraction_digits(*unit).saturating_sub(3));
                let ticks = ticks.as_primitive::<Int64Type>();
                Arc::new(ticks.unary(|ticks| ticks.div_euclid(per_milli)) as Int64Array)
            }
            (Kind::Integer(_), DataType::Decimal128(_, 0)) => cast(&DataType::Int64)?,
            (Kind::Integer(_), _) if from.is_integer() => cast(&DataType::Int64)?,
            (Kind::Float | Kind::Double, _) if from.is_numeric() => cast(&to)?,
            (Kind::Text, _) if from.is_decimal() || from.is_temporal() => cast(&to)?,
            (Kind::List(element), DataType::List(_)) => {
                children.push(child(element, array.as_list::<i32>().values())?);
                array.clone()
            }
            (Kind::Map(parts), DataType::Map(..)) => {
                let map = array.as_map();
                children.extend([child(&parts[0], map.keys())?, child(&parts[1], map.values())?]);
                array.clone()
            }
            (Kind::Named(_) | Kind::Numbered(_), DataType::Struct(_)) => {
                let row = array.as_struct();
                let columns = Vec::from_iter(row.column_names().into_iter().zip(row.columns()));
                children = match_fields(shape, &columns, &format!("{name}."), cast_array)?;
                array.clone()
            }
            _ if *from == to => array.clone(),
            _ => {
                let (from, to) = (type_name(from), type_name(&to));
                return Err(Error::Invalid(format!(
                    "`{name}` is {from} in SQL and {to} in Rust. CAST it, or change Rust's type"
                )));
            }
        };
        Ok(Self { name, shape, array, children })
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let array = &self.array;
        if self.shape.is_optional {
            encode(&array.is_valid(row), out)?;
        }
        if array.is_null(row) {
            return match self.shape.is_optional {
                true => Ok(()),
                false => Err(self.fault("is NULL. Use an Option in Rust, or COALESCE in SQL")),
            };
        }
        let text = || array.as_string::<i32>().value(row);
        let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.shape.kind {
            Kind::Boolean => encode(&array.as_boolean().value(row), out),
            Kind::Integer(integer) => {
                (integer.write)(array.as_primitive::<Int64Type>().value(row), out)
                    .map_err(|cause| self.fault(&format!("is out of range: {cause}")))
            }
            Kind::Float => encode(&array.as_primitive::<Float32Type>().value(row), out),
            Kind::Double => encode(&array.as_primitive::<Float64Type>().value(row), out),
            Kind::Char => {
                let only = text().parse::<char>();
                encode(&only.map_err(|_| self.fault("is not one character"))?, out)
            }
            Kind::Text => encode(text(), out),
            Kind::Bytes => encode(array.as_binary::<i32>().value(row), out),
            Kind::Choice(names) => {
                let unknown = || self.fault(&format!("is `{}`, not one of {names:?}", text()));
                let variant = names.iter().position(|name| name == text()).ok_or_else(unknown)?;
                encode(&(variant as u32), out)
            }
            Kind::List(_) => self.write_all(span(array.as_list::<i32>().offsets()), out),
            Kind::Map(_) => self.write_all(span(array.as_map().offsets()), out),
            Kind::Named(_) | Kind::Numbered(_) => self.write_children(row, out),
        }
    }

    fn write_all(&self, mut rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        encode(&rows.len(), out)?;
        rows.try_for_each(|row| self.write_children(row, out))
    }

    fn write_children(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.children.iter().try_for_each(|child| child.write(row, out))
    }

    fn fault(&self, problem: &str) -> Error {
        Error::Value(format!("`{}` {problem}", self.name))
    }
}
