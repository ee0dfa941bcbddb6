//! The functions that follow the order of arrival: `FIRST_VALUE`, `LAST_VALUE`, `LISTAGG` and
//! `ARRAY_AGG`.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Removal;
use super::fold::{Accumulator, Fold, column};
use super::series::{Blob, Datum, Results, Series, collection_bytes};

/// What is made of the values.
#[derive(Clone)]
pub(super) enum Digest {
    First,
    Last,
    /// With this separator.
    Joined(String),
    Listed,
}

pub(super) fn sequence(digest: Digest, distinct: bool, removal: Removal) -> Box<dyn Accumulator> {
    match (&digest, removal) {
        (Digest::Joined(_) | Digest::Listed, _) if distinct => of::<Unique>(digest),
        (Digest::First, Removal::Never) => of::<One<false>>(digest),
        (Digest::Last, Removal::Never) => of::<One<true>>(digest),
        (_, Removal::Never | Removal::OldestFirst) => of::<Queue>(digest),
        (_, Removal::Any) => of::<Retractable>(digest),
    }
}

fn of<K: Kept>(digest: Digest) -> Box<dyn Accumulator> {
    column(Sequence::<K>(digest, PhantomData))
}

/// The values that a digest may still need.
trait Kept: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Adds `value` `weight` times, or removes it.
    fn add(&mut self, value: &[u8], weight: i64);

    /// Applies one of the [`Self::changes`] of rows that were combined.
    fn merge(&mut self, value: &[u8], weight: i64) {
        self.add(value, weight);
    }

    /// In the order of arrival.
    fn values(&self) -> impl DoubleEndedIterator<Item = &Blob>;

    /// Additions and removals that have the same effect as those so far.
    fn changes(&self) -> impl Iterator<Item = (&Blob, i64)> {
        self.values().map(|value| (value, 1))
    }

    fn heap_bytes(&self) -> usize;
}

struct Sequence<K>(Digest, PhantomData<K>);

impl<K> Clone for Sequence<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K: Kept> Fold for Sequence<K> {
    type State = K;

    #[inline]
    fn add(&self, kept: &mut K, values: &Series, row: usize, weight: i64) {
        kept.add(values.blobs.get(row), weight);
    }

    fn merge(&self, kept: &mut K, other: &K) {
        other.changes().for_each(|(value, weight)| kept.merge(value, weight));
    }

    fn result(&self, kept: &K, results: &mut Results) {
        let mut values = kept.values().map(Blob::as_slice);
        let first = match &self.0 {
            Digest::First => return results.push_blob(values.next()),
            Digest::Last => return results.push_blob(values.next_back()),
            Digest::Joined(_) | Digest::Listed => values.next(),
        };
        results.valid.push(first.is_some());
        results.values.blobs.push_with(|out| match &self.0 {
            Digest::Joined(separator) => {
                out.extend_from_slice(first.unwrap_or_default());
                for value in values {
                    out.extend_from_slice(separator.as_bytes());
                    out.extend_from_slice(value);
                }
            }
            _ => first.into_iter().chain(values).for_each(|value| Blob::write(value, out)),
        });
    }

    fn is_blank(kept: &K) -> bool {
        kept.changes().next().is_none()
    }

    #[inline]
    fn heap_bytes(kept: &K) -> usize {
        kept.heap_bytes()
    }
}

/// The first value, or the last.
#[derive(Default, Serialize, Deserialize)]
struct One<const IS_LAST: bool>(Option<Blob>);

impl<const IS_LAST: bool> Kept for One<IS_LAST> {
    #[inline]
    fn add(&mut self, value: &[u8], _: i64) {
        match &mut self.0 {
            None => self.0 = Some(Blob::own(value)),
            Some(kept) if IS_LAST => {
                kept.clear();
                kept.extend_from_slice(value);
            }
            Some(_) => {}
        }
    }

