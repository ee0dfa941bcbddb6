//! Functions that read JSON text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::interleave;
use arrow::datatypes::DataType;

use super::json_path::{Json, Path};
use super::lists::TextLists;
use super::memo::Memo;
use crate::expr::binding::{Binding, Call, Failure, Functions, Outcome};
use crate::expr::cast::{can_cast, lenient_cast};
use crate::expr::columns::{Args, Bool, Finish, Text};
use crate::types::array_of;

pub(super) const FUNCTIONS: Functions = &[
    ("json_value", value),
    ("json_query", query),
    ("json_exists", exists),
    ("$is_json", is_json),
    ("json_unquote", |call| {
        rowwise!(call, |text: Text| -> Text {
            let string = Json::parse(text).filter(|json| json.is_string());
            Some(string.and_then(Json::scalar).unwrap_or(text.into()))
        })
    }),
];

/// The positions of the clauses among the arguments; a behaviour's default follows it.
const RETURNING: usize = 2;
const WRAPPER: usize = 3;
const ON_EMPTY: usize = 4;
const ON_ERROR: usize = 6;

/// What a path leads to.
enum Found<'a> {
    NoDocument,
    One(Json<'a>),
    Several(Vec<Json<'a>>),
    /// Nothing, with the position of the clause that says what to do then.
    Nothing(usize),
}

/// The parameters of a lookup, and what it returns.
fn signature(call: &Call) -> Outcome<(Vec<DataType>, DataType)> {
    let types: [DataType; 8] = call.exactly()?;
    let mut params = types.to_vec();
    for text in &mut params[..2] {
        *text = Text::param(text).ok_or("the document and the path must be strings")?;
    }
    Ok((params, types[RETURNING].clone()))
}

/// Calls `each` with what the path finds in each row's document.
fn search(args: &Args, mut each: impl FnMut(Found) -> Outcome<()>) -> Outcome<()> {
    let (documents, paths) = (Text::read(args.value(0)?)?, Text::read(args.value(1)?)?);
    let mut memo = Memo::primed(paths.constant(), Path::new)?;
    for row in 0..args.rows {
        let Some((document, path)) = documents.get(row).zip(paths.get(row)) else {
            each(Found::NoDocument)?;
            continue;
        };
        let path = memo.get(path, Path::new)?;
        let nothing = Found::Nothing(if path.lax { ON_EMPTY } else { ON_ERROR });
        let found = match path.is_plural() {
            true => Json::parse(document).map(|document| Found::Several(path.find_all(document))),
            false => path.find_one(document).filter(|json| !json.is_null()).map(Found::One),
        };
        each(found.unwrap_or(nothing))?;
    }
    Ok(())
}

fn behaviour<'a>(args: &Args<'a>, clause: usize) -> Outcome<&'a str> {
    match Text::read(args.value(clause)?)?.get(0) {
        Some("ERROR") => Err(Failure::from("the JSON text has no fitting value at this path")),
        behaviour => Ok(behaviour.unwrap_or_default()),
    }
}

fn is_lax(args: &Args, row: usize) -> Outcome<bool> {
    let path = Text::read(args.value(1)?)?.get(row).unwrap_or_default();
    Ok(path.trim_start().get(..3).is_some_and(|mode| mode.eq_ignore_ascii_case("lax")))
}

/// The clause for a value of the wrong shape.
fn misfit(args: &Args, row: usize) -> Outcome<usize> {
    Ok(if is_lax(args, row)? { ON_EMPTY } else { ON_ERROR })
}

fn value(call: Call) -> Outcome<Binding> {
    let (mut params, result) = signature(&call)?;
    if !can_cast(&Text::TYPE, &result) {
        return Err("JSON_VALUE returns only scalar types; use JSON_QUERY".into());
    }
    (params[ON_EMPTY + 1], params[ON_ERROR + 1]) = (result.clone(), result.clone());
    call.kernel(params, result.clone(), move |args| {
        let (mut texts, mut clauses) = (Text::builder(args.rows), Vec::with_capacity(args.rows));
        search(args, |found| {
            let text = if let Found::One(json) = found { json.scalar() } else { None };
            clauses.push(match found {
                Found::NoDocument => None,
                Found::Nothing(clause) => Some(clause),
                // This applies only if the text does not convert.
                _ if text.is_some() => Some(ON_ERROR),
                _ => Some(misfit(args, clauses.len())?),
            });
            texts.append_option(text);
            Ok(())
        })?;
        with_defaults(args, &lenient_cast(&texts.into_array()?, &result)?, &clauses)
    })
}

