use std::collections::BTreeMap;

use millrace::prelude::*;
use millrace::testing::TestJob;
use millrace::{Result, Stored, collect};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Change, Retract, Sql};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Colour {
    Red,
    Green,
    Blue,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Id(u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Everything {
    id: Id,
    flags: (bool, i8, u8, u16),
    ratio: f32,
    huge: f64,
    initial: char,
    colours: Vec<Option<Colour>>,
    bytes: Vec<u8>,
    tags: BTreeMap<String, Vec<i32>>,
    inner: Option<(String, Colour)>,
}

/// The rows of `query` over `rows`, which it knows as `t`.
fn select<T: Stored + Sync, U: Stored>(rows: Vec<T>, query: &str) -> Result<Vec<U>, String> {
    let selected = collect(|job| {
        let mut sql = Sql::new(job);
        sql.view("t", job.source("rows", rows))?;
        sql.scalar("Repeated", |(text, times): (String, u8)| Ok(text.repeat(times.into())))?;
        sql.scalar("or_zero", |n: Option<i64>| Ok(n.unwrap_or(0)))?;
        sql.scalar("number", |text: String| Ok(text.parse::<i32>()?))?;
        sql.scalar("answer", |()| Ok(42))?;
        sql.aggregate("weighted", Weighted)?;
        sql.query("query", query)
    });
    selected.map_err(|error| error.to_string())
}

#[test]
fn values_of_every_kind_come_back_as_they_went() {
    let full = Everything {
        id: Id(i64::MAX as u64),
        flags: (true, -128, 255, 65535),
        ratio: 0.1,
        huge: f64::NEG_INFINITY,
        initial: '한',
        colours: vec![Some(Colour::Blue), None, Some(Colour::Red)],
        bytes: vec![0, 255, 251],
        tags: [("a".into(), vec![1, -1]), (String::new(), vec![])].into(),
        inner: Some(("é".repeat(300), Colour::Green)),
    };
    let (colours, bytes, tags, inner) = Default::default();
    let rows = vec![Everything { colours, bytes, tags, inner, ..full.clone() }, full];
    assert_eq!(select(rows.clone(), "SELECT * FROM t"), Ok(rows.clone()));
    assert_eq!(
        select(rows, "SELECT colours[1], t.`inner`.f1, CARDINALITY(tags) FROM t"),
        Ok(vec![(None, None, 0), (Some("Blue".to_owned()), Some(Colour::Green), 2)])
    );
    let query = "SELECT 1.50, 1.50, TIMESTAMP '1969-12-31 23:59:59.9995', DATE '2020-02-29' FROM t";
    let expected = (1.5, "1.50".to_owned(), -1, "2020-02-29".to_owned());
    assert_eq!(select(vec![0], query), Ok(vec![expected]));
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    #[derive(Debug, Clone, Serialize, Deserialize)]
    struct Total {
        total: u8,
    }
    #[derive(Debug, Clone, Serialize, Deserialize)]
    struct Tree(Vec<Tree>);

    for (query, problem) in [
        ("SELECT f0 AS totl FROM t", "`total` needs one column of its name; did you mean `totl`?"),
        ("SELECT 'a' AS TOTAL FROM t", "`TOTAL` is STRING in SQL and SMALLINT in Rust"),
        ("SELECT f0 * 300 AS total FROM t", "`total` is out of range: 300 does not fit in u8"),
        ("SELECT NULLIF(f0, 1) AS total FROM t", "`total` is NULL. Use an Option"),
        ("SELECT COUNT(*) AS total FROM t", "Read it with `changes`"),
        ("SELECT nothing FROM t", "line 1, column 8"),
        ("SELECT repeated(f0, 1) FROM t", "`argument 1` is INT in SQL and STRING in Rust"),
        ("SELECT repeated('a') FROM t", "SQL gives 1 values where Rust takes 2"),
        ("SELECT repeatd('a', 1) FROM t", "REPEATED"),
        ("SELECT number('x') AS total FROM t", "invalid digit"),
        ("SELECT weighted(DISTINCT f0, 1) FROM t", "does not take DISTINCT"),
        ("SELECT weighted(n, 1) FROM (SELECT COUNT(*) AS n FROM t)", "Implement `Retract`"),
        ("DROP TABLE t", "one SELECT"),
    ] {
        let refusal = select::<_, Total>(vec![1], query).unwrap_err();
        assert!(refusal.contains(problem), "{query}: {refusal}");
    }
    let refusal = |outcome: Result<Vec<u8>, String>| outcome.unwrap_err();
    assert!(refusal(select(vec![u64::MAX], "SELECT f0 FROM t")).contains("not fit in BIGINT"));
    assert!(refusal(select(vec![Tree(vec![])], "SELECT 1")).contains("holds itself"));
    assert!(refusal(select(vec![Change::Insert(1)], "SELECT 1")).contains("an enum with data"));
    let taken = collect(|job| {
        Sql::new(job).scalar("upper", |n: u8| Ok(n))?;
        Ok(job.source("rows", [0]))
    });
    assert!(taken.unwrap_err().to_string().contains("already a function"));
}

#[test]
fn a_scalar_function_sees_a_null_only_through_an_option() {
    let query = "SELECT REPEATED('ab', f0), or_zero(f0), or_zero(NULL), answer() FROM t";
    let expected = vec![(Some("abab".to_owned()), 2, 0, 42), (None, 0, 0, 42)];
    assert_eq!(select(vec![Some(2), None], query), Ok(expected));
}

/// The sum of the products of two arguments.
struct Weighted;

impl Aggregate<(i64, i64)> for Weighted {
    type Accumulator = i64;
    type Output = i64;

    fn create(&self) -> i64 {
        0
    }

    fn add(&self, sum: &mut i64, (value, weight): &(i64, i64)) -> Result<()> {
        self.merge(sum, &value.checked_mul(*weight).ok_or("too heavy")?)
    }

    fn merge(&self, sum: &mut i64, other: &i64) -> Result<()> {
        *sum += other;
        Ok(())
    }

    fn result(&self, sum: i64) -> Result<i64> {
        Ok(sum)
    }
}

impl Retract<(i64, i64)> for Weighted {
    fn retract(&self, sum: &mut i64, (value, weight): &(i64, i64)) -> Result<()> {
        self.add(sum, &(-value, *weight))
    }
}

/// A key, a time and an amount.
type Event = (u8, Timestamp, i64);

fn events(random: &mut StdRng, most_behind: i64) -> Vec<Event> {
    let event = |n: i64| {
        let time = 1000 * n - random.random_range(0..=most_behind);
        (random.random_range(0..4), time, random.random_range(-9..10))
    };
    (0..120).map(event).collect()
}

/// Feeds `events` in three parts, at a new parallelism each. Gives the sorted output and late rows.
fn run<U: Stored + Ord>(
    events: &[Event],
    random: &mut StdRng,
    describe: impl Fn(&mut Sql) -> Result<Stream<U>> + 'static,
) -> (Vec<U>, u64) {
    let mut job = TestJob::new(move |events: Stream<Event>| {
        let mut sql = Sql::new(events.job());
        sql.view("t", events.event_time(|event| event.1, Watermarks::lag(secs(2)))).unwrap();
        sql.retracting_aggregate("weighted", Weighted).unwrap();
        describe(&mut sql).unwrap()
    });
    let mut output = Vec::new();
    for part in events.chunks(40) {
        output.extend(job.restart(random.random_range(1..4)).feed(part.to_vec()).output().unwrap());
    }
    let late_rows = job.late_rows();
    output.extend(job.finish().unwrap());
    output.sort();
    (output, late_rows)
}

#[test]
fn event_time_and_lateness_cross_over_in_both_directions() {
    let mut random = StdRng::seed_from_u64(1);
    let events = events(&mut random, 12_000);
    let (mut sums, mut late_rows, mut watermark) = (BTreeMap::new(), 0, i64::MIN);
    for &(key, time, amount) in &events {
        let end = (time.div_euclid(10_000) + 1) * 10_000;
        match end - 1 > watermark {
            true => *sums.entry((key, end)).or_default() += 3 * amount,
            false => late_rows += 1,
        }
        watermark = watermark.max(time - 2001);
    }
    let expected = (Vec::<((u8, i64), i64)>::from_iter(sums), late_rows);
    assert!(late_rows > 0);

    let in_rust = |rows: Stream<Event>| {
        let windows = rows.key_by(|row| row.0).window(Tumbling::new(secs(10)));
        let sums = windows.aggregate("sums", Sum::of(|row: &Event| row.2));
        sums.map(|sum| ((sum.key, sum.end), sum.value))
    };
    let windows_after_sql =
        move |sql: &mut Sql| sql.query("tripled", "SELECT f0, rowtime, 3 * f2 FROM t").map(in_rust);
    assert_eq!(run(&events, &mut random, windows_after_sql), expected);

    let query = "SELECT f0, window_time, weighted(f2, 3)
                 FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(rowtime), INTERVAL '10' SECOND))
                 GROUP BY f0, window_start, window_end, window_time";
    let windows_on_both_sides = move |sql: &mut Sql| sql.query("windows", query).map(in_rust);
    assert_eq!(run(&events, &mut random, windows_on_both_sides), expected);
}

