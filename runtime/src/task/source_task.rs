//! The loop of a task that reads a source.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_proto::{SlowestSplit, SourceSplits, SplitChanges};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use super::output::wake_signal;
use super::pace::Pace;
use super::readers::Readers;
use super::splits::Splits;
use super::stage::{Identity, guarded};
use super::{Output, Report, Signal, mail_until};
use crate::batch::Batch;
use crate::exchange::{Flow, Mail, Marker};
use crate::operator::BadRows;
use crate::time::{self, SplitClock, Timestamp};
use crate::{BAD_ROWS_PORT, Error, Result};

/// How many turns a source gives up to another that is further behind. It is not paused for good,
/// since the two may have nothing to do with each other.
const MAX_SKIPPED_TURNS: usize = 32;

/// The watermarks of a slot's sources that have rows to read, by node.
pub(super) type Backlogs = Rc<RefCell<HashMap<usize, Timestamp>>>;

pub(super) struct SourceTask {
    pub identity: Identity,
    pub parallelism: usize,
    pub splits: Splits,
    pub pace: Pace,
    pub clock: SplitClock,
    /// Whether an operator in the chain assigns event time.
    pub has_time: bool,
    pub backlogs: Backlogs,
    pub readers: Arc<Readers>,
    pub output: Output,
    pub inbox: UnboundedReceiver<Mail>,
    pub interrupt: Arc<Notify>,
    /// The last marker that was sent about time.
    pub announced: Marker,
    pub flow: Flow,
}

impl SourceTask {
    /// Runs until it fails or is dropped: after its splits have ended it still injects barriers.
    pub async fn run(mut self) -> Result<()> {
        let name = self.identity.name.clone();
        guarded(&name, async {
            loop {
                self.turn().await?;
            }
        })
        .await
    }

    async fn turn(&mut self) -> Result<()> {
        if self.splits.has_lineage() {
            self.report_ended_splits();
        }
        while let Ok(mail) = self.inbox.try_recv() {
            self.handle(mail).await?;
        }
        if let Some(signal) = wake_signal(self.output.wake_at()) {
            self.output.signal(signal).await?;
        }
        self.announce().await?;
        let (now, throttle) = (time::now(), self.pace.wait(Instant::now()));
        let resume_at = match self.splits.next_ready(now) {
            _ if self.flow != Flow::Open => None,
            Some((watermark, split)) if throttle.is_zero() => {
                let rows = self.identity.metrics.rows_read.get();
                let _held = self.identity.metrics.backpressured();
                if self.readers.is_ahead(self.identity.owner, rows, watermark) {
                    return self.wait_until(Some(now + 1)).await;
                }
                self.give_way(watermark).await;
                return self.read(split, watermark, now).await;
            }
            Some(_) => Some(now + time::millis(throttle) + 1),
            None => self.splits.rest_until(),
        };
        self.backlogs.borrow_mut().remove(&self.identity.owner.0);
        self.readers.rest(self.identity.owner);
        self.output.signal(Signal::Flush).await?;
        self.wait_until(resume_at).await
    }

    async fn wait_until(&mut self, resume_at: Option<Timestamp>) -> Result<()> {
        let deadline = resume_at.into_iter().chain(self.output.wake_at()).min();
        let mail = mail_until(&mut self.inbox, deadline, &self.interrupt).await?;
        let overslept = deadline.map_or(0, |at| time::now().saturating_sub(at).max(0));
        self.pace.note_delay(Duration::from_millis(overslept as u64));
        match mail {
            Some(mail) => self.handle(mail).await,
            None => Ok(()),
        }
    }

    /// Lets the slot's other tasks run, for longer if that keeps sources level and state small.
    async fn give_way(&mut self, watermark: Timestamp) {
        if self.has_time {
            self.backlogs.borrow_mut().insert(self.identity.owner.0, watermark);
        }
        for _ in 0..MAX_SKIPPED_TURNS {
            let yielded = Instant::now();
            tokio::task::yield_now().await;
            self.pace.note_delay(yielded.elapsed());
            if self.backlogs.borrow().values().all(|&other| other >= watermark) {
                break;
            }
        }
    }

