//! Upserts of old attempts, by users who may do nothing but write the table.

use millrace_connectors::postgres::{Table, Writing};
use millrace_runtime::sink::Sink;

use super::Database;
use crate::connectors::fencing::{Writer, attempt, encoders, old_attempts_are_fenced};
use crate::harness::{PASSWORD, eventually, installed};

/// `writer` and `successor` may write `t`, and `member` acts as their group. A row with the key 7
/// stalls until the table `gate` has one.
fn database() -> Database {
    Database::with(&format!(
        "CREATE TABLE t (n int PRIMARY KEY, amount int); INSERT INTO t VALUES (1, 0);
         CREATE ROLE writers; GRANT SELECT, INSERT, UPDATE, DELETE ON t TO writers;
         CREATE USER writer PASSWORD '{PASSWORD}' IN ROLE writers;
         CREATE USER successor PASSWORD '{PASSWORD}' IN ROLE writers;
         CREATE USER member PASSWORD '{PASSWORD}' IN ROLE writers; ALTER USER member SET role = writers;
         ALTER USER writer SET default_transaction_isolation = serializable;
         REVOKE ALL ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO PUBLIC;
         CREATE USER backup PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data;
         CREATE TABLE gate (); CREATE FUNCTION stall() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS
           'BEGIN WHILE NOT EXISTS (TABLE gate) LOOP PERFORM pg_sleep(0.1); END LOOP; RETURN new; END';
         CREATE TRIGGER stall AFTER INSERT ON t FOR EACH ROW WHEN (new.n = 7) EXECUTE FUNCTION stall()"
    ))
}

fn sink_as(database: &Database, user: &str) -> impl Sink + use<> {
    let (user, password) = (Some(user.into()), Some(PASSWORD.into()));
    let table = Table { user, password, key: vec!["n".into()], ..Table::new(database.url(), "t") };
    let fields = Some(vec!["n".into(), "amount".into()]);
    table.sink(Writing { fields, encoders: encoders(), is_exact: false })
}

fn rows(database: &Database) -> Vec<(i64, i64)> {
    let rows = database.psql("SELECT json_build_array(n, amount) FROM t ORDER BY n");
    rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

fn start(sink: &impl Sink, job: &str) -> Writer {
    let [writer, _] = Writer::start(sink, &attempt(job));
    writer
}

fn await_session(database: &Database, event: &str) {
    let waiting = format!("SELECT count(*) FROM pg_stat_activity WHERE wait_event = '{event}'");
    eventually(event, || (database.psql(&waiting) == ["1"]).then_some(()));
}

#[test]
fn an_old_attempt_cannot_write_and_other_jobs_can() {
    let database = database();
    let (sink, stale) = (sink_as(&database, "writer"), attempt("job"));
    old_attempts_are_fenced(&sink, || rows(&database));
    assert!(sink.recover(&stale, None).unwrap_err().to_string().contains("a later run"));
    assert_eq!(database.psql("SELECT count(*) FROM pg_largeobject_metadata"), ["1"]);
    let mut dump = installed(&database.sandbox, "postgresql", "pg_dump");
    database.sandbox.spawn(dump.args(["-U", "backup", &database.url()])).wait().succeeded();
}

#[test]
fn the_fence_outlasts_a_change_of_user_and_only_writers_can_raise_it() {
    let database = database();
    let [first, second] = ["writer", "successor"].map(|user| sink_as(&database, user));
    let [mut old, mut other] = ["job", "other"].map(|job| start(&first, job));
    start(&first, "other");
    let mut new = start(&second, "job");
    assert!(old.write(&[(1, Some(9))]).is_err());
    database.psql("REASSIGN OWNED BY writer TO successor");
    assert!(other.write(&[(1, Some(9))]).is_err());
    new.write(&[(1, Some(1))]).unwrap();
    let mut newest = start(&second, "job");
    assert!(new.write(&[(1, Some(9))]).is_err());

    database.psql(&format!(
        "SET ROLE backup; SELECT lo_from_bytea(77, '{{\"job\": {}}}');
         COMMENT ON LARGE OBJECT 77 IS 'Millrace: the latest attempt of each sink that upserts';
         GRANT SELECT ON LARGE OBJECT 77 TO PUBLIC",
        i64::MAX
    ));
    newest.write(&[(2, Some(2))]).unwrap();
    assert_eq!(rows(&database), [(1, 1), (2, 2)]);
}

#[test]
fn a_stuck_transaction_is_ended_or_else_awaited_and_holds_up_no_other_job() {
    let database = database();
    let sink = sink_as(&database, "member");
    std::thread::scope(|scope| {
        let stuck = scope.spawn(|| start(&sink, "job").write(&[(7, Some(9))]));
        await_session(&database, "PgSleep");
        start(&sink, "job").write(&[(1, None)]).unwrap();
        assert!(stuck.join().unwrap().is_err());
        assert_eq!(rows(&database), []);

        database.psql("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC");
        let stuck = scope.spawn(|| start(&sink, "job").write(&[(7, Some(9))]));
        await_session(&database, "PgSleep");
        let next = scope.spawn(|| start(&sink, "job").write(&[(7, Some(1))]));
        await_session(&database, "advisory");
        start(&sink, "bystander").write(&[(5, Some(5))]).unwrap();
        database.psql("INSERT INTO gate DEFAULT VALUES");
        stuck.join().unwrap().and(next.join().unwrap()).unwrap();
    });
    assert_eq!(rows(&database), [(5, 5), (7, 1)]);
}
