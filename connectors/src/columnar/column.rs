//! A column while its rows are being read: plain vectors that become Arrow buffers uncopied.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, Decimal128Array, Float64Array,
    Int64Array, ListArray, MapArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, FieldRef, Fields, SchemaRef, Time32MillisecondType,
    TimeUnit,
};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono_tz::Tz;

use super::FormatError;
use super::types::{fraction_digits, type_name, unsupported};
use crate::syntax::excerpt;
use crate::syntax::parse::{self, Conventions, Parsed, ShortNumber, TimestampParser};

pub(super) struct Column {
    pub field: FieldRef,
    pub values: Values,
    /// The rows that are NULL, ascending; other rows cost nothing here.
    nulls: Vec<usize>,
    conventions: Conventions,
}

/// A tag of its own is faster to match than one that is hidden in a vector.
#[repr(u8)]
pub(super) enum Values {
    Boolean(Vec<bool>),
    Integer {
        values: Vec<i64>,
        max: i64,
    },
    Float(Vec<f64>),
    Double(Vec<f64>),
    Decimal {
        values: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Text(Offsets, Vec<u8>),
    Binary(Offsets, Vec<u8>),
    Date(Vec<i64>),
    Time(Vec<i64>),
    Timestamp(Vec<i64>, TimestampParser),
    List(Offsets, Box<Column>),
    /// The column is a `Row` of key and value.
    Map(Offsets, Box<Column>),
    Row(Rows),
}

/// Where each value of a column of variable length ends.
pub(super) struct Offsets(Vec<i32>);

/// Columns of equal length: a table, or the fields of a `ROW`.
pub(super) struct Rows {
    pub columns: Vec<Column>,
    pub len: usize,
}

impl Column {
    pub fn new(field: &FieldRef, zone: Tz) -> Result<Self, FormatError> {
        let integer = |max| Values::Integer { values: Vec::new(), max };
        let offsets = || Offsets(vec![0]);
        let values = match field.data_type() {
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Int8 => integer(i8::MAX.into()),
            DataType::Int16 => integer(i16::MAX.into()),
            DataType::Int32 => integer(i32::MAX.into()),
            DataType::Int64 => integer(i64::MAX),
            DataType::Float32 => Values::Float(Vec::new()),
            DataType::Float64 => Values::Double(Vec::new()),
            &DataType::Decimal128(precision, scale) => {
                Values::Decimal { values: Vec::new(), precision, scale }
            }
            DataType::Utf8 => Values::Text(offsets(), Vec::new()),
            DataType::Binary => Values::Binary(offsets(), Vec::new()),
            DataType::Date32 => Values::Date(Vec::new()),
            DataType::Time32(TimeUnit::Millisecond) => Values::Time(Vec::new()),
            DataType::Timestamp(unit, local) => {
                let digits = fraction_digits(*unit) as usize;
                Values::Timestamp(Vec::new(), TimestampParser::new(digits, local.is_some(), zone))
            }
            DataType::List(item) => Values::List(offsets(), Box::new(Self::new(item, zone)?)),
            DataType::Map(entry, _) => Values::Map(offsets(), Box::new(Self::new(entry, zone)?)),
            DataType::Struct(fields) => Values::Row(Rows::new(fields, zone)?),
            other => return Err(unsupported(field.name(), other)),
        };
        Ok(Self {
            field: field.clone(),
            values,
            nulls: Vec::new(),
            conventions: Conventions::default(),
        })
    }

    fn follow(&mut self, conventions: Conventions) {
        self.conventions = conventions;
        self.conventions.decimal_comma &= self.field.data_type().is_numeric();
        match &mut self.values {
            Values::Timestamp(_, parser) => parser.conventions = conventions,
            Values::List(_, items) | Values::Map(_, items) => items.follow(conventions),
            Values::Row(rows) => rows.follow(conventions),
            _ => {}
        }
    }

    pub fn len(&self) -> usize {
        use Values::*;
        match &self.values {
            Boolean(values) => values.len(),
            Integer { values, .. } | Date(values) | Time(values) | Timestamp(values, _) => {
                values.len()
            }
            Float(values) | Double(values) => values.len(),
            Decimal { values, .. } => values.len(),
            Text(ends, _) | Binary(ends, _) | List(ends, _) | Map(ends, _) => ends.0.len() - 1,
            Row(rows) => rows.len,
        }
    }

    pub fn last_is_null(&self) -> bool {
        self.nulls.last().is_some_and(|row| row + 1 == self.len())
    }

