//! The rows that wait to go round again.

use std::collections::VecDeque;

use millrace_runtime::batch::BATCH_ROWS;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::keys::{Key, groups_of};
use millrace_runtime::operator::Context;
use millrace_runtime::state::{Lists, Table};

use crate::Stored;
use crate::error::EngineResult;

/// A batch's serial number and key group, which sort in that order.
type Label = [u8; 10];

/// Encoded batches, first in, first out. Only their labels have to be in memory.
pub(super) struct Queue {
    pub batches: Table<Lists>,
    labels: VecDeque<Label>,
    serial: u64,
    group: u16,
}

impl Queue {
    pub fn open(context: &Context<'_>) -> EngineResult<Self> {
        let mut batches = Table::open(context.store(), "queue", Lists::default())?;
        let (mut labels, mut scan) = (Vec::<Label>::new(), batches.scan()?);
        while let Some(piece) = scan.next_piece(1)? {
            for key in piece.keys.picked(piece.slots) {
                labels.push(Reader::new(key.bytes).array()?);
            }
        }
        drop(scan);
        labels.sort();
        let last = labels.last().map(|label| Reader::new(label).array()).transpose()?;
        let group = groups_of(context.subtask, context.parallelism).start;
        Ok(Self {
            batches,
            labels: labels.into(),
            serial: last.map_or(0, u64::from_be_bytes),
            group,
        })
    }

    pub fn batch_count(&self) -> usize {
        self.labels.len()
    }

    pub fn push<T: Stored>(&mut self, rows: &[T]) -> EngineResult<()> {
        self.serial += 1;
        let mut label = Label::default();
        label[..8].copy_from_slice(&self.serial.to_be_bytes());
        label[8..].copy_from_slice(&self.group.to_be_bytes());
        self.labels.push_back(label);
        let slots = self.batches.locate_to_append([key(&label)].into_iter());
        self.batches.values.append(slots[0], |bytes| encoding::encode(rows, bytes))
    }

    /// Joins small batches, since every shuffle in the loop divides them further.
    pub fn pop<T: Stored>(&mut self) -> EngineResult<Vec<T>> {
        let mut rows = Vec::new();
        while rows.len() < BATCH_ROWS / 2
            && let Some(label) = self.labels.pop_front()
        {
            let slots = self.batches.locate([key(&label)].into_iter())?;
            rows.append(&mut encoding::decode(self.batches.values.get(slots[0]))?);
            self.batches.values.edit(slots[0], Vec::clear);
        }
        Ok(rows)
    }
}

fn key(label: &Label) -> Key<'_> {
    Key::in_group(u16::from_be_bytes([label[8], label[9]]), label)
}