    async fn read(&mut self, split: usize, watermark: Timestamp, now: Timestamp) -> Result<()> {
        let _busy = self.identity.metrics.busy();
        let started = Instant::now();
        let batch = self.splits.read(split, self.pace.rows())?;
        self.divert_bad_rows().await?;
        let Some(batch) = batch else { return Ok(()) };
        let rows = batch.row_count();
        self.clock.wind(watermark, now);
        self.output.emit(batch).await?;
        self.splits.advance(split, self.clock.watermark())?;
        self.identity.metrics.furthest_split.raise(self.clock.watermark());
        self.pace.record(rows, started, Instant::now());
        self.identity.metrics.rows_read.add(rows as u64);
        if self.splits.is_needed_in_part() {
            self.identity.metrics.rows_given.add(rows as u64);
        }
        self.identity.metrics.future_rows.add(self.clock.take_future_rows());
        Ok(())
    }

    /// Children wait to hear of their parents' ends. Other ends are told with the next barrier.
    fn report_ended_splits(&mut self) {
        let splits = self.splits.take_ended();
        if !splits.is_empty() {
            let source = self.identity.name.clone();
            self.identity.report(Report::SplitsEnded(SourceSplits { source, splits }));
        }
    }

    async fn divert_bad_rows(&mut self) -> Result<()> {
        let mut rows = std::mem::take(&mut self.splits.bad_rows);
        if rows.is_empty() {
            return Ok(());
        }
        if !self.output.is_read(BAD_ROWS_PORT) {
            return Err(Error::BadRow(Box::new(rows.swap_remove(0))));
        }
        BadRows(self.identity.metrics.clone()).add(&rows);
        self.output.emit_to(BAD_ROWS_PORT, Batch::new(rows)).await
    }

    /// Tells the chain of any change in the watermark, in idleness, or of the end.
    async fn announce(&mut self) -> Result<()> {
        let slowest = self.splits.slowest().filter(|_| self.flow != Flow::Drained);
        let marker = match slowest {
            Some(split) => Marker::Watermark(split.watermark),
            None if self.flow == Flow::Drained || self.splits.have_ended() => Marker::End,
            None => Marker::Idle,
        };
        *self.identity.metrics.slowest_split.lock() = slowest
            .filter(|_| self.has_time)
            .map(|split| SlowestSplit { name: split.name.clone(), watermark: split.watermark });
        if std::mem::replace(&mut self.announced, marker) == marker {
            return Ok(());
        }
        if marker == Marker::Idle {
            self.output.signal(Signal::Marker(Marker::Watermark(self.splits.furthest))).await?;
        }
        self.output.signal(Signal::Marker(marker)).await?;
        if marker == Marker::End {
            self.identity.report(Report::InputEnded);
        }
        Ok(())
    }

    /// The fence comes after new splits have taken hold of time, and before any of them is read
    /// and their parents let go. So no subtask's rows or watermarks can overtake another's hold.
    async fn change_splits(&mut self, changes: &SplitChanges) -> Result<()> {
        let is_concerned = changes.source == self.identity.name;
        if is_concerned {
            let dealt = (changes.first_owner as usize..).zip(&changes.added);
            dealt
                .filter(|(turn, _)| turn % self.parallelism == self.identity.owner.1)
                .for_each(|(_, split)| self.splits.add(split.clone()));
        }
        self.announce().await?;
        self.output.signal(Signal::Marker(Marker::Fence)).await?;
        if is_concerned {
            self.splits.release(&changes.released);
            self.splits.forget(&changes.forgotten);
        }
        Ok(())
    }

    async fn handle(&mut self, mail: Mail) -> Result<()> {
        match mail {
            Mail::Trigger(checkpoint) => {
                // The barrier must not separate the last split's end from the chain's.
                self.announce().await?;
                self.report_ended_splits();
                if let Some(mut snapshot) = self.identity.snapshot(checkpoint) {
                    snapshot.state.splits = self.splits.snapshot(checkpoint)?;
                    snapshot.state.finished = self.flow == Flow::Drained;
                    self.identity.report(Report::Snapshot(Box::new(snapshot)));
                }
                self.output.signal(Signal::Marker(Marker::Barrier(checkpoint))).await
            }
            Mail::Splits(changes) => self.change_splits(&changes).await,
            Mail::Commit(checkpoint) => {
                self.splits.complete(checkpoint);
                self.output.signal(Signal::Commit(checkpoint)).await?;
                self.identity.report(Report::Committed(checkpoint));
                Ok(())
            }
            Mail::Flow(flow) => {
                self.flow = flow;
                Ok(())
            }
            Mail::EndSource(name) if name == self.identity.name => self.splits.end(),
            Mail::Delivery(_) | Mail::Query(..) | Mail::EndSource(_) => Ok(()),
        }
    }
}