    /// The last value of a column of text; empty for any other.
    pub fn last_text(&self) -> &[u8] {
        match &self.values {
            Values::Text(Offsets(ends), bytes) if ends.len() > 1 => {
                &bytes[ends[ends.len() - 2] as usize..]
            }
            _ => &[],
        }
    }

    /// Forgets the rows from `len` on, and whatever a failed read left behind.
    pub fn truncate(&mut self, len: usize) {
        use Values::*;
        self.nulls.truncate(self.nulls.partition_point(|&row| row < len));
        match &mut self.values {
            Boolean(values) => values.truncate(len),
            Integer { values, .. } | Date(values) | Time(values) | Timestamp(values, _) => {
                values.truncate(len)
            }
            Float(values) | Double(values) => values.truncate(len),
            Decimal { values, .. } => values.truncate(len),
            Text(ends, bytes) | Binary(ends, bytes) => bytes.truncate(ends.truncate(len)),
            List(ends, items) | Map(ends, items) => items.truncate(ends.truncate(len)),
            Row(rows) => rows.truncate(len),
        }
    }

    pub fn push_null(&mut self) -> Result<(), String> {
        if !self.field.is_nullable() {
            return Err("it has no value, but is declared NOT NULL".into());
        }
        self.pad();
        Ok(())
    }

    /// Adds a NULL whatever the declaration, as the fields of a NULL row need.
    fn pad(&mut self) {
        use Values::*;
        self.nulls.push(self.len());
        match &mut self.values {
            Boolean(values) => values.push(false),
            Integer { values, .. } | Date(values) | Time(values) | Timestamp(values, _) => {
                values.push(0)
            }
            Float(values) | Double(values) => values.push(0.0),
            Decimal { values, .. } => values.push(0),
            Text(ends, bytes) | Binary(ends, bytes) => ends.push(bytes.len()),
            List(ends, items) | Map(ends, items) => ends.push(items.len()),
            Row(rows) => {
                rows.columns.iter_mut().for_each(Self::pad);
                rows.len += 1;
            }
        }
    }

    /// Adds the value that `text` spells, which must be UTF-8. Blank text is NULL unless the column
    /// holds text or bytes.
    pub fn push_text(&mut self, text: &[u8]) -> Result<(), String> {
        if !self.conventions.decimal_comma {
            return self.push_literal(text);
        }
        let number = parse::with_decimal_point(text.trim_ascii());
        self.push_literal(&number.map_err(|why| self.mismatch(text, why))?)
    }

    /// Like [`Self::push_text`], but a fraction always starts with a point, as in JSON's numbers.
    pub fn push_literal(&mut self, text: &[u8]) -> Result<(), String> {
        if let Values::Text(ends, bytes) = &mut self.values {
            bytes.extend_from_slice(text);
            ends.push(bytes.len());
            return Ok(());
        }
        let text = text.trim_ascii();
        if text.is_empty() && !matches!(self.values, Values::Binary(..)) {
            return self.push_null();
        }
        self.parse(text).map_err(|why| self.mismatch(text, why))
    }

    #[cold]
    pub fn mismatch(&self, text: &[u8], why: &str) -> String {
        format!("cannot read {} as {}: {why}", excerpt(text), type_name(self.field.data_type()))
    }

    fn parse(&mut self, text: &[u8]) -> Parsed<()> {
        match &mut self.values {
            Values::Boolean(values) => values.push(parse::boolean(text)?),
            Values::Integer { values, max } => values.push(parse::integer(text, *max)?),
            Values::Float(values) => values.push(parse::float::<f32>(text)?),
            Values::Double(values) => values.push(parse::float::<f64>(text)?),
            Values::Decimal { values, precision, scale } => {
                values.push(parse::decimal(text, *precision, *scale)?)
            }
            Values::Binary(ends, bytes) => {
                BASE64_STANDARD.decode_vec(text, bytes).map_err(|_| "write bytes in Base64")?;
                ends.push(bytes.len());
            }
            Values::Date(values) => values.push(parse::date(text, self.conventions.date_order)?),
            Values::Time(values) => values.push(parse::time_of_day(text)?),
            Values::Timestamp(values, parser) => values.push(parser.parse(text)?),
            _ => return Err("it is a single value"),
        }
        Ok(())
    }

