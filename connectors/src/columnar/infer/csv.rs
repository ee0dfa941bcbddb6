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

/// The columns of the lines in `sample`, and the options that read them. The first full line is a
/// header unless it holds a number or a time; then the columns are `column1`, `column2` and so on.
pub fn infer_csv(sample: Block<'_>, zone: Tz) -> Result<(Schema, CsvOptions), BadInput> {
    let start = sample.text_start()?;
    let tables = USUAL_DELIMITERS.map(|delimiter| (delimiter, table(&sample, start, delimiter)));
    let fit =
        |lines: &[Line]| lines.first().filter(|l| l.len() > 1).map(|l| (lines.len(), l.len()));
    let best = tables.iter().min_by_key(|(_, lines)| Reverse(fit(lines)));
    let Some((delimiter, lines @ [first, ..])) =
        best.map(|(delimiter, lines)| (*delimiter, below_titles(lines)))
    else {
        return Ok((Schema::empty(), CsvOptions::default()));
    };
    let header = is_all_text(first);
    let used = |index: &usize| lines.iter().any(|line| !line[*index].is_empty());
    let width = (0..first.len()).rfind(used).map_or(0, |last| last + 1);
    let fields = first[..width].iter().enumerate().map(|(index, name)| {
        let mut guess = Guess::Unknown;
        for line in &lines[usize::from(header)..] {
            guess.widen(Guess::of_field(&line[index]));
        }
        let name =
            if header && !name.is_empty() { name.clone() } else { format!("column{}", index + 1) };
        Field::new(name, guess.data_type(zone), true)
    });
    let options =
        CsvOptions { delimiter: Some(delimiter), header: Some(header), ..Default::default() };
    Ok((Schema::new(fields.collect::<Vec<_>>()), options))
}

/// The lines that have the commonest number of fields under this delimiter.
fn table(sample: &Block, mut at: usize, delimiter: u8) -> Vec<Line> {
    let options =
        CsvOptions { delimiter: Some(delimiter), trim_spaces: true, ..Default::default() };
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

fn is_all_text(line: &Line) -> bool {
    line.iter().all(|text| matches!(Guess::of_field(text), Guess::Text | Guess::Unknown))
}
