//! Casts of arrays, maps and rows, part by part.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, is_null, nullif};
use arrow::datatypes::DataType;

use super::{impossible, strict_cast};
use crate::expr::binding::Outcome;

/// Fails if any part of any value does not convert.
pub(super) fn cast(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let (offsets, values) = used_part(list.offsets(), list.values());
            let values = strict_cast(&values, element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let map = array.as_map();
            let (offsets, entries) = used_part(map.offsets(), map.entries());
            let entries = strict_cast(&entries, entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            // What lies under a null row is not a value, and must not fail the cast.
            let hidden = is_null(array)?;
            let columns = array.as_struct().columns().iter().zip(fields).map(|(column, field)| {
                match array.null_count() == 0 || column.data_type().is_null() {
                    true => strict_cast(column, field.data_type()),
                    false => strict_cast(&nullif(column, &hidden)?, field.data_type()),
                }
            });
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Outcome<_>>()?, nulls)?)
        }
        (from, _) => return Err(impossible(from, to)),
    })
}

/// Makes null of each value that has a part which does not convert.
pub(super) fn cast_each(array: &ArrayRef, to: &DataType) -> Outcome<ArrayRef> {
    cast(array, to).or_else(|_| {
        let row = |row| cast(&array.slice(row, 1), to).unwrap_or_else(|_| new_null_array(to, 1));
        let rows: Vec<_> = (0..array.len()).map(row).collect();
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    })
}

/// The values that `offsets` refer to, which in a slice of a batch are not all of them.
fn used_part(offsets: &OffsetBuffer<i32>, values: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), values.slice(start, end - start))
}
