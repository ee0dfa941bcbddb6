//! Gives the slot the pages that a shard's poller has fetched.

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, Result};
use prost::Message;
use tokio::sync::mpsc::{self, Receiver};
use tokio_util::task::AbortOnDropHandle;

use super::poller::{Entry, Page, Poller, Position};
use crate::records::{Places, Received, Unpack};
use crate::remote;

pub(super) struct ShardReader {
    shard: String,
    pages: Receiver<Result<Page>>,
    _poller: AbortOnDropHandle<()>,
    waker: Waker,
    page: Page,
    /// How many of the page's entries have been read.
    taken: usize,
    position: Position,
    unpack: Box<dyn Unpack>,
    bad_rows: Vec<BadRow>,
    idle_timeout: Option<Duration>,
    /// Since when every page has been empty and at the shard's tip.
    caught_up_since: Option<Instant>,
    is_idle: bool,
}

impl ShardReader {
    pub fn start(
        poller: Poller,
        unpack: Box<dyn Unpack>,
        idle_timeout: Option<Duration>,
    ) -> Result<Self> {
        let (shard, position) = (poller.shard.clone(), poller.position.clone());
        let (sender, pages) = mpsc::channel(1);
        let poller = remote::runtime()?.spawn(async move {
            if let Err(error) = poller.run(&sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Self {
            shard,
            pages,
            _poller: AbortOnDropHandle::new(poller),
            waker: Waker::noop().clone(),
            page: Page { entries: Vec::new(), position: position.clone(), is_caught_up: false },
            taken: 0,
            position,
            unpack,
            bad_rows: Vec::new(),
            idle_timeout,
            caught_up_since: None,
            is_idle: false,
        })
    }

    /// Only a fresh answer makes a shard idle, so one that is out of reach holds time back.
    fn turn_to(&mut self, page: Page) {
        self.caught_up_since =
            page.is_caught_up.then(|| self.caught_up_since.unwrap_or_else(Instant::now));
        let silence = self.caught_up_since.zip(self.idle_timeout);
        self.is_idle = silence.is_some_and(|(since, timeout)| since.elapsed() >= timeout);
        (self.page, self.taken) = (page, 0);
    }

    fn next_rows(&mut self, max_rows: usize) -> Result<Read> {
        let rest = &self.page.entries[self.taken..];
        // A position cannot point into the middle of what was sent as one record.
        let last = &rest[max_rows.clamp(1, rest.len()) - 1];
        let beyond =
            rest.iter().skip(max_rows).take_while(|it| it.sequence_number == last.sequence_number);
        let entries = &rest[..rest.len().min(max_rows + beyond.count())];
        let received = received(&self.shard, entries);
        let (rows, bad) = self.unpack.unpack(&received)?;
        self.bad_rows.extend(bad.into_iter().map(|bad| received.bad_row(&self.shard, bad)));
        self.position.pass(last);
        self.taken += entries.len();
        Ok(Read::Rows(rows))
    }
}

impl SplitReader for ShardReader {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        while self.taken == self.page.entries.len() {
            self.position.clone_from(&self.page.position);
            if self.position.has_ended {
                return Ok(Read::End);
            }
            match self.pages.poll_recv(&mut Context::from_waker(&self.waker)) {
                Poll::Ready(Some(page)) => self.turn_to(page?),
                Poll::Ready(None) => {
                    return Err(Error::Internal("a shard's poller has gone".into()));
                }
                Poll::Pending if self.is_idle => return Ok(Read::Idle(Duration::MAX)),
                Poll::Pending => return Ok(Read::Pending(Duration::MAX)),
            }
        }
        self.next_rows(max_rows)
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad_rows)
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.position.encode_to_vec())
    }
}

fn received<'a>(shard: &'a str, entries: &'a [Entry]) -> Received<'a> {
    let numbers = entries.iter().map(|entry| entry.sequence_number.as_str()).collect();
    Received {
        places: Places::Sequence { shard, numbers },
        keys: entries
            .iter()
            .map(|entry| entry.partition_key.as_deref().map(str::as_bytes))
            .collect(),
        values: entries.iter().map(|entry| Some(&entry.data[..])).collect(),
        timestamps: entries.iter().map(|entry| entry.arrival).collect(),
        headers: Vec::new(),
    }
}
