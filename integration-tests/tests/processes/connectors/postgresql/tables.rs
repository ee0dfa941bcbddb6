//! Types, names and mistakes.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::Database;
use crate::harness::{Cluster, PASSWORD, eventually};

#[test]
fn every_type_and_any_name_come_back_as_they_were_written() {
    let database = Database::with(
        r#"CREATE TYPE pair AS (a int, b text); CREATE SCHEMA other;
           CREATE TABLE other."A""b;" ("x""); --" text PRIMARY KEY, userid int2, d numeric(30,4),
             f float8, yes bool, day date, clock time, wall timestamp, instant timestamptz,
             local timestamp, bytes bytea, list int[], pair pair, map jsonb, doc json, id uuid,
             untouched int DEFAULT 7)"#,
    );
    let table = r#"SET 'table.local-time-zone' = 'Asia/Seoul';
        CREATE TABLE t (`x"); --` STRING, userId INT, d DECIMAL(30,4), f DOUBLE, yes BOOLEAN,
          `day` DATE, clock TIME(3), wall TIMESTAMP(6), instant TIMESTAMP_LTZ(3),
          `local` TIMESTAMP_LTZ(3), bytes BYTES, list ARRAY<INT>, pair ROW<a INT, b STRING>,
          `map` MAP<STRING, INT>, doc STRING, id STRING, PRIMARY KEY (`x"); --`) NOT ENFORCED)
        WITH (@other."A""b;"@);"#;
    let full = json!({
        "x\"); --": "'); DROP\\ \"é\n", "userId": -3, "d": "12345678901234567890123456.0001",
        "f": "-Infinity", "yes": true, "day": "1901-02-03", "clock": "04:05:06.789",
        "wall": "2026-01-02 03:04:05.678901", "instant": "2026-01-02 03:04:05.678Z",
        "local": "2026-01-02 03:00:00Z", "bytes": "AAH/".repeat(40), "list": [1, null],
        "pair": {"a": 1, "b": "(,)"}, "map": {"k": 2}, "doc": "{\"a\":[1]}",
        "id": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    });
    let rows = format!("{full}\n{}\n", json!({"x\"); --": "nulls"}));
    fs::write(database.sandbox.path("rows.json"), rows).unwrap();
    let file = format!(
        "{table} CREATE TABLE f WITH ('connector' = 'filesystem', 'path' = 'rows.json',
           'format' = 'json') LIKE t (EXCLUDING OPTIONS);"
    );
    database.run(&format!("{file} INSERT INTO t SELECT * FROM f;")).succeeded();
    let read = |name| {
        let rows = database.run(&format!("{file} SELECT * FROM {name};")).succeeded().stdout;
        rows.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    assert_eq!((read("t").len(), read("t")), (2, read("f")));
    let stored = r#"SELECT local, map ->> 'k', doc -> 'a', length(bytes), untouched
                    FROM other."A""b;" WHERE yes"#;
    assert_eq!(database.psql(stored), ["2026-01-02 12:00:00|2|[1]|120|7"]);
    let count = database.run(&format!("{table} SELECT COUNT(*) AS n FROM t;")).json();
    assert_eq!(count["n"], 2);
}

#[test]
fn mistakes_are_named_and_show_no_password() {
    let database = Database::with(
        "CREATE TABLE t (id int, name varchar(3)); INSERT INTO t VALUES (1000, 'a')",
    );
    let plain = "CREATE TABLE t (id INT, name STRING)";
    let write = "INSERT INTO t VALUES (1, 'long')";
    let wrong = format!("@t@, 'password' = 'not-{PASSWORD}'");
    for (table, options, statement, cause) in [
        (plain, "@t@", write, "value too long"),
        (plain, "@missing@", write, "there is no table `missing`"),
        (plain, &wrong, write, "password authentication failed"),
        (plain, "@t@, 'username' = '${env:NOBODY}'", write, "NOBODY"),
        (plain, &format!("{wrong}, 'usrname' = ''"), write, "did you mean `username`"),
        (plain, "@t@", "INSERT INTO t SELECT MAX(id), name FROM t GROUP BY name", "PRIMARY KEY"),
        ("CREATE TABLE t (id INT, nme STRING)", "@t@", write, "did you mean `name`"),
        (
            "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, name STRING)",
            "@t@",
            write,
            "index on (id)",
        ),
        ("CREATE TABLE t (id TINYINT)", "@t@", "SELECT * FROM t", "field `id`"),
    ] {
        let ran = database.run(&format!("{table} WITH ({options}); {statement};")).failed(&[cause]);
        assert!(!ran.stderr.contains(PASSWORD), "{}", ran.stderr);
    }
}

