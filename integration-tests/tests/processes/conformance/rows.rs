//! Adds up a changelog and compares it with the expected rows.

use std::collections::BTreeMap;

use serde_json::Value;

/// Checks that `changes`, in `debezium-json`, add up to the lines of `expected`.
pub fn compare(changes: &[String], expected: &str) -> Result<(), String> {
    let mut surplus = BTreeMap::<String, i64>::new();
    let mut count =
        |row: Value, times| *surplus.entry(canonical(row).to_string()).or_default() += times;
    for line in expected.lines() {
        count(serde_json::from_str(line).unwrap(), -1);
    }
    for line in changes {
        let mut change: Value = serde_json::from_str(line).unwrap();
        for (side, times) in [("before", -1), ("after", 1)] {
            if !change[side].is_null() {
                count(change[side].take(), times);
            }
        }
    }
    let sample = |sign: i64| {
        let rows: Vec<_> = surplus.iter().filter(|(_, times)| times.signum() == sign).collect();
        let first: Vec<_> = rows.iter().take(2).map(|(row, _)| row.as_str()).collect();
        format!("{} rows [{}]", rows.len(), first.join(", "))
    };
    if surplus.values().all(|times| *times == 0) {
        return Ok(());
    }
    Err(format!("lacks {}, and has too many of {}", sample(-1), sample(1)))
}

/// One spelling for each row: keys in order, and fractions to twelve significant digits.
fn canonical(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        Value::Object(fields) => {
            let sorted: BTreeMap<_, _> = fields.into_iter().collect();
            sorted.into_iter().map(|(key, value)| (key, canonical(value))).collect()
        }
        Value::Number(number) if number.is_f64() => {
            let exact = number.as_f64().unwrap();
            let is_whole = |number: f64| number.fract() == 0.0 && number.abs() < 2_f64.powi(53);
            let rounded =
                if is_whole(exact) { exact } else { format!("{exact:.11e}").parse().unwrap() };
            if is_whole(rounded) { (rounded as i64).into() } else { rounded.into() }
        }
        other => other,
    }
}
