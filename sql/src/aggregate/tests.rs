use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int8Array, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use millrace_runtime::Result;
use millrace_runtime::state::{Change, Values};
use millrace_runtime::window::Accumulators;

use super::model::{INT, Row, call, changes, lines, schema_of, types};
use super::{Call, Function, Program, Removal};
use crate::batch::Changes;

/// The result for `values`, of which the last `retracted` are retractions.
fn result(function: Function, values: ArrayRef, retracted: usize) -> Result<String> {
    let (schema, len) = (schema_of([values.data_type().clone()]), values.len());
    let call = Call { args: vec![0], result: values.data_type().clone(), ..call(function, &[INT]) };
    let mut aggregates = Program::new(&schema, &[call], Removal::Any)?.aggregates();
    let mask: Vec<bool> = (0..len).map(|row| row >= len - retracted).collect();
    let changes = Changes::new(RecordBatch::try_new(schema, vec![values]).unwrap(), mask);
    aggregates.grow(1);
    aggregates.add(&vec![0; len], &changes, &Vec::from_iter(0..len as u32))?;
    Ok(lines(&aggregates.results(&[0])?, 1).remove(0))
}

fn floats(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

#[test]
fn a_retracted_value_leaves_nothing_behind() {
    for passing in [1e300, -1e17, f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let values = floats(&[1.0, passing, 4.0, passing]);
        for (function, expected) in [
            (Function::Sum, "5.0"),
            (Function::Avg, "2.5"),
            (Function::StddevPop, "1.5"),
            (Function::Min, "1.0"),
            (Function::Max, "4.0"),
        ] {
            assert_eq!(result(function, values.clone(), 1).unwrap(), expected, "{passing}");
        }
    }
}

#[test]
fn infinities_and_nan_count_while_they_are_there() {
    let of = |function, values: &[f64]| result(function, floats(values), 0).unwrap();
    assert_eq!(of(Function::Sum, &[1.0, f64::NEG_INFINITY]), "-inf");
    assert_eq!(of(Function::Sum, &[f64::INFINITY, f64::NEG_INFINITY]), "NaN");
    assert_eq!(of(Function::VarPop, &[1.0, f64::INFINITY]), "NaN");
    assert_eq!(of(Function::Max, &[f64::INFINITY, -f64::NAN]), "NaN");
    assert_eq!(of(Function::Min, &[f64::NAN, -2.0, -1.0]), "-2.0");
}

#[test]
fn a_large_mean_does_not_blur_the_variance() {
    let values = floats(&[1e15 + 1.0, 1e15 + 2.0, 1e15 + 3.0]);
    assert_eq!(result(Function::VarSamp, values, 0).unwrap(), "1.0");
}

#[test]
fn only_a_result_can_overflow_and_the_error_names_its_call() {
    let most = 10_i128.pow(38) - 1;
    let decimals = |values: [i128; 3]| {
        Decimal128Array::from(values.to_vec()).with_data_type(DataType::Decimal128(38, 0))
    };
    let cases: [(ArrayRef, ArrayRef, String); 3] = [
        (
            Arc::new(Int8Array::from(vec![127, 127, -127])),
            Arc::new(Int8Array::from(vec![127, 1])),
            "127".into(),
        ),
        (
            Arc::new(Int64Array::from(vec![i64::MIN, -5, 5])),
            Arc::new(Int64Array::from(vec![i64::MIN, -1])),
            i64::MIN.to_string(),
        ),
        (
            Arc::new(decimals([most, most, -most])),
            Arc::new(decimals([most, 1, 0])),
            most.to_string(),
        ),
    ];
    for (fitting, overflowing, sum) in cases {
        assert_eq!(result(Function::Sum, fitting, 0).unwrap(), sum);
        assert!(result(Function::Avg, overflowing.clone(), 0).is_ok());
        let error = result(Function::Sum, overflowing, 0).unwrap_err().to_string();
        assert!(error.starts_with("overflow in Sum[2]"), "{error}");
    }
}

#[test]
fn a_changing_set_is_stored_at_the_cost_of_its_changes() {
    const ROUNDS: i32 = 200;
    let calls =
        [Function::Count, Function::Sum].map(|it| Call { distinct: true, ..call(it, &[INT]) });
    for removal in [Removal::Never, Removal::Any] {
        let program = Program::new(&schema_of(types()), &calls, removal).unwrap();
        let one_group = || {
            let mut aggregates = program.aggregates();
            aggregates.grow(1);
            aggregates
        };
        let (mut held, mut stored, mut written) = (one_group(), Vec::new(), 0);
        for round in 0..ROUNDS {
            let mut rows: Vec<_> =
                (0..30).map(|it| (Row::at(0, 0, 20 * round + it), false)).collect();
            rows.extend((removal == Removal::Any).then_some((Row::at(0, 0, 10 * round), true)));
            let picks = Vec::from_iter(0..rows.len() as u32);
            held.add(&vec![0; rows.len()], &changes(&rows), &picks).unwrap();
            let mut bytes = Vec::new();
            if held.encode_change(0, &mut bytes).unwrap() == Change::Put {
                stored.clear();
            }
            written += bytes.len();
            stored.extend(bytes);
            if round % 20 == 19 {
                let mut restored = one_group();
                restored.decode(0, &stored).unwrap();
                assert_eq!(restored.results(&[0]).unwrap(), held.results(&[0]).unwrap());
                let sizes = [&restored, &held].map(|aggregates| {
                    let mut whole = Vec::new();
                    aggregates.encode(0, &mut whole).unwrap();
                    whole.len()
                });
                assert_eq!(sizes[0], sizes[1]);
                assert!(
                    stored.len() < 3 * sizes[0] && written < 8 * sizes[0],
                    "{written} of {sizes:?}"
                );
            }
        }
    }
}
