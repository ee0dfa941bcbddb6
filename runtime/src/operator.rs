//! What an operator implements, and what the engine gives it.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use millrace_proto::SubtaskState;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::batch::Batch;
use crate::keys::{self, Key};
use crate::metrics::Metrics;
pub use crate::metrics::{BadRows, LateRows};
use crate::state::{Cache, Store};
pub use crate::task::{Alarm, Output};
use crate::time::{NO_WATERMARK, SplitClock, Timestamp};
use crate::{Error, Result};

/// One subtask's instance of a node. It lives on its slot's thread, and is never called while
/// another of its calls is under way.
///
/// [`Output::emit`] waits when the consumer is out of credit, which lets the slot's other tasks
/// run. So an operator with much to say emits it a batch at a time.
#[async_trait(?Send)]
pub trait Operator {
    /// Handles a batch from the input numbered `port`.
    async fn process(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()>;

    /// Emits all that is due now that every input has reached `watermark`. The engine then
    /// forwards [`Self::output_watermark`]. The last call has [`crate::time::END_OF_TIME`].
    async fn advance(&mut self, _watermark: Timestamp, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// The watermark to forward, asked after every call. No later result may be at or before it.
    fn output_watermark(&self, input: Timestamp) -> Timestamp {
        input
    }

    /// Whether the output watermark moves even while the input is idle.
    fn keeps_own_time(&self) -> bool {
        false
    }

    /// Emits whatever is held back outside of state. Called ahead of each barrier, before
    /// [`Self::finish`], and whenever the task runs out of input.
    async fn flush(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Waits for work that is under way elsewhere, and emits its results. Called after
    /// [`Self::flush`], ahead of each barrier and of passing idleness on.
    async fn drain(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// The state is about to be frozen for this checkpoint.
    fn pass_barrier(&mut self, _checkpoint: u64) {}

    /// This checkpoint has completed, so no restart goes back behind it. Notices can be lost, and a
    /// later one stands for the earlier ones.
    async fn commit(&mut self, _checkpoint: u64, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Whether rows may leave in a later call than the one that brought them, when the source has
    /// moved on to another split. No event time can be assigned behind such an operator.
    fn delays_rows(&self) -> bool {
        false
    }

    /// Whether the operator has more to emit even though its input has ended. While it has, it is
    /// still woken and checkpointed, and [`Self::finish`] waits.
    fn is_busy(&self) -> bool {
        false
    }

    /// The time on the wall clock at which [`Self::wake`] is wanted, asked after every call.
    fn wake_at(&self) -> Option<Timestamp> {
        None
    }

    /// The clock has reached [`Self::wake_at`].
    async fn wake(&mut self, _now: Timestamp, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// No more rows will come on `port`. After a restore this is said again, unless the operator
    /// had finished.
    async fn end_input(&mut self, _port: usize, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// The last call of the job's life: all input has ended. State is discarded afterwards.
    async fn finish(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// What is held for `key`, as JSON. Only asked of a node that the graph exposes as a table.
    fn look_up(&mut self, _key: Key<'_>) -> Result<String> {
        Err(Error::Internal("an operator without a table was asked for a key".into()))
    }

    /// State of which every subtask has its own copy, such as broadcast rules. It is stored whole.
    fn replica(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// All of the operator's keyed state. The engine checkpoints it, and between calls moves it to disk
    /// when memory is short. Slots are therefore valid only within one call.
    fn state(&mut self) -> Vec<&mut dyn Cache> {
        Vec::new()
    }
}

/// The surroundings in which an operator is created.
pub struct Context<'a> {
    /// Which instance this is, from 0.
    pub subtask: usize,
    /// How many instances there are.
    pub parallelism: usize,
    /// The instances that run in this process.
    pub local_subtasks: Range<usize>,
    /// Where to run futures that do I/O.
    pub background: &'a Handle,
    /// The bytes that the operator may use for buffers outside of state.
    pub buffer_budget: usize,
    /// Every input that has a say in the watermark comes from all subtasks.
    pub(crate) is_shuffled: bool,
    pub(crate) folder: &'a Path,
    pub(crate) store: &'a Store,
    /// Those of other key groups are only the extremes, as `control::shares` picks them.
    pub(crate) restored: &'a [&'a SubtaskState],
    pub(crate) metrics: &'a Arc<Metrics>,
    pub(crate) split_clock: &'a mut Option<SplitClock>,
    pub(crate) surroundings: &'a mut Surroundings,
}

/// What an operator has in common with others on its slot's thread.
#[derive(Default)]
pub(crate) struct Surroundings {
    /// Interrupts the wait of the task that is being built.
    pub interrupt: Arc<Notify>,
    pub shared: HashMap<String, Rc<dyn Any>>,
}

impl Context<'_> {
    /// Where the tables and timers of a stateful node live.
    pub fn store(&self) -> &Store {
        self.store
    }

    /// A local folder for this node in this subtask, which may not exist yet and does not outlast
    /// the attempt.
    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// Whether the job goes on from a checkpoint.
    pub fn is_restored(&self) -> bool {
        !self.restored.is_empty()
    }

    /// The last watermark that [`Operator::advance`] got before the restored checkpoint.
    pub fn restored_watermark(&self) -> Timestamp {
        let watermarks = self.restored.iter().map(|state| state.input_watermark);
        // Behind a shuffle, no subtask may reopen what another has closed. Without one, subtasks
        // follow different splits, and none may run ahead of those that it gets now.
        if self.is_shuffled { watermarks.max() } else { watermarks.min() }.unwrap_or(NO_WATERMARK)
    }

    /// The last watermark that was forwarded before the restored checkpoint.
    pub fn restored_output_watermark(&self) -> Timestamp {
        self.restored.iter().map(|state| state.output_watermark).max().unwrap_or(NO_WATERMARK)
    }

    /// What [`Operator::replica`] gave in this subtask or, after rescaling, in another.
    pub fn restored_replica(&self) -> Option<&[u8]> {
        // A subtask that had finished stored nothing.
        let copies = || self.restored.iter().filter(|state| !state.finished);
        let group = keys::groups_of(self.subtask, self.parallelism).start.into();
        let own = copies().find(|it| (it.first_key_group..it.end_key_group).contains(&group));
        let state = own.or(copies().next())?;
        Some(&state.replica[..]).filter(|replica| !replica.is_empty())
    }

    /// Where to count late rows. A stateful node's count is checkpointed.
    pub fn late_rows(&self) -> LateRows {
        LateRows(self.metrics.clone())
    }

    /// Where to count the rows that go to `error_stream`.
    pub fn bad_rows(&self) -> BadRows {
        BadRows(self.metrics.clone())
    }

    /// An alarm that wakes this operator.
    pub fn alarm(&self) -> Alarm {
        Alarm::new(self.surroundings.interrupt.clone())
    }

    /// The value that all operators of this subtask get for `name`. They share a thread.
    pub fn shared<T: Default + 'static>(&mut self, name: &str) -> Result<Rc<T>> {
        let value = self.surroundings.shared.entry(name.to_owned());
        let value = value.or_insert_with(|| Rc::new(T::default())).clone();
        value.downcast().map_err(|_| Error::Internal(format!("`{name}` is shared as two types")))
    }

    /// The clock for assigning event time. The operator must be chained to a source, with nothing
    /// in between that holds rows back.
    pub fn split_clock(&mut self) -> Result<SplitClock> {
        self.split_clock.take().ok_or_else(|| {
            Error::Invalid(
                "event time can be assigned once for each source, and only before its rows are \
                 repartitioned, merged, looped or mapped asynchronously. Move it closer to the \
                 source"
                    .into(),
            )
        })
    }
}

/// An operator that turns each batch into another.
pub struct MapBatches<F>(pub F);

#[async_trait(?Send)]
impl<F: FnMut(Batch) -> Result<Batch>> Operator for MapBatches<F> {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        out.emit((self.0)(batch)?).await
    }
}
