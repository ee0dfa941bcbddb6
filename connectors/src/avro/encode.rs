//! Writes records with one schema.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, FixedSizeBinaryArray, Int32Array, RecordBatch,
    StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::schema::{AVRO_ENUM_SYMBOLS_METADATA_KEY, SCHEMA_METADATA_KEY};
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{EncodedRows, Encoder, WriterBuilder};
use chrono_tz::Tz;
use millrace_runtime::{Error, Result};

use super::Target;
use super::datums::columns_of;
use crate::columnar::{Fit, position_of};
use crate::format::Flaw;

const FIT: Fit = Fit { zone: Tz::UTC, special };

pub(super) struct DatumEncoder<T> {
    pub schema: String,
    target: T,
    /// The columns as the schema has them.
    written: SchemaRef,
    encoder: Encoder,
}

impl<T: Target> DatumEncoder<T> {
    /// Fails if the columns of `target` do not go with `schema`.
    pub fn new(schema: String, target: T) -> Result<Self> {
        let written = columns_of(&schema).map_err(unwritable)?;
        let mut names = target.schema().fields().iter().map(|field| field.name());
        if let Some(name) = names.find(|name| position_of(written.fields(), name).is_none()) {
            return Err(Error::Invalid(format!("the Avro schema has no field for `{name}`")));
        }
        FIT.rows(&RecordBatch::new_empty(target.schema().clone()), &written).map_err(unwritable)?;
        let mut described = written.as_ref().clone();
        described.metadata.insert(SCHEMA_METADATA_KEY.to_owned(), schema.clone());
        let encoder = WriterBuilder::new(described).build_encoder::<AvroBinaryFormat>();
        let encoder = encoder.map_err(|cause| unwritable(cause.to_string().into()))?;
        Ok(Self { schema, target, written, encoder })
    }

    pub fn encode(&mut self, rows: &T::Rows) -> Result<EncodedRows> {
        let columns = FIT.rows(&self.target.columns(rows)?, &self.written).map_err(unwritable)?;
        let encoded = self.encoder.encode(&columns);
        let rows = self.encoder.flush();
        encoded.map(|()| rows).map_err(|cause| unwritable(cause.to_string().into()))
    }
}

fn unwritable(Flaw { field, cause }: Flaw) -> Error {
    let field = field.map(|field| format!("`{field}` as ")).unwrap_or_default();
    Error::Value(format!("cannot write {field}Avro: {cause}"))
}

/// Text for an enum or a UUID, and a number for a time in the schema's unit.
fn special(array: &ArrayRef, field: &Field) -> Option<Result<ArrayRef, ArrowError>> {
    let refusal = |text: &str, what| ArrowError::CastError(format!("`{text}` is not {what}"));
    let texts = || array.as_string::<i32>().iter();
    match (array.data_type(), field.data_type()) {
        (DataType::Utf8, DataType::Dictionary(..)) => {
            let listed = field.metadata().get(AVRO_ENUM_SYMBOLS_METADATA_KEY)?;
            let symbols: Vec<String> = serde_json::from_str(listed).ok()?;
            let number = |text: &str| {
                let place = symbols.iter().position(|symbol| symbol == text);
                place
                    .map(|place| place as i32)
                    .ok_or_else(|| refusal(text, format!("among {listed}")))
            };
            let numbers: Result<Int32Array, _> =
                texts().map(|text| text.map(number).transpose()).collect();
            let symbols = Arc::new(StringArray::from(symbols));
            Some(
                numbers.and_then(|numbers| {
                    Ok(Arc::new(DictionaryArray::try_new(numbers, symbols)?) as _)
                }),
            )
        }
        (DataType::Utf8, DataType::FixedSizeBinary(16)) => {
            let parse = |text: &str| {
                uuid::Uuid::try_parse(text).map_err(|_| refusal(text, "a UUID".into()))
            };
            let uuids: Result<Vec<_>, _> =
                texts().map(|text| text.map(parse).transpose()).collect();
            let bytes = |uuids: Vec<_>| {
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)
            };
            Some(uuids.and_then(bytes).map(|bytes| Arc::new(bytes) as _))
        }
        (DataType::Int64, to @ (DataType::Timestamp(..) | DataType::Time64(_)))
        | (DataType::Int32, to @ (DataType::Date32 | DataType::Time32(_))) => Some(cast(array, to)),
        _ => None,
    }
}
