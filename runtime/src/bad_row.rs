//! Rows that cannot be read or computed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The side output on which a source gives its bad rows, as `Vec<BadRow>`. If nothing is wired to
/// it, the first bad row ends the job.
pub const BAD_ROWS_PORT: usize = 1;

/// A row that cannot be read, or for which an expression fails.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadRow {
    /// The file, partition or shard.
    pub split: String,
    /// Where it is in there, such as `line 3` or `offset 17`.
    pub place: String,
    /// The field at fault, if it is a single one.
    pub field: Option<String>,
    /// What is wrong with it.
    pub cause: String,
    /// The row as it came.
    pub raw: Vec<u8>,
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field.as_ref().map(|field| format!("field `{field}`"));
        let parts = [&self.split, &self.place].into_iter().chain(&field);
        let parts: Vec<_> = parts.filter(|part| !part.is_empty()).map(String::as_str).collect();
        let colon = if parts.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", parts.join(", "), self.cause)
    }
}
