//! The rows of a batch that may enter a top-N, encoded ahead of the shuffle.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use millrace_runtime::batch::Rows;
use millrace_runtime::encoding::{Reader, put_bytes};
use millrace_runtime::exchange::{Codec, Keyed, Routes};
use millrace_runtime::{Bytes, Result};

use super::Ranking;
use super::cut::{Cut, Entry, Ties};
use super::groups::Groups;
use crate::batch::{Changes, Packed, encode_rows, encode_sort_keys};

/// A row on its way in or out.
#[derive(Clone, Copy, Default)]
pub(super) struct Candidate<'a> {
    pub entry: Entry<'a>,
    pub is_retraction: bool,
}

/// Some rows of an encoded batch. The parts for this process's subtasks share the bytes.
pub(super) struct Candidates {
    all: Arc<Encoded>,
    picks: Vec<u32>,
}

struct Encoded {
    orders: Packed,
    rows: Packed,
    retracted: Option<BooleanBuffer>,
}

impl Candidates {
    /// Leaves out the rows that others of the same batch push past the last rank for good.
    pub fn shortlist(cut: &Cut, mut input: Keyed<Changes>) -> Result<Keyed<Self>> {
        let mut orders = encode_sort_keys(&input.rows.rows, &cut.spec.order)?;
        let len = input.rows.len();
        if !cut.spec.retracts && cut.last < len as u64 {
            let mut groups = Groups::new(len, input.keys.iter(), 0..len as u32);
            let mut is_kept = vec![true; len];
            for index in 0..groups.keys.len() {
                let losers = losers(cut, &orders, groups.items(index));
                losers.iter().for_each(|&row| is_kept[row as usize] = false);
            }
            let kept: Vec<u32> = (0..len as u32).filter(|&row| is_kept[row as usize]).collect();
            // Copying the others to be rid of a few costs more than it saves.
            if kept.len() < len - len / 4 {
                input = Keyed { keys: input.keys.select(&kept), rows: input.rows.take(&kept)? };
                orders = encode_sort_keys(&input.rows.rows, &cut.spec.order)?;
            }
        }
        let Keyed { keys, rows: changes } = input;
        let rows = encode_rows(changes.rows.columns(), changes.len())?;
        let all = Encoded { orders, rows, retracted: changes.retracted };
        Ok(Keyed { keys, rows: Self::whole(all) })
    }

    fn whole(all: Encoded) -> Self {
        Self { picks: (0..all.rows.len() as u32).collect(), all: Arc::new(all) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Candidate<'_>> {
        let Encoded { orders, rows, retracted } = &*self.all;
        self.picks.iter().map(|&row| row as usize).map(|row| Candidate {
            entry: Entry { order: orders.get(row), row: rows.get(row) },
            is_retraction: retracted.as_ref().is_some_and(|mask| mask.value(row)),
        })
    }
}

/// Those of a partition's `rows` whose rank among them is past the last.
fn losers<'a>(cut: &Cut, orders: &Packed, rows: &'a mut [u32]) -> &'a [u32] {
    let last = cut.last as usize;
    if rows.len() <= last {
        return &[];
    }
    let order = |row: &u32| orders.get(*row as usize);
    if cut.spec.ranking == Ranking::RowNumber {
        let arrival = |row: &u32| if cut.ties == Ties::ToNewest { !row } else { *row };
        rows.select_nth_unstable_by_key(last, |row| (order(row), arrival(row)));
        return &rows[last..];
    }
    rows.sort_unstable_by_key(order);
    let mut ranks = cut.ranks();
    &rows[rows.iter().take_while(|row| ranks.next(order(row)) <= cut.last).count()..]
}

impl Rows for Candidates {
    fn row_count(&self) -> usize {
        self.picks.len()
    }

    fn byte_size(&self) -> usize {
        let Encoded { orders, rows, .. } = &*self.all;
        let offsets = 2 * size_of::<usize>();
        self.picks.len() * (offsets + (orders.byte_len() + rows.byte_len()) / rows.len().max(1))
    }
}

pub(super) struct CandidatesCodec;

impl Codec for CandidatesCodec {
    type Rows = Candidates;

    fn scatter(&self, rows: Candidates, routes: &Routes) -> Result<Vec<Candidates>> {
        let part = |picks: &Vec<u32>| Candidates {
            all: rows.all.clone(),
            picks: picks.iter().map(|&pick| rows.picks[pick as usize]).collect(),
        };
        Ok(routes.picks.iter().map(part).collect())
    }

    fn concat(&self, parts: Vec<Candidates>) -> Result<Vec<Candidates>> {
        let mut bytes = Vec::new();
        parts.iter().try_for_each(|part| self.encode(part, &mut bytes))?;
        Ok(vec![self.decode(bytes.into())?])
    }

    fn encode(&self, rows: &Candidates, out: &mut Vec<u8>) -> Result<()> {
        for Candidate { entry, is_retraction } in rows.iter() {
            out.push(is_retraction.into());
            put_bytes(out, entry.order);
            put_bytes(out, entry.row);
        }
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<Candidates> {
        let (mut orders, mut rows, mut retracted) = (Packed::default(), Packed::default(), vec![]);
        let mut reader = Reader::new(&bytes);
        while !reader.rest().is_empty() {
            retracted.push(reader.array()? != [0]);
            orders.push(reader.sized()?);
            rows.push(reader.sized()?);
        }
        Ok(Candidates::whole(Encoded { orders, rows, retracted: Some(retracted.into()) }))
    }
}
