//! The encodings against Arrow's own idea of equality and order.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{Field, TimeUnit};
use millrace_runtime::exchange::Codec;
use rand::prelude::*;

use super::*;

const LEN: usize = 300;

/// Columns of every type, with nulls and repeated values, that do not start at their buffers'.
fn columns() -> Vec<ArrayRef> {
    let random = &mut StdRng::seed_from_u64(1);
    let mut nulls = || NullBuffer::from_iter((0..LEN).map(|_| random.random_bool(0.8)));
    let nulls: [_; 5] = std::array::from_fn(|_| Some(nulls()));
    let numbers = (0..LEN).map(|_| random.random_range(-4..5) * 30).collect();
    let numbers: ArrayRef = Arc::new(Int32Array::new(numbers, nulls[0].clone()));
    let long = [253, 254, 1000].map(|len| "x".repeat(len));
    let words = ["", "a", "a\0", "a\0b", "ab", "é", &long[0], &long[1], &long[2]];
    let text = (0..LEN).map(|row| nulls[1].as_ref()?.is_valid(row).then(|| words[row * 7 % 9]));
    let text: ArrayRef = Arc::new(StringArray::from_iter(text));
    let field = |name, of: &dyn Array| Arc::new(Field::new(name, of.data_type().clone(), true));
    let fields = vec![field("n", &numbers), field("t", &text)];
    let rows =
        StructArray::new(fields.into(), vec![numbers.clone(), text.clone()], nulls[2].clone());
    let offsets = OffsetBuffer::from_lengths((0..LEN).map(|row| row % 3));
    let lists =
        ListArray::new(field("item", &rows), offsets, Arc::new(rows.clone()), nulls[3].clone());
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for row in 0..LEN {
        for (key, value) in [("a", None), ("b", Some(row as i32 % 2))].into_iter().take(row % 3) {
            maps.keys().append_value(key);
            maps.values().append_option(value);
        }
        maps.append(row % 7 > 0).unwrap();
    }
    let wide = cast(&numbers, &DataType::Int64).unwrap();
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("Europe/Berlin".into()));
    use DataType::*;
    let types = [Boolean, Int8, Int16, Float32, Float64, Decimal128(20, 3), Date32];
    let mut columns: Vec<_> = types.iter().map(|to| cast(&numbers, to).unwrap()).collect();
    columns.extend([cast(&wide, &zoned).unwrap(), cast(&text, &Binary).unwrap(), numbers, text]);
    columns.extend([Arc::new(rows) as ArrayRef, Arc::new(lists), Arc::new(maps.finish())]);
    columns.push(Arc::new(Int64Array::from_iter_values((0..LEN as i64).map(|row| row % 5 - 2))));
    columns.iter().map(|column| column.slice(5, LEN - 9)).collect()
}

fn batch_of(columns: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).unwrap()
}

#[test]
fn rows_and_keys_decode_to_their_columns() {
    let mut columns = columns();
    columns.push(Arc::new(NullArray::new(columns[0].len())));
    let batch = batch_of(columns);
    let types = types_of(&batch.schema());
    let rows = encode_rows(batch.columns(), batch.num_rows()).unwrap();
    assert_eq!(decode_rows(&types, rows.iter()).unwrap(), batch.columns());
    let keys = encode_keys(batch.columns(), batch.num_rows()).unwrap();
    assert_eq!(decode_rows(&types, keys.iter().map(|key| key.bytes)).unwrap(), batch.columns());
    let wanted = [12, 3, 12, 9];
    assert_eq!(decode_columns(&types, &wanted, rows.iter()).unwrap(), columns_at(&batch, &wanted));

    let padding = decode_rows(&types, [&[][..]]).unwrap();
    assert!(padding.iter().all(|column| column.logical_null_count() == 1));
    assert!(decode_rows(&[DataType::Int64], [&[1, 0][..]]).is_err());
}

#[test]
fn sort_keys_order_and_keys_tell_apart_as_the_values_do() {
    for column in columns() {
        let (len, batch) = (column.len(), batch_of(vec![column.clone()]));
        let keys = encode_keys(batch.columns(), len).unwrap();
        for descending in [false, true] {
            // Arrow places nested nulls like outer ones, while ours are always smallest.
            let is_nested = column.data_type().is_nested();
            for nulls_first in
                [false, true].into_iter().filter(|&it| !is_nested || it != descending)
            {
                let options = SortOptions { descending, nulls_first };
                let compare = make_comparator(&column, &column, options).unwrap();
                let order = [SortKey { column: 0, descending, nulls_first }];
                let orders = encode_sort_keys(&batch, &order).unwrap();
                for (a, b) in (0..len).flat_map(|a| (0..len).step_by(11).map(move |b| (a, b))) {
                    assert_eq!(orders.get(a).cmp(orders.get(b)), compare(a, b), "{column:?}");
                    assert_eq!(keys.get(a) == keys.get(b), compare(a, b).is_eq());
                }
            }
        }
    }
}

