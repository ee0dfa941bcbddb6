//! Recognises the row that names a file's columns.

use arrow::datatypes::{DataType, Fields};
use chrono_tz::Tz;
use foldhash::HashMap;

use super::record::{Record, lines};
use super::{CsvOptions, USUAL_DELIMITERS};
use crate::columnar::column::Column;
use crate::columnar::{BadRow, Block};

/// How many lines of titles and notes may stand above a header.
const TITLE_LINES: usize = 20;

pub struct Header {
    pub delimiter: u8,
    /// The header as it is written, without its line's end.
    pub text: Vec<u8>,
    /// For each declared column, the field that holds it.
    pub positions: Vec<usize>,
    pub width: usize,
    /// Whether a space follows each delimiter, as it then does in the rows.
    pub spaced: bool,
    /// Where the rows start.
    pub end: usize,
}

/// A record near the start of the file that could be its header.
struct Candidate {
    delimiter: u8,
    start: usize,
    end: usize,
    fields: Vec<String>,
    /// For each declared column, the field that names it.
    named: Vec<Option<usize>>,
}

/// Finds the header in the start of a file.
pub fn find(
    head: &Block,
    declared: &Fields,
    options: &CsvOptions,
) -> Result<Option<Header>, BadRow> {
    if options.header == Some(false) {
        return Ok(None);
    }
    let start = head.text_start()?;
    let delimiters = options.delimiter.map_or(USUAL_DELIMITERS.to_vec(), |given| vec![given]);
    let candidates = delimiters.iter().flat_map(|&d| candidates(head, start, d, declared, options));
    // The first of those that name the most columns.
    let Some(best) = candidates.min_by_key(|candidate| declared.len() - candidate.names()) else {
        return Ok(None);
    };
    let refuse = |cause| BadRow { line: 1 + lines(&head.bytes[..best.start]), field: None, cause };
    let in_place = best.fields.len() == declared.len()
        && best.named.iter().enumerate().all(|(column, at)| at.is_none_or(|at| at == column));
    let numbers_are_words = best.numbers_are_words(declared, options);
    let is_header = options.header == Some(true) || (numbers_are_words && best.names() > 0);
    let positions = match best.named.iter().copied().collect::<Option<Vec<_>>>() {
        Some(positions) => positions,
        None if is_header && in_place => (0..declared.len()).collect(),
        None if is_header => return Err(refuse(format!("the header {}", best.lacks(declared)))),
        // A query that reads only text would count such a line as a row.
        None if !options.ignore_parse_errors
            && (numbers_are_words || (in_place && best.names() > 1)) =>
        {
            return Err(refuse(format!(
                "this line looks like a header, but {}, or set 'csv.header' to say whether it is one",
                best.lacks(declared)
            )));
        }
        None => return Ok(None),
    };
    if let Some(name) = positions.iter().map(|&at| &best.fields[at]).find(|name| {
        !name.is_empty() && best.fields.iter().filter(|other| other == name).count() > 1
    }) {
        return Err(refuse(format!("the header names `{name}` twice; rename one")));
    }
    let text = head.bytes[best.start..best.end].trim_ascii_end().to_vec();
    let spaced = best.fields.len() > 1
        && text.split(|&byte| byte == best.delimiter).skip(1).all(|rest| rest.starts_with(b" "));
    Ok(Some(Header {
        delimiter: best.delimiter,
        text,
        positions,
        width: best.fields.len(),
        spaced,
        end: best.end,
    }))
}

/// The first record, and those below it while all above are too short to be rows.
fn candidates(
    head: &Block,
    mut start: usize,
    delimiter: u8,
    declared: &Fields,
    options: &CsvOptions,
) -> Vec<Candidate> {
    let mut record = Record::new(options);
    (record.delimiter, record.trim) = (delimiter, true);
    let mut found: Vec<Candidate> = Vec::new();
    let mut titles = 0;
    while start < head.bytes.len()
        && titles <= TITLE_LINES
        && let Ok(end) = record.split(head.bytes, start, head.at_end)
    {
        let filled = record.filled(head.bytes);
        if filled > 0 {
            let fields =
                record.fields(head.bytes).map(|f| String::from_utf8_lossy(f).trim().into());
            let fields: Vec<String> = fields.collect();
            let named = name_columns(&fields, declared);
            let candidate = Candidate { delimiter, start, end, fields, named };
            // Rows are given up for a title only on the strength of a whole header.
            if found.is_empty()
                || options.header == Some(true)
                || candidate.names() == declared.len()
            {
                found.push(candidate);
            }
            if filled >= declared.len() {
                break;
            }
            titles += 1;
        }
        start = end;
    }
    found
}

/// A field names a column exactly or else by its letters and digits, as `User ID` does `user_id`.
fn name_columns(fields: &[String], declared: &Fields) -> Vec<Option<usize>> {
    let essence = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let exact: HashMap<_, _> = fields.iter().zip(0..).collect();
    let mut loose = HashMap::default();
    for (at, field) in fields.iter().enumerate().filter(|(_, f)| declared.find(f).is_none()) {
        loose.entry(essence(field)).and_modify(|only| *only = None).or_insert(Some(at));
    }
    loose.remove("");
    let position =
        |name: &String| exact.get(name).copied().or_else(|| loose.remove(&essence(name))?);
    declared.iter().map(|field| field.name()).map(position).collect()
}

/// Whether a word cannot be a value of the type.
fn is_typed(data_type: &DataType) -> bool {
    data_type.is_numeric() || data_type.is_temporal()
}

impl Candidate {
    fn names(&self) -> usize {
        self.named.iter().flatten().count()
    }

    /// Whether words stand in all columns of numbers and times.
    fn numbers_are_words(&self, declared: &Fields, options: &CsvOptions) -> bool {
        let mut typed =
            declared.iter().zip(&self.fields).filter(|(f, _)| is_typed(f.data_type())).peekable();
        (self.fields.len() >= declared.len() || self.names() > 0)
            && typed.peek().is_some()
            && typed.all(|(field, text)| {
                text.starts_with(char::is_alphabetic)
                    && options.null_literal.as_ref() != Some(text)
                    && Column::new(field, Tz::UTC)
                        .is_ok_and(|mut c| c.push_text(text.as_bytes()).is_err())
            })
    }

    fn lacks(&self, declared: &Fields) -> String {
        let missing = declared.iter().zip(&self.named).filter(|(_, at)| at.is_none());
        let missing: Vec<_> = missing.map(|(field, _)| format!("`{}`", field.name())).collect();
        format!("lacks {}; name the table's columns as the file does", missing.join(", "))
    }
}
