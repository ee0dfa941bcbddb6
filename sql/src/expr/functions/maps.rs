//! Functions on maps and rows, and `[…]` on all collections.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray, make_comparator};
use arrow::compute::{SortOptions, is_null, nullif};
use arrow::datatypes::{DataType, Fields};
use hashbrown::HashMap;

use super::arrays::{array, element_at};
use super::lists::{Any, Lengths, List, Map, Pick, Picked, Single, comparable, gather};
use crate::expr::binding::{Binding, Call, Functions, Outcome, unify};
use crate::expr::columns::{Finish, Text, TextBuilder};
use crate::types::{array_of, map_of, map_parts, row_of};

pub(super) const FUNCTIONS: Functions = &[
    ("$item", item),
    ("row, struct", row),
    ("$map", construct),
    ("map_from_arrays", from_arrays),
    ("map_union", union),
    ("map_keys", |call| listed(call, |map| Arc::clone(map.keys()), |key, _| key)),
    ("map_values", |call| listed(call, |map| Arc::clone(map.values()), |_, value| value)),
    ("map_entries", entries),
];

fn item(call: Call) -> Outcome<Binding> {
    match call.exactly()? {
        [DataType::Struct(fields), _] => field(call, &fields),
        [DataType::Map(..), _] => lookup(call),
        [DataType::List(_), _] => element_at(call),
        _ => Err("only a ROW has fields, and only an ARRAY or MAP has items".into()),
    }
}

/// The field with exactly this name, or else the only one that has it in another letter case.
fn find_field(fields: &Fields, name: &str) -> Outcome<usize> {
    let alike = |at: &usize| fields[*at].name().to_lowercase() == name.to_lowercase();
    let alike: Vec<_> = (0..fields.len()).filter(alike).collect();
    match (fields.find(name), alike.as_slice()) {
        (Some((index, _)), _) | (None, &[index]) => Ok(index),
        _ => {
            let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
            let nearest = names.iter().min_by_key(|known| strsim::damerau_levenshtein(known, name));
            let nearest = nearest.unwrap_or(&"");
            Err(format!("the row has no field {name}; did you mean {nearest}?").into())
        }
    }
}

fn field(call: Call, fields: &Fields) -> Outcome<Binding> {
    let index = find_field(fields, call.word(1)?)?;
    let params = call.types.clone();
    call.kernel(params, fields[index].data_type().clone(), move |args| {
        let rows = args.array(0)?;
        let column = rows.as_struct_opt().and_then(|rows| rows.columns().get(index));
        let column = column.ok_or("internal error: a row lacks a planned field")?;
        if rows.null_count() == 0 || column.data_type().is_null() {
            return Ok(Arc::clone(column));
        }
        Ok(nullif(column, &is_null(&rows)?)?)
    })
}

fn lookup(call: Call) -> Outcome<Binding> {
    let [map, wanted] = call.exactly()?;
    let (key, value) = map_parts(&map).ok_or_else(|| call.mismatch())?;
    let key = unify([key, &wanted])?;
    call.kernel(vec![map_of(key.clone(), value.clone()), key], value.clone(), |args| {
        let maps = Map::read(args.value(0)?)?.array;
        let order = make_comparator(maps.keys(), &args.value(1)?.array, SortOptions::default())?;
        each_row!(args, Single::new(maps.values()), |entries: Map, key: Any| {
            entries.rev().find(|entry| order(*entry, key).is_eq())
        })
    })
}

fn row(call: Call) -> Outcome<Binding> {
    let named = |(index, field): (usize, &DataType)| (format!("EXPR${index}"), field.clone());
    let result = row_of(call.types.iter().enumerate().map(named));
    let (DataType::Struct(fields), [_, ..]) = (result.clone(), call.types.as_slice()) else {
        return Err(call.mismatch());
    };
    let params = call.types.clone();
    call.kernel(params, result, move |args| {
        Ok(Arc::new(StructArray::try_new(fields.clone(), args.arrays()?, None)?))
    })
}

fn assemble(lengths: Lengths, keys: ArrayRef, values: ArrayRef) -> Outcome<ArrayRef> {
    if keys.logical_null_count() > 0 {
        return Err("the key of a map is null".into());
    }
    let map = map_of(keys.data_type().clone(), values.data_type().clone());
    let DataType::Map(entry, sorted) = map else { return Err("internal error: not a map".into()) };
    let DataType::Struct(fields) = entry.data_type() else {
        return Err("internal error: not a map".into());
    };
    let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
    let (offsets, nulls) = lengths.finish()?;
    Ok(Arc::new(MapArray::try_new(entry, offsets, entries, nulls, sorted)?))
}

/// Builds maps from picks of a key and of a value. A repeated key keeps its last value.
fn build<I: Iterator<Item = (Pick, Pick)>>(
    keys: &[&ArrayRef],
    values: &[&ArrayRef],
    rows: impl ExactSizeIterator<Item = Outcome<Option<I>>>,
) -> Outcome<ArrayRef> {
    let comparable = comparable(keys)?;
    let (mut key_picks, mut value_picks) = (Vec::new(), Vec::new());
    let (mut lengths, mut places) = (Lengths::new(rows.len()), HashMap::new());
    for entries in rows {
        places.clear();
        let entries = entries?;
        let is_null = entries.is_none();
        for (key, value) in entries.into_iter().flatten() {
            let place = *places.entry(comparable[key.0].row(key.1)).or_insert(key_picks.len());
            if place == key_picks.len() {
                key_picks.push(key);
                value_picks.push(value);
            }
            value_picks[place] = value;
        }
        lengths.push((!is_null).then_some(places.len()));
    }
    assemble(lengths, gather(keys, &key_picks)?, gather(values, &value_picks)?)
}

