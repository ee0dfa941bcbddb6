//! Accumulators as the rows of a shuffle.

use bytes::Bytes;

use super::Accumulators;
use crate::Result;
use crate::batch::Rows;
use crate::encoding::{self, Reader};
use crate::exchange::{Codec, Routes, runs_of};
use crate::state::Slot;
use crate::time::Timestamp;

/// Accumulators on their way to the owners of their keys.
pub struct Partials<A> {
    /// The scope that they were combined in.
    pub scope: Timestamp,
    /// One for each key, by slot. A key may come more than once.
    pub accumulators: A,
    /// How many rows each one holds.
    pub row_counts: Vec<u32>,
}

impl<A: Accumulators> Partials<A> {
    pub(super) fn take(&mut self, slots: &[Slot]) -> Self {
        let row_counts = slots.iter().map(|&slot| self.row_counts[slot as usize]).collect();
        Self { scope: self.scope, accumulators: self.accumulators.take(slots), row_counts }
    }
}

impl<A: Accumulators> Rows for Partials<A> {
    fn row_count(&self) -> usize {
        self.row_counts.len()
    }

    fn byte_size(&self) -> usize {
        self.accumulators.byte_size() + size_of_val(&self.row_counts[..])
    }
}

/// Carries [`Partials`], given a function that makes an empty column.
pub struct PartialsCodec<F>(pub F);

impl<A: Accumulators, F: Fn() -> A + Send + Sync + 'static> Codec for PartialsCodec<F> {
    type Rows = Partials<A>;

    fn scatter(&self, mut rows: Partials<A>, routes: &Routes) -> Result<Vec<Partials<A>>> {
        Ok(routes.picks.iter().map(|slots| rows.take(slots)).collect())
    }

    fn concat(&self, parts: Vec<Partials<A>>) -> Result<Vec<Partials<A>>> {
        let join = |mut run: Vec<Partials<A>>| {
            let (mut all, mut bytes) = (run.remove(0), Vec::new());
            for part in run {
                let start = all.row_count() as Slot;
                all.row_counts.extend(&part.row_counts);
                all.accumulators.grow(all.row_counts.len());
                // Merging would apply an accumulator that stands for retractions, and not copy it.
                for slot in 0..part.row_count() as Slot {
                    bytes.clear();
                    part.accumulators.encode(slot, &mut bytes)?;
                    all.accumulators.decode(start + slot, &bytes)?;
                }
            }
            Ok(all)
        };
        runs_of(parts, |a, b| a.scope == b.scope).into_iter().map(join).collect()
    }

    fn encode(&self, rows: &Partials<A>, out: &mut Vec<u8>) -> Result<()> {
        let len = rows.row_counts.len() as u32;
        encoding::put_i64(out, rows.scope);
        encoding::put_u32(out, len);
        out.extend(rows.row_counts.iter().flat_map(|count| count.to_le_bytes()));
        (0..len).try_for_each(|slot| {
            encoding::put_sized(out, |out| rows.accumulators.encode(slot, out))
        })
    }

    fn decode(&self, bytes: Bytes) -> Result<Partials<A>> {
        let mut reader = Reader::new(&bytes);
        let (scope, len) = (reader.i64()?, reader.u32()?);
        let row_counts =
            reader.arrays(len as usize)?.iter().copied().map(u32::from_le_bytes).collect();
        let mut accumulators = (self.0)();
        accumulators.grow(len as usize);
        (0..len).try_for_each(|slot| accumulators.decode(slot, reader.sized()?))?;
        Ok(Partials { scope, accumulators, row_counts })
    }
}
