use super::*;

#[test]
fn names_match_exactly_or_else_in_any_case() {
    assert_rows("SELECT USR, Page.URI FROM Clicks AS C WHERE c.N = 1", "a /x");
    assert_rows("SELECT x, X FROM (VALUES (1, 2)) t (x, X)", "1 2");
    let job = Fixture::new().job("SELECT USR, usr, n + 1, page.uri FROM clicks");
    let names: Vec<_> =
        job.results().unwrap().schema.fields().iter().map(|it| it.name().clone()).collect();
    assert_eq!(names, ["usr", "usr0", "EXPR$2", "uri"]);
}

#[test]
fn in_and_not_in_follow_the_logic_of_nulls() {
    assert_rows("SELECT x FROM l WHERE x NOT IN (SELECT x FROM r)", "");
    assert_rows("SELECT x FROM l WHERE x NOT IN (SELECT x FROM r WHERE x > 0)", "2");
    assert_rows(
        "SELECT x FROM l WHERE x NOT IN (SELECT x FROM r WHERE x > 9)",
        "1 | 1 | 1 | 2 | null",
    );
    assert_rows("SELECT DISTINCT x, x IN (SELECT x FROM r) FROM l", "1 true | 2 null | null null");
    assert_rows(
        "SELECT DISTINCT x FROM l WHERE x > ALL (SELECT x FROM r WHERE x < 3) OR x IS NULL",
        "2 | null",
    );
    assert_rows(
        "SELECT n FROM clicks WHERE (usr, n) NOT IN (VALUES ('a', 1), ('b', 4))",
        "2 | 3 | 5",
    );
}

#[test]
fn subqueries_can_be_correlated() {
    assert_rows(
        "SELECT DISTINCT x, (SELECT COUNT(*) FROM r WHERE r.x > l.x OR l.x IS NULL) FROM l",
        "1 1 | 2 1 | null 4",
    );
    assert_rows("SELECT x FROM r WHERE 0 < (SELECT COUNT(*) FROM l WHERE l.x + 1 = r.x)", "3");
    assert_rows(
        "SELECT usr, (SELECT COUNT(*) + 1 FROM clicks c WHERE c.usr = u.usr) FROM users u",
        "a 3 | c 1",
    );
    assert_rows(
        "SELECT n FROM clicks c WHERE n = (SELECT MAX(n) FROM clicks WHERE usr = c.usr)",
        "3 | 5",
    );
    assert_rows(
        "SELECT n, (SELECT tier FROM users WHERE usr = c.usr) FROM clicks c WHERE n < 3",
        "1 pro | 2 null",
    );
    assert_rows(
        "SELECT u.usr, n FROM users u LEFT JOIN LATERAL (SELECT n FROM clicks WHERE usr = u.usr ORDER BY n DESC LIMIT 1) ON TRUE",
        "a 3 | c null",
    );
}

#[test]
fn a_subquery_used_as_a_value_must_give_one_row() {
    let mut fixture = Fixture::new();
    let error = run(&fixture.job("SELECT (SELECT x FROM r) FROM users")).unwrap_err();
    assert!(error.to_string().contains("more than one row"), "{error}");
}

#[test]
fn set_operations_count_duplicates_and_match_nulls() {
    assert_rows("SELECT x FROM l INTERSECT SELECT x FROM r", "1 | null");
    assert_rows("SELECT x FROM l INTERSECT ALL SELECT x FROM r", "1 | 1 | null");
    assert_rows("SELECT x FROM l EXCEPT SELECT x FROM r", "2");
    assert_rows("SELECT x FROM l EXCEPT ALL SELECT x FROM r", "1 | 2");
    assert_rows(
        "SELECT x FROM l UNION SELECT 2.5 UNION SELECT x FROM r ORDER BY x DESC LIMIT 2",
        "2.5 | 3.0",
    );
}

