//! Guesses the delimiter, the header and the columns of delimited text.

use std::cmp::Reverse;

use arrow::datatypes::{Field, Schema};
use chrono_tz::Tz;
use foldhash::HashMap;

use super::Guess;
use crate::format::{BadInput, Block};
use crate::syntax::csv::options::{CsvOptions, USUAL_DELIMITERS};
use crate::syntax::csv::record::Record;

type Line = Vec<String>;

/// The columns of the lines in `sample`, and the `given` options completed to read them. Without a
/// header the columns are `column1`, `column2` and so on.
pub fn infer_csv(
    sample: Block<'_>,
    given: &CsvOptions,
    zone: Tz,
) -> Result<(Schema, CsvOptions), BadInput> {
    let start = sample.text_start()?;
    let delimiters = given.delimiter.map_or(USUAL_DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let tables =
        Vec::from_iter(delimiters.into_iter().map(|it| (it, table(&sample, start, it, given))));
    let fit =
        |lines: &[Line]| lines.first().filter(|l| l.len() > 1).map(|l| (lines.len(), l.len()));
    let best = tables.iter().min_by_key(|(_, lines)| Reverse(fit(lines)));
    let Some((delimiter, lines @ [first, ..])) =
        best.map(|(delimiter, lines)| (*delimiter, below_titles(lines)))
    else {
        return Ok((Schema::empty(), CsvOptions::default()));
    };
    let header =
        given.header.or_else(|| has_header(first, &lines[1..])).ok_or_else(|| BadInput {
            line: 1,
            cause:
                "the file holds only text, so its first line could be a header or a row. Say which \
                after the file's name: /*+ OPTIONS('csv.header' = 'true') */, or 'false'"
                    .into(),
        })?;
    let used = |index: &usize| lines.iter().any(|line| !line[*index].is_empty());
    let width = (0..first.len()).rfind(used).map_or(0, |last| last + 1);
    let fields = first[..width].iter().enumerate().map(|(index, name)| {
        let mut guess = Guess::Unknown;
        for line in &lines[usize::from(header)..] {
            if given.null_literal.as_ref() != Some(&line[index]) {
                guess.widen(Guess::of_field(&line[index]));
            }
        }
        let name =
            if header && !name.is_empty() { name.clone() } else { format!("column{}", index + 1) };
        Field::new(name, guess.data_type(zone), true)
    });
    let options = CsvOptions { delimiter: Some(delimiter), header: Some(header), ..given.clone() };
    Ok((Schema::new(fields.collect::<Vec<_>>()), options))
}

/// The lines that have the commonest number of fields under this delimiter.
fn table(sample: &Block, mut at: usize, delimiter: u8, given: &CsvOptions) -> Vec<Line> {
    let options = CsvOptions { delimiter: Some(delimiter), trim_spaces: true, ..given.clone() };
    let mut record = Record::new(&options);
    let (mut lines, mut widths) = (Vec::<Line>::new(), HashMap::<usize, usize>::default());
    while at < sample.bytes.len()
        && let Ok(end) = record.split(sample.bytes, at, sample.at_end)
    {
        if record.filled(sample.bytes) > 0 {
            lines.push(
                record
                    .fields(sample.bytes)
                    .map(|f| String::from_utf8_lossy(f).trim().into())
                    .collect(),
            );
            *widths.entry(record.len()).or_default() += 1;
        }
        at = end;
    }
    let width =
        widths.into_iter().max_by_key(|&(width, lines)| (lines, width)).map(|(width, _)| width);
    lines.retain(|line| Some(line.len()) == width);
    lines
}

/// Leaves out titles, and a line of headings over groups of columns.
fn below_titles(lines: &[Line]) -> &[Line] {
    let filled = |line: &Line| line.iter().filter(|text| !text.is_empty()).count();
    let is_title = |line: &Line| line.len() > 1 && line[1..].iter().all(String::is_empty);
    match &lines[lines.iter().position(|line| !is_title(line)).unwrap_or(0)..] {
        rest @ [groups, names, row, ..]
            if filled(groups) < filled(names)
                && is_all_text(groups)
                && is_all_text(names)
                && !is_all_text(row) =>
        {
            &rest[1..]
        }
        rest => rest,
    }
}

fn is_text(field: &str) -> bool {
    matches!(Guess::of_field(field), Guess::Text | Guess::Unknown | Guess::Absent)
}

fn is_all_text(line: &Line) -> bool {
    line.iter().all(|field| is_text(field))
}

/// Whether `first` is unlike the `rows` below it; `None` if nothing tells.
fn has_header(first: &Line, rows: &[Line]) -> Option<bool> {
    let columns =
        || first.iter().enumerate().map(|(at, top)| (top, rows.iter().map(move |row| &row[at])));
    let is_name = |top: &String| matches!(Guess::of_field(top), Guess::Text);
    if !is_all_text(first) {
        return Some(false);
    }
    if columns().any(|(top, mut values)| is_name(top) && values.any(|value| !is_text(value))) {
        return Some(true);
    }
    // A line that is there twice is more likely the header of files that were joined.
    let recurs =
        columns().any(|(top, mut values)| !top.is_empty() && values.any(|value| value == top));
    if (recurs && !rows.contains(first)) || rows.iter().any(|row| !is_all_text(row)) {
        return Some(false);
    }
    // Names in lower case over a column in which no value is, for one.
    let traits: [fn(char) -> bool; 3] =
        [char::is_uppercase, char::is_numeric, |c| "@/:.".contains(c)];
    let stands_out = columns().any(|(top, values)| {
        traits
            .iter()
            .any(|&has| !top.contains(has) && values.clone().all(|value| value.contains(has)))
    });
    (stands_out && rows.len() > 1 && first.iter().all(is_name)).then_some(true)
}
