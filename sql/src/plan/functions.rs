//! Functions that only the planner writes.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, exec_datafusion_err, exec_err};
use datafusion_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::ops::common::per_milli;

/// Kinesis's `STEP`: `time` rounded down to `offset` plus a multiple of `size` milliseconds.
pub(crate) fn step(time: Expr, size: i64, offset: i64) -> Expr {
    Internal::call(Kind::Step { size, offset }, vec![time])
}

/// The time, size and offset of `expr`, if it is a [`step`].
pub(crate) fn step_parts(expr: &Expr) -> Option<(&Expr, i64, i64)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let function: &Internal = (call.func.inner().as_ref() as &dyn Any).downcast_ref()?;
    let Kind::Step { size, offset } = function.kind else { return None };
    Some((call.args.first()?, size, offset))
}

/// The value of a subquery, given its row count and its last value.
pub(crate) fn only_row(count_and_value: Vec<Expr>) -> Expr {
    Internal::call(Kind::OnlyRow, count_and_value)
}

/// `value`, which goes into a `NOT NULL` column.
pub(crate) fn not_null(value: Expr, column: &str) -> Expr {
    Internal::call(Kind::NotNull, vec![lit(column), value])
}

/// `body`, whose subqueries refer to the aliased `value` as a column. Never evaluated: the binder
/// computes that column beneath.
pub(crate) fn given(value: Expr, body: Expr) -> Expr {
    Internal::call(Kind::Given, vec![value, body])
}

/// The value and body of [`given`].
pub(crate) fn as_given(expr: &Expr) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == Kind::Given.name() => {
            Some((&call.args[0], &call.args[1]))
        }
        _ => None,
    }
}

/// The value inside [`not_null`], or else `expr`.
pub(crate) fn without_null_check(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == Kind::NotNull.name() => &call.args[1],
        other => other,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Kind {
    Step { size: i64, offset: i64 },
    OnlyRow,
    NotNull,
    Given,
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Step { .. } => "step",
            Self::OnlyRow => "only_row",
            Self::NotNull => "not_null",
            Self::Given => "given",
        }
    }
}

/// Each returns the type of its last argument.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Internal {
    kind: Kind,
    signature: Signature,
}

impl Internal {
    fn call(kind: Kind, args: Vec<Expr>) -> Expr {
        let signature = Signature::any(args.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { kind, signature }).call(args)
    }
}

impl ScalarUDFImpl for Internal {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args.last().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = |index: usize| call.args[index].to_array(call.number_rows);
        let value = array(call.args.len() - 1)?;
        match self.kind {
            Kind::Step { size, offset } => return round_down(&value, size, offset).map(Into::into),
            Kind::Given => {}
            Kind::OnlyRow => {
                if array(0)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
                    return exec_err!("a subquery that is used as a value gave more than one row");
                }
            }
            Kind::NotNull => {
                if value.logical_null_count() > 0 {
                    return exec_err!(
                        "NULL for a NOT NULL column; filter such rows or use COALESCE"
                    );
                }
            }
        }
        Ok(value.into())
    }
}

fn round_down(times: &ArrayRef, size: i64, offset: i64) -> Result<ArrayRef> {
    let DataType::Timestamp(unit, _) = times.data_type() else {
        return exec_err!("STEP takes a timestamp");
    };
    let per_milli = i128::from(per_milli(*unit));
    let (size, offset) = (i128::from(size) * per_milli, i128::from(offset) * per_milli);
    let ticks = cast(times, &DataType::Int64)?;
    let rounded = ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|time| {
        let time = i128::from(time);
        i64::try_from(time - (time - offset).rem_euclid(size))
            .map_err(|_| exec_datafusion_err!("the time is out of range"))
    })?;
    Ok(cast(&(Arc::new(rounded) as ArrayRef), times.data_type())?)
}
