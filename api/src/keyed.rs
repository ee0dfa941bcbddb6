//! A stream whose rows go to the subtask that owns their key.

use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::Edge;
use millrace_runtime::keys::Keys;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::{Cache, Cells, Content, Table};
use millrace_runtime::{async_trait, encoding};

use crate::error::EngineResult;
use crate::records::{Records, RecordsCodec};
use crate::{Stored, Stream};

/// Works on a batch at a time, so that the job's key function is inlined.
pub(crate) type KeysOf<T> = Arc<dyn Fn(&Records<T>) -> EngineResult<Keys> + Send + Sync>;

/// Rows of type `T`, grouped by a key of type `K`.
#[must_use = "rows go nowhere until the stream is given a sink"]
#[derive(Clone)]
pub struct KeyedStream<K, T> {
    pub(crate) stream: Stream<T>,
    pub(crate) keys_of: KeysOf<T>,
    pub(crate) key_shape: String,
    pub(crate) key_of: Arc<dyn Fn(&T) -> K + Send + Sync>,
}

impl<T: Stored> Stream<T> {
    /// Groups rows by a key. Two keys are the same when they serialise the same, so a key must not
    /// hold a `HashMap` or a `HashSet`.
    pub fn key_by<K: Stored>(
        self,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> KeyedStream<K, T> {
        self.job.shape_of::<T>();
        let key_of = Arc::new(key_of);
        KeyedStream {
            key_of: key_of.clone(),
            keys_of: Arc::new(move |rows| rows.keys(&*key_of)),
            key_shape: self.job.shape_of::<K>(),
            stream: Self { is_placed: false, ..self },
        }
    }
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// For each row, emits its key's rows so far, folded in the order in which they arrived. Each
    /// key's latest result is restored by `name`.
    pub fn reduce(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Stream<T> {
        let (job, reduce) = (&self.stream.job, Arc::new(reduce));
        let layout = format!("a reduction by {}", self.key_shape);
        let content = Content::values("totals", job.shape_of::<T>());
        let input = self.shuffle(name);
        self.stream.then(job.graph(|graph| {
            let outlet = graph.stateful(name, &layout, [input], move |context| {
                let totals = Table::open(context.store(), "totals", Cells::<T>::default())?;
                Ok(RollingReduce { totals, reduce: reduce.clone() })
            });
            graph.declare(outlet, content);
            outlet
        }))
    }

    /// The edge that brings `Keyed<Records<T>>` to the operator called `name`.
    pub(crate) fn shuffle(&self, name: &str) -> Edge {
        let keys_of = self.keys_of.clone();
        let keyed = self.stream.map_batches::<T>(&format!("{name} (keys)"), move |batch| {
            let rows = batch.downcast()?;
            Ok(Batch::new(Keyed { keys: keys_of(&rows)?, rows }))
        });
        keyed.outlet.by_key(RecordsCodec::<T>::default()).showing_keys(
            |keyed: &Keyed<Records<T>>, row| encoding::show_encoded::<K>(keyed.keys.get(row).bytes),
        )
    }
}

struct RollingReduce<T, F> {
    totals: Table<Cells<T>>,
    reduce: Arc<F>,
}

#[async_trait(?Send)]
impl<T: Stored, F: Fn(T, T) -> T> Operator for RollingReduce<T, F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        let Keyed { keys, rows }: Keyed<Records<T>> = batch.downcast()?;
        let slots = self.totals.locate(keys.iter())?;
        let values = rows.values.into_iter().zip(slots).map(|(row, slot)| {
            let cell = self.totals.values.get_mut(slot);
            let total = match cell.take() {
                Some(total) => (self.reduce)(total, row),
                None => row,
            };
            cell.insert(total).clone()
        });
        out.emit(Batch::new(Records { values: values.collect(), stamps: rows.stamps })).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.totals]
    }
}
