//! Chooses the accumulators for a list of calls.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use millrace_runtime::{Error, Result};

use super::approximate::ApproximateCount;
use super::distinct::{Distinct, MAX_CALLS, Tally};
use super::fold::{Accumulator, column};
use super::form::{Form, is_word};
use super::least::least;
use super::sequence::{Digest, sequence};
use super::series::Blob;
use super::sum::{Count, ExactSum, IntegerSum, Number, Total};
use super::variance::Variance;
use super::{Aggregates, Call, Function, Removal};
use crate::ops::common::type_list;

/// Calls, made ready to run.
pub struct Program {
    pub(super) calls: Vec<Call>,
    pub(super) units: Vec<Unit>,
    pub(super) removal: Removal,
    layout: String,
}

/// An accumulator with the calls that it serves, which have the same arguments.
pub(super) struct Unit {
    pub calls: Vec<usize>,
    pub input: Form,
    pub output: Form,
    pub skips_nulls: bool,
    pub prototype: Box<dyn Accumulator>,
}

impl Program {
    /// For `calls` on rows with the columns of `input`.
    pub fn new(input: &Schema, calls: &[Call], removal: Removal) -> Result<Arc<Self>> {
        let calls: Vec<Call> = calls.iter().map(|call| simplified(call, removal)).collect();
        let types_of = |call: &Call| -> Vec<DataType> {
            call.args.iter().map(|&arg| input.field(arg).data_type().clone()).collect()
        };
        let mut shared: Vec<Vec<usize>> = Vec::new();
        for (index, call) in calls.iter().enumerate() {
            let can_join = |others: &&mut Vec<usize>| {
                others.len() < MAX_CALLS && share_a_set(call, &calls[others[0]], removal)
            };
            match shared.iter_mut().find(can_join) {
                Some(others) => others.push(index),
                None => shared.push(vec![index]),
            }
        }
        let units = shared.into_iter().map(|members| {
            let types = types_of(&calls[members[0]]);
            Unit::new(members, &calls, &types, removal)
        });
        let units = units.collect::<Result<Vec<_>>>()?;
        let describe = |unit: &Unit| {
            let call = |&index: &usize| describe(index, &calls[index], &types_of(&calls[index]));
            unit.calls.iter().map(call).collect::<Vec<_>>().join(" + ")
        };
        let layout = units.iter().map(describe).collect::<Vec<_>>().join(", ");
        let layout = format!("[{layout}] removing {removal:?}");
        Ok(Arc::new(Self { calls, units, removal, layout }))
    }

    /// An empty column of state.
    pub fn aggregates(self: &Arc<Self>) -> Aggregates {
        Aggregates::new(self.clone())
    }

    /// Describes what gives the state its meaning.
    pub fn layout(&self) -> &str {
        &self.layout
    }

    pub(super) fn has_sets(&self) -> bool {
        self.calls.iter().any(needs_set)
    }

    /// Whether a result depends on the order in which rows are added.
    pub fn follows_arrival(&self) -> bool {
        self.calls.iter().any(|call| call.function.follows_arrival())
    }
}

fn describe(index: usize, call: &Call, types: &[DataType]) -> String {
    let distinct = if call.distinct { "DISTINCT " } else { "" };
    let filtered = if call.filter.is_some() { " FILTER" } else { "" };
    format!("{index}: {:?}({distinct}{}){filtered}", call.function, type_list(types))
}

fn simplified(call: &Call, removal: Removal) -> Call {
    use Function::*;
    match call.function {
        // A sketch cannot forget a value.
        ApproxCountDistinct if removal != Removal::Never => {
            Call { function: Count, distinct: true, ..call.clone() }
        }
        Min | Max | FirstValue | LastValue | ApproxCountDistinct => {
            Call { distinct: false, ..call.clone() }
        }
        _ => call.clone(),
    }
}

fn needs_set(call: &Call) -> bool {
    call.distinct && !call.function.follows_arrival()
}

