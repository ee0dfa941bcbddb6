//! The shuffles that know nothing of keys.

use bytes::Bytes;

use super::keyed::{Codec, Shuffle, buffer_for, route};
use crate::batch::{Batch, Rows};
use crate::{Error, Result};

/// Rows that each name the subtask they go to.
pub struct Addressed<R> {
    /// Each row's subtask.
    pub subtasks: Vec<u16>,
    /// The rows.
    pub rows: R,
}

impl<R: Rows> Rows for Addressed<R> {
    fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    fn byte_size(&self) -> usize {
        self.subtasks.byte_size() + self.rows.byte_size()
    }
}

pub(crate) struct AddressedShuffle<C>(pub C);

impl<C: Codec> Shuffle for AddressedShuffle<C> {
    fn partition(&self, batch: Batch, parallelism: usize) -> Result<Vec<(usize, Batch)>> {
        let Addressed::<C::Rows> { subtasks, rows } = batch.downcast()?;
        let exists = |&subtask: &u16| usize::from(subtask) < parallelism;
        if subtasks.len() != rows.row_count() || !subtasks.iter().all(exists) {
            return Err(Error::Internal("a row is addressed to no subtask".into()));
        }
        let (subtasks, routes) = route(subtasks, parallelism);
        let parts = match subtasks.len() {
            1 => vec![rows],
            _ => self.0.scatter(rows, &routes)?,
        };
        Ok(subtasks.into_iter().zip(parts.into_iter().map(Batch::new)).collect())
    }

    fn concat_sent(&self, batches: Vec<Batch>) -> Result<Vec<Batch>> {
        let batches = batches.into_iter().map(Batch::downcast::<Addressed<C::Rows>>);
        let batches = batches.map(|batch| batch.map(|it| (it.subtasks, it.rows)));
        let (subtasks, rows): (Vec<_>, _) = batches.collect::<Result<_>>()?;
        let mut each_subtask = subtasks.into_iter().flatten();
        let joined = self.0.concat(rows)?.into_iter().map(|rows| {
            let subtasks = each_subtask.by_ref().take(rows.row_count()).collect();
            Batch::new(Addressed { subtasks, rows })
        });
        Ok(joined.collect())
    }

    fn concat_received(&self, parts: Vec<Batch>) -> Result<Vec<Batch>> {
        concat(&self.0, parts)
    }

    fn encode(&self, batch: Batch) -> Result<Bytes> {
        encode(&self.0, batch)
    }

    fn decode(&self, bytes: Bytes) -> Result<Batch> {
        self.0.decode(bytes).map(Batch::new)
    }
}

pub(crate) struct Broadcast<C>(pub C);

impl<C: Codec> Shuffle for Broadcast<C> {
    fn partition(&self, batch: Batch, parallelism: usize) -> Result<Vec<(usize, Batch)>> {
        let copies = (1..parallelism).map(|subtask| Some((subtask, batch.duplicate()?)));
        let copies: Option<Vec<_>> = copies.collect();
        let mut parts =
            copies.ok_or_else(|| Error::Internal("broadcast rows cannot be copied".into()))?;
        parts.insert(0, (0, batch));
        Ok(parts)
    }

    fn concat_received(&self, parts: Vec<Batch>) -> Result<Vec<Batch>> {
        concat(&self.0, parts)
    }

    fn encode(&self, batch: Batch) -> Result<Bytes> {
        encode(&self.0, batch)
    }

    fn decode(&self, bytes: Bytes) -> Result<Batch> {
        self.0.decode(bytes).map(Batch::new)
    }
}

fn concat<C: Codec>(codec: &C, parts: Vec<Batch>) -> Result<Vec<Batch>> {
    let parts = parts.into_iter().map(Batch::downcast).collect::<Result<_>>()?;
    Ok(codec.concat(parts)?.into_iter().map(Batch::new).collect())
}

fn encode<C: Codec>(codec: &C, batch: Batch) -> Result<Bytes> {
    let mut out = buffer_for(&batch);
    codec.encode(&batch.downcast()?, &mut out)?;
    Ok(out.into())
}
