//! `error_stream`.

use super::{Fixture, final_rows, run};

const INPUT: &str = r#"{"n":4,"ts":"2026-01-01 00:00:01"}
{"n":"x"}
{"n":0,"ts":"2026-01-01 00:00:02"}
oops
{"n":2,"ts":"2026-01-01 00:00:30"}
{"n":1,"ts":"2026-01-01 00:00:03"}
"#;

const DIVERTING: &str = ", 'on-error' = 'error-stream'";

fn fixture(options: &str) -> Fixture {
    let mut fixture = Fixture::new();
    std::fs::write(fixture.folder.path().join("t.json"), INPUT).unwrap();
    let table = format!(
        "CREATE TABLE t (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = '$DIR/t.json', 'format' = 'json'{options})"
    );
    fixture.execute(&table).unwrap();
    fixture
}

/// The rows of `query`, which has one column, together with these `columns` of its errors.
fn with_errors(query: &str, columns: &str) -> String {
    let union = format!(
        "SELECT CAST(v AS STRING) FROM ({query}) AS q (v) UNION ALL
         SELECT CONCAT_WS(' ', {columns}) FROM error_stream"
    );
    final_rows(&fixture(DIVERTING).job(&union))
}

#[test]
fn bad_rows_failed_expressions_and_late_rows_are_all_there() {
    let query = "SELECT SUM(8 / n) FROM t GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)";
    let rows =
        with_errors(query, "error_name, place, field, REPLACE(data_row, '2026-01-01 00:00:', '')");
    let rows = Vec::from_iter(rows.split(" | "));
    assert_eq!(rows[..4], ["2", "4", r#"BAD_ROW line 2 n {"n":"x"}"#, "BAD_ROW line 4 oops"]);
    assert_eq!(rows[4], r#"FAILED_EXPRESSION {"n":0,"ts":"02"}"#);
    assert!(
        rows.len() == 6 && rows[5].starts_with("LATE_ROW {") && rows[5].contains(r#""03""#),
        "{rows:?}"
    );
}

#[test]
fn every_operator_that_drops_late_rows_hands_them_over() {
    for (query, late) in [
        ("SELECT SUM(n) OVER (ORDER BY ts) FROM t", 1),
        ("SELECT n FROM TABLE(SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND))", 1),
        (
            "SELECT a.n FROM t a JOIN t b ON a.n = b.n AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '1' SECOND",
            2,
        ),
    ] {
        assert_eq!(with_errors(query, "error_name").matches("LATE_ROW").count(), late, "{query}");
    }
}

#[test]
fn an_aggregates_argument_and_an_inner_joins_condition_may_fail() {
    for (query, expected) in [
        ("SELECT SUM(n * 1000000000) FROM t WHERE n <> 1", "2000000000 | FAILED_EXPRESSION"),
        (
            "SELECT a.n FROM t a JOIN t b ON a.n = b.n AND 8 / (a.n + b.n) > 1",
            "1 | 2 | FAILED_EXPRESSION",
        ),
    ] {
        assert_eq!(with_errors(query, "error_name").replace(" | BAD_ROW", ""), expected);
    }
}

#[test]
fn a_row_without_a_time_or_a_watermark_is_set_aside() {
    let mut fixture = Fixture::new();
    let rows = "1,2026-01-01 00:00:01\n2,\n0,2026-01-01 00:00:02\n4,2026-01-01 00:00:03\n";
    std::fs::write(fixture.folder.path().join("t.csv"), rows).unwrap();
    let table = format!(
        "CREATE TABLE t (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS TIMESTAMPADD(SECOND, -4 / n, ts))
         WITH ('connector' = 'filesystem', 'path' = '$DIR/t.csv', 'format' = 'csv'{DIVERTING})"
    );
    fixture.execute(&table).unwrap();
    let query = "SELECT SUM(n) FROM t GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)
                 UNION ALL SELECT -1 FROM error_stream";
    assert_eq!(final_rows(&fixture.job(query)), "-1 | -1 | 5");
}

#[test]
fn a_row_without_a_time_is_not_taken_back() {
    let mut fixture = Fixture::new();
    let rows = r#"{"op":"c","after":{"n":1,"ts":"2026-01-01 00:00:01"}}
        {"op":"c","after":{"n":5,"ts":null}} {"op":"d","before":{"n":5,"ts":null}}"#;
    std::fs::write(fixture.folder.path().join("t.json"), rows).unwrap();
    let table = format!(
        "CREATE TABLE t (n INT PRIMARY KEY NOT ENFORCED, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = '$DIR/t.json', 'format' = 'debezium-json'{DIVERTING})"
    );
    fixture.execute(&table).unwrap();
    let query = "SELECT a.n FROM t a JOIN t FOR SYSTEM_TIME AS OF a.ts b ON a.n = b.n";
    assert_eq!(final_rows(&fixture.job(query)), "1");
}

#[test]
fn a_limit_does_not_count_rows_that_are_set_aside() {
    assert_eq!(final_rows(&fixture(DIVERTING).job("SELECT 8 / n FROM t LIMIT 3")), "2 | 4 | 8");
}

#[test]
fn a_row_that_failed_is_not_taken_back() {
    let query = "SELECT 6 / (COUNT(*) - 1) FROM t GROUP BY n / 3";
    assert_eq!(with_errors(query, "error_name").split(" | ").next(), Some("3"));
}

#[test]
fn errors_end_the_job_unless_the_table_or_the_job_says_otherwise() {
    let query = "SELECT 8 / n FROM t";
    let error = run(&fixture("").job(query)).unwrap_err().to_string();
    assert!(error.contains("t.json, line 2, field `n`") && error.contains("'on-error'"), "{error}");
    let by_default = format!("SET 'table.on-error' = 'error-stream'; {query}");
    assert_eq!(final_rows(&fixture("").job(&by_default)), "2 | 4 | 8");
    assert!(run(&fixture(", 'on-error' = 'fail'").job(&by_default)).is_err());
}

#[test]
fn an_error_stream_that_nothing_can_reach_is_refused() {
    for (query, message) in [
        ("SELECT * FROM error_stream", "STATEMENT SET"),
        ("SELECT usr FROM clicks UNION ALL SELECT message FROM error_stream", "no row can reach"),
    ] {
        let job = Fixture::new().job(query);
        let error =
            job.graph(Some(std::sync::Arc::new(super::Collector::default()))).err().unwrap();
        assert!(error.to_string().contains(message), "{error}");
    }
}
