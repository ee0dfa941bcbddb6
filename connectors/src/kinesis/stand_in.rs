//! A Kinesis on loopback that does what the API reference allows and imitations leave out: shards
//! that end, empty pages, expired iterators, throttling and batches that fail in part.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::*;
use millrace_runtime::time::{self, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Credentials, Stream};

#[derive(Default)]
pub struct Shard {
    pub parents: Vec<&'static str>,
    /// Arrival time and data. A record's sequence number is its index.
    pub records: Vec<(Timestamp, Vec<u8>)>,
    pub is_closed: bool,
}

#[derive(Default)]
pub struct State {
    pub shards: BTreeMap<String, Shard>,
    /// The answers to the next requests for records: an error's code, or "empty".
    pub troubles: VecDeque<&'static str>,
    /// One in this many of the records that are put is refused.
    pub refuses_every: Option<usize>,
    /// Partition keys and data.
    pub accepted: Vec<(String, Vec<u8>)>,
    pub offered: usize,
}

#[derive(Clone)]
pub struct StandIn {
    pub state: Arc<Mutex<State>>,
    pub stream: Stream,
}

impl StandIn {
    pub fn start() -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let stream = Stream {
            endpoint: Some(format!("http://{}", listener.local_addr().unwrap())),
            credentials: Credentials::AccessKey("dummy".into(), "dummy".into()),
            ..Stream::new("arn:aws:kinesis:us-east-1:123456789012:stream/s")
        };
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || serve(&client, &state));
            }
        });
        Self { state, stream }
    }

    /// Adds numbers to a shard, which is made if need be.
    pub fn append(&self, shard: &str, numbers: std::ops::Range<u32>) {
        let records = numbers.map(|number| (time::now(), number.to_string().into()));
        self.state.lock().shards.entry(shard.into()).or_default().records.extend(records);
    }

    pub fn reshard(&self, parents: &[&'static str], children: &[&str]) {
        let shards = &mut self.state.lock().shards;
        parents.iter().for_each(|&parent| shards.get_mut(parent).unwrap().is_closed = true);
        let child =
            |&name: &&str| (name.to_owned(), Shard { parents: parents.into(), ..Shard::default() });
        shards.extend(children.iter().map(child));
    }
}

fn serve(mut client: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut input = BufReader::new(client);
    loop {
        let head = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head: Vec<_> = head.collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ")?.parse().ok()?];
        input.read_exact(&mut body).ok()?;
        let operation = header("x-amz-target: Kinesis_20131202.")?;
        let (status, answer) =
            match state.lock().answer(operation, &serde_json::from_slice(&body).ok()?) {
                Ok(answer) => (200, answer.to_string()),
                Err(code) => (400, json!({"__type": code, "message": "as planned"}).to_string()),
            };
        let head = "Content-Type: application/x-amz-json-1.1\r\nContent-Length";
        client
            .write_all(
                format!("HTTP/1.1 {status} _\r\n{head}: {}\r\n\r\n{answer}", answer.len())
                    .as_bytes(),
            )
            .ok()?;
    }
}

impl State {
    fn answer(&mut self, operation: &str, request: &Value) -> Result<Value, &'static str> {
        match operation {
            "ListShards" => self.list(request),
            "GetShardIterator" => Ok(self.iterator(request)),
            "GetRecords" => self.page(request),
            "PutRecords" => self.put(request),
            _ => Ok(json!({"StreamDescriptionSummary": {
                "StreamName": "s", "StreamARN": "", "StreamStatus": "ACTIVE", "OpenShardCount": 1,
                "StreamCreationTimestamp": 0, "EnhancedMonitoring": [], "RetentionPeriodHours": 48,
            }})),
        }
    }

    /// One shard a page.
    fn list(&self, request: &Value) -> Result<Value, &'static str> {
        let index = request["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
        let (name, shard) = self.shards.iter().nth(index).ok_or("ResourceNotFoundException")?;
        let end = shard.is_closed.then(|| shard.records.len().to_string());
        Ok(json!({
            "NextToken": (index + 1 < self.shards.len()).then(|| (index + 1).to_string()),
            "Shards": [{
                "ShardId": name,
                "ParentShardId": shard.parents.first(),
                "AdjacentParentShardId": shard.parents.get(1),
                "SequenceNumberRange": {"StartingSequenceNumber": "0", "EndingSequenceNumber": end},
            }],
        }))
    }

    fn iterator(&self, request: &Value) -> Value {
        let name = request["ShardId"].as_str().unwrap();
        let next = match (request["StartingSequenceNumber"].as_str(), request["Timestamp"].as_f64())
        {
            (Some(number), _) => number.parse::<usize>().unwrap() + 1,
            (_, Some(time)) => {
                self.shards[name].records.partition_point(|it| it.0 < (time * 1e3).round() as i64)
            }
            _ => 0,
        };
        json!({"ShardIterator": format!("{name} {next}")})
    }

    fn page(&mut self, request: &Value) -> Result<Value, &'static str> {
        let (name, next) = request["ShardIterator"].as_str().unwrap().split_once(' ').unwrap();
        let (shard, next) = (&self.shards[name], next.parse::<usize>().unwrap());
        let limit = match self.troubles.pop_front() {
            None => request["Limit"].as_u64().unwrap() as usize,
            Some("empty") => 0,
            Some(code) => return Err(code),
        };
        let end = shard.records.len().min(next + limit);
        let records = (next..end).map(|index| {
            let (time, data) = &shard.records[index];
            json!({
                "SequenceNumber": index.to_string(),
                "ApproximateArrivalTimestamp": *time as f64 / 1e3,
                "PartitionKey": name,
                "Data": BASE64_STANDARD.encode(data),
            })
        });
        let is_behind = end < shard.records.len();
        Ok(json!({
            "Records": records.collect::<Vec<_>>(),
            "MillisBehindLatest": u8::from(is_behind),
            "NextShardIterator": (is_behind || !shard.is_closed).then(|| format!("{name} {end}")),
        }))
    }

    fn put(&mut self, request: &Value) -> Result<Value, &'static str> {
        let records = request["Records"].as_array().unwrap();
        if let Some(code) =
            self.troubles.pop_front().or((records.len() > 500).then_some("ValidationException"))
        {
            return Err(code);
        }
        let outcomes = records.iter().map(|record| {
            self.offered += 1;
            if self.refuses_every.is_some_and(|every| self.offered.is_multiple_of(every)) {
                return json!({"ErrorCode": "ProvisionedThroughputExceededException"});
            }
            let data = BASE64_STANDARD.decode(record["Data"].as_str().unwrap()).unwrap();
            self.accepted.push((record["PartitionKey"].as_str().unwrap().into(), data));
            json!({"SequenceNumber": "0", "ShardId": "a"})
        });
        Ok(json!({"Records": outcomes.collect::<Vec<_>>()}))
    }
}