    fn values(&self) -> impl DoubleEndedIterator<Item = &Blob> {
        self.0.iter()
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Blob::heap_bytes)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Queue(VecDeque<Blob>);

impl Kept for Queue {
    #[inline]
    fn add(&mut self, value: &[u8], weight: i64) {
        if weight > 0 { self.0.push_back(Blob::own(value)) } else { _ = self.0.pop_front() }
    }

    fn values(&self) -> impl DoubleEndedIterator<Item = &Blob> {
        self.0.iter()
    }

    fn heap_bytes(&self) -> usize {
        collection_bytes::<Blob>(self.0.len(), self.0.front())
    }
}

/// A retraction removes the latest equal value, so it cancels its row whether or not the two were
/// combined first.
#[derive(Default, Serialize, Deserialize)]
struct Retractable {
    by_arrival: BTreeMap<u64, Blob>,
    by_value: BTreeMap<Blob, Occurrences>,
}

#[derive(Default, Serialize, Deserialize)]
struct Occurrences {
    arrivals: SmallVec<[u64; 2]>,
    /// Retractions that found no value to remove.
    owed: i64,
}

impl Retractable {
    fn change(&mut self, value: &[u8], weight: i64, pays_debts: bool) {
        let occurrences = self.by_value.entry(Blob::own(value)).or_default();
        if weight < 0 {
            match occurrences.arrivals.pop() {
                Some(arrival) => _ = self.by_arrival.remove(&arrival),
                None => occurrences.owed += 1,
            }
        } else if pays_debts && occurrences.owed > 0 {
            occurrences.owed -= 1;
        } else {
            let arrival = self.by_arrival.last_key_value().map_or(0, |(last, _)| last + 1);
            occurrences.arrivals.push(arrival);
            self.by_arrival.insert(arrival, Blob::own(value));
        }
        if occurrences.owed == 0 && occurrences.arrivals.is_empty() {
            self.by_value.remove(value);
        }
    }
}

impl Kept for Retractable {
    /// While rows are combined, what is owed is meant for a value that came before all of them.
    fn add(&mut self, value: &[u8], weight: i64) {
        self.change(value, weight, false);
    }

    fn merge(&mut self, value: &[u8], weight: i64) {
        self.change(value, weight, true);
    }

    fn values(&self) -> impl DoubleEndedIterator<Item = &Blob> {
        self.by_arrival.values()
    }

    fn changes(&self) -> impl Iterator<Item = (&Blob, i64)> {
        let owed =
            self.by_value.iter().flat_map(|(value, it)| (0..it.owed).map(move |_| (value, -1)));
        owed.chain(self.values().map(|value| (value, 1)))
    }

    fn heap_bytes(&self) -> usize {
        let len = self.by_arrival.len() + self.by_value.len();
        collection_bytes::<(Blob, Occurrences)>(len, self.by_value.keys().next())
    }
}

/// Each value once, with the time of its first arrival and its count.
#[derive(Default, Serialize, Deserialize)]
struct Unique {
    values: BTreeMap<Blob, (u64, i64)>,
    arrivals: u64,
}

impl Unique {
    fn in_order(&self) -> impl DoubleEndedIterator<Item = (&Blob, i64)> {
        let mut entries = Vec::from_iter(&self.values);
        entries.sort_unstable_by_key(|(_, (arrival, _))| arrival);
        entries.into_iter().map(|(value, (_, count))| (value, *count))
    }
}

impl Kept for Unique {
    fn add(&mut self, value: &[u8], weight: i64) {
        self.arrivals += 1;
        match self.values.get_mut(value) {
            Some((_, count)) if *count == -weight => _ = self.values.remove(value),
            Some((_, count)) => *count += weight,
            None => _ = self.values.insert(Blob::own(value), (self.arrivals, weight)),
        }
    }

    fn values(&self) -> impl DoubleEndedIterator<Item = &Blob> {
        self.in_order().filter(|(_, count)| *count > 0).map(|(value, _)| value)
    }

    fn changes(&self) -> impl Iterator<Item = (&Blob, i64)> {
        self.in_order()
    }

    fn heap_bytes(&self) -> usize {
        collection_bytes::<(Blob, u64, i64)>(self.values.len(), self.values.keys().next())
    }
}
