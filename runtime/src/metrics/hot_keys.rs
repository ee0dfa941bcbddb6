//! Finds the most frequent key of a subtask from a few rows of each batch.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use millrace_proto::HotKey;
use parking_lot::Mutex;

use crate::batch::Batch;
use crate::graph::Edge;
use crate::keys::Keys;

const PICKS_PER_BATCH: usize = 4;
const KEPT_PICKS: usize = 256;
/// With fewer, chance decides.
const MIN_PICKS: usize = 32;
const MAX_KEY_BYTES: usize = 200;

/// Spells the key of a row in a keyed batch.
pub(crate) type ShowKey = Arc<dyn Fn(&Batch, usize) -> Option<String> + Send + Sync>;

/// A key's group and hash, which tell keys apart well enough for a diagnosis.
type KeyId = (u16, u32);

pub(super) struct HotKeys {
    /// By port.
    show: Vec<Option<ShowKey>>,
    picks: Mutex<Picks>,
}

#[derive(Default)]
struct Picks {
    /// Each with the number of rows that it stands for.
    latest: VecDeque<(KeyId, f32)>,
    count: u64,
    leader: Option<Leader>,
}

/// Spelling is dear, so only the leader is spelled, the next time that it is picked.
struct Leader {
    id: KeyId,
    was_spelled: bool,
    text: Option<String>,
}

impl HotKeys {
    pub fn new(inputs: &[Edge]) -> Self {
        let show = inputs.iter().map(|edge| edge.show_key.clone()).collect();
        Self { show, picks: Mutex::default() }
    }

    pub fn sample(&self, port: usize, batch: &Batch) {
        if let Some(keys) = batch.keys() {
            self.picks.lock().add(keys, |row| self.show.get(port)?.as_ref()?(batch, row));
        }
    }

    pub fn hottest(&self) -> Option<HotKey> {
        self.picks.lock().hottest()
    }
}

impl Picks {
    fn add(&mut self, keys: &Keys, show: impl Fn(usize) -> Option<String>) {
        let picks = keys.len().min(PICKS_PER_BATCH);
        for _ in 0..picks {
            // Scattered, since rows at fixed places may follow a pattern in the data.
            self.count += 1;
            let row = xxhash_rust::xxh3::xxh3_64(&self.count.to_le_bytes()) as usize % keys.len();
            let id = (keys.get(row).group, keys.get(row).hash());
            if let Some(leader) = self.leader.as_mut().filter(|it| it.id == id && !it.was_spelled) {
                leader.text = show(row).map(|text| super::shortened(text, MAX_KEY_BYTES));
                leader.was_spelled = true;
            }
            if self.latest.len() == KEPT_PICKS {
                self.latest.pop_front();
            }
            self.latest.push_back((id, keys.len() as f32 / picks as f32));
        }
    }

    fn hottest(&mut self) -> Option<HotKey> {
        if self.latest.len() < MIN_PICKS {
            return None;
        }
        let mut keys = HashMap::<KeyId, (f32, usize)>::new();
        for &(id, rows) in &self.latest {
            let (total, picks) = keys.entry(id).or_default();
            (*total, *picks) = (*total + rows, *picks + 1);
        }
        let all: f32 = keys.values().map(|(rows, _)| rows).sum();
        // One pick from a large batch among small ones says nothing about its key.
        let frequent = keys.into_iter().filter(|(_, (_, picks))| *picks > 2 * PICKS_PER_BATCH);
        let (id, (rows, _)) = frequent.max_by_key(|&(id, (rows, _))| (rows as u64, id))?;
        self.leader.take_if(|leader| leader.id != id);
        let leader = self.leader.get_or_insert(Leader { id, was_spelled: false, text: None });
        Some(HotKey { key: leader.text.clone(), share: rows / all })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::Key;

    fn hottest_of(key_of: impl Fn(u32) -> u32) -> Option<HotKey> {
        let mut picks = Picks::default();
        for batch in 0..200 {
            let rows: Vec<_> = (0..1000).map(|row| key_of(batch * 1000 + row)).collect();
            let bytes: Vec<_> = rows.iter().map(|key| key.to_le_bytes()).collect();
            let keys: Keys = bytes.iter().map(|bytes| Key::new(bytes)).collect();
            picks.add(&keys, |row| Some(rows[row].to_string()));
            picks.hottest();
        }
        picks.hottest()
    }

    #[test]
    fn a_frequent_key_is_named_and_distinct_keys_are_not() {
        let hot = hottest_of(|row| if row % 4 == 0 { row } else { 7 }).unwrap();
        assert_eq!(hot.key.as_deref(), Some("7"));
        assert!((0.65..0.85).contains(&hot.share), "{}", hot.share);
        assert_eq!(hottest_of(|row| row), None);
    }
}
