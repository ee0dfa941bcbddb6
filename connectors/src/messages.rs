//! Formats for transports that carry messages rather than a stream of bytes.
//!
//! `R` is the type of the batches: a `Vec<T>` from [`typed`](crate::typed), or SQL's columns. Keys
//! go through a second decoder or encoder.

use millrace_runtime::Result;

use crate::census::Census;
use crate::format::{Decoder, Flaw};

/// Reads the messages of one split.
pub trait DecodeMessages<R>: Send {
    /// Reads a run of messages into one batch. `None` is a tombstone, and gives no row. Fails only
    /// if the decoder itself does, as when a schema registry is down.
    fn decode(&mut self, messages: &[Option<&[u8]>]) -> Result<Unpacked<R>>;
}

/// What a run of messages holds.
pub struct Unpacked<R> {
    /// The rows. A message gives none, one or several.
    pub rows: R,
    /// For each row, the index of its message.
    pub origins: Vec<u32>,
    /// The messages that cannot be read, by index. None of their rows is in `rows`.
    pub bad: Vec<(usize, Flaw)>,
}

/// Writes rows.
pub trait EncodeMessages<R>: Send {
    /// Appends one message for each row.
    fn encode(&mut self, rows: &R, out: &mut Messages) -> Result<()>;

    /// What a file of these rows starts with, line end included. Known once a row was encoded.
    fn header(&self) -> &[u8] {
        &[]
    }
}

/// Messages, end to end in one buffer.
#[derive(Clone, Default)]
pub struct Messages {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The indices of the tombstones, ascending.
    tombstones: Vec<usize>,
    are_lines: bool,
}

impl Messages {
    /// Messages that each end in a line break, so that together they are a file's content.
    pub fn lines() -> Self {
        Self { are_lines: true, ..Self::default() }
    }

    /// Adds a message, or a tombstone.
    pub fn push(&mut self, message: Option<&[u8]>) {
        match message {
            Some(message) => self.bytes.extend_from_slice(message),
            None => self.tombstones.push(self.len()),
        }
        self.end_message();
    }

    /// Adds the message that `write` appends to a buffer, unless that fails.
    #[inline]
    pub fn push_with<E>(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.bytes.len();
        write(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        self.end_message();
        Ok(())
    }

    /// Adds a piece of a binary file, which never gets a line break.
    pub fn push_binary(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    fn end_message(&mut self) {
        if self.are_lines {
            self.bytes.push(b'\n');
        }
        self.ends.push(self.bytes.len());
    }

    /// The message at `index`; `None` for a tombstone, or past the end.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.tombstones.binary_search(&index).is_err().then(|| &self.bytes[start..end])
    }

    /// All messages and tombstones.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The size of all messages together.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// All messages, with nothing between them.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The first place in [`Self::as_bytes`], from `offset` on, where a message ends; or the end.
    pub fn boundary_from(&self, offset: usize) -> usize {
        let next = self.ends.partition_point(|&end| end < offset);
        self.ends.get(next).copied().unwrap_or(self.bytes.len())
    }

    /// Removes all, and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.tombstones.clear();
    }
}

/// Reads messages with a decoder of streams.
pub(crate) struct OneByOne<R> {
    decoder: Box<dyn Decoder<R>>,
    census: Census,
}

impl<R: 'static> OneByOne<R> {
    pub fn boxed(decoder: Box<dyn Decoder<R>>) -> Box<dyn DecodeMessages<R>> {
        Box::new(Self { decoder, census: Census::new("the messages".into()) })
    }
}

impl<R> DecodeMessages<R> for OneByOne<R> {
    fn decode(&mut self, messages: &[Option<&[u8]>]) -> Result<Unpacked<R>> {
        let (mut origins, mut bad) = (Vec::with_capacity(messages.len()), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            let Some(message) = message else { continue };
            match self.decoder.read_message(message) {
                Ok(()) => origins.resize(self.decoder.row_count(), index as u32),
                Err(flaw) => {
                    self.decoder.truncate(origins.len());
                    bad.push((index, flaw));
                }
            }
        }
        self.census.note(origins.len(), || self.decoder.absent_columns());
        Ok(Unpacked { rows: self.decoder.take()?, origins, bad })
    }
}
