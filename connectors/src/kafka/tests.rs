//! Against librdkafka's mock cluster, which injects errors. It neither fences producers nor hides
//! aborted records, so what rests on that is tested against a model, in `commit`.

use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Listing, Read, Source, SplitReader};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Refusal};

use super::producer::Producer;
use super::*;
use crate::generator::{Generator, MakeRows};
use crate::records::Record;
use crate::records::testing::{Kept, Runs, wait_until};
use crate::records::typed::{self, Message, Place};
use crate::typed::{Reading, Writing};

struct Mock(MockCluster<'static, DefaultProducerContext>);

impl Mock {
    /// With the topic `t` of three partitions, and one for markers.
    fn new() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 3, 1).unwrap();
        cluster.create_topic(&Transactional::default().marker_topic, 1, 1).unwrap();
        Self(cluster)
    }

    fn target(&self) -> Target {
        let mut brokers = Brokers::new(&self.0.bootstrap_servers());
        // The mock answers a fetch only when this is over.
        brokers.set("fetch.wait.max.ms", "10".into()).unwrap();
        Target { brokers, topic: "t".into(), partitioner: Partitioner::ByKey }
    }

    fn produce(&self, topic: &str, partition: i32, values: &[&str]) {
        let producer = Producer::new(&self.target(), 0, None).unwrap();
        for value in values {
            let record = Record { value: Some(value.as_bytes()), ..Record::default() };
            assert!(producer.offer_to(topic, Some(partition), record).unwrap());
        }
        wait_until(|| producer.is_drained().unwrap());
    }

    fn endless(&self) -> Subscription {
        let subscription =
            Subscription::new(self.target().brokers, Topics::Named(vec!["t".into()]));
        Subscription { discovery_interval: Some(Duration::from_millis(20)), ..subscription }
    }

    fn bounded(&self) -> Subscription {
        Subscription { end: Some(Bound::Latest), ..self.endless() }
    }

    fn write(&self, guarantee: Guarantee, runs: &Runs, rows: Vec<Message<u32>>) -> Result<()> {
        let count = Some(rows.len() as u64);
        let make: MakeRows = Arc::new(move |numbers| {
            Ok(Batch::new(Vec::from_iter(numbers.map(|n| rows[n as usize].clone()))))
        });
        let source = Generator { count, rows_per_second: None, rows_per_batch: 100, make };
        let sink =
            KafkaSink::new(self.target(), guarantee, typed::write_messages(Writing::<u32>::json()));
        runs.run(source, sink?, || {})
    }
}

fn numbers(subscription: Subscription) -> KafkaSource {
    KafkaSource::new(subscription, typed::read_values(Reading::<u32>::json()))
}

fn read(subscription: Subscription) -> Result<Vec<u32>> {
    let kept = Kept::new();
    Runs::new().run(numbers(subscription), kept.sink(), || {})?;
    let mut rows = kept.rows();
    rows.sort_unstable();
    Ok(rows)
}

fn exactly_once() -> Guarantee {
    Guarantee::ExactlyOnce(Transactional::default())
}

#[test]
fn records_keep_their_keys_times_headers_and_tombstones() {
    for guarantee in [exactly_once(), Guarantee::AtLeastOnce] {
        let (mock, kept) = (Mock::new(), Kept::<Message<u32>>::new());
        let headers = vec![("a".into(), Some(vec![0, 255])), ("b".into(), None)];
        let written = vec![
            Message { timestamp: Some(1), headers, ..Message::new(7).with_key("21") },
            Message { timestamp: Some(2), ..Message::tombstone("foobar") },
        ];
        mock.write(guarantee, &Runs::new(), written.clone()).unwrap();
        let source = KafkaSource::new(mock.bounded(), typed::read_messages(Reading::<u32>::json()));
        Runs::new().run(source, kept.sink(), || {}).unwrap();
        let mut read = kept.rows();
        read.sort_by_key(|message| message.timestamp);
        // Java's producer takes the keys' murmur2 hashes, without their signs, modulo 3.
        for (message, hash) in read.iter_mut().zip([-973_932_308, -790_332_482]) {
            let Some(Place::Kafka { partition, .. }) = message.place.take() else { panic!() };
            assert_eq!(partition, (hash & i32::MAX) % 3);
        }
        assert_eq!(read, written);
    }
}

