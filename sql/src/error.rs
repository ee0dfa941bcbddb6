//! What is wrong with a script, and where.

use std::fmt;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use sqlparser::ast::Spanned;
use sqlparser::tokenizer::Span;

use crate::redact;
use crate::tables::TableError;

/// The result of reading or planning SQL.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many characters of a long line are shown on either side of a fault.
const EXCERPT_REACH: usize = 60;

/// A place in a script. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The line.
    pub line: u64,
    /// The character within the line.
    pub column: u64,
}

impl Position {
    /// Where `span` starts, unless it belongs to no text.
    pub(crate) fn of(span: Span) -> Option<Self> {
        (span.start.line > 0).then_some(Self { line: span.start.line, column: span.start.column })
    }
}

impl From<datafusion_common::Span> for Position {
    fn from(span: datafusion_common::Span) -> Self {
        Self { line: span.start.line, column: span.start.column }
    }
}

/// A statement that cannot be read or planned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What is wrong and, where known, what to do.
    pub message: String,
    /// Where in the script.
    pub position: Option<Position>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), position: None }
    }

    pub(crate) fn at(span: Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), position: Position::of(span) }
    }

    pub(crate) fn unsupported(span: Span, feature: impl fmt::Display) -> Self {
        Self::at(span, format!("{feature} is not supported"))
    }

    /// A fault in the planner itself, not in the script.
    pub(crate) fn bug(what: impl fmt::Display) -> Self {
        Self::new(format!("internal error in the SQL planner, please report it: {what}"))
    }

    /// The message, followed by the line of `script` that it is about with a mark under the place.
    pub fn render(&self, script: &str) -> String {
        // A syntax error quotes the token that it did not expect.
        let message = redact::secrets(script).fold(self.to_string(), |message, secret| {
            let secret = secret.as_str();
            message
                .replace(&format!("'{secret}'"), "a credential")
                .replace(&format!("\"{secret}\""), "a credential")
                .replace(&format!("found {secret}"), "found a credential")
        });
        let (message, script) = (redact::starred(&message), redact::starred(script));
        let located = self.position.and_then(|position| {
            let line = script.lines().nth((position.line as usize).checked_sub(1)?)?;
            Some((line, (position.column as usize).saturating_sub(1)))
        });
        let Some((line, column)) = located else { return message };
        let skipped = column.saturating_sub(EXCERPT_REACH);
        let excerpt: String = line.chars().skip(skipped).take(2 * EXCERPT_REACH).collect();
        let indent = " ".repeat(column - skipped);
        format!("{message}\n  {}\n  {indent}^", excerpt.replace('\t', " "))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        Self {
            message: error.find_root().message().into_owned(),
            position: span.map(Position::from),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<millrace_runtime::Error> for Error {
    fn from(error: millrace_runtime::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<TableError> for Error {
    fn from(error: TableError) -> Self {
        Self::new(error.message)
    }
}

/// Gives a place to errors that have none yet.
pub(crate) trait Locate<T> {
    fn at(self, span: Span) -> Result<T>;

    /// Finding a node's place means walking it, so that waits until there is an error.
    fn at_node(self, node: &impl Spanned) -> Result<T>;
}

impl<T, E: Into<Error>> Locate<T> for Result<T, E> {
    fn at(self, span: Span) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { position: error.position.or(Position::of(span)), ..error }
        })
    }

    fn at_node(self, node: &impl Spanned) -> Result<T> {
        self.or_else(|error| Err(error).at(node.span()))
    }
}
