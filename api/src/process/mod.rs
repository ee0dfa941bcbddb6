//! The general operator: a function on each row, with state, timers and several outputs.

/// `derive` would demand `Copy` of the value that a handle only points to.
macro_rules! copy_handle {
    ($name:ident<$($parameter:ident $(: $bound:ident)?),*>) => {
        impl<$($parameter $(: $bound)?),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter $(: $bound)?),*> Copy for $name<$($parameter),*> {}
    };
}

mod broadcast;
mod context;
mod operator;
mod state;
#[cfg(test)]
mod tests;
mod timers;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use broadcast::BroadcastState;
pub use context::Context;
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::Edge;
use millrace_runtime::keys::Keys;
use millrace_runtime::state::Content;
pub use state::{ListState, MapState, StateName, ValueState};
pub use timers::Timer;

use self::operator::{Definition, Processor};
use crate::records::Records;
use crate::{Data, Either, KeyedStream, Result, SideOutput, Stored, Stream};

/// Stands for the key of a [`Process`] on a stream that has none.
pub struct Unkeyed;

/// A process function that is being described: declare its state and side outputs, then finish it
/// with [`Self::on_row`]. It turns rows of type `T` with keys of type `K` into rows of type `U`.
#[must_use = "nothing is processed until `on_row` is called"]
pub struct Process<K, T, U> {
    name: String,
    stream: Stream<T>,
    /// The rows, and then each broadcast stream.
    inputs: Vec<Edge>,
    layout: Vec<String>,
    contents: Vec<Content>,
    side_outputs: Vec<std::rc::Rc<()>>,
    definition: Definition<K, U>,
}

/// The place of a state or a side output in the process that declared it.
struct Handle<V> {
    process: u64,
    index: usize,
    value: PhantomData<fn() -> V>,
}

copy_handle!(Handle<V>);

/// Where a process function sends the rows of a [`SideOutput`].
pub struct SideEmitter<S>(Handle<S>);

copy_handle!(SideEmitter<S>);

/// The rows for one side output, whatever their type.
trait SideBuffer: Any {
    fn take(&mut self) -> Batch;
}

impl<S: Data> SideBuffer for Records<S> {
    fn take(&mut self) -> Batch {
        Batch::new(std::mem::take(self))
    }
}

impl<T: Data> Stream<T> {
    /// Starts a process function without keys, which can have side outputs and broadcast state.
    /// That state is restored by `name`.
    pub fn process<U: Data>(self, name: &str) -> Process<Unkeyed, T, U> {
        let rows = self.map_batches::<T>(&format!("{name} (rows)"), |batch| {
            Ok(Batch::new(Keyed::<Records<T>> { keys: Keys::default(), rows: batch.downcast()? }))
        });
        Process::new(name, self, rows.outlet.forward(), "no key")
    }
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// Starts a process function with state and timers for each key, which are restored by `name`.
    pub fn process<U: Data>(self, name: &str) -> Process<K, T, U> {
        let input = self.shuffle(name);
        Process::new(name, self.stream, input, &self.key_shape)
    }
}

impl<K: 'static, T: Data, U: Data> Process<K, T, U> {
    fn new(name: &str, stream: Stream<T>, input: Edge, key_shape: &str) -> Self {
        static PROCESSES: AtomicU64 = AtomicU64::new(0);
        let has_event_time = stream.has_time || stream.is_bounded;
        Self {
            name: name.to_owned(),
            stream,
            inputs: vec![input],
            layout: vec![format!("a process by {key_shape}")],
            contents: Vec::new(),
            side_outputs: Vec::new(),
            definition: Definition::new(PROCESSES.fetch_add(1, Ordering::Relaxed), has_event_time),
        }
    }

    fn handle<V>(&self, index: usize) -> Handle<V> {
        Handle { process: self.definition.id, index, value: PhantomData }
    }

    /// Lets results be up to `millis` older than the watermark that causes them.
    pub(crate) fn holding_time_back(mut self, millis: i64) -> Self {
        self.definition.delay = millis;
        self
    }

    /// Allows timers in event time even if, on an endless stream without time, they never fire.
    pub(crate) fn with_event_timers(mut self) -> Self {
        self.definition.has_event_time = true;
        self
    }

    /// Declares a side output; read it with [`Stream::side_output`] on the result.
    pub fn side_output<S: Data>(&mut self, side: &SideOutput<S>) -> SideEmitter<S> {
        self.side_outputs.push(side.identity.clone());
        self.definition.side_buffers.push(|| Box::new(Records::<S>::default()));
        SideEmitter(self.handle(self.side_outputs.len() - 1))
    }

    /// Finishes the description with the function that handles each row.
    pub fn on_row(
        self,
        on_row: impl Fn(&mut Context<'_, K, U>, T) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let Self { name, stream, inputs, layout, contents, side_outputs, definition } = self;
        let (definition, on_row) = (Arc::new(definition), Arc::new(on_row));
        let outlet = stream.job.graph(|graph| {
            let outlet = graph.stateful(&name, &layout.join("; "), inputs, move |context| {
                Processor::open(definition.clone(), on_row.clone(), context)
            });
            contents.into_iter().for_each(|content| graph.declare(outlet, content));
            outlet
        });
        let sides = side_outputs.into_iter().zip(1..).map(|(side, port)| (side, outlet.side(port)));
        Stream { sides: sides.collect(), ..stream.then(outlet) }
    }
}

impl<K: 'static, A: Data, B: Data, U: Data> Process<K, Either<A, B>, U> {
    /// Like [`Self::on_row`], with a function for each of two connected streams.
    pub fn on_rows(
        self,
        left: impl Fn(&mut Context<'_, K, U>, A) -> Result<()> + Send + Sync + 'static,
        right: impl Fn(&mut Context<'_, K, U>, B) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.on_row(move |context, row| match row {
            Either::Left(row) => left(context, row),
            Either::Right(row) => right(context, row),
        })
    }
}

impl<K: Stored, T: Data, U: Data> Process<K, T, U> {
    /// Sets the function that handles each timer.
    ///
    /// When the input ends, timers in event time fire until none is left, so one that always sets
    /// another must stop once [`Context::has_ended`]. Then each timer in processing time fires once.
    pub fn on_timer(
        mut self,
        on_timer: impl Fn(&mut Context<'_, K, U>, Timer) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.definition.on_timer = Some(Box::new(on_timer));
        self
    }
}
