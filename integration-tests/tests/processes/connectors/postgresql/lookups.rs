//! `FOR SYSTEM_TIME AS OF` a processing time.

use std::collections::BTreeSet;

use super::Database;
use crate::harness::eventually;

#[test]
fn a_lookup_in_a_table_that_stays_gives_what_a_plain_join_does() {
    let database = Database::with(
        "CREATE TABLE users AS SELECT n % 40 AS id, nullif('user ' || n % 7, 'user 0') AS name, n AS rank,
           md5(n::text)::uuid AS code FROM generate_series(1, 60) n;
         CREATE TABLE clicks AS SELECT n, nullif(n % 50, 3)::bigint * CASE n WHEN 9 THEN 1e12 ELSE 1 END::bigint AS id,
           'user ' || n % 9 AS name, CASE WHEN n < 9 THEN md5(n::text)::uuid::text ELSE 'none' END AS code
           FROM generate_series(1, 300) n",
    );
    let tables = "SET 'parallelism.default' = '2';
        CREATE TABLE users (id INT, name STRING, `rank` INT, code STRING, label AS COALESCE(name, '?'))
          WITH (@users@, 'lookup.cache' = 'PARTIAL', 'lookup.partial-cache.max-rows' = '20');
        CREATE TABLE clicks (n INT, id BIGINT, name STRING, code STRING, pt AS PROCTIME()) WITH (@clicks@);";
    for query in [
        "SELECT n, u.label FROM clicks c LEFT JOIN users # u ON c.id = u.id",
        "SELECT n FROM clicks c JOIN users # u ON u.id = c.id + 1 AND u.name = c.name",
        "SELECT n, u.id FROM clicks c LEFT JOIN users # u ON c.id = u.id AND u.`rank` > n / 4 AND u.`rank` <> 45",
        "SELECT n, u.id FROM clicks c JOIN users # u ON c.code = u.code WHERE u.`rank` > 2",
    ] {
        let rows = |as_of| {
            let ran = database.run(&format!("{tables} {};", query.replace('#', as_of))).succeeded();
            let mut rows: Vec<_> = ran.stdout.lines().map(String::from).collect();
            rows.sort();
            rows
        };
        let looked_up = rows("FOR SYSTEM_TIME AS OF c.pt");
        assert!(looked_up.len() > 5 && looked_up == rows(""), "{query}: {looked_up:?}");
    }
    let range = "SELECT n FROM clicks c JOIN users FOR SYSTEM_TIME AS OF c.pt u ON c.id < u.id;";
    database.run(&format!("{tables} {range}")).failed(&["ON must have `=`"]);
}

/// The sink's key is what was looked up, so a retraction with the wrong name leaves a row behind.
#[test]
fn a_retraction_takes_back_what_its_row_met_across_an_outage_and_a_restart() {
    let database = Database::with(
        "CREATE TABLE users AS SELECT id, 'old ' || id AS name FROM generate_series(1, 3) id;
         CREATE TABLE counts (name text PRIMARY KEY, n bigint)",
    );
    let start = |parallelism: usize| {
        database.start(&format!(
            "SET 'execution.checkpointing.interval' = '100 ms'; SET 'parallelism.default' = '{parallelism}';
             CREATE TABLE ticks (id INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100',
               'fields.id.min' = '1', 'fields.id.max' = '3');
             CREATE TABLE users (id INT, name STRING) WITH (@users@);
             CREATE TABLE counts (name STRING PRIMARY KEY NOT ENFORCED, n BIGINT) WITH (@counts@);
             INSERT INTO counts SELECT name, n FROM (SELECT id, COUNT(*) AS n FROM ticks GROUP BY id) t
               JOIN users FOR SYSTEM_TIME AS OF PROCTIME() u ON t.id = u.id;"
        ))
    };
    let shows = |prefix: &str| {
        let expected: BTreeSet<_> = (1..=3).map(|id| format!("{prefix} {id}")).collect();
        eventually(&format!("only {prefix} names"), || {
            (BTreeSet::from_iter(database.psql("SELECT name FROM counts")) == expected)
                .then_some(())
        });
    };
    let job = start(1);
    shows("old");
    database.server.cut_off();
    eventually("a warning", || job.stderr().contains("trying again").then_some(()));
    database.server.reconnect();
    database.psql("UPDATE users SET name = 'new ' || id");
    shows("new");
    drop(job);
    database.psql("UPDATE users SET name = 'newest ' || id");
    let _job = start(3);
    shows("newest");
}
