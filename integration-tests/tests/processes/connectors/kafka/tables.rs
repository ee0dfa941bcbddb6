//! What SQL makes of keys, metadata and tombstones.

use super::cluster::{Cluster, Record};
use crate::harness::{Ran, Sandbox, eventually};

const BOUNDED: &str = "'scan.bounded.mode' = 'latest-offset'";

fn run(sandbox: &Sandbox, script: &str) -> Ran {
    std::fs::write(sandbox.path("script.sql"), script).unwrap();
    sandbox.run("millrace sql script.sql")
}

/// The final rows of the `query` that follows `tables`, as sorted CSV.
fn select(sandbox: &Sandbox, tables: &str, query: &str) -> Vec<String> {
    let folder = format!("rows-{}", rand::random::<u32>());
    let into = format!("'connector' = 'filesystem', 'format' = 'csv', 'path' = '{folder}'");
    let script = format!(
        "SET 'execution.runtime-mode' = 'batch'; {tables}; CREATE TABLE result WITH ({into}) AS {query};"
    );
    run(sandbox, &script).succeeded();
    sandbox.committed(&folder)
}

fn record(key: &str, value: &str) -> Record {
    [key, value].map(|text| Some(text.to_owned()).filter(|text| !text.is_empty())).into()
}

#[test]
fn keys_times_and_headers_are_written_and_read() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 1);
    let table = format!(
        "SET 'table.local-time-zone' = 'Asia/Seoul';
         CREATE TABLE t (
           sent TIMESTAMP(3) METADATA FROM 'timestamp', k_id INT, id STRING,
           headers MAP<STRING, BYTES> METADATA, `offset` BIGINT METADATA VIRTUAL,
           `partition` INT METADATA VIRTUAL, kind STRING METADATA FROM 'timestamp-type' VIRTUAL
         ) WITH (
           'connector' = 'kafka', {}, {BOUNDED}, 'key.format' = 'json', 'key.fields' = 'k_id',
           'key.fields-prefix' = 'k_', 'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY'
         )",
        kafka.options("t")
    );
    let row = "TIMESTAMP '2026-01-01 09:00:00', 7, 'x', MAP['h', CAST('v' AS BYTES)]";
    run(&sandbox, &format!("{table}; INSERT INTO t VALUES ({row});")).succeeded();
    assert_eq!(kafka.consume("t"), [record(r#"{"id":7}"#, r#"{"id":"x"}"#)]);

    kafka.produce("t", [record("", r#"{"id":"y"}"#), record(r#"{"id":8}"#, "")]);
    let query = "SELECT id, k_id, `offset` = 0, `partition`, kind, CAST(headers['h'] AS STRING),
                 sent = TIMESTAMP '2026-01-01 09:00:00' FROM t";
    assert_eq!(
        select(&sandbox, &table, query),
        ["x,7,true,0,CreateTime,v,true", "y,,false,0,CreateTime,,false"]
    );
}

#[test]
fn upserts_and_tombstones_are_read_as_a_changing_table() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 3);
    let records = [
        ("a", "1,2026-01-01 00:00:01"),
        ("b", "2,2026-01-01 00:00:02"),
        ("a", "4,2026-01-01 00:00:03"),
        ("never", ""),
        ("b", ""),
        ("c", "8,2026-01-01 00:00:04"),
    ];
    kafka.produce("t", records.map(|(key, value)| record(key, value)));
    for watermark in ["", ", WATERMARK FOR ts AS ts"] {
        let table = format!(
            "CREATE TABLE t (k STRING, n INT, ts TIMESTAMP(3), PRIMARY KEY (k) NOT ENFORCED{watermark})
             WITH ('connector' = 'upsert-kafka', {}, {BOUNDED}, 'key.format' = 'raw',
                   'value.format' = 'csv', 'value.fields-include' = 'EXCEPT_KEY')",
            kafka.options("t")
        );
        assert_eq!(select(&sandbox, &table, "SELECT k, n FROM t WHERE n < 3 OR n > 5"), ["c,8"]);
        assert_eq!(select(&sandbox, &table, "SELECT COUNT(*), SUM(n) FROM t"), ["2,12"]);
        assert_eq!(select(&sandbox, &table, "SELECT COUNT(*) FROM t"), ["2"]);
    }
}

#[test]
fn a_temporal_join_sees_every_version_of_an_upserted_row() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("rates", 1);
    let rates = [("a", "a,1,2026-01-01 00:00:01"), ("a", "a,2,2026-01-01 00:00:03"), ("b", "")];
    kafka.produce("rates", rates.map(|(key, value)| record(key, value)));
    std::fs::write(sandbox.path("orders.csv"), "a,2026-01-01 00:00:02\na,2026-01-01 00:00:04\n")
        .unwrap();
    let files = "'connector' = 'filesystem', 'format' = 'csv', 'path'";
    let script = format!(
        "CREATE TABLE rates (k STRING, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts, PRIMARY KEY (k) NOT ENFORCED)
         WITH ('connector' = 'upsert-kafka', {}, {BOUNDED}, 'key.format' = 'raw', 'value.format' = 'csv');
         CREATE TABLE orders (k STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({files} = 'orders.csv');
         CREATE TABLE priced WITH ({files} = 'priced') AS SELECT SECOND(o.ts), n
         FROM orders o JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.k = r.k;",
        kafka.options("rates")
    );
    run(&sandbox, &script).succeeded();
    assert_eq!(sandbox.committed("priced"), ["2,1", "4,2"]);
}

#[test]
fn changes_without_a_key_keep_to_one_partition() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 4);
    let options = format!("'connector' = 'kafka', {}, {BOUNDED}", kafka.options("t"));
    let script = format!(
        "SET 'parallelism.default' = '1';
         CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '20', 'rows-per-second' = '20');
         CREATE TABLE t (n BIGINT)
         WITH ({options}, 'format' = 'debezium-json', 'sink.delivery-guarantee' = 'at-least-once');
         INSERT INTO t SELECT COUNT(*) FROM g;"
    );
    run(&sandbox, &script).succeeded();
    let table = format!(
        "CREATE TABLE t (v STRING, `partition` INT METADATA) WITH ({options}, 'format' = 'raw')"
    );
    assert_eq!(select(&sandbox, &table, "SELECT COUNT(DISTINCT `partition`) FROM t"), ["1"]);
}

