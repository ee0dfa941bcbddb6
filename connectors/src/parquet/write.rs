//! Writes files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use millrace_runtime::batch::Batch;
use millrace_runtime::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::columnar::values::RowType;
use crate::files::{Layout, WholeFile};

/// How pages are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    Uncompressed,
    /// As most writers do.
    #[default]
    Snappy,
    /// Slowly.
    Gzip,
    /// Smaller than with Snappy, and nearly as fast.
    Zstd,
    /// `LZ4_RAW`.
    Lz4,
}

/// Files of `columns`, which `open` finds in a sink's batches.
pub fn layout(
    columns: SchemaRef,
    codec: Codec,
    open: impl Fn(Batch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Result<Layout> {
    let is_interval =
        |it: &&Field| matches!(it.data_type(), DataType::Duration(_) | DataType::Interval(_));
    if let Some(field) = columns.flattened_fields().into_iter().find(is_interval) {
        let name = field.name();
        return Err(Error::Invalid(format!("Parquet cannot hold the interval `{name}`; cast it")));
    }
    let compression = match codec {
        Codec::Uncompressed => Compression::UNCOMPRESSED,
        Codec::Snappy => Compression::SNAPPY,
        Codec::Gzip => Compression::GZIP(Default::default()),
        Codec::Zstd => Compression::ZSTD(Default::default()),
        Codec::Lz4 => Compression::LZ4_RAW,
    };
    let properties = WriterProperties::builder().set_compression(compression).build();

    let open: Arc<Open> = Arc::new(open);
    let create = move || -> Result<Box<dyn WholeFile>> {
        let options = ArrowWriterOptions::new()
            .with_properties(properties.clone())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), columns.clone(), options);
        Ok(Box::new(Writer(writer.map_err(unwritable)?, open.clone())))
    };
    create()?;
    Ok(Layout::Whole(Box::new(create)))
}

/// Files with a column for each field of `T`, for batches of `Vec<T>`.
pub fn layout_of_values<T>(codec: Codec) -> Result<Layout>
where
    T: Serialize + DeserializeOwned + Clone + Send + 'static,
{
    let row = RowType::<T>::new()?;
    layout(row.schema().clone(), codec, move |batch| row.to_columns(&batch.downcast::<Vec<T>>()?))
}

type Open = dyn Fn(Batch) -> Result<RecordBatch> + Send + Sync;

struct Writer(ArrowWriter<Vec<u8>>, Arc<Open>);

fn unwritable(cause: ParquetError) -> Error {
    Error::Value(format!("cannot write Parquet: {cause}"))
}

impl Writer {
    /// Hands over what has been written by now. The writer counts its offsets itself.
    fn drain<T>(&mut self, step: Result<T, ParquetError>, out: &mut Vec<u8>) -> Result<()> {
        out.append(&mut std::mem::take(self.0.inner_mut()));
        step.map(drop).map_err(unwritable)
    }
}

impl WholeFile for Writer {
    fn write(&mut self, batch: Batch, out: &mut Vec<u8>) -> Result<()> {
        let step = self.0.write(&self.1(batch)?);
        self.drain(step, out)
    }

    fn size(&self) -> usize {
        self.0.bytes_written() + self.0.in_progress_size()
    }

    fn held(&self) -> usize {
        self.0.memory_size()
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let step = self.0.flush();
        self.drain(step, out)
    }

    fn close(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let step = self.0.finish();
        self.drain(step, out)
    }
}
