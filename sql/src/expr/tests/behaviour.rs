//! Errors, lazy branches, and what the planner relies on.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Int32Type};
use datafusion_expr::ExprSchemable;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Table;
use crate::expr::{assign, compile, floor_to, time_offset};
use crate::types::type_name;

fn table() -> Table {
    Table::new(vec![
        ("n", Arc::new(Int32Array::from(vec![Some(0), Some(5), None, Some(i32::MAX)])) as ArrayRef),
        ("s", Arc::new(StringArray::from(vec![Some("7"), Some("x"), None, Some("")]))),
        ("ts", Arc::new(TimestampMillisecondArray::from(vec![0, 1, 2, i64::MAX]))),
    ])
}

#[track_caller]
fn assert_fails(sql: &str, expected: &str) {
    let error = table().evaluate(sql).unwrap_err();
    assert!(error.contains(expected), "{sql}: {error}");
}

#[test]
fn overflow_and_division_by_zero_name_the_expression() {
    assert_fails("1 + (n + 1)", "numeric overflow (2147483647 + 1) in n + 1");
    assert_fails("-n - 2", "overflow");
    assert_fails("2147483647 * 2", "in 2147483647 * 2");
    assert_fails("ABS(-n - 1)", "in ABS(-n - 1)");
    assert_fails("ROUND(n, -1)", "in ROUND(n, -1)");
    assert_fails("ts + INTERVAL '1' SECOND", "in ts + INTERVAL '1' SECOND");
    assert_fails("CAST(n AS DECIMAL(38, 0)) * 1000000000000000000000000000000", "DECIMAL(38, 0)");
    for divisor in ["n", "(n * 1.0)", "(n * 1e0)", "0"] {
        assert_fails(
            &format!("10 / {divisor}"),
            &format!("division by zero in 10 / {}", &divisor[..1]),
        );
        assert_fails(&format!("10 % {divisor}"), "division by zero");
    }
    assert_eq!(table().show("NULLIF(n, 0) / (n * 1e0)"), "NULL 1.0 NULL 1.0");
}

#[test]
fn a_failed_cast_names_the_value_and_try_cast_gives_null() {
    assert_fails("CAST(s AS INT)", "'x' cannot be cast to INT in CAST(s AS INT)");
    assert_fails("CAST(n AS SMALLINT)", "'2147483647' cannot be cast to SMALLINT");
    assert_fails("CAST(n AS DECIMAL(5, 2))", "cannot be cast to DECIMAL(5, 2)");
    assert_fails("CAST(1e30 AS BIGINT)", "'1.0E30' cannot be cast to BIGINT");
    assert_fails("CAST(ARRAY[s] AS ARRAY<INT>)", "'x' cannot be cast to INT");
    assert_eq!(table().show("TRY_CAST(s AS INT)"), "7 NULL NULL NULL");
    assert_eq!(table().show("TRY_CAST(n AS TINYINT)"), "0 5 NULL NULL");
    assert_eq!(table().show("TRY_CAST(ARRAY[s] AS ARRAY<INT>)"), "[7] NULL [NULL] NULL");
}

#[test]
fn a_branch_that_is_not_taken_does_not_fail() {
    let table = table();
    assert_eq!(table.show("CASE WHEN n = 0 THEN -1 ELSE 10 / n END"), "-1 2 NULL 0");
    assert_eq!(table.show("CASE n WHEN 0 THEN 0 WHEN 25 / n THEN 1 ELSE 2 END"), "0 1 2 2");
    assert_eq!(table.show("IF(n < 0, 1 / 0, 3)"), "3 3 3 3");
    assert_eq!(table.show("COALESCE(n, CAST(s AS INT), 9)"), "0 5 9 2147483647");
    assert_eq!(table.show("n <> 0 AND 10 / n > 1"), "FALSE TRUE NULL FALSE");
    assert_eq!(table.show("n = 0 OR 10 / n > 1"), "TRUE TRUE NULL FALSE");
}

#[test]
fn what_cannot_run_is_refused_before_any_row() {
    let table = table();
    for (sql, expected) in [
        ("s + 1", "cannot compute s + 1"),
        ("CAST(n AS DATE)", "INT cannot be cast to DATE"),
        ("ts - ts", "use TIMESTAMPDIFF"),
        ("ts > 'noon'", "'noon' cannot be cast to TIMESTAMP(3)"),
        ("n = ts", "INT and TIMESTAMP(3) cannot be compared"),
        ("n AND TRUE", "BOOLEAN"),
        ("UPPER(s, s)", "(STRING, STRING)"),
        ("REGEXP(s, '(?<=a)b')", "look-around"),
        ("DATE_FORMAT(ts, 'yyyy-MM-ddTHH')", "T is not supported in a date pattern"),
        ("JSON_VALUE(s, '$..a')", "JSON path '$..a' is not supported"),
        ("ARRAY[1][0]", "start at 1"),
        ("CAST(ROW(1) AS ROW<city INT>).cty", "did you mean city?"),
        ("CAST(n AS STRNG)", "the nearest is STRING"),
        ("DATE '2023-02-29'", "not a valid DATE"),
        ("INTERVAL '0.0001' SECOND", "whole milliseconds"),
    ] {
        let compiled = |expr| compile(&expr, &table.schema()).map_err(|error| error.to_string());
        let error = table.plan(sql).and_then(compiled).unwrap_err();
        assert!(error.contains(expected), "{sql}: {error}");
    }
}

#[test]
fn nested_betweens_are_refused_before_they_grow_large() {
    let sql = format!("{}TRUE{}", "(".repeat(20), ") BETWEEN FALSE AND TRUE".repeat(20));
    assert_fails(&sql, "more than 2000 terms");
}

