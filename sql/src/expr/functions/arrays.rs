//! Functions on arrays. Positions count from 1, and a null element equals a null.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use hashbrown::HashSet;

use super::lists::{Any, List, Map, Pick, Picked, Single, comparable, elements};
use super::strings::{count, join};
use crate::expr::binding::{Binding, Call, Functions, Outcome, Param, unify};
use crate::expr::columns::{Args, Bool, Finish, Int, Long, Text, strings};
use crate::types::array_of;

pub(super) const FUNCTIONS: Functions = &[
    ("$array", construct),
    ("cardinality", cardinality),
    ("element", only_element),
    ("array_contains", contains),
    ("array_position", position),
    ("array_remove", remove),
    ("array_append", |call| add(call, false)),
    ("array_prepend", |call| add(call, true)),
    ("array_concat", |call| combine(call, 1..usize::MAX, Combination::All)),
    ("array_distinct", |call| combine(call, 1..2, Combination::Distinct)),
    ("array_union", |call| combine(call, 2..3, Combination::Distinct)),
    ("array_intersect", |call| combine(call, 2..3, Combination::Common)),
    ("array_except", |call| combine(call, 2..3, Combination::Without)),
    ("array_reverse", reverse),
    ("array_slice", slice),
    ("array_sort", sort),
    ("array_max", |call| extreme(call, true)),
    ("array_min", |call| extreme(call, false)),
    ("array_join", join_elements),
];

pub(super) fn array(given: &DataType) -> Option<DataType> {
    matches!(given, DataType::List(_)).then(|| given.clone())
}

/// The parameters of a function of an array and `rest`, and the array's element type.
fn array_and(call: &Call, rest: &[Param]) -> Outcome<(Vec<DataType>, DataType)> {
    let params = call.accept(&[&[array as Param], rest].concat())?;
    let Some(DataType::List(element)) = params.first() else { return Err(call.mismatch()) };
    let element = element.data_type().clone();
    Ok((params, element))
}

/// The parameters of a function of an array and a value that could be one of its elements.
fn array_and_element(call: &Call) -> Outcome<Vec<DataType>> {
    let [DataType::List(element), value] = call.exactly()? else { return Err(call.mismatch()) };
    let element = unify([element.data_type(), &value])?;
    Ok(vec![array_of(element.clone()), element])
}

fn from_first(positions: impl Iterator<Item = usize>) -> impl Iterator<Item = Pick> {
    positions.map(|position| (0, position))
}

fn construct(call: Call) -> Outcome<Binding> {
    let element = unify(&call.types)?;
    let params = vec![element.clone(); call.types.len()];
    call.kernel(params, array_of(element), |args| {
        let mut out = Picked::new(args.values.iter().map(|item| &item.array).collect(), args.rows);
        for row in 0..args.rows {
            out.append_option(Some(args.values.iter().map(|item| item.index(row)).enumerate()));
        }
        out.into_array()
    })
}

fn cardinality(call: Call) -> Outcome<Binding> {
    match call.exactly()? {
        [array @ DataType::List(_)] => call.kernel(vec![array], Int::TYPE, |args| {
            each_row!(args, Int::builder(args.rows), |items: List| Some(items.len() as i32))
        }),
        [map @ DataType::Map(..)] => call.kernel(vec![map], Int::TYPE, |args| {
            each_row!(args, Int::builder(args.rows), |entries: Map| Some(entries.len() as i32))
        }),
        _ => Err(call.mismatch()),
    }
}

/// `array[position]`, which is null outside the array.
pub(super) fn element_at(call: Call) -> Outcome<Binding> {
    let (params, element) = array_and(&call, &[Long::param])?;
    if call.integer(1).is_some_and(|position| position < 1) {
        return Err("the positions of an array start at 1".into());
    }
    call.kernel(params, element, |args| {
        each_row!(args, Single::new(elements(args.value(0)?)?), |items: List, at: Long| {
            count(at).checked_sub(1).and_then(|index| items.clone().nth(index))
        })
    })
}

