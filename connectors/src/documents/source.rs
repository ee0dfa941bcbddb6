//! A bounded source whose splits are fetched ahead, and fetched again after an outage.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use millrace_runtime::source::{Crowding, Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{BadRow, Error, Result, async_trait};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Decode, Reading};
use crate::messages::Messages;
use crate::remote::{self, Outage};

const PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 1 << 20;
const PAGES_AHEAD: usize = 2;
/// A page that arrives sooner wakes the reader.
const PAUSE: Duration = Duration::from_secs(1);

/// Something that gives its objects in an order in which it can go on after any of them.
#[async_trait]
pub(crate) trait Scan: Send + Sync + 'static {
    async fn splits(&self) -> Result<Vec<String>>;

    /// Gives `feed` all objects behind the position `after`.
    async fn scan(&self, split: &str, after: Option<&str>, feed: &mut Feed) -> Result<()>;
}

pub(crate) fn source(scan: impl Scan, reading: Reading) -> Arc<dyn Source> {
    Arc::new(Scanned { scan: Arc::new(scan), reading })
}

#[derive(Default)]
struct Page {
    objects: Messages,
    positions: Messages,
}

/// Takes a scan's objects to the slot.
pub(crate) struct Feed {
    page: Page,
    last: Option<String>,
    /// An empty page is the end.
    pages: mpsc::Sender<Result<Page>>,
}

impl Feed {
    /// Waits while the reader is behind.
    pub async fn push(&mut self, object: &[u8], position: &str) {
        self.page.objects.push(Some(object));
        self.page.positions.push(Some(position.as_bytes()));
        position.clone_into(self.last.get_or_insert_default());
        if self.page.objects.len() >= PAGE_ROWS || self.page.objects.byte_len() >= PAGE_BYTES {
            self.send().await;
        }
    }

    /// A reader that has gone aborts this task, so its absence needs no answer.
    async fn send(&mut self) {
        let _ = self.pages.send(Ok(std::mem::take(&mut self.page))).await;
    }

    async fn fill(&mut self, scan: &impl Scan, split: &str) -> Result<()> {
        let mut outage = Outage::default();
        loop {
            let after = self.last.clone();
            let scanned = scan.scan(split, after.as_deref(), self).await;
            if !self.page.objects.is_empty() {
                self.send().await;
            }
            let Err(error) = scanned else { return Ok(()) };
            if self.last != after {
                outage = Outage::default();
            }
            outage.wait(error).await?;
        }
    }
}

struct Scanned<S> {
    scan: Arc<S>,
    reading: Reading,
}

impl<S: Scan> Source for Scanned<S> {
    /// Splits that were cut differently would overlap the known ones.
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        if !listing.known.is_empty() {
            return Ok(Vec::new());
        }
        let names = remote::block_on(remote::persist(|| self.scan.splits()))?;
        Ok(names.into_iter().map(Split::named).collect())
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let position = position.unwrap_or_default().to_vec();
        let last = (!position.is_empty()).then(|| String::from_utf8_lossy(&position).into_owned());
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let mut feed = Feed { page: Page::default(), last, pages: sender };
        let (scan, name) = (self.scan.clone(), split.to_owned());
        let fetching = remote::runtime()?.spawn(async move {
            let end = feed.fill(&*scan, &name).await.map(|()| Page::default());
            let _ = feed.pages.send(end).await;
        });
        Ok(Box::new(Reader {
            split: split.to_owned(),
            decode: (self.reading.decoders)()?,
            pages,
            waker: Waker::noop().clone(),
            page: Page::default(),
            next: 0,
            position,
            bad: Vec::new(),
            _fetching: AbortOnDropHandle::new(fetching),
        }))
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.reading.rows_per_second
    }

    fn when_crowded(&self) -> Crowding {
        Crowding::Queue
    }
}

struct Reader {
    split: String,
    decode: Decode,
    pages: mpsc::Receiver<Result<Page>>,
    waker: Waker,
    page: Page,
    next: usize,
    position: Vec<u8>,
    bad: Vec<BadRow>,
    _fetching: AbortOnDropHandle<()>,
}

impl SplitReader for Reader {
    fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if self.next == self.page.objects.len() {
            (self.page, self.next) =
                match self.pages.poll_recv(&mut Context::from_waker(&self.waker)) {
                    Poll::Ready(Some(page)) => (page?, 0),
                    Poll::Pending => return Ok(Read::Pending(PAUSE)),
                    Poll::Ready(None) => {
                        return Err(Error::Internal("a scan stopped before its end".into()));
                    }
                };
            if self.page.objects.is_empty() {
                return Ok(Read::End);
            }
        }
        let (Page { objects, positions }, first) = (&self.page, self.next);
        self.next = objects.len().min(first.saturating_add(max_rows.max(1)));
        let taken: Vec<_> = (first..self.next).map(|row| objects.get(row)).collect();
        let position = |row| positions.get(row).unwrap_or_default();
        let unpacked = (self.decode)(&taken)?;
        self.bad.extend(unpacked.bad.into_iter().map(|(index, flaw)| {
            let place = format!("row {}", String::from_utf8_lossy(position(first + index)));
            flaw.at(&self.split, place, taken[index].unwrap_or_default())
        }));
        position(self.next - 1).clone_into(&mut self.position);
        Ok(Read::Rows(unpacked.rows))
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad)
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.position.clone())
    }
}
