use super::*;

#[track_caller]
fn assert_has(script: &str, part: &str) {
    let plan = plan(script);
    assert!(plan.contains(part), "no `{part}` in\n{plan}");
}

#[test]
fn only_what_is_used_is_read() {
    assert_eq!(
        plan("SELECT page.size.w FROM clicks"),
        "Select w\n  Project page.size.w AS w\n    Scan clicks (page(size(w)))\n"
    );
    assert_rows("SELECT page.size.w, page.uri FROM clicks WHERE n = 1", "1 /x");
    assert_has("SELECT page, page.uri FROM clicks", "page(uri, size(w, h))");
}

#[test]
fn inserts_share_a_scan_and_equal_parts() {
    let plan = plan(
        "CREATE TABLE a (usr STRING, n BIGINT) WITH ('connector' = 'blackhole'); CREATE TABLE b LIKE a;
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO a SELECT usr, COUNT(*) FROM clicks GROUP BY usr;
           INSERT INTO b SELECT UPPER(u), c FROM (SELECT c.usr u, COUNT(*) c FROM clicks c GROUP BY c.usr);
           INSERT INTO counts SELECT page.uri, n FROM clicks;
         END",
    );
    assert_eq!(
        (plan.matches("Scan").count(), plan.matches("GroupAggregate").count()),
        (1, 1),
        "{plan}"
    );
}

#[test]
fn grouping_sets_copy_a_row_before_it_has_windows() {
    assert_has(
        "SELECT COUNT(*) FROM HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' DAY)
         GROUP BY window_start, window_end, ROLLUP (usr, n)",
        "in HOP(1s, 1day) on ts",
    );
}

#[test]
fn joins_forget_rows_where_their_condition_lets_them() {
    let join =
        |on: &str| format!("SELECT a.n FROM clicks a, clicks b WHERE a.usr = b.usr AND {on}");
    assert_has(&join("a.ts > b.ts AND b.ts + INTERVAL '1' MINUTE >= a.ts"), "BETWEEN 1ms AND 1m");
    assert_has(&join("a.ts > b.ts"), " Join INNER");
    assert_has(
        "SELECT 1 FROM l, r WHERE (l.x = r.x AND l.x > 1) OR (l.x = r.x AND r.x < 0)",
        "INNER EXPR$0 = EXPR$0 AND",
    );
    assert_has(
        &join("CAST(a.ts AS TIMESTAMP(3)) BETWEEN b.ts AND b.ts + INTERVAL '1' MINUTE"),
        " Join INNER",
    );
    assert_has("SELECT k FROM endless LEFT JOIN l ON k = x", "StaticJoin LEFT k = EXPR$0\n");
}

#[test]
fn a_stream_keeps_its_time_through_a_static_table() {
    assert_has(
        "SELECT tier, COUNT(*) FROM users JOIN clicks USING (usr) GROUP BY tier, TUMBLE(ts, INTERVAL '1' MINUTE)",
        "in TUMBLE(1m) on ts\n",
    );
}

#[test]
fn a_filter_on_a_rank_makes_a_top_n() {
    let ranked = |order: &str, test: &str| {
        format!(
            "SELECT n FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY usr ORDER BY {order}) r FROM clicks) WHERE {test}"
        )
    };
    assert_has(&ranked("n", "3 >= r AND r > 1"), "TopN RowNumber 2 to 3");
    assert_has(&ranked("ts DESC", "r = 1"), "Deduplicate last");
    assert_has(&ranked("ts", "r > 1"), "Over ROW_NUMBER()");
}

#[test]
fn a_filter_on_a_windows_bounds_leaves_it_sliced() {
    assert_has(
        "SELECT COUNT(*) FROM HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' DAY)
         WHERE HOUR(window_start) = 0 AND n > 1 GROUP BY window_start, window_end",
        "WindowAggregate COUNT(*) in HOP(1s, 1day) on ts",
    );
}

#[test]
fn a_sink_with_another_key_gets_one_row_for_each() {
    let insert = |key: &str| {
        plan(&format!(
            "CREATE TABLE t (usr STRING, n BIGINT, PRIMARY KEY ({key}) NOT ENFORCED) WITH ('connector' = 'print');
             INSERT INTO t SELECT usr, COUNT(*) FROM clicks GROUP BY usr"
        ))
    };
    assert!(insert("n").contains("Materialize") && !insert("usr").contains("Materialize"));
}

#[test]
fn a_hint_gives_state_its_lifetime() {
    let query =
        "SELECT /*+ BROADCAST(c), STATE_TTL('c' = '1 d') */ DISTINCT usr FROM clicks c WHERE n > 4";
    assert_has(query, "StateTtl 1day");
    assert_rows(query, "b");
    let error = Fixture::new().execute(&query.replace("'c'", "'clicks'")).unwrap_err();
    assert!(error.message.contains("unknown table in STATE_TTL `clicks`"), "{error}");
}