#[test]
fn reading_starts_and_ends_where_it_is_told_to() {
    let mock = Mock::new();
    mock.produce("t", 0, &["1", "2", "3"]);
    mock.produce("t", 1, &["4", "5"]);
    let at = |offset| Bound::Offsets([(0, offset)].into());
    let between = |start, end| {
        read(Subscription { start, end: Some(end), group: Some("g".into()), ..mock.endless() })
    };
    let refusal = |start, end| between(start, end).unwrap_err().to_string();
    assert!(refusal(Bound::Committed(None), Bound::Latest).contains("no offset for t-0"));
    assert!(refusal(Bound::Earliest, at(4)).contains("ends at 3"));
    assert!(refusal(Bound::Offsets([(9, 0)].into()), Bound::Latest).contains("partition 9"));
    assert_eq!(between(at(1), at(2)).unwrap(), [2, 4, 5]);
    // That job has committed its end to the group.
    assert_eq!(between(Bound::Committed(None), Bound::Latest).unwrap(), [3]);
    assert!(between(Bound::Latest, Bound::Latest).unwrap().is_empty());
}

#[test]
fn what_cannot_be_read_is_named() {
    let mock = Mock::new();
    mock.produce("t", 2, &["1", "one"]);
    let refusal = |subscription| read(subscription).unwrap_err().to_string();
    assert!(refusal(mock.bounded()).contains("t-2, offset 1"));
    let missing = Subscription { topics: Topics::Named(vec!["u".into()]), ..mock.bounded() };
    assert!(refusal(missing).contains("no topic `u`"));

    let position = listing::Position { next: 9, end: i64::MAX, has_ended: false }.encode();
    let mut reader = numbers(mock.endless()).open("t-2", Some(&position)).unwrap();
    wait_until(|| {
        reader
            .read(1)
            .err()
            .inspect(|it| assert!(it.to_string().contains("t-2 has no offset 9")))
            .is_some()
    });
}

#[test]
fn a_finished_job_is_refused_once_its_topic_has_grown() {
    let (mock, runs, kept) = (Mock::new(), Runs::new(), Kept::<u32>::new());
    mock.produce("t", 0, &["1"]);
    let run = || runs.run(numbers(mock.bounded()), kept.sink(), || {});
    run().and_then(|()| run()).unwrap();
    mock.produce("t", 0, &["2"]);
    assert!(run().unwrap_err().to_string().contains("t-0 has changed"));
    assert_eq!(kept.rows(), [1]);
}

#[test]
fn a_job_that_starts_at_the_latest_reads_new_topics_whole() {
    let (mock, kept) = (Mock::new(), Kept::<u32>::new());
    mock.produce("t", 0, &["1"]);
    let (topics, group) = (Topics::matching("t.?").unwrap(), Some("g".to_owned()));
    let latest =
        Subscription { topics, start: Bound::Latest, group: group.clone(), ..mock.endless() };
    let from_group = Subscription { start: Bound::Committed(None), group, ..mock.endless() };
    let outcome = Runs::new().run(numbers(latest), kept.sink(), || {
        wait_until(|| numbers(from_group.clone()).splits(&Listing::first(1)).is_ok());
        for (topic, value) in [("other", "2"), ("t2", "3"), ("t", "4")] {
            mock.produce(topic, 0, &[value]);
        }
        kept.wait_for(2);
    });
    outcome.unwrap();
    assert!(matches!(kept.rows()[..], [3, 4] | [4, 3]));
}

#[test]
fn a_partition_is_idle_only_once_its_broker_confirms_that_it_has_no_backlog() {
    let mock = Mock::new();
    let timeout = Duration::from_millis(300);
    let source = numbers(Subscription { idle_timeout: Some(timeout), ..mock.endless() });
    let split = source.splits(&Listing::first(1)).unwrap().remove(0);
    let mut reader = source.open(&split.name, split.start.as_deref()).unwrap();
    let is_idle = |reader: &mut dyn SplitReader| matches!(reader.read(9).unwrap(), Read::Idle(_));
    wait_until(|| is_idle(&mut *reader));
    mock.produce("t", 0, &["1"]);
    wait_until(|| !is_idle(&mut *reader));
    mock.0.broker_down(1).unwrap();
    let since = std::time::Instant::now();
    while since.elapsed() < 3 * timeout {
        assert!(!is_idle(&mut *reader));
        std::thread::sleep(timeout / 30);
    }
    mock.0.broker_up(1).unwrap();
    wait_until(|| is_idle(&mut *reader));
}

