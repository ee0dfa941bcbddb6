//! Asks for one shard's records, a page at a time.

use std::time::Duration;

use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::{Record, ShardIteratorType};
use bytes::Bytes;
use millrace_runtime::time::{self, Timestamp};
use millrace_runtime::{Error, Result};
use prost::Message;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use super::aggregation;
use super::stream::Connection;
use crate::remote::Outage;

const HOUR: Timestamp = 60 * 60 * 1000;
const LEAST_RETENTION: Timestamp = 24 * HOUR;

/// Stored in checkpoints. With nothing set, it is the shard's oldest record.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Position {
    /// The sequence number of the last record that was read.
    #[prost(string, optional, tag = "1")]
    pub after: Option<String>,
    /// Until there is one: the time from which records are read.
    #[prost(int64, optional, tag = "2")]
    pub since: Option<Timestamp>,
    /// Every record that arrived before this time has been read.
    #[prost(int64, optional, tag = "3")]
    pub complete_until: Option<Timestamp>,
    #[prost(bool, tag = "4")]
    pub has_ended: bool,
}

impl Position {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes)
            .map_err(|_| Error::Checkpoint("the stored position in a shard is damaged".into()))
    }

    pub fn pass(&mut self, entry: &Entry) {
        self.after = Some(entry.sequence_number.clone());
        self.complete_until = entry.arrival.or(self.complete_until);
    }
}

/// A record as its producer gave it.
pub(super) struct Entry {
    pub sequence_number: String,
    pub arrival: Option<Timestamp>,
    pub partition_key: Option<String>,
    pub data: Bytes,
}

pub(super) struct Page {
    pub entries: Vec<Entry>,
    /// The position after them.
    pub position: Position,
    pub is_caught_up: bool,
}

pub(super) struct Poller {
    pub connection: Connection,
    pub shard: String,
    pub position: Position,
    pub interval: Duration,
    pub limit: u16,
}

/// What is known of how near a poller is to the records that Kinesis deletes.
struct Retention {
    /// The stream keeps records for at least this long.
    millis: Timestamp,
    /// A page has ended at a record that young. The first ones of a backfill may not.
    was_within: bool,
}

impl Poller {
    /// Sends pages until the shard ends or its reader has gone.
    pub async fn run(mut self, pages: &Sender<Result<Page>>) -> Result<()> {
        let (mut iterator, mut outage) = (None, Outage::default());
        let mut retention = Retention { millis: LEAST_RETENTION, was_within: false };
        // Room comes first, so that at most one page waits.
        while let (false, Ok(room)) = (self.position.has_ended, pages.reserve().await) {
            let asked = Instant::now();
            match self.next_page(&mut iterator, &mut retention).await {
                Ok(Some(page)) => {
                    room.send(Ok(page));
                    outage = Outage::default();
                }
                Ok(None) => {}
                Err(error) => outage.wait(error).await?,
            }
            tokio::time::sleep(self.interval.saturating_sub(asked.elapsed())).await;
        }
        Ok(())
    }

    /// `None` if the iterator had expired, as it does in five minutes of back pressure.
    async fn next_page(
        &mut self,
        iterator: &mut Option<String>,
        retention: &mut Retention,
    ) -> Result<Option<Page>> {
        self.check_retention(retention, iterator.is_none()).await?;
        let current = match iterator {
            Some(current) => current,
            None => iterator.insert(self.new_iterator().await?),
        };
        let request = self.connection.client().await?.get_records().shard_iterator(&*current);
        let request =
            request.set_stream_arn(self.connection.stream().arn()).limit(self.limit.into());
        let asked = time::now();
        let answer = match request.send().await {
            Ok(answer) => answer,
            Err(error) if error.code() == Some("ExpiredIteratorException") => {
                *iterator = None;
                return Ok(None);
            }
            Err(error) => {
                return Err(self.connection.explain(&format!("read {} of", self.shard), &error));
            }
        };
        let entries: Vec<_> = answer.records.into_iter().flat_map(entries).collect();
        match (entries.last(), answer.millis_behind_latest) {
            (Some(last), _) => self.position.pass(last),
            (None, Some(behind)) => self.position.complete_until = Some(asked - behind),
            (None, None) => {}
        }
        *iterator = answer.next_shard_iterator;
        self.position.has_ended = iterator.is_none();
        // An empty page alone says nothing: there may be records further on.
        let is_caught_up = entries.is_empty() && answer.millis_behind_latest == Some(0);
        Ok(Some(Page { entries, position: self.position.clone(), is_caught_up }))
    }

    async fn new_iterator(&self) -> Result<String> {
        let stream = self.connection.stream();
        let request = self.connection.client().await?.get_shard_iterator().shard_id(&self.shard);
        let request = request.set_stream_name(stream.plain_name()).set_stream_arn(stream.arn());
        let request = match (&self.position.after, self.position.since) {
            (Some(number), _) => request
                .shard_iterator_type(ShardIteratorType::AfterSequenceNumber)
                .starting_sequence_number(number),
            (None, Some(time)) => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(time)),
            (None, None) => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
        };
        let is_by_time = request.get_timestamp().is_some();
        let answer = request.send().await.map_err(|error| {
            let explained = self.connection.explain(&format!("open {} of", self.shard), &error);
            // The time has not come yet by Kinesis's clock.
            match is_by_time && error.code() == Some("InvalidArgumentException") {
                true => Error::Unavailable(explained.to_string()),
                false => explained,
            }
        })?;
        answer.shard_iterator.ok_or_else(|| {
            Error::Unavailable(format!("Kinesis gave no iterator for {}", self.shard))
        })
    }

    /// Kinesis itself would go on at the oldest record that it has left, and say nothing.
    async fn check_retention(&self, retention: &mut Retention, resumes: bool) -> Result<()> {
        let Some(age) = self.position.complete_until.map(|until| time::now() - until) else {
            return Ok(());
        };
        if age <= retention.millis {
            retention.was_within = true;
            return Ok(());
        }
        let stream = self.connection.stream();
        let request = self.connection.client().await?.describe_stream_summary();
        let answer =
            request.set_stream_name(stream.plain_name()).set_stream_arn(stream.arn()).send().await;
        let answer = answer.map_err(|error| self.connection.explain("describe", &error))?;
        let hours = answer.stream_description_summary.map_or(0, |it| it.retention_period_hours);
        retention.millis = Timestamp::from(hours) * HOUR;
        let is_within = age <= retention.millis;
        retention.was_within |= is_within;
        if is_within || !(resumes || retention.was_within) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{} of `{}` was last read {} hours back, and the stream keeps {hours}: records may have \
             expired unread. To go on without them, start the job over with --fresh",
            self.shard,
            stream.name(),
            age / HOUR
        )))
    }
}

fn entries(record: Record) -> Vec<Entry> {
    let Record { sequence_number, approximate_arrival_timestamp, data, partition_key, .. } = record;
    let arrival = approximate_arrival_timestamp.and_then(|time| time.to_millis().ok());
    let data = Bytes::from(data.into_inner());
    let Some(parts) = aggregation::parts(&data) else {
        return vec![Entry { sequence_number, arrival, partition_key, data }];
    };
    let entry = |(key, data)| Entry {
        sequence_number: sequence_number.clone(),
        arrival,
        partition_key: Some(key),
        data,
    };
    parts.into_iter().map(entry).collect()
}
