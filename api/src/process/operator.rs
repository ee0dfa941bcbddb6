//! Runs a process function.

use std::marker::PhantomData;
use std::sync::Arc;

use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::operator::{self, LateRows, Operator, Output};
use millrace_runtime::state::{Cache, Store, Timers};
use millrace_runtime::time::{self, END_OF_TIME, NO_WATERMARK, Timestamp};
use millrace_runtime::{async_trait, encoding};

use super::broadcast::{OpenReplica, Replica};
use super::state::{KeyState, OpenState};
use super::timers::take_due;
use super::{Context, SideBuffer, Timer};
use crate::error::{EngineResult, to_engine};
use crate::records::Records;
use crate::{Data, Result};

type OnTimer<K, U> = dyn Fn(&mut Context<'_, K, U>, Timer) -> Result<()> + Send + Sync;

/// What was declared, apart from the function for rows.
pub(super) struct Definition<K, U> {
    pub id: u64,
    pub has_event_time: bool,
    pub delay: i64,
    pub states: Vec<(String, OpenState)>,
    pub replicas: Vec<OpenReplica>,
    pub side_buffers: Vec<fn() -> Box<dyn SideBuffer>>,
    pub on_timer: Option<Box<OnTimer<K, U>>>,
}

impl<K, U> Definition<K, U> {
    pub fn new(id: u64, has_event_time: bool) -> Self {
        let (states, replicas, side_buffers) = Default::default();
        Self { id, has_event_time, delay: 0, states, replicas, side_buffers, on_timer: None }
    }
}

/// What a [`Context`] reaches into.
pub(super) struct Core {
    pub id: u64,
    pub states: Vec<Box<dyn KeyState>>,
    pub replicas: Vec<Box<dyn Replica>>,
    pub side_buffers: Vec<Box<dyn SideBuffer>>,
    pub watermark: Timestamp,
    pub now: Timestamp,
    pub late_rows: LateRows,
    /// The timers in processing time are firing for the last time.
    pub is_finishing: bool,
    /// Of the last row, or 0.
    latest_time: Timestamp,
    /// The last watermark before the end of the input.
    forwarded_watermark: Timestamp,
    event_timers: Timers,
    clock_timers: Timers,
    has_event_time: bool,
    handles_timers: bool,
}

impl Core {
    pub fn queue(&mut self, timer: Timer) -> &mut Timers {
        match timer {
            Timer::EventTime(_) => &mut self.event_timers,
            Timer::ProcessingTime(_) => &mut self.clock_timers,
        }
    }

    /// Why the timer would never fire.
    pub fn timer_obstacle(&self, timer: Timer) -> Option<&'static str> {
        match timer {
            _ if !self.handles_timers => {
                Some("a timer is set, but there is no `on_timer`. Add one")
            }
            Timer::EventTime(_) if !self.has_event_time => Some(
                "a timer is set in event time, which the stream lacks. Call `event_time` on it",
            ),
            _ => None,
        }
    }

    /// The event time of what a timer in processing time emits: just on time.
    fn time_of_clock_timers(&self) -> Timestamp {
        self.latest_time.max(self.forwarded_watermark.saturating_add(1))
    }

    fn prefetch(&mut self, keys: &Keys) -> EngineResult<()> {
        self.states.iter_mut().try_for_each(|state| state.prefetch(keys))
    }

    /// The key of `row`. Asked for rows in order, this reads their state ahead.
    #[inline]
    fn key_of<'k>(&self, keys: &'k Keys, row: usize) -> Key<'k> {
        if let Some(range) = keys.ahead_of(row) {
            self.states.iter().for_each(|state| state.warm(keys, range.clone()));
        }
        keys.get(row)
    }
}

pub(super) struct Processor<K, T, U, F> {
    definition: Arc<Definition<K, U>>,
    on_row: Arc<F>,
    core: Core,
    output: Records<U>,
    store: Store,
    next_clock_timer: Option<Timestamp>,
    rows: PhantomData<T>,
}

impl<K, T, U: Data, F> Processor<K, T, U, F> {
    pub fn open(
        definition: Arc<Definition<K, U>>,
        on_row: Arc<F>,
        context: &operator::Context<'_>,
    ) -> EngineResult<Self> {
        let store = context.store().clone();
        let stored: Vec<Vec<u8>> =
            context.restored_replica().map_or(Ok(Vec::new()), encoding::decode)?;
        let replicas = definition.replicas.iter().enumerate();
        let mut core = Core {
            id: definition.id,
            states: definition
                .states
                .iter()
                .map(|(_, open)| open(&store))
                .collect::<EngineResult<_>>()?,
            replicas: replicas
                .map(|(index, open)| open(stored.get(index)))
                .collect::<EngineResult<_>>()?,
            side_buffers: definition.side_buffers.iter().map(|new| new()).collect(),
            watermark: context.restored_watermark(),
            now: time::now(),
            is_finishing: false,
            latest_time: 0,
            forwarded_watermark: context.restored_watermark(),
            late_rows: context.late_rows(),
            event_timers: Timers::open(&store, "event timers"),
            clock_timers: Timers::open(&store, "clock timers"),
            has_event_time: definition.has_event_time,
            handles_timers: definition.on_timer.is_some(),
        };
        let (next_clock_timer, output) = (core.clock_timers.earliest()?, Records::default());
        Ok(Self { definition, on_row, core, output, store, next_clock_timer, rows: PhantomData })
    }

