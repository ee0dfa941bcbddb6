//! `MIN`, and `MAX` on values in reversed form, for each way in which values can leave.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;

use millrace_runtime::Result;
use millrace_runtime::encoding::{self, Reader};
use serde::{Deserialize, Serialize};

use super::Removal;
use super::annex::Owner;
use super::fold::{Accumulator, Fold, column};
use super::series::{Datum, Results, Series, collection_bytes};

/// The values in a new page. It is tidied and split when it has grown to twice as many.
const PAGE: usize = if cfg!(test) { 3 } else { 1024 };

pub(super) fn least<D: Datum>(removal: Removal) -> Box<dyn Accumulator> {
    match removal {
        Removal::Never => column(LeastEver::<D>(PhantomData)),
        Removal::OldestFirst => column(SlidingLeast::<D>(PhantomData)),
        Removal::Any => column(RetractableLeast::<D>(PhantomData)),
    }
}

#[derive(Clone)]
struct LeastEver<D>(PhantomData<D>);

impl<D: Datum> LeastEver<D> {
    #[inline]
    fn offer(least: &mut Option<D>, value: &D::View) {
        if least.as_ref().is_none_or(|least| value < least.view()) {
            *least = Some(D::own(value));
        }
    }
}

impl<D: Datum> Fold for LeastEver<D> {
    type State = Option<D>;

    #[inline]
    fn add(&self, least: &mut Option<D>, values: &Series, row: usize, _: i64) {
        Self::offer(least, D::at(values, row));
    }

    #[inline]
    fn merge(&self, least: &mut Option<D>, other: &Option<D>) {
        other.iter().for_each(|value| Self::offer(least, value.view()));
    }

    #[inline]
    fn result(&self, least: &Option<D>, results: &mut Results) {
        D::push_result(least.as_ref().map(D::view), results);
    }

    fn is_blank(least: &Option<D>) -> bool {
        least.is_none()
    }

    #[inline]
    fn heap_bytes(least: &Option<D>) -> usize {
        least.as_ref().map_or(0, D::heap_bytes)
    }
}

/// Keeps only the values that no later one is less than, which are thus in rising order.
#[derive(Clone)]
struct SlidingLeast<D>(PhantomData<D>);

impl<D: Datum> SlidingLeast<D> {
    #[inline]
    fn push(rising: &mut VecDeque<D>, value: &D::View) {
        while rising.pop_back_if(|last| D::view(last) > value).is_some() {}
        rising.push_back(D::own(value));
    }
}

impl<D: Datum> Fold for SlidingLeast<D> {
    type State = VecDeque<D>;

    #[inline]
    fn add(&self, rising: &mut VecDeque<D>, values: &Series, row: usize, weight: i64) {
        let value = D::at(values, row);
        if weight > 0 {
            Self::push(rising, value);
        } else {
            rising.pop_front_if(|first| D::view(first) == value);
        }
    }

    fn merge(&self, rising: &mut VecDeque<D>, other: &VecDeque<D>) {
        other.iter().for_each(|value| Self::push(rising, value.view()));
    }

    #[inline]
    fn result(&self, rising: &VecDeque<D>, results: &mut Results) {
        D::push_result(rising.front().map(D::view), results);
    }

    fn is_blank(rising: &VecDeque<D>) -> bool {
        rising.is_empty()
    }

    #[inline]
    fn heap_bytes(rising: &VecDeque<D>) -> usize {
        collection_bytes::<D>(rising.len(), rising.front())
    }
}

#[derive(Clone)]
struct RetractableLeast<D>(PhantomData<D>);

/// How often each value occurs. The least are at hand, and the others in the pages of an annex.
#[derive(Serialize, Deserialize)]
#[serde(bound = "D: Datum")]
struct Multiset<D> {
    near: BTreeMap<D, i64>,
    /// By the least value that belongs in each.
    pages: BTreeMap<D, Page>,
    pages_made: i64,
}

/// A log of values and changes to their counts, which is read only when it must be.
#[derive(Serialize, Deserialize)]
struct Page {
    id: i64,
    entries: usize,
}

impl<D> Default for Multiset<D> {
    fn default() -> Self {
        Self { near: BTreeMap::new(), pages: BTreeMap::new(), pages_made: 0 }
    }
}

