//! Writes to a stream, at least once.

use std::collections::VecDeque;
use std::time::Duration;

use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry as Entry;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, Result, async_trait};
use xxhash_rust::xxh3::xxh3_64;

use super::Stream;
use super::stream::Connection;
use crate::records::{Outgoing, Pack, Packers, Record};
use crate::remote::{self, Deliver};

/// Kinesis's limits. Sizes count data and partition key.
const REQUEST_RECORDS: usize = 500;
const REQUEST_BYTES: usize = 5 << 20;
const RECORD_BYTES: usize = 1 << 20;
const KEY_CHARACTERS: usize = 256;
/// Requests under way at once. A key keeps to one of them.
const LANES: usize = 8;
/// After a request of which a part was refused. Shards' limits are for each second.
const THROTTLED_PAUSE: Duration = Duration::from_millis(100);

/// The sink. Records without a key are spread over all shards.
pub struct KinesisSink {
    connection: Connection,
    packers: Packers,
}

impl KinesisSink {
    /// `packers` decide the type of its batches.
    pub fn new(stream: Stream, packers: Packers) -> Self {
        Self { connection: Connection::new(stream), packers }
    }
}

impl Sink for KinesisSink {
    fn destination(&self) -> Option<String> {
        Some(format!("the Kinesis stream {}", self.connection.stream().id))
    }

    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        let (connection, pack) = (self.connection.clone(), (self.packers)()?);
        remote::queued(Putter { connection, pack, packed: Outgoing::default(), kept: Vec::new() })
    }
}

struct Putter {
    connection: Connection,
    pack: Box<dyn Pack>,
    packed: Outgoing,
    kept: Vec<Entry>,
}

#[async_trait]
impl Deliver for Putter {
    fn add(&mut self, batch: Batch) -> Result<()> {
        self.packed.clear();
        self.pack.pack(batch, &mut self.packed)?;
        self.packed
            .records_from(0)
            .try_for_each(|record| entry(record).map(|it| self.kept.push(it)))
    }

    fn is_full(&self) -> bool {
        self.kept.len() >= LANES * REQUEST_RECORDS
            || self.kept.iter().map(size).sum::<usize>() >= REQUEST_BYTES
    }

    async fn send(&mut self) -> Result<()> {
        let count = self.kept.len().div_ceil(REQUEST_RECORDS).min(LANES);
        let mut lanes = vec![VecDeque::new(); count];
        for entry in self.kept.drain(..) {
            lanes[xxh3_64(entry.partition_key().unwrap_or_default().as_bytes()) as usize % count]
                .push_back(entry);
        }
        let outcomes =
            futures::future::join_all(lanes.iter_mut().map(|lane| put_all(&self.connection, lane)))
                .await;
        self.kept.extend(lanes.into_iter().flatten());
        outcomes.into_iter().collect()
    }
}

/// Leaves in `lane` what Kinesis has not accepted, and fails once a request gets nothing through.
async fn put_all(connection: &Connection, lane: &mut VecDeque<Entry>) -> Result<()> {
    let (client, stream) = (connection.client().await?, connection.stream());
    while !lane.is_empty() {
        let mut bytes = 0;
        let fitting = lane.iter().take(REQUEST_RECORDS).take_while(|entry| {
            bytes += size(entry);
            bytes <= REQUEST_BYTES
        });
        let entries: Vec<_> = fitting.cloned().collect();
        let count = entries.len();
        let request =
            client.put_records().set_stream_name(stream.plain_name()).set_stream_arn(stream.arn());
        let answer = request.set_records(Some(entries)).send().await;
        let outcomes = answer.map_err(|error| connection.explain("write to", &error))?.records;

        let (before, mut index) = (lane.len(), 0..);
        let is_accepted =
            |index: usize| outcomes.get(index).is_some_and(|it| it.error_code.is_none());
        lane.retain(|_| !index.next().is_some_and(|index| index < count && is_accepted(index)));
        match before - lane.len() {
            0 => {
                let cause = outcomes.first().and_then(|it| it.error_code()).unwrap_or("no answer");
                let stream = stream.name();
                return Err(Error::Unavailable(format!(
                    "the Kinesis stream `{stream}` takes no records: {cause}"
                )));
            }
            accepted if accepted < count => tokio::time::sleep(THROTTLED_PAUSE).await,
            _ => {}
        }
    }
    Ok(())
}

fn size(entry: &Entry) -> usize {
    entry.data().as_ref().len() + entry.partition_key().map_or(0, str::len)
}

fn entry(record: Record<'_>) -> Result<Entry> {
    let refuse = |problem: &str| Error::Value(format!("Kinesis cannot take a record {problem}"));
    let key = match record.key.map(str::from_utf8) {
        None => format!("{:x}", rand::random::<u64>()),
        Some(Ok(key)) if (1..=KEY_CHARACTERS).contains(&key.chars().count()) => key.to_owned(),
        Some(_) => return Err(refuse("whose partition key is not text of 1 to 256 characters")),
    };
    let data = record.value.ok_or_else(|| refuse("without a value"))?;
    if !record.headers.is_empty() {
        return Err(refuse("with headers"));
    }
    if key.len() + data.len() > RECORD_BYTES {
        return Err(refuse(&format!(
            "of {} bytes; the limit is {RECORD_BYTES}",
            key.len() + data.len()
        )));
    }
    let entry = Entry::builder().partition_key(key).data(Blob::new(data)).build();
    entry.map_err(|cause| Error::Internal(cause.to_string()))
}
