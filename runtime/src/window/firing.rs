//! Turns the slices of closed windows into results.

use std::sync::Arc;

use super::blocks::{Blocks, Merged};
use super::sliding::Slider;
use super::{Accumulators, Aligned, Closed, Window, WindowFunction, WindowSpec};
use crate::Result;
use crate::batch::BATCH_ROWS;
use crate::keys::Keys;
use crate::operator::Output;
use crate::state::{Cache, KeyIndex, Scopes, Slot, Table, Values};

/// Smaller windows are cheaper to copy into one batch than to give a batch each.
const MIN_BYTES_ALONE: usize = 8 << 10;
const MAX_BYTES_GATHERED: usize = 1 << 20;

type Tables<F> = Scopes<<F as WindowFunction>::Accumulators>;

pub(super) struct Firing<F: WindowFunction> {
    spec: Arc<WindowSpec<F>>,
    windows: Aligned,
    blocks: Blocks<F::Accumulators>,
    slider: Slider<F::Accumulators>,
    /// The bytes up to which a window that is partly on disk may be merged in memory.
    room: usize,
    /// The last window, if it was that small.
    small: Option<Window>,
    /// How many keys were last merged, so that the next index need not grow.
    last_keys: usize,
    gathered: Option<Closed<F::Accumulators>>,
}

impl<F: WindowFunction> Firing<F> {
    pub fn new(spec: Arc<WindowSpec<F>>, windows: Aligned, room: usize) -> Self {
        let slider = Slider::new(windows, spec.function.accumulators());
        let blocks = Blocks::new(windows);
        Self { spec, windows, blocks, slider, room, small: None, last_keys: 0, gathered: None }
    }

    /// What is kept to make later windows cheaper.
    pub fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.blocks, &mut self.slider]
    }

    /// Windows must come in order, and [`Self::flush`] must follow the last.
    pub async fn fire(
        &mut self,
        window: Window,
        (slices, singles): (&mut Tables<F>, &mut Tables<F>),
        out: &mut Output,
    ) -> Result<()> {
        let is_last = self.windows.still_open(window.end - 1, window.end - 1).next().is_none();
        let small = self.small.take();
        let mut tables = tables(window, slices, singles);
        if let (Some(table), None) = (tables.next(), tables.next())
            && is_last
            && table.is_resident()
        {
            let slots = table.filled_slots();
            let (keys, values) = table.keys_and_values();
            return self.emit(window, (keys, values, &slots), out).await;
        }
        drop(tables);

        let start = small.map_or(window.start, |small| small.end.max(window.start));
        let unmeasured = Window { start, ..window };
        let bytes = if self::tables(unmeasured, slices, singles).all(|table| table.is_resident()) {
            let index = KeyIndex::with_capacity(self.last_keys);
            let mut merged = Merged { index, accumulators: self.slider.column() };
            self.blocks.merge(window, slices, &mut merged)?;
            singles.range(..=window.end).try_for_each(|(_, table)| merged.add_table(table))?;
            self.slider.complete(window, (slices, singles), &mut merged)?;
            self.emit_merged(window, merged, out).await? + self.slider.tidy()
        } else {
            self.slider.evict();
            self.fire_by_key_group(window, self::tables(window, slices, singles), out).await?
        };
        self.small = (bytes <= self.room).then_some(window);
        Ok(())
    }

    /// For a window that may be larger than memory. Returns its size.
    async fn fire_by_key_group(
        &mut self,
        window: Window,
        tables: impl Iterator<Item = &mut Table<F::Accumulators>>,
        out: &mut Output,
    ) -> Result<usize> {
        let mut scans = tables.map(Table::scan).collect::<Result<Vec<_>>>()?;
        let (mut merged, mut bytes) = (Merged::new(self.spec.function.accumulators()), 0);
        while let Some(group) = scans
            .iter()
            .filter_map(|scan| scan.next_group().transpose())
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min()
        {
            for scan in &mut scans {
                scan.through_group(group)?.map_or(Ok(()), |entries| merged.add(entries))?;
            }
            if merged.index.keys().len() >= BATCH_ROWS || merged.byte_size() > self.room {
                bytes += self.emit_merged(window, merged, out).await?;
                merged = Merged::new(self.spec.function.accumulators());
            }
        }
        Ok(bytes + self.emit_merged(window, merged, out).await?)
    }

    /// Returns its size.
    async fn emit_merged(
        &mut self,
        window: Window,
        mut merged: Merged<F::Accumulators>,
        out: &mut Output,
    ) -> Result<usize> {
        let (slots, bytes) = (merged.slots(), merged.byte_size());
        self.last_keys = slots.len();
        self.emit(window, (merged.index.keys(), &mut merged.accumulators, &slots), out).await?;
        Ok(bytes)
    }

    async fn emit(
        &mut self,
        window: Window,
        (keys, values, slots): (&Keys, &mut F::Accumulators, &[Slot]),
        out: &mut Output,
    ) -> Result<()> {
        let time = self.spec.calendar.closing_instant(window.end);
        let can_copy = self.spec.function.can_combine() && !self.slider.has_sets();
        if can_copy && values.byte_size() < MIN_BYTES_ALONE && slots.len() < BATCH_ROWS / 16 {
            let gathered = self.gathered.get_or_insert_with(|| Closed {
                keys: Keys::default(),
                windows: Vec::new(),
                times: Vec::new(),
                accumulators: values.empty(),
            });
            let (start, end) = (gathered.keys.len(), gathered.keys.len() + slots.len());
            keys.picked(slots).for_each(|key| gathered.keys.push(key));
            gathered.windows.resize(end, window);
            gathered.times.resize(end, time);
            gathered.accumulators.grow(end);
            gathered.accumulators.merge(
                &Vec::from_iter(start as Slot..end as Slot),
                values,
                slots,
            )?;
            let is_full =
                end >= BATCH_ROWS || gathered.accumulators.byte_size() > MAX_BYTES_GATHERED;
            return if is_full { self.flush(out).await } else { Ok(()) };
        }
        self.flush(out).await?;
        for slots in slots.chunks(BATCH_ROWS) {
            let (windows, times) = (vec![window; slots.len()], vec![time; slots.len()]);
            let (keys, accumulators) = (keys.select(slots), values.take(slots));
            out.emit(self.spec.function.results(Closed { keys, windows, times, accumulators })?)
                .await?;
        }
        Ok(())
    }

    /// Emits the small windows that were gathered.
    pub async fn flush(&mut self, out: &mut Output) -> Result<()> {
        match self.gathered.take().filter(|closed| !closed.times.is_empty()) {
            Some(closed) => out.emit(self.spec.function.results(closed)?).await,
            None => Ok(()),
        }
    }
}

fn tables<'a, A: Accumulators>(
    window: Window,
    slices: &'a mut Scopes<A>,
    singles: &'a mut Scopes<A>,
) -> impl Iterator<Item = &'a mut Table<A>> {
    let slices = slices.range(window.start + 1..=window.end);
    slices.chain(singles.range(..=window.end)).map(|(_, table)| table)
}
