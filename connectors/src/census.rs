//! Notices a declared column that no row has, which is mostly a slip in its name.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long rows may keep coming before the columns that they all lacked are reported.
const PATIENCE: Duration = Duration::from_secs(10);

/// Warns once: when the input has ended, or has flowed for a while.
pub(crate) struct Census {
    input: String,
    /// Since the first row.
    tally: Mutex<Option<Tally>>,
}

struct Tally {
    since: Instant,
    absent: Vec<String>,
}

impl Census {
    pub fn new(input: String) -> Self {
        Self { input, tally: Mutex::default() }
    }

    /// Takes in some rows, and the columns that they all lack.
    pub fn note(&self, rows: usize, absent: impl FnOnce() -> Vec<String>) {
        let mut tally = self.tally.lock();
        match &mut *tally {
            Some(tally) if tally.absent.is_empty() => {}
            Some(tally) => {
                if rows > 0 {
                    let absent = absent();
                    tally.absent.retain(|column| absent.contains(column));
                }
                if tally.since.elapsed() > PATIENCE {
                    tally.report(&self.input, "no row so far");
                }
            }
            None if rows == 0 => {}
            None => *tally = Some(Tally { since: Instant::now(), absent: absent() }),
        }
    }
}

impl Tally {
    fn report(&mut self, input: &str, rows: &str) {
        for column in self.absent.drain(..) {
            tracing::warn!(
                "{rows} in {input} has `{column}`, so it is always NULL. Check how the input spells it"
            );
        }
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        if let Some(tally) = self.tally.get_mut() {
            tally.report(&self.input, "no row");
        }
    }
}