    /// Takes the rows read so far.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.take_nulls();
        let data_type = self.field.data_type();
        Ok(match &mut self.values {
            Values::Boolean(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Integer { values, .. } | Values::Timestamp(values, _) => {
                arrow::compute::cast(&Int64Array::try_new(take(values).into(), nulls)?, data_type)?
            }
            Values::Float(values) | Values::Double(values) => arrow::compute::cast(
                &Float64Array::try_new(take(values).into(), nulls)?,
                data_type,
            )?,
            Values::Decimal { values, precision, scale } => Arc::new(
                Decimal128Array::try_new(take(values).into(), nulls)?
                    .with_precision_and_scale(*precision, *scale)?,
            ),
            Values::Text(ends, bytes) => {
                Arc::new(StringArray::try_new(ends.take(), take(bytes).into(), nulls)?)
            }
            Values::Binary(ends, bytes) => {
                Arc::new(BinaryArray::try_new(ends.take(), take(bytes).into(), nulls)?)
            }
            Values::Date(values) => narrow::<Date32Type>(values, nulls)?,
            Values::Time(values) => narrow::<Time32MillisecondType>(values, nulls)?,
            Values::List(ends, items) => Arc::new(ListArray::try_new(
                items.field.clone(),
                ends.take(),
                items.finish()?,
                nulls,
            )?),
            Values::Map(ends, entries) => {
                let pairs = StructArray::from(entries.finish()?.to_data());
                let sorted = matches!(data_type, DataType::Map(_, true));
                Arc::new(MapArray::try_new(
                    entries.field.clone(),
                    ends.take(),
                    pairs,
                    nulls,
                    sorted,
                )?)
            }
            Values::Row(rows) => {
                let fields = rows.columns.iter().map(|column| column.field.clone()).collect();
                let (columns, len) = rows.take()?;
                Arc::new(StructArray::try_new_with_length(fields, columns, nulls, len)?)
            }
        })
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len());
        valid.append_n(self.len(), true);
        self.nulls.drain(..).for_each(|row| valid.set_bit(row, false));
        Some(valid.finish().into())
    }
}

impl Values {
    /// Adds the number, if it is of a type that can hold it with no further look.
    #[inline(always)]
    pub fn push_short(&mut self, number: ShortNumber) -> bool {
        match self {
            Self::Integer { values, max } => number.integer(*max).map(|it| values.push(it)),
            Self::Double(values) => number.double().map(|it| values.push(it)),
            Self::Decimal { values, precision, scale } => {
                number.decimal(*precision, *scale).map(|it| values.push(it))
            }
            _ => None,
        }
        .is_some()
    }
}

impl Offsets {
    /// Ends a value. Blocks are far smaller than 2 GiB, so the offset fits.
    #[inline]
    pub fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    /// Keeps `len` values and returns where the last one ends.
    fn truncate(&mut self, len: usize) -> usize {
        self.0.truncate(len + 1);
        self.0.last().map_or(0, |&end| end as usize)
    }

    fn take(&mut self) -> OffsetBuffer<i32> {
        let offsets = take(&mut self.0);
        self.0.push(0);
        OffsetBuffer::new(offsets.into())
    }
}

impl Rows {
    pub fn new(fields: &Fields, zone: Tz) -> Result<Self, FormatError> {
        let columns = fields.iter().map(|field| Column::new(field, zone));
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, len: 0 })
    }

    /// Reads doubtful spellings by these conventions from now on.
    pub fn follow(&mut self, conventions: Conventions) {
        self.columns.iter_mut().for_each(|column| column.follow(conventions));
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        self.columns.iter_mut().for_each(|column| column.truncate(len));
    }

    /// Counts in the rows that all columns have gained, or else takes back what any has.
    pub fn settle(&mut self, gained: Option<usize>) {
        match gained {
            Some(rows) => self.len += rows,
            None => self.truncate(self.len),
        }
    }

    pub fn finish(&mut self, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
        let (columns, len) = self.take()?;
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        RecordBatch::try_new_with_options(schema.clone(), columns, &options)
    }

    fn take(&mut self) -> Result<(Vec<ArrayRef>, usize), ArrowError> {
        let columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_, _>>()?;
        Ok((columns, std::mem::take(&mut self.len)))
    }
}

/// An array of the one value that `text` spells, as a field of CSV would; `None` is NULL.
pub fn parse_value(field: &FieldRef, text: Option<&str>, zone: Tz) -> Result<ArrayRef, String> {
    let mut column = Column::new(field, zone).map_err(|error| error.to_string())?;
    match text {
        Some(text) => column.push_text(text.as_bytes())?,
        None => column.push_null()?,
    }
    column.finish().map_err(|error| error.to_string())
}

/// Takes the values, and leaves room for a somewhat larger batch so that the next one need not grow.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 8))
}

fn narrow<T: ArrowPrimitiveType<Native = i32>>(
    values: &mut Vec<i64>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let values = values.drain(..).map(|value| value as i32).collect();
    Ok(Arc::new(PrimitiveArray::<T>::try_new(values, nulls)?))
}
