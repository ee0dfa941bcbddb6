//! Tables in PostgreSQL.

use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use millrace_connectors::postgres::{Cache, Lookup, Partitions, Table, Writing};
use millrace_runtime::async_trait;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::{Operator, Output};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::documents::{self, Deletes};
use super::{IntoSink, IntoSource};
use crate::error::{EngineError, EngineResult};
use crate::records::Records;
use crate::{Data, Job, Secret, Stream};

/// A table in PostgreSQL whose rows are structs of type `T`, with a field for each column used.
///
/// As a source it is read once. As a sink it appends each row at least once, or upserts it if it
/// has a [key](Self::key). [`Stream::look_up`] asks it for rows by key.
pub struct Postgres<T> {
    table: Table,
    partitions: Option<Partitions>,
    rows_per_second: Option<u64>,
    deletes: Option<Deletes<T>>,
    is_exact: bool,
    cache: Option<Cache>,
}

impl<T> Postgres<T> {
    /// The table `name` in the database at `postgresql://HOST:PORT/DATABASE`.
    pub fn table(url: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            table: Table { lists_bytes: true, ..Table::new(url, name) },
            partitions: None,
            rows_per_second: None,
            deletes: None,
            is_exact: false,
            cache: None,
        }
    }

    /// Logs in as `user`.
    pub fn login(mut self, user: impl Into<Secret>, password: impl Into<Secret>) -> Self {
        (self.table.user, self.table.password) = (Some(user.into()), Some(password.into()));
        self
    }

    /// The fields by which a sink upserts, a lookup finds rows, and a view is read in order.
    pub fn key(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.table.key = fields.into_iter().map(Into::into).collect();
        self
    }

    /// Has a sink delete the key of each row for which `deletes` is true.
    pub fn delete_if(self, deletes: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self { deletes: Some(Arc::new(deletes)), ..self }
    }

    /// Has a sink without a key append each row once, when its checkpoint completes. Until then
    /// rows wait in a table `millrace_pending`, which is created if it is missing.
    pub fn exactly_once(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Has a source read the rows whose `column` is in `range`, as `count` splits.
    pub fn partitioned(self, column: &str, range: RangeInclusive<i64>, count: u16) -> Self {
        Self { partitions: Some(Partitions { column: column.into(), range, count }), ..self }
    }

    /// Reads at most this many rows a second, in total across subtasks.
    pub fn rows_per_second(self, rows: u64) -> Self {
        Self { rows_per_second: Some(rows), ..self }
    }

    /// Has each subtask of a lookup remember up to `max_rows` rows, each for `lifetime`.
    pub fn cached(self, max_rows: usize, lifetime: Duration) -> Self {
        let cache = NonZeroUsize::new(max_rows).map(|max_rows| Cache {
            max_rows,
            after_write: lifetime,
            after_access: Duration::MAX,
            keeps_misses: true,
        });
        Self { cache, ..self }
    }
}

impl<T: Data + DeserializeOwned> IntoSource<T> for Postgres<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        job.check(self.table.check());
        let reading = documents::reading::<T>(self.rows_per_second);
        let layout = format!("rows of `{}` in PostgreSQL", self.table.name);
        Stream::read(job, name, &layout, self.table.source(self.partitions, reading), true)
    }
}

impl<T: Data + Serialize> IntoSink<T> for Postgres<T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        stream.job.check(self.table.check());
        let encoders = documents::encoders(&stream.job, &self.table.key, self.deletes);
        let writing = Writing { fields: None, encoders, is_exact: self.is_exact };
        stream.write(name, self.table.sink(writing));
    }
}

impl<T: Data> Stream<T> {
    /// Pairs each row with the rows of `table` whose [key](Postgres::key) is now what `key_of`
    /// gives: a value, or a tuple for several fields. A whole batch is looked up with one query.
    pub fn look_up<R: Data + DeserializeOwned, K: Serialize + 'static>(
        self,
        name: &str,
        table: Postgres<R>,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(T, Vec<R>)> {
        let (Postgres { table, cache, .. }, key_of) = (table, Arc::new(key_of));
        self.job.check(table.check());
        if table.key.is_empty() {
            self.job.refuse(format!("`{name}` needs the fields to look rows up by. Call `key`"));
        }
        self.then(self.job.graph(|graph| {
            graph.stateless(name, [self.outlet.forward()], move |_| {
                let (lookup, key_of) = (table.lookup(None, cache.clone()), key_of.clone());
                Ok(LookUp::<T, R, _> { lookup, table: table.clone(), key_of, rows: PhantomData })
            })
        }))
    }
}

struct LookUp<T, R, F> {
    lookup: Lookup,
    table: Table,
    key_of: Arc<F>,
    rows: PhantomData<(T, R)>,
}

/// A key as an object with the `fields`.
fn key_object(key: impl Serialize, fields: &[String]) -> EngineResult<Vec<u8>> {
    let unfit = |cause| EngineError::Value(format!("cannot look a key up: {cause}"));
    let values = match serde_json::to_value(key).map_err(|cause| unfit(cause.to_string()))? {
        value if fields.len() == 1 => vec![value],
        Value::Array(values) if values.len() == fields.len() => values,
        _ => return Err(unfit(format!("give a tuple for ({})", fields.join(", ")))),
    };
    Ok(Value::Object(fields.iter().cloned().zip(values).collect()).to_string().into_bytes())
}

#[async_trait(?Send)]
impl<T: Data, R: Data + DeserializeOwned, K: Serialize, F: Fn(&T) -> K> Operator
    for LookUp<T, R, F>
{
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let Records { values, stamps }: Records<T> = batch.downcast()?;
        let keys = values.iter().map(|row| key_object((self.key_of)(row), &self.table.key));
        let keys = keys.collect::<EngineResult<Vec<_>>>()?;
        let mut distinct: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let found = self.lookup.find(&distinct).await?;
        let read = |object| {
            serde_json::from_slice::<R>(object).map_err(|cause| {
                EngineError::Value(format!("cannot read a row of {}: {cause}", self.table.shown()))
            })
        };
        let found = found.iter().map(|objects| objects.iter().flatten().map(read).collect());
        let found: Vec<Vec<R>> = found.collect::<EngineResult<_>>()?;
        let partners =
            keys.iter().map(|key| found[distinct.partition_point(|it| *it < &key[..])].clone());
        out.emit(Batch::new(Records { values: values.into_iter().zip(partners).collect(), stamps }))
            .await
    }
}
