//! One representation for `DATE`, `TIME`, `TIMESTAMP` and `TIMESTAMP_LTZ` values.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, Int64Builder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, Months, NaiveDate, Offset, TimeZone};
use chrono_tz::Tz;

use crate::expr::binding::Outcome;
use crate::expr::columns::{Finish, Value};
use crate::types::{fraction_digits, type_name};

pub(in crate::expr) const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// A reading of a clock, counted from its own 1970-01-01 00:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::expr) struct Moment {
    pub seconds: i64,
    pub nanos: u32,
}

impl Moment {
    pub fn from_seconds(seconds: i64) -> Self {
        Self { seconds, nanos: 0 }
    }

    pub fn from_date(date: NaiveDate) -> Self {
        Self::from_seconds(i64::from(date.to_epoch_days()) * SECONDS_PER_DAY)
    }

    pub fn from_nanos(nanos: i128) -> Option<Self> {
        let seconds = nanos.div_euclid(NANOS_PER_SECOND.into()).try_into().ok()?;
        Some(Self { seconds, nanos: nanos.rem_euclid(NANOS_PER_SECOND.into()) as u32 })
    }

    #[inline]
    fn from_ticks<const PER_SECOND: i64>(ticks: i64) -> Self {
        let nanos = ticks.rem_euclid(PER_SECOND) * (NANOS_PER_SECOND / PER_SECOND);
        Self { seconds: ticks.div_euclid(PER_SECOND), nanos: nanos as u32 }
    }

    pub fn total_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.nanos)
    }

    pub fn days(self) -> i64 {
        self.seconds.div_euclid(SECONDS_PER_DAY)
    }

    pub fn second_of_day(self) -> u32 {
        self.seconds.rem_euclid(SECONDS_PER_DAY) as u32
    }

    pub fn date(self) -> Outcome<NaiveDate> {
        let date = self.days().try_into().ok().and_then(NaiveDate::from_epoch_days);
        date.ok_or_else(|| "a date is out of range".into())
    }

    /// Months since the start of the year 0.
    pub fn months(self) -> Outcome<i64> {
        let date = self.date()?;
        Ok(i64::from(date.year()) * 12 + i64::from(date.month0()))
    }

    /// The same day and time in another month, or that month's last day if it is shorter.
    pub fn add_months(self, months: i64) -> Outcome<Self> {
        let date = self.date()?;
        let moved = u32::try_from(months.unsigned_abs()).ok().map(Months::new).and_then(|count| {
            if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }
        });
        let midnight = Self::from_date(moved.ok_or("a date is out of range")?);
        Ok(Self { seconds: midnight.seconds + i64::from(self.second_of_day()), ..self })
    }

    /// What the clocks in `zone` show when those in UTC show this.
    pub fn into_zone(self, zone: Tz) -> Self {
        Self { seconds: self.seconds.saturating_add(offset_at(zone, self.seconds)), ..self }
    }

    /// The reverse of [`Self::into_zone`]. As in Java, a time that the clocks show twice is the
    /// earlier one, and a time that they skip is moved on by the length of the gap.
    pub fn out_of_zone(self, zone: Tz) -> Self {
        let utc = |offset: i64| self.seconds.saturating_sub(offset);
        let before = offset_at(zone, utc(SECONDS_PER_DAY));
        let actual = offset_at(zone, utc(before));
        let offset = if offset_at(zone, utc(actual)) == actual { actual } else { before };
        Self { seconds: utc(offset), ..self }
    }
}

fn offset_at(zone: Tz, utc_seconds: i64) -> i64 {
    if zone == Tz::UTC {
        return 0;
    }
    let offset = |utc: DateTime<_>| zone.offset_from_utc_datetime(&utc.naive_utc()).fix();
    DateTime::from_timestamp(utc_seconds, 0).map_or(0, |utc| offset(utc).local_minus_utc().into())
}

/// The zone of a `TIMESTAMP_LTZ`; every other type is a wall clock already, like UTC.
pub(in crate::expr) fn zone_of(data_type: &DataType) -> Outcome<Tz> {
    let DataType::Timestamp(_, Some(name)) = data_type else { return Ok(Tz::UTC) };
    name.parse().map_err(|_| format!("the time zone {name} is not known").into())
}

