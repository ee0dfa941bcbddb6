//! The dialects of CSV.

use crate::syntax::parse::Conventions;

/// The delimiters that spreadsheets and databases write, the default first.
pub const USUAL_DELIMITERS: [u8; 4] = *b",;\t|";

/// How CSV is read and written. The default is Flink's, but recognises a header.
#[derive(Clone, Debug)]
pub struct CsvOptions {
    /// What separates fields. If `None`, a comma, or the usual delimiter that a header shows.
    pub delimiter: Option<u8>,
    /// What encloses a field.
    pub quote: Option<u8>,
    /// What makes the next character plain text.
    pub escape: Option<u8>,
    /// What separates the elements of an `ARRAY` or `ROW`; not empty.
    pub element_delimiter: String,
    /// The text that stands for NULL.
    pub null_literal: Option<String>,
    /// Whether files start with a header. If `None`, a row that names the columns is read as one,
    /// and none is written.
    pub header: Option<bool>,
    /// Lines that start with `#` are skipped.
    pub allow_comments: bool,
    /// A value that does not fit its column is NULL, and a malformed line is skipped.
    pub ignore_parse_errors: bool,
    /// Spaces around a field without quotes are dropped from text too.
    pub trim_spaces: bool,
    /// An empty field is NULL in a column of text too.
    pub empty_is_null: bool,
    /// Fields beyond the last column are dropped.
    pub ignore_extra_fields: bool,
    /// A line may end in a delimiter.
    pub allow_trailing_delimiter: bool,
    /// Columns beyond the last field are NULL.
    pub allow_missing_fields: bool,
    /// Decimals are written with all places of their scale, and never with an exponent.
    pub plain_decimals: bool,
    /// How doubtful spellings are read.
    pub conventions: Conventions,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            element_delimiter: ";".into(),
            null_literal: None,
            header: None,
            allow_comments: false,
            ignore_parse_errors: false,
            trim_spaces: false,
            empty_is_null: false,
            ignore_extra_fields: false,
            allow_trailing_delimiter: true,
            allow_missing_fields: false,
            plain_decimals: false,
            conventions: Conventions::default(),
        }
    }
}
