//! Reads the declared columns of a file.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, UInt32Array,
};
use arrow::compute::{cast, concat_batches, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use chrono_tz::Tz;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::{Error, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pages::Pages;
use crate::columnar::values::RowType;
use crate::columnar::{Fit, array_of, map_of, map_parts, position_of, row_of, unbuildable};
use crate::files::Entry;
use crate::format::Flaw;

/// The columns of a file, in the SQL types that hold all their values.
pub fn columns_of(file: &Entry, zone: Tz) -> Result<Schema> {
    let pages = Pages::new(file);
    let footer = footer(&pages, &Schema::empty()).map_err(|cause| pages.failure(cause))?;
    let fields = footer.schema().fields().iter();
    Ok(Schema::new(Vec::from_iter(
        fields.map(|it| Field::new(it.name(), declarable(it.data_type(), zone), true)),
    )))
}

fn declarable(data_type: &DataType, zone: Tz) -> DataType {
    use DataType::*;
    if let Some((key, value)) = map_parts(data_type) {
        return map_of(declarable(key, zone), declarable(value, zone));
    }
    match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 | Decimal128(..) => {
            data_type.clone()
        }
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Binary | FixedSizeBinary(_) => Binary,
        Time32(_) | Time64(_) => Time32(TimeUnit::Millisecond),
        Timestamp(unit, local) => {
            Timestamp(*unit.max(&TimeUnit::Millisecond), local.as_ref().map(|_| zone.name().into()))
        }
        List(item) => array_of(declarable(item.data_type(), zone)),
        Struct(fields) => {
            row_of(fields.iter().map(|it| (it.name().clone(), declarable(it.data_type(), zone))))
        }
        _ => Utf8,
    }
}

/// Types come from Parquet's own schema. Spark's and Hive's `INT96` is an instant, and is read in
/// microseconds unless more is wanted, since nanoseconds would wrap the year 9999 around.
fn footer(pages: &Pages, wanted: &Schema) -> Result<ArrowReaderMetadata, ParquetError> {
    let footer =
        ArrowReaderMetadata::load(pages, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let roots = footer.parquet_schema().root_schema().get_fields();
    let fields = footer.schema().fields().iter().zip(roots).map(|(field, root)| {
        let field = field.as_ref().clone();
        if !root.is_primitive()
            || root.get_physical_type() != Type::INT96
            || field.data_type().is_nested()
        {
            return field;
        }
        let unit = match position_of(wanted.fields(), field.name())
            .map(|at| wanted.field(at).data_type())
        {
            Some(DataType::Timestamp(TimeUnit::Nanosecond, _)) => TimeUnit::Nanosecond,
            _ => TimeUnit::Microsecond,
        };
        field.with_data_type(DataType::Timestamp(unit, Some("UTC".into())))
    });
    let fields = Vec::from_iter(fields).into();
    if footer.schema().fields() == &fields {
        return Ok(footer);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
}

/// How the rows of one file become batches.
pub struct Extraction {
    columns: SchemaRef,
    fit: Fit,
    convert: Box<dyn FnMut(RecordBatch) -> Result<Batch> + Send>,
}

impl Extraction {
    /// `convert` gets rows that have exactly the `columns`.
    pub fn new(
        columns: SchemaRef,
        zone: Tz,
        convert: impl FnMut(RecordBatch) -> Result<Batch> + Send + 'static,
    ) -> Self {
        Self { columns, fit: Fit { zone, special: |_, _| None }, convert: Box::new(convert) }
    }

    /// For batches of `Vec<T>`.
    pub fn of_values<T>(row: RowType<T>) -> Self
    where
        T: Serialize + DeserializeOwned + Clone + Send + 'static,
    {
        let (columns, fit) = (row.schema().clone(), Fit { zone: Tz::UTC, special: time_as_millis });
        Self { columns, fit, convert: Box::new(move |rows| row.to_values(&rows).map(Batch::new)) }
    }

    /// The rows after the first `skip`, in the types that the file has them in.
    pub(crate) fn batches(
        &self,
        file: &Entry,
        skip: u64,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (pages, wanted) = (Pages::new(file), &self.columns);
        let footer = footer(&pages, wanted).map_err(|cause| pages.failure(cause))?;
        let roots = wanted
            .fields()
            .iter()
            .filter_map(|it| position_of(footer.schema().fields(), it.name()));
        let projection = ProjectionMask::roots(footer.parquet_schema(), roots);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), footer)
            .with_projection(projection)
            .with_batch_size(BATCH_ROWS);
        if skip > 0 {
            builder = builder.with_offset(skip as usize);
        }
        let reader = builder.build().map_err(|cause| pages.failure(cause))?;

        let fitted = self.fit.rows(&RecordBatch::new_empty(reader.schema()), wanted);
        fitted.map_err(|flaw| Error::Invalid(format!("{}, {flaw}", file.name)))?;
        Ok(reader.map(move |rows| rows.map_err(|cause| pages.failure(cause))))
    }

    pub(crate) fn absent_columns(&self, rows: &RecordBatch) -> Vec<String> {
        let names = self.columns.fields().iter().map(|field| field.name());
        names
            .filter(|name| position_of(rows.schema_ref().fields(), name).is_none())
            .cloned()
            .collect()
    }

    /// `reject` gets each row that does not fit: its index, its flaw and its values as JSON.
    pub(crate) fn extract(
        &mut self,
        rows: &RecordBatch,
        mut reject: impl FnMut(usize, Flaw, &[u8]),
    ) -> Result<Batch> {
        if let Ok(fitted) = self.fit.rows(rows, &self.columns) {
            return (self.convert)(fitted);
        }
        let mut good = Vec::new();
        for index in 0..rows.num_rows() {
            // A slice would keep the other rows' elements in its lists.
            let row = take_arrays(rows.columns(), &UInt32Array::from_value(index as u32, 1), None);
            let options = RecordBatchOptions::new().with_row_count(Some(1));
            let row =
                row.and_then(|row| RecordBatch::try_new_with_options(rows.schema(), row, &options));
            let row = row.map_err(unbuildable)?;
            match self.fit.rows(&row, &self.columns) {
                Ok(fitted) => good.push(fitted),
                Err(flaw) => {
                    let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
                    let raw = json.write(&row).map(|()| json.into_inner()).unwrap_or_default();
                    reject(index, flaw, raw.trim_ascii_end());
                }
            }
        }
        (self.convert)(concat_batches(&self.columns, &good).map_err(unbuildable)?)
    }
}

/// A job's own times are milliseconds, whatever the file's unit.
fn time_as_millis(array: &ArrayRef, field: &Field) -> Option<Result<ArrayRef, ArrowError>> {
    let (DataType::Timestamp(_, zone), DataType::Int64) = (array.data_type(), field.data_type())
    else {
        return None;
    };
    let millis = cast(array, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()));
    Some(millis.and_then(|millis| cast(&millis, &DataType::Int64)))
}