#[test]
fn changes_cross_over_and_an_aggregate_takes_them_back() {
    for seed in 0..2 {
        let mut random = StdRng::seed_from_u64(seed);
        let events = events(&mut random, 0);
        let (changes, _) = run(&events, &mut random, |sql| {
            let sums = sql.changes::<(u8, i64)>("sums", "SELECT f0, SUM(f2) FROM t GROUP BY f0")?;
            sql.view_of_changes("sums", sums)?;
            let query = "SELECT MOD(f1, 3), weighted(f1, f0) FROM sums GROUP BY MOD(f1, 3)";
            sql.changes::<(i64, i64)>("groups", query)
        });
        let mut table = BTreeMap::<_, i32>::new();
        for change in changes {
            match change {
                Change::Insert(row) => *table.entry(row).or_default() += 1,
                Change::Retract(row) => *table.entry(row).or_default() -= 1,
            }
        }
        table.retain(|_, copies| *copies != 0);

        let mut groups = BTreeMap::<i64, i64>::new();
        for key in 0..4 {
            let sum: i64 = events.iter().filter(|event| event.0 == key).map(|event| event.2).sum();
            *groups.entry(sum % 3).or_default() += sum * i64::from(key);
        }
        assert_eq!(table, groups.into_iter().map(|row| (row, 1)).collect());
    }
}

