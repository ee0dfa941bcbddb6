//! The `jdbc` connector, for PostgreSQL.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use millrace_connectors::columnar::{Columns, JsonOptions};
use millrace_connectors::messages::{DecodeMessages, EncodeMessages, Messages};
use millrace_connectors::postgres::{Cache, Lookup, Partitions, Table, Writing};
use millrace_runtime::settings::parse_duration;
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;
use millrace_runtime::{Error, async_trait};

use super::documents::Shape;
use super::options::Options;
use super::{TableError, TableSpec};
use crate::batch::OrEngineError;
use crate::ops::lookup::{Find, Finders, Found};

/// Bounds a cache that is given only a time.
const DEFAULT_CACHED_ROWS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

#[derive(Debug)]
pub(super) struct Jdbc {
    pub shape: Shape,
    table: Table,
    partitions: Option<Partitions>,
    cache: Option<Cache>,
}

impl Jdbc {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let url = options.required("url", "jdbc:postgresql://HOST:PORT/DATABASE")?;
        let name = options.required("table-name", "the table's name in the database")?;
        let json = JsonOptions { plain_decimals: true, ..JsonOptions::default() };
        let shape = Shape::new(spec, json, options)?;
        let table = Table {
            user: options.secret("username"),
            password: options.secret("password"),
            key: shape.key(),
            zone: spec.zone.name().into(),
            ..Table::new(url, name)
        };
        table.check().map_err(|error| TableError::in_option("url", error.to_string()))?;
        options.without_effect(&[
            "connection.max-retry-timeout",
            "driver",
            "filter.handling.policy",
            "lookup.async",
            "lookup.max-retries",
            "scan.auto-commit",
            "scan.fetch-size",
            "sink.buffer-flush.interval",
            "sink.buffer-flush.max-rows",
            "sink.max-retries",
        ]);
        Ok(Self { shape, table, partitions: partitions(options)?, cache: cache(options)? })
    }

    pub fn source(&self, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        Ok(self.table.source(self.partitions.clone(), self.shape.reading(projection)?))
    }

    pub fn sink(&self) -> Result<Arc<dyn Sink>, TableError> {
        Ok(Arc::new(self.table.sink(Writing {
            fields: Some(self.shape.all_names()),
            encoders: self.shape.encoders()?,
            is_exact: self.shape.is_exact == Some(true),
        })))
    }

    pub fn finders(self: &Arc<Self>, key: &[usize], projection: &[usize]) -> Finders {
        let (jdbc, key, projection) = (self.clone(), key.to_vec(), projection.to_vec());
        Arc::new(move || {
            let Self { shape: shape @ Shape { spec, format, .. }, table, cache, .. } = &*jdbc;
            let table = Table { key: shape.names(key.iter().copied()), ..table.clone() };
            Ok(Box::new(Finder {
                lookup: table.lookup(Some(shape.names(projection.iter().copied())), cache.clone()),
                keys: format.message_encoder(&spec.physical.project(&key).or_engine()?)?,
                rows: format.message_decoder(&spec.physical, &projection, spec.zone)?,
                table: table.shown(),
            }))
        })
    }
}

fn partitions(options: &mut Options) -> Result<Option<Partitions>, TableError> {
    let mut bound = |key| options.parsed(key, "a whole number", |text| text.trim().parse().ok());
    let bounds = (bound("scan.partition.lower-bound")?, bound("scan.partition.upper-bound")?);
    let count = options.parsed("scan.partition.num", "a whole number from 1 to 65535", |text| {
        text.trim().parse().ok().filter(|&count| count > 0)
    })?;
    match (options.text("scan.partition.column"), count, bounds) {
        (None, None, (None, None)) => Ok(None),
        (Some(column), Some(count), (Some(first), Some(last))) if first <= last => {
            Ok(Some(Partitions { column: column.into(), range: first..=last, count }))
        }
        _ => Err(TableError::new(
            "give all of 'scan.partition.column', '.num', '.lower-bound' and '.upper-bound', with \
             the lower bound not above the upper one",
        )),
    }
}

/// Flink has an older name for most of these options.
fn cache(options: &mut Options) -> Result<Option<Cache>, TableError> {
    const KIND: &str = "lookup.cache";
    let mut time = |key| options.parsed(key, "a duration such as '10 min'", parse_duration);
    let after_write =
        time("lookup.partial-cache.expire-after-write")?.or(time("lookup.cache.ttl")?);
    let after_access = time("lookup.partial-cache.expire-after-access")?;
    let mut rows = |key| options.parsed(key, "a whole number from 1", |it| it.trim().parse().ok());
    let max_rows = rows("lookup.partial-cache.max-rows")?.or(rows("lookup.cache.max-rows")?);
    let keeps_misses = (options.flag("lookup.partial-cache.cache-missing-key")?)
        .or(options.flag("lookup.partial-cache.caching-missing-key")?)
        .or(options.flag("lookup.cache.caching-missing-key")?);
    let has_limit = max_rows.is_some() || after_write.or(after_access).is_some();
    match options.choice(KIND, &["NONE", "PARTIAL", "FULL"])? {
        Some("FULL") => Err(TableError::in_option(
            KIND,
            "a FULL cache is not supported; join without FOR SYSTEM_TIME AS OF to read the table once",
        )),
        Some("PARTIAL") if !has_limit => Err(TableError::in_option(
            KIND,
            "a cache needs 'lookup.partial-cache.max-rows' or '.expire-after-write'",
        )),
        kind => Ok((has_limit && kind != Some("NONE")).then(|| Cache {
            max_rows: max_rows.unwrap_or(DEFAULT_CACHED_ROWS),
            after_write: after_write.unwrap_or(Duration::MAX),
            after_access: after_access.unwrap_or(Duration::MAX),
            keeps_misses: keeps_misses.unwrap_or(true),
        })),
    }
}

struct Finder {
    lookup: Lookup,
    keys: Box<dyn EncodeMessages<Columns>>,
    rows: Box<dyn DecodeMessages<Columns>>,
    table: String,
}

#[async_trait(?Send)]
impl Find for Finder {
    async fn find(&mut self, keys: RecordBatch) -> millrace_runtime::Result<Found> {
        let mut encoded = Messages::default();
        self.keys.encode(&keys.into(), &mut encoded)?;
        let found = self.lookup.find(&encoded.iter().flatten().collect::<Vec<_>>()).await?;
        let objects: Vec<_> = found.iter().flat_map(|rows| rows.iter()).collect();
        let unpacked = self.rows.decode(&objects)?;
        if let Some((index, flaw)) = unpacked.bad.into_iter().next() {
            let raw = objects[index].unwrap_or_default();
            return Err(Error::BadRow(flaw.at(&self.table, "a row looked up".into(), raw).into()));
        }
        let keys = (0..).zip(&found).flat_map(|(key, rows)| std::iter::repeat_n(key, rows.len()));
        Ok(Found { rows: unpacked.rows.rows, keys: keys.collect() })
    }
}