/// The kind of parameter that reads any date or time as the job's wall clock shows it.
pub(in crate::expr) struct Local {
    ticks: Int64Array,
    /// `None` for days.
    unit: Option<TimeUnit>,
    zone: Tz,
    constant: bool,
}

impl Local {
    pub fn param(given: &DataType) -> Option<DataType> {
        match given {
            DataType::Date32 | DataType::Time32(_) | DataType::Timestamp(..) => Some(given.clone()),
            DataType::Utf8 | DataType::Null => {
                Some(DataType::Timestamp(TimeUnit::Microsecond, None))
            }
            _ => None,
        }
    }

    pub fn read(value: &Value) -> Outcome<Self> {
        let data_type = value.array.data_type();
        let unit = match data_type {
            DataType::Time32(unit) | DataType::Timestamp(unit, _) => Some(*unit),
            DataType::Date32 => None,
            _ => return Err(value.unexpected()),
        };
        let ticks = cast(&value.array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        Ok(Self { ticks, unit, zone: zone_of(data_type)?, constant: value.constant })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<Moment> {
        let index = if self.constant { 0 } else { row };
        let ticks = self.ticks.is_valid(index).then(|| self.ticks.value(index))?;
        let moment = match self.unit {
            None => Moment::from_seconds(ticks * SECONDS_PER_DAY),
            Some(TimeUnit::Second) => Moment::from_seconds(ticks),
            Some(TimeUnit::Millisecond) => Moment::from_ticks::<1_000>(ticks),
            Some(TimeUnit::Microsecond) => Moment::from_ticks::<1_000_000>(ticks),
            Some(TimeUnit::Nanosecond) => Moment::from_ticks::<NANOS_PER_SECOND>(ticks),
        };
        Some(if self.zone == Tz::UTC { moment } else { moment.into_zone(self.zone) })
    }
}

/// Builds a column of any date or time type from wall-clock readings, cutting off what the type
/// does not hold.
pub(in crate::expr) struct MomentBuilder {
    ticks: Int64Builder,
    data_type: DataType,
    per_second: i64,
    zone: Tz,
    /// Whether a reading that the type cannot hold becomes null rather than an error.
    lenient: bool,
    overflowed: bool,
}

impl MomentBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Outcome<Self> {
        let per_second = match data_type {
            DataType::Time32(unit) | DataType::Timestamp(unit, _) => {
                10_i64.pow(fraction_digits(*unit))
            }
            _ => 1,
        };
        let (ticks, zone) = (Int64Builder::with_capacity(rows), zone_of(data_type)?);
        let data_type = data_type.clone();
        Ok(Self { ticks, data_type, per_second, zone, lenient: false, overflowed: false })
    }

    pub fn lenient(self) -> Self {
        Self { lenient: true, ..self }
    }

    /// Takes readings of UTC's clocks instead of the type's own.
    pub fn in_utc(self) -> Self {
        Self { zone: Tz::UTC, ..self }
    }

    pub fn append_option(&mut self, moment: Option<Moment>) {
        let ticks = moment.and_then(|moment| self.ticks_of(moment));
        self.overflowed |= moment.is_some() && ticks.is_none();
        self.ticks.append_option(ticks);
    }

    pub fn append_null(&mut self) {
        self.ticks.append_null();
    }

    fn ticks_of(&self, moment: Moment) -> Option<i64> {
        let seconds = match self.data_type {
            DataType::Date32 => return i32::try_from(moment.days()).ok().map(i64::from),
            DataType::Time32(_) => moment.second_of_day().into(),
            _ => moment.out_of_zone(self.zone).seconds,
        };
        let fraction = i64::from(moment.nanos) * self.per_second / NANOS_PER_SECOND;
        seconds.checked_mul(self.per_second)?.checked_add(fraction)
    }
}

impl Finish for MomentBuilder {
    fn into_array(self) -> Outcome<ArrayRef> {
        if self.overflowed && !self.lenient {
            return Err(
                format!("a value is out of range for {}", type_name(&self.data_type)).into()
            );
        }
        let mut ticks = self.ticks.into_array()?;
        if !matches!(self.data_type, DataType::Timestamp(..)) {
            ticks = cast(&ticks, &DataType::Int32)?;
        }
        Ok(cast(&ticks, &self.data_type)?)
    }
}