fn only_element(call: Call) -> Outcome<Binding> {
    let (params, element) = array_and(&call, &[])?;
    call.kernel(params, element, |args| {
        each_row!(args, Single::new(elements(args.value(0)?)?), |items: List| {
            if items.len() > 1 {
                return Err("the array has more than one element".into());
            }
            items.last()
        })
    })
}

/// Whether an element of the first argument equals a value of the second, by their positions.
fn sameness(args: &Args) -> Outcome<impl Fn(usize, usize) -> bool> {
    let (elements, values) = (elements(args.value(0)?)?, &args.value(1)?.array);
    let order = make_comparator(elements, values, SortOptions::default())?;
    Ok(move |element, value| order(element, value).is_eq())
}

fn contains(call: Call) -> Outcome<Binding> {
    call.clone().kernel(array_and_element(&call)?, Bool::TYPE, |args| {
        let same = sameness(args)?;
        each_row!(args, Bool::builder(args.rows), |items: List, value: Any| {
            Some(items.clone().any(|item| same(item, value)))
        })
    })
}

fn position(call: Call) -> Outcome<Binding> {
    call.clone().kernel(array_and_element(&call)?, Int::TYPE, |args| {
        let (same, values) = (sameness(args)?, &args.value(1)?.array);
        each_row!(args, Int::builder(args.rows), |items: List, value: Any| {
            let index = items.clone().position(|item| same(item, value));
            values.is_valid(value).then(|| index.map_or(0, |index| index as i32 + 1))
        })
    })
}

fn remove(call: Call) -> Outcome<Binding> {
    let params = array_and_element(&call)?;
    call.kernel(params.clone(), params[0].clone(), |args| {
        let (same, out) =
            (sameness(args)?, Picked::new(vec![elements(args.value(0)?)?], args.rows));
        each_row!(args, out, |items: List, value: Any| {
            Some(from_first(items.filter(|item| !same(*item, value))))
        })
    })
}

