//! Which column each key of an object belongs to.
//!
//! The rows of a file nearly always spell the same keys in the same order. A layout remembers the
//! bytes between the values of the last object, such as `,"price":`, so that one comparison checks
//! the punctuation and finds the column.

use arrow::datatypes::Fields;
use foldhash::HashMap;
use wide::u8x16;

use crate::columnar::column::Rows;
use crate::syntax::json::fault::Scan;
use crate::syntax::json::scan::{self, Item};

/// What to do with the value that follows a key.
#[derive(Clone, Copy)]
pub enum Action {
    Read(u32),
    Skip,
    /// The key has come before in this object; the later value counts.
    Replace(u32),
    /// The key is the column's name in other letter case; it counts if the exact name never comes.
    Reserve(u32),
    /// There is no further key.
    End,
}

pub struct Layout {
    /// Every declared field by its name in lower case, with its column if it is read.
    names: HashMap<Vec<u8>, Vec<(String, Option<u32>)>>,
    steps: Vec<Step>,
    /// The bytes of all steps, one after the other.
    text: Vec<u8>,
    folded: Vec<u8>,
    /// For each column, whether any key has named it.
    seen: Vec<bool>,
}

struct Step {
    head: u8x16,
    /// A bit for each byte of `head` that lies beyond the step.
    unused: u32,
    action: Action,
    start: usize,
    len: usize,
}

impl Layout {
    /// A layout for objects with the `declared` fields, of which those in `read` have columns.
    pub fn new(declared: &Fields, read: &Fields) -> Self {
        let mut names: HashMap<_, Vec<_>> = HashMap::default();
        let columns: HashMap<_, _> = read.iter().map(|field| field.name()).zip(0..).collect();
        for name in declared.iter().map(|field| field.name()) {
            let spellings = names.entry(name.to_lowercase().into_bytes()).or_default();
            spellings.push((name.clone(), columns.get(name).copied()));
        }
        let seen = vec![false; read.len()];
        Self { names, steps: Vec::new(), text: Vec::new(), folded: Vec::new(), seen }
    }

    /// Whether objects have come, and none of them had the column.
    pub fn never_had(&self, column: usize) -> bool {
        !self.steps.is_empty() && !self.seen[column]
    }

    /// Passes the key with this `index`, from the opening brace or the end of the previous value.
    #[inline(always)]
    pub fn next(
        &mut self,
        index: usize,
        bytes: &[u8],
        at: usize,
        rows: &Rows,
    ) -> Scan<(Action, usize)> {
        if let Some(step) = self.steps.get(index)
            && let Some(head) = bytes.get(at..).and_then(<[u8]>::first_chunk)
            && u8x16::from_array(*head).simd_eq(step.head).to_bitmask() | step.unused == u32::MAX
            && (step.len <= 16 || bytes[at..].starts_with(&self.text[step.start..][..step.len]))
        {
            return Ok((step.action, at + step.len));
        }
        self.learn(index, bytes, at, rows)
    }

    #[inline(never)]
    fn learn(
        &mut self,
        index: usize,
        bytes: &[u8],
        at: usize,
        rows: &Rows,
    ) -> Scan<(Action, usize)> {
        let (action, end) = match scan::next_item(bytes, at, index == 0, b'}')? {
            Item::End(end) => (Action::End, end),
            Item::At(key) => {
                let (key, value) = scan::key(bytes, key)?;
                let action =
                    scan::unquote(key, &mut String::new()).map(|key| self.action(key, rows));
                (action.unwrap_or(Action::Skip), value)
            }
        };
        if let Action::Read(column) | Action::Reserve(column) = action {
            self.seen[column as usize] = true;
        }
        // Later steps go too, since whether a key is a repeat depends on the keys before it.
        self.steps.truncate(index);
        let start = self.steps.last().map_or(0, |step| step.start + step.len);
        self.text.truncate(start);
        self.text.extend_from_slice(&bytes[at..end]);
        let (len, mut head) = (end - at, [0; 16]);
        let used = len.min(16);
        head[..used].copy_from_slice(&bytes[at..at + used]);
        self.steps.push(Step {
            head: u8x16::from_array(head),
            unused: u32::MAX << used,
            action,
            start,
            len,
        });
        Ok((action, end))
    }

    fn action(&mut self, key: &[u8], rows: &Rows) -> Action {
        self.folded.clear();
        if key.is_ascii() {
            self.folded.extend(key.iter().map(u8::to_ascii_lowercase));
        } else {
            self.folded.extend(String::from_utf8_lossy(key).to_lowercase().bytes());
        }
        let Some(spellings) = self.names.get(&self.folded) else { return Action::Skip };
        match (spellings.iter().find(|(name, _)| name.as_bytes() == key), &spellings[..]) {
            (Some(&(_, Some(column))), _) if rows.columns[column as usize].len() > rows.len => {
                Action::Replace(column)
            }
            (Some(&(_, Some(column))), _) => Action::Read(column),
            (None, &[(_, Some(column))]) => Action::Reserve(column),
            _ => Action::Skip,
        }
    }
}