#[test]
fn a_view_goes_on_among_equal_rows() {
    let database =
        Database::with("CREATE VIEW thirds AS SELECT n % 3 AS n FROM generate_series(1, 900) n");
    let start = |rate: usize| {
        database.start(&format!(
            "SET 'execution.checkpointing.interval' = '100 ms';
             CREATE TABLE thirds (n INT) WITH (@thirds@, 'rows-per-second' = '{rate}');
             CREATE TABLE o (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
             INSERT INTO o SELECT * FROM thirds;"
        ))
    };
    for rows in [20, 320] {
        let _job = start(150);
        eventually("rows", || (database.sandbox.committed("out").len() > rows).then_some(()));
    }
    start(10_000).wait().succeeded();
    assert_eq!(database.sandbox.committed("out"), [["0"; 300], ["1"; 300], ["2"; 300]].concat());
}

#[test]
fn a_cluster_shows_no_password_that_a_script_holds() {
    let database = Database::with("CREATE TABLE t (id int CHECK (id < 0))");
    let cluster = Cluster::start(&database.sandbox, &[1]);
    let script = format!(
        "CREATE TABLE t (id INT) WITH ('connector' = 'jdbc', 'table-name' = 't', 'username' = 'millrace',
           'url' = '{}?password={PASSWORD}', 'password' = '{PASSWORD}');
         SHOW CREATE TABLE t; EXPLAIN INSERT INTO t VALUES (1); INSERT INTO t VALUES (1);",
        database.url()
    );
    fs::write(database.sandbox.path("job.sql"), script).unwrap();
    let ran = cluster.run("sql job.sql").failed(&["violates check constraint"]);
    let jobs = cluster.get("/jobs/overview");
    let id = jobs["jobs"][0]["jid"].as_str().unwrap();
    let mut shown = vec![ran.stdout, ran.stderr, jobs.to_string()];
    for path in ["", "/plan", "/exceptions", "/config"] {
        shown.push(cluster.request("GET", &format!("/jobs/{id}{path}"), Some(&cluster.token)).1);
    }
    shown.push(cluster.run(&format!("logs {id}")).stdout);
    shown.extend([cluster.job_managers[0].stderr(), cluster.task_managers[0].stderr()]);
    assert!(shown.iter().all(|text| !text.contains(PASSWORD)), "{shown:#?}");
}

/// With a long interval, a row could only appear ahead of its checkpoint.
#[test]
fn an_update_waits_for_its_checkpoint_unless_it_need_not() {
    let database = Database::with(
        "CREATE TABLE waiting (id int PRIMARY KEY, n bigint); CREATE TABLE eager (LIKE waiting INCLUDING ALL)",
    );
    let _job = database.start(
        "SET 'execution.checkpointing.interval' = '1 h';
         CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100');
         CREATE TABLE waiting (id INT PRIMARY KEY NOT ENFORCED, n BIGINT) WITH (@waiting@);
         CREATE TABLE eager WITH (@eager@, 'sink.delivery-guarantee' = 'at-least-once') LIKE waiting (EXCLUDING OPTIONS);
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO waiting SELECT 1, COUNT(*) FROM ticks;
           INSERT INTO eager SELECT 1, COUNT(*) FROM ticks;
         END;",
    );
    eventually("early rows", || database.psql("SELECT 1 FROM eager WHERE n > 100").pop());
    assert_eq!(database.psql("SELECT count(*) FROM waiting"), ["0"]);
}
