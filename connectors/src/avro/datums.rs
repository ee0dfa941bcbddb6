//! Reads records that were written with one schema.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use chrono_tz::Tz;

use super::Target;
use crate::columnar::{fit_rows, position_of};
use crate::format::Flaw;

/// What has been read of some records.
pub(super) struct Harvest<R> {
    pub parts: Vec<R>,
    /// The numbers of the records in `parts`, and those of the others.
    pub good: Vec<u32>,
    pub bad: Vec<(usize, Flaw)>,
}

impl<R> Default for Harvest<R> {
    fn default() -> Self {
        Self { parts: Vec::new(), good: Vec::new(), bad: Vec::new() }
    }
}

pub(super) struct DatumDecoder {
    schema: String,
    /// The schema's fields that are needed.
    projection: Option<Vec<usize>>,
    zone: Tz,
    /// `None` after a failure, which leaves its columns uneven.
    decoder: Option<Decoder>,
    /// The declared columns that the schema lacks.
    pub absent: Vec<String>,
}

fn decoder(schema: &str, projection: Option<&[usize]>) -> Result<Decoder, Flaw> {
    let unreadable = |cause| Flaw::from(format!("the Avro schema cannot be used: {cause}"));
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), AvroSchema::new(schema.into())).map_err(unreadable)?;
    let mut builder = ReaderBuilder::new()
        .with_writer_schema_store(store)
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(usize::MAX);
    if let Some(projection) = projection {
        builder = builder.with_projection(projection.to_vec());
    }
    builder.build_decoder().map_err(unreadable)
}

/// The columns that records of an Avro schema have.
pub(super) fn columns_of(schema: &str) -> Result<SchemaRef, Flaw> {
    Ok(decoder(schema, None)?.schema())
}

impl DatumDecoder {
    /// Fails if no record of `schema` could fit `target`.
    pub fn new(schema: String, target: &impl Target, zone: Tz) -> Result<Self, Flaw> {
        let written = columns_of(&schema)?;
        fit_rows(&RecordBatch::new_empty(written.clone()), target.schema(), zone)?;
        let (mut needed, mut absent) = (Vec::new(), Vec::new());
        for name in target.schema().fields().iter().map(|field| field.name()) {
            match position_of(written.fields(), name) {
                Some(index) => needed.push(index),
                None => absent.push(name.clone()),
            }
        }
        needed.sort_unstable();
        needed.dedup();
        // A field cannot be skipped if a needed one uses a type that it defines.
        let projection = Some(needed).filter(|needed| {
            needed.len() < written.fields().len() && decoder(&schema, Some(needed)).is_ok()
        });
        Ok(Self { schema, projection, zone, decoder: None, absent })
    }

    /// Reads numbered records. Those that are bad are found by halving, so good ones cost nothing.
    pub fn read<T: Target>(
        &mut self,
        records: &[(usize, &[u8])],
        target: &T,
        into: &mut Harvest<T::Rows>,
    ) {
        let read = self.attempt(target, |decoder| {
            records.iter().try_for_each(|(_, record)| match record.len() - next(decoder, record)? {
                0 => Ok(()),
                left => {
                    Err(format!("{left} bytes follow the record, so it has another schema").into())
                }
            })
        });
        match (read, records) {
            (Ok(rows), _) => {
                into.parts.extend(rows);
                into.good.extend(records.iter().map(|(number, _)| *number as u32));
            }
            (Err(flaw), [(number, _)]) => into.bad.push((*number, flaw)),
            (Err(_), []) => {}
            (Err(_), _) => {
                let (first, second) = records.split_at(records.len() / 2);
                self.read(first, target, into);
                self.read(second, target, into);
            }
        }
    }

    /// Reads `count` records that lie end to end. Fails if they cannot be told apart.
    pub fn read_block<T: Target>(
        &mut self,
        mut block: &[u8],
        count: usize,
        target: &T,
    ) -> Result<Harvest<T::Rows>, Flaw> {
        let (mut records, mut harvest) = (Vec::new(), Harvest::default());
        let read = self.attempt(target, |decoder| {
            for number in 0..count {
                let record;
                (record, block) = block.split_at(next(decoder, block)?);
                records.push((number, record));
            }
            if block.is_empty() { Ok(()) } else { Err("the block is damaged".to_owned().into()) }
        });
        match read {
            Ok(rows) => {
                (harvest.parts, harvest.good) = (Vec::from_iter(rows), (0..count as u32).collect())
            }
            Err(_) if records.len() == count && block.is_empty() => {
                self.read(&records, target, &mut harvest)
            }
            Err(flaw) => return Err(flaw),
        }
        Ok(harvest)
    }

    fn attempt<T: Target>(
        &mut self,
        target: &T,
        feed: impl FnOnce(&mut Decoder) -> Result<(), Flaw>,
    ) -> Result<Option<T::Rows>, Flaw> {
        let mut decoder = match self.decoder.take() {
            Some(decoder) => decoder,
            None => decoder(&self.schema, self.projection.as_deref())?,
        };
        feed(&mut decoder)?;
        let written = decoder.flush().map_err(malformed)?;
        self.decoder = Some(decoder);
        let rows = |written| {
            let columns = fit_rows(&written, target.schema(), self.zone)?;
            target.rows(columns).map_err(|error| error.to_string().into())
        };
        written.map(rows).transpose()
    }
}

/// Takes in the record at the start of `bytes`, and gives its length.
fn next(decoder: &mut Decoder, bytes: &[u8]) -> Result<usize, Flaw> {
    decoder.decode(bytes).map(|len| len.min(bytes.len())).map_err(malformed)
}

fn malformed(cause: impl std::fmt::Display) -> Flaw {
    format!("it is no Avro record of the schema: {cause}").into()
}
