//! Giving rows a time.

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::operator::MapBatches;
use millrace_runtime::time::{self, ClockStamper, Timestamp};

use crate::records::{Records, Stamps};
use crate::{Data, Stream};

/// So many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// So many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// So many minutes.
pub const fn minutes(count: u64) -> Duration {
    secs(count.saturating_mul(60))
}

/// So many hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}

/// So many days of 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}

/// How far out of order the rows of each split, such as a file, may be.
#[derive(Debug, Clone, Copy)]
pub struct Watermarks {
    lag: i64,
}

impl Watermarks {
    /// A row is on time if it is at most `lag` older than the newest before it in its split.
    pub fn lag(lag: Duration) -> Self {
        Self { lag: time::millis(lag) }
    }

    /// Times never decrease within a split.
    pub fn ascending() -> Self {
        Self { lag: 0 }
    }
}

impl<T: Data> Stream<T> {
    /// Says when each row happened, in milliseconds since 1970.
    ///
    /// Every split of the source has its own watermark, so this must come before `key_by`.
    pub fn event_time(
        self,
        time_of: impl Fn(&T) -> Timestamp + Send + Sync + 'static,
        watermarks: Watermarks,
    ) -> Self {
        if self.has_time {
            self.job.refuse("`event_time` is called on a stream that already has a time".into());
        }
        let time_of = Arc::new(time_of);
        let outlet = self.job.graph(|graph| {
            graph.stateless("event_time", [self.outlet.forward()], move |context| {
                let (clock, time_of) = (context.split_clock()?, time_of.clone());
                Ok(MapBatches(move |batch: Batch| {
                    let Records { values, .. }: Records<T> = batch.downcast()?;
                    let mut stamps = Stamps::on_time(Vec::with_capacity(values.len()));
                    for time in values.iter().map(&*time_of) {
                        let proposed = time.saturating_sub(watermarks.lag).saturating_sub(1);
                        stamps.push(time, clock.observe(time, proposed));
                    }
                    Ok(Batch::new(Records { values, stamps }))
                }))
            })
        });
        Self { has_time: true, ..self.then(outlet) }
    }

    /// Gives each row the time at which it gets here, so that none is ever late. The latest time
    /// given is restored by `name`.
    pub fn ingestion_time(self, name: &str) -> Self {
        let outlet = self.job.graph(|graph| {
            graph.stateful(name, "a clock", [self.outlet.forward()], |context| {
                Ok(ClockStamper::new(context, |batch: Batch, now| {
                    let Records { values, .. }: Records<T> = batch.downcast()?;
                    Ok(Batch::new(Records {
                        stamps: Stamps::on_time(vec![now; values.len()]),
                        values,
                    }))
                }))
            })
        });
        Self { has_time: true, ..self.then(outlet) }
    }
}
