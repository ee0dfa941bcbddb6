//! Types and values against those recorded from Flink.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use regex::Regex;

use super::Table;
use crate::types::type_name;

const RECORDED: &str = include_str!("recorded.tsv");

/// The recorded row between two rows of nulls, as a slice of a longer batch.
fn table() -> Table {
    let rows = UInt32Array::from(vec![Some(0), None, Some(0), None]);
    let columns = RECORDED.lines().filter_map(|line| line.strip_prefix("let ")?.split_once(" = "));
    let column = |(name, sql)| {
        let value = Table::new(Vec::new()).evaluate(sql).unwrap();
        (name, take(&value, &rows, None).unwrap().slice(1, 3))
    };
    Table::new(columns.map(column).collect())
}

/// Takes from a Flink type what Arrow does not hold: nullability, lengths and exact precisions.
fn coarsener() -> impl Fn(&str) -> String {
    let rules = [
        (" NOT NULL", ""),
        (r"(VAR)?CHAR\(\d+\)", "STRING"),
        (r"(VAR)?BINARY\(\d+\)", "BYTES"),
        (r"TIME\(\d\)", "TIME"),
        (r"(TIMESTAMP(_LTZ)?)\([012]\)", "$1(3)"),
        (r"INTERVAL (DAY|HOUR|MINUTE|SECOND).*", "INTERVAL DAY TO SECOND"),
        (r"INTERVAL (YEAR|MONTH).*", "INTERVAL YEAR TO MONTH"),
    ];
    let rules = rules.map(|(from, to)| (Regex::new(from).unwrap(), to));
    move |name| {
        rules.iter().fold(name.into(), |name, (from, to)| from.replace_all(&name, *to).into())
    }
}

#[test]
fn expressions_have_flinks_types_and_values() {
    let (table, coarse) = (table(), coarsener());
    let (mut checked, mut faults) = (0, Vec::new());
    for line in RECORDED.lines() {
        let [sql, data_type, value] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let expected = (coarse(data_type), serde_json::from_str::<Option<String>>(value).unwrap());
        let actual = table.evaluate(sql).and_then(|values| {
            let texts = table.evaluate(&format!("CAST(({sql}) AS STRING)"))?;
            let text = texts.is_valid(1).then(|| texts.as_string::<i32>().value(1).to_owned());
            Ok((type_name(values.data_type()), text))
        });
        if actual.as_ref() != Ok(&expected) {
            faults.push(format!("{sql}: {actual:?}, but Flink gives {expected:?}"));
        }
        checked += 1;
    }
    assert!(checked > 500 && faults.is_empty(), "of {checked}:\n{}", faults.join("\n"));
}
