//! A job that numbers each key's rows, and whose input and output the tests hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::batch::Batch;
use crate::exchange::{Codec, Keyed, Routes};
use crate::graph::Graph;
use crate::keys::Key;
use crate::operator::{Operator, Output};
use crate::settings::Settings;
use crate::sink::{Attempt, Prepared, Sink, SinkWriter};
use crate::source::{Listing, Read, Source, Split, SplitReader};
use crate::state::{Cache, Cells, Table};
use crate::{Error, Result, encoding};

pub const SPLITS: u64 = 2;
const KEYS: u64 = 50;
/// What each subtask emits when its input ends.
pub const FAREWELL: u64 = u64::MAX;

#[derive(Default)]
pub struct World {
    /// How many rows each split has so far.
    pub available: AtomicU64,
    /// How many rows have reached the sink, committed or not.
    pub written: AtomicU64,
    /// Makes the next read fail in a way that may pass.
    pub hiccups: AtomicBool,
    pub committed: Mutex<Vec<Vec<u8>>>,
}

impl World {
    pub fn output(&self) -> Vec<u64> {
        let decode = |bytes: &Vec<u8>| encoding::decode::<Vec<u64>>(bytes).unwrap();
        let mut rows: Vec<_> = self.committed.lock().iter().flat_map(decode).collect();
        rows.sort_unstable();
        rows
    }

    /// The output for all available rows, which are a multiple of [`KEYS`].
    pub fn expected(&self) -> Vec<u64> {
        (0..SPLITS * self.available.load(SeqCst)).collect()
    }

    pub fn graph(self: &Arc<Self>) -> Graph {
        let mut graph = Graph::new("test", Settings::default());
        let rows = graph.source("rows", "", Arc::new(Rows(self.clone(), 0)));
        let numbered = graph.stateful("numbers", "", [rows.by_key(Numbers)], |context| {
            Ok(Numbering(Table::open(context.store(), "counts", Cells::default())?))
        });
        graph.sink("ledger", numbered.forward(), Arc::new(Ledger(self.clone(), Vec::new())));
        graph
    }
}

/// The source, and with its position a split's reader.
struct Rows(Arc<World>, u64);

impl Source for Rows {
    fn splits(&self, _: &Listing<'_>) -> Result<Vec<Split>> {
        Ok((0..SPLITS).map(|split| Split::named(split.to_string())).collect())
    }

    fn open(&self, _: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        Ok(Box::new(Self(self.0.clone(), position.map_or(Ok(0), encoding::decode)?)))
    }
}

impl SplitReader for Rows {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        if self.0.hiccups.swap(false, SeqCst) {
            return Err(Error::Unavailable("the broker is out of reach".into()));
        }
        let end = self.0.available.load(SeqCst).min(self.1 + max_rows as u64);
        let rows: Vec<_> = (std::mem::replace(&mut self.1, end)..end).map(|n| n % KEYS).collect();
        if rows.is_empty() {
            return Ok(Read::Idle(Duration::from_millis(2)));
        }
        let keys = rows.iter().map(|&key| [key as u8]).collect::<Vec<_>>();
        let keys = keys.iter().map(|key| Key::new(key)).collect();
        Ok(Read::Rows(Batch::new(Keyed { keys, rows })))
    }

    fn position(&self) -> Result<Vec<u8>> {
        let mut position = Vec::new();
        encoding::encode(&self.1, &mut position).map(|()| position)
    }
}

struct Numbers;

impl Codec for Numbers {
    type Rows = Vec<u64>;

    fn scatter(&self, rows: Vec<u64>, routes: &Routes) -> Result<Vec<Vec<u64>>> {
        let part = |picks: &Vec<u32>| picks.iter().map(|&row| rows[row as usize]).collect();
        Ok(routes.picks.iter().map(part).collect())
    }

    fn encode(&self, rows: &Vec<u64>, out: &mut Vec<u8>) -> Result<()> {
        encoding::encode(rows, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<Vec<u64>> {
        encoding::decode(&bytes)
    }
}

/// Gives a key's nth row the number `n * KEYS + key`, so that lost state repeats a number.
struct Numbering(Table<Cells<u64>>);

#[async_trait(?Send)]
impl Operator for Numbering {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Keyed::<Vec<u64>> { keys, mut rows } = batch.downcast()?;
        for (row, slot) in rows.iter_mut().zip(self.0.locate(keys.iter())?) {
            let count = self.0.values.get_mut(slot).get_or_insert(0);
            *row += KEYS * std::mem::replace(count, *count + 1);
        }
        out.emit(Batch::new(rows)).await
    }

    async fn finish(&mut self, out: &mut Output) -> Result<()> {
        out.emit(Batch::new(vec![FAREWELL])).await
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        vec![&mut self.0]
    }
}

/// The sink, and with its unprepared rows a writer.
struct Ledger(Arc<World>, Vec<u64>);

impl Sink for Ledger {
    fn recover(&self, _: &Attempt, restored: Option<&[Vec<u8>]>) -> Result<()> {
        let is_new = |pending: &&Vec<u8>| !self.0.committed.lock().contains(pending);
        self.commit(&restored.into_iter().flatten().filter(is_new).cloned().collect::<Vec<_>>())
    }

    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self(self.0.clone(), Vec::new())))
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        self.0.committed.lock().extend_from_slice(pending);
        Ok(())
    }
}

impl SinkWriter for Ledger {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.0.written.fetch_add(batch.row_count() as u64, SeqCst);
        batch.downcast().map(|rows: Vec<u64>| self.1.extend(rows))
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        let mut pending = Vec::new();
        encoding::encode(&std::mem::take(&mut self.1), &mut pending)?;
        Ok(Some(Prepared { pending, make_durable: Box::new(|| Ok(())) }))
    }
}
