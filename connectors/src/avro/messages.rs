//! A record in each message: bare, or after a zero byte and its schema's id.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use chrono_tz::Tz;
use millrace_runtime::{Error, Result};

use super::datums::{DatumDecoder, Harvest};
use super::encode::DatumEncoder;
use super::{Registry, Target};
use crate::format::Flaw;
use crate::messages::{DecodeMessages, EncodeMessages, Messages, Unpacked};

/// More than any topic has; messages that are not Avro can name any number of ids.
const MAX_SCHEMAS: usize = 1000;
const NO_ID: &str = "it does not start with a schema's id. For bare records, use the format 'avro'";

pub(super) enum Schemas {
    Fixed(String),
    Registered(Registry),
}

pub(super) struct MessageDecoder<T> {
    registry: Option<Registry>,
    /// By id, which is 0 without a registry.
    decoders: HashMap<u32, Result<DatumDecoder, Flaw>>,
    target: T,
    zone: Tz,
}

impl<T: Target> MessageDecoder<T> {
    pub fn new(schemas: Schemas, target: T, zone: Tz) -> Result<Self> {
        let (registry, decoders) = match schemas {
            Schemas::Registered(registry) => (Some(registry), HashMap::new()),
            Schemas::Fixed(schema) => {
                let decoder = open(schema, "the Avro schema", &target, zone);
                let decoder = decoder.map_err(|flaw| Error::Invalid(flaw.to_string()))?;
                (None, HashMap::from([(0, Ok(decoder))]))
            }
        };
        Ok(Self { registry, decoders, target, zone })
    }

    fn read(
        &mut self,
        id: u32,
        records: &[(usize, &[u8])],
        into: &mut Harvest<T::Rows>,
    ) -> Result<()> {
        if self.decoders.len() > MAX_SCHEMAS {
            self.decoders.clear();
        }
        let decoder = match (self.decoders.entry(id), &self.registry) {
            (Entry::Occupied(known), _) => known.into_mut(),
            (Entry::Vacant(new), Some(registry)) => {
                let name = format!("schema {id}");
                new.insert(
                    registry.schema(id)?.and_then(|it| open(it, &name, &self.target, self.zone)),
                )
            }
            (Entry::Vacant(_), None) => return Err(Error::Internal("a schema is lost".into())),
        };
        match decoder {
            Ok(decoder) => decoder.read(records, &self.target, into),
            Err(flaw) => into.bad.extend(records.iter().map(|(number, _)| (*number, flaw.clone()))),
        }
        Ok(())
    }
}

fn open(schema: String, name: &str, target: &impl Target, zone: Tz) -> Result<DatumDecoder, Flaw> {
    let decoder = DatumDecoder::new(schema, target, zone)?;
    for column in &decoder.absent {
        tracing::warn!("{name} has no field `{column}`, so that is NULL in its rows");
    }
    Ok(decoder)
}

impl<T: Target> DecodeMessages<T::Rows> for MessageDecoder<T> {
    fn decode(&mut self, messages: &[Option<&[u8]>]) -> Result<Unpacked<T::Rows>> {
        let (mut harvest, mut run, mut run_id) = (Harvest::default(), Vec::new(), 0);
        for (number, message) in messages.iter().enumerate() {
            let (id, record) = match (*message, &self.registry) {
                (None, _) => continue,
                (Some(record), None) => (0, record),
                (Some(&[0, a, b, c, d, ref record @ ..]), _) => {
                    (u32::from_be_bytes([a, b, c, d]), record)
                }
                _ => {
                    harvest.bad.push((number, NO_ID.to_owned().into()));
                    continue;
                }
            };
            if id != run_id && !run.is_empty() {
                self.read(run_id, &std::mem::take(&mut run), &mut harvest)?;
            }
            run_id = id;
            run.push((number, record));
        }
        if !run.is_empty() {
            self.read(run_id, &run, &mut harvest)?;
        }
        let Harvest { parts, good: origins, mut bad } = harvest;
        bad.sort_by_key(|(number, _)| *number);
        Ok(Unpacked { rows: self.target.concat(parts)?, origins, bad })
    }
}

pub(super) struct MessageEncoder<T> {
    datums: DatumEncoder<T>,
    /// Until the first row, so that planning a job asks no server.
    unasked: Option<Registry>,
    prefix: Vec<u8>,
}

impl<T: Target> MessageEncoder<T> {
    pub fn new(datums: DatumEncoder<T>, registry: Option<Registry>) -> Result<Self> {
        registry.as_ref().map(Registry::subject).transpose()?;
        Ok(Self { datums, unasked: registry, prefix: Vec::new() })
    }
}

impl<T: Target> EncodeMessages<T::Rows> for MessageEncoder<T> {
    fn encode(&mut self, rows: &T::Rows, out: &mut Messages) -> Result<()> {
        if let Some(registry) = &self.unasked {
            self.prefix =
                [&[0][..], &registry.register(&self.datums.schema)?.to_be_bytes()].concat();
            self.unasked = None;
        }
        let records = self.datums.encode(rows)?;
        records.offsets().windows(2).try_for_each(|ends| {
            out.push_with(|out| {
                out.extend_from_slice(&self.prefix);
                out.extend_from_slice(&records.bytes()[ends[0]..ends[1]]);
                Ok(())
            })
        })
    }
}
