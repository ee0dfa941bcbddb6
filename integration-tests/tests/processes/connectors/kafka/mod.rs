//! Kafka. With `KAFKA_BROKERS` set, every test that any broker will do for runs on those.

mod cluster;
mod gateway;
mod login;
mod tables;
mod typed;
mod unusual;

use std::collections::BTreeMap;

use self::cluster::Cluster;
use super::{Connection, Kind, Row, Sink, survives};
use crate::harness::{PASSWORD, Sandbox, Server, eventually, fixture, installed};

struct Trial {
    cluster: Cluster,
    /// Each sink's topic, kind and guarantee.
    sinks: Vec<(&'static str, Kind, &'static str)>,
}

impl Connection for Trial {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        // Asked for an offset inside a batch, as after a restart, tansu skips the rest of it.
        if matches!(self.cluster, Cluster::Tansu(_)) {
            return None;
        }
        self.cluster.create("input", 5);
        self.cluster
            .produce("input", rows.iter().map(|row| (None, serde_json::to_string(row).ok())));
        Some(format!("'connector' = 'kafka', 'format' = 'json', {}", self.cluster.options("input")))
    }

    fn sinks(&mut self) -> Vec<Sink> {
        let sink = |&(topic, kind, guarantee): &(_, _, &str)| {
            self.cluster.create(topic, 3);
            let connector = match kind {
                Kind::Upsert => "'upsert-kafka', 'key.format' = 'csv'",
                _ => "'kafka'",
            };
            let options = format!(
                "'connector' = {connector}, 'value.format' = 'json', {},
                 'sink.delivery-guarantee' = '{guarantee}'",
                self.cluster.options(topic)
            );
            Sink { options, kind }
        };
        self.sinks.iter().map(sink).collect()
    }

    fn written(&mut self, sink: usize) -> Vec<Row> {
        let (topic, kind, _) = self.sinks[sink];
        let mut records = self.cluster.consume(topic);
        if kind == Kind::Upsert {
            records = BTreeMap::from_iter(records).into_iter().collect();
        }
        records
            .iter()
            .filter_map(|(_, value)| Some(serde_json::from_str(value.as_ref()?).unwrap()))
            .collect()
    }

    fn cut_off(&mut self) {
        self.cluster.set_reachable(false);
    }

    fn reconnect(&mut self) {
        self.cluster.set_reachable(true);
    }
}

#[test]
fn transactions_survive_every_fault() {
    let cluster = Cluster::with_transactions();
    // The mock shows its readers the records of a transaction that a kill has aborted.
    let exact = if cluster.is_real() { Kind::Exact } else { Kind::AtLeastOnce };
    let sinks = vec![
        ("exact", exact, "exactly-once"),
        ("upserts", Kind::Upsert, "exactly-once"),
        ("eager", Kind::AtLeastOnce, "at-least-once"),
    ];
    survives(&Sandbox::new(), &mut Trial { cluster, sinks });
}

#[test]
fn eager_writing_survives_every_fault_on_tansu() {
    let sandbox = Sandbox::new();
    let sinks = vec![("eager", Kind::AtLeastOnce, "at-least-once")];
    survives(&sandbox, &mut Trial { cluster: Cluster::tansu(&sandbox), sinks });
}

#[test]
fn the_example_keeps_click_totals_in_postgresql() {
    let sandbox = Sandbox::new();
    sandbox.set_env([("PGPASSWORD", PASSWORD)]);
    let (kafka, database) = (Cluster::with_storage(&sandbox), Server::postgresql(&sandbox));
    let psql = |statement: &str| {
        let url = format!("postgresql://millrace@{}/postgres", database.address());
        let mut psql = installed(&sandbox, "postgresql", "psql");
        sandbox.spawn(psql.args(["-qAtX", "-c", statement, &url])).wait().succeeded().stdout
    };
    psql("CREATE TABLE click_totals (uri text PRIMARY KEY, clicks bigint, total bigint)");
    kafka.create("clicks", 2);
    let script = std::fs::read_to_string(fixture("../examples/click-totals.sql")).unwrap();
    let script = script.replace("localhost:9092", &kafka.address());
    let script = script.replace("localhost:5432", &database.address());
    let script = script.replace("'clicks'", &format!("'{}'", kafka.topic("clicks")));
    std::fs::write(sandbox.path("example.sql"), script).unwrap();

    let mut job = sandbox.start("millrace sql example.sql");
    for (clicks, expected) in [
        (&[("/", 1), ("/a'b", 2), ("/", 4)][..], "/|2|5\n/a'b|1|2\n"),
        (&[("/a'b", 8), ("/c", 16)], "/|2|5\n/a'b|2|10\n/c|1|16\n"),
    ] {
        let json =
            |(uri, amount): &(&str, i64)| format!(r#"{{"uri": "{uri}", "amount": {amount}}}"#);
        kafka.produce("clicks", clicks.iter().map(|click| (None, Some(json(click)))));
        eventually("the totals", || {
            assert!(!job.has_ended(), "{}", job.stderr());
            std::thread::sleep(std::time::Duration::from_millis(200));
            (psql("SELECT * FROM click_totals ORDER BY uri") == expected).then_some(())
        });
    }
}
