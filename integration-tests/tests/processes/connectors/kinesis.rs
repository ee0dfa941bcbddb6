//! Kinesis, as `moto` imitates it.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Connection, Kind, Row, Sink, survives};
use crate::harness::{S3_BUCKET, Sandbox, Server, eventually, fixture};

struct Kinesis {
    server: Server,
    client: reqwest::blocking::Client,
}

impl Kinesis {
    /// Every process of the sandbox talks to it, and to nothing else of AWS's.
    fn start(sandbox: &Sandbox) -> Self {
        let server = Server::moto(sandbox);
        sandbox.set_env(server.aws_environment());
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]);
        Self { server, client: client.pool_max_idle_per_host(0).timeout(None).build().unwrap() }
    }

    fn call(&self, operation: &str, request: Value) -> Value {
        // moto checks no signature, but takes the service and the region from it.
        let scope = "AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/kinesis/aws4_request";
        let answer = (self.client.post(self.server.url()).header("Authorization", scope))
            .header("X-Amz-Target", format!("Kinesis_20131202.{operation}"))
            .header("Content-Type", "application/x-amz-json-1.1")
            .body(request.to_string());
        answer.send().unwrap().error_for_status().unwrap().json().unwrap_or_default()
    }

    fn create(&self, stream: &str, shards: usize) {
        self.call("CreateStream", json!({"StreamName": stream, "ShardCount": shards}));
    }

    /// Takes partition keys and data.
    fn put(&self, stream: &str, records: impl Iterator<Item = (String, String)>) {
        let record =
            |(key, data)| json!({"PartitionKey": key, "Data": BASE64_STANDARD.encode(data)});
        for records in Vec::from_iter(records.map(record)).chunks(500) {
            self.call("PutRecords", json!({"StreamName": stream, "Records": records}));
        }
    }

    /// The partition keys and data in a stream of one shard.
    fn get(&self, stream: &str) -> Vec<(String, String)> {
        let start = json!({"StreamName": stream, "ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"});
        let (mut iterator, mut all) =
            (self.call("GetShardIterator", start)["ShardIterator"].take(), Vec::new());
        loop {
            let mut page =
                self.call("GetRecords", json!({"ShardIterator": iterator, "Limit": 10_000}));
            iterator = page["NextShardIterator"].take();
            let Some(records @ [_, ..]) = page["Records"].as_array().map(Vec::as_slice) else {
                return all;
            };
            all.extend(records.iter().map(|record| {
                let data = BASE64_STANDARD.decode(record["Data"].as_str().unwrap()).unwrap();
                (
                    record["PartitionKey"].as_str().unwrap().to_owned(),
                    String::from_utf8(data).unwrap(),
                )
            }));
        }
    }
}

fn options(stream: &str) -> String {
    format!(
        "'connector' = 'kinesis', 'format' = 'json', 'source.init.position' = 'TRIM_HORIZON',
         'stream.arn' = 'arn:aws:kinesis:us-east-1:123456789012:stream/{stream}'"
    )
}

impl Connection for Kinesis {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        self.create("input", 4);
        self.put(
            "input",
            rows.iter().map(|row| (row.n.to_string(), serde_json::to_string(row).unwrap())),
        );
        Some(options("input") + ", 'source.shard.get-records.max-record-count' = '500'")
    }

    fn sinks(&mut self) -> Vec<Sink> {
        self.create("output", 1);
        vec![Sink { options: options("output"), kind: Kind::AtLeastOnce }]
    }

    fn written(&mut self, _: usize) -> Vec<Row> {
        self.get("output").iter().map(|(_, data)| serde_json::from_str(data).unwrap()).collect()
    }

    fn cut_off(&mut self) {
        self.server.cut_off();
    }

    fn reconnect(&mut self) {
        self.server.reconnect();
    }
}

#[test]
fn survives_every_fault() {
    let sandbox = Sandbox::new();
    survives(&sandbox, &mut Kinesis::start(&sandbox));
}

