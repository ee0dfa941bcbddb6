//! Between a job's own values and Arrow's columns, for SQL inside a job and for binary formats.

mod from_columns;
mod probe;
mod shape;
mod to_columns;

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::from_columns::{Cast, RowReader};
pub use self::shape::Shape;
pub use self::to_columns::to_column;

/// The columns that values of type `T` have: one for each field of a struct.
pub struct RowType<T> {
    shape: Shape,
    schema: SchemaRef,
    values: PhantomData<fn() -> T>,
}

impl<T> Clone for RowType<T> {
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), schema: self.schema.clone(), values: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> RowType<T> {
    /// Fails for a type that has no such form.
    pub fn new() -> Result<Self> {
        let shape = Shape::of::<T>()?.into_row();
        let fields = shape.fields().iter();
        let fields = fields.map(|(name, it)| Field::new(name, it.data_type(), it.is_optional));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { shape, schema, values: PhantomData })
    }

    /// The columns. Those of `Option`s are nullable.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A row for each value.
    pub fn to_columns(&self, values: &[T]) -> Result<RecordBatch> {
        let rows = to_column(&self.shape, values.iter().map(Some))?;
        RecordBatch::try_new(self.schema.clone(), rows.as_struct().columns().to_vec())
            .map_err(|cause| Error::Value(cause.to_string()))
    }

    /// A value for each of `rows`, which have [`Self::schema`].
    pub fn to_values(&self, rows: &RecordBatch) -> Result<Vec<T>> {
        let widen = |array: &ArrayRef, to: &DataType| {
            arrow::compute::cast(array, to).map_err(|cause| cause.to_string())
        };
        let mut reader = RowReader::of_rows(&self.shape, rows, widen)?;
        (0..rows.num_rows()).map(|row| reader.read(row)).collect()
    }
}
