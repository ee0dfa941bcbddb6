//! Which column each key of an object belongs to.
//!
//! The rows of a file nearly always spell the same keys in much the same order. A layout remembers
//! the bytes that stood between two values, such as `,"price":`, and which of these steps came after
//! which. So one comparison mostly checks the punctuation and finds the column.

use std::hash::BuildHasher;

use arrow::datatypes::Fields;
use foldhash::HashMap;
use wide::u8x16;

use crate::syntax::json::fault::Scan;
use crate::syntax::json::scan::{self, Item};

/// Where keys are data, the layout starts over once its steps have this many bytes.
const MAX_TEXT_BYTES: usize = 256 << 10;
/// The step that an object starts from. It matches no text.
const START: usize = 0;

/// What to do with the value that follows a key.
#[derive(Clone, Copy)]
pub enum Action {
    Read(u32),
    Skip,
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
    /// The steps by the hash of their bytes.
    index: HashMap<u64, usize>,
    folded: Vec<u8>,
    /// For each column, whether any key has named it.
    seen: Vec<bool>,
}

/// Between two steps of an object.
pub struct Cursor {
    last: usize,
    expected: usize,
}

struct Step {
    head: u8x16,
    /// A bit for each byte of `head` that lies beyond the step.
    unused: u32,
    action: Action,
    start: usize,
    len: usize,
    /// The step that last came after this one.
    next: usize,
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
        let head = u8x16::splat(0);
        let start = Step { head, unused: 0, action: Action::End, start: 0, len: 0, next: START };
        let (text, index, folded) = Default::default();
        Self { names, steps: vec![start], text, index, folded, seen: vec![false; read.len()] }
    }

    /// Whether objects have come, and none of them had the column.
    pub fn never_had(&self, column: usize) -> bool {
        self.steps.len() > 1 && !self.seen[column]
    }

    /// The place before an object's first key.
    #[inline]
    pub fn start(&self) -> Cursor {
        Cursor { last: START, expected: self.steps[START].next }
    }

    /// Passes the next key, from the opening brace or the end of the previous value.
    #[inline(always)]
    pub fn next(&mut self, cursor: &mut Cursor, bytes: &[u8], at: usize) -> Scan<(Action, usize)> {
        let mut step = &self.steps[cursor.expected];
        let is_expected =
            bytes.get(at..at + 16).and_then(<[u8]>::first_chunk).is_some_and(|head| {
                u8x16::from_array(*head).simd_eq(step.head).to_bitmask() | step.unused == u32::MAX
                    && (step.len <= 16 || bytes[at..].starts_with(self.text_of(step)))
            });
        if !is_expected {
            cursor.expected = self.find(cursor.last, bytes, at)?;
            step = &self.steps[cursor.expected];
        }
        *cursor = Cursor { last: cursor.expected, expected: step.next };
        Ok((step.action, at + step.len))
    }

    fn text_of(&self, step: &Step) -> &[u8] {
        &self.text[step.start..][..step.len]
    }

    #[inline(never)]
    fn find(&mut self, last: usize, bytes: &[u8], at: usize) -> Scan<usize> {
        let (key, end) = match scan::next_item(bytes, at, last == START, b'}')? {
            Item::End(end) => (None, end),
            Item::At(key) => scan::key(bytes, key).map(|(key, value)| (Some(key), value))?,
        };
        let (text, hash) = (&bytes[at..end], self.index.hasher().hash_one(&bytes[at..end]));
        let found = match self.index.get(&hash) {
            Some(&step) if self.text_of(&self.steps[step]) == text => step,
            _ if self.text.len() > MAX_TEXT_BYTES => {
                self.steps.truncate(1);
                self.steps[START].next = START;
                self.text.clear();
                self.index.clear();
                return Ok(self.learn(text, hash, key));
            }
            _ => self.learn(text, hash, key),
        };
        self.steps[last].next = found;
        Ok(found)
    }

    fn learn(&mut self, text: &[u8], hash: u64, key: Option<&[u8]>) -> usize {
        let action = key.map_or(Action::End, |key| {
            scan::unquote(key, &mut String::new()).map_or(Action::Skip, |key| self.action(key))
        });
        if let Action::Read(column) | Action::Reserve(column) = action {
            self.seen[column as usize] = true;
        }
        let (used, mut head) = (text.len().min(16), [0; 16]);
        head[..used].copy_from_slice(&text[..used]);
        self.index.insert(hash, self.steps.len());
        self.steps.push(Step {
            head: u8x16::from_array(head),
            unused: u32::MAX << used,
            action,
            start: self.text.len(),
            len: text.len(),
            next: START,
        });
        self.text.extend_from_slice(text);
        self.steps.len() - 1
    }

    fn action(&mut self, key: &[u8]) -> Action {
        self.folded.clear();
        if key.is_ascii() {
            self.folded.extend(key.iter().map(u8::to_ascii_lowercase));
        } else {
            self.folded.extend(String::from_utf8_lossy(key).to_lowercase().bytes());
        }
        let Some(spellings) = self.names.get(&self.folded) else { return Action::Skip };
        match (spellings.iter().find(|(name, _)| name.as_bytes() == key), &spellings[..]) {
            (Some(&(_, Some(column))), _) => Action::Read(column),
            (None, &[(_, Some(column))]) => Action::Reserve(column),
            _ => Action::Skip,
        }
    }
}
