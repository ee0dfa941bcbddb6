//! The two kinds of batches that Avro is read into and written from.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use millrace_runtime::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::columnar::Columns;
use crate::columnar::values::RowType;

pub(crate) trait Target: Send + 'static {
    type Rows: Send;

    fn schema(&self) -> &SchemaRef;

    /// `columns` have [`Self::schema`].
    fn rows(&self, columns: RecordBatch) -> Result<Self::Rows>;

    fn columns(&self, rows: &Self::Rows) -> Result<RecordBatch>;

    fn concat(&self, parts: Vec<Self::Rows>) -> Result<Self::Rows>;
}

pub(crate) struct ColumnsOf(pub SchemaRef);

impl Target for ColumnsOf {
    type Rows = Columns;

    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn rows(&self, columns: RecordBatch) -> Result<Columns> {
        Ok(columns.into())
    }

    /// A batch may name its columns otherwise than the table does.
    fn columns(&self, Columns { rows, .. }: &Columns) -> Result<RecordBatch> {
        let names = self.0.fields().iter().map(|field| field.name());
        RecordBatch::try_from_iter(names.zip(rows.columns().iter().cloned()))
            .map_err(|cause| Error::Internal(cause.to_string()))
    }

    fn concat(&self, parts: Vec<Columns>) -> Result<Columns> {
        let rows = concat_batches(&self.0, parts.iter().map(|part| &part.rows));
        rows.map(Columns::from).map_err(|cause| Error::Value(cause.to_string()))
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Target for RowType<T> {
    type Rows = Vec<T>;

    fn schema(&self) -> &SchemaRef {
        self.schema()
    }

    fn rows(&self, columns: RecordBatch) -> Result<Vec<T>> {
        self.to_values(&columns)
    }

    fn columns(&self, rows: &Vec<T>) -> Result<RecordBatch> {
        self.to_columns(rows)
    }

    fn concat(&self, parts: Vec<Vec<T>>) -> Result<Vec<T>> {
        Ok(parts.into_iter().flatten().collect())
    }
}
