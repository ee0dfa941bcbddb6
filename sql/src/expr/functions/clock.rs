//! The current time, and conversions between times, text and epoch numbers.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use chrono::Utc;
use chrono_tz::Tz;

use super::memo::Memo;
use crate::expr::binding::{Binding, Body, Call, Functions, Outcome};
use crate::expr::cast::{push_timestamp, relabel, strict_cast};
use crate::expr::columns::{Decimal, Long, Text};
use crate::expr::time::{Local, Moment, MomentBuilder, Pattern, read_offset, read_timestamp};
use crate::types::{TIME, TIMESTAMP, timestamp};

pub(super) const FUNCTIONS: Functions = &[
    ("current_timestamp, current_row_timestamp, now, proctime", |call| {
        let result = timestamp(3, Some(call.zone));
        now(call, result)
    }),
    ("localtimestamp", |call| now(call, TIMESTAMP)),
    ("current_date", |call| now(call, DataType::Date32)),
    ("current_time, localtime", |call| now(call, TIME)),
    ("date_format", date_format),
    ("from_unixtime", from_unixtime),
    ("unix_timestamp", unix_timestamp),
    ("to_date", |call| parse(call, DataType::Date32)),
    ("to_timestamp", |call| parse(call, TIMESTAMP)),
    ("to_timestamp_ltz", to_timestamp_ltz),
    ("convert_tz", convert_tz),
];

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

/// Reads the clock once a batch. A precision, as in `CURRENT_TIMESTAMP(3)`, changes nothing.
fn now(call: Call, result: DataType) -> Outcome<Binding> {
    let call = call.or_default(0, 3);
    let (params, instant) = (call.accept(&[Long::param])?, timestamp(3, Some(call.zone)));
    let to = result.clone();
    let kernel = Body::Volatile(Arc::new(move |args| {
        let millis = Int64Array::from_value(Utc::now().timestamp_millis(), args.rows);
        strict_cast(&relabel(&(Arc::new(millis) as _), &instant)?, &to)
    }));
    call.bind(params, result, kernel)
}

fn date_format(call: Call) -> Outcome<Binding> {
    let zone = call.zone;
    if call.types.first() == Some(&DataType::Utf8) {
        return rowwise!(
            call,
            memo = Memo::primed(pattern.constant(), Pattern::new)?,
            out = String::new(),
            |text: Text, pattern: Text| -> Text {
                let pattern = memo.get(pattern, Pattern::new)?;
                let time = read_timestamp(text).map(|read| on_clocks_of(zone, read));
                time.map(|time| pattern.write(time, zone, &mut out)).transpose()?
            }
        );
    }
    rowwise!(
        call,
        memo = Memo::primed(pattern.constant(), Pattern::new)?,
        out = String::new(),
        |time: Local, pattern: Text| -> Text {
            Some(memo.get(pattern, Pattern::new)?.write(time, zone, &mut out)?)
        }
    )
}

fn from_unixtime(call: Call) -> Outcome<Binding> {
    let zone = call.zone;
    let call = call.or_default(1, DEFAULT_PATTERN);
    let params = call.accept(&[|given| given.is_numeric().then_some(Long::TYPE), Text::param])?;
    call.kernel(params, Text::TYPE, move |args| {
        each_row!(
            args,
            Text::builder(args.rows),
            memo = Memo::primed(pattern.constant(), Pattern::new)?,
            out = String::new(),
            |seconds: Long, pattern: Text| {
                let time = Moment::from_seconds(seconds).into_zone(zone);
                Some(memo.get(pattern, Pattern::new)?.write(time, zone, &mut out)?)
            }
        )
    })
}

/// A time that was read, with its offset if it had one, as the clocks in `zone` show it.
fn on_clocks_of(zone: Tz, (clock, offset): (Moment, Option<i64>)) -> Moment {
    offset.map_or(clock, |_| instant_of(zone, (clock, offset)).into_zone(zone))
}

/// A time that was read, in UTC. Without an offset it is a time in `zone`.
fn instant_of(zone: Tz, (clock, offset): (Moment, Option<i64>)) -> Moment {
    match offset {
        Some(ahead) => Moment { seconds: clock.seconds - ahead, ..clock },
        None => clock.out_of_zone(zone),
    }
}

/// Reads `text` by `pattern`, or as `CAST` would if the pattern is empty.
fn read(
    text: &str,
    pattern: &str,
    memo: &mut Memo<Pattern>,
    allows_rest: bool,
) -> Outcome<Option<(Moment, Option<i64>)>> {
    if pattern.is_empty() {
        return Ok(read_timestamp(text));
    }
    let whole = memo
        .get(pattern, Pattern::new)?
        .read(text)
        .filter(|(.., rest)| allows_rest || rest.is_empty());
    // Flink, too, falls back on the standard spelling.
    Ok(whole.map(|(clock, offset, _)| (clock, offset)).or_else(|| read_timestamp(text)))
}

