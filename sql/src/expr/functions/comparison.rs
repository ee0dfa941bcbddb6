//! Comparisons, `IN`, `NOT` and `IS NULL`.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, cast, is_not_null, is_null, not, or_kleene};
use arrow::datatypes::{DataType, Float64Type, i256};
use arrow::row::{RowConverter, SortField};
use hashbrown::HashSet;

use super::decimal::decimal_type;
use crate::expr::binding::{Binding, Call, Functions, Outcome};
use crate::expr::cast::{can_cast, power_of_ten};
use crate::expr::columns::{Args, Bool, Decimal, Value, any};
use crate::types::{common_type, decimal_digits, type_name};

pub(super) const FUNCTIONS: Functions = &[
    ("=", |call| comparison(call, Test::Equal)),
    ("!=", |call| comparison(call, Test::NotEqual)),
    ("<", |call| comparison(call, Test::Less)),
    ("<=", |call| comparison(call, Test::LessOrEqual)),
    (">", |call| comparison(call, Test::Greater)),
    (">=", |call| comparison(call, Test::GreaterOrEqual)),
    ("IS DISTINCT FROM", |call| comparison(call, Test::Distinct)),
    ("IS NOT DISTINCT FROM", |call| comparison(call, Test::NotDistinct)),
    ("$in", in_list),
    ("$not", negation),
    ("$is_null", |call| nullness(call, true)),
    ("$is_not_null", |call| nullness(call, false)),
];

/// Up to this many constants, comparing with each is faster than looking a value up.
const SHORT_LIST: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Test {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Distinct,
    NotDistinct,
}

impl Test {
    /// The answer for two values that are not null. NaN has no order.
    fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal | Self::NotDistinct => order == Some(Ordering::Equal),
            Self::NotEqual | Self::Distinct => order != Some(Ordering::Equal),
            Self::Less => order == Some(Ordering::Less),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order == Some(Ordering::Greater),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}

/// The type in which two values are compared, if one type holds both exactly.
/// A string is read as the type on the other side.
pub(in crate::expr) fn comparison_type(left: &DataType, right: &DataType) -> Option<DataType> {
    let common = match (left, right) {
        (DataType::Null, DataType::Null) => DataType::Boolean,
        (DataType::Utf8, other) | (other, DataType::Utf8) if other.is_numeric() => {
            DataType::Float64
        }
        (DataType::Utf8, other) | (other, DataType::Utf8) if can_cast(&DataType::Utf8, other) => {
            other.clone()
        }
        _ => common_type(left, right)?,
    };
    let scale = |side| decimal_digits(side).map(|(_, scale)| scale);
    let rounds = scale(&common).is_some() && scale(&common) < scale(left).max(scale(right));
    (!rounds).then_some(common)
}

/// The type in which all of `types` are compared with one another.
pub(super) fn shared_type<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Outcome<DataType> {
    types.into_iter().try_fold(DataType::Null, |so_far, next| {
        if next.is_null() {
            return Ok(so_far);
        }
        comparison_type(&so_far, next).ok_or_else(|| {
            let (left, right) = (type_name(&so_far), type_name(next));
            format!("{left} and {right} cannot be compared; CAST one of them").into()
        })
    })
}

fn comparison(call: Call, test: Test) -> Outcome<Binding> {
    let [left, right] = call.exactly()?;
    let params =
        match (comparison_type(&left, &right), decimal_digits(&left), decimal_digits(&right)) {
            (Some(common), ..) => vec![common; 2],
            (None, Some(left), Some(right)) => vec![decimal_type(left), decimal_type(right)],
            _ => vec![shared_type([&left, &right])?; 2],
        };
    call.kernel(params, DataType::Boolean, move |args| {
        Ok(Arc::new(compare(test, args.value(0)?, args.value(1)?)?))
    })
}

/// `left = right`, for two values of one type.
pub(in crate::expr) fn equal(left: &Value, right: &Value) -> Outcome<BooleanArray> {
    compare(Test::Equal, left, right)
}