fn add(call: Call, at_start: bool) -> Outcome<Binding> {
    let params = array_and_element(&call)?;
    call.kernel(params.clone(), params[0].clone(), move |args| {
        let out = Picked::new(vec![elements(args.value(0)?)?, &args.value(1)?.array], args.rows);
        each_row!(args, out, |items: List, value: Any| {
            let (first, last) = (at_start.then_some((1, value)), (!at_start).then_some((1, value)));
            Some(first.into_iter().chain(from_first(items)).chain(last))
        })
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combination {
    All,
    Distinct,
    /// The distinct elements of the first array that are in the second.
    Common,
    /// The distinct elements of the first array that are not in the second.
    Without,
}

fn combine(call: Call, arity: Range<usize>, how: Combination) -> Outcome<Binding> {
    let common = array(&unify(&call.types)?).filter(|_| arity.contains(&call.types.len()));
    let common = common.ok_or_else(|| call.mismatch())?;
    call.clone().kernel(vec![common.clone(); call.types.len()], common, move |args| {
        let lists = args.values.iter().map(List::read).collect::<Outcome<Vec<_>>>()?;
        let sources: Vec<&ArrayRef> = lists.iter().map(|list| list.array.values()).collect();
        let keys = if how == Combination::All { Vec::new() } else { comparable(&sources)? };
        let key = |(source, position): &Pick| keys[*source].row(*position);
        let mut out = Picked::new(sources, args.rows);
        for row in 0..args.rows {
            let spans = lists.iter().map(|list| list.get(row)).collect::<Option<Vec<_>>>();
            out.append_option(spans.map(|spans| {
                let spans = spans.into_iter().enumerate();
                let all = spans.flat_map(|(source, span)| span.map(move |at| (source, at)));
                select(all.collect(), how, key)
            }));
        }
        out.into_array()
    })
}

fn select<K: std::hash::Hash + Eq>(
    mut picks: Vec<Pick>,
    how: Combination,
    key: impl Fn(&Pick) -> K,
) -> Vec<Pick> {
    let others = picks.iter().filter(|(source, _)| *source > 0).map(&key);
    match how {
        Combination::All => {}
        Combination::Distinct => {
            let mut seen = HashSet::new();
            picks.retain(|pick| seen.insert(key(pick)));
        }
        Combination::Common => {
            let mut unseen: HashSet<K> = others.collect();
            picks.retain(|pick| pick.0 == 0 && unseen.remove(&key(pick)));
        }
        Combination::Without => {
            let mut seen: HashSet<K> = others.collect();
            picks.retain(|pick| seen.insert(key(pick)));
        }
    }
    picks
}

fn reverse(call: Call) -> Outcome<Binding> {
    let (params, element) = array_and(&call, &[])?;
    call.kernel(params, array_of(element), |args| {
        let out = Picked::new(vec![elements(args.value(0)?)?], args.rows);
        each_row!(args, out, |items: List| Some(from_first(items.rev())))
    })
}

/// `array, first[, last]`, both included. A negative position counts from the end.
fn slice(call: Call) -> Outcome<Binding> {
    let call = call.or_default(2, i32::MAX);
    let (params, element) = array_and(&call, &[Long::param, Long::param])?;
    call.kernel(params, array_of(element), |args| {
        let out = Picked::new(vec![elements(args.value(0)?)?], args.rows);
        each_row!(args, out, |items: List, first: Long, last: Long| {
            let absolute =
                |at: i64| count(if at < 0 { at + items.len() as i64 + 1 } else { at }).max(1);
            let (first, last) = (absolute(first), absolute(last));
            Some(from_first(items.take(last).skip(first - 1)))
        })
    })
}

/// `array[, ascending[, nulls first]]`. By default nulls are the smallest.
fn sort(call: Call) -> Outcome<Binding> {
    let places_nulls = call.types.len() == 3;
    let call = call.or_default(1, true).or_default(2, true);
    let (params, element) = array_and(&call, &[Bool::param, Bool::param])?;
    call.kernel(params, array_of(element), move |args| {
        let values = elements(args.value(0)?)?;
        let order = make_comparator(values, values, SortOptions::default())?;
        let out = Picked::new(vec![values], args.rows);
        each_row!(args, out, |items: List, ascending: Bool, nulls_first: Bool| {
            let mut items: Vec<_> = items.collect();
            items.sort_by(|a, b| if ascending { order(*a, *b) } else { order(*b, *a) });
            if places_nulls {
                items.sort_by_key(|item| values.is_valid(*item) == nulls_first);
            }
            Some(from_first(items.into_iter()))
        })
    })
}

fn extreme(call: Call, largest: bool) -> Outcome<Binding> {
    let (params, element) = array_and(&call, &[])?;
    call.kernel(params, element, move |args| {
        let values = elements(args.value(0)?)?;
        let options = SortOptions { descending: largest, nulls_first: false };
        let order = make_comparator(values, values, options)?;
        each_row!(args, Single::new(values), |items: List| items.min_by(|a, b| order(*a, *b)))
    })
}

/// `array, separator[, for null]`. Without the last, null elements are left out.
fn join_elements(call: Call) -> Outcome<Binding> {
    let replaces_nulls = call.types.len() == 3;
    let call = call.or_default(2, "");
    let (mut params, _) = array_and(&call, &[Text::param, Text::param])?;
    params[0] = array_of(Text::TYPE);
    call.kernel(params, Text::TYPE, move |args| {
        let (texts, out) = (strings(elements(args.value(0)?)?)?, Text::builder(args.rows));
        each_row!(
            args,
            out,
            joined = String::new(),
            |items: List, between: Text, for_null: Text| {
                let text = |item| texts.is_valid(item).then(|| texts.value(item));
                let parts =
                    items.filter_map(|item| text(item).or(replaces_nulls.then_some(for_null)));
                Some(join(parts, between, &mut joined))
            }
        )
    })
}