/// `MAP[key, value, …]`.
fn construct(call: Call) -> Outcome<Binding> {
    if call.types.is_empty() || call.types.len() % 2 == 1 {
        return Err("MAP takes keys and values in turn".into());
    }
    let key = unify(call.types.iter().step_by(2))?;
    let value = unify(call.types.iter().skip(1).step_by(2))?;
    let params = [key.clone(), value.clone()].into_iter().cycle().take(call.types.len()).collect();
    call.kernel(params, map_of(key, value), |args| {
        let side = |first| args.values.iter().skip(first).step_by(2).map(|value| &value.array);
        let entries = |row| {
            let pairs = args.values.as_chunks().0.iter().enumerate();
            Ok(Some(
                pairs.map(move |(at, [key, value])| ((at, key.index(row)), (at, value.index(row)))),
            ))
        };
        build(&Vec::from_iter(side(0)), &Vec::from_iter(side(1)), (0..args.rows).map(entries))
    })
}

fn from_arrays(call: Call) -> Outcome<Binding> {
    let params = call.accept(&[array, array])?;
    let [DataType::List(key), DataType::List(value)] = call.exactly()? else {
        return Err(call.mismatch());
    };
    call.kernel(params, map_of(key.data_type().clone(), value.data_type().clone()), |args| {
        let (keys, values) = (List::read(args.value(0)?)?, List::read(args.value(1)?)?);
        let entries = |row| match keys.get(row).zip(values.get(row)) {
            Some((keys, values)) if keys.len() != values.len() => {
                Err("the two arrays differ in length".into())
            }
            spans => {
                Ok(spans.map(|(keys, values)| keys.zip(values).map(|(k, v)| ((0, k), (0, v)))))
            }
        };
        build(&[keys.array.values()], &[values.array.values()], (0..args.rows).map(entries))
    })
}

fn union(call: Call) -> Outcome<Binding> {
    let common @ DataType::Map(..) = unify(&call.types)? else { return Err(call.mismatch()) };
    let params = vec![common.clone(); call.types.len()];
    call.kernel(params, common, |args| {
        let maps = args.values.iter().map(Map::read).collect::<Outcome<Vec<_>>>()?;
        let entries = |row| {
            let spans = maps.iter().map(|map| map.get(row)).collect::<Option<Vec<_>>>();
            Ok(spans.map(|spans| {
                let spans = spans.into_iter().enumerate();
                spans.flat_map(|(map, span)| span.map(move |at| ((map, at), (map, at))))
            }))
        };
        let keys: Vec<_> = maps.iter().map(|map| map.array.keys()).collect();
        let values: Vec<_> = maps.iter().map(|map| map.array.values()).collect();
        build(&keys, &values, (0..args.rows).map(entries))
    })
}

fn entries(call: Call) -> Outcome<Binding> {
    let entry = |key, value| row_of([("key".into(), key), ("value".into(), value)]);
    listed(call, |map| Arc::new(map.entries().clone()), entry)
}

/// An array with one `part` of each of a map's entries, whose type follows from the map's two.
fn listed(
    call: Call,
    part: fn(&MapArray) -> ArrayRef,
    part_type: fn(DataType, DataType) -> DataType,
) -> Outcome<Binding> {
    let [map] = call.exactly()?;
    let (key, value) = map_parts(&map).ok_or_else(|| call.mismatch())?;
    let element = part_type(key.clone(), value.clone());
    call.kernel(vec![map], array_of(element.clone()), move |args| {
        let parts =
            crate::expr::cast::strict_cast(&part(Map::read(args.value(0)?)?.array), &element)?;
        each_row!(args, Picked::new(vec![&parts], args.rows), |entries: Map| {
            Some(entries.map(|entry| (0, entry)))
        })
    })
}

/// Builds a `MAP<STRING, STRING>` column. A repeated key keeps its last value.
pub(super) struct TextMaps {
    keys: TextBuilder,
    values: TextBuilder,
    lengths: Lengths,
}

impl TextMaps {
    pub fn new(rows: usize) -> Self {
        Self { keys: Text::builder(rows), values: Text::builder(rows), lengths: Lengths::new(rows) }
    }

    pub fn append_option<'a>(
        &mut self,
        entries: Option<impl Iterator<Item = (&'a str, Option<&'a str>)>>,
    ) {
        let entries = entries.map(std::collections::BTreeMap::from_iter);
        self.lengths.push(entries.as_ref().map(|entries| entries.len()));
        for (key, value) in entries.into_iter().flatten() {
            self.keys.append_option(Some(key));
            self.values.append_option(value);
        }
    }

    pub fn append_null(&mut self) {
        self.lengths.push(None);
    }
}

impl Finish for TextMaps {
    fn into_array(self) -> Outcome<ArrayRef> {
        assemble(self.lengths, self.keys.into_array()?, self.values.into_array()?)
    }
}
