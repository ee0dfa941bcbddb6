//! The options that say where reading starts and ends.

use std::collections::BTreeMap;

use millrace_connectors::kafka::Bound;

use super::RESET;
use crate::tables::TableError;
use crate::tables::options::Options;

pub(super) const START: &str = "scan.startup.mode";
const END: &str = "scan.bounded.mode";

/// A group that has no offsets yet misses nothing, unless its table says otherwise.
pub(super) fn start(options: &mut Options, has_group: bool) -> Result<Bound, TableError> {
    let modes =
        ["earliest-offset", "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
    let default = if has_group { "group-offsets" } else { "earliest-offset" };
    let mode = options.choice(START, &modes)?.unwrap_or(default);
    let otherwise = match options.choice(RESET, &["earliest", "latest", "none"])? {
        Some("none") => None,
        Some("latest") => Some(Bound::Latest),
        _ => Some(Bound::Earliest),
    };
    Ok(match bound(options, "scan.startup", mode)? {
        Some(Bound::Committed(_)) => Bound::Committed(otherwise.map(Box::new)),
        Some(Bound::Earliest) if options.text(START).is_none() => {
            otherwise.unwrap_or(Bound::Earliest)
        }
        bound => bound.unwrap_or(Bound::Earliest),
    })
}

pub(super) fn end(options: &mut Options) -> Result<Option<Bound>, TableError> {
    let modes = ["unbounded", "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
    let mode = options.choice(END, &modes)?.unwrap_or("unbounded");
    bound(options, "scan.bounded", mode)
}

fn bound(options: &mut Options, prefix: &str, mode: &str) -> Result<Option<Bound>, TableError> {
    const TIME: &str = "milliseconds since 1970";
    const OFFSETS: &str = "such as 'partition:0,offset:42;partition:1,offset:300'";
    let (time_key, offsets_key) =
        (format!("{prefix}.timestamp-millis"), format!("{prefix}.specific-offsets"));
    let time = options.parsed(&time_key, TIME, |text| text.trim().parse().ok())?;
    let offsets = options.parsed(&offsets_key, OFFSETS, parse_offsets)?;
    let uses = [
        (&time_key, time.is_some(), "timestamp"),
        (&offsets_key, offsets.is_some(), "specific-offsets"),
    ];
    if let Some((key, _, needed)) =
        uses.into_iter().find(|&(_, is_given, it)| is_given && it != mode)
    {
        return Err(TableError::in_option(
            key,
            format!("'{key}' needs '{prefix}.mode' = '{needed}'"),
        ));
    }
    Ok(Some(match mode {
        "earliest-offset" => Bound::Earliest,
        "latest-offset" => Bound::Latest,
        "group-offsets" => Bound::Committed(None),
        "timestamp" => Bound::Timestamp(time.ok_or_else(|| options.missing(&time_key, TIME))?),
        "specific-offsets" => {
            Bound::Offsets(offsets.ok_or_else(|| options.missing(&offsets_key, OFFSETS))?)
        }
        _ => return Ok(None),
    }))
}

fn parse_offsets(text: &str) -> Option<BTreeMap<i32, i64>> {
    let text: String = text.split_whitespace().collect();
    let entry = |entry: &str| {
        let (partition, offset) = entry.strip_prefix("partition:")?.split_once(",offset:")?;
        Some((partition.parse().ok()?, offset.parse().ok().filter(|&offset| offset >= 0)?))
    };
    text.split_terminator(';').map(entry).collect()
}
