//! The shuffle that takes rows to the owners of their keys.

use bytes::Bytes;

use crate::batch::{Batch, Rows};
use crate::encoding::Reader;
use crate::keys::{self, Keys};
use crate::{Error, Result};

/// Rows with one key each: what goes into, and comes out of, an edge that repartitions by key.
pub struct Keyed<R> {
    /// Each row's key.
    pub keys: Keys,
    /// The rows.
    pub rows: R,
}

impl<R: Rows> Rows for Keyed<R> {
    fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    fn byte_size(&self) -> usize {
        self.keys.byte_size() + self.rows.byte_size()
    }

    fn keys(&self) -> Option<&Keys> {
        Some(&self.keys)
    }
}

/// Where each row of a batch goes, in two equivalent forms.
pub struct Routes {
    /// For each row, the number of its part.
    pub parts: Vec<u16>,
    /// For each part, its rows in order. No part is empty.
    pub picks: Vec<Vec<u32>>,
}

/// How rows of one type are divided among subtasks and sent to other processes.
pub trait Codec: Send + Sync + 'static {
    /// The type of the rows.
    type Rows: Rows;

    /// Divides `rows` into one part for each of `routes.picks`.
    fn scatter(&self, rows: Self::Rows, routes: &Routes) -> Result<Vec<Self::Rows>>;

    /// Joins neighbours among `parts` where it can, and keeps all rows in their order. A wide
    /// shuffle is slower if this leaves them apart.
    fn concat(&self, parts: Vec<Self::Rows>) -> Result<Vec<Self::Rows>> {
        Ok(parts)
    }

    /// Appends `rows` to `out`.
    fn encode(&self, rows: &Self::Rows, out: &mut Vec<u8>) -> Result<()>;

    /// Reads what [`Self::encode`] wrote.
    fn decode(&self, bytes: Bytes) -> Result<Self::Rows>;
}

/// Divides `parts` wherever two neighbours are not alike. For [`Codec::concat`].
pub fn runs_of<R>(parts: Vec<R>, are_alike: impl Fn(&R, &R) -> bool) -> Vec<Vec<R>> {
    let mut runs: Vec<Vec<R>> = Vec::new();
    for part in parts {
        match runs.last_mut() {
            Some(run) if are_alike(&run[0], &part) => run.push(part),
            _ => runs.push(vec![part]),
        }
    }
    runs
}

/// An edge's partitioner and codec, with the rows' type erased.
pub(crate) trait Shuffle: Send + Sync {
    /// The batch's parts, each with the subtask that it goes to, in the order of those.
    fn partition(&self, batch: Batch, parallelism: usize) -> Result<Vec<(usize, Batch)>>;

    /// Joins batches that have not been partitioned yet.
    fn concat_sent(&self, batches: Vec<Batch>) -> Result<Vec<Batch>> {
        self.concat_received(batches)
    }

    /// Joins parts.
    fn concat_received(&self, parts: Vec<Batch>) -> Result<Vec<Batch>>;

    fn encode(&self, batch: Batch) -> Result<Bytes>;

    fn decode(&self, bytes: Bytes) -> Result<Batch>;
}

pub(crate) struct KeyedShuffle<C>(pub C);

impl<C: Codec> Shuffle for KeyedShuffle<C> {
    fn partition(&self, batch: Batch, parallelism: usize) -> Result<Vec<(usize, Batch)>> {
        if parallelism == 1 {
            return Ok(vec![(0, batch)]);
        }
        let keyed: Keyed<C::Rows> = batch.downcast()?;
        let owners = keyed.keys.groups().iter().map(|&g| keys::owner(g, parallelism) as u16);
        let (subtasks, routes) = route(owners.collect(), parallelism);
        if let [only] = subtasks[..] {
            return Ok(vec![(only, Batch::new(keyed))]);
        }
        let parts = self.0.scatter(keyed.rows, &routes)?.into_iter().zip(&routes.picks);
        let parts =
            parts.map(|(rows, picks)| Batch::new(Keyed { keys: keyed.keys.select(picks), rows }));
        Ok(subtasks.into_iter().zip(parts).collect())
    }

    fn concat_received(&self, parts: Vec<Batch>) -> Result<Vec<Batch>> {
        let parts = parts.into_iter().map(Batch::downcast::<Keyed<C::Rows>>);
        let parts = parts.map(|part| part.map(|Keyed { keys, rows }| (keys, rows)));
        let (keys, rows): (Vec<_>, _) = parts.collect::<Result<_>>()?;
        let mut each_key = keys.iter().flat_map(Keys::iter);
        let joined = self.0.concat(rows)?.into_iter().map(|rows| {
            let mut keys = Keys::with_capacity(rows.row_count());
            each_key.by_ref().take(rows.row_count()).for_each(|key| keys.push(key));
            Batch::new(Keyed { keys, rows })
        });
        Ok(joined.collect())
    }

    fn encode(&self, batch: Batch) -> Result<Bytes> {
        let mut out = buffer_for(&batch);
        let keyed: Keyed<C::Rows> = batch.downcast()?;
        keyed.keys.encode(&mut out);
        self.0.encode(&keyed.rows, &mut out)?;
        Ok(out.into())
    }

    fn decode(&self, bytes: Bytes) -> Result<Batch> {
        let mut reader = Reader::new(&bytes);
        let keys = Keys::decode(&mut reader)?;
        let rows = self.0.decode(bytes.slice_ref(reader.rest()))?;
        if rows.row_count() != keys.len() {
            return Err(Error::Internal("a peer sent other than one key for each row".into()));
        }
        Ok(Batch::new(Keyed { keys, rows }))
    }
}

/// Has room for headers and padding too, since growing would copy all that was written.
pub(super) fn buffer_for(batch: &Batch) -> Vec<u8> {
    let bytes = batch.byte_size();
    Vec::with_capacity(bytes + bytes / 8 + 1024)
}

/// Given each row's subtask: the subtasks that get rows, and the routes to them in the same order.
pub(super) fn route(mut parts: Vec<u16>, parallelism: usize) -> (Vec<usize>, Routes) {
    let mut picks = vec![Vec::new(); parallelism];
    for (row, &subtask) in parts.iter().enumerate() {
        picks[usize::from(subtask)].push(row as u32);
    }
    let subtasks: Vec<_> = (0..parallelism).filter(|&subtask| !picks[subtask].is_empty()).collect();
    if subtasks.len() < parallelism {
        picks.retain(|rows| !rows.is_empty());
        for (part, rows) in picks.iter().enumerate() {
            rows.iter().for_each(|&row| parts[row as usize] = part as u16);
        }
    }
    (subtasks, Routes { parts, picks })
}
