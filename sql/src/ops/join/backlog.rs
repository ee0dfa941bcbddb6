//! Changes that are put aside, to be taken up later in the order in which each key's came.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use millrace_runtime::Result;
use millrace_runtime::encoding::{Reader, put_bytes, put_i64};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::keys::Key;
use millrace_runtime::state::{Cache, Lists, Scopes, Store};
use millrace_runtime::time::NO_WATERMARK;

use crate::batch::{BATCH_BYTES, Changes, decode_rows, encode_rows, record_batch, types_of};

/// A chunk is read back whole.
const CHUNK_BYTES: usize = 4 * BATCH_BYTES;

/// Numbered chunks, each with a list for every key group.
pub(super) struct Backlog {
    schema: SchemaRef,
    chunks: Scopes<Lists>,
    newest: i64,
    newest_bytes: usize,
}

/// A key for a whole key group, given as big-endian bytes.
fn group_key(group: &[u8; 2]) -> Key<'_> {
    Key::in_group(u16::from_be_bytes(*group), group)
}

impl Backlog {
    pub fn open(store: &Store, schema: SchemaRef) -> Result<Self> {
        let mut chunks = Scopes::open(store, "backlog", Lists::default())?;
        let newest = chunks.range(..).next_back().map_or(0, |(number, _)| number + 1);
        Ok(Self { schema, chunks, newest, newest_bytes: 0 })
    }

    pub fn push(&mut self, Keyed { keys, rows: changes }: &Keyed<Changes>) -> Result<()> {
        if self.newest_bytes >= CHUNK_BYTES {
            (self.newest, self.newest_bytes) = (self.newest + 1, 0);
        }
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        self.newest_bytes += rows.byte_len() + rows.len() * size_of::<[u64; 2]>();
        let chunk = self.chunks.table(self.newest);
        let names: Vec<_> = keys.groups().iter().map(|group| group.to_be_bytes()).collect();
        for (row, slot) in
            chunk.locate_to_append(names.iter().map(group_key)).into_iter().enumerate()
        {
            chunk.values.append(slot, |list| {
                list.push(changes.is_retraction(row).into());
                put_i64(list, changes.carried_by(row));
                put_bytes(list, rows.get(row));
            });
        }
        Ok(())
    }

    /// Removes the oldest chunk, if there is one.
    pub fn pop(&mut self) -> Result<Option<Changes>> {
        let Some(oldest) = self.chunks.first() else { return Ok(None) };
        let (mut retracted, mut carried, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let mut scan = self.chunks.table(oldest).scan()?;
        if let Some(piece) = scan.next_piece(usize::MAX)? {
            for &slot in piece.slots {
                let mut reader = Reader::new(piece.values.get(slot));
                while !reader.rest().is_empty() {
                    retracted.push(reader.array()? != [0]);
                    carried.push(reader.i64()?);
                    rows.push(reader.sized()?);
                }
            }
        }
        let columns = decode_rows(&types_of(&self.schema), rows)?;
        drop(scan);
        self.chunks.drop_through(oldest)?;
        let rows = record_batch(Arc::clone(&self.schema), columns, carried.len())?;
        let is_any_behind = carried.iter().any(|&watermark| watermark != NO_WATERMARK);
        let changes = Changes::new(rows, BooleanBuffer::from(retracted));
        Ok(Some(Changes { carried: is_any_behind.then(|| carried.into()), ..changes }))
    }

    pub fn cache(&mut self) -> &mut dyn Cache {
        &mut self.chunks
    }
}