#[test]
fn avro_is_written_and_read() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 2);
    let table = format!(
        "CREATE TABLE t (k INT, s STRING, PRIMARY KEY (k) NOT ENFORCED)
         WITH ('connector' = 'upsert-kafka', {}, {BOUNDED}, 'key.format' = 'avro', 'value.format' = 'avro')",
        kafka.options("t")
    );
    run(&sandbox, &format!("{table}; INSERT INTO t VALUES (1, 'a'), (2, 'b');")).succeeded();
    assert_eq!(select(&sandbox, &table, "SELECT * FROM t"), ["1,a", "2,b"]);
}

#[test]
fn reading_starts_and_ends_at_a_time() {
    let sandbox = Sandbox::new();
    let kafka = Cluster::with_storage(&sandbox);
    kafka.create("t", 1);
    let mut times = Vec::new();
    for n in ["1", "2", "3"] {
        times.push(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis());
        kafka.produce("t", [record("", n)]);
    }
    let table = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'kafka', 'format' = 'csv', {},
         'scan.startup.mode' = 'timestamp', 'scan.startup.timestamp-millis' = '{}',
         'scan.bounded.mode' = 'timestamp', 'scan.bounded.timestamp-millis' = '{}')",
        kafka.options("t"),
        times[1],
        times[2]
    );
    assert_eq!(select(&sandbox, &table, "SELECT n FROM t"), ["2"]);
}