fn count<D: Datum>(counts: &mut BTreeMap<D, i64>, value: &D::View, change: i64) {
    match counts.get_mut(value) {
        Some(count) if *count == -change => _ = counts.remove(value),
        Some(count) => *count += change,
        None => _ = counts.insert(D::own(value), change),
    }
}

impl Page {
    fn log<D: Datum>(&mut self, changes: &[(&D, &i64)], owner: &mut Owner<'_>) {
        self.entries += changes.len();
        owner.append(self.id, |out| {
            for (value, change) in changes {
                D::write(D::view(value), out);
                encoding::put_i64(out, **change);
            }
        });
    }

    fn drain_into<D: Datum>(
        self,
        counts: &mut BTreeMap<D, i64>,
        owner: &mut Owner<'_>,
    ) -> Result<()> {
        let log = owner.take(self.id)?;
        let mut reader = Reader::new(&log);
        while !reader.rest().is_empty() {
            count(counts, D::read(&mut reader)?.view(), reader.i64()?);
        }
        Ok(())
    }
}

impl<D: Datum> Multiset<D> {
    /// A count is negative while a retraction is ahead of its row.
    fn least(&self) -> Option<&D> {
        self.near.iter().find(|(_, count)| **count > 0).map(|(value, _)| value)
    }

    fn add_pages(&mut self, counts: &BTreeMap<D, i64>, owner: &mut Owner<'_>) {
        for counts in Vec::from_iter(counts).chunks(PAGE) {
            let mut page = Page { id: self.pages_made, entries: 0 };
            page.log(counts, owner);
            self.pages.insert(counts[0].0.clone(), page);
            self.pages_made += 1;
        }
    }

    /// Records `changes`, which are in order, where their values belong.
    fn distribute(&mut self, mut changes: &[(&D, &i64)], owner: &mut Owner<'_>) -> Result<()> {
        while let Some(&(last, _)) = changes.last()
            && let Some((from, page)) = self.pages.range_mut::<D, _>(..=last).next_back()
        {
            let (before, within) = changes.split_at(changes.partition_point(|it| it.0 < from));
            page.log(within, owner);
            changes = before;
            let overgrown = (page.entries > 2 * PAGE).then(|| from.clone());
            if let Some(page) = overgrown.and_then(|from| self.pages.remove::<D>(&from)) {
                let mut counts = BTreeMap::new();
                page.drain_into(&mut counts, owner)?;
                self.add_pages(&counts, owner);
            }
        }
        changes.iter().for_each(|(value, change)| count(&mut self.near, D::view(value), **change));
        Ok(())
    }
}

impl<D: Datum> Fold for RetractableLeast<D> {
    type State = Multiset<D>;

    fn add(&self, set: &mut Multiset<D>, values: &Series, row: usize, weight: i64) {
        count(&mut set.near, D::at(values, row), weight);
    }

    fn merge(&self, set: &mut Multiset<D>, other: &Multiset<D>) {
        other.near.iter().for_each(|(value, change)| count(&mut set.near, value.view(), *change));
    }

    fn merge_annexed(
        &self,
        set: &mut Multiset<D>,
        other: &Multiset<D>,
        owner: &mut Owner<'_>,
    ) -> Result<()> {
        match set.pages.is_empty() {
            true => self.merge(set, other),
            false => set.distribute(&Vec::from_iter(&other.near), owner)?,
        }
        if set.near.len() > 2 * PAGE
            && let Some(cut) = set.near.keys().nth(PAGE).cloned()
        {
            let far = set.near.split_off::<D>(&cut);
            set.add_pages(&far, owner);
        }
        while set.least().is_none()
            && let Some((_, page)) = set.pages.pop_first()
        {
            page.drain_into(&mut set.near, owner)?;
        }
        Ok(())
    }

    fn result(&self, set: &Multiset<D>, results: &mut Results) {
        D::push_result(set.least().map(D::view), results);
    }

    fn is_blank(set: &Multiset<D>) -> bool {
        set.near.is_empty() && set.pages.is_empty()
    }

    fn heap_bytes(set: &Multiset<D>) -> usize {
        collection_bytes::<(D, i64)>(set.near.len() + set.pages.len(), set.near.keys().next())
    }
}
