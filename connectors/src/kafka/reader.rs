//! Reads one partition from the queue that librdkafka fills.

use std::task::Waker;
use std::time::{Duration, Instant};

use futures::FutureExt;
use millrace_runtime::source::{Read, SplitReader};
use millrace_runtime::{BadRow, Error, Result};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, Timestamp};
use tokio::task::JoinHandle;

use super::consumer::{Consumer, Fetch, Partition};
use super::headers;
use super::listing::{Position, split_name};
use crate::format::Flaw;
use crate::records::{Header, Places, Received, Unpack};
use crate::remote;

const BATCH_BYTES: usize = 4 << 20;
/// Records wake the reader. This is only for how time passes while there are none.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct PartitionReader {
    partition: Partition,
    name: String,
    fetch: Fetch,
    position: Position,
    unpack: Box<dyn Unpack>,
    bad_rows: Vec<BadRow>,
    /// librdkafka has said that it has fetched all there is, and no record has come since.
    is_caught_up: bool,
    silence: Silence,
}

impl PartitionReader {
    pub fn open(
        consumer: &Consumer,
        partition: Partition,
        position: Position,
        unpack: Box<dyn Unpack>,
        idle_timeout: Option<Duration>,
    ) -> Result<Self> {
        Ok(Self {
            name: split_name(&partition),
            fetch: consumer.fetch(&partition, Offset::Offset(position.next))?,
            partition,
            position,
            unpack,
            bad_rows: Vec::new(),
            is_caught_up: false,
            silence: Silence::new(idle_timeout),
        })
    }

    /// `None` if there is no record for now.
    fn next_rows(&mut self, max_rows: usize) -> Result<Option<Read>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < max_rows
            && bytes < BATCH_BYTES
            && self.position.next < self.position.end
        {
            match self.fetch.queue.poll(Duration::ZERO) {
                None => break,
                Some(Ok(message)) if message.offset() >= self.position.end => {
                    self.position.next = self.position.end;
                }
                Some(Ok(message)) => {
                    (self.position.next, self.is_caught_up) = (message.offset() + 1, false);
                    bytes += message.payload_len() + message.key_len();
                    messages.push(message);
                }
                // The offsets before the end may all be gaps, such as a transaction's marker.
                Some(Err(KafkaError::PartitionEOF(_))) if self.position.end < i64::MAX => {
                    self.position.next = self.position.end;
                }
                Some(Err(KafkaError::PartitionEOF(_))) => self.is_caught_up = true,
                Some(Err(error)) => return Err(self.explain(&error)),
            }
        }
        if messages.is_empty() {
            return Ok(None);
        }
        let mut all_headers = Vec::new();
        if self.unpack.reads_headers() {
            messages.retain(|message| {
                let headers = headers::of(message).map(|headers| all_headers.push(headers));
                self.bad_rows.extend(headers.is_none().then(|| misnamed(&self.name, message)));
                headers.is_some()
            });
        }
        let received = received(&self.partition, &messages, all_headers);
        let (rows, bad) = self.unpack.unpack(&received)?;
        self.bad_rows.extend(bad.into_iter().map(|bad| received.bad_row(&self.name, bad)));
        Ok(Some(Read::Rows(rows)))
    }

    fn explain(&self, error: &KafkaError) -> Error {
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Error::Invalid(format!(
                    "{} has no offset {}: its records were deleted before they were read, or the \
                     topic was made anew. To go on without them, start the job over with --fresh",
                    self.name, self.position.next
                ))
            }
            _ => self.fetch.consumer.explain(&format!("read {}", self.name), error),
        }
    }
}

impl SplitReader for PartitionReader {
    fn set_waker(&mut self, waker: Waker) {
        self.fetch.queue.set_nonempty_callback(move || waker.wake_by_ref());
    }

    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if let Some(rows) = self.next_rows(max_rows)? {
            self.silence = Silence::new(self.silence.timeout);
            return Ok(rows);
        }
        if self.position.next >= self.position.end {
            self.position.has_ended = true;
            return Ok(Read::End);
        }
        let (consumer, next) = (&self.fetch.consumer, self.position.next);
        Ok(match self.is_caught_up && self.silence.is_idle(consumer, &self.partition, next)? {
            true => Read::Idle(PAUSE),
            false => Read::Pending(PAUSE),
        })
    }

    fn bad_rows(&mut self) -> Vec<BadRow> {
        std::mem::take(&mut self.bad_rows)
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.position.encode())
    }
}

/// The time since a partition's last record. A broker that is out of reach is silent too, so
/// before the partition counts as idle its broker must confirm that there is nothing to fetch.
struct Silence {
    timeout: Option<Duration>,
    since: Instant,
    question: Option<JoinHandle<Result<i64>>>,
    /// The partition's end, by the last answer.
    end: Option<i64>,
    is_confirmed: bool,
}

impl Silence {
    fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, since: Instant::now(), question: None, end: None, is_confirmed: false }
    }

    fn is_idle(&mut self, consumer: &Consumer, partition: &Partition, next: i64) -> Result<bool> {
        if let Some(answer) = self.question.as_mut().and_then(FutureExt::now_or_never) {
            let end = answer?.ok();
            // An end that stays ahead, while fetches bring nothing, lies behind a gap.
            self.is_confirmed = end.is_some_and(|end| end <= next || Some(end) == self.end);
            (self.question, self.end) = (None, end);
        }
        let is_due = self.timeout.is_some_and(|timeout| self.since.elapsed() >= timeout);
        if is_due && !self.is_confirmed && self.question.is_none() {
            let (consumer, partition) = (consumer.clone(), partition.clone());
            let ask = move || consumer.offset_at(&partition, Offset::End);
            self.question = Some(remote::runtime()?.spawn_blocking(ask));
        }
        Ok(self.is_confirmed)
    }
}

fn received<'a>(
    (topic, partition): &'a Partition,
    messages: &'a [BorrowedMessage<'_>],
    headers: Vec<Vec<Header>>,
) -> Received<'a> {
    let stamps = messages.iter().map(Message::timestamp);
    let (timestamps, are_stamped_on_append) =
        stamps.map(|it| (it.to_millis(), matches!(it, Timestamp::LogAppendTime(_)))).unzip();
    let offsets = messages.iter().map(Message::offset).collect();
    Received {
        places: Places::Offsets { topic, partition: *partition, offsets, are_stamped_on_append },
        keys: messages.iter().map(Message::key).collect(),
        values: messages.iter().map(Message::payload).collect(),
        timestamps,
        headers,
    }
}

fn misnamed(split: &str, message: &BorrowedMessage<'_>) -> BadRow {
    let cause =
        "a header's name is not UTF-8. Mend the producer, or read the topic without headers";
    let raw = message.payload().or(message.key()).unwrap_or_default();
    Flaw::from(cause.to_owned()).at(split, format!("offset {}", message.offset()), raw)
}
