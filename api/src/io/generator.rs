//! Rows that are computed from their numbers.

use std::marker::PhantomData;
use std::sync::Arc;

use millrace_connectors::generator;
use millrace_runtime::batch::{BATCH_ROWS, Batch};

use super::IntoSource;
use crate::{Data, Job, Stream};

/// A source that makes row 0, row 1 and so on. Subtasks take the numbers in turn, and after a
/// restart some rows are made again, so a row should depend on its number alone.
pub struct Generator<T> {
    source: generator::Generator,
    rows: PhantomData<fn() -> T>,
}

impl<T: Data> Generator<T> {
    /// `count` rows.
    pub fn new(count: u64, make: impl Fn(u64) -> T + Send + Sync + 'static) -> Self {
        let mut generator = Self::endless(make);
        generator.source.count = Some(count);
        generator
    }

    /// Rows without end.
    pub fn endless(make: impl Fn(u64) -> T + Send + Sync + 'static) -> Self {
        let make: generator::MakeRows =
            Arc::new(move |numbers| Ok(Batch::new(numbers.map(&make).collect::<Vec<T>>())));
        Self {
            source: generator::Generator {
                count: None,
                rows_per_second: None,
                rows_per_batch: BATCH_ROWS,
                make,
            },
            rows: PhantomData,
        }
    }

    /// Makes at most this many rows a second, in total across subtasks.
    pub fn rows_per_second(mut self, rows: u64) -> Self {
        self.source.rows_per_second = Some(rows);
        self
    }
}

impl<T: Data> IntoSource<T> for Generator<T> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        let count = self.source.count;
        let layout =
            count.map_or("an endless generator".into(), |n| format!("a generator of {n} rows"));
        Stream::read(job, name, &layout, Arc::new(self.source), count.is_some())
    }
}
