//! The batches of a typed stream.

use std::marker::PhantomData;

use millrace_runtime::batch::{Batch, Rows};
use millrace_runtime::exchange::{Codec, Routes, runs_of};
use millrace_runtime::keys::Keys;
use millrace_runtime::time::{NO_WATERMARK, Timestamp};
use millrace_runtime::{Bytes, encoding};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{EngineError, EngineResult};

/// A type whose values can be rows of a stream.
pub trait Data: Clone + Send + 'static {}

impl<T: Clone + Send + 'static> Data for T {}

/// A type whose values can also cross the network and be kept in checkpoints: keys, the rows of a
/// keyed stream, and accumulators. Serde's `flatten`, `untagged` and `skip_serializing_if` are
/// refused when the job starts.
pub trait Stored: Data + Serialize + DeserializeOwned {}

impl<T: Data + Serialize + DeserializeOwned> Stored for T {}

/// When the rows of a batch happened. Each list has an entry for every row, or is empty.
#[derive(Clone, Default)]
pub(crate) struct Stamps {
    pub times: Vec<Timestamp>,
    /// The split watermarks that rows carry because they are behind them.
    pub carried: Vec<Timestamp>,
}

impl Stamps {
    pub fn on_time(times: Vec<Timestamp>) -> Self {
        Self { times, carried: Vec::new() }
    }

    pub fn select(&self, picks: &[u32]) -> Self {
        let select = |list: &[Timestamp]| match list {
            [] => Vec::new(),
            list => picks.iter().map(|&row| list[row as usize]).collect(),
        };
        Self { times: select(&self.times), carried: select(&self.carried) }
    }

    /// The row's event time; rows without one are all at 0.
    #[inline]
    pub fn time(&self, row: usize) -> Timestamp {
        self.times.get(row).copied().unwrap_or(0)
    }

    /// The watermark that the row carries, or [`NO_WATERMARK`].
    #[inline]
    pub fn carried(&self, row: usize) -> Timestamp {
        self.carried.get(row).copied().unwrap_or(NO_WATERMARK)
    }

    /// Adds a row's time, and the watermark that it carries.
    #[inline]
    pub fn push(&mut self, time: Timestamp, carried: Timestamp) {
        if carried != NO_WATERMARK || !self.carried.is_empty() {
            self.carried.resize(self.times.len(), NO_WATERMARK);
            self.carried.push(carried);
        }
        self.times.push(time);
    }
}

#[derive(Clone)]
pub(crate) struct Records<T> {
    pub values: Vec<T>,
    pub stamps: Stamps,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self { values: Vec::new(), stamps: Stamps::default() }
    }
}

impl<T: Data> Records<T> {
    #[inline]
    pub fn push(&mut self, value: T, time: Timestamp, carried: Timestamp) {
        self.values.push(value);
        self.stamps.push(time, carried);
    }

    pub fn map<U>(self, map: impl FnMut(T) -> U) -> Records<U> {
        Records { values: self.values.into_iter().map(map).collect(), stamps: self.stamps }
    }

    pub fn select(&self, picks: &[u32]) -> Self {
        let values = picks.iter().map(|&row| self.values[row as usize].clone()).collect();
        Self { values, stamps: self.stamps.select(picks) }
    }

    pub fn keys<K: Stored>(&self, key_of: impl Fn(&T) -> K) -> EngineResult<Keys> {
        let mut keys = Keys::with_capacity(self.values.len());
        keys.extend_with(self.values.len(), |row, out| {
            encoding::encode(&key_of(&self.values[row]), out)
        })?;
        Ok(keys)
    }
}

impl<T: Data> Rows for Records<T> {
    fn row_count(&self) -> usize {
        self.values.len()
    }

    fn byte_size(&self) -> usize {
        self.values.byte_size() + self.stamps.times.byte_size()
    }

    fn duplicate(&self) -> Option<Batch> {
        Some(Batch::new(self.clone()))
    }
}

pub(crate) struct RecordsCodec<T>(PhantomData<fn() -> T>);

impl<T> Default for RecordsCodec<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Stored> Codec for RecordsCodec<T> {
    type Rows = Records<T>;

    fn scatter(&self, rows: Records<T>, routes: &Routes) -> EngineResult<Vec<Records<T>>> {
        let part = |picks: &Vec<u32>| Records {
            values: Vec::with_capacity(picks.len()),
            stamps: rows.stamps.select(picks),
        };
        let mut parts: Vec<_> = routes.picks.iter().map(part).collect();
        for (value, &part) in rows.values.into_iter().zip(&routes.parts) {
            parts[usize::from(part)].values.push(value);
        }
        Ok(parts)
    }

    fn concat(&self, parts: Vec<Records<T>>) -> EngineResult<Vec<Records<T>>> {
        let join = |run: Vec<Records<T>>| {
            let mut all = Records::default();
            for Records { values, stamps } in run {
                all.values.extend(values);
                for (row, &time) in stamps.times.iter().enumerate() {
                    all.stamps.push(time, stamps.carried(row));
                }
            }
            all
        };
        let runs = runs_of(parts, |a, b| a.stamps.times.is_empty() == b.stamps.times.is_empty());
        Ok(runs.into_iter().map(join).collect())
    }

    fn encode(&self, rows: &Records<T>, out: &mut Vec<u8>) -> EngineResult<()> {
        for list in [&rows.stamps.times, &rows.stamps.carried] {
            encoding::put_u32(out, list.len() as u32);
            out.extend(list.iter().flat_map(|time| time.to_le_bytes()));
        }
        encoding::encode(&rows.values, out)
    }

    fn decode(&self, bytes: Bytes) -> EngineResult<Records<T>> {
        let mut reader = encoding::Reader::new(&bytes);
        let mut list = || -> EngineResult<Vec<_>> {
            let len = reader.u32()? as usize;
            Ok(reader.arrays(len)?.iter().copied().map(Timestamp::from_le_bytes).collect())
        };
        let (times, carried) = (list()?, list()?);
        let values: Vec<T> = encoding::decode(reader.rest())?;
        if [&times, &carried].iter().any(|list| !list.is_empty() && list.len() != values.len()) {
            return Err(EngineError::Internal(
                "a peer sent other than one time for each row".into(),
            ));
        }
        Ok(Records { values, stamps: Stamps { times, carried } })
    }
}
