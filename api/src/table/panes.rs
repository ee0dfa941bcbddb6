//! A table's values, by window and key.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::operator::Context;
use millrace_runtime::state::{Cells, Scopes};
use millrace_runtime::time::{Calendar, Timestamp};
use millrace_runtime::window::{self, Aligned, Window, check_time};

use crate::error::{EngineError, EngineResult};
use crate::records::Stamps;
use crate::{Stored, Windows};

/// How a windowed table divides time. Windows are in the calendar's wall time.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub windows: Aligned,
    pub calendar: Calendar,
    expiry: i64,
}

impl Cut {
    pub fn new(table: &str, windows: &Windows, expiry: i64) -> EngineResult<Self> {
        let calendar = windows.zone.as_deref().map_or(Ok(Calendar::UTC), Calendar::named)?;
        match windows.cut() {
            Ok(window::Windows::Aligned(windows)) => Ok(Self { windows, calendar, expiry }),
            Ok(_) => Err(EngineError::Invalid(format!(
                "the table `{table}` can only have tumbling or hopping windows"
            ))),
            Err(error) => Err(error),
        }
    }

    /// The end of the latest window that has expired at `watermark`.
    fn expired_through(&self, watermark: Timestamp) -> Timestamp {
        self.calendar.wall_watermark(watermark.saturating_sub(self.expiry)).saturating_add(1)
    }
}

/// A table without windows keeps all its values in this one.
const FOREVER: Window = Window { start: Timestamp::MIN, end: Timestamp::MAX };

const WARMED_WINDOWS: usize = 8;

pub(super) struct Panes<V> {
    /// By the window's end.
    pub scopes: Scopes<Cells<V>>,
    pub cut: Option<Cut>,
    pub default: V,
    watermark: Timestamp,
}

impl<V: Stored> Panes<V> {
    pub fn open(context: &Context<'_>, cut: Option<Cut>, default: V) -> EngineResult<Self> {
        let scopes = Scopes::open(context.store(), "values", Cells::default())?;
        Ok(Self { scopes, cut, default, watermark: context.restored_watermark() })
    }

    /// The ends of the windows that hold `time`, earliest first.
    pub fn ends_around(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> + use<V> {
        let windows = self.cut.and_then(|cut| {
            Some(cut.windows.containing(check_time(cut.calendar.wall_time(time)).ok()?))
        });
        let forever = self.cut.is_none().then_some(FOREVER);
        windows.into_iter().flatten().chain(forever).map(|window| window.end)
    }

    /// The end of the latest window that counts as expired for a row.
    ///
    /// The watermark of an on-time row's split is anywhere before the row. Taking the latest that
    /// it could be keeps what the row sees from depending on how far other splits have got.
    pub fn expired_for(&self, time: Timestamp, carried: Timestamp) -> EngineResult<Timestamp> {
        let Some(cut) = self.cut else { return Ok(Timestamp::MIN) };
        check_time(cut.calendar.wall_time(time))?;
        Ok(cut.expired_through(self.watermark.max(carried).max(time - 1)))
    }

    fn ends_spanning(&self, times: &[Timestamp]) -> RangeInclusive<Timestamp> {
        let first = times.iter().min().and_then(|&time| self.ends_around(time).next());
        let last = times.iter().max().and_then(|&time| self.ends_around(time).last());
        let first = first.unwrap_or(FOREVER.start);
        first..=last.unwrap_or(FOREVER.end).max(first)
    }

    /// Reads ahead in memory for some rows, in the latest of their windows.
    pub fn warm(&mut self, keys: &Keys, stamps: &Stamps, rows: Range<usize>) {
        let ends = self.ends_spanning(stamps.times.get(rows.clone()).unwrap_or_default());
        for (_, table) in self.scopes.range(ends).rev().take(WARMED_WINDOWS) {
            table.warm(keys, rows.clone());
        }
    }

    /// Reads in bulk what a batch's rows will need from disk.
    pub fn prefetch(&mut self, keys: &Keys, stamps: &Stamps) -> EngineResult<()> {
        if self
            .scopes
            .range(self.ends_spanning(&stamps.times))
            .all(|(_, table)| table.is_resident())
        {
            return Ok(());
        }
        let mut rows_by_end = BTreeMap::<_, Vec<u32>>::new();
        for row in 0..keys.len() {
            for end in self.ends_around(stamps.time(row)) {
                rows_by_end.entry(end).or_default().push(row as u32);
            }
        }
        for (end, rows) in rows_by_end {
            if let Some((_, table)) = self.scopes.range(end..=end).next() {
                table.find(keys.picked(&rows))?;
            }
        }
        Ok(())
    }

    pub fn get(&mut self, end: Timestamp, key: Key<'_>) -> EngineResult<Option<&V>> {
        let Some((_, table)) = self.scopes.range(end..=end).next() else { return Ok(None) };
        Ok(table.find_one(key)?.and_then(|slot| table.values.get(slot)))
    }

    pub fn get_mut(&mut self, end: Timestamp, key: Key<'_>) -> EngineResult<(&mut Option<V>, &V)> {
        let table = self.scopes.table(end);
        let slot = table.locate_one(key)?;
        Ok((table.values.get_mut(slot), &self.default))
    }

    /// The key's value in every window that has one, by the window's end.
    pub fn all_of(&mut self, key: Key<'_>) -> EngineResult<Vec<(Timestamp, V)>> {
        let mut values = Vec::new();
        for (end, table) in self.scopes.range(..) {
            let value = table.find_one(key)?.and_then(|slot| table.values.get(slot));
            values.extend(value.map(|value| (end, value.clone())));
        }
        Ok(values)
    }

    pub fn expire(&mut self, watermark: Timestamp) -> EngineResult<()> {
        self.watermark = watermark;
        self.cut.map_or(Ok(()), |cut| self.scopes.drop_through(cut.expired_through(watermark)))
    }
}
