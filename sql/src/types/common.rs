//! The type that values of two types are brought to when they share a column.

use arrow::datatypes::DataType;

use super::{MAX_PRECISION, array_of, map_of, map_parts, row_of};

/// The precision and scale of the narrowest `DECIMAL` that holds an exact numeric type.
pub(crate) fn decimal_digits(data_type: &DataType) -> Option<(i32, i32)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some(((*precision).into(), (*scale).into())),
        _ => None,
    }
}

/// Flink's least restrictive type of `left` and `right`, as in `CASE`, `UNION` and `ARRAY[…]`.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::{Date32, List, Map, Null, Struct, Timestamp};
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        _ if left.is_numeric() && right.is_numeric() => common_number(left, right),
        (Timestamp(left_unit, left_zone), Timestamp(right_unit, right_zone)) => {
            let zone = left_zone.as_ref().or(right_zone.as_ref());
            Some(Timestamp(*left_unit.max(right_unit), zone.cloned()))
        }
        (Date32, stamp @ Timestamp(..)) | (stamp @ Timestamp(..), Date32) => Some(stamp.clone()),
        (List(left), List(right)) => common_type(left.data_type(), right.data_type()).map(array_of),
        (Map(..), Map(..)) => {
            let (left, right) = (map_parts(left)?, map_parts(right)?);
            Some(map_of(common_type(left.0, right.0)?, common_type(left.1, right.1)?))
        }
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let fields = left.iter().zip(right).map(|(left, right)| {
                Some((left.name().clone(), common_type(left.data_type(), right.data_type())?))
            });
            fields.collect::<Option<Vec<_>>>().map(row_of)
        }
        _ => None,
    }
}

fn common_number(left: &DataType, right: &DataType) -> Option<DataType> {
    if left.is_floating() || right.is_floating() {
        let single = |side: &DataType| side.is_integer() || *side == DataType::Float32;
        let fits_single = single(left) && single(right);
        return Some(if fits_single { DataType::Float32 } else { DataType::Float64 });
    }
    let (left_digits, right_digits) = (decimal_digits(left)?, decimal_digits(right)?);
    if left.is_integer() && right.is_integer() {
        return Some(if left_digits > right_digits { left.clone() } else { right.clone() });
    }
    // Where 38 digits are too few, the fraction gives way.
    let whole = (left_digits.0 - left_digits.1).max(right_digits.0 - right_digits.1);
    let scale = left_digits.1.max(right_digits.1).min(i32::from(MAX_PRECISION) - whole);
    Some(DataType::Decimal128((whole + scale) as u8, scale as i8))
}
