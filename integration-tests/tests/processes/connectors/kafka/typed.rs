//! The Rust API.

use millrace::kafka::{Bound, Kafka};
use millrace::prelude::*;
use millrace::{Message, Reading, Writing, collect};

use super::cluster::Cluster;
use crate::harness::Sandbox;

#[test]
fn messages_are_written_and_their_values_read() {
    let (sandbox, cluster) = (Sandbox::new(), Cluster::with_transactions());
    cluster.create("t", 2);
    let (kafka, topic) = (Kafka::new(cluster.address()), cluster.topic("t"));
    collect(|job| {
        job.set("execution.checkpointing.dir", sandbox.path("checkpoints").display())?;
        let numbers = job.source("numbers", Generator::new(4, |n| n));
        let messages = numbers.clone().map(|n| match n {
            3 => Message::tombstone("3"),
            _ => Message::new(n).with_key(n.to_string()),
        });
        messages.sink("t", kafka.write_messages(&topic, Writing::json()));
        Ok(numbers)
    })
    .unwrap();
    assert!(cluster.consume("t").contains(&(Some("3".into()), None)));

    let read = |kafka: &Kafka| {
        let values = kafka.read(&topic, Reading::<u64>::json()).ending_at(Bound::Latest);
        collect(|job| Ok(job.source("t", values)))
    };
    let mut values = read(&kafka).unwrap();
    values.sort_unstable();
    assert_eq!(values, [0, 1, 2]);
    let misspelt = read(&kafka.property("client.it", "a")).unwrap_err();
    assert!(misspelt.to_string().contains("did you mean `client.id`"));
}
