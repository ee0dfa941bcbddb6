//! Random rows, and what the aggregate functions make of them when computed naively.

mod job;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int32Array, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
pub use job::{Outcome, Script, run, run_with};
use rand::prelude::*;

use super::{Call, Function};
use crate::batch::Changes;
use crate::types::array_of;

pub const KEY: usize = 0;
pub const TIME: usize = 1;
pub const INT: usize = 2;
pub const FLOAT: usize = 3;
pub const DECIMAL: usize = 4;
pub const TEXT: usize = 5;
pub const FLAG: usize = 6;

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// The three numeric columns are `number` in ones, quarters and hundredths.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Row {
    pub key: Option<i32>,
    pub time: i64,
    pub number: Option<i32>,
    pub text: Option<&'static str>,
    pub flag: Option<bool>,
}

impl Row {
    pub fn at(time: i64, key: i32, number: i32) -> Self {
        Self { key: Some(key), time, number: Some(number), ..Self::default() }
    }

    pub fn random(random: &mut StdRng, time: i64) -> Self {
        const TEXTS: [&str; 7] = ["", "a", "a\0", "ab", "b", "é", "long enough to be on the heap"];
        let present: [bool; 4] = std::array::from_fn(|_| random.random_bool(0.85));
        Self {
            key: present[0].then(|| random.random_range(0..3)),
            time,
            number: present[1].then(|| random.random_range(-15..25)),
            text: TEXTS.choose(random).copied().filter(|_| present[2]),
            flag: present[3].then(|| random.random()),
        }
    }

    pub fn cell(&self, column: usize) -> Option<String> {
        match column {
            KEY => self.key.map(|key| key.to_string()),
            TIME => Some(self.time.to_string()),
            TEXT => self.text.map(str::to_owned),
            FLAG => self.flag.map(|flag| flag.to_string()),
            _ => self.number.map(|number| show(column, number.into())),
        }
    }

    pub fn cells(&self) -> Vec<Option<String>> {
        (KEY..=FLAG).map(|column| self.cell(column)).collect()
    }
}

fn show(column: usize, number: i64) -> String {
    match column {
        INT => number.to_string(),
        FLOAT => show_float(number as f64 / 4.0),
        _ => format!("{:.2}", number as f64 / 100.0),
    }
}

/// Rounded, since the model's floats are less exact.
fn show_float(float: f64) -> String {
    format!("{:?}", (float * 1e7 + 0.123).round() / 1e7 + 0.0)
}

pub fn line(cells: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(cells.into_iter().map(|cell| cell.unwrap_or("NULL".into()))).join("|")
}

/// Each row as [`line`] would give it.
pub fn lines(columns: &[ArrayRef], len: usize) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let cells = columns.iter().map(|column| {
        let column = match column.data_type() {
            DataType::Timestamp(..) => arrow::compute::cast(column, &DataType::Int64).unwrap(),
            _ => column.clone(),
        };
        let formatter = ArrayFormatter::try_new(&column, &options).unwrap();
        let cell = |row| match formatter.value(row).to_string() {
            text if column.data_type().is_floating() => text.parse().map_or(text, show_float),
            text => text,
        };
        (0..len).map(cell).collect::<Vec<_>>()
    });
    let cells: Vec<_> = cells.collect();
    (0..len).map(|row| line(cells.iter().map(|column| Some(column[row].clone())))).collect()
}

pub fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().map(|data_type| Field::new("", data_type, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn types() -> [DataType; 7] {
    use DataType::*;
    [Int32, TIMESTAMP, Int32, Float64, Decimal128(10, 2), Utf8, Boolean]
}

/// The rows, each with whether it is retracted.
pub fn changes(changes: &[(Row, bool)]) -> Changes {
    let rows = changes.iter().map(|(row, _)| row);
    let numbers = rows.clone().map(|row| row.number);
    let decimals = Decimal128Array::from_iter(numbers.clone().map(|it| it.map(i128::from)));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from_iter(rows.clone().map(|row| row.key))),
        Arc::new(TimestampMillisecondArray::from_iter_values(rows.clone().map(|row| row.time))),
        Arc::new(Int32Array::from_iter(numbers.clone())),
        Arc::new(Float64Array::from_iter(numbers.map(|it| Some(f64::from(it?) / 4.0)))),
        Arc::new(decimals.with_data_type(types()[DECIMAL].clone())),
        Arc::new(StringArray::from_iter(rows.clone().map(|row| row.text))),
        Arc::new(BooleanArray::from_iter(rows.map(|row| row.flag))),
    ];
    let retracted: Vec<bool> = changes.iter().map(|&(_, retracted)| retracted).collect();
    Changes::new(RecordBatch::try_new(schema_of(types()), columns).unwrap(), retracted)
}

