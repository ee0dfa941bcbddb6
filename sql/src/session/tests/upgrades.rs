//! Which edits of a script keep its state.

use millrace_runtime::graph::Graph;
use millrace_runtime::testing::state_owners;

use super::Fixture;

const SINKS: &str = "
CREATE TABLE a (usr STRING, n BIGINT) WITH ('connector' = 'blackhole');
CREATE TABLE b (usr STRING, n BIGINT) WITH ('connector' = 'blackhole');";

/// Each of `inserts` is what follows `INSERT INTO`.
fn graph(inserts: &[&str]) -> Graph {
    let inserts: String = inserts.iter().map(|it| format!("INSERT INTO {it};")).collect();
    let script = format!("{SINKS} EXECUTE STATEMENT SET BEGIN {inserts} END");
    Fixture::new().job(&script).graph(None).unwrap()
}

fn keeps_state(before: &str, after: &str) -> bool {
    state_owners(&graph(&[before]), &graph(&[after])).is_ok()
}

/// Checks each edit of `insert`, which replaces a part of its text.
#[track_caller]
fn assert_edits(insert: &str, harmless: &[(&str, &str)], harmful: &[(&str, &str)]) {
    for (edits, expected) in [(harmless, true), (harmful, false)] {
        for (old, new) in edits {
            let edited = insert.replace(old, new);
            assert!(edited != insert && keeps_state(insert, &edited) == expected, "{edited}");
        }
    }
}

#[test]
fn an_aggregate_keeps_its_state_until_that_would_mean_something_else() {
    assert_edits(
        "a SELECT usr, SUM(100 / n) FROM clicks GROUP BY usr",
        &[
            ("a SELECT", "b SELECT"),
            ("clicks", "clicks c WHERE c.page.uri <> '/x'"),
            ("usr, SUM(100 / n)", "UPPER(usr) AS who, 1 + SUM(100 / n)"),
            ("/ n", "/ NULLIF(n, 0)"),
            ("BY usr", "BY usr HAVING SUM(100 / n) > 3"),
        ],
        &[
            ("SUM", "MAX"),
            ("100", "200"),
            ("/", "*"),
            ("/ n", "/ page.size.w"),
            ("usr", "LOWER(usr)"),
            ("usr", "page.uri"),
        ],
    );
    assert_edits(
        "a SELECT 'all', COUNT(*) FROM (SELECT usr FROM clicks GROUP BY usr HAVING SUM(n) > 3)",
        &[("'all'", "'every'")],
        &[("> 3", "> 4")],
    );
}

#[test]
fn windows_joins_and_rankings_keep_theirs_likewise() {
    let filter = ("FROM clicks", "FROM (SELECT * FROM clicks WHERE page.size.h > 1)");
    assert_edits(
        "a SELECT usr, COUNT(*) FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '5' SECOND))
         GROUP BY usr, window_start, window_end",
        &[("a SELECT", "b SELECT"), ("GROUP", "WHERE n > 1 GROUP")],
        &[("'5'", "'6'")],
    );
    assert_edits(
        "a SELECT tier, n FROM clicks c JOIN users u ON c.usr = u.usr",
        &[filter, ("tier, n", "LOWER(tier), n + 1"), ("= u.usr", "= u.usr WHERE n > 2")],
        &[("JOIN", "LEFT JOIN"), ("tier, n", "tier, page.size.w"), ("ON c.usr", "ON c.page.uri")],
    );
    assert_edits(
        "a SELECT usr, n FROM (SELECT usr, n, ROW_NUMBER() OVER (PARTITION BY usr ORDER BY n DESC) r
         FROM clicks) WHERE r <= 2",
        &[filter],
        &[("DESC", "ASC"), ("<= 2", "<= 3")],
    );
}

#[test]
fn operators_that_differ_only_in_their_filters_never_swap_state() {
    let count = |sink: &str, n: u8| {
        format!("{sink} SELECT usr, COUNT(*) FROM clicks WHERE n > {n} GROUP BY usr")
    };
    let before = graph(&[&count("a", 1), &count("b", 2)]);
    let sinks = |after: [(&str, u8); 2]| {
        let [first, second] = after.map(|(sink, n)| count(sink, n));
        let owners = state_owners(&before, &graph(&[&first, &second])).ok()?;
        let sink = |name: &str| Some(name.split_once(" for ")?.1[..1].to_owned());
        Some(
            owners
                .iter()
                .filter_map(|(old, new)| Some(sink(old)? + &sink(new)?))
                .collect::<String>(),
        )
    };
    assert_eq!(sinks([("b", 2), ("a", 1)]).unwrap(), "aabb");
    assert_eq!(sinks([("b", 4), ("a", 3)]).unwrap(), "aabb");
    assert_eq!(sinks([("a", 2), ("b", 1)]).unwrap(), "abba");
    assert_eq!(sinks([("a", 3), ("a", 4)]), None);
}
