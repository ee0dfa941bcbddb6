//! `DISTINCT`: a set for each group, which lets a value through to its calls once.

mod sliding;

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use millrace_runtime::Result;
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::keys::Keys;
use millrace_runtime::state::Slot;

use super::annex::Owners;
use super::fold::{Accumulator, Run, Sliding, same_kind};
use super::series::{Datum, Results, Series};

/// Where there is an annex, a set keeps this many members itself.
const MAX_NEAR: usize = if cfg!(test) { 3 } else { 1 << 14 };

/// The most calls that can share a set.
pub(super) const MAX_CALLS: usize = 64;

/// What is noted about each member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tally {
    /// A bit for each call whose filter it has passed. Members never leave.
    Passed,
    /// How often it occurs. The calls have one filter.
    Count,
    /// Nothing: merges leave the members out, and [`sliding::Counted`] gives the calls their state.
    Elsewhere,
}

impl Tally {
    /// Applies `change`, and returns a bit for each call that gains or loses the member by it.
    #[inline]
    fn apply(self, tally: &mut i64, change: i64) -> i64 {
        let before = *tally;
        match self {
            Self::Passed => {
                *tally |= change;
                change & !before
            }
            Self::Count => {
                *tally += change;
                -i64::from((before > 0) != (*tally > 0))
            }
            Self::Elsewhere => 0,
        }
    }

    #[inline]
    fn sign(self, change: i64) -> i8 {
        if self == Self::Count && change < 0 { -1 } else { 1 }
    }
}

struct Set<D> {
    near: HashTable<(D, i64)>,
    /// How many more members the annex holds.
    annexed: i64,
    member_bytes: usize,
    /// The changes to tallies in `near` since the mark, if there is one.
    log: Option<Vec<u8>>,
}

impl<D> Default for Set<D> {
    fn default() -> Self {
        Self { near: HashTable::new(), annexed: 0, member_bytes: 0, log: None }
    }
}

impl<D: Datum> Set<D> {
    #[inline]
    fn heap_bytes(&self) -> usize {
        self.near.allocation_size() + self.member_bytes + self.log.as_ref().map_or(0, Vec::capacity)
    }
}

#[inline]
fn write_change<D: Datum>(member: &D::View, change: i64, out: &mut Vec<u8>) {
    D::write(member, out);
    // Most fit in a byte, and none is 0.
    let short = u8::try_from(change).unwrap_or_default();
    out.push(short);
    if short == 0 {
        encoding::put_i64(out, change);
    }
}

/// The calls that are `DISTINCT` over the same arguments.
pub(super) struct Distinct<D> {
    tally: Tally,
    sets: Vec<Set<D>>,
    calls: Vec<Box<dyn Accumulator>>,
    hasher: RandomState,
    heap_bytes: usize,
}

/// For each row, the calls that it is let through to, and with which weight.
#[derive(Default)]
struct Admitted {
    calls: Vec<i64>,
    signs: Vec<i8>,
}

impl Admitted {
    #[inline]
    fn push(&mut self, calls: i64, sign: i8) {
        self.calls.push(calls);
        self.signs.push(sign);
    }
}

impl<D: Datum> Distinct<D> {
    /// `calls` must be able to remove values in any order.
    pub fn new(tally: Tally, calls: Vec<Box<dyn Accumulator>>) -> Self {
        Self { tally, sets: Vec::new(), calls, hasher: RandomState::default(), heap_bytes: 0 }
    }

    /// As [`Tally::apply`], or `None` if the member's place is in the annex.
    #[inline]
    fn apply(&mut self, slot: Slot, value: &D::View, change: i64, room: usize) -> Option<i64> {
        let (set, hasher) = (&mut self.sets[slot as usize], &self.hasher);
        let is_open = set.annexed == 0 && set.near.len() < room;
        self.heap_bytes -= set.heap_bytes();
        let entry = set.near.entry(
            hasher.hash_one(value),
            |(member, _)| member.view() == value,
            |(member, _)| hasher.hash_one(member.view()),
        );
        let affected = match entry {
            Entry::Occupied(mut entry) => {
                let affected = self.tally.apply(&mut entry.get_mut().1, change);
                if entry.get().1 == 0 {
                    set.member_bytes -= entry.remove().0.0.heap_bytes();
                }
                Some(affected)
            }
            Entry::Vacant(entry) if is_open => {
                let (member, tally) = entry.insert((D::own(value), 0)).into_mut();
                set.member_bytes += member.heap_bytes();
                Some(self.tally.apply(tally, change))
            }
            Entry::Vacant(_) => None,
        };
        if let (Some(log), Some(calls)) = (&mut set.log, affected)
            && (calls != 0 || self.tally == Tally::Count)
        {
            write_change::<D>(value, change, log);
        }
        self.heap_bytes += set.heap_bytes();
        affected
    }

    /// Encodes a group, with `log` in place of its members if there is one.
    fn write(&self, slot: Slot, log: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        let set = &self.sets[slot as usize];
        encoding::put_i64(out, set.annexed);
        encoding::put_sized(out, |out| {
            match log {
                Some(log) => out.extend_from_slice(log),
                None => set.near.iter().for_each(|it| write_change::<D>(it.0.view(), it.1, out)),
            }
            Ok(())
        })?;
        self.calls.iter().try_for_each(|call| call.encode(slot, out))
    }

    fn run_calls(&mut self, run: &Run<'_>, admitted: &Admitted, results: &mut [Results]) {
        for (index, (call, results)) in self.calls.iter_mut().zip(results).enumerate() {
            let rows = admitted.calls.iter().zip(&admitted.signs);
            let weights = rows.map(|(calls, sign)| (calls >> index & 1) as i8 * sign).collect();
            call.run(run, &[weights], std::slice::from_mut(results));
        }
    }
}