#[test]
fn a_job_without_a_checkpoint_folder_reads_what_arrived_while_it_was_down() {
    let sandbox = Sandbox::new();
    let kinesis = Kinesis::start(&sandbox);
    ["input", "output"].iter().for_each(|stream| kinesis.create(stream, 1));
    let script = format!(
        "SET 'execution.checkpointing.interval' = '100 ms';
         CREATE TABLE input (n INT) WITH ({}); CREATE TABLE output (n INT) WITH ({});
         INSERT INTO output SELECT * FROM input;",
        options("input").replace("TRIM_HORIZON", "LATEST"),
        options("output")
    );
    std::fs::write(sandbox.path("script.sql"), script).unwrap();
    let put =
        |n: u8| kinesis.put("input", [("k".to_owned(), json!({"n": n}).to_string())].into_iter());
    let has = |n: u8| kinesis.get("output").iter().any(|(_, data)| data.contains(&n.to_string()));

    let job = sandbox.start("millrace sql script.sql");
    eventually("a copy", || {
        put(1);
        has(1).then_some(())
    });
    eventually("a checkpoint", || {
        let files = sandbox.files("home/.local/state/millrace/checkpoints");
        // A file that is still being written has `#` in its name.
        let mut stored = files.iter().filter(|it| it.iter().any(|name| name == "metadata"));
        stored.find(|it| !it.to_string_lossy().contains('#')).map(drop)
    });
    drop(job);
    put(2);
    let _job = sandbox.start("millrace sql script.sql");
    eventually("the missed record", || has(2).then_some(()));
}

#[test]
fn partition_keys_are_written_and_metadata_is_read() {
    let sandbox = Sandbox::new();
    let kinesis = Kinesis::start(&sandbox);
    kinesis.create("s", 1);
    let script = format!(
        "CREATE TABLE s (
           a STRING, b INT, shard STRING METADATA FROM 'shard-id', n STRING METADATA FROM 'sequence-number',
           k STRING METADATA FROM 'partition-key', arrival TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'
         ) PARTITIONED BY (b, a) WITH ({});
         INSERT INTO s VALUES ('x', 1);
         CREATE TABLE seen WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = 'seen') AS
         SELECT a, shard, n, k, arrival > NOW() - INTERVAL '1' HOUR FROM (SELECT * FROM s LIMIT 1);",
        options("s")
    );
    std::fs::write(sandbox.path("script.sql"), script).unwrap();
    sandbox.run("millrace sql script.sql").succeeded();
    assert_eq!(kinesis.get("s"), [("1|x".into(), r#"{"a":"x","b":1}"#.into())]);
    assert_eq!(sandbox.committed("seen"), ["x,shardId-000000000000,1,1|x,true"]);
}

#[test]
fn the_example_delivers_counts_of_stock_ticks_to_s3() {
    let sandbox = Sandbox::new();
    let (kinesis, s3) = (Kinesis::start(&sandbox), Server::s3(&sandbox));
    sandbox.set_env(s3.aws_environment());
    sandbox.set_env([("AWS_ENDPOINT_URL_KINESIS", kinesis.server.url())]);
    kinesis.create("stock-ticks", 2);
    // Every second for AMZN, and every third for IBM, which is on the other shard.
    let ticks =
        (0..=24).flat_map(|second| [("AMZN", 1), ("IBM", 3)].map(|symbol| (second, symbol)));
    let ticks = ticks.filter(|(second, (_, every))| second % every == 0).map(|(second, (symbol, _))| {
        let time = format!("2026-01-05 14:30:{second:02}");
        let tick = json!({"ticker_symbol": symbol, "sector": "TECH", "price": 1.5, "event_time": time});
        (symbol.to_owned(), tick.to_string())
    });
    kinesis.put("stock-ticks", ticks);
    let script = std::fs::read_to_string(fixture("../examples/stock-ticks.sql")).unwrap();
    let script = script.replace("my-bucket", S3_BUCKET).replace("'10 s'", "'200 ms'");
    std::fs::write(sandbox.path("example.sql"), script).unwrap();

    let mut job = sandbox.start("millrace sql example.sql");
    let read_back = format!(
        "CREATE TABLE counts (ticker_symbol STRING, window_start TIMESTAMP(3), trades INT)
         WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = 's3://{S3_BUCKET}/trade-counts');
         CREATE TABLE shown WITH ('connector' = 'print') AS SELECT ticker_symbol, SECOND(window_start), trades FROM counts;"
    );
    std::fs::write(sandbox.path("read.sql"), read_back).unwrap();
    let mut rows = eventually("the counts", || {
        assert!(!job.has_ended(), "{}", job.stderr());
        s3.objects().join("trade-counts").exists().then_some(())?;
        let shown = sandbox.run("millrace sql read.sql").stdout;
        Some(Vec::from_iter(
            shown.lines().filter_map(|line| Some(line.split_once("+I")?.1.to_owned())),
        ))
        .filter(|rows| rows.len() >= 4)
    });
    rows.sort();
    assert_eq!(rows, ["[AMZN, 0, 10]", "[AMZN, 10, 10]", "[IBM, 0, 4]", "[IBM, 10, 3]"]);
}
