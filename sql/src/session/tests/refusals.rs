use super::*;

#[track_caller]
fn assert_refused(script: &str, expected: &str) {
    let error = Fixture::new().execute(script).unwrap_err().to_string();
    assert!(error.contains(expected), "`{script}` gave: {error}");
}

#[test]
fn a_slip_gets_its_place_and_the_nearest_name() {
    assert_refused(
        "SELECT n,\n  urs FROM clicks",
        "line 2, column 3: unknown column `urs`; did you mean `usr`?",
    );
    assert_refused(
        "SELECT n FROM clics",
        "column 15: unknown table `clics`; did you mean `clicks`?",
    );
    assert_refused(
        "SELECT 1 + UPPR(usr) FROM clicks",
        "column 12: unknown function `UPPR`; did you mean `UPPER`?",
    );
    assert_refused("SELECT x FROM l, r", "column `x` is ambiguous: it could be `l.x` or `r.x`");
    assert_refused("SELECT usr, n FROM clicks GROUP BY usr", "column 13: `n` must be in GROUP BY");
    assert_refused(
        "SELECT STREAM ts, COUNT(*) FROM clicks GROUP BY FLOOR(ROWTIME TO MINUTE)",
        "column 15: `ts` must be inside an aggregate function",
    );
    assert_refused("SET 'paralelism.default' = '1'", "column 5: there is no setting");
    assert_refused(
        "CREATE TABLE t (a INT) WITH ('connector' = 'datagen',\n'rows-per-secnd' = '1')",
        "line 2, column 1",
    );
}

#[test]
fn another_systems_spelling_gets_the_one_to_use() {
    assert_refused("SELECT explode(tags) FROM clicks", "EXPLODE is not supported; use CROSS JOIN");
    assert_refused("SELECT date_trunc('hour', ts) FROM clicks", "use FLOOR(time TO unit)");
    assert_refused(r#"SELECT n FROM clicks WHERE usr = "a""#, "text goes in single quotes");
}

#[test]
fn an_epoch_number_is_not_read_as_text() {
    assert_refused("SELECT TO_TIMESTAMP(n) FROM clicks", "use TO_TIMESTAMP_LTZ(number, 0)");
    assert_rows("SELECT TO_DATE(20260301, 'yyyyMMdd')", "2026-03-01");
}

#[test]
fn an_error_shows_its_line() {
    let script = "SELECT\n\tnope FROM l";
    let error = Fixture::new().execute(script).unwrap_err();
    assert_eq!(
        error.render(script),
        "line 2, column 2: unknown column `nope`\n   nope FROM l\n   ^"
    );
}

#[test]
fn a_sink_that_only_appends_refuses_updates() {
    let insert = "INSERT INTO counts SELECT usr, COUNT(*) FROM clicks GROUP BY usr";
    assert_refused(insert, "column 13: `counts` can only append, but this query's GroupAggregate");
    assert!(
        Fixture::new()
            .execute(&format!("SET 'table.exec.output-mode' = 'append'; {insert}"))
            .is_ok()
    );
    assert_refused(
        "SET 'table.exec.output-mode' = 'append'; SELECT COUNT(*) FROM endless",
        "never final",
    );
}

#[test]
fn an_insert_must_fit_its_table() {
    assert_refused(
        "INSERT INTO counts SELECT usr FROM clicks",
        "gives 1 columns, but `counts` takes 2",
    );
    assert_refused("INSERT INTO counts SELECT usr, usr FROM clicks", "column `n` of `counts`");
    let mut fixture = Fixture::new();
    let job = fixture.job("CREATE TABLE t (u STRING NOT NULL) WITH ('connector' = 'blackhole'); INSERT INTO t SELECT usr FROM clicks");
    assert!(run(&job).unwrap_err().to_string().contains("NULL for a NOT NULL column"));
}

#[test]
fn what_cannot_run_is_named() {
    assert_refused("SELECT k FROM endless ORDER BY k", "add a LIMIT");
    assert_refused(
        "WITH RECURSIVE t AS (SELECT 1) SELECT * FROM t",
        "WITH RECURSIVE is not supported",
    );
    assert_refused(
        "SELECT * FROM clicks MATCH_RECOGNIZE (PATTERN (a) DEFINE a AS TRUE)",
        "MATCH_RECOGNIZE is not",
    );
    assert_refused(
        "SELECT * FROM l JOIN clicks FOR SYSTEM_TIME AS OF x ON x = n",
        "AS OF takes a time attribute",
    );
    assert_refused(
        "SELECT TUMBLE_END(ts, INTERVAL '2' HOUR) FROM clicks GROUP BY TUMBLE(ts, INTERVAL '1' HOUR)",
        "same arguments",
    );
    assert_refused(
        "SELECT * FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MONTH)",
        "days or less",
    );
    assert_refused(
        "SELECT * FROM HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' DAY)",
        "SIZE is missing",
    );
}

#[test]
fn definitions_cannot_loop_or_explode() {
    assert_refused(
        "CREATE VIEW v AS SELECT * FROM l; CREATE OR REPLACE VIEW l AS SELECT * FROM v",
        "through itself",
    );
    let doubling = (1..40)
        .map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1));
    assert_refused(
        &format!("WITH t0 AS (SELECT 1){} SELECT * FROM t39", doubling.collect::<String>()),
        "5000 tables",
    );
}