#[test]
fn clocks_that_repeat_an_hour_do_not_move_an_instant() {
    let second_run = "TO_TIMESTAMP_LTZ(1730626200000, 3)"; // 01:30 again, on 3 November 2024.
    let table = Table::new(Vec::new());
    let epoch = |time: String| table.show(&format!("EXTRACT(EPOCH FROM {time})"));
    assert_eq!(epoch(format!("CAST({second_run} AS TIMESTAMP_LTZ(6))")), "1730626200");
    assert_eq!(epoch(format!("FLOOR({second_run} TO HOUR)")), "1730624400");
    assert_eq!(epoch("CAST('2024-11-03 01:30:00' AS TIMESTAMP_LTZ(3))".into()), "1730622600");
}

#[test]
fn offsets_from_a_time_are_recognised() {
    let table = table();
    let time = table.plan("ts").unwrap();
    for (sql, millis) in [
        ("ts - INTERVAL '5' SECOND", -5_000),
        ("INTERVAL '1:30' MINUTE TO SECOND + ts - INTERVAL '0.001' SECOND", 89_999),
        ("TIMESTAMPADD(MINUTE, -2, ts + 3 * INTERVAL '1 hour')", 10_680_000),
        ("ts", 0),
    ] {
        assert_eq!(time_offset(&table.plan(sql).unwrap()), (&time, millis), "{sql}");
    }
    assert_eq!(time_offset(&table.plan("ts + INTERVAL '1' MONTH").unwrap()).1, 0);
    assert_eq!(floor_to(&table.plan("FLOOR(ts TO MINUTE)").unwrap()), Some((&time, 60_000)));
}

#[test]
fn aggregates_have_flinks_result_types() {
    let table = table();
    for (sql, expected) in [
        ("COUNT(*)", "BIGINT"),
        ("SUM(n)", "INT"),
        ("AVG(n)", "INT"),
        ("SUM(n * 1.25)", "DECIMAL(38, 2)"),
        ("AVG(n * 1.25)", "DECIMAL(38, 6)"),
        ("VARIANCE(n * 1e0)", "DOUBLE"),
        ("ARRAY_AGG(s)", "ARRAY<STRING>"),
        ("LAG(s, 2, 'none') OVER ()", "STRING"),
        ("ROW_NUMBER() OVER ()", "BIGINT"),
    ] {
        let result = table.plan(sql).unwrap().get_type(&table.schema()).unwrap();
        assert_eq!(type_name(&result), expected, "{sql}");
    }
}

#[test]
fn a_column_takes_only_what_needs_no_explicit_cast() {
    let table = table();
    let takes = |sql, to| assign(table.plan(sql).unwrap(), &to, &table.schema()).is_ok();
    assert!(takes("n", DataType::Float64) && takes("n", DataType::Decimal128(12, 2)));
    assert!(takes("NULL", DataType::Utf8) && takes("n", DataType::Int8));
    assert!(!takes("s", DataType::Int32) && !takes("n", DataType::Utf8));
    assert!(!takes("n * 1.5", DataType::Int64));
}

/// An expression's value for one row; the outer `None` is an error.
type Model = Box<dyn Fn(Option<i32>) -> Option<Option<i32>>>;

fn random_expression(rng: &mut StdRng, depth: u32) -> (String, Model) {
    if depth == 0 {
        let constant = rng.random_range(0..3);
        return match rng.random_bool(0.6) {
            true => ("n".into(), Box::new(Some)),
            false => (constant.to_string(), Box::new(move |_| Some(Some(constant)))),
        };
    }
    let [(a, first), (b, second), (c, third)] = [(); 3].map(|()| random_expression(rng, depth - 1));
    let strict = |apply: fn(i32, i32) -> Option<i32>, left: Model, right: Model| -> Model {
        Box::new(move |n| {
            left(n)?.zip(right(n)?).map_or(Some(None), |(l, r)| apply(l, r).map(Some))
        })
    };
    match rng.random_range(0..5) {
        0 => (format!("({a} - {b})"), strict(i32::checked_sub, first, second)),
        1 => (format!("({a} / {b})"), strict(i32::checked_div, first, second)),
        2 => (
            format!("COALESCE({a}, {b})"),
            Box::new(move |n| first(n)?.map_or_else(|| second(n), |value| Some(Some(value)))),
        ),
        3 => (
            format!("CASE {a} WHEN 1 THEN {b} ELSE {c} END"),
            Box::new(move |n| if first(n)? == Some(1) { second(n) } else { third(n) }),
        ),
        _ => (
            format!("IF({a} <> 0 AND {b} < 2, {c}, 1)"),
            Box::new(move |n| {
                let left = first(n)?;
                let right = left != Some(0) && second(n)?.is_some_and(|value| value < 2);
                if left.is_some() && right { third(n) } else { Some(Some(1)) }
            }),
        ),
    }
}

#[test]
fn random_branches_agree_with_a_row_by_row_model() {
    let mut rng = StdRng::seed_from_u64(7);
    for _ in 0..300 {
        let mut value = |_| rng.random_bool(0.8).then(|| rng.random_range(-2..4));
        let inputs: Vec<_> = (0..9).map(&mut value).collect();
        let table = Table::new(vec![("n", Arc::new(Int32Array::from(inputs.clone())) as ArrayRef)]);
        let (sql, model) = random_expression(&mut rng, 3);
        let actual = table.evaluate(&sql).ok();
        let actual = actual.map(|values| values.as_primitive::<Int32Type>().iter().collect());
        assert_eq!(actual, inputs.iter().map(|n| model(*n)).collect::<Option<Vec<_>>>(), "{sql}");
    }
}
