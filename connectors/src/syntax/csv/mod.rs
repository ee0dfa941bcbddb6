//! Finds the header and the rows in a block of delimited text.

pub mod grid;
pub mod header;
pub mod options;
pub mod record;

use self::grid::Grid;
use self::header::Header;
use self::options::{CsvOptions, USUAL_DELIMITERS};
use self::record::{Record, Stop, lines, next_line};
use super::utf8;
use crate::format::{BadInput, Block, Flaw, Progress, Skipped};

/// Says whether the start of a file holds a header.
pub type FindHeader = Box<dyn Fn(&Block, &CsvOptions) -> Result<Option<Header>, BadInput> + Send>;

/// Fewer bytes, such as one message, are not worth a [`Grid`].
const MIN_GRID_BYTES: usize = 512;

/// What takes in the rows of a [`Table`].
pub trait TakeRows {
    /// Whether it has a [`Self::take_grid`].
    const TAKES_GRIDS: bool = false;

    /// Takes [`Table::record`], which has the right width and is UTF-8.
    fn take_record(&mut self, table: &Table) -> Result<(), Flaw>;

    /// Takes all rows of [`Table::grid`] if it can, and otherwise none.
    fn take_grid(&mut self, _table: &Table) -> bool {
        false
    }
}

impl<F: FnMut(&Table) -> Result<(), Flaw>> TakeRows for F {
    fn take_record(&mut self, table: &Table) -> Result<(), Flaw> {
        self(table)
    }
}

/// Goes through the rows of one file.
pub struct Table {
    pub options: CsvOptions,
    pub header: Option<Header>,
    pub record: Record,
    pub grid: Grid,
    /// How many bytes are to be read record by record before the next try at a grid.
    ungridded: usize,
    /// How many fields a row has, where no header says. 0 if any number will do.
    columns: usize,
    find_header: FindHeader,
}

impl Table {
    pub fn new(options: &CsvOptions, columns: usize, find_header: FindHeader) -> Self {
        let record = Record::new(options);
        let (options, grid) = (options.clone(), Grid::default());
        Self { options, header: None, record, grid, ungridded: 0, columns, find_header }
    }

    /// Looks for the header in a file's first [`Block::HEAD`] bytes, or in all of it.
    pub fn resume(&mut self, head: &[u8]) -> Result<(), BadInput> {
        let bytes = &head[..head.len().min(Block::HEAD)];
        let head = Block { at_end: bytes.len() < Block::HEAD, ..Block::whole(bytes) };
        self.header = (self.find_header)(&head, &self.options)?;
        if let Some(header) = &self.header {
            self.record.delimiter = header.delimiter;
            self.record.trim |= header.spaced;
        }
        Ok(())
    }

    /// Where the rows start in a file's first block; `None` if it is too short to tell.
    fn first_row(&mut self, block: &Block) -> Result<Option<usize>, BadInput> {
        let head = match memchr::memrchr(b'\n', block.bytes) {
            _ if block.at_end || block.bytes.len() >= Block::HEAD => block.bytes,
            Some(last) if block.is_live => &block.bytes[..=last],
            _ => return Ok(None),
        };
        self.resume(head)?;
        Ok(Some(self.header.as_ref().map_or(block.text_start()?, |header| header.end)))
    }

    /// Gives the rows of a block to `taker`.
    #[inline]
    pub fn read_rows<T: TakeRows>(
        &mut self,
        block: &Block,
        mut taker: T,
    ) -> Result<Progress, BadInput> {
        let start = if block.at_start { self.first_row(block)? } else { Some(0) };
        let Some(mut at) = start else { return Ok(Progress::default()) };
        let (bytes, mut rows, mut bad) = (block.bytes, 0, None);
        while at < bytes.len() && rows < block.max_rows && bad.is_none() {
            if T::TAKES_GRIDS
                && self.ungridded == 0
                && self.read_grid(bytes, at, block.max_rows - rows, &mut taker)
            {
                (at, rows) = (self.grid.start_of(self.grid.rows), rows + self.grid.rows);
                continue;
            }
            let (end, outcome) = match self.record.split(bytes, at, block.at_end) {
                Ok(end) if self.holds_no_row(bytes, &bytes[at..end]) => (end, Ok(())),
                Ok(end) => {
                    rows += 1;
                    let line = &bytes[at..end];
                    let checked = utf8(line).and_then(|_| Ok(self.check_width(bytes, line)?));
                    (end, checked.and_then(|()| taker.take_record(self)))
                }
                Err(Stop::Unfinished) => break,
                Err(Stop::Malformed(cause)) => match next_line(bytes, at, block.at_end) {
                    Some(end) => (end, Err(cause.to_owned().into())),
                    None => break,
                },
            };
            if let Err(flaw) = outcome
                && !self.options.ignore_parse_errors
            {
                let ending =
                    bytes[at..end].iter().rev().take_while(|b| b"\r\n".contains(b)).count();
                let line = block.line + lines(&bytes[..at]);
                bad = Some(Skipped { line, raw: at..end - ending, flaw });
            }
            self.ungridded = self.ungridded.saturating_sub(end - at);
            at = end;
        }
        Ok(Progress { bytes: at, lines: lines(&bytes[..at]), bad })
    }

