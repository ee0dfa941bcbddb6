//! Brokers that ask for a login, topics that grow, and records that no client should write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use super::cluster::Cluster;
use super::gateway::{self, FETCH, METADATA};
use super::login::USER;
use crate::harness::{PASSWORD, Process, Sandbox, eventually};

const BOUNDED: &str = "'scan.bounded.mode' = 'latest-offset'";

fn start(sandbox: &Sandbox, script: &str) -> Process {
    sandbox.spawn(sandbox.command("millrace").args(["sql", "-e", script]))
}

fn table(columns: &str, topic: &str, address: &str, more: &str) -> String {
    format!(
        "CREATE TABLE t ({columns}) WITH ('connector' = 'kafka', 'format' = 'json',
           'topic' = '{topic}', 'properties.bootstrap.servers' = '{address}', {more});"
    )
}

#[test]
fn partitions_that_a_topic_gains_are_read_from_their_start() {
    let (sandbox, kafka, has_grown) =
        (Sandbox::new(), Cluster::mock(1), Arc::new(AtomicBool::new(false)));
    kafka.create("growing", 3);
    let produce = |numbers: std::ops::Range<i32>| {
        kafka.produce("growing", numbers.map(|n| (None, Some(format!("{{\"n\":{n}}}")))));
    };
    produce(0..100);
    let shows_all = has_grown.clone();
    let address = gateway::open(kafka.address(), None, move |kind, answer| {
        if kind == METADATA && !shows_all.load(SeqCst) {
            gateway::hide_later_partitions(answer, "growing");
        }
    });
    let script = |options: &str, address: &str| {
        let columns = "n INT, p INT METADATA FROM 'partition' VIRTUAL";
        table(columns, "growing", address, options)
    };
    let query = "SELECT COUNT(*) AS n FROM t WHERE p = 0;";
    let counted = start(&sandbox, &(script(BOUNDED, &kafka.address()) + query)).wait().json();
    let skipped = counted["n"].as_u64().unwrap() as usize;

    let options = "'scan.startup.mode' = 'latest-offset',
                   'scan.topic-partition-discovery.interval' = '100 ms'";
    let copy = "SET 'execution.checkpointing.interval' = '100 ms'; CREATE TABLE copy WITH (
                  'connector' = 'filesystem', 'path' = 'copy', 'format' = 'json') AS SELECT * FROM t;";
    let mut job = start(&sandbox, &(script(options, &address) + copy));
    let mut wait_for = |what, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            assert!(!job.has_ended(), "{}", job.stderr());
            holds().then_some(())
        });
    };
    let is_metadata = |file: &std::path::PathBuf| {
        file.parent().unwrap().ends_with("metadata")
            && !file.file_name().unwrap().to_str().unwrap().contains("-0")
    };
    wait_for("a checkpoint", &|| sandbox.files("home").iter().any(is_metadata));
    produce(100..200);
    wait_for("the first partition", &|| !sandbox.committed("copy").is_empty());
    assert!(sandbox.committed("copy").iter().all(|row| row.ends_with("\"p\":0}")));
    has_grown.store(true, SeqCst);
    wait_for("the new partitions", &|| sandbox.committed("copy").len() >= 200 - skipped);
    let mut rows = sandbox.committed("copy");
    rows.dedup();
    assert_eq!(rows.len(), 200 - skipped);
}

#[test]
fn a_header_whose_name_is_not_utf8_makes_a_bad_row() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::mock(1));
    kafka.create("t", 1);
    let address = gateway::open(kafka.address(), None, |kind, answer| {
        if kind == FETCH {
            gateway::replace(answer, b"cafe", b"caf\xe9");
        }
    });
    let run = |more: &str, statement: &str| {
        let columns = "n INT, headers MAP<STRING, BYTES> METADATA";
        let table = table(columns, "t", &address, &format!("{BOUNDED}{more}"));
        start(&sandbox, &format!("SET 'parallelism.default' = '1'; {table} {statement};")).wait()
    };
    let rows = "(1, MAP['a', x'00']), (2, MAP['cafe', x'00']), (4, MAP['b', x'00'])";
    run("", &format!("INSERT INTO t VALUES {rows}")).succeeded();
    let query =
        "SELECT SUM(n) AS n FROM t WHERE headers['a'] IS NOT NULL OR headers['b'] IS NOT NULL";
    let ran = run("", query).failed(&["t-0, offset 1", "header's name is not UTF-8"]);
    assert!(!ran.stderr.contains("panic"), "{}", ran.stderr);
    assert_eq!(run(", 'on-error' = 'error-stream'", query).json()["n"], 5);
    assert_eq!(run("", "SELECT SUM(n) AS n FROM t").json()["n"], 7);
}

#[test]
fn a_job_logs_in_with_sasl_over_tls() {
    let sandbox = Sandbox::new();
    let broker = Cluster::tansu(&sandbox);
    broker.create("t", 1);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(sandbox.path("broker.pem"), made.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let tls =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let address = gateway::open(broker.address(), Some(Arc::new(tls)), |_, _| {});

    sandbox.set_env([("RIGHT", PASSWORD), ("WRONG", "hunter2")]);
    let run = |mechanism: &str, password: &str, statement: &str| {
        let options = format!(
            "{BOUNDED}, 'sink.delivery-guarantee' = 'at-least-once',
             'properties.security.protocol' = 'SASL_SSL', 'properties.sasl.mechanism' = '{mechanism}',
             'properties.ssl.truststore.location' = 'broker.pem', 'properties.sasl.jaas.config' =
               'LoginModule required username=\"{USER}\" password=\"${{env:{password}}}\";'"
        );
        start(&sandbox, &(table("n INT", "t", &address, &options) + statement))
    };
    let query = "SELECT SUM(n) AS n FROM t;";
    let refused = ["PLAIN", "SCRAM-SHA-256"].map(|mechanism| run(mechanism, "WRONG", query));
    run("PLAIN", "RIGHT", "INSERT INTO t VALUES (3);").wait().succeeded();
    assert_eq!(run("SCRAM-SHA-256", "RIGHT", query).wait().json()["n"], 3);
    for job in refused {
        assert!(!job.wait().failed(&["Check the credentials"]).stderr.contains("hunter2"));
    }
}