pub fn call(function: Function, args: &[usize]) -> Call {
    use Function::*;
    let result = match (&function, args) {
        (Count | ApproxCountDistinct, _) => DataType::Int64,
        (Sum | Sum0, [DECIMAL]) => DataType::Decimal128(38, 2),
        (Avg | VarPop | VarSamp | StddevPop | StddevSamp, [DECIMAL]) => DataType::Decimal128(38, 6),
        (ArrayAgg, _) => array_of(types()[args[0]].clone()),
        _ => types()[args[0]].clone(),
    };
    let (args, text) = (args.to_vec(), format!("{function:?}{args:?}"));
    Call { function, args, distinct: false, filter: None, ignore_nulls: None, result, text }
}

/// Every function that does not depend on the order of rows, in many variations.
pub fn unordered_calls() -> Vec<Call> {
    use Function::*;
    let mut calls = vec![call(Count, &[]), call(ApproxCountDistinct, &[TEXT])];
    for function in [Sum, Sum0, Avg, VarPop, VarSamp, StddevPop, StddevSamp, Min, Max] {
        calls.extend([INT, FLOAT, DECIMAL].map(|column| call(function.clone(), &[column])));
    }
    calls.extend([call(Min, &[TEXT]), call(Max, &[TEXT]), call(Max, &[FLAG]), call(Min, &[TIME])]);
    calls.push(Call { filter: Some(FLAG), ..call(Max, &[INT]) });
    let distinct = [
        call(Count, &[INT]),
        call(Sum, &[INT]),
        call(Avg, &[DECIMAL]),
        call(VarPop, &[FLOAT]),
        call(Count, &[TEXT, INT]),
    ];
    for call in distinct {
        for (distinct, filter) in [(true, Some(FLAG)), (true, None), (false, Some(FLAG))] {
            calls.push(Call { distinct, filter, ..call.clone() });
        }
    }
    calls
}

pub fn ordered_calls() -> Vec<Call> {
    use Function::*;
    let mut calls = vec![call(ListAgg { separator: "; ".into() }, &[TEXT])];
    for call in [call(FirstValue, &[TEXT]), call(LastValue, &[DECIMAL]), call(ArrayAgg, &[INT])] {
        calls.extend(
            [None, Some(true), Some(false)].map(|it| Call { ignore_nulls: it, ..call.clone() }),
        );
    }
    calls
}

/// The result of `call` over `rows`.
pub fn evaluate(call: &Call, rows: &[Row]) -> Option<String> {
    use Function::*;
    let skips_nulls = call.ignore_nulls.unwrap_or(call.function != ArrayAgg);
    let args = |row: &Row| Vec::from_iter(call.args.iter().map(|&column| row.cell(column)));
    let mut rows = rows.to_vec();
    rows.retain(|row| call.filter.is_none() || row.flag == Some(true));
    rows.retain(|row| !skips_nulls || args(row).iter().all(Option::is_some));
    if call.distinct || call.function == ApproxCountDistinct {
        let mut seen = std::collections::HashSet::new();
        rows.retain(|row| seen.insert(args(row)));
    }
    let column = call.args.first().copied().unwrap_or_default();
    let order = |row: &&Row| match column {
        TEXT => (0, row.text),
        TIME => (row.time, None),
        FLAG => (row.flag.unwrap().into(), None),
        _ => (row.number.unwrap().into(), None),
    };
    let cells = || Vec::from_iter(rows.iter().map(|row| line([row.cell(column)])));
    match &call.function {
        Count | ApproxCountDistinct => Some(rows.len().to_string()),
        Min => rows.iter().min_by_key(order)?.cell(column),
        Max => rows.iter().max_by_key(order)?.cell(column),
        FirstValue => rows.first()?.cell(column),
        LastValue => rows.last()?.cell(column),
        ListAgg { separator } => rows.first().map(|_| cells().join(separator)),
        ArrayAgg => rows.first().map(|_| format!("[{}]", cells().join(", "))),
        function => {
            let numbers: Vec<i64> = rows.iter().map(|row| row.number.unwrap().into()).collect();
            arithmetic(function, column, &numbers)
        }
    }
}

fn arithmetic(function: &Function, column: usize, numbers: &[i64]) -> Option<String> {
    use Function::*;
    let (count, sum) = (numbers.len() as i64, numbers.iter().sum::<i64>());
    let degrees = count - i64::from(matches!(function, VarSamp | StddevSamp));
    let spread: i64 = numbers.iter().map(|number| (number * count - sum).pow(2)).sum();
    // Times a million, and with one division, so that a decimal's ties are seen as ties.
    let unit = [1.0, 4.0, 100.0][column - INT];
    let variance = spread as f64 * 1e6 / ((count * count * degrees) as f64 * unit * unit);
    let millionths = match function {
        Sum0 => return Some(show(column, sum)),
        _ if degrees <= 0 => return None,
        Sum => return Some(show(column, sum)),
        Avg => sum as f64 * 1e6 / (count as f64 * unit),
        VarPop | VarSamp => variance,
        _ => (variance * 1e6).sqrt(),
    };
    Some(match column {
        INT => ((millionths / 1e6) as i64).to_string(),
        FLOAT => show_float(millionths / 1e6),
        _ => format!("{:.6}", millionths.round() / 1e6),
    })
}