#[test]
fn grouping_sets_blank_keys_but_not_arguments() {
    assert_rows(
        "SELECT x, GROUPING(x), SUM(x) FROM r GROUP BY ROLLUP (x)",
        "1 0 2 | 3 0 3 | null 0 null | null 1 5",
    );
    assert_rows("SELECT COUNT(*) FROM l HAVING 1 = 0", "");
    assert_rows("SELECT COUNT(*) FROM l WHERE 1 = 0", "0");
    assert_rows("SELECT x + 1 AS y, COUNT(*) AS c FROM l GROUP BY 1 HAVING c > 1", "2 3");
}

#[test]
fn a_total_exists_without_rows() {
    let rollup = |rows, having| {
        format!(
            "SELECT x, GROUPING(x), COUNT(*), COUNT(*) FILTER (WHERE x IS NULL), COUNT(DISTINCT x), MAX(1)
            FROM r WHERE {rows} GROUP BY ROLLUP (x) HAVING {having}"
        )
    };
    assert_rows(&rollup("x > 9", "TRUE"), "null 1 0 0 0 null");
    assert_rows(&rollup("1 = 0", "TRUE"), "null 1 0 0 0 null");
    assert_rows(&rollup("x > 9", "x IS NOT NULL"), "");
    assert_rows(&rollup("TRUE", "GROUPING(x) = 1"), "null 1 4 1 2 1");
    assert_rows(
        "SELECT COUNT(*) FROM clicks WHERE n > 9 GROUP BY GROUPING SETS ((), usr, ())",
        "0 | 0",
    );
}

#[test]
fn the_last_window_of_a_year_has_that_years_date() {
    assert_rows(
        "CREATE TABLE t (ts TIMESTAMP(3), et AS ts - INTERVAL '1' MINUTE, WATERMARK FOR et AS et - INTERVAL '1' MINUTE)
        WITH ('connector' = 'filesystem', 'path' = '$DIR/clicks.json', 'format' = 'json');
        SELECT STREAM CAST(ROWTIME AS DATE), MONTH(FLOOR(ROWTIME TO MONTH)), EXTRACT(YEAR FROM ROWTIME),
          DAYOFMONTH(ROWTIME), HOUR(ROWTIME), COUNT(*)
        FROM t GROUP BY FLOOR(ROWTIME TO MINUTE)",
        "2025-12-31 12 2025 31 23 5",
    );
}

