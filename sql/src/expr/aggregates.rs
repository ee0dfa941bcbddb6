//! The signatures of aggregate and window functions. The streaming operators compute them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue, internal_err, plan_datafusion_err};
use datafusion_expr::function::{AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::{
    Accumulator, AggregateUDFImpl, PartitionEvaluator, Signature, TypeSignature, Volatility,
    WindowUDFImpl,
};

use crate::types::{MAX_PRECISION, array_of, type_name};

const AGGREGATES: &str = "count sum sum0 avg min max stddev_pop stddev_samp var_pop var_samp \
                          approx_count_distinct first_value last_value listagg array_agg grouping";
const SYNONYMS: [(&str, &str); 4] = [
    ("stddev", "stddev_samp"),
    ("variance", "var_samp"),
    ("grouping_id", "grouping"),
    ("$sum0", "sum0"),
];
const WINDOWS: &str = "row_number rank dense_rank lag lead first_value last_value";

pub(super) fn aggregate_names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.split(' ').chain(SYNONYMS.map(|(synonym, _)| synonym))
}

pub(super) fn window_names() -> impl Iterator<Item = &'static str> {
    WINDOWS.split(' ')
}

/// Flink's result type of the function `name`, if it takes arguments of these types.
fn result_type(name: &str, args: &[DataType]) -> Option<DataType> {
    use DataType::{Decimal128, Int64, Utf8};
    let is_sum = matches!(name, "sum" | "sum0");
    let is_mean = matches!(name, "avg" | "stddev_pop" | "stddev_samp" | "var_pop" | "var_samp");
    match (name, args) {
        ("count" | "grouping", [_, ..]) | ("approx_count_distinct", [_]) => Some(Int64),
        ("row_number" | "rank" | "dense_rank", []) => Some(Int64),
        (_, [Decimal128(_, scale)]) if is_sum => Some(Decimal128(MAX_PRECISION, *scale)),
        (_, [Decimal128(_, scale)]) if is_mean => Some(Decimal128(MAX_PRECISION, (*scale).max(6))),
        (_, [number]) if (is_sum || is_mean) && number.is_numeric() => Some(number.clone()),
        ("min" | "max", [value]) if !value.is_nested() => Some(value.clone()),
        ("first_value" | "last_value" | "lag" | "lead", [value]) => Some(value.clone()),
        ("lag" | "lead", [value, offset] | [value, offset, _]) if offset.is_integer() => {
            Some(value.clone())
        }
        ("listagg", [Utf8] | [Utf8, Utf8]) => Some(Utf8),
        ("array_agg", [value]) => Some(array_of(value.clone())),
        _ => None,
    }
}

fn result_field(name: &str, args: &[FieldRef]) -> Result<FieldRef> {
    let types: Vec<_> = args.iter().map(|field| field.data_type().clone()).collect();
    let result = result_type(name, &types).ok_or_else(|| {
        let types = types.iter().map(type_name).collect::<Vec<_>>().join(", ");
        plan_datafusion_err!(
            "{} does not take arguments of the types ({types})",
            name.to_uppercase()
        )
    })?;
    Ok(Arc::new(Field::new(name, result, true)))
}

pub(crate) fn any_arguments() -> Signature {
    let anything = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
    Signature::one_of(anything, Volatility::Immutable)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Aggregate {
    name: &'static str,
    signature: Signature,
}

impl Aggregate {
    pub fn named(name: &str) -> Option<Self> {
        let synonym = SYNONYMS.iter().find(|(synonym, _)| *synonym == name);
        let name = synonym.map_or(name, |(_, meant)| meant);
        let name = aggregate_names().find(|known| *known == name)?;
        Some(Self { name, signature: any_arguments() })
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        let fields: Vec<_> =
            args.iter().map(|arg| Arc::new(Field::new("", arg.clone(), true))).collect();
        Ok(self.return_field(&fields)?.data_type().clone())
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        result_field(self.name, args)
    }

    /// The result for no rows, which the optimiser needs to turn a subquery into a join.
    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        match self.name {
            "count" | "sum0" | "approx_count_distinct" => ScalarValue::new_zero(result),
            _ => ScalarValue::try_new_null(result),
        }
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.name, "array_agg" | "first_value" | "last_value")
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} runs only in a streaming operator", self.name)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Window {
    name: &'static str,
    signature: Signature,
}

impl Window {
    pub fn named(name: &str) -> Option<Self> {
        let name = window_names().find(|known| *known == name)?;
        Some(Self { name, signature: any_arguments() })
    }
}

impl WindowUDFImpl for Window {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        result_field(self.name, args.input_fields())
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        internal_err!("{} runs only in a streaming operator", self.name)
    }
}
