//! Reads a stream, with a split for each shard.

use std::time::Duration;

use aws_sdk_kinesis::types::Shard;
use millrace_runtime::Result;
use millrace_runtime::source::{Crowding, Discovery, Listing, Source, Split, SplitReader};
use millrace_runtime::time::{self, Timestamp};
use prost::Message;

use super::Stream;
use super::poller::{Poller, Position};
use super::reader::ShardReader;
use super::stream::Connection;
use crate::records::{IDLE_TIMEOUT, Unpackers};
use crate::remote::{self, Outage};

/// Where reading starts, when the job first does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// At the oldest record.
    TrimHorizon,
    /// At the records that arrive from then on.
    Latest,
    /// At the first record that arrived at this time or later.
    Timestamp(Timestamp),
}

/// What a source reads, and how.
#[derive(Debug, Clone)]
pub struct Consumption {
    /// The stream.
    pub stream: Stream,
    /// Where to start.
    pub start: Start,
    /// The time between looks for new shards. The end of a shard prompts one too.
    pub discovery_interval: Duration,
    /// The least time between two requests for a shard, whose readers share five a second.
    pub poll_interval: Duration,
    /// The most records to ask for at once.
    pub records_per_request: u16,
    /// After this long without a backlog, a shard no longer holds time back.
    pub idle_timeout: Option<Duration>,
    /// The most records to read in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
}

impl Consumption {
    /// The most that Kinesis gives at once.
    pub const MAX_RECORDS_PER_REQUEST: u16 = 10_000;

    /// The records that arrive in `stream` once the job has started.
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            start: Start::Latest,
            discovery_interval: Duration::from_secs(10),
            poll_interval: Duration::from_millis(250),
            records_per_request: Self::MAX_RECORDS_PER_REQUEST,
            idle_timeout: Some(IDLE_TIMEOUT),
            rows_per_second: None,
        }
    }
}

/// The source. It connects when it is first used.
pub struct KinesisSource {
    consumption: Consumption,
    connection: Connection,
    unpackers: Unpackers,
}

impl KinesisSource {
    /// `unpackers` decide the type of its batches.
    pub fn new(consumption: Consumption, unpackers: Unpackers) -> Self {
        Self { connection: Connection::new(consumption.stream.clone()), consumption, unpackers }
    }

    async fn shards(&self) -> Result<Vec<Shard>> {
        let (client, stream) = (self.connection.client().await?, self.connection.stream());
        let mut request = client.list_shards().set_stream_name(stream.plain_name());
        let (mut shards, mut outage) = (Vec::new(), Outage::default());
        loop {
            let page = match request.clone().set_stream_arn(stream.arn()).send().await {
                Ok(page) => page,
                Err(error) => {
                    outage.wait(self.connection.explain("list the shards of", &error)).await?;
                    continue;
                }
            };
            shards.extend(page.shards.unwrap_or_default());
            match page.next_token {
                // A token must not come with the stream's name.
                Some(token) => request = client.list_shards().next_token(token),
                None => return Ok(shards),
            }
        }
    }
}

impl Source for KinesisSource {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        let now = time::now();
        let split = |shard: Shard| {
            let is_closed =
                shard.sequence_number_range().is_some_and(|it| it.ending_sequence_number.is_some());
            let mut parents = Vec::from_iter(
                shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id),
            );
            let start = match self.consumption.start {
                Start::Timestamp(time) => Position { since: Some(time), ..Position::default() },
                // Unlike Kinesis's own LATEST, a time means the same place after a restart.
                Start::Latest if listing.is_first => {
                    parents.clear();
                    let now = Some(now);
                    Position { since: now, complete_until: now, has_ended: is_closed, after: None }
                }
                Start::Latest | Start::TrimHorizon => Position::default(),
            };
            Split { name: shard.shard_id, start: Some(start.encode_to_vec()), parents }
        };
        Ok(remote::block_on(self.shards())?.into_iter().map(split).collect())
    }

    fn discovery(&self) -> Option<Discovery> {
        Some(Discovery {
            interval: self.consumption.discovery_interval,
            has_lineage: true,
            forgets_after: Some(Discovery::LONG_ABSENCE),
        })
    }

    fn open(&self, shard: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let poller = Poller {
            connection: self.connection.clone(),
            shard: shard.to_owned(),
            position: Position::of(position.unwrap_or_default())?,
            interval: self.consumption.poll_interval,
            limit: self.consumption.records_per_request,
        };
        let unpack = (self.unpackers)()?;
        Ok(Box::new(ShardReader::start(poller, unpack, self.consumption.idle_timeout)?))
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.consumption.rows_per_second
    }

    fn when_crowded(&self) -> Crowding {
        Crowding::StayOpen
    }
}
