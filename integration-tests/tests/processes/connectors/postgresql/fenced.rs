//! Upserts of old attempts, by a user who may do nothing but write the table.

use millrace_connectors::postgres::{Table, Writing};
use millrace_runtime::sink::Sink;

use super::Database;
use crate::connectors::fencing::{Writer, attempt, encoders, old_attempts_are_fenced};
use crate::harness::{PASSWORD, eventually, installed};

#[test]
fn an_old_attempt_cannot_write_and_other_jobs_can() {
    let database = Database::with(&format!(
        "CREATE TABLE t (n int PRIMARY KEY, amount int); INSERT INTO t VALUES (1, 0);
         CREATE USER writer PASSWORD '{PASSWORD}'; GRANT SELECT, INSERT, UPDATE, DELETE ON t TO writer;
         ALTER USER writer SET default_transaction_isolation = serializable;
         REVOKE ALL ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO PUBLIC;
         CREATE USER backup PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"
    ));
    let (user, password) = (Some("writer".into()), Some(PASSWORD.into()));
    let table = Table { user, password, key: vec!["n".into()], ..Table::new(database.url(), "t") };
    let fields = Some(vec!["n".into(), "amount".into()]);
    let sink = table.sink(Writing { fields, encoders: encoders(), is_exact: false });
    let rows = || {
        let rows = database.psql("SELECT json_build_array(n, amount) FROM t ORDER BY n");
        rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
    };
    let stale = attempt("job");
    old_attempts_are_fenced(&sink, rows);
    assert!(sink.recover(&stale, None).unwrap_err().to_string().contains("a later run"));

    // A transaction that is stuck in the middle neither holds the next attempt up nor commits.
    database.psql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN PERFORM pg_sleep(3600); RETURN new; END';
         CREATE TRIGGER stall AFTER INSERT ON t FOR EACH ROW WHEN (new.n = 7) EXECUTE FUNCTION stall()",
    );
    let [mut bystander, _] = Writer::start(&sink, &attempt("bystander"));
    std::thread::scope(|scope| {
        let stuck = scope.spawn(|| Writer::start(&sink, &attempt("job"))[0].write(&[(7, Some(9))]));
        let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        eventually("the writer to be stuck", || (database.psql(sleepers) == ["1"]).then_some(()));
        Writer::start(&sink, &attempt("job"))[0].write(&[(2, None)]).unwrap();
        assert!(stuck.join().unwrap().is_err());
    });
    bystander.write(&[(5, Some(5))]).unwrap();
    assert_eq!(rows(), [(3, 4), (5, 5)]);

    assert_eq!(database.psql("SELECT count(*) FROM pg_largeobject_metadata"), ["1"]);
    let mut dump = installed(&database.sandbox, "postgresql", "pg_dump");
    database.sandbox.spawn(dump.args(["-U", "backup", &database.url()])).wait().succeeded();
}