fn compare(test: Test, left: &Value, right: &Value) -> Outcome<BooleanArray> {
    match (left.array.data_type(), right.array.data_type()) {
        // Arrow orders floats totally, so that -0.0 would be less than 0.0.
        (DataType::Float32 | DataType::Float64, _) => {
            let wide = |side: &Value| cast(&side.array, &DataType::Float64);
            let (lefts, rights) = (wide(left)?, wide(right)?);
            let lefts = lefts.as_primitive::<Float64Type>().values();
            let rights = rights.as_primitive::<Float64Type>().values();
            Ok(by_order(test, left, right, |left, right| lefts[left].partial_cmp(&rights[right])))
        }
        (from @ DataType::Decimal128(_, left_scale), to @ DataType::Decimal128(_, right_scale))
            if from != to =>
        {
            let (lefts, rights) = (Decimal::read(left)?.array, Decimal::read(right)?.array);
            let scaled = |value: i128, scale: &i8| {
                i256::from_i128(value).wrapping_mul(i256::from_i128(power_of_ten((*scale).into())))
            };
            Ok(by_order(test, left, right, |left, right| {
                scaled(lefts.value(left), right_scale)
                    .partial_cmp(&scaled(rights.value(right), left_scale))
            }))
        }
        (nested, _) if nested.is_nested() || nested.is_null() => {
            let order = make_comparator(&left.array, &right.array, SortOptions::default())?;
            Ok(by_order(test, left, right, |left, right| Some(order(left, right))))
        }
        _ => Ok(match test {
            Test::Equal => cmp::eq(left, right),
            Test::NotEqual => cmp::neq(left, right),
            Test::Less => cmp::lt(left, right),
            Test::LessOrEqual => cmp::lt_eq(left, right),
            Test::Greater => cmp::gt(left, right),
            Test::GreaterOrEqual => cmp::gt_eq(left, right),
            Test::Distinct => cmp::distinct(left, right),
            Test::NotDistinct => cmp::not_distinct(left, right),
        }?),
    }
}

/// Applies `test` to the `order` of the values at two positions.
fn by_order(
    test: Test,
    left: &Value,
    right: &Value,
    order: impl Fn(usize, usize) -> Option<Ordering>,
) -> BooleanArray {
    let rows = if left.constant { right.array.len() } else { left.array.len() };
    let answers = BooleanBuffer::collect_bool(rows, |row| {
        test.holds(order(left.index(row), right.index(row)))
    });
    let valid = |side: &Value| match side.array.logical_nulls() {
        Some(nulls) if !side.constant => nulls.into_inner(),
        Some(nulls) if nulls.is_null(0) => BooleanBuffer::new_unset(rows),
        _ => BooleanBuffer::new_set(rows),
    };
    let (left, right) = (valid(left), valid(right));
    let both = &left & &right;
    match test {
        Test::Distinct => (&(&answers & &both) | &(&left ^ &right)).into(),
        Test::NotDistinct => (&(&answers & &both) | &!&(&left | &right)).into(),
        _ => BooleanArray::new(answers, Some(NullBuffer::new(both))),
    }
}

fn in_list(call: Call) -> Outcome<Binding> {
    let common = shared_type(&call.types)?;
    let count = call.types.len();
    let literals = (1..count).all(|at| call.literal(at).is_some_and(|value| !value.is_null()));
    let looks_up = count > SHORT_LIST && literals && !common.is_floating();
    let set = OnceLock::new();
    call.kernel(vec![common; count], DataType::Boolean, move |args| {
        if looks_up {
            let set = set.get_or_init(|| ValueSet::new(&args.values[1..]).map_err(|why| why.0));
            return set.as_ref().map_err(String::clone)?.contains(&args.array(0)?);
        }
        any_equal(args)
    })
}

fn any_equal(args: &Args) -> Outcome<ArrayRef> {
    let values = Value::column(args.array(0)?);
    let mut found = BooleanArray::from(BooleanBuffer::new_unset(args.rows));
    for option in &args.values[1..] {
        found = or_kleene(&found, &equal(&values, option)?)?;
    }
    Ok(Arc::new(found))
}

/// Constants of any one type, for looking values up.
struct ValueSet {
    converter: RowConverter,
    members: HashSet<Box<[u8]>>,
}

impl ValueSet {
    fn new(constants: &[Value]) -> Outcome<Self> {
        let fields = constants.first().map(|first| SortField::new(first.array.data_type().clone()));
        let converter = RowConverter::new(fields.into_iter().collect())?;
        let mut members = HashSet::new();
        for constant in constants {
            let rows = converter.convert_columns(std::slice::from_ref(&constant.array))?;
            members.extend(rows.iter().map(|row| row.data().into()));
        }
        Ok(Self { converter, members })
    }

    fn contains(&self, values: &ArrayRef) -> Outcome<ArrayRef> {
        let rows = self.converter.convert_columns(std::slice::from_ref(values))?;
        let found = rows.iter().map(|row| self.members.contains(row.data())).collect();
        Ok(Arc::new(BooleanArray::new(found, values.logical_nulls())))
    }
}

fn negation(call: Call) -> Outcome<Binding> {
    let params = call.accept(&[Bool::param])?;
    call.kernel(params, DataType::Boolean, |args| {
        Ok(Arc::new(not(Bool::read(args.value(0)?)?.array)?))
    })
}

fn nullness(call: Call, wanted: bool) -> Outcome<Binding> {
    let params = call.accept(&[any])?;
    let test = if wanted { is_null } else { is_not_null };
    call.kernel(params, DataType::Boolean, move |args| Ok(Arc::new(test(&args.array(0)?)?)))
}