fn share_a_set(a: &Call, b: &Call, removal: Removal) -> bool {
    let filters_agree = removal == Removal::Never || a.filter == b.filter;
    needs_set(a) && needs_set(b) && a.args == b.args && filters_agree
}

impl Unit {
    fn new(
        members: Vec<usize>,
        calls: &[Call],
        types: &[DataType],
        removal: Removal,
    ) -> Result<Self> {
        let call = &calls[members[0]];
        let prototype = if needs_set(call) {
            let inner =
                members.iter().map(|&index| accumulator(&calls[index], types, Removal::Any));
            let inner = inner.collect::<Result<_>>()?;
            let tally = if removal == Removal::Never { Tally::Passed } else { Tally::Count };
            match is_word(types) {
                true => Box::new(Distinct::<i64>::new(tally, inner)) as Box<dyn Accumulator>,
                false => Box::new(Distinct::<Blob>::new(tally, inner)),
            }
        } else {
            accumulator(call, types, removal)?
        };
        let (input, output, skips_nulls) = match call.function {
            Function::Count if !call.distinct => (Form::Absent, Form::Comparable, true),
            Function::Max => (Form::Reversed, Form::Reversed, true),
            Function::FirstValue | Function::LastValue => {
                (Form::Row, Form::Row, call.ignore_nulls.unwrap_or(true))
            }
            Function::Custom(_) => (Form::Row, Form::Row, false),
            Function::ArrayAgg => (Form::Row, Form::Rows, call.ignore_nulls.unwrap_or(false)),
            _ => (Form::Comparable, Form::Comparable, true),
        };
        Ok(Self { calls: members, input, output, skips_nulls, prototype })
    }
}

fn accumulator(call: &Call, types: &[DataType], removal: Removal) -> Result<Box<dyn Accumulator>> {
    let refused =
        || Error::Invalid(format!("{} is not supported on values of this type", call.text));
    let number = || match (types, &call.result) {
        ([DataType::Decimal128(_, scale @ 0..)], DataType::Decimal128(_, result))
            if result >= scale =>
        {
            Ok(Number::Decimal(*scale as u32, *result as u32))
        }
        ([float], result) if float.is_floating() && result.is_floating() => Ok(Number::Float),
        ([integer], result) if integer.is_integer() && result.is_integer() => Ok(Number::Integer),
        _ => Err(refused()),
    };
    let total = |total| {
        number().map(|number| match number {
            Number::Integer => column(IntegerSum(total)),
            _ => column(ExactSum(total, number)),
        })
    };
    let variance =
        |of_sample, is_root| number().map(|number| column(Variance { number, of_sample, is_root }));
    let sequence = |digest| Ok(sequence(digest, call.distinct, removal));
    match &call.function {
        Function::Count => Ok(column(Count)),
        Function::Sum => total(Total::Sum),
        Function::Sum0 => total(Total::SumOrZero),
        Function::Avg => total(Total::Mean),
        Function::Min | Function::Max if types.iter().any(DataType::is_nested) => Err(refused()),
        Function::Min | Function::Max if is_word(types) => Ok(least::<i64>(removal)),
        Function::Min | Function::Max => Ok(least::<Blob>(removal)),
        Function::VarPop => variance(false, false),
        Function::VarSamp => variance(true, false),
        Function::StddevPop => variance(false, true),
        Function::StddevSamp => variance(true, true),
        Function::ApproxCountDistinct => Ok(column(ApproximateCount { of_words: is_word(types) })),
        Function::FirstValue => sequence(Digest::First),
        Function::LastValue => sequence(Digest::Last),
        Function::ListAgg { .. } if types != [DataType::Utf8] => Err(refused()),
        Function::ListAgg { separator } => sequence(Digest::Joined(separator.clone())),
        Function::ArrayAgg => sequence(Digest::Listed),
        Function::Custom(custom) => custom.accumulator(call, types, removal),
    }
}