#[test]
fn a_limit_ends_a_query_though_no_partition_has_that_many_rows() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 8);
    kafka.produce("t", ["1", "2", "3"].map(|n| record(n, n)));
    let table = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'kafka', 'format' = 'csv', {})",
        kafka.options("t")
    );
    assert_eq!(select(&sandbox, &table, "SELECT * FROM t LIMIT 3"), ["1", "2", "3"]);

    let cluster = crate::harness::Cluster::start(&sandbox, &[1, 1]);
    let into = "'connector' = 'filesystem', 'format' = 'csv', 'path'";
    let script = format!(
        "SET 'parallelism.default' = '2'; {table};
         CREATE TABLE result WITH ({into} = '{}') AS SELECT * FROM t LIMIT 3;",
        sandbox.path("out").display()
    );
    std::fs::write(sandbox.path("script.sql"), script).unwrap();
    cluster.run("sql script.sql").succeeded();
    assert_eq!(sandbox.committed("out"), ["1", "2", "3"]);
}

#[test]
fn a_window_closes_though_a_partition_is_empty_and_a_bad_record_can_be_set_aside() {
    let (sandbox, kafka) = (Sandbox::new(), Cluster::with_transactions());
    kafka.create("t", 4);
    let values = ["2026-01-01 00:00:01", "noon", "2026-01-01 00:00:02", "2026-01-01 00:01:00"];
    kafka.produce("t", values.map(|value| record("same", value)));
    let files = "'connector' = 'filesystem', 'format' = 'csv', 'path'";
    let script = |policy: &str| {
        format!(
            "SET 'execution.checkpointing.interval' = '100 ms';
             CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH (
               'connector' = 'kafka', 'format' = 'csv', {}, 'scan.watermark.idle-timeout' = '100 ms'{policy});
             CREATE TABLE counts WITH ({files} = 'counts') AS
             SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '10' SECOND);",
            kafka.options("t")
        )
    };
    run(&sandbox, &script("")).failed(&["offset 1", "noon"]);
    std::fs::write(sandbox.path("script.sql"), script(", 'on-error' = 'error-stream'")).unwrap();
    let mut job = sandbox.start("millrace sql script.sql");
    eventually("the window", || {
        assert!(!job.has_ended(), "{}", job.stderr());
        (sandbox.committed("counts") == ["2"]).then_some(())
    });
}

#[test]
fn mistakes_are_named_and_credentials_are_not() {
    let sandbox = Sandbox::new();
    let refusal = |options: &str, statement: &str, phrase: &str| {
        let script = format!(
            "CREATE TABLE t (n INT) WITH ('topic' = 't', 'format' = 'json',
             'properties.bootstrap.servers' = '127.0.0.1:1', {options}); {statement};"
        );
        let ran = run(&sandbox, &script).failed(&[phrase]);
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    };
    for (options, phrase) in [
        (
            "'properties.sasl.password' = 'hunter2', 'properties.sasl.mechanisn' = 'PLAIN'",
            "`sasl.mechanism`",
        ),
        (
            "'properties.sasl.jaas.config' = 'a.Module required password=\"hunter2\";'",
            "no username",
        ),
        ("'properties.sasl.password' = '${env:NO_SUCH_VARIABLE}'", "NO_SUCH_VARIABLE"),
        ("'scan.startup.mode' = 'group-offsets'", "no group is named"),
        ("'scan.startup.timestamp-millis' = '1'", "needs 'scan.startup.mode' = 'timestamp'"),
        ("'key.format' = 'raw', 'key.fields' = 'm'", "did you mean `n`"),
    ] {
        refusal(&format!("'connector' = 'kafka', {options}"), "SELECT * FROM t", phrase);
    }
    refusal("'connector' = 'upsert-kafka'", "SELECT * FROM t", "needs a PRIMARY KEY");
    refusal("'connector' = 'kafka'", "INSERT INTO t SELECT MAX(n) FROM t", "can only append");
}