#[test]
fn there_is_one_zero_and_one_nan_except_in_rows() {
    let values = vec![0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY];
    for data_type in [DataType::Float32, DataType::Float64] {
        let batch = batch_of(vec![cast(&Float64Array::from(values.clone()), &data_type).unwrap()]);
        let keys = encode_keys(batch.columns(), 5).unwrap();
        assert_eq!((keys.get(0), keys.get(2)), (keys.get(1), keys.get(3)));
        let order = [SortKey { column: 0, descending: false, nulls_first: true }];
        let orders = encode_sort_keys(&batch, &order).unwrap();
        assert_eq!((orders.get(0), orders.get(2)), (orders.get(1), orders.get(3)));
        assert!(orders.get(4) < orders.get(3));
        let rows = encode_rows(batch.columns(), 5).unwrap();
        assert_ne!(rows.get(0), rows.get(1));
    }
}

#[test]
fn the_order_of_a_maps_entries_is_not_part_of_its_key() {
    let values = Int32Array::from(vec![1, 2, 2, 1]);
    let maps = MapArray::new_from_strings(["a", "b", "b", "a"].into_iter(), &values, &[0, 2, 4]);
    let keys = encode_keys(&[Arc::new(maps.unwrap())], 2).unwrap();
    assert_eq!(keys.get(0), keys.get(1));
}

#[test]
fn the_formats_are_frozen() {
    let list = [Some([Some(7), None])];
    let batch = batch_of(vec![
        Arc::new(Int16Array::from(vec![-2])),
        Arc::new(StringArray::from(vec!["a\0"])),
        Arc::new(BooleanArray::from(vec![None])),
        Arc::new(ListArray::from_iter_primitive::<arrow::datatypes::Int8Type, _, _>(list)),
    ]);
    let row = [1, 254, 255, 3, 97, 0, 0, 6, 3, 1, 7, 2, 0];
    assert_eq!(encode_rows(batch.columns(), 1).unwrap().get(0), row);
    assert_eq!(encode_keys(batch.columns(), 1).unwrap().get(0).bytes, row);
    assert_eq!(encode_keys(&batch.columns()[..1], 1).unwrap().get(0).bytes, &row[..3]);
    let order =
        [0, 1, 2, 3].map(|column| SortKey { column, descending: false, nulls_first: false });
    let sort_key = [1, 127, 254, 1, 97, 0, 255, 0, 0, 2, 1, 1, 1, 135, 1, 0, 0];
    assert_eq!(encode_sort_keys(&batch, &order).unwrap().get(0), sort_key);
}

fn parts(changes: &Changes) -> (RecordBatch, Vec<(bool, i64)>) {
    let side = |row| (changes.is_retraction(row), changes.carried_by(row));
    (changes.rows.clone(), (0..changes.len()).map(side).collect())
}

fn changes(rows: RecordBatch) -> Changes {
    let all = 0..rows.num_rows();
    let retracted: Vec<bool> = all.clone().map(|row| row % 3 == 0).collect();
    Changes { carried: Some(all.map(|row| row as i64).collect()), ..Changes::new(rows, retracted) }
}

#[test]
fn changes_survive_the_wire_even_without_columns() {
    let rows = batch_of(columns());
    for rows in [rows.project(&[]).unwrap(), rows] {
        for changes in [Changes::inserts(rows.clone()), changes(rows).slice(3, 100)] {
            let mut wire = Vec::new();
            ChangesCodec.encode(&changes, &mut wire).unwrap();
            assert!(ChangesCodec.decode(wire[..wire.len() / 3].to_vec().into()).is_err());
            assert_eq!(parts(&ChangesCodec.decode(wire.into()).unwrap()), parts(&changes));
        }
    }
}

#[test]
fn kinds_and_carried_watermarks_stay_with_their_rows() {
    let all = changes(batch_of(columns())).slice(0, 4);
    let expected = parts(&Changes::concat(&[all.slice(0, 1), all.slice(2, 1)]).unwrap());
    assert_eq!(expected.1, [(true, 0), (false, 2)]);
    assert_eq!(parts(&all.take(&[0, 2]).unwrap()), expected);
    let keep = BooleanArray::from(vec![Some(true), None, Some(true), Some(false)]);
    assert_eq!(parts(&all.filter(&keep).unwrap()), expected);
}
