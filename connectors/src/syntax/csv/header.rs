//! Recognises the row that names a file's columns.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::options::{CsvOptions, USUAL_DELIMITERS};
use super::record::{Record, lines};
use crate::format::{BadInput, Block};

/// How many lines of titles and notes may stand above a header.
const TITLE_LINES: usize = 20;

pub struct Header {
    pub delimiter: u8,
    /// The header as it is written, without its line's end.
    pub text: Vec<u8>,
    /// For each declared column, the field that holds it.
    pub positions: Vec<Option<usize>>,
    pub names: Vec<String>,
    /// Whether a space follows each delimiter, as it then does in the rows.
    pub spaced: bool,
    /// Where the rows start.
    pub end: usize,
}

/// A record near the start of the file that could be its header.
pub struct Candidate {
    delimiter: u8,
    line: u64,
    text: Vec<u8>,
    end: usize,
    pub fields: Vec<String>,
    /// For each declared column, the field that names it.
    pub named: Vec<Option<usize>>,
}

/// The first of the records at the start of a file that name the most columns.
pub fn best_candidate(
    head: &Block,
    declared: &[&str],
    options: &CsvOptions,
) -> Result<Option<Candidate>, BadInput> {
    let start = head.text_start()?;
    if options.header == Some(false) {
        return Ok(None);
    }
    let delimiters = options.delimiter.map_or(USUAL_DELIMITERS.to_vec(), |given| vec![given]);
    let candidates = delimiters.iter().flat_map(|&d| candidates(head, start, d, declared, options));
    // Without names to go by, the delimiter that gives the most fields.
    Ok(candidates.min_by_key(|candidate| {
        Reverse(if declared.is_empty() { candidate.fields.len() } else { candidate.names() })
    }))
}

/// The first record, and those below it while all above are too short to be rows.
fn candidates(
    head: &Block,
    mut start: usize,
    delimiter: u8,
    declared: &[&str],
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
            let line = 1 + lines(&head.bytes[..start]);
            let text = head.bytes[start..end].trim_ascii_end().to_vec();
            let candidate = Candidate { delimiter, line, text, end, fields, named };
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
fn name_columns(fields: &[String], declared: &[&str]) -> Vec<Option<usize>> {
    let essence = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let exact: HashMap<_, _> = fields.iter().map(String::as_str).zip(0..).collect();
    let taken: HashSet<_> = declared.iter().collect();
    let mut loose = HashMap::default();
    for (at, field) in fields.iter().enumerate().filter(|(_, f)| !taken.contains(&f.as_str())) {
        loose.entry(essence(field)).and_modify(|only| *only = None).or_insert(Some(at));
    }
    loose.remove("");
    let position =
        |name: &&str| exact.get(name).copied().or_else(|| loose.remove(&essence(name))?);
    declared.iter().map(position).collect()
}

impl Candidate {
    /// How many columns it names.
    pub fn names(&self) -> usize {
        self.named.iter().flatten().count()
    }

    pub fn refuse(&self, cause: String) -> BadInput {
        BadInput { line: self.line, cause }
    }

    /// Takes the record for the header, with the declared columns at `positions`.
    pub fn accept(self, positions: Vec<Option<usize>>) -> Result<Header, BadInput> {
        let is_repeated = |name: &&String| {
            !name.is_empty() && self.fields.iter().filter(|other| other == name).count() > 1
        };
        if let Some(name) = positions.iter().flatten().map(|&at| &self.fields[at]).find(is_repeated)
        {
            return Err(self.refuse(format!("the header names `{name}` twice; rename one")));
        }
        let Self { delimiter, text, end, fields: names, .. } = self;
        let spaced = names.len() > 1
            && text.split(|&byte| byte == delimiter).skip(1).all(|rest| rest.starts_with(b" "));
        Ok(Header { delimiter, text, positions, names, spaced, end })
    }
}