#[test]
fn a_temporal_join_takes_back_what_an_old_row_met() {
    let mut fixture = Fixture::new();
    let change = |op, n, second| {
        let (row, side) = (
            format!(r#"{{"usr":"a","k":{n},"ts":"2026-01-01 00:00:{second}"}}"#),
            if op == "d" { "before" } else { "after" },
        );
        format!(r#"{{"op":"{op}","{side}":{row}}}"#)
    };
    let (late, never_joined) = (change("c", 9, "03"), change("d", 9, "03"));
    let orders =
        [change("c", 7, "02"), change("c", 8, "20"), late, change("d", 7, "02"), never_joined];
    std::fs::write(fixture.folder.path().join("orders.json"), orders.join("\n")).unwrap();
    let job = fixture.job(
        "CREATE TABLE orders (usr STRING, k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = '$DIR/orders.json', 'format' = 'debezium-json');
        SELECT k, n FROM orders o JOIN clicks FOR SYSTEM_TIME AS OF o.ts c ON o.usr = c.usr",
    );
    assert_eq!(final_rows(&job), "8 3");
}

#[test]
fn using_merges_columns() {
    assert_rows(
        "SELECT * FROM users FULL JOIN (SELECT usr, n FROM clicks WHERE n < 3) USING (usr)",
        "a pro 1 | b null 2 | c free null",
    );
    assert_rows(
        "SELECT tier, n FROM users NATURAL RIGHT JOIN clicks WHERE n < 3",
        "null 2 | pro 1",
    );
}

#[test]
fn collections_are_unnested() {
    assert_rows(
        "SELECT n, tag, i FROM clicks, UNNEST(tags) WITH ORDINALITY t (tag, i)",
        "1 p 1 | 1 q 2 | 4 p 1",
    );
    assert_rows(
        "SELECT n, t FROM clicks LEFT JOIN UNNEST(tags) t ON TRUE WHERE n IN (2, 3)",
        "2 null | 3 null",
    );
    assert_rows(
        "SELECT tags, t FROM clicks LATERAL VIEW explode(tags) e AS t WHERE n = 4",
        "[p] p",
    );
    assert_rows("SELECT * FROM UNNEST(MAP['a', 1])", "a 1");
}

#[test]
fn columns_turn_into_rows_and_back() {
    assert_rows(
        "SELECT * FROM (SELECT usr, n FROM clicks) PIVOT (SUM(n) s, COUNT(*) c FOR usr IN ('a', 'b'))",
        "4 2 7 2",
    );
    assert_rows(
        "SELECT * FROM (SELECT 1 k, 2 a, CAST(NULL AS INT) b) UNPIVOT (v FOR name IN (a, b))",
        "1 a 2",
    );
}

#[test]
fn rows_that_a_filter_removes_still_move_the_watermark() {
    assert_rows(
        "SELECT window.start, SUM(n) FROM clicks WHERE usr = 'b' GROUP BY window(ts, '10 seconds')",
        "00:00 2",
    );
}

#[test]
fn no_row_is_late_in_batch_mode_or_without_a_watermark() {
    let query =
        "SELECT window.start, SUM(n) FROM clicks WHERE usr = 'b' GROUP BY window(ts, '10 seconds')";
    assert_rows(&format!("SET 'execution.runtime-mode' = 'batch'; {query}"), "00:00 7");
    assert_rows(&query.replace("clicks", "'$DIR/clicks.json'"), "00:00 7");
}

#[test]
fn sessions_need_no_aggregate() {
    assert_rows(
        "SELECT n, window_start, window_end FROM SESSION(DATA => TABLE clicks, GAP => INTERVAL '5' SECOND, TIMECOL => DESCRIPTOR(ts)) WHERE n < 4",
        "1 00:01 00:09 | 2 00:01 00:09 | 3 00:12 00:17",
    );
}

#[test]
fn kinesis_windows_name_their_bounds() {
    assert_rows(
        "SELECT STREAM STEP(ROWTIME BY INTERVAL '30' SECOND), ROWTIME, COUNT(*) FROM clicks GROUP BY STEP(ROWTIME BY INTERVAL '30' SECOND)",
        "00:00 00:30 3 | 00:30 01:00 1",
    );
    assert_rows(
        "SELECT STREAM ROWTIME, SUM(n) FROM clicks WHERE usr = 'a' WINDOWED BY STAGGER (PARTITION BY usr RANGE INTERVAL '10' SECOND)",
        "00:11 1 | 00:22 3",
    );
}

#[test]
fn a_rounded_rowtime_is_the_period_of_the_windows_rows() {
    for zone in ["UTC", "Asia/Kolkata"] {
        for time in ["ts", "CAST(ts AS TIMESTAMP_LTZ(3))"] {
            let script = format!(
                "SET 'table.local-time-zone' = '{zone}';
                CREATE TABLE t (ts TIMESTAMP(3), et AS {time}, WATERMARK FOR et AS et - INTERVAL '1' MINUTE)
                WITH ('connector' = 'filesystem', 'path' = '$DIR/clicks.json', 'format' = 'json');
                SELECT STREAM MINUTE(FLOOR(ROWTIME TO MINUTE)), MINUTE(STEP(ROWTIME BY INTERVAL '1' MINUTE)), COUNT(*)
                FROM t GROUP BY STEP(ROWTIME BY INTERVAL '30' SECOND)"
            );
            assert_rows(&script, "0 0 1 | 0 0 4");
        }
    }
}

#[test]
fn steps_follow_the_local_clock() {
    assert_rows(
        "SET 'table.local-time-zone' = 'Asia/Kolkata';
        SELECT DISTINCT CAST(STEP(CAST(ts AS TIMESTAMP_LTZ(3)) BY INTERVAL '1' DAY) AS TIMESTAMP(3)) FROM clicks",
        "00:00",
    );
}

#[test]
fn the_output_mode_decides_what_leaves() {
    let changes = |mode: &str, query: &str| {
        let mut fixture = Fixture::new();
        let job = fixture.job(&format!("SET 'table.exec.output-mode' = '{mode}'; {query}"));
        (job.results().unwrap().retracts, final_rows(&job))
    };
    let windows = "SELECT COUNT(*) FROM clicks GROUP BY window(ts, '30 seconds')";
    assert_eq!(changes("append", "SELECT SUM(n) FROM clicks"), (false, "15".into()));
    assert_eq!(changes("append", windows), (false, "1 | 3".into()));
    assert_eq!(changes("update", windows), (true, "1 | 3".into()));
    assert_eq!(changes("complete", windows), (true, "1 | 3".into()));
}

#[test]
fn long_chains_run() {
    assert_rows(&format!("SELECT n{} FROM clicks WHERE n = 1", " + n".repeat(99)), "100");
    assert_rows(&format!("SELECT x FROM l WHERE x = 2{}", " OR x = 7".repeat(900)), "2");
    assert_rows(
        &format!("SELECT COUNT(*) FROM (SELECT 1{})", " UNION ALL SELECT 1".repeat(300)),
        "301",
    );
    assert_rows(
        &format!("{}SELECT 0 x{}", "SELECT x + 1 x FROM (".repeat(99), ")".repeat(99)),
        "99",
    );
}

#[test]
fn a_retraction_repeats_the_volatile_values_of_its_row() {
    let changes = "CREATE TABLE changes (k INT) WITH ('connector' = 'filesystem', 'path' = '$DIR/c', 'format' = 'debezium-json');";
    let mut fixture = Fixture::new();
    let log = r#"{"op":"c","after":{"k":1}} {"op":"c","after":{"k":1}} {"op":"u","before":{"k":1},"after":{"k":2}}"#;
    std::fs::write(fixture.folder.path().join("c"), log).unwrap();
    let rows = final_rows(&fixture.job(&format!("{changes} SELECT k, UUID() FROM changes")));
    assert_eq!(rows.split(" | ").map(|row| &row[..1]).collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn a_limit_ends_an_endless_table() {
    assert_rows("SELECT COUNT(*) FROM (SELECT k + 0 FROM endless LIMIT 7 OFFSET 2)", "7");
}

#[test]
fn late_rows_can_be_selected() {
    assert_rows(
        "SELECT n, CURRENT_WATERMARK(ts) FROM (SELECT * FROM clicks) WHERE ts <= CURRENT_WATERMARK(ts)",
        "5 00:30",
    );
    assert_rows("SELECT n FROM clicks WHERE CURRENT_WATERMARK(ts) IS NULL", "1");
}

#[test]
fn an_aggregate_can_be_looked_for_in_a_subquery() {
    assert_rows(
        "SELECT x FROM l GROUP BY x HAVING COUNT(*) >= ALL (SELECT COUNT(*) FROM l GROUP BY x)",
        "1",
    );
    assert_rows(
        "SELECT x, COUNT(*) IN (SELECT x FROM r WHERE x > 1) FROM l GROUP BY x",
        "1 true | 2 false | null false",
    );
}

#[test]
fn the_finest_rounded_time_is_the_window() {
    let query = "SELECT STREAM STEP(ts BY INTERVAL '1' HOUR), COUNT(*) FROM clicks
        GROUP BY STEP(ts BY INTERVAL '1' HOUR), STEP(ROWTIME BY INTERVAL '30' SECOND)";
    assert!(plan(query).contains("in TUMBLE(30s)"));
    assert_rows(query, "00:00 1 | 00:00 3");
}

#[test]
fn a_spark_window_can_be_over_another() {
    assert_rows(
        "SELECT window, SUM(c) FROM (SELECT window(ts, '10 seconds') AS window, COUNT(*) c FROM clicks GROUP BY window)
         GROUP BY window(window, '30 seconds')",
        "{start: 00:00, end: 00:30} 3 | {start: 00:30, end: 01:00} 1",
    );
}