fn unix_timestamp(call: Call) -> Outcome<Binding> {
    if call.types.is_empty() {
        let seconds = |rows| Int64Array::from_value(Utc::now().timestamp(), rows);
        let kernel = Body::Volatile(Arc::new(move |args| Ok(Arc::new(seconds(args.rows)))));
        return call.bind(Vec::new(), Long::TYPE, kernel);
    }
    let zone = call.zone;
    rowwise!(
        call.or_default(1, DEFAULT_PATTERN),
        memo = Memo::primed(pattern.constant(), Pattern::new)?,
        |text: Text, pattern: Text| -> Long {
            let read = memo.get(pattern, Pattern::new)?.read(text);
            read.map(|(clock, offset, _)| instant_of(zone, (clock, offset)).seconds)
        }
    )
}

/// `text[, pattern]`; text that does not fit gives null.
fn parse(call: Call, result: DataType) -> Outcome<Binding> {
    // Read as text, an epoch number would give null. Spark means seconds by it, Kinesis milliseconds.
    if matches!(&call.types[..], [only] if only.is_numeric()) {
        return Err("it reads text; use TO_TIMESTAMP_LTZ(number, 0) for seconds since 1970, \
                    or TO_TIMESTAMP_LTZ(number, 3) for milliseconds"
            .into());
    }
    let (zone, call) = (call.zone, call.or_default(1, ""));
    let params = call.accept(&[Text::param, Text::param])?;
    call.kernel(params, result.clone(), move |args| {
        each_row!(
            args,
            MomentBuilder::new(&result, args.rows)?,
            memo = Memo::primed(pattern.constant(), Pattern::new)?,
            |text: Text, pattern: Text| {
                read(text, pattern, &mut memo, result == DataType::Date32)?
                    .map(|read| on_clocks_of(zone, read))
            }
        )
    })
}

/// `number[, precision]` or `text[, pattern[, zone]]`.
fn to_timestamp_ltz(call: Call) -> Outcome<Binding> {
    let zone = call.zone;
    if call.types.first() != Some(&DataType::Utf8) {
        return from_epoch(call.or_default(1, 3));
    }
    let call = call.or_default(1, "").or_default(2, "UTC");
    let params = call.accept(&[Text::param, Text::param, Text::param])?;
    let result = timestamp(3, Some(zone));
    call.kernel(params, result.clone(), move |args| {
        each_row!(
            args,
            MomentBuilder::new(&result, args.rows)?.in_utc(),
            patterns = Memo::primed(pattern.constant(), Pattern::new)?,
            zones = Memo::primed(zone.constant(), Zone::named)?,
            |text: Text, pattern: Text, zone: Text| {
                let zone = zones.get(zone, Zone::named)?;
                let read = read(text, pattern, &mut patterns, false)?;
                read.map(|(clock, offset)| instant_of(zone.rules, (clock, offset.or(zone.offset))))
            }
        )
    })
}

fn from_epoch(call: Call) -> Outcome<Binding> {
    let [number, _] = call.exactly()?;
    let precision = call.integer(1).filter(|digits| (0..=9).contains(digits));
    let precision = precision.ok_or("the precision must be a literal from 0 to 9")? as u32;
    let result = timestamp(precision.into(), Some(call.zone));
    let number = match number {
        DataType::Null => Long::TYPE,
        _ if number.is_integer() => Long::TYPE,
        _ if number.is_numeric() => DataType::Decimal128(29, 9),
        _ => return Err(call.mismatch()),
    };
    let is_whole = number == Long::TYPE;
    let nanos_each = 10_i128.pow(9 - precision);
    call.kernel(vec![number, Long::TYPE], result.clone(), move |args| {
        if is_whole && precision > 0 && precision.is_multiple_of(3) {
            return relabel(&args.array(0)?, &result);
        }
        let out = MomentBuilder::new(&result, args.rows)?.in_utc();
        let moment = |nanos| Moment::from_nanos(nanos).ok_or("a time is out of range");
        if is_whole {
            return each_row!(args, out, |count: Long| Some(moment(
                i128::from(count) * nanos_each
            )?));
        }
        each_row!(args, out, |count: Decimal| Some(moment(count * nanos_each / 1_000_000_000)?))
    })
}

/// A named zone, or a fixed offset from UTC.
struct Zone {
    rules: Tz,
    offset: Option<i64>,
}

impl Zone {
    fn named(name: &str) -> Outcome<Self> {
        let name = if name == "PST" { "America/Los_Angeles" } else { name };
        let offset = read_offset(name.trim_start_matches("GMT").trim_start_matches("UTC"));
        let rules = if offset.is_some() { Ok(Tz::UTC) } else { name.parse() };
        let unknown = |_| format!("the time zone {name} is not known; use a name like Asia/Seoul");
        Ok(Self { rules: rules.map_err(unknown)?, offset })
    }
}

fn convert_tz(call: Call) -> Outcome<Binding> {
    rowwise!(
        call,
        sources = Memo::primed(from.constant(), Zone::named)?,
        targets = Memo::primed(to.constant(), Zone::named)?,
        out = String::new(),
        |text: Text, from: Text, to: Text| -> Text {
            let (from, to) = (sources.get(from, Zone::named)?, targets.get(to, Zone::named)?);
            match read_timestamp(text) {
                Some((clock, offset)) => {
                    let utc = instant_of(from.rules, (clock, offset.or(from.offset)));
                    let seconds = utc.into_zone(to.rules).seconds + to.offset.unwrap_or(0);
                    out.clear();
                    push_timestamp(&mut out, Moment::from_seconds(seconds), 0)?;
                    Some(&out)
                }
                None => None,
            }
        }
    )
}
