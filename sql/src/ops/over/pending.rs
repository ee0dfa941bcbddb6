//! Rows that wait for the watermark, after which their order in time is known.

use std::ops::Range;

use millrace_runtime::Result;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::state::{Cache, KeyIndex, Lists, Store, Table, Timers};
use millrace_runtime::time::Timestamp;

/// A partition's rows are filed by spans of this many milliseconds, less one, so that a watermark
/// looks at few that are not due.
const SPAN_MASK: Timestamp = 255;

/// An encoded row in two parts.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub time: Timestamp,
    /// The columns that the calls read.
    pub arguments: &'a [u8],
    /// The other columns.
    pub rest: &'a [u8],
}

impl<'a> Record<'a> {
    const HEADER: usize = 16;

    /// Batches keep a row far below 4 GiB.
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.reserve(Self::HEADER + self.arguments.len() + self.rest.len());
        encoding::put_i64(out, self.time);
        encoding::put_u32(out, self.arguments.len() as u32);
        encoding::put_u32(out, self.rest.len() as u32);
        out.extend_from_slice(self.arguments);
        out.extend_from_slice(self.rest);
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let (time, arguments, rest) = (reader.i64()?, reader.u32()?, reader.u32()?);
        Ok(Self {
            time,
            arguments: reader.bytes(arguments as usize)?,
            rest: reader.bytes(rest as usize)?,
        })
    }
}

/// Rows whose turn has come.
#[derive(Default)]
pub(super) struct Due {
    /// Their partitions; one may come more than once.
    pub keys: Keys,
    pub rows: Vec<DueRow>,
    pub bytes: Vec<u8>,
}

pub(super) struct DueRow {
    pub time: Timestamp,
    pub key: u32,
    pub arguments_len: u32,
    /// The arguments and the rest.
    pub bytes: Range<usize>,
}

impl Due {
    /// Adds a row of the partition at `key`.
    #[inline]
    pub fn push(&mut self, key: usize, Record { time, arguments, rest }: Record<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(arguments);
        self.bytes.extend_from_slice(rest);
        let (key, arguments_len) = (key as u32, arguments.len() as u32);
        self.rows.push(DueRow { time, key, arguments_len, bytes: start..self.bytes.len() });
    }
}

pub(super) struct Pending {
    /// By partition and span, in the order of arrival.
    lists: Table<Lists>,
    /// Each list has one at or before its earliest row.
    timers: Timers,
}

impl Pending {
    pub fn open(store: &Store) -> Result<Self> {
        let lists = Table::open(store, "pending", Lists::default())?;
        Ok(Self { lists, timers: Timers::open(store, "pending timers") })
    }

    pub fn add<'a>(&mut self, rows: impl Iterator<Item = (Key<'a>, Record<'a>)> + Clone) {
        let mut names = Keys::default();
        let mut name = Vec::new();
        for (key, record) in rows.clone() {
            name.clear();
            name.extend_from_slice(key.bytes);
            encoding::put_i64(&mut name, record.time | SPAN_MASK);
            names.push(Key::in_group(key.group, &name));
        }
        let mut lists = KeyIndex::default();
        let places: Vec<_> = names.iter().map(|name| lists.insert(name) as usize).collect();
        let slots = self.lists.locate_to_append(lists.keys().iter());
        let mut earliest = vec![Timestamp::MAX; slots.len()];
        for (place, (_, record)) in places.into_iter().zip(rows) {
            self.lists.values.append(slots[place], |out| record.write(out));
            earliest[place] = earliest[place].min(record.time);
        }
        earliest
            .into_iter()
            .zip(lists.keys().iter())
            .for_each(|(time, name)| self.timers.set(time, name));
    }

    /// Removes the earliest rows up to the time `last`, in order, stopping at a span's end once
    /// there are `enough`. Returns them with the time up to which none is left.
    pub fn take(&mut self, last: Timestamp, enough: usize) -> Result<(Due, Timestamp)> {
        let (mut due, mut through) = (Due::default(), last);
        while due.rows.len() < enough {
            let Some(next) = self.timers.earliest()?.filter(|&next| next <= last) else {
                return Ok((due, last));
            };
            through = (next | SPAN_MASK).min(last);
            let first = due.rows.len();
            self.take_span(through, &mut due)?;
            due.rows[first..].sort_by_key(|row| row.time);
        }
        Ok((due, through))
    }

    fn take_span(&mut self, last: Timestamp, due: &mut Due) -> Result<()> {
        let (_, names) = self.timers.take_due(last, usize::MAX)?;
        for (name, slot) in names.iter().zip(self.lists.locate(names.iter())?) {
            let (mut kept, mut earliest) = (Vec::new(), None);
            let (first, mut reader) = (due.rows.len(), Reader::new(self.lists.values.get(slot)));
            while !reader.rest().is_empty() {
                match Record::read(&mut reader)? {
                    record if record.time <= last => due.push(due.keys.len(), record),
                    record => {
                        record.write(&mut kept);
                        earliest = Some(record.time.min(earliest.unwrap_or(Timestamp::MAX)));
                    }
                }
            }
            if due.rows.len() > first {
                let key = &name.bytes[..name.bytes.len() - size_of::<Timestamp>()];
                due.keys.push(Key::in_group(name.group, key));
                self.lists.values.edit(slot, |bytes| *bytes = kept);
            }
            earliest.into_iter().for_each(|time| self.timers.set(time, name));
        }
        Ok(())
    }

    pub fn state(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.lists, &mut self.timers]
    }
}
