//! What `benchmarks/logs.py` compares the Kafka connector with: loops on `rdkafka` that do nothing
//! else, and librdkafka's mock cluster as a broker for both.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(60);
const RUN_RECORDS: i32 = 5000;

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", partitions, ref topics @ ..] => serve(partitions.parse()?, topics),
        ["write", brokers, topic, file] => write(brokers, topic, file, None),
        ["write", brokers, topic, file, partitions] => {
            write(brokers, topic, file, Some(partitions.parse()?))
        }
        ["read", brokers, topic, records] => read(brokers, topic, records.parse()?),
        ["count", brokers, topic] => count(brokers, topic),
        _ => Err("the arguments are `serve PARTITIONS TOPIC…`, \
                  `write BROKERS TOPIC FILE [PARTITIONS]`, `read BROKERS TOPIC RECORDS` or \
                  `count BROKERS TOPIC`"
            .into()),
    }
}

/// Prints its address, and runs until standard input ends.
fn serve(partitions: i32, topics: &[&str]) -> Result {
    let cluster = MockCluster::new(1)?;
    topics.iter().try_for_each(|topic| cluster.create_topic(topic, partitions, 1))?;
    println!("{}", cluster.bootstrap_servers());
    Ok(std::io::read_to_string(std::io::stdin()).map(drop)?)
}

/// A record for each line. Given the number of partitions, it fills them evenly.
fn write(brokers: &str, topic: &str, file: &str, partitions: Option<i32>) -> Result {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("delivery.report.only.error", "true")
        .create()?;
    let (mut file, mut line) = (BufReader::new(std::fs::File::open(file)?), Vec::new());
    let mut written = 0;
    while file.read_until(b'\n', &mut line)? > 0 {
        let partition = partitions.map(|partitions| written / RUN_RECORDS % partitions);
        written += 1;
        let record = || BaseRecord {
            partition,
            ..BaseRecord::<(), _>::to(topic).payload(line.trim_ascii_end())
        };
        while let Err((error, _)) = producer.send(record()) {
            match error {
                KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => {
                    producer.poll(Duration::from_millis(1));
                }
                other => return Err(other.into()),
            }
        }
        line.clear();
    }
    Ok(producer.flush(PATIENCE)?)
}

fn consumer(brokers: &str, topic: &str) -> Result<(BaseConsumer, Vec<i32>)> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "bare")
        .set("enable.auto.commit", "false")
        // By default it would stand still for a second whenever its queue was full.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "50")
        .create()?;
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    Ok((consumer, partitions.map(|partition| partition.id()).collect()))
}

fn read(brokers: &str, topic: &str, records: u64) -> Result {
    let ((consumer, partitions), mut all) = (consumer(brokers, topic)?, TopicPartitionList::new());
    for partition in partitions {
        all.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&all)?;
    for _ in 0..records {
        consumer.poll(PATIENCE).ok_or("the topic has too few records")??;
    }
    // Closing a consumer takes time that is not reading.
    std::process::exit(0)
}

/// Prints how many offsets the topic has used.
fn count(brokers: &str, topic: &str) -> Result {
    let (consumer, partitions) = consumer(brokers, topic)?;
    let end = |partition| Ok(consumer.fetch_watermarks(topic, partition, PATIENCE)?.1);
    println!("{}", partitions.into_iter().map(end).sum::<Result<i64>>()?);
    Ok(())
}