#[test]
fn an_aggregate_slides_over_a_frame() {
    let mut random = StdRng::seed_from_u64(2);
    let events = events(&mut random, 0);
    let query = "SELECT f1, weighted(f2, f0)
                 OVER (PARTITION BY f0 ORDER BY rowtime ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)
                 FROM t";
    let (sums, _) = run(&events, &mut random, move |sql| sql.query::<(i64, i64)>("over", query));
    let sum_at = |(row, &(key, time, _)): (usize, &Event)| {
        let frame = events[..=row].iter().rev().filter(|event| event.0 == key).take(3);
        (time, frame.map(|event| event.2 * i64::from(key)).sum())
    };
    assert_eq!(sums, Vec::from_iter(events.iter().enumerate().map(sum_at)));
}

#[test]
fn an_aggregates_error_fails_the_job() {
    let query = "SELECT weighted(f0, f0) OVER (ORDER BY PROCTIME()) FROM t";
    assert!(select::<_, i64>(vec![i64::MAX], query).unwrap_err().contains("too heavy"));
}

#[test]
fn a_script_reads_and_writes_files_within_the_job() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let rows = "1,1970-01-01 00:00:11\n2,1970-01-01 00:00:25\n4,1970-01-01 00:00:12\n";
    std::fs::write(folder.path().join("in.csv"), rows).unwrap();
    let sums = collect(|job| {
        let mut sql = Sql::new(job);
        sql.execute(&format!(
            "SET 'execution.checkpointing.dir' = '{path}/checkpoints';
             CREATE TABLE input (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = '{path}/in.csv', 'format' = 'csv');
             CREATE TABLE output (n INT)
             WITH ('connector' = 'filesystem', 'path' = '{path}/out', 'format' = 'csv');"
        ))?;
        let rows = sql.query::<(i32, Timestamp)>("rows", "SELECT * FROM input")?;
        let windows = rows.key_by(|_| ()).window(Tumbling::new(secs(10)));
        let sums = windows.reduce("sums", |a, b| (a.0 + b.0, a.1)).map(|sum| sum.value.0);
        sql.view("sums", sums.clone())?;
        sql.execute("INSERT INTO output SELECT f0 FROM sums; INSERT INTO output VALUES (7)")?;
        Ok(sums)
    });
    assert_eq!(sums.unwrap(), [1, 2]);
    let files = std::fs::read_dir(folder.path().join("out")).unwrap();
    let text = String::from_iter(files.flat_map(|file| std::fs::read_to_string(file?.path())));
    let mut lines = Vec::from_iter(text.lines());
    lines.sort();
    assert_eq!(lines, ["1", "2", "7"]);
    assert!(folder.path().join("checkpoints").exists());
}