/// `values`, with each null replaced as the clause of its row says.
fn with_defaults(args: &Args, values: &ArrayRef, clauses: &[Option<usize>]) -> Outcome<ArrayRef> {
    let (on_empty, on_error) = (args.value(ON_EMPTY + 1)?, args.value(ON_ERROR + 1)?);
    let pick = |(row, clause): (usize, &Option<usize>)| match clause {
        Some(clause) if values.is_null(row) => behaviour(args, *clause).map(|_| match *clause {
            ON_EMPTY => (1, on_empty.index(row)),
            _ => (2, on_error.index(row)),
        }),
        _ => Ok((0, row)),
    };
    let picks = clauses.iter().enumerate().map(pick).collect::<Outcome<Vec<_>>>()?;
    Ok(interleave(&[values, &on_empty.array, &on_error.array], &picks)?)
}

fn query(call: Call) -> Outcome<Binding> {
    let (params, result) = signature(&call)?;
    if result != Text::TYPE && result != array_of(Text::TYPE) {
        return Err("JSON_QUERY returns only STRING or ARRAY<STRING>".into());
    }
    let wrapper = call.word(WRAPPER)?.to_owned();
    let as_list = result != Text::TYPE;
    call.kernel(params, result, move |args| {
        let (mut texts, mut lists) = (Text::builder(args.rows), TextLists::new(args.rows));
        let mut rows = 0..;
        search(args, |found| {
            let text = query_text(args, rows.next().unwrap_or_default(), found, &wrapper)?;
            if !as_list {
                texts.append_option(text);
                return Ok(());
            }
            let array = text.as_deref().and_then(Json::parse).filter(|json| json.is_array());
            let items = array.map(|array| array.elements().into_iter().map(item_text).collect());
            lists.append_option(items.transpose()?.map(Vec::into_iter));
            Ok(())
        })?;
        if as_list { lists.into_array() } else { texts.into_array() }
    })
}

fn item_text(item: Json) -> Outcome<Option<String>> {
    let mut text = String::new();
    match item.scalar() {
        Some(scalar) => text.push_str(&scalar),
        None => item.write(&mut text)?,
    }
    Ok((!item.is_null()).then_some(text))
}

fn query_text(args: &Args, row: usize, found: Found, wrapper: &str) -> Outcome<Option<String>> {
    let fallback = |clause| {
        Ok(match behaviour(args, clause)? {
            "EMPTY ARRAY" => Some("[]".to_owned()),
            "EMPTY OBJECT" => Some("{}".to_owned()),
            _ => None,
        })
    };
    let (items, mut brackets) = match found {
        Found::NoDocument => return Ok(None),
        Found::Nothing(clause) => return fallback(clause),
        Found::One(json) if wrapper == "WITHOUT" && json.scalar().is_some() => {
            return fallback(misfit(args, row)?);
        }
        Found::One(json) => (vec![json], usize::from(wrapper == "CONDITIONAL" && !json.is_array())),
        Found::Several(items) => (items, 1),
    };
    brackets += usize::from(wrapper == "WITH");
    let mut text = "[".repeat(brackets);
    for (index, item) in items.into_iter().enumerate() {
        text.push_str(if index > 0 { "," } else { "" });
        item.write(&mut text)?;
    }
    Ok(Some(text + &"]".repeat(brackets)))
}

fn exists(call: Call) -> Outcome<Binding> {
    let (params, _) = signature(&call)?;
    call.kernel(params, Bool::TYPE, |args| {
        let mut out = Bool::builder(args.rows);
        search(args, |found| {
            out.append_option(match found {
                Found::NoDocument => None,
                Found::One(_) | Found::Several(_) => Some(true),
                Found::Nothing(ON_EMPTY) => Some(false),
                Found::Nothing(clause) => match behaviour(args, clause)? {
                    "UNKNOWN" => None,
                    behaviour => Some(behaviour == "TRUE"),
                },
            });
            Ok(())
        })?;
        out.into_array()
    })
}

/// `text IS JSON kind`, which is false for null.
fn is_json(call: Call) -> Outcome<Binding> {
    let params = call.accept(&[Text::param, Text::param])?;
    let is_kind: fn(Json) -> bool = match call.word(1)? {
        "ARRAY" => |json| json.is_array(),
        "OBJECT" => |json| json.is_object(),
        "SCALAR" => |json| json.scalar().is_some(),
        _ => |_| true,
    };
    call.kernel(params, Bool::TYPE, move |args| {
        let texts = Text::read(args.value(0)?)?;
        let passes = |row| texts.get(row).and_then(Json::parse).is_some_and(is_kind);
        Ok(Arc::new(BooleanArray::from_iter((0..args.rows).map(|row| Some(passes(row))))))
    })
}
