//! Tables in the manner of Faust: a value for each key, updated and read by each row.

mod entry;
mod operator;
mod panes;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use entry::Entry;
use millrace_runtime::state::Content;
use millrace_runtime::time::millis;
use millrace_runtime::window::LATE_PORT;

use self::operator::{TableOperator, parse_key};
use self::panes::{Cut, Panes};
use crate::{Data, KeyedStream, Result, SideOutput, Stored, Stream, Windows};

/// A value of type `V` for each key of a stream, and optionally for each window of time.
#[must_use = "a table does nothing until `process` says how rows change it"]
pub struct Table<K, T, V> {
    keyed: KeyedStream<K, T>,
    name: String,
    default: V,
    windows: Option<(Windows, Duration)>,
    late_rows: Option<Rc<()>>,
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// A table in which every key starts at `default`. It is restored by `name`, and on a cluster
    /// `millrace query JOB NAME KEY` reads it while the job runs.
    ///
    /// ```
    /// let counts = millrace::collect(|job| {
    ///     let words = job.source("words", vec!['a', 'a']).key_by(|word| *word);
    ///     Ok(words.table("counts", 0).process(|word, count| {
    ///         count.update(|count| *count += 1);
    ///         Ok([(word, count.value())])
    ///     }))
    /// })?;
    /// assert_eq!(counts, [('a', 1), ('a', 2)]);
    /// # Ok::<(), millrace::Error>(())
    /// ```
    pub fn table<V: Stored + Sync>(self, name: &str, default: V) -> Table<K, T, V> {
        Table { keyed: self, name: name.to_owned(), default, windows: None, late_rows: None }
    }
}

impl<K: Stored, T: Stored, V: Stored + Sync> Table<K, T, V> {
    /// Keeps a value for each of some tumbling or hopping `windows`, until the watermark is
    /// `expiry` past the window's end. Up to then it can be read, and updated by late rows.
    pub fn windowed(self, windows: Windows, expiry: Duration) -> Self {
        Self { windows: Some((windows, expiry)), ..self }
    }

    /// Sends each row whose change missed an expired window to `side`; read it with
    /// [`Stream::side_output`] on the results. Such rows are counted either way.
    pub fn late_rows_to(self, side: &SideOutput<T>) -> Self {
        Self { late_rows: Some(side.identity.clone()), ..self }
    }

    /// Calls `handle` with each row, as it arrives, and its key's entry. What that returns is the
    /// stream of results, which keep the row's event time.
    pub fn process<I: IntoIterator<Item: Data>>(
        mut self,
        handle: impl Fn(T, &mut Entry<'_, V>) -> Result<I> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let cut = self.cut();
        let Self { keyed, name, default, late_rows, .. } = self;
        let (job, handle) = (&keyed.stream.job, Arc::new(handle));
        let mut layout = format!("a table by {}", keyed.key_shape);
        layout.extend(cut.map(|cut| format!(" in {} in {}", cut.windows, cut.calendar.name())));
        let (input, content) =
            (keyed.shuffle(&name), Content::values("values", job.shape_of::<V>()));
        let mut results = keyed.stream.then(job.graph(|graph| {
            let outlet = graph.stateful(&name, &layout, [input], move |context| {
                let panes = Panes::open(context, cut, default.clone())?;
                Ok(TableOperator::<K, T, V, _>::new(panes, handle.clone(), context.late_rows()))
            });
            graph.declare(outlet, content);
            graph.expose_table(outlet, parse_key::<K>);
            outlet
        }));
        results.sides.extend(late_rows.map(|side| (side, results.outlet.side(LATE_PORT))));
        results
    }

    fn cut(&mut self) -> Option<Cut> {
        let ((windows, expiry), name) = (self.windows.take()?, &self.name);
        let stream = &mut self.keyed.stream;
        if windows.uses_clock {
            *stream = stream.clone().ingestion_time(&format!("{name} (clock)"));
        } else if !stream.has_time {
            stream.job.refuse(format!(
                "the windows of `{name}` need a time. Call `event_time` or `ingestion_time` on the \
                 stream, or `in_processing_time` on the windows"
            ));
        }
        stream.job.check(Cut::new(name, &windows, millis(expiry)))
    }
}