#[test]
fn output_survives_passing_errors_and_is_not_written_again_by_a_rerun() {
    let (mock, runs) = (Mock::new(), Runs::new());
    mock.0.request_errors(
        Request::InitProducerId,
        &[Refusal::RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS],
    );
    mock.0.request_errors(
        Request::AddPartitionsToTxn,
        &[Refusal::RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH],
    );
    mock.0.request_errors(Request::Produce, &[Refusal::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
    mock.0.request_errors(Request::EndTxn, &[Refusal::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE]);
    for _ in 0..2 {
        mock.write(exactly_once(), &runs, (0..1000).map(Message::new).collect()).unwrap();
    }
    assert_eq!(read(mock.bounded()).unwrap(), Vec::from_iter(0..1000));
}

#[test]
fn a_refused_write_fails_the_job_and_what_its_checkpoint_covers_is_written_later() {
    for guarantee in [exactly_once(), Guarantee::AtLeastOnce] {
        let (mock, runs) = (Mock::new(), Runs::new());
        let write = || mock.write(guarantee.clone(), &runs, vec![Message::new(1)]);
        mock.0.request_errors(
            Request::Produce,
            &[Refusal::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
        );
        assert!(write().unwrap_err().to_string().contains("permission"));
        write().unwrap();
        assert_eq!(read(mock.bounded()).unwrap(), [1]);
    }
}

#[test]
fn properties_that_javas_clients_take_together_are_taken() {
    let mock = Mock::new();
    let target = |(name, value): (&str, &str)| {
        let mut target = mock.target();
        target.brokers.set(name, value.into()).unwrap();
        target
    };
    for property in [
        ("acks", "1"),
        ("retries", "0"),
        ("max.in.flight.requests.per.connection", "10"),
        ("max.request.size", "104857600"),
        ("fetch.max.bytes", "524288"),
        ("send.buffer.bytes", "-1"),
        ("session.timeout.ms", "600000"),
    ] {
        let target = target(property);
        Producer::new(&target, 0, None).unwrap();
        consumer::Consumer::new(&target.brokers.config(&consumer::DEFAULTS).unwrap()).unwrap();
    }
    Producer::new(&target(("delivery.timeout.ms", "120000")), 0, Some("id")).unwrap();
    assert!(Producer::new(&target(("acks", "1")), 0, Some("id")).is_err());
}

#[test]
fn output_that_outgrows_a_spool_is_sent_whole() {
    let mock = Mock::new();
    // The mock keeps 5 MB of a partition, and these compress to less.
    let row = |n| Message::new(n).with_key(vec![0; 20_000]);
    let mut target = mock.target();
    target.brokers.set("compression.type", "lz4".into()).unwrap();
    let make: MakeRows =
        Arc::new(move |numbers| Ok(Batch::new(Vec::from_iter(numbers.map(|n| row(n as u32))))));
    let source = Generator { count: Some(4000), rows_per_second: None, rows_per_batch: 100, make };
    let sink =
        KafkaSink::new(target, exactly_once(), typed::write_messages(Writing::<u32>::json()));
    Runs::new().run(source, sink.unwrap(), || {}).unwrap();
    assert_eq!(read(mock.bounded()).unwrap(), Vec::from_iter(0..4000));
}

#[test]
fn a_record_that_is_too_large_never_gets_into_a_checkpoint() {
    let (mock, runs) = (Mock::new(), Runs::new());
    let write =
        |key| mock.write(exactly_once(), &runs, vec![Message::new(1).with_key(vec![0; key])]);
    assert!(write(1 << 20).unwrap_err().to_string().contains("max.request.size"));
    write((1 << 20) - 129).unwrap();
    assert_eq!(read(mock.bounded()).unwrap(), [1]);
}
