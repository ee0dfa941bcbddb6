//! The members of overlapping windows, each with the number of slices that hold it.

use std::any::Any;

use millrace_runtime::Result;
use millrace_runtime::state::Slot;
use millrace_runtime::window::SlidingSets;

use super::{Distinct, Tally};
use crate::aggregate::fold::{Accumulator, Run, same_kind, unlike};
use crate::aggregate::series::{Datum, Results, Series};

/// A column of sets for each call, since their filters may differ.
pub(super) struct Counted<D>(Vec<Distinct<D>>);

impl<D: Datum> Counted<D> {
    pub fn of(distinct: &Distinct<D>) -> Self {
        let calls = distinct.calls.iter();
        Self(calls.map(|call| Distinct::new(Tally::Count, vec![call.empty()])).collect())
    }
}

impl<D: Datum> SlidingSets<Box<dyn Accumulator>> for Counted<D> {
    fn without_sets(&self) -> Box<dyn Accumulator> {
        let calls = self.0.iter().map(|counted| counted.calls[0].empty());
        Box::new(Distinct::<D>::new(Tally::Elsewhere, calls.collect()))
    }

    fn grow(&mut self, len: usize) {
        self.0.iter_mut().for_each(|counted| counted.grow(len));
    }

    fn count(
        &mut self,
        slots: &[Slot],
        from: &Box<dyn Accumulator>,
        picks: &[Slot],
        weight: i8,
    ) -> Result<()> {
        let from: &Distinct<D> = same_kind(&**from)?;
        for (call, counted) in self.0.iter_mut().enumerate() {
            let (mut targets, mut values) = (Vec::new(), Series::default());
            for (&slot, &pick) in slots.iter().zip(picks) {
                let members = from.sets[pick as usize].near.iter();
                for (member, _) in members.filter(|(_, passed)| passed >> call & 1 == 1) {
                    targets.push(slot);
                    D::push(member.view(), &mut values);
                }
            }
            let run = Run { slots: &targets, values: &values, reads: &[] };
            counted.run(&run, &[vec![weight; targets.len()]], &mut [Results::default()]);
        }
        Ok(())
    }

    fn complete(
        &self,
        picks: &[Slot],
        into: &mut Box<dyn Accumulator>,
        slots: &[Slot],
    ) -> Result<()> {
        let into: &mut dyn Any = &mut **into;
        let into: &mut Distinct<D> = into.downcast_mut().ok_or_else(unlike)?;
        let mut calls = into.calls.iter_mut().zip(&self.0);
        calls.try_for_each(|(call, counted)| call.merge(slots, &*counted.calls[0], picks, None))
    }

    fn byte_size(&self) -> usize {
        self.0.iter().map(Distinct::byte_size).sum()
    }
}
