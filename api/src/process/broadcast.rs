//! State that every subtask builds from all the rows of another stream.

use std::any::Any;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::encoding;

use super::context::FOREIGN_HANDLE;
use super::{Context, Handle, Process};
use crate::error::{EngineResult, to_engine};
use crate::records::{Records, RecordsCodec};
use crate::{Data, Result, Stored, Stream};

/// A value of type `S` that all keys can read, such as a set of rules.
pub struct BroadcastState<S>(Handle<S>);

copy_handle!(BroadcastState<S>);

impl<S: Stored> BroadcastState<S> {
    /// The value, after the broadcast rows that have reached this subtask.
    pub fn get<K, U>(self, context: &Context<'_, K, U>) -> Result<Rc<S>> {
        let value = context.core.replicas[context.index_of(self.0)?].value();
        Ok(value.downcast().map_err(|_| FOREIGN_HANDLE)?)
    }
}

impl<K: 'static, T: Data, U: Data> Process<K, T, U> {
    /// Declares a value that `update` builds, in every subtask, from all the rows of `rows`.
    ///
    /// Those rows are in no order with the function's own and do not hold its time back. Rows of
    /// different splits may reach subtasks in different orders. The value must fit in memory.
    pub fn broadcast<R: Stored, S: Stored + Default>(
        &mut self,
        rows: Stream<R>,
        update: impl Fn(&mut S, R) -> Result<()> + Send + Sync + 'static,
    ) -> BroadcastState<S> {
        rows.job.shape_of::<R>();
        if self.stream.is_bounded && !rows.is_bounded {
            rows.job.refuse(format!(
                "the rows of `{}` end but its broadcast stream does not, so its last timers and \
                 windows would never fire. Broadcast a stream that ends",
                self.name
            ));
        }
        self.layout.push(format!("broadcast {}", rows.job.shape_of::<S>()));
        self.inputs.push(rows.outlet.broadcast(RecordsCodec::<R>::default()).untimed());
        let update = Arc::new(update);
        self.definition.replicas.push(Box::new(move |stored| {
            let value = stored.map_or(Ok(S::default()), |bytes| encoding::decode(bytes))?;
            Ok(Box::new(Local { value: Rc::new(value), update: update.clone(), rows: PhantomData }))
        }));
        BroadcastState(self.handle(self.definition.replicas.len() - 1))
    }
}

pub(super) type OpenReplica =
    Box<dyn Fn(Option<&Vec<u8>>) -> EngineResult<Box<dyn Replica>> + Send + Sync>;

/// One subtask's copy of a broadcast value.
pub(super) trait Replica {
    fn update(&mut self, rows: Batch) -> EngineResult<()>;
    fn value(&self) -> Rc<dyn Any>;
    fn encode(&self) -> EngineResult<Vec<u8>>;
}

struct Local<S, R, F> {
    value: Rc<S>,
    update: Arc<F>,
    rows: PhantomData<R>,
}

impl<S: Stored, R: Data, F: Fn(&mut S, R) -> Result<()>> Replica for Local<S, R, F> {
    fn update(&mut self, rows: Batch) -> EngineResult<()> {
        let (value, mut rows) =
            (Rc::make_mut(&mut self.value), rows.downcast::<Records<R>>()?.values.into_iter());
        rows.try_for_each(|row| (self.update)(value, row)).map_err(to_engine)
    }

    fn value(&self) -> Rc<dyn Any> {
        self.value.clone()
    }

    fn encode(&self) -> EngineResult<Vec<u8>> {
        let mut bytes = Vec::new();
        encoding::encode(&*self.value, &mut bytes).map(|()| bytes)
    }
}