    /// Gives `taker` the rows from `at` on as a grid, if there are any that need no closer look.
    fn read_grid(
        &mut self,
        bytes: &[u8],
        at: usize,
        max_rows: usize,
        taker: &mut impl TakeRows,
    ) -> bool {
        if self.options.escape.is_some() || self.record.trim || bytes.len() - at < MIN_GRID_BYTES {
            return false;
        }
        let width = self.header.as_ref().map_or(self.columns, |header| header.names.len()).max(1);
        let dialect = (self.record.delimiter, self.options.quote);
        let scanned = self.grid.scan(bytes, at, dialect, width, max_rows);
        if self.header.is_some() || width == 1 || self.options.allow_comments {
            let surely_a_row = |&row: &usize| self.is_surely_a_row(bytes, row, width);
            self.grid.rows = (0..self.grid.rows).take_while(surely_a_row).count();
        }
        let text = &bytes[at..self.grid.start_of(self.grid.rows)];
        let is_taken = !text.is_empty() && utf8(text).is_ok() && taker.take_grid(self);
        // The next record may be what ended the grid. Work that was in vain is not soon repeated.
        self.ungridded = if is_taken && text.len() >= scanned / 4 { 1 } else { scanned };
        is_taken
    }

    /// Whether a record of the grid is no comment, no header and not blank.
    fn is_surely_a_row(&self, bytes: &[u8], row: usize, width: usize) -> bool {
        let line = &bytes[self.grid.start_of(row)..self.grid.start_of(row + 1)];
        let is_filled =
            |column| !bytes[self.grid.field(bytes, row, column)].trim_ascii().is_empty();
        (0..width).any(is_filled)
            && !(self.options.allow_comments && line.starts_with(b"#"))
            && self.header.as_ref().is_none_or(|header| line.trim_ascii_end() != header.text)
    }

    /// Files with a header come from spreadsheets, which save empty rows, or from joining files.
    /// Without one, a line of empty fields is how a row of NULLs is written.
    fn holds_no_row(&self, bytes: &[u8], line: &[u8]) -> bool {
        match &self.header {
            Some(header) => {
                self.record.fields(bytes).all(|field| field.trim_ascii().is_empty())
                    || line.trim_ascii_end() == header.text
            }
            // Only without quotes does a lone empty field have to be a blank line.
            None if self.record.len() == 1 => {
                (self.columns != 1 || self.options.quote.is_some()) && line.trim_ascii().is_empty()
            }
            None => self.record.len() == 0,
        }
    }

    fn check_width(&self, bytes: &[u8], line: &[u8]) -> Result<(), String> {
        let (options, found) = (&self.options, self.record.len());
        let (wanted, source) = match &self.header {
            Some(header) => (header.names.len(), "header"),
            None if self.columns == 0 => return Ok(()),
            None => (self.columns, "table"),
        };
        let rest_is_empty = || self.record.fields(bytes).skip(wanted).all(<[u8]>::is_empty);
        let remedy = if found < wanted
            && !options.allow_missing_fields
            && !options.ignore_parse_errors
        {
            "if it is a row and no note, set 'csv.fail-on-missing-columns' = 'false' to read the rest as NULL"
        } else if found > wanted
            && !options.ignore_extra_fields
            && !(options.allow_trailing_delimiter && rest_is_empty())
        {
            "quote the fields that hold the delimiter, or set 'csv.ignore-trailing-unmappable' = 'true'"
        } else {
            return Ok(());
        };
        let splits_right =
            |&&delimiter: &&u8| line.split(|&byte| byte == delimiter).count() == wanted;
        let remedy = match USUAL_DELIMITERS.iter().find(splits_right).filter(|_| wanted > 1) {
            Some(other) => format!("set 'csv.field-delimiter' = '{}'", other.escape_ascii()),
            None => remedy.into(),
        };
        let fields = if found == 1 { "field" } else { "fields" };
        Err(format!("the line has {found} {fields} and the {source} {wanted}; {remedy}"))
    }
}
