//! Tells a header from a row by the names and types of the declared columns.

use arrow::datatypes::{DataType, FieldRef, Fields};
use chrono_tz::Tz;

use crate::columnar::CsvOptions;
use crate::columnar::column::Column;
use crate::format::{BadInput, Block};
use crate::syntax::csv::header::{Candidate, Header, best_candidate};

/// Finds the header in the start of a file.
pub fn find(
    head: &Block,
    declared: &Fields,
    options: &CsvOptions,
) -> Result<Option<Header>, BadInput> {
    let names: Vec<_> = declared.iter().map(|field| field.name().as_str()).collect();
    let Some(best) = best_candidate(head, &names, options)? else { return Ok(None) };
    let in_place = best.fields.len() == declared.len()
        && best.named.iter().enumerate().all(|(column, at)| at.is_none_or(|at| at == column));
    let numbers_are_words = numbers_are_words(&best, declared, options);
    let is_header = options.header == Some(true) || (numbers_are_words && best.names() > 0);
    let looks_like_one = numbers_are_words
        || (in_place && best.names() > 1)
        || (best.names() > 0 && !has_values(&best, declared));
    let lacks = || {
        let missing = names.iter().zip(&best.named).filter(|(_, at)| at.is_none());
        let missing: Vec<_> = missing.map(|(name, _)| format!("`{name}`")).collect();
        format!("lacks {}; name the table's columns as the file does", missing.join(", "))
    };
    let positions = if best.names() == declared.len() {
        best.named.clone()
    } else if is_header && in_place {
        (0..declared.len()).map(Some).collect()
    } else if is_header {
        return Err(best.refuse(format!("the header {}", lacks())));
    } else if !options.ignore_parse_errors && looks_like_one {
        // A query that reads only text would count such a line as a row.
        return Err(best.refuse(format!(
            "this line looks like a header, but {}, or set 'csv.header' to say whether it is one",
            lacks()
        )));
    } else {
        return Ok(None);
    };
    best.accept(positions).map(Some)
}

/// Whether a word cannot be a value of the type.
fn is_typed(data_type: &DataType) -> bool {
    data_type.is_numeric() || data_type.is_temporal()
}

/// Whether words stand in all columns of numbers and times.
fn numbers_are_words(line: &Candidate, declared: &Fields, options: &CsvOptions) -> bool {
    let mut typed =
        declared.iter().zip(&line.fields).filter(|(f, _)| is_typed(f.data_type())).peekable();
    (line.fields.len() >= declared.len() || line.names() > 0)
        && typed.peek().is_some()
        && typed.all(|(field, text)| {
            text.starts_with(char::is_alphabetic)
                && options.null_literal.as_ref() != Some(text)
                && !is_value(field, text)
        })
}

/// Whether a number or a time stands where a row has one.
fn has_values(line: &Candidate, declared: &Fields) -> bool {
    let mut fields = declared.iter().zip(&line.fields);
    fields.any(|(field, text)| {
        is_typed(field.data_type()) && !text.is_empty() && is_value(field, text)
    })
}

fn is_value(field: &FieldRef, text: &str) -> bool {
    Column::new(field, Tz::UTC).is_ok_and(|mut column| column.push_text(text.as_bytes()).is_ok())
}
