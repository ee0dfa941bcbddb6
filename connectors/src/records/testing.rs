//! Runs jobs of one source and one sink in this process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::Graph;
use millrace_runtime::launch::Embedded;
use millrace_runtime::location::Location;
use millrace_runtime::settings::Settings;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::source::Source;
use parking_lot::Mutex;

/// Each run goes on from the checkpoint of the one before.
pub struct Runs(tempfile::TempDir);

impl Runs {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Runs until the job ends or, if its source does not, until `meanwhile` returns.
    pub fn run(
        &self,
        source: impl Source,
        sink: impl Sink,
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        let settings = Settings {
            parallelism: Some(2),
            checkpoint_interval: Duration::from_millis(50),
            checkpoint_dir: Some(Location::Local(self.0.path().into())),
            ..Settings::default()
        };
        let (mut graph, is_endless) = (Graph::new("test", settings), source.discovery().is_some());
        let rows = graph.source("source", "", Arc::new(source));
        graph.sink("sink", rows.forward(), Arc::new(sink));
        let embedded = Embedded::default();
        std::thread::scope(|scope| {
            let stop = embedded.cancel.drop_guard_ref();
            let job = scope.spawn(|| embedded.run_to_end(graph).map(drop));
            meanwhile();
            if is_endless {
                drop(stop);
            }
            job.join().unwrap()
        })
    }
}

/// A sink that keeps its rows.
pub struct Kept<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Kept<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn sink(&self) -> Self {
        Self(self.0.clone())
    }

    pub fn rows(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until(|| self.0.lock().len() >= count);
    }
}

impl<T: Clone + Send + 'static> Sink for Kept<T> {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.sink()))
    }
}

impl<T: Clone + Send + 'static> SinkWriter for Kept<T> {
    fn write(&mut self, batch: Batch) -> Result<()> {
        batch.downcast::<Vec<T>>().map(|rows| self.0.lock().extend(rows))
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}