    #[inline]
    fn context<'a>(
        &'a mut self,
        key: Key<'a>,
        time: Timestamp,
        carried: Timestamp,
    ) -> Context<'a, K, U> {
        Context {
            core: &mut self.core,
            output: &mut self.output,
            key,
            time,
            carried,
            key_type: PhantomData,
        }
    }

    async fn emit(&mut self, out: &mut Output) -> EngineResult<()> {
        out.emit(Batch::new(std::mem::take(&mut self.output))).await?;
        for (port, buffer) in (1..).zip(&mut self.core.side_buffers) {
            out.emit_to(port, buffer.take()).await?;
        }
        Ok(())
    }

    fn caches(&mut self) -> Vec<&mut dyn Cache> {
        let Core { states, event_timers, clock_timers, .. } = &mut self.core;
        let states = states.iter_mut().flat_map(|state| state.caches());
        states.chain([event_timers as &mut dyn Cache, clock_timers]).collect()
    }

    /// Fires the timers of the same kind as `until`, up to its time, and then the event-time timers
    /// that were set behind the watermark.
    async fn fire(&mut self, until: Timer, out: &mut Output) -> EngineResult<()> {
        let definition = self.definition.clone();
        let mut fired = 0;
        for until in [until, Timer::EventTime(self.core.watermark)] {
            while let Some(on_timer) = &definition.on_timer
                && let Some((due, keys)) = take_due(self.core.queue(until), until.time())?
            {
                let (timer, time) = match until {
                    Timer::EventTime(_) => (Timer::EventTime(due), due),
                    Timer::ProcessingTime(_) => {
                        (Timer::ProcessingTime(due), self.core.time_of_clock_timers())
                    }
                };
                self.core.prefetch(&keys)?;
                for row in 0..keys.len() {
                    let key = self.core.key_of(&keys, row);
                    on_timer(&mut self.context(key, time, NO_WATERMARK), timer)
                        .map_err(to_engine)?;
                }
                fired += keys.len();
                if fired.max(self.output.values.len()) >= BATCH_ROWS {
                    fired = 0;
                    self.emit(out).await?;
                    self.store.clone().make_room(&mut self.caches())?;
                }
            }
        }
        self.next_clock_timer = self.core.clock_timers.earliest()?;
        self.emit(out).await
    }
}

#[async_trait(?Send)]
impl<K, T: Data, U: Data, F> Operator for Processor<K, T, U, F>
where
    F: Fn(&mut Context<'_, K, U>, T) -> Result<()>,
{
    async fn process(&mut self, port: usize, batch: Batch, out: &mut Output) -> EngineResult<()> {
        if let Some(index) = port.checked_sub(1) {
            return self.core.replicas[index].update(batch);
        }
        let Keyed { keys, rows: Records { values, stamps } }: Keyed<Records<T>> =
            batch.downcast()?;
        let (on_row, no_key) = (self.on_row.clone(), Key::new(&[]));
        self.core.now = self.core.now.max(time::now());
        self.core.prefetch(&keys)?;
        for (row, value) in values.into_iter().enumerate() {
            let key = if keys.is_empty() { no_key } else { self.core.key_of(&keys, row) };
            self.core.latest_time = stamps.time(row);
            on_row(&mut self.context(key, stamps.time(row), stamps.carried(row)), value)
                .map_err(to_engine)?;
            if self.output.values.len() >= BATCH_ROWS {
                self.emit(out).await?;
            }
        }
        self.fire(Timer::EventTime(self.core.watermark), out).await
    }

    async fn advance(&mut self, watermark: Timestamp, out: &mut Output) -> EngineResult<()> {
        self.core.now = self.core.now.max(time::now());
        self.core.watermark = watermark;
        if watermark != END_OF_TIME {
            self.core.forwarded_watermark = watermark;
        }
        self.fire(Timer::EventTime(watermark), out).await
    }

    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input.saturating_sub(self.definition.delay)
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let expiries = self.core.states.iter().filter_map(|state| state.expires_at());
        expiries.chain(self.next_clock_timer).min()
    }

    async fn wake(&mut self, now: Timestamp, out: &mut Output) -> EngineResult<()> {
        self.core.now = self.core.now.max(now);
        self.fire(Timer::ProcessingTime(now), out).await?;
        self.core.states.iter_mut().try_for_each(|state| state.expire(now))
    }

    /// What waits for the clock would otherwise be lost.
    async fn finish(&mut self, out: &mut Output) -> EngineResult<()> {
        self.core.is_finishing = true;
        self.fire(Timer::ProcessingTime(Timestamp::MAX), out).await
    }

    fn replica(&self) -> EngineResult<Vec<u8>> {
        let replicas = self.core.replicas.iter().map(|replica| replica.encode());
        let mut bytes = Vec::new();
        encoding::encode(&replicas.collect::<EngineResult<Vec<_>>>()?, &mut bytes).map(|()| bytes)
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        self.caches()
    }
}