impl<D: Datum> Accumulator for Distinct<D> {
    fn empty(&self) -> Box<dyn Accumulator> {
        Box::new(Self::new(self.tally, self.calls.iter().map(|call| call.empty()).collect()))
    }

    fn grow(&mut self, len: usize) {
        self.sets.resize_with(len, Set::default);
        self.calls.iter_mut().for_each(|call| call.grow(len));
    }

    fn take(&mut self, slots: &[Slot]) -> Box<dyn Accumulator> {
        let take = |&slot: &Slot| std::mem::take(&mut self.sets[slot as usize]);
        let sets: Vec<_> = slots.iter().map(take).collect();
        let heap_bytes = sets.iter().map(Set::heap_bytes).sum();
        self.heap_bytes -= heap_bytes;
        let calls = self.calls.iter_mut().map(|call| call.take(slots)).collect();
        Box::new(Self { tally: self.tally, sets, calls, hasher: self.hasher.clone(), heap_bytes })
    }

    fn run(&mut self, run: &Run<'_>, weights: &[Vec<i8>], results: &mut [Results]) {
        let mut changes: Vec<i64> = weights[0].iter().copied().map(i64::from).collect();
        if self.tally == Tally::Passed {
            for (index, weights) in weights.iter().enumerate().skip(1) {
                changes
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(bits, &it)| *bits |= i64::from(it) << index);
            }
        }
        let mut admitted = Admitted::default();
        for (row, (&slot, change)) in run.slots.iter().zip(changes).enumerate() {
            let calls = match change {
                0 => None,
                _ => self.apply(slot, D::at(run.values, row), change, usize::MAX),
            };
            admitted.push(calls.unwrap_or_default(), self.tally.sign(change));
        }
        self.run_calls(run, &admitted, results);
    }

    fn merge(
        &mut self,
        slots: &[Slot],
        from: &dyn Accumulator,
        picks: &[Slot],
        mut owners: Option<&mut Owners<'_>>,
    ) -> Result<()> {
        if self.tally == Tally::Elsewhere {
            return Ok(());
        }
        let (from, tally): (&Self, _) = (same_kind(from)?, self.tally);
        let room = if owners.is_some() { MAX_NEAR } else { usize::MAX };
        let (mut targets, mut values, mut admitted) =
            (Vec::new(), Series::default(), Admitted::default());
        let mut admit = |slot: Slot, value: &D, calls: i64, change: i64| {
            if calls != 0 {
                targets.push(slot);
                D::push(value.view(), &mut values);
                admitted.push(calls, tally.sign(change));
            }
        };
        let (mut far, mut far_keys, mut buffer) = (Vec::new(), Keys::default(), Vec::new());
        for (&slot, &pick) in slots.iter().zip(picks) {
            for (value, change) in &from.sets[pick as usize].near {
                match (self.apply(slot, value.view(), *change, room), &mut owners) {
                    (None, Some(owners)) => {
                        let name = |out: &mut Vec<u8>| D::write(value.view(), out);
                        far_keys.push(owners.of(pick).entry(&mut buffer, name));
                        far.push((slot, value, *change));
                        // Counted at once, so that the same value cannot also find room nearby.
                        self.sets[slot as usize].annexed += 1;
                    }
                    (calls, _) => admit(slot, value, calls.unwrap_or_default(), *change),
                }
            }
        }
        if let Some(owners) = owners {
            owners.tally(&far_keys, |member, stored| {
                let ((slot, value, change), was_member) = (far[member], *stored != 0);
                admit(slot, value, tally.apply(stored, change), change);
                self.sets[slot as usize].annexed -= i64::from(was_member) + i64::from(*stored == 0);
            })?;
        }
        let mut unread = Vec::from_iter(self.calls.iter().map(|_| Results::default()));
        self.run_calls(
            &Run { slots: &targets, values: &values, reads: &[] },
            &admitted,
            &mut unread,
        );
        Ok(())
    }

    fn sliding_sets(&self) -> Option<Sliding> {
        (self.tally == Tally::Passed).then(|| Box::new(sliding::Counted::of(self)) as Sliding)
    }

    fn is_blank(&self, slot: Slot) -> bool {
        let set = &self.sets[slot as usize];
        set.near.is_empty() && set.annexed == 0
    }

    fn encode(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.write(slot, None, out)
    }

    fn encode_since_mark(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.write(slot, self.sets[slot as usize].log.as_deref(), out)
    }

    fn mark(&mut self, slot: Slot, notes_changes: bool) {
        let log =
            std::mem::replace(&mut self.sets[slot as usize].log, notes_changes.then(Vec::new));
        self.heap_bytes -= log.map_or(0, |log| log.capacity());
    }

    fn decode(&mut self, slot: Slot, reader: &mut Reader<'_>) -> Result<()> {
        let (annexed, mut members) = (reader.i64()?, Reader::new(reader.sized()?));
        self.sets[slot as usize].annexed = 0;
        while !members.rest().is_empty() {
            let member = D::read(&mut members)?;
            let change = match members.array()? {
                [0] => members.i64()?,
                [short] => short.into(),
            };
            self.apply(slot, member.view(), change, usize::MAX);
        }
        self.sets[slot as usize].annexed = annexed;
        self.calls.iter_mut().try_for_each(|call| call.decode(slot, reader))
    }

    fn byte_size(&self) -> usize {
        let calls: usize = self.calls.iter().map(|call| call.byte_size()).sum();
        self.sets.capacity() * size_of::<Set<D>>() + self.heap_bytes + calls
    }
}
