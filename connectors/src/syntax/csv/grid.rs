//! Finds the fields of many records at once, from bit masks of 64 bytes at a time.
//!
//! It takes only what nearly all CSV looks like: lines of equal width, and quotes around whole
//! fields. It stops before anything else, which is left to [`Record`](super::record::Record).

use std::ops::Range;

use wide::u8x16;

/// Small enough to stay in the processor's first cache while its columns are read in turn.
const WINDOW_BYTES: usize = 32 << 10;

/// Consecutive records with the same number of fields.
#[derive(Default)]
pub struct Grid {
    /// Where the first record starts in the block.
    origin: usize,
    /// From there, where each field starts, and then the next record.
    starts: Vec<u16>,
    width: usize,
    pub rows: usize,
    quote: Option<u8>,
    /// Whether a field may hold a doubled quote.
    pub has_doubled_quotes: bool,
}

/// For 64 bytes, a bit for each.
#[derive(Default)]
struct Marks {
    /// From an opening quote up to its closing one.
    quoted: u64,
    closing: u64,
    separators: u64,
    returns: u64,
    doubled: u64,
    out_of_place: u64,
}

#[inline(always)]
fn positions_of(byte: u8, chunk: &[u8; 64]) -> u64 {
    let part = |at: usize| {
        let found = u8x16::from_array(chunk.as_chunks().0[at]).simd_eq(u8x16::splat(byte));
        u64::from(found.to_bitmask()) << (16 * at)
    };
    part(0) | part(1) | part(2) | part(3)
}

impl Marks {
    /// Those of the `chunk` that follows.
    #[inline(always)]
    fn next(&self, chunk: &[u8; 64], delimiter: u8, quote: Option<u8>) -> Self {
        let quotes = quote.map_or(0, |quote| positions_of(quote, chunk));
        let odd_so_far = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, by| bits ^ bits << by);
        let quoted = odd_so_far ^ (self.quoted >> 63).wrapping_neg();
        let (opening, closing) = (quotes & quoted, quotes & !quoted);
        let feeds = positions_of(b'\n', chunk);
        let separators = (positions_of(delimiter, chunk) | feeds) & !quoted;
        let returns = positions_of(b'\r', chunk) & !quoted;
        let after = |now: u64, before: u64| now << 1 | before >> 63;
        let after_closing = after(closing, self.closing);
        let out_of_place = opening & !(after(separators, self.separators) | after_closing)
            | after_closing & !(separators | returns | opening)
            | after(returns, self.returns) & !feeds;
        let doubled = self.doubled | opening & after_closing;
        Self { quoted, closing, separators, returns, doubled, out_of_place }
    }
}

impl Grid {
    /// Takes up to `max_rows` records of `width` fields from `origin` on. Returns how many bytes it
    /// has looked at.
    pub fn scan(
        &mut self,
        bytes: &[u8],
        origin: usize,
        (delimiter, quote): (u8, Option<u8>),
        width: usize,
        max_rows: usize,
    ) -> usize {
        let window = &bytes[origin..bytes.len().min(origin + WINDOW_BYTES)];
        if self.starts.len() <= window.len() {
            self.starts.resize(window.len() + 1, 0);
        }
        let mut marks = Marks { separators: 1 << 63, ..Marks::default() };
        let (mut fields, mut scanned, wanted) = (0, 0, max_rows.saturating_mul(width));
        for chunk in window.as_chunks().0 {
            marks = marks.next(chunk, delimiter, quote);
            let before_fault = marks.out_of_place.wrapping_sub(1) & !marks.out_of_place;
            let mut separators = marks.separators & before_fault;
            let found = separators.count_ones() as usize;
            // Writing more than there are spares a branch that could not be predicted.
            for group in self.starts[fields + 1..][..64].as_chunks_mut::<4>().0 {
                for start in group {
                    *start = scanned as u16 + separators.trailing_zeros() as u16 + 1;
                    separators &= separators.wrapping_sub(1);
                }
                if separators == 0 {
                    break;
                }
            }
            (fields, scanned) = (fields + found, scanned + 64);
            if marks.out_of_place != 0 || fields >= wanted {
                break;
            }
        }
        let ends_line = |next: &u16| window[usize::from(*next) - 1] == b'\n';
        let is_line =
            |row: &&[u16]| ends_line(&row[width - 1]) && !row[..width - 1].iter().any(ends_line);
        self.rows =
            self.starts[1..=fields].chunks_exact(width).take(max_rows).take_while(is_line).count();
        (self.origin, self.width, self.quote) = (origin, width, quote);
        self.has_doubled_quotes = marks.doubled != 0;
        scanned
    }

    /// Where a record starts, or with [`Self::rows`] where the last one ends.
    #[inline]
    pub fn start_of(&self, row: usize) -> usize {
        self.origin + usize::from(self.starts[row * self.width])
    }

    /// Where a field is, without the quotes around it.
    #[inline(always)]
    pub fn field(&self, bytes: &[u8], row: usize, column: usize) -> Range<usize> {
        let at = |field: usize| self.origin + usize::from(self.starts[row * self.width + field]);
        let (start, mut end) = (at(column), at(column + 1) - 1);
        if column + 1 == self.width && end > start && bytes[end - 1] == b'\r' {
            end -= 1;
        }
        let quotes = usize::from(Some(bytes[start]) == self.quote);
        start + quotes..end - quotes
    }

    pub fn has_quote(&self, field: &[u8]) -> bool {
        self.has_doubled_quotes && self.quote.is_some_and(|quote| field.contains(&quote))
    }

    /// The text of what [`Self::field`] has found, if that has doubled quotes.
    pub fn undouble<'a>(&self, field: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let quote = self.quote.filter(|_| self.has_quote(field))?;
        let mut is_second = true;
        scratch.clear();
        scratch.extend(field.iter().filter(|&&byte| {
            is_second ^= byte == quote;
            byte != quote || is_second
        }));
        Some(scratch)
    }
}
