//! Reduces a run of updates to their net effect: at most one for each key, and none for no change.

use millrace_runtime::batch::{Batch, Rows};
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::KeyIndex;
use millrace_runtime::time::{self, Timestamp};
use millrace_runtime::{Result, async_trait};

use crate::batch::{Changes, columns_at, encode_keys, encode_rows};
use crate::ops::common::{FOLD_MILLIS, emit_all};

/// `input` has at most one row at a time for each value of the columns at `key`.
pub(super) fn add_net(graph: &mut Graph, name: &str, input: Outlet, key: Vec<usize>) -> Outlet {
    graph.stateless(&format!("{name} (updates)"), [input.forward()], move |context| {
        let max_bytes = context.buffer_budget.min(16 << 20);
        Ok(Net { key: key.clone(), held: Vec::new(), bytes: 0, max_bytes, due: None })
    })
}

struct Net {
    key: Vec<usize>,
    held: Vec<Changes>,
    bytes: usize,
    max_bytes: usize,
    due: Option<Timestamp>,
}

impl Net {
    fn net(&self, changes: &Changes) -> Result<Changes> {
        let keys = encode_keys(&columns_at(&changes.rows, &self.key), changes.len())?;
        let (mut index, mut spans) = (KeyIndex::default(), Vec::new());
        for (row, key) in keys.iter().enumerate() {
            match spans.get_mut(index.insert(key) as usize) {
                Some((_, last)) => *last = row,
                None => spans.push((row, row)),
            }
        }
        let (rows, mut picks) = (encode_rows(changes.rows.columns(), changes.len())?, Vec::new());
        for (first, last) in spans {
            let old = Some(first).filter(|&row| changes.is_retraction(row));
            let new = Some(last).filter(|&row| !changes.is_retraction(row));
            if old.map(|row| rows.get(row)) != new.map(|row| rows.get(row)) {
                picks.extend(old.into_iter().chain(new).map(|row| row as u32));
            }
        }
        changes.take(&picks)
    }
}

#[async_trait(?Send)]
impl Operator for Net {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let changes: Changes = batch.downcast()?;
        // A batch of retractions is followed by the rows that replace them.
        let is_whole = changes.retracted.is_none();
        self.due.get_or_insert_with(|| time::now() + FOLD_MILLIS);
        self.bytes += changes.byte_size();
        self.held.push(changes);
        if is_whole && self.bytes > self.max_bytes { self.flush(out).await } else { Ok(()) }
    }

    async fn flush(&mut self, out: &mut Output) -> Result<()> {
        (self.bytes, self.due) = (0, None);
        match &std::mem::take(&mut self.held)[..] {
            [] => Ok(()),
            held => emit_all(self.net(&Changes::concat(held)?)?, out).await,
        }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.due
    }

    async fn wake(&mut self, _: Timestamp, out: &mut Output) -> Result<()> {
        self.flush(out).await
    }
}
